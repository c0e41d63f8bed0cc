//! What makes queues run: each client's scheduler, and this one's registrations, handlers, destinations and periodic
//! messages.

use itertools::Itertools;
use maud::{Markup, html};
use quorun_api::Right::{Admin, Configure, Operate};
use quorun_api::*;

use super::frame::{Shown, View};
use super::parts::{self, badge, empty, maybe, number, printable, section, table};
use super::visit::Visit;

pub async fn show(visit: &Visit) -> Shown {
    let content = html! {
        (parts::heading("Schedulers", visit.define("Settings", Configure, DefinitionKind::Settings.key(""))))
        (clients(visit))
        (section("Registrations", visit.create(Configure, DefinitionKind::Registration), registrations(visit).await?))
        (section("Handlers", visit.create(Admin, DefinitionKind::Handler), handlers(visit).await?))
        (section("Destinations", visit.create(Admin, DefinitionKind::Destination), destinations(visit).await?))
        (section("Periodic messages", visit.create(Configure, DefinitionKind::Periodic), periodic(visit).await?))
    };
    Ok(View::Live("Schedulers".to_owned(), content))
}

fn switch(visit: &Visit, status: SchedulerStatus) -> Markup {
    let on = status == SchedulerStatus::Stopped;
    html! { (visit.action(if on { "Start" } else { "Stop" }, Operate, SwitchScheduler { on })) }
}

fn clients(visit: &Visit) -> Markup {
    table(
        &["Client", "Status", "Led by", "#Queues", "#Units", "#Done", "#Runs active", ""],
        &visit.clients,
        html! {},
        |client| {
            html! {
                td { a.name href=(visit.here().with("client", &client.name)) { (client.name) } }
                td { (badge(client.scheduler.status)) }
                td { (maybe(client.scheduler.node.as_ref())) }
                @for value in [client.queues, client.units, client.totals.units_done, client.runs_active] {
                    td.number { (number(value)) }
                }
                td.end { @if client.name == visit.caller.client { (switch(visit, client.scheduler.status)) } }
            }
        },
    )
}

async fn registrations(visit: &Visit) -> Result<Markup, Refusal> {
    let rows: Vec<_> = visit
        .definitions(DefinitionKind::Registration)
        .await?
        .into_iter()
        .filter_map(Definition::try_as_registration)
        .collect();
    let none = empty("A queue runs by itself once a registration covers it:", &["quorun queue register 'ORDER_*'"]);
    Ok(table(
        &["Pattern", "Mode", "Group", "#Attempts", "#Maxtime", "#Max active", "#Rate", "#Batch", ""],
        &rows,
        none,
        |it| {
            html! {
                td { a.name href=(visit.link("/queues").with("name", &it.pattern)) { (it.pattern) } }
                td { (it.mode) }
                td { (maybe(it.group.as_ref())) }
                td.number { (it.attempts()) }
                td.number { (it.maxtime()) }
                @for value in [it.max_active, it.rate, it.batch] { td.number { (maybe(value)) } }
                td.end { (visit.define("Edit", Configure, DefinitionKind::Registration.key(&it.pattern))) }
            }
        },
    ))
}

async fn handlers(visit: &Visit) -> Result<Markup, Refusal> {
    let rows: Vec<_> =
        visit.definitions(DefinitionKind::Handler).await?.into_iter().filter_map(Definition::try_as_handler).collect();
    let none = empty(
        "Workers need no handler. To have a program run a function:",
        &["quorun handler set log --function ship -- cat"],
    );
    Ok(table(&["Handler", "Functions", "Runs", ""], &rows, none, |it| {
        html! {
            td.name { (it.name) }
            td.name { (it.functions.iter().take(10).join(", ")) }
            td.text { (printable(&gist(&it.target.to_string()))) }
            td.end { (visit.define("Edit", Admin, DefinitionKind::Handler.key(&it.name))) }
        }
    }))
}

async fn destinations(visit: &Visit) -> Result<Markup, Refusal> {
    let none = empty(
        "Outbound queues send to a destination:",
        &["quorun destination set billing --http https://billing.example/units"],
    );
    let rows = visit.ask(ListDestinations {}).await?;
    Ok(table(&["Destination", "Status", "Target", "#Queues", "#Units", "#In error", ""], &rows, none, |it| {
        let side = visit.side(Some(it.name.clone()));
        html! {
            td { a.name href=(side.link("/queues")) { (it.name) } }
            td { @if it.down.is_some() { (badge("DOWN")) } @else { (badge(it.status)) } }
            td.text { (it.target) @if let Some(error) = &it.down { br; (printable(&gist(error))) } }
            @for value in [it.queues, it.units, it.failed_queues] { td.number { (number(value)) } }
            td.end {
                (switch(&side, it.status))
                (visit.action("Test", Admin, TestDestination { name: it.name.clone() }))
                (visit.define("Edit", Admin, DefinitionKind::Destination.key(&it.name)))
            }
        }
    }))
}

async fn periodic(visit: &Visit) -> Result<Markup, Refusal> {
    let none = empty(
        "A periodic message adds a call to a queue again and again:",
        &["quorun periodic set poll --queue MAIL --function fetch --every 1m"],
    );
    let Page { rows, next } = visit.ask(ListPeriodic { from: visit.optional("from")? }).await?;
    let table = table(&["Message", "Queue", "Function", "#Every", "#Runs", "Last", "Next", ""], &rows, none, |it| {
        html! {
            td.name { (it.name) }
            td { (visit.queue(&it.queue.clone().into())) }
            td.name { (it.function) }
            td.number { (it.every) }
            td.number { (number(it.run_count)) }
            td { (visit.time(it.last_run)) }
            td.text { @if it.next.is_some() { (visit.time(it.next)) } @else { (printable(&it.reason)) } }
            td.end { (visit.define("Edit", Configure, DefinitionKind::Periodic.key(&it.name))) }
        }
    });
    Ok(html! { (table) (visit.pager(next)) })
}
