//! What each work process is running.

use quorun_api::{ListWork, Refusal, WorkInfo};

use super::claims::{Claim, Work};
use crate::cluster::clients;
use crate::operations::{Actor, Answers};
use crate::outbound::sides;
use crate::state::State;

impl Answers for ListWork {
    fn answer(self, state: &State, actor: Actor) -> Result<Vec<WorkInfo>, Refusal> {
        let sees_all = actor.client == clients::DEFAULT && crate::access::Rights::of(state, actor).is_over_cluster();
        let visible =
            state.claims.iter().filter(|(_, claim)| sides::owner(state, claim.client) == actor.client || sees_all);
        let mut rows: Vec<_> = visible.filter_map(|(fence, claim)| info(state, *fence, claim)).collect();
        rows.sort_by_key(|row| (row.node.clone(), row.kind));
        Ok(rows)
    }
}

fn info(state: &State, fence: u64, claim: &Claim) -> Option<WorkInfo> {
    let process = claim.process.clone()?;
    let (unit, run) = match &claim.work {
        Work::Units(activation) => (state.units.get(claim.client, activation.units.first()?), activation.run),
        Work::Run(id) => (None, Some(*id)),
        Work::Task(id, _) => (None, Some(*id)),
        Work::Edit(_) | Work::Step(..) => return None,
    };
    let function = unit.as_ref().and_then(|unit| Some(unit.functions.first()?.to_string()));
    Some(WorkInfo {
        node: process.node,
        kind: process.kind,
        client: state.clients.get(&claim.client)?.name.clone(),
        fence,
        queue: unit.as_ref().map(|unit| unit.queues[0].clone()),
        destination: sides::destination(state, claim.client),
        tid: unit.map(|unit| unit.tid(state)),
        run,
        what: function.or_else(|| Some(state.runs.get(claim.client, &run?)?.info.job.to_string())).unwrap_or_default(),
        running_for: state.clock().since(claim.granted),
    })
}
