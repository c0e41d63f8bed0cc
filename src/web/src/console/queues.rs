//! Inbound and outbound queues: the list, and one queue with what blocks it.

use maud::{Markup, html};
use quorun_api::Right::Operate;
use quorun_api::*;
use serde_json::json;

use super::actions::{Action, tick};
use super::frame::{Shown, View};
use super::parts::{self, ROWS, badge, maybe, number, printable, section};
use super::units;
use super::visit::Visit;

/// A chain is drawn with this many queues at most.
const LINKS: usize = 12;

pub async fn list(visit: &Visit) -> Shown {
    if let Some(tid) = visit.optional::<Tid>("tid")? {
        return Ok(View::Go(visit.link("/unit").with("tid", tid)));
    }
    let pattern = prefix(visit.text("name"))?.unwrap_or(visit.viewed(|scope| &scope.queues));
    let destinations = visit.ask_if_allowed(ListDestinations {}).await?.unwrap_or_default();
    let names: Vec<_> = destinations.iter().map(|it| (format!("To {}", it.name), &*it.name)).collect();
    let sides: Vec<_> =
        [("Inbound", "")].into_iter().chain(names.iter().map(|(label, name)| (&**label, *name))).collect();
    let shows = [("All", ""), ("In error", "errors"), ("Hanging", "hanging"), ("Stops", "stops"), ("Parked", "parked")];
    let listed = match visit.text("show") {
        "stops" => stops(visit).await?,
        "parked" => units::list(visit, pattern, true).await?,
        show => {
            queues(
                visit,
                ListQueues { errors: show == "errors", hanging: show == "hanging", ..ListQueues::new(pattern) },
            )
            .await?
        }
    };
    let content = html! {
        (parts::heading("Queues", html! { @if sides.len() > 1 { (visit.choice("to", &sides)) } }))
        div.toolbar {
            (visit.filter("name", "Name starts with", &["show"])) (visit.choice("show", &shows)) span.gap {}
            (visit.filter("tid", "Find a TID", &[]))
        }
        (listed)
    };
    Ok(View::Live("Queues".to_owned(), content))
}

/// What is typed into a filter is the start of a name.
pub fn prefix(typed: &str) -> Result<Option<Pattern>, Refusal> {
    Some(typed.trim())
        .filter(|typed| !typed.is_empty())
        .map(|typed| format!("{}*", typed.trim_end_matches('*')).parse())
        .transpose()
}

fn actions(visit: &Visit, pattern: &Pattern, queue: Option<&QueueInfo>) -> [Action; 7] {
    let (pattern, filter) = (|| pattern.clone(), Filter::default);
    let (has_error, is_stopped) = (queue.is_none_or(|it| it.error.is_some()), queue.is_none_or(|it| it.stops > 0));
    let has_units = queue.is_none_or(|it| it.depth > 0);
    let retry = visit.action("Retry", Operate, RetryQueues { pattern: pattern(), filter: filter() }).when(has_error);
    [
        if queue.is_some() { retry.primary() } else { retry },
        visit.action("Park first unit", Operate, ParkFailed { pattern: pattern(), filter: filter() }).when(has_error),
        visit.action("Stop", Operate, StopQueues::new(pattern())),
        visit
            .action("Drain and stop", Operate, StopQueues { drain: true, ..StopQueues::new(pattern()) })
            .when(has_units),
        visit.action("Restart", Operate, RestartQueues::new(pattern())).when(is_stopped),
        visit.action("Activate", Operate, ActivateQueues::new(pattern())).when(has_units),
        visit
            .action(
                "Delete",
                Operate,
                DeleteQueues { pattern: pattern(), first: false, parked: false, filter: filter() },
            )
            .confirm(queue.map_or("Delete all units of the chosen queues, for good?".to_owned(), |it| {
                format!("Delete all units of {}, for good?", it.name)
            }))
            .when(has_units),
    ]
}

fn rare_actions(visit: &Visit, queue: &QueueInfo) -> [Action; 3] {
    let pattern = Pattern::from(&queue.name);
    let restart = RestartQueues::new(pattern.clone());
    [
        visit
            .action("Take off all its stops", Operate, RestartQueues { force: true, ..restart.clone() })
            .confirm("Other people's too?")
            .when(queue.stops > 0),
        visit
            .action("Restart without activating", Operate, RestartQueues { no_activate: true, ..restart })
            .when(queue.stops > 0),
        visit
            .action("Replace its activation", Operate, ActivateQueues { pattern, force: true })
            .confirm("Its unit may then run twice. Go on?")
            .when(queue.node.is_some()),
    ]
}

