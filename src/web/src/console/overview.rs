//! What needs attention now, the traffic, and the nodes.

use maud::{Markup, html};
use quorun_api::*;

use super::frame::{Shown, View};
use super::parts::{self, badge, count, number, printable, section};
use super::visit::{Link, Visit};
use super::{charts, nodes};

/// A unit or a run that has waited for less needs no attention.
const NOTABLE_WAIT: Span = Span::minutes(1);
const OF_A_KIND: usize = 5;

struct Concern {
    status: String,
    text: String,
    link: Link,
}

fn concern(status: impl ToString, text: String, link: Link) -> Concern {
    Concern { status: status.to_string(), text, link }
}

pub async fn show(visit: &Visit) -> Shown {
    let cluster = visit.ask(ShowCluster {}).await?;
    let outlook = visit.node.outlook(visit.caller.clone()).await.ok();
    let mut concerns = of_cluster(visit, &cluster);
    if cluster.leader.is_some() {
        concerns.extend(of_queues(visit).await?);
        concerns.extend(of_runs(visit).await?);
    }
    let tallies = outlook.as_ref().and_then(|outlook| outlook.tallies.as_ref());
    if let Some((_, tallies)) = tallies.filter(|_| cluster.leader.is_some()) {
        concerns.extend(of_waiting(visit, tallies).await?);
    }
    concerns.extend(visit.client().map(|client| of_client(visit, client)).unwrap_or_default());
    concerns.sort_by_key(|concern| parts::tone(&concern.status) != "bad");

    let is_new = visit
        .client()
        .is_some_and(|client| client.totals.units_sent == 0 && client.jobs <= 1 && client.totals.runs_started == 0);
    let calm = if is_new {
        let begin =
            ["quorun queue register 'ORDER_*'", "quorun send ship --queue ORDER_17", "quorun job submit -- uname -a"];
        parts::empty("Nothing has run in this client yet. To begin:", &begin)
    } else {
        html! { div.notice.good { p { "Nothing needs attention." } } }
    };
    let attention = html! {
        @if concerns.is_empty() { (calm) } @else {
            ul.concerns {
                @for it in &concerns { li { a href=(it.link) { (badge(&it.status)) span { (printable(&it.text)) } } } }
            }
        }
    };
    let content = html! {
        (parts::heading("Overview", html! {}))
        @if let Some(client) = visit.client() { (figures(visit, client)) }
        (section("Needs attention", html! {}, attention))
        @if let Some(outlook) = &outlook {
            div.pair { (charts::throughput(&outlook.pulses)) (charts::backlog(&outlook.pulses)) }
        }
        @if let Some((time, tallies)) = tallies.filter(|(_, tallies)| !tallies.is_empty()) {
            (section("Queues by status", html! { span.muted { "counted at " (visit.time(*time)) } }, by_status(visit, tallies)))
        }
        (section("Nodes", html! {}, nodes::table(visit, &cluster, false)))
    };
    Ok(View::Live("Overview".to_owned(), content))
}

fn figures(visit: &Visit, client: &ClientInfo) -> Markup {
    let figures = [
        ("Queues", client.queues, visit.link("/queues"), false),
        ("Units waiting", client.units, visit.link("/queues"), false),
        ("Queues in error", client.failed_queues, visit.link("/queues").with("show", "errors"), true),
        ("Runs active", client.runs_active, visit.link("/runs").with("status", RunStatus::Active), false),
        ("Runs ready", client.runs_ready, visit.link("/runs").with("status", RunStatus::Ready), false),
        ("Jobs", client.jobs, visit.link("/jobs"), false),
    ];
    html! {
        div.figures {
            @for (name, value, link, is_bad) in figures {
                a.bad[is_bad && value > 0] href=(link) { b { (number(value)) } (name) }
            }
        }
    }
}

