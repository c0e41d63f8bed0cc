//! The changes to the set of nodes that administrators have asked for. The leader carries them out, and reports.

use quorun_api::{
    AddNode, DrainNode, Name, Pending, PromoteNode, Refusal, RemoveNode, ReplaceNode, limits, quoted, split_address,
};
use serde::{Deserialize, Serialize};

use super::nodes::{self, Node};
use super::scheduler;
use crate::access::audit;
use crate::operations::{Actor, Changes};
use crate::state::State;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Plan {
    /// Whichever node of that name answers there becomes the member.
    Join {
        address: String,
        voter: bool,
    },
    Leave,
}

impl Plan {
    pub fn pending(&self, node: Option<&Node>) -> Pending {
        match self {
            Self::Leave => Pending::Leaving,
            Self::Join { voter: true, .. } if node.is_some_and(|node| node.alive) => Pending::Promotion,
            Self::Join { .. } => Pending::Joining,
        }
    }
}

/// The plans that the leader can work on. A node leaves once it runs nothing, or is dead. One that is only cut
/// off may still be running its claims, so its successor waits until those have run out.
pub fn due(state: &State) -> Vec<(Name, Plan)> {
    let waits = |name: &Name, plan: &Plan| {
        let is_alive = state.nodes.get(name).is_some_and(|node| node.alive);
        nodes::holds_work(state, name)
            && match plan {
                Plan::Leave => is_alive,
                Plan::Join { .. } => !is_alive,
            }
    };
    state
        .plans
        .iter()
        .filter(|(name, plan)| !waits(name, plan))
        .map(|(name, plan)| (name.clone(), plan.clone()))
        .collect()
}

/// The nodes that are to join, with their addresses.
pub fn invited(state: &State) -> impl Iterator<Item = (&Name, &String)> {
    state
        .plans
        .iter()
        .filter_map(|(name, plan)| if let Plan::Join { address, .. } = plan { Some((name, address)) } else { None })
}

pub fn settled(state: &mut State, name: Name, plan: Plan) {
    if state.plans.get(&name) != Some(&plan) {
        return;
    }
    state.plans.remove(&name);
    match plan {
        Plan::Join { voter, address } => {
            state.nodes.get_mut(&name).into_iter().for_each(|node| node.renewal.voter = voter);
            audit::note(
                state,
                "node.joined",
                format!("{name} is a {} at {address}", if voter { "voter" } else { "learner" }),
            );
        }
        Plan::Leave => {
            state.nodes.remove(&name).into_iter().for_each(|node| state.retired.put(node.renewal.member, ()));
            audit::note(state, "node.removed", name.to_string());
            scheduler::spread(state);
        }
    }
}

fn known<'a>(state: &'a State, name: &Name) -> Result<&'a Node, Refusal> {
    nodes::check_known(state, name).map(|()| &state.nodes[name])
}

fn check_free(state: &State, name: &Name, address: &str) -> Result<(), Refusal> {
    split_address(address)?;
    limits::NAME_BYTES.check(address.len())?;
    let mut all = state.nodes.iter().map(|(name, node)| (name, &node.renewal.address)).chain(invited(state));
    let other = all.find(|(other, taken)| *other != name && *taken == address);
    other.map_or(Ok(()), |(other, _)| Err(Refusal::conflict(format!("node {other} has the address {address}"))))
}

impl Changes for AddNode {
    fn apply(self, state: &mut State, _: Actor) -> Result<(), Refusal> {
        if state.nodes.contains_key(&self.name) {
            return Err(Refusal::conflict(format!("node {} is a member already", self.name))
                .hint(format!("if its disk is lost: quorun node replace {}", quoted(&self.name))));
        }
        check_free(state, &self.name, &self.address)?;
        limits::NODES.check(state.nodes.len() + state.plans.len() + 1)?;
        state.plans.put(self.name, Plan::Join { address: self.address, voter: !self.learner });
        Ok(())
    }
}

impl Changes for PromoteNode {
    fn apply(self, state: &mut State, _: Actor) -> Result<(), Refusal> {
        let Node { renewal, alive, .. } = known(state, &self.name)?;
        if renewal.voter || !alive {
            return Err(Refusal::conflict(format!(
                "node {} is {}",
                self.name,
                if renewal.voter { "a voter already" } else { "not alive" }
            )));
        }
        let address = renewal.address.clone();
        state.plans.put(self.name, Plan::Join { address, voter: true });
        Ok(())
    }
}

impl Changes for ReplaceNode {
    fn apply(self, state: &mut State, _: Actor) -> Result<(), Refusal> {
        let node = known(state, &self.name)?;
        if node.alive
            && self.address.as_ref().is_some_and(|address| *address != node.renewal.address)
            && state.nodes.len() > 1
        {
            return Err(Refusal::conflict(format!(
                "node {} is alive at {}; stop it first",
                self.name, node.renewal.address
            )));
        }
        let (address, voter) = (self.address.unwrap_or(node.renewal.address.clone()), node.renewal.voter);
        check_free(state, &self.name, &address)?;
        // Half way through a replacement it is a learner.
        let voter = voter || matches!(state.plans.get(&self.name), Some(Plan::Join { voter: true, .. }));
        state.plans.put(self.name, Plan::Join { address, voter });
        Ok(())
    }
}

impl Changes for RemoveNode {
    fn apply(self, state: &mut State, _: Actor) -> Result<(), Refusal> {
        if !state.plans.contains_key(&self.name) {
            known(state, &self.name)?;
        }
        let stays = |name: &Name| *name != self.name && state.plans.get(name) != Some(&Plan::Leave);
        let voters: Vec<_> = state.nodes.iter().filter(|(name, node)| node.renewal.voter && stays(name)).collect();
        let alive = voters.iter().filter(|(_, node)| node.alive).count();
        if 2 * alive <= voters.len() {
            let problem = format!(
                "without {}, {alive} of {} voters would be alive, which is no majority",
                self.name,
                voters.len()
            );
            return Err(
                Refusal::conflict(problem).hint("start, add or remove other nodes first: quorun cluster status")
            );
        }
        state.plans.put(self.name, Plan::Leave);
        scheduler::spread(state);
        Ok(())
    }
}

impl Changes for DrainNode {
    fn apply(self, state: &mut State, _: Actor) -> Result<(), Refusal> {
        known(state, &self.name)?;
        state.nodes.get_mut(&self.name).into_iter().for_each(|node| node.drained = !self.undo);
        scheduler::spread(state);
        Ok(())
    }
}
