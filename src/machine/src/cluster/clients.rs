//! Clients: creating, finding, listing and deleting them.

use quorun_api::encoding::is_default;
use quorun_api::{ClientInfo, CreateClient, Date, DeleteClient, Job, ListClients, Name, Quota, Refusal, Totals};
use serde::{Deserialize, Serialize};

use super::scheduler::{self, Scheduler};
use crate::access::{Rights, users};
use crate::jobs::Ledger;
use crate::operations::{Actor, Answers, Changes, unknown};
use crate::outbound::sides;
use crate::outbound::sides::Side;
use crate::queues::outages;
use crate::state::{ClientId, State};
use crate::work::claims;
use crate::{Caller, definitions};

/// The first thing that a cluster numbers is its default client.
pub const DEFAULT: ClientId = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Client {
    pub name: Name,
    pub scheduler: Scheduler,
    /// When it last got a work process.
    pub turn: u64,
    pub queues: u64,
    pub units: u64,
    pub failed_queues: u64,
    pub parked_units: u64,
    /// Of the payloads in its queues.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bytes: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub quota: Quota,
    pub totals: Totals,
    pub jobs: Ledger,
    /// If the row stands for a destination's outbound queues. It then has its client's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub side: Option<Side>,
}

pub fn id_of(state: &State, name: &Name) -> Result<ClientId, Refusal> {
    let known = state.client_ids.keys().map(|name| &**name);
    state.client_ids.get(name).copied().ok_or_else(|| unknown("client", name, known, "quorun client list"))
}

/// Only operations on queues and units can be for a destination.
pub fn identify<'a>(state: &State, caller: &'a Caller, operation: &str) -> Result<Actor<'a>, Refusal> {
    let client = id_of(state, &caller.client)?;
    let to = caller.to.as_ref().filter(|_| {
        ["queue.", "unit.", "claim.", "sweep.", "scheduler.", "tid."].iter().any(|noun| operation.starts_with(noun))
    });
    Ok(Actor { client: to.map_or(Ok(client), |name| sides::find(state, client, name))?, user: &caller.user })
}

pub fn update(state: &mut State, client: ClientId, change: impl FnOnce(&mut Client)) {
    state.clients.get_mut(&client).map(change);
}

/// Adds the row of a client, or of one of its destinations.
pub fn add(state: &mut State, name: Name, side: Option<Side>) -> ClientId {
    let (id, (scheduler, totals, jobs)) = (state.next_number(), Default::default());
    let client = Client {
        name,
        scheduler,
        turn: 0,
        queues: 0,
        units: 0,
        failed_queues: 0,
        parked_units: 0,
        bytes: 0,
        quota: Quota::default(),
        totals,
        jobs,
        side,
    };
    state.clients.put(id, client);
    scheduler::spread(state);
    id
}

/// Removes such a row with all that it holds, and cancels its running work.
pub fn remove(state: &mut State, client: ClientId) {
    let fences = state.claims.iter().filter(|(_, claim)| claim.client == client).map(|(fence, _)| *fence);
    for fence in fences.collect::<Vec<_>>() {
        claims::revoke(state, fence);
    }
    state.clients.remove(&client);
    state.delete_rows_of(client);
}

pub fn create(state: &mut State, name: Name) {
    let id = add(state, name.clone(), None);
    state.client_ids.put(name, id);
    definitions::put(state, Actor { client: id, user: &Name::ADMIN }, Job::cleanup().into(), None);
}

pub fn list(state: &State) -> Vec<ClientInfo> {
    let info = |id: &ClientId| {
        let client = state.clients.get(id)?;
        let Client { name, queues, units, failed_queues, parked_units, bytes, quota, totals, jobs, .. } =
            client.clone();
        let (today, ends) =
            (Date::of(state.clock().wall), state.calendars.of(*id).values().filter_map(|calendar| calendar.end()));
        let (stopped_patterns, handlers_down) =
            (state.stops.of(*id).len() as u64, outages::handlers_down(state, *id) as u64);
        Some(ClientInfo {
            name,
            queues,
            units,
            failed_queues,
            parked_units,
            bytes,
            quota,
            stopped_patterns,
            handlers_down,
            jobs: jobs.defined,
            jobs_suspended: jobs.suspended,
            jobs_stuck: jobs.stuck,
            runs_ready: jobs.ready,
            runs_active: jobs.active,
            calendar_days_left: ends.min().map(|end| (end.0 - today.0).get_days()),
            totals,
            scheduler: scheduler::info(state, *id, client),
        })
    };
    state.client_ids.values().filter_map(info).collect()
}

pub fn visible(state: &State, user: &Name) -> Vec<ClientInfo> {
    let sees = |info: &ClientInfo| {
        id_of(state, &info.name).is_ok_and(|client| Rights::of(state, Actor { client, user }).is_member())
    };
    list(state).into_iter().filter(sees).collect()
}

impl Changes for CreateClient {
    fn apply(self, state: &mut State, _: Actor) -> Result<(), Refusal> {
        if state.client_ids.contains_key(&self.name) {
            return Err(Refusal::conflict(format!("client {} already exists", self.name)));
        }
        create(state, self.name);
        Ok(())
    }
}

impl Changes for DeleteClient {
    fn apply(self, state: &mut State, _: Actor) -> Result<(), Refusal> {
        let client = id_of(state, &self.name)?;
        if client == DEFAULT {
            return Err(Refusal::conflict("the default client cannot be deleted"));
        }
        state.client_ids.remove(&self.name);
        users::forget_client(state, &self.name);
        sides::with_destinations(state, client).collect::<Vec<_>>().into_iter().for_each(|id| remove(state, id));
        Ok(())
    }
}

impl Answers for ListClients {
    fn answer(self, state: &State, actor: Actor) -> Result<Vec<ClientInfo>, Refusal> {
        Ok(visible(state, actor.user))
    }
}