async fn queues(visit: &Visit, listing: ListQueues) -> Result<Markup, Refusal> {
    let (pattern, is_filtered) =
        (listing.pattern.clone(), listing.errors || listing.hanging || listing.pattern != Pattern::ALL);
    let Page { rows, next } =
        visit.rows(ListQueues { limit: Some(ROWS), from: visit.optional("from")?, ..listing }, ROWS / 2).await?;
    if rows.is_empty() {
        let send = format!(
            "quorun send ship --queue ORDER_17{}",
            maybe(visit.caller.to.as_ref().map(|to| format!(" --to {}", quoted(to))))
        );
        let none = match (&next, is_filtered) {
            (Some(reached), _) => parts::empty(&format!("None up to {reached}. The next page looks further."), &[]),
            (None, true) => parts::empty("No queue matches.", &[]),
            (None, false) => {
                parts::empty("No queue holds a unit. A queue exists from its first unit until it is empty:", &[&send])
            }
        };
        return Ok(html! { (none) (visit.pager(next)) });
    }
    let table = parts::table(&["", "Queue", "Status", "#Units", "#Oldest", "Why"], &rows, html! {}, |queue| {
        html! {
            (tick(&queue.name, json!({ "pattern": queue.name })))
            td { (visit.queue(&queue.name)) }
            td { (badge(queue.status)) }
            td.number { (number(queue.depth)) }
            td.number { (maybe(queue.age.map(parts::span))) }
            td.text { (printable(&queue.reason)) }
        }
    });
    let all = (format!("All that match {pattern}, whatever their status"), json!({ "pattern": pattern }));
    Ok(html! { (visit.bulk(&actions(visit, &pattern, None), Some(all), table)) (visit.pager(next)) })
}

async fn stops(visit: &Visit) -> Result<Markup, Refusal> {
    let Page { rows, next } = visit.ask(ListStops { from: visit.optional("from")? }).await?;
    let none = parts::empty("Nothing is stopped. A stop also holds for queues that do not exist yet.", &[]);
    let table = parts::table(&["Pattern", "By", "Since", "Reason", ""], &rows, none, |stop| {
        html! {
            td.name { (stop.pattern) @if stop.drain { span.muted { " (draining)" } } }
            td { (stop.user) }
            td { (visit.time(stop.time)) }
            td.text { (printable(stop.reason.as_deref().unwrap_or_default())) }
            td.end { (visit.action("Restart", Operate, RestartQueues::new(stop.pattern.clone()))) }
        }
    });
    let stop = html! {
        @if visit.may(Operate) {
            form.toolbar method="post" action=(visit.link("/act")) {
                input name="set.pattern" placeholder="Name, or prefix and *" aria-label="Pattern" required;
                input name="set.reason" placeholder="Reason" aria-label="Reason";
                button name="operation" value=(json!([StopQueues::NAME, {}])) { "Stop" }
            }
        }
    };
    Ok(html! { (stop) (table) (visit.pager(next)) })
}

pub async fn show(visit: &Visit) -> Shown {
    let name: QueueName = visit.required("name")?;
    let (queue, why) =
        (visit.ask(ShowQueue { queue: name.clone() }).await?, visit.ask(ExplainQueue { queue: name.clone() }).await?);
    let mut chain = Vec::new();
    for link in why.chain.iter().take(LINKS - 1).chain(why.chain.last().filter(|_| why.chain.len() >= LINKS)) {
        chain.push((link, visit.ask_if_allowed(ShowQueue { queue: link.clone() }).await?));
    }
    let pattern = Pattern::from(&name);
    let content = html! {
        (parts::heading(html! { span.name { (printable(&name)) } (badge(queue.status)) }, html! {
            @for action in actions(visit, &pattern, Some(&queue)) { (action) }
        }))
        div.notice.(parts::tone(queue.status.as_ref())) #why {
            p { (printable(&why.reason)) }
            @if chain.len() > 1 {
                ol.chain {
                    @for (name, queue) in &chain {
                        li { (visit.queue(name)) @if let Some(queue) = queue { (badge(queue.status)) } }
                    }
                }
            }
            (parts::hint(why.hint.as_ref()))
        }
        (parts::facts([
            ("Destination", &maybe(queue.destination.as_ref())),
            ("Units", &number(queue.depth)),
            ("Oldest", &maybe(queue.age.map(parts::span))),
            ("Attempts", &maybe(Some(queue.attempts).filter(|attempts| *attempts > 0))),
            ("Next attempt in", &maybe(queue.retry_in.map(parts::span))),
            ("Node", &maybe(queue.node.as_ref())),
            ("Stops", &maybe(Some(queue.stops).filter(|stops| *stops > 0))),
            ("Units a second", &maybe(queue.rate.map(|rate| format!("{rate:.1}")))),
            ("Empty in", &maybe(queue.drains_in.map(parts::span))),
        ]))
        @if let Some(error) = &queue.error { (section("Error", html! {}, html! { pre.block { (printable(error)) } })) }
        (section("Units", html! {}, units::list(visit, pattern, false).await?))
        div.toolbar { @for action in rare_actions(visit, &queue) { (action) } }
    };
    Ok(View::Live(name.to_string(), content))
}
