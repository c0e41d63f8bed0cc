//! The graph of a run's predecessors and successors.

use std::collections::BTreeMap;

use itertools::Itertools;
use maud::{Markup, html};
use quorun_api::{Refusal, RunId, RunInfo, ShowChain, limits};

use super::parts::{self, printable};
use super::visit::Visit;

const WIDTH: usize = 156;
const HEIGHT: usize = 44;
const GAP: usize = 36;
const PITCH: usize = HEIGHT + 12;

/// Nothing for a run that stands alone.
pub async fn section(visit: &Visit, id: RunId) -> Result<Markup, Refusal> {
    let chain = visit.ask_if_allowed(ShowChain { id }).await?.unwrap_or_default();
    Ok(if chain.len() > 1 {
        let cut = html! {
            @if chain.len() == limits::PAGE_ROWS.most { span.muted { "The nearest " (chain.len()) " runs" } }
        };
        parts::section("Chain", cut, graph(visit, &chain, id))
    } else {
        html! {}
    })
}

/// The column and the row of each. A run stands right of all its predecessors, which come before it in `chain`.
fn layout(chain: &[RunInfo]) -> BTreeMap<RunId, (usize, usize)> {
    let mut columns = BTreeMap::<RunId, usize>::new();
    for run in chain {
        columns.insert(
            run.id,
            run.after.iter().filter_map(|id| columns.get(id)).map(|column| column + 1).max().unwrap_or(0),
        );
    }
    let mut places = BTreeMap::<_, (usize, usize)>::new();
    for (column, runs) in
        chain.iter().into_group_map_by(|run| columns[&run.id]).into_iter().sorted_by_key(|(column, _)| *column)
    {
        // Level with its highest predecessor, where that is free.
        let wanted =
            |run: &RunInfo| run.after.iter().filter_map(|id| places.get(id)).map(|(_, row)| *row).min().unwrap_or(0);
        let mut free = 0;
        for (row, id) in runs.into_iter().map(|run| (wanted(run), run.id)).sorted() {
            free = row.max(free) + 1;
            places.insert(id, (column, free - 1));
        }
    }
    places
}

fn graph(visit: &Visit, chain: &[RunInfo], current: RunId) -> Markup {
    let corners: BTreeMap<_, _> = layout(chain)
        .into_iter()
        .map(|(id, (column, row))| (id, (2 + column * (WIDTH + GAP), 2 + row * PITCH)))
        .collect();
    let (right, bottom) =
        corners.values().fold((0, 0), |(right, bottom), (x, y)| (right.max(x + WIDTH), bottom.max(y + HEIGHT)));
    let edges = chain
        .iter()
        .flat_map(|run| run.after.iter().filter_map(|before| corners.get(before).zip(corners.get(&run.id))));
    html! {
        div.scroll.graph { svg width=(right + 2) height=(bottom + 2) role="group" aria-label="Chain" {
            @for ((from_x, from_y), (x, y)) in edges {
                @let (start, end, bend) = (from_y + HEIGHT / 2, y + HEIGHT / 2, x.saturating_sub(GAP / 2));
                path d=(format!("M{} {start}H{}C{bend} {start} {bend} {end} {x} {end}m-6 -4l6 4l-6 4", from_x + WIDTH, x.saturating_sub(GAP))) {}
            }
            @for (run, (x, y)) in chain.iter().filter_map(|run| Some((run, corners.get(&run.id)?))) {
                a.(parts::tone(run.status.as_ref())).current[run.id == current] href=(visit.link("/run").with("id", run.id)) {
                    title { (run.job) }
                    rect x=(x) y=(y) width=(WIDTH) height=(HEIGHT) rx="6" {}
                    svg x=(x + 10) y=(y) width=(WIDTH - 16) height=(HEIGHT) {
                        text y="18" { (printable(&run.job)) }
                        text.status y="35" { (run.status) " · " (run.id) }
                    }
                }
            }
        } }
    }
}
