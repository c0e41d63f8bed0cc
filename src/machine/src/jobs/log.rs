//! A run's log: the scheduler's messages and the steps' output, in the order in which they were committed.
//!
//! The spool is the part of it that is stdout.

use bytes::Bytes;
use itertools::Itertools;
use quorun_api::{Fence, Job, LogEntry, LogPage, LogSource, Name, ReadLog, Refusal, RefusalKind, RunId, Span, limits};
use serde::{Deserialize, Serialize};

use super::runs::{self, Run};
use super::{JobTimer, inside};
use crate::operations::{Actor, Answers};
use crate::state::key::Range;
use crate::state::{ClientId, State};

const PAGE_BYTES: usize = 1 << 20;
/// What a step's own write counts as beside its text, so that many small ones reach the cap too.
const ENTRY_BYTES: u64 = 64;
/// A longer log is removed in steps.
pub const ERASED_AT_ONCE: u64 = 16;
const ERASED_IN_A_STEP: u64 = 500;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Output {
    pub fence: Fence,
    /// The bytes of all earlier pieces of the step, which tells a resend from new output.
    pub offset: u64,
    pub pieces: Vec<(LogSource, Bytes)>,
}

/// The caller saves the run.
pub fn say(state: &mut State, run: &mut Run, message: String) {
    append(state, run, LogSource::Scheduler, (message + "\n").into());
}

pub fn write(state: &mut State, run: &mut Run, source: LogSource, text: Bytes) -> Result<(), Refusal> {
    limits::NOTE_BYTES.check(text.len())?;
    // The node that takes the write keeps it out of a full log, but may learn a moment late that it is full.
    if run.output_bytes >= 2 * limits::RUN_OUTPUT_BYTES {
        return Err(Refusal::new(RefusalKind::TooLarge, "the limit is 64 MiB of log and spool for a run"));
    }
    run.output_bytes += text.len() as u64 + ENTRY_BYTES;
    append(state, run, source, text);
    Ok(())
}

fn append(state: &mut State, run: &mut Run, source: LogSource, text: Bytes) {
    let entry = LogEntry { time: state.clock().wall, source, step: run.step, text };
    state.run_logs.insert(run.client, &(run.info.id, run.log_entries), entry);
    run.log_entries += 1;
}

pub fn append_output(state: &mut State, output: Output) {
    let Some(mut run) = inside::run_of(state, output.fence) else { return };
    let Some(attempt) = run.attempt.as_mut().filter(|attempt| attempt.received == output.offset) else { return };
    let bytes: u64 = output.pieces.iter().map(|(_, text)| text.len() as u64).sum();
    attempt.received += bytes;
    run.output_bytes += bytes;
    output.pieces.into_iter().for_each(|(source, text)| append(state, &mut run, source, text));
    runs::save(state, run);
}

/// Removes the last of so many entries, and has the rest removed later. Returns how many rows that touched.
pub fn erase(state: &mut State, client: ClientId, id: RunId, entries: u64) -> usize {
    let left = entries.saturating_sub(ERASED_IN_A_STEP);
    (left..entries).for_each(|number| state.run_logs.remove(client, &(id, number)));
    if left > 0 {
        JobTimer::EraseLog(id, left).after(state, client, Span(0));
    }
    (entries - left) as usize
}

/// The index of a step, by its name or its number.
pub fn step_index(job: &Job, step: &Name) -> Result<usize, Refusal> {
    let by_number =
        step.parse::<usize>().ok().filter(|number| (1..=job.steps.len()).contains(number)).map(|number| number - 1);
    by_number.or(job.steps.iter().position(|it| it.name.as_ref() == Some(step))).ok_or_else(|| {
        let names = (1..)
            .zip(&job.steps)
            .map(|(number, it)| it.name.as_ref().map_or(format!("{number}"), Name::to_string))
            .join(", ");
        Refusal::not_found(format!("there is no step {step}; the steps are {names}"))
    })
}

/// The first of the last entries that fill an eighth of a page.
fn tail(state: &State, run: &Run) -> u64 {
    let (mut bytes, last) = (0, state.run_logs.scan_back(run.client, Range::under(&run.info.id)));
    let fitting = last.take(limits::PAGE_ROWS.most).take_while(|(_, entry)| {
        let has_room = bytes < PAGE_BYTES / 8;
        bytes += entry.text.len();
        has_room
    });
    fitting.last().map_or(0, |((_, number), _)| number)
}

impl Answers for ReadLog {
    fn answer(self, state: &State, actor @ Actor { client, .. }: Actor) -> Result<LogPage, Refusal> {
        let run = runs::get(state, client, self.id)?;
        let reads_spool = crate::access::Rights::of(state, actor)
            .has(quorun_api::Right::ReadSpool, &quorun_api::Scope::ANY.jobs(&run.info.job));
        let step = self.step.as_ref().map(|step| step_index(&runs::job_of(state, &run), step)).transpose()?;
        let is_spool = |number: u64, entry: &LogEntry| {
            let last_attempt =
                run.info.steps.iter().any(|step| step.number == entry.step + 1 && step.log_from <= number);
            entry.source == LogSource::Stdout && last_attempt
        };
        let from = if self.tail { self.from.max(tail(state, &run)) } else { self.from };
        let (mut entries, mut bytes, mut next) = (Vec::new(), 0, from);
        let stored = state.run_logs.scan(client, Range::under(&self.id).from(&(self.id, from)));
        for ((_, number), entry) in stored.take(limits::PAGE_ROWS.most) {
            (next, bytes) = (number + 1, bytes + entry.text.len());
            let is_wanted = (!self.spool || is_spool(number, &entry)) && step.is_none_or(|step| step == entry.step);
            entries.extend((is_wanted && (reads_spool || entry.source != LogSource::Stdout)).then_some(entry));
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        let more_may_come = self.follow && !run.info.status.has_ended();
        if more_may_come && next == from {
            return Err(Refusal::not_yet(format!("run {} is {}", self.id, run.info.status)));
        }
        Ok(LogPage { from, entries, next: (more_may_come || next < run.log_entries).then_some(next) })
    }
}

/// The spool of the step that the run is at, unless it has more bytes or entries than these.
pub fn spool_of_step(state: &State, run: &Run, bytes: u64, entries: u64) -> Option<Vec<u8>> {
    let (id, from) = (run.info.id, run.info.steps.last()?.log_from);
    let is_whole = run.log_entries - from <= entries && run.output_bytes < limits::RUN_OUTPUT_BYTES;
    let stored = is_whole.then(|| state.run_logs.scan(run.client, Range::under(&id).from(&(id, from))))?;
    stored.filter(|(_, entry)| entry.source == LogSource::Stdout).try_fold(Vec::new(), |mut spool, (_, entry)| {
        spool.extend(entry.text);
        (spool.len() as u64 <= bytes).then_some(spool)
    })
}
