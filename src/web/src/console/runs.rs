//! Runs: the list, and one run with its chain, its steps and its output.

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures::{TryStreamExt, stream};
use itertools::Itertools;
use maud::{Markup, html};
use quorun_api::Right::{Plan, Release};
use quorun_api::*;
use serde_json::json;

use super::actions::tick;
use super::chain;
use super::frame::{self, Shown, View};
use super::parts::{self, ROWS, badge, maybe, printable, section};
use super::visit::Visit;

pub async fn list(visit: &Visit) -> Shown {
    let (job, status, from) = (visit.optional("job")?, visit.optional("status")?, visit.optional("from")?);
    let Page { rows, next } =
        visit.rows(ListRuns { job, status, newest_first: true, limit: Some(ROWS), from }, ROWS / 2).await?;
    let statuses = [
        ("All", ""),
        ("Active", "ACTIVE"),
        ("Ready", "READY"),
        ("Waiting", "RELEASED"),
        ("Finished", "FINISHED"),
        ("Canceled", "CANCELED"),
        ("Skipped", "SKIPPED"),
    ];
    let actions = [
        visit.action("Restart", Release, RestartRun { id: 0, from: None, current: false }),
        visit.action("Cancel", Plan, CancelRun { id: 0 }).confirm("Cancel the chosen runs?"),
    ];
    let content = html! {
        (parts::heading("Runs", html! {}))
        div.toolbar { (visit.filter("job", "Job's whole name", &["status"])) (visit.choice("status", &statuses)) }
        @if rows.is_empty() {
            (table(visit, &rows, false))
        } @else {
            (visit.bulk(&actions, None, table(visit, &rows, true)))
        }
        (visit.pager(next))
    };
    Ok(View::Live("Runs".to_owned(), content))
}

fn length(visit: &Visit, started: Option<Time>, ended: Option<Time>) -> String {
    maybe(started.map(|started| parts::span(ended.unwrap_or(visit.now).since(started))))
}

fn length_of(visit: &Visit, run: &RunInfo) -> String {
    length(visit, run.started.filter(|_| run.status >= RunStatus::Active), run.ended)
}

pub fn table(visit: &Visit, runs: &[RunInfo], with_ticks: bool) -> Markup {
    let headings = ["", "#Run", "Job", "Status", "Due", "Node", "#Took", "Why"];
    let none = parts::empty("No run matches. To run a program once:", &["quorun job submit -- uname -a"]);
    parts::table(&headings[usize::from(!with_ticks)..], runs, none, |run| {
        html! {
            @if with_ticks { (tick(&run.id.to_string(), json!({ "id": run.id }))) }
            td.number { (visit.run(run.id)) }
            td { (visit.job(&run.job)) }
            td { (badge(run.status)) }
            td { (visit.time(run.due)) }
            td { (maybe(run.node.as_ref())) }
            td.number { (length_of(visit, run)) }
            td.text { (printable(&gist(run.cause.as_deref().unwrap_or_default()))) }
        }
    })
}

fn buttons(visit: &Visit, run: &RunInfo) -> Markup {
    let (id, is_canceled, is_active) = (run.id, run.status == RunStatus::Canceled, run.status == RunStatus::Active);
    html! {
        (visit.action("Restart", Release, RestartRun { id, from: None, current: false }).primary().when(is_canceled))
        (visit.action("Restart as now defined", Release, RestartRun { id, from: None, current: true })
            .when(is_canceled))
        (visit.action("Accept", Release, AcceptRun { id, reason: String::new() })
            .asking("reason", "Why it counts as finished")
            .when(is_canceled))
        (visit.action("Capture", Plan, CaptureRun { id }).when(is_active && !run.captured))
        (visit.action("Resume", Plan, ResumeRun { id }).primary().when(is_active && run.captured))
        (visit.action(if run.archived { "Unarchive" } else { "Archive" }, Plan, ArchiveRun { id, undo: run.archived })
            .when(run.status.has_ended()))
        (visit.action("Cancel", Plan, CancelRun { id })
            .confirm(format!("Cancel run {id} of {}?", run.job))
            .when(!run.status.has_ended()))
    }
}

