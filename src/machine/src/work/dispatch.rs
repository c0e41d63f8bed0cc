//! Gives free work processes to the lanes, fairly, at the end of each log entry.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use quorun_api::{Class, Fence, Mode};

use super::lanes::{self, Lane};
use super::pacing;
use super::placement::{self, Shortage};
use crate::cluster::timers::Timer;
use crate::cluster::{clients, timers};
use crate::definitions;
use crate::jobs::{activations, steps, tasks};
use crate::queues::activation;
use crate::queues::readiness::Ready;
use crate::state::{ClientId, State};

/// How many units that turn out not to be ready one entry may clear from the lanes. A sweep is clearing them too.
const STALE_BUDGET: usize = 200;

pub enum Start {
    Started(Fence),
    /// The first has left the lane and taken no work process, at this cost in rows.
    Stale(usize),
    NoRoom,
}

/// The lane with the lowest rank is served first. So the client that holds the fewest work processes goes first, and
/// within it the registration that does; equals take turns. No depth or number of queues buys a larger share.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    client: (u32, u64),
    class: Class,
    registration: (u32, u64),
    untargeted: bool,
    ticket: u64,
}

fn rank(state: &State, client: ClientId, lane: &Lane) -> Option<Rank> {
    let ticket = state.lanes.of(client).get(lane)?.first;
    let share = |kind| Some((state.load.of_client(client, kind), state.clients.get(&client)?.turn));
    Some(match lane {
        Lane::Units { registration: pattern, .. } => {
            let registration = (state.load.of_registration(client, pattern), pacing::turn(state, client, pattern));
            let mode = definitions::registration(state, client, pattern).mode;
            Rank { client: share(mode)?, class: Class::C, registration, untargeted: true, ticket }
        }
        // Against queues in background mode, a run's turn is the time when it began to wait.
        Lane::Runs { class, node, group, .. } => {
            let untargeted = node.is_none() && group.is_none();
            let registration = (0, if untargeted { ticket } else { 0 });
            Rank { client: share(Mode::Background)?, class: *class, registration, untargeted, ticket }
        }
        // Their runs already hold work processes, so the sooner they end the better.
        Lane::Steps { .. } => Rank { client: (0, 0), class: Class::A, registration: (0, 0), untargeted: false, ticket },
        Lane::Tasks { .. } => {
            Rank { client: share(Mode::Dialog)?, class: Class::C, registration: (0, ticket), untargeted: true, ticket }
        }
    })
}

pub fn start_ready_work(state: &mut State) {
    let ranked = |state: &State, client, lane: Lane| Some(Reverse((rank(state, client, &lane)?, client, lane)));
    // The units of a split or shared lane are looked at one by one.
    let open = state
        .lanes
        .iter()
        .filter(|(client, lane, _)| matches!(shortage(state, *client, lane), None | Some(Shortage::Split)));
    let mut open: BinaryHeap<_> = open.filter_map(|(client, lane, _)| ranked(state, client, lane.clone())).collect();
    let mut stale = 0;

    while let Some(Reverse((known, client, lane))) = open.pop() {
        // A start raises the rank of the client's other lanes too. Those go back to their new place.
        if rank(state, client, &lane).is_some_and(|rank| rank == known) {
            match start_first(state, client, &lane) {
                Start::Started(fence) => {
                    activations::begin(state, fence);
                    take_turn(state, client, &lane);
                }
                Start::Stale(cost) if stale < STALE_BUDGET => stale += cost,
                Start::Stale(_) if !matches!(lane, Lane::Units { .. }) => {
                    timers::at_elapsed(state, client, state.clock().elapsed, Timer::Dispatch);
                    continue;
                }
                Start::Stale(_) | Start::NoRoom => continue,
            }
        }
        open.extend(ranked(state, client, lane));
    }
}

fn start_first(state: &mut State, client: ClientId, lane: &Lane) -> Start {
    let Some(id) = lanes::first(state, client, lane) else { return Start::NoRoom };
    match lane {
        Lane::Units { .. } => activation::start(state, client, id),
        Lane::Runs { .. } => placement::for_run(state, client, lane)
            .map_or(Start::NoRoom, |process| steps::start_run(state, client, id, process)),
        Lane::Steps { node, function } => placement::for_step(state, client, node, function.as_ref())
            .map_or(Start::NoRoom, |runner| steps::start_step(state, client, id, node, runner)),
        Lane::Tasks { function, group } => placement::for_task(state, client, function, group.as_ref())
            .map_or(Start::NoRoom, |seat| tasks::start(state, client, id, seat)),
    }
}

fn take_turn(state: &mut State, client: ClientId, lane: &Lane) {
    let turn = state.next_number();
    clients::update(state, client, |client| client.turn = turn);
    if let Lane::Units { registration, .. } = lane {
        pacing::take_turn(state, client, registration, turn);
    }
}

/// Why nothing in a lane can start now.
pub fn shortage(state: &State, client: ClientId, lane: &Lane) -> Option<Shortage> {
    match lane {
        Lane::Units { registration, functions, despite } => {
            let ready =
                Ready { registration: definitions::registration(state, client, registration), despite: *despite };
            placement::for_unit(state, client, &ready, functions, None).err()
        }
        Lane::Runs { .. } => placement::for_run(state, client, lane).err(),
        Lane::Steps { node, function } => placement::for_step(state, client, node, function.as_ref()).err(),
        Lane::Tasks { function, group } => placement::for_task(state, client, function, group.as_ref()).err(),
    }
}

/// Whether the client has work that waits only for room.
pub fn is_starved(state: &State, client: ClientId) -> bool {
    let starved = |lane| {
        matches!(
            shortage(state, client, lane),
            Some(Shortage::WorkProcess(_) | Shortage::Reserve(_) | Shortage::Worker)
        )
    };
    state.lanes.of(client).keys().any(starved)
}
