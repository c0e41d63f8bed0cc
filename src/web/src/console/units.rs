//! Units: those of a queue, and one with its payloads and its failures.

use itertools::Itertools;
use maud::{Markup, html};
use quorun_api::Right::Operate;
use quorun_api::*;
use serde_json::json;

use super::Posted;
use super::actions::{Action, tick};
use super::frame::{Shown, View};
use super::parts::{self, ROWS, badge, count, maybe, printable, section};
use super::visit::Visit;
use crate::{body, table};

/// Of all a unit's payloads together. A larger one is not offered for editing.
const SHOWN_BYTES: usize = 64 << 10;

fn actions(visit: &Visit, tid: &Tid, is_parked: bool, has_error: bool) -> [Action; 4] {
    let tid = || tid.clone();
    [
        visit.action("Retry", Operate, RetryUnit { tid: tid() }).when(has_error && !is_parked),
        visit.action("Park", Operate, ParkUnit { tid: tid() }).when(!is_parked),
        visit.action("Restore", Operate, RestoreUnit { tid: tid() }).when(is_parked),
        visit.action("Delete", Operate, DeleteUnit { tid: tid() }).confirm("Delete for good? It will never run."),
    ]
}

pub async fn list(visit: &Visit, pattern: Pattern, parked: bool) -> Result<Markup, Refusal> {
    let from = visit.optional::<String>("from")?.map(|place| body::parse(place.as_bytes())).transpose()?;
    let Page { rows, next } =
        visit.rows(ListUnits { pattern: pattern.clone(), calls: false, parked, limit: Some(ROWS), from }, 1).await?;
    let pager = visit.pager(next.map(|place| json!(place)));
    let Some(first) = rows.first() else {
        return Ok(
            html! { (parts::empty(if parked { "No unit is parked." } else { "The queue is empty." }, &[])) (pager) },
        );
    };
    let table =
        parts::table(&["", "TID", "Status", "Functions", "Queues", "Sent", "By", "Error"], &rows, html! {}, |unit| {
            html! {
                (tick(&unit.tid, json!({ "tid": unit.tid })))
                td { (visit.unit(&unit.tid)) }
                td { (badge(unit.status)) }
                td.name { (unit.functions.iter().take(3).join(", ")) }
                td { (queues(visit, unit, 3)) }
                td { (visit.time(unit.sent)) }
                td { (maybe(unit.user.as_ref())) }
                td.text { (printable(&gist(unit.error.as_deref().unwrap_or_default()))) }
            }
        });
    Ok(html! {
        (visit.bulk(&actions(visit, &first.tid, parked, false), None, table))
        @if parked { (on_all_parked(visit, pattern)) }
        (pager)
    })
}

fn on_all_parked(visit: &Visit, pattern: Pattern) -> Markup {
    let question = format!("Delete all parked units of {pattern}, for good?");
    let restore = RestoreParked { pattern: pattern.clone(), filter: Filter::default() };
    let delete = DeleteQueues { pattern, first: false, parked: true, filter: Filter::default() };
    html! {
        div.toolbar {
            (visit.action("Restore all that match", Operate, restore))
            (visit.action("Delete all that match", Operate, delete).confirm(question))
        }
    }
}

fn queues(visit: &Visit, unit: &UnitInfo, most: usize) -> Markup {
    html! {
        @for place in unit.queues.iter().take(most) { (visit.queue(&place.name)) " " }
        @if unit.queues.len() > most { "…" }
    }
}