fn by_status(visit: &Visit, tallies: &[Tally]) -> Markup {
    let headings = ["Registration", "Status", "#Queues", "#Units", "#Oldest", "In"];
    parts::table(&headings, tallies, html! {}, |tally| {
        html! {
            td.name {
                @match (&tally.destination, &tally.registration) {
                    (Some(destination), _) => { "to " (destination) }
                    (_, Some(pattern)) => (pattern),
                    _ => span.muted { "none" },
                }
            }
            td { (badge(tally.status)) }
            td.number { (number(tally.queues)) }
            td.number { (number(tally.units)) }
            td.number { (parts::span(visit.now.since(tally.oldest))) }
            td { (visit.side(tally.destination.clone()).queue(&tally.oldest_queue)) }
        }
    })
}

fn of_cluster(visit: &Visit, cluster: &ClusterInfo) -> Vec<Concern> {
    let whole = [
        (cluster.leader.is_none(), "DOWN", "The cluster has no leader with a majority, so nothing moves".to_owned()),
        (cluster.held, "STOPPED", "The cluster was restored, and runs nothing until it is resumed".to_owned()),
    ];
    let each = cluster.nodes.iter().flat_map(|NodeInfo { name, alive, disk_is_low, clock_skew, draining, .. }| {
        [
            (!alive, "DOWN", format!("Node {name} is out of contact")),
            (*disk_is_low, "STOPPED", format!("Node {name} is low on disk, so no new unit is taken")),
            (
                *clock_skew != 0,
                "WAITING",
                format!("The clock of node {name} is off by {}", parts::span(Span(clock_skew.unsigned_abs()))),
            ),
            (*alive && *draining, "DRAINING", format!("Node {name} takes no new work")),
        ]
    });
    let holding = whole.into_iter().chain(each).filter(|(holds, ..)| *holds);
    holding.map(|(_, status, text)| concern(status, text, visit.link("/nodes"))).collect()
}

fn of_client(visit: &Visit, client: &ClientInfo) -> Vec<Concern> {
    let (status, days) = (client.scheduler.status, client.calendar_days_left.unwrap_or(i32::MAX));
    let all = [
        (
            status == SchedulerStatus::Stopped,
            "STOPPED",
            "The scheduler is stopped".to_owned(),
            visit.link("/schedulers"),
        ),
        (client.jobs_suspended, "SUSPENDED", "Jobs are suspended".to_owned(), visit.link("/jobs")),
        (
            client.jobs_stuck > 0,
            "WAITING",
            format!("No next time is known for {}", count(client.jobs_stuck, "job")),
            visit.link("/jobs"),
        ),
        (days < 60, "WAITING", format!("A calendar ends in {}", count(days.max(0) as u64, "day")), visit.link("/jobs")),
        (
            client.stopped_patterns > 0,
            "STOP",
            format!("{} of queues stopped", count(client.stopped_patterns, "pattern")),
            visit.link("/queues").with("show", "stops"),
        ),
        (
            client.parked_units > 0,
            "PARKED",
            format!("{} set aside", count(client.parked_units, "unit")),
            visit.link("/queues").with("show", "parked"),
        ),
    ];
    all.into_iter().filter(|(holds, ..)| *holds).map(|(_, status, text, link)| concern(status, text, link)).collect()
}

