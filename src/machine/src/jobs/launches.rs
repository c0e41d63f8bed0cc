//! What a step runs: its command's arguments or its variant's parameters, and all else that a node or a worker needs.

use quorun_api::{
    Calendar, Call, Date, Definition, DefinitionKind, Delivery, Fence, Job, Name, Payload, Placeholder, ReadLog,
    Refusal, RunContext, RunId, RunInfo, Span, Step, Task, check_argv, limits,
};
use serde::{Deserialize, Serialize};

use super::runs::{self, Run};
use crate::definitions;
use crate::queues::tids;
use crate::state::{ClientId, State};
use crate::work::assignments;
use crate::work::assignments::Assignment;
use crate::work::claims::Claim;

/// Worked out when the step starts, so that a later change to a definition does not reach it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Launch {
    Argv(Vec<String>),
    Call(Call),
}

/// What a node needs to run an external step.
#[derive(Debug, Clone)]
pub struct Program {
    pub fence: Fence,
    pub lost_after: Span,
    pub client: Name,
    pub run: RunContext,
    pub step: Step,
    pub argv: Vec<String>,

    /// The spool that goes to its stdin.
    pub input: Option<ReadLog>,
}

pub fn resolve(state: &State, run: &Run, job: &Job, node: &Name) -> Result<Launch, Refusal> {
    let step = job.steps.get(run.step).ok_or_else(|| Refusal::not_found("the job has no such step"))?;
    let Some(function) = step.function.clone() else { return argv(state, run.client, step, node).map(Launch::Argv) };
    let variant =
        |name| definitions::named(state, run.client, DefinitionKind::Variant, name, Definition::try_as_variant);
    let parameters =
        step.variant.as_ref().map(variant).transpose()?.map(|variant| variant.parameters).or(step.parameters.clone());
    let payload = match parameters {
        Some(parameters) => parameters.fill(&|placeholder| fact(state, run, job, placeholder))?,
        None => Payload::NULL,
    };
    limits::UNIT_BYTES.check(payload.bytes().len())?;
    Ok(Launch::Call(Call { function, payload }))
}

pub fn argv(state: &State, client: ClientId, step: &Step, node: &Name) -> Result<Vec<String>, Refusal> {
    let (Some(name), Some(node)) = (&step.command, state.nodes.get(node)) else { return Ok(step.program.clone()) };
    let argv = definitions::command(state, client, name)?.argv(&node.renewal.os, &step.arguments)?;
    check_argv(&argv).map(|()| argv)
}

fn fact(state: &State, run: &Run, job: &Job, placeholder: Placeholder) -> Result<String, Refusal> {
    let due = run.info.due.unwrap_or_default();
    let date = run.date.unwrap_or(Date::of(due));
    let calendar = match &job.start.calendar {
        Some(name) => state
            .calendars
            .of(run.client)
            .get(name)
            .cloned()
            .ok_or_else(|| Refusal::not_found(format!("there is no calendar {name}"))),
        None => Ok(Calendar::WEEKDAYS.into()),
    };
    let previous_month_end = Date(date.0.first_of_month()).plus(-1);
    let day = match placeholder {
        Placeholder::Job => return Ok(job.name.to_string()),
        Placeholder::Run => return Ok(run.info.id.to_string()),
        Placeholder::Due => return Ok(due.to_string()),
        Placeholder::Argument => return Ok(run.info.argument.clone().unwrap_or_default()),
        Placeholder::Date => date,
        Placeholder::PreviousDate => date.plus(-1),
        Placeholder::PreviousWorkday => calendar?.working_day(date, -1)?,
        Placeholder::NextWorkday => calendar?.working_day(date, 1)?,
        Placeholder::MonthStart => Date(date.0.first_of_month()),
        Placeholder::MonthEnd => Date(date.0.last_of_month()),
        Placeholder::PreviousMonthStart => Date(previous_month_end.0.first_of_month()),
        Placeholder::PreviousMonthEnd => previous_month_end,
    };
    Ok(day.to_string())
}

/// The step of a claim, or with `task`, one of its parallel tasks, and about its bytes.
pub fn assignment(
    state: &State,
    claim: &Claim,
    fence: Fence,
    id: RunId,
    launch: Launch,
    task: Option<u64>,
) -> Option<(Assignment, usize)> {
    let run = state.runs.get(claim.client, &id)?;
    let (job, client) = (runs::job_of(state, &run), state.clients.get(&claim.client)?.name.clone());
    let (step, RunInfo { due, argument, user, attempts, .. }) = (job.steps.get(run.step)?.clone(), run.info);
    let context = RunContext {
        id,
        job: job.name.clone(),
        step: run.step + 1,
        task,
        due: due?,
        date: run.date,
        argument,
        fence: run.attempt?.fence,
    };
    Some(match launch {
        Launch::Argv(argv) => {
            let input = run.prints.map(|(id, step)| ReadLog { id, spool: true, step, ..ReadLog::default() });

            let program = Program { fence, lost_after: claim.lost_after, client, run: context, step, argv, input };
            (Assignment::Program(program.into()), 1)
        }
        Launch::Call(call) => {
            // It stays the same at each attempt, as a unit's does.
            let part = task.map(|task| format!("-{task}")).unwrap_or_default();
            let tid = format!("run-{}-{}{part}", tids::generated(state, id), context.step).parse().ok()?;
            let (bytes, user) = (call.payload.bytes().len(), step.user.unwrap_or(user));
            let delivery = Delivery {
                client,
                tid,
                queues: Vec::new(),
                attempt: attempts,
                fence,
                user,
                calls: vec![call],
                run: Some(context.into()),
                store_in: None,
            };
            // The job's timeout is the cluster's to keep.
            let task = Task {
                fence,
                deliveries: vec![delivery],
                batched: false,
                sender: None,
                timeout: Span::days(3650),
                lost_after: claim.lost_after,
            };
            (Assignment::Units(task, assignments::target(state, claim)), bytes)
        }
    })
}