pub async fn show(visit: &Visit) -> Shown {
    let tid: Tid = visit.required("tid")?;
    let mut unit = visit.ask(TraceUnit { tid: tid.clone() }).await?;
    let is_stored = unit.status <= UnitStatus::Parked;
    if is_stored {
        unit.calls = visit.ask(ShowUnit { tid: tid.clone() }).await?.calls;
    }
    let is_small = !unit.calls.is_empty() && payload_bytes(&unit.calls) <= SHOWN_BYTES;
    if !visit.text("edit").is_empty() && is_small {
        return editor(visit, &unit);
    }
    let is_prepared = unit.status == UnitStatus::Prepared;
    let buttons = html! {
        @for action in actions(visit, &tid, unit.status == UnitStatus::Parked, unit.error.is_some()) {
            (action.when(is_stored && !is_prepared))
        }
        (visit.action("Commit", Right::Send, CommitPrepared { tid: tid.clone(), units: Vec::new() })
            .confirm("Has its update been committed?")
            .when(is_prepared))
        (visit.action("Abort", Right::Send, AbortPrepared { tid: tid.clone() })
            .confirm("Remove its transaction's units?")
            .when(is_prepared))
    };
    let edit = html! { @if is_small && visit.may(Operate) { a.button href=(visit.here().with("edit", 1)) { "Edit" } } };
    let failures = parts::table(&["#Attempt", "Time", "Node", "Status", "Error"], &unit.failures, html! {}, |it| {
        html! {
            td.number { (it.attempt) } td { (visit.time(it.time)) } td { (maybe(it.node.as_ref())) }
            td { (badge(it.status)) } td.text { (printable(&it.error)) }
        }
    });
    let content = html! {
        (parts::heading(html! { "Unit " span.name { (printable(&tid)) } (badge(unit.status)) }, buttons))
        (parts::facts([
            ("Queues", &queues(visit, &unit, ROWS)),
            ("Destination", &maybe(unit.destination.as_ref())),
            ("Sent", &visit.time(unit.sent)),
            ("By", &maybe(unit.user.as_ref())),
            ("Not before", &visit.time(unit.not_before)),
            ("Attempts", &unit.attempts),
            ("Node", &maybe(unit.node.as_ref())),
            ("Ended", &visit.time(unit.ended)),
            ("Ended by", &maybe(unit.ended_by.as_ref())),
            ("Edited", &html! {
                @if let Some(edit) = unit.edits.last() { (visit.time(edit.time)) " by " (edit.user) }
            }),
        ]))
        @if let Some(error) = &unit.error { (section("Error", html! {}, html! { pre.block { (printable(error)) } })) }
        @if is_stored { (section("Calls", edit, calls(&unit))) }
        @if !unit.failures.is_empty() { (section("Failed attempts", html! {}, failures)) }
    };
    let title = format!("Unit {tid}");
    Ok(if is_small || unit.calls.is_empty() { View::Live(title, content) } else { View::Still(title, content) })
}

fn calls(unit: &UnitInfo) -> Markup {
    let room = SHOWN_BYTES / unit.calls.len().clamp(1, ROWS);
    html! {
        @if unit.calls.is_empty() {
            p.muted { (unit.functions.iter().join(", ")) ". Payloads take the right read-payloads." }
        }
        @for Call { function, payload } in unit.calls.iter().take(ROWS) {
            @let start = &payload.bytes()[..payload.bytes().len().min(room)];
            h3 { span.name { (function) } span.muted { " " (count(payload.bytes().len() as u64, "byte")) } }
            pre.block.payload {
                @match payload {
                    Payload::Json(_) => (printable(&String::from_utf8_lossy(start))),
                    Payload::Bytes(_) => (start.escape_ascii()),
                }
                @if start.len() < payload.bytes().len() { " …" }
            }
        }
        @if payload_bytes(&unit.calls) > room || unit.calls.len() > ROWS {
            (parts::hint(Some(&format!("quorun --json unit show {}", quoted(&unit.tid)))))
        }
    }
}

fn editor(visit: &Visit, unit: &UnitInfo) -> Shown {
    let lines = unit.calls.iter().map(table::json).collect::<Result<Vec<_>, _>>()?;
    let content = html! {
        (parts::heading(html! { "Edit unit " span.name { (unit.tid) } }, html! {}))
        form.editor method="post" action=(visit.here().with("edit", "").with("was", unit.edits.len())) {
            label for="calls" { "Its calls. The old ones stay in its trace." }
            textarea #calls name="calls" rows="14" spellcheck="false" {
                "[\n" (lines.iter().map(|line| String::from_utf8_lossy(line)).join(",\n")) "\n]"
            }
            div.toolbar { button.primary { "Save" } a.button href=(visit.here().with("edit", "")) { "Cancel" } }
        }
    };
    Ok(View::Still(format!("Edit unit {}", unit.tid), content))
}

pub async fn edit(visit: &Visit, posted: Posted) -> Shown {
    let calls: Vec<Call> = body::parse(posted.first().map_or("", |(_, calls)| calls).replace("\r\n", "\n").as_bytes())?;
    check_calls(&calls)?;
    let tid: Tid = visit.required("tid")?;
    if visit.ask(TraceUnit { tid: tid.clone() }).await?.edits.len() != visit.required::<usize>("was")? {
        return Err(Refusal::conflict("the unit has been edited since this form was opened; load it again"));
    }
    let fence = visit.ask(BeginEdit { tid, lease: Span::seconds(10) }).await?;
    visit.ask(EndEdit { fence, calls: Some(calls) }).await?;
    Ok(View::Go(visit.here().with("was", "")))
}
