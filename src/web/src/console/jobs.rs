//! Jobs: the list, what they refer to, and one job with its steps and its runs.

use maud::{Markup, html};
use quorun_api::Right::{Admin, Configure, Modify, Plan, Raise, Release};
use quorun_api::*;
use serde_json::json;

use super::actions::tick;
use super::frame::{Shown, View};
use super::parts::{self, ROWS, badge, empty, maybe, number, printable, section, table};
use super::visit::Visit;
use super::{chain, queues, runs};

pub async fn list(visit: &Visit) -> Shown {
    let shows = [
        ("Jobs", ""),
        ("Events", "event"),
        ("Calendars", "calendar"),
        ("Commands", "command"),
        ("Variants", "variant"),
    ];
    let kind = visit.optional("show")?.unwrap_or(DefinitionKind::Job);
    let suspended = visit.client().is_some_and(|client| client.jobs_suspended);
    let right = match kind {
        DefinitionKind::Job | DefinitionKind::Variant => Plan,
        DefinitionKind::Command => Admin,
        _ => Configure,
    };
    let buttons = html! {
        (visit.action("Resume all", Modify, SuspendJobs { suspended: false }).when(suspended))
        (visit.action("Suspend all", Modify, SuspendJobs { suspended: true })
            .confirm("Start no run until jobs are resumed?")
            .when(!suspended))
        (visit.create(right, kind))
    };
    let content = html! {
        (parts::heading(html! { "Jobs" @if suspended { (badge("SUSPENDED")) } }, buttons))
        div.toolbar {
            @if kind == DefinitionKind::Job { (visit.filter("name", "Name starts with", &[])) }
            (visit.choice("show", &shows))
        }
        @if kind == DefinitionKind::Job { (jobs(visit).await?) } @else { (others(visit, right, kind).await?) }
    };
    Ok(View::Live("Jobs".to_owned(), content))
}

async fn jobs(visit: &Visit) -> Result<Markup, Refusal> {
    let pattern = queues::prefix(visit.text("name"))?.unwrap_or(visit.viewed(|scope| &scope.jobs));
    let Page { mut rows, next } =
        visit.ask(ListJobs { pattern: pattern.clone(), from: visit.optional("from")? }).await?;
    let next = rows.get(ROWS).map(|job| job.name.clone()).or(next);
    rows.truncate(ROWS);
    let table = table(
        &["", "Job", "Status", "Starts", "Next", "Last run", "#Takes"],
        &rows,
        empty("No job matches.", &[]),
        |job| {
            html! {
                (tick(&job.name, json!({ "pattern": job.name })))
                td { (visit.job(&job.name)) }
                td { (badge(job.status)) }
                td.text {
                    (printable(&job.start))
                    @if let Some(warning) = &job.warning { br; span.warn { (warning.as_str()) } }
                }
                td { (visit.time(job.next)) }
                td {
                    @if let Some((id, status)) = job.last_run.zip(job.last_status) {
                        a href=(visit.link("/run").with("id", id)) { (badge(status)) }
                    }
                }
                td.number { (maybe(job.statistics.expected_length().map(parts::span))) }
            }
        },
    );
    let actions = [
        visit.action("Release", Release, ReleaseJobs::new(pattern.clone())),
        visit.action("Withdraw", Plan, WithdrawJobs::new(pattern.clone())),
        visit
            .action("Delete", Plan, DeleteJobs { pattern: pattern.clone(), dry_run: false, from: None })
            .confirm("Delete the chosen jobs?"),
    ];
    let begin = ["quorun job create backup --cron '30 2 * * *' -- /opt/shop/backup"];
    Ok(html! {
        (visit.bulk(&actions, Some((format!("All that match {pattern}"), json!({ "pattern": pattern }))), table))
        (visit.pager(next))
        @if visit.client().is_some_and(|client| client.jobs <= 1) {
            (empty("Only the built-in job is here. Press New job, or:", &begin))
        }
    })
}

