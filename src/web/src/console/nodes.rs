//! The nodes, what their work processes run, groups and operation modes.

use itertools::Itertools;
use maud::{Markup, html};
use quorun_api::Right::Admin;
use quorun_api::*;

use super::frame::{Shown, View};
use super::parts::{self, badge, empty, maybe, number, printable, section};
use super::visit::Visit;

pub async fn show(visit: &Visit) -> Shown {
    let cluster = visit.ask(ShowCluster {}).await?;
    let buttons = html! {
        span.muted { "Raft term " (cluster.term) }
        (visit.action("Resume after the restore", Admin, ResumeCluster {}).primary().when(cluster.held))
    };
    let content = html! {
        (parts::heading("Nodes", buttons))
        @if cluster.leader.is_none() {
            div.notice.bad { p { "This node has no contact with a leader and a majority." } }
        }
        (table(visit, &cluster, true))
        @if cluster.leader.is_some() {
            (section("Work processes", html! {}, work(visit).await?))
            (section("Groups", visit.create(Admin, DefinitionKind::Group), groups(visit).await?))
            (modes(visit).await?)
        }
    };
    Ok(View::Live("Nodes".to_owned(), content))
}

pub fn table(visit: &Visit, cluster: &ClusterInfo, in_full: bool) -> Markup {
    let headings = ["Node", "Status", "Dialog", "Background", "#Workers", "Address", "Role", "#Applied", ""];
    parts::table(&headings[..if in_full { 9 } else { 5 }], &cluster.nodes, html! {}, |node| {
        html! {
            td.name { (node.name) }
            td {
                (badge(if node.alive { "UP" } else { "DOWN" }))
                @if cluster.leader.as_ref() == Some(&node.name) { (badge("LEADER")) }
                @if node.draining { (badge("DRAINING")) }
                @if let Some(pending) = node.pending { (badge(pending)) }
                @if node.disk_is_low { span.badge.bad { "DISK LOW" } }
                @if node.clock_skew != 0 { span.badge.warn { "CLOCK OFF" } }
            }
            @for Usage { busy, total } in [node.dialog, node.background] {
                td { progress value=(busy) max=(total.max(1)) {} " " (busy) " of " (total) }
            }
            td.number { (node.workers) }
            @if in_full {
                td.name { (node.address) }
                td { (if node.voter { "voter" } else { "learner" }) }
                td.number { (node.applied.map_or("behind".to_owned(), number)) }
                td.end {
                    (visit.action(if node.draining { "Undrain" } else { "Drain" }, Admin, DrainNode {
                        name: node.name.clone(), undo: node.draining
                    }))
                }
            }
        }
    })
}

async fn work(visit: &Visit) -> Result<Markup, Refusal> {
    let Some(work) = visit.ask_if_allowed(ListWork {}).await? else {
        return Ok(empty("You lack the right to see them.", &[]));
    };
    Ok(parts::table(&["Node", "Kind", "Client", "Runs", "For", "#Since"], &work, empty("All are idle.", &[]), |it| {
        let link = |path| visit.link(path).with("client", &it.client).with("to", maybe(it.destination.as_ref()));
        html! {
            td.name { (it.node) }
            td { (it.kind) }
            td { (it.client) }
            td.name { (printable(&it.what)) }
            td {
                @if let Some(queue) = &it.queue {
                    a.name href=(link("/queue").with("name", queue)) { (printable(queue)) } " "
                }
                @if let Some(id) = it.run { a href=(link("/run").with("id", id)) { "run " (id) } }
            }
            td.number { (parts::span(it.running_for)) }
        }
    }))
}

async fn groups(visit: &Visit) -> Result<Markup, Refusal> {
    let rows: Vec<_> =
        visit.definitions(DefinitionKind::Group).await?.into_iter().filter_map(Definition::try_as_group).collect();
    let none =
        empty("Work goes to any node. A group keeps some of it on chosen ones:", &["quorun group set reports n2 n3"]);
    Ok(parts::table(&["Group", "Nodes", ""], &rows, none, |it| {
        html! {
            td.name { (it.name) } td.text { (it.nodes.iter().join(", ")) }
            td.end { (visit.define("Edit", Admin, DefinitionKind::Group.key(&it.name))) }
        }
    }))
}

async fn modes(visit: &Visit) -> Result<Markup, Refusal> {
    let rows: Vec<_> =
        visit.definitions(DefinitionKind::Mode).await?.into_iter().filter_map(Definition::try_as_mode).collect();
    let info = visit.ask_if_allowed(ShowMode {}).await?.unwrap_or_default();
    let none = empty(
        "A mode shifts work processes between queues and jobs:",
        &["quorun mode set night --dialog 8 --background 12"],
    );
    let table = parts::table(&["Mode", "", "#Dialog", "#Background", "#Reserved", ""], &rows, none, |it| {
        let is_active = info.active.as_ref() == Some(&it.name);
        html! {
            td.name { (it.name) }
            td { @if is_active { (badge("ACTIVE")) " since " (visit.time(info.since)) } }
            @for value in [it.dialog, it.background, it.reserved] { td.number { (maybe(value)) } }
            td.end {
                (visit.action(if is_active { "Switch off" } else { "Switch to it" }, Admin, SwitchMode {
                    name: (!is_active).then(|| it.name.clone())
                }))
                (visit.define("Edit", Admin, DefinitionKind::Mode.key(&it.name)))
            }
        }
    });
    let beside = html! {
        @if info.next_switch.is_some() { span.muted { "next switch at " (visit.time(info.next_switch)) } }
        (visit.define("Timetable", Admin, DefinitionKind::Timetable.key("")))
        (visit.create(Admin, DefinitionKind::Mode))
    };
    Ok(section("Operation modes", beside, table))
}