async fn of_queues(visit: &Visit) -> Result<Vec<Concern>, Refusal> {
    let (mut concerns, destinations) =
        (Vec::new(), visit.ask_if_allowed(ListDestinations {}).await?.unwrap_or_default());
    for DestinationInfo { name, down, status, .. } in &destinations {
        let link = || visit.side(Some(name.clone())).link("/queues");
        concerns
            .extend(down.as_ref().map(|error| concern("DOWN", format!("Destination {name}: {}", gist(error)), link())));
        concerns.extend(
            (*status == SchedulerStatus::Stopped)
                .then(|| concern(status, format!("Destination {name} is stopped"), link())),
        );
    }
    let failing = destinations.into_iter().filter(|it| it.failed_queues > 0 && it.down.is_none()).take(OF_A_KIND);
    for side in [None].into_iter().chain(failing.map(|it| Some(it.name))).map(|to| visit.side(to)) {
        let listing = ListErrors { pattern: visit.viewed(|scope| &scope.queues), from: None };
        let Some(Page { rows, next }) = side.ask_if_allowed(listing).await? else { continue };
        for group in rows.into_iter().take(OF_A_KIND) {
            let (subject, link) = match group.queues {
                1 => (group.example.to_string(), side.link("/queue").with("name", &group.example)),
                many => (
                    format!("{}{}", if next.is_some() { "At least " } else { "" }, count(many, "queue")),
                    side.link("/queues").with("show", "errors"),
                ),
            };
            let to = side.caller.to.as_ref().map(|to| format!(" to {to}")).unwrap_or_default();
            // The error of a single queue is shown with its numbers.
            let own = if group.queues == 1 { side.ask(ShowQueue { queue: group.example }).await?.error } else { None };
            concerns.push(concern(
                group.status,
                format!("{subject}{to}, with {}: {}", count(group.units, "unit"), gist(&own.unwrap_or(group.error))),
                link,
            ));
        }
    }
    Ok(concerns)
}

/// Queues that have no error and no stop, and yet do not move.
async fn of_waiting(visit: &Visit, tallies: &[Tally]) -> Result<Vec<Concern>, Refusal> {
    let mut concerns = Vec::new();
    let is_idle =
        |tally: &&Tally| matches!(tally.status, QueueStatus::Ready | QueueStatus::Waitupda | QueueStatus::Nosends);
    for tally in
        tallies.iter().filter(is_idle).filter(|tally| visit.now.since(tally.oldest) > NOTABLE_WAIT).take(OF_A_KIND)
    {
        let side = visit.side(tally.destination.clone());
        // Its destination may have been deleted since the count.
        let Ok(queue) = side.ask(ShowQueue { queue: tally.oldest_queue.clone() }).await else { continue };
        if let Some(age) = queue.age.filter(|age| *age > NOTABLE_WAIT && queue.status == tally.status) {
            let text = format!("{} has waited for {}: it {}", queue.name, parts::span(age), queue.reason);
            concerns.push(concern("WAITING", text, side.link("/queue").with("name", &queue.name)));
        }
    }
    Ok(concerns)
}

async fn of_runs(visit: &Visit) -> Result<Vec<Concern>, Refusal> {
    let with =
        |status, newest_first| ListRuns { status: Some(status), newest_first, limit: Some(20), ..ListRuns::default() };
    let (mut concerns, link) = (Vec::new(), |run: &RunInfo| visit.link("/run").with("id", run.id));
    let canceled =
        visit.ask_if_allowed(with(RunStatus::Canceled, true)).await?.map(|page| page.rows).unwrap_or_default();
    // One that never started was canceled for another's sake, or by hand.
    for run in canceled
        .iter()
        .filter(|run| run.started.is_some() && run.ended > Some(Time(visit.now.0.saturating_sub(Span::days(1).0))))
    {
        let is_made_good =
            visit.ask(ShowJob { name: run.job.clone() }).await.is_ok_and(|job| job.last_run != Some(run.id));
        if !is_made_good && concerns.len() < OF_A_KIND {
            let text = format!(
                "{}, at {}: {}",
                run.job,
                visit.clock(run.ended.unwrap_or_default()),
                gist(run.cause.as_deref().unwrap_or_default())
            );
            concerns.push(concern(run.status, text, link(run)));
        }
    }
    let ready = visit.ask_if_allowed(with(RunStatus::Ready, false)).await?.map(|page| page.rows).unwrap_or_default();
    for run in ready.iter().filter(|run| run.delay > Some(NOTABLE_WAIT)).take(OF_A_KIND) {
        let (delay, cause) = (parts::span(run.delay.unwrap_or_default()), run.cause.as_deref().unwrap_or_default());
        concerns.push(concern("WAITING", format!("{} has been ready for {delay}: {cause}", run.job), link(run)));
    }
    Ok(concerns)
}
