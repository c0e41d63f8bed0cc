//! Queries about runs.

use quorun_api::{AwaitRun, ListRuns, Page, Refusal, RunId, RunInfo, ShowRun};

use super::runs::{self, Run};
use crate::operations::{Actor, Answers, page};
use crate::state::State;
use crate::state::key::Range;
use crate::work::dispatch;
use crate::work::lanes::Lane;
use crate::work::placement::Shortage;

/// So many bytes of arguments cost as much as a row.
const BYTES_A_ROW: usize = 1024;

fn info(state: &State, run: Run) -> RunInfo {
    let Some(lane) = run.spot.map(|spot| spot.lane) else { return run.info };
    let cause = match (dispatch::shortage(state, run.client, &lane), lane) {
        (Some(Shortage::Node), Lane::Runs { node: Some(node), .. }) => format!("node {node} is not alive"),
        (_, Lane::Runs { node: Some(node), .. }) => format!("node {node} has no free background work process"),
        _ => "no background work process is free".to_owned(),
    };
    RunInfo { cause: Some(cause), ..run.info }
}

impl Answers for ListRuns {
    fn answer(self, state: &State, actor: Actor) -> Result<Page<RunInfo, RunId>, Refusal> {
        Ok(page(state.runs.scan(actor.client, Range::all().from(self.from.as_ref())), |_, run| {
            let cost = 1 + run.info.argv.iter().map(String::len).sum::<usize>() / BYTES_A_ROW;
            let is_wanted = self.status.is_none_or(|status| status == run.info.status)
                && self.job.as_ref().is_none_or(|job| *job == run.info.job);
            (is_wanted.then(|| info(state, run)), cost)
        }))
    }
}

impl Answers for ShowRun {
    fn answer(self, state: &State, actor: Actor) -> Result<RunInfo, Refusal> {
        Ok(info(state, runs::get(state, actor.client, self.id)?))
    }
}

impl Answers for AwaitRun {
    fn answer(self, state: &State, actor: Actor) -> Result<RunInfo, Refusal> {
        let run = ShowRun { id: self.id }.answer(state, actor)?;
        if run.status.has_ended() {
            Ok(run)
        } else {
            Err(Refusal::not_yet(format!("run {} is {}", run.id, run.status)))
        }
    }
}