pub async fn show(visit: &Visit) -> Shown {
    let id = visit.required("id")?;
    let (run, why) = (visit.ask(ShowRun { id }).await?, visit.ask(ExplainRun { id }).await?);
    let steps =
        parts::table(&["#Step", "Runs", "Node", "Started", "#Took", "#Exit code"], &run.steps, html! {}, |step| {
            html! {
                td.number { (step.number) }
                td.text {
                    @if let Some(name) = &step.name { span.name { (name) } " " } code { (printable(&step.what)) }
                }
                td { (step.node) }
                td { (visit.time(step.started)) }
                td.number { (length(visit, Some(step.started), step.ended.or(run.ended))) }
                td.number { (maybe(step.exit_code)) }
            }
        });
    let content = html! {
        (parts::heading(html! { "Run " (id) " of " (visit.job(&run.job)) (badge(run.status)) }, buttons(visit, &run)))
        @if run.cause.is_some() {
            div.notice.(parts::tone(run.status.as_ref())) #why {
                @for line in why.reason.lines() { p { (printable(line)) } }
                @if why.root != id { p { "It comes down to run " (visit.run(why.root)) "." } }
                (parts::hint(why.hint.as_ref()))
            }
        }
        (parts::facts([
            ("Due", &visit.time(run.due)),
            ("Started", &visit.time(run.started)),
            ("Took", &length_of(visit, &run)),
            ("Waited", &maybe(run.delay.map(parts::span))),
            ("Node", &maybe(run.node.as_ref())),
            ("Class", &run.class.to_string()),
            ("User", &run.user.to_string()),
            ("Attempts", &maybe(Some(run.attempts).filter(|attempts| *attempts > 1))),
            ("Argument", &printable(run.argument.as_deref().unwrap_or_default())),
            ("Paused process", &maybe(run.pid)),
            ("Progress", &html! {
                @if let Some(it) = run.progress {
                    progress value=(it.done) max=(it.total) {} " " (it.done) " of " (it.total)
                }
            }),
        ]))
        (chain::section(visit, id).await?)
        @if !run.steps.is_empty() { (section("Steps", html! {}, steps)) }
        (output(visit, id).await?)
    };
    Ok(View::Live(format!("Run {id} of {}", run.job), content))
}

async fn output(visit: &Visit, id: RunId) -> Result<Markup, Refusal> {
    let spool = visit.text("show") == "spool";
    let page = visit.ask_if_allowed(ReadLog { id, tail: true, spool, ..ReadLog::default() }).await?;
    let download = visit.link("/run/download").with("id", id).with("show", visit.text("show"));
    let beside =
        html! { (visit.choice("show", &[("Log", ""), ("Spool", "spool")])) a.button href=(download) { "Download" } };
    let Some(page) = page else {
        return Ok(section("Output", beside, parts::empty("You lack the right to read it.", &[])));
    };
    // A character may be split between two entries.
    let pieces = page.entries.chunk_by(|a, b| a.source == b.source && a.source != LogSource::Scheduler);
    let text = |entries: &[LogEntry]| {
        printable(&String::from_utf8_lossy(&entries.iter().flat_map(|it| &it.text).copied().collect_vec()))
    };
    let content = html! {
        @if page.from > 0 { p.muted { "This is its end. The download has all of it." } }
        div.log tabindex="0" { pre #log {
            @for entries in pieces {
                span.(entries[0].source) {
                    @if entries[0].source == LogSource::Scheduler { (visit.clock(entries[0].time)) "  " }
                    (text(entries))
                }
            }
        } }
    };
    Ok(section("Output", beside, content))
}

pub async fn download(visit: Visit) -> Response {
    let (kind, id) = (if visit.text("show") == "spool" { "spool" } else { "log" }, visit.required("id").unwrap_or(0));
    let read = move |from| ReadLog { id, from, spool: kind == "spool", ..ReadLog::default() };
    // Once the stream has begun, a refusal could only break it off.
    if let Err(refusal) = visit.ask(read(u64::MAX)).await {
        return frame::respond(&visit, Err(refusal));
    }
    let pages = stream::try_unfold((visit, Some(0)), move |(visit, from)| async move {
        let Some(from) = from else { return Ok::<_, Refusal>(None) };
        let LogPage { entries, next, .. } = visit.ask(read(from)).await?;
        Ok(Some((stream::iter(entries.into_iter().map(|entry| Ok::<_, Refusal>(entry.text))), (visit, next))))
    });
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=run-{id}.{kind}")),
    ];
    (headers, Body::from_stream(pages.try_flatten())).into_response()
}
