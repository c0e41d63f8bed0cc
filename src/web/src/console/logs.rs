//! The audit log, the system log, and the events that were raised.

use maud::{Markup, html};
use quorun_api::{ListAudit, ListRaised, ListSystemLog, Page, Record, Refusal, Right};

use super::frame::{Shown, View};
use super::parts::{self, ROWS, badge, empty, maybe, printable, table};
use super::visit::Visit;

pub async fn show(visit: &Visit) -> Shown {
    let all = [
        ("Audit", "audit", visit.may(Right::Audit)),
        ("System", "system", visit.is_over_cluster()),
        ("Events", "events", true),
    ];
    let allowed: Vec<_> = all.into_iter().filter(|(.., is_allowed)| *is_allowed).collect();
    let show = Some(visit.text("show")).filter(|show| !show.is_empty()).unwrap_or(allowed[0].1);
    let from = visit.optional("from")?;
    let (filter, listed) = match show {
        "audit" => (
            visit.filter("user", "User", &["show"]),
            records(visit, visit.rows(ListAudit { user: visit.optional("user")?, from }, ROWS).await?),
        ),
        "system" => (html! {}, records(visit, visit.rows(ListSystemLog { from }, ROWS).await?)),
        _ => (visit.filter("name", "Event", &["show"]), events(visit, from).await?),
    };
    let tabs = parts::tabs(
        allowed.iter().map(|(name, value, _)| (*name, visit.link("/logs").with("show", value), *value == show)),
    );
    Ok(View::Live(
        "Logs".to_owned(),
        html! { (parts::heading("Logs", html! {})) div.toolbar { (tabs) (filter) } (listed) },
    ))
}

fn records(visit: &Visit, page: Page<Record, u64>) -> Markup {
    let has_users = page.rows.iter().any(|record| record.user.is_some());
    let headings: &[_] =
        if has_users { &["Time", "What", "User", "Client", "Detail"] } else { &["Time", "What", "Detail"] };
    let table = table(headings, &page.rows, empty("Nothing is recorded here.", &[]), |record| {
        html! {
            td { (visit.time(record.time)) }
            td.name { (record.what) " " @if record.denied { (badge("DENIED")) } }
            @if has_users { td { (maybe(record.user.as_ref())) } td { (maybe(record.client.as_ref())) } }
            td.text { (printable(&record.detail)) }
        }
    });
    html! { (table) (visit.pager(page.next)) }
}

async fn events(visit: &Visit, from: Option<u64>) -> Result<Markup, Refusal> {
    let Page { rows, next } =
        visit.rows(ListRaised { name: visit.optional("name")?, newest_first: true, from }, ROWS).await?;
    let none = empty(
        "No event has been raised. Jobs can wait for one:",
        &["quorun event define bank-file", "quorun event raise bank-file"],
    );
    let table = table(&["Time", "Event", "Argument", "User", "Started"], &rows, none, |raised| {
        html! {
            td { (visit.time(raised.time)) }
            td.name { (raised.event) }
            td.text { (printable(raised.argument.as_deref().unwrap_or_default())) }
            td { (raised.user) }
            td { @for id in raised.runs.iter().take(10) { (visit.run(*id)) " " } @if raised.runs.len() > 10 { "…" } }
        }
    });
    Ok(html! { (table) (visit.pager(next)) })
}