async fn others(visit: &Visit, right: Right, kind: DefinitionKind) -> Result<Markup, Refusal> {
    let none = empty(&format!("There is no {kind} yet."), &[&format!("quorun {kind} --help")]);
    Ok(table(&["Name", "", ""], &visit.definitions(kind).await?, none, |definition| {
        let summary = match definition {
            Definition::Event(event) => event.description.clone().unwrap_or_default(),
            Definition::Calendar(it) => format!(
                "{}{}",
                parts::count(it.holidays.len() as u64, "holiday"),
                maybe(it.end().map(|end| format!(", until {end}")))
            ),
            Definition::Command(command) => Step::program(command.program.clone()).describe(),
            Definition::Variant(variant) => gist(&variant.parameters.to_string()),
            _ => String::new(),
        };
        html! {
            td.name { (definition.key().name) }
            td.text { (printable(&summary)) }
            td.end {
                @if let Definition::Event(Event { name, .. }) = definition {
                    (visit.action("Raise", Raise, RaiseEvent { name: name.clone(), argument: None, key: None })
                        .asking("argument", "Argument"))
                }
                (visit.define("Edit", right, definition.key()))
            }
        }
    }))
}

pub async fn show(visit: &Visit) -> Shown {
    let name: Name = visit.required("name")?;
    let (key, pattern) = (DefinitionKind::Job.key(&name), Pattern::from(&name));
    let info = match visit.ask(ShowJob { name: name.clone() }).await {
        // A submitted program has runs and no job.
        Err(refusal) if refusal.kind == RefusalKind::NotFound => {
            return Ok(View::Go(visit.link("/runs").with("job", name)));
        }
        info => info?,
    };
    let job = visit
        .ask(ShowDefinition { key: key.clone() })
        .await?
        .try_as_job()
        .ok_or_else(|| Refusal::not_found("it is no job"))?;
    let recent = visit
        .ask(ListRuns { job: Some(name.clone()), newest_first: true, limit: Some(20), ..ListRuns::default() })
        .await?;
    let buttons = html! {
        (visit.action("Start now", Release, StartJob { name: name.clone(), alone: false, argument: None })
            .primary()
            .when(info.released))
        (visit.action("Release", Release, ReleaseJobs::new(pattern.clone())).primary().when(!info.released))
        (visit.action("Withdraw", Plan, WithdrawJobs::new(pattern)).when(info.released))
        (visit.action("Check", Right::View, CheckJob { name: name.clone() }))
        (visit.define("Edit", Plan, key))
    };
    let steps =
        table(&["#Step", "Name", "Runs"], &(1..).zip(&job.steps).collect::<Vec<_>>(), html! {}, |(number, step)| {
            html! {
                td.number { (number) } td.name { (maybe(step.name.as_ref())) }
                td.text { code { (printable(&step.describe())) } }
            }
        });
    let (statistics, all) =
        (&info.statistics, html! { a href=(visit.link("/runs").with("job", &name)) { "All runs" } });
    let content = html! {
        (parts::heading(html! { span.name { (printable(&name)) } (badge(info.status)) }, buttons))
        @if let Some(description) = &job.description { p { (printable(description)) } }
        @if let Some(warning) = &info.warning { div.notice.warn { p { (warning) } } }
        (parts::facts([
            ("Starts", &printable(&info.start)),
            ("Zone", &info.tz.to_string()),
            ("Next", &visit.time(info.next)),
            ("Class", &info.class.to_string()),
            ("Owner", &info.owner.to_string()),
            ("Runs on", &maybe(job.node.as_ref().or(job.group.as_ref()))),
            ("Takes", &maybe(statistics.expected_length().map(parts::span))),
            ("Last success", &visit.time(statistics.last_success)),
            ("Finished, canceled, skipped", &[statistics.finished, statistics.canceled, statistics.skipped].map(number).join(" · ")),
        ]))
        @if let Some(id) = info.last_run.or(info.waiting_run) { (chain::section(visit, id).await?) }
        (section("Steps", html! {}, steps))
        (section("Runs", all, runs::table(visit, &recent.rows, false)))
    };
    Ok(View::Live(name.to_string(), content))
}
