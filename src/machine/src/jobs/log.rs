//! A run's log: the scheduler's messages and the program's output, in the order in which they were committed.

use bytes::Bytes;
use quorun_api::{Fence, LogEntry, LogPage, LogSource, ReadLog, Refusal, limits};
use serde::{Deserialize, Serialize};

use super::runs::{self, Run};
use crate::operations::{Actor, Answers};
use crate::state::State;
use crate::state::key::Range;

const PAGE_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Output {
    pub fence: Fence,
    /// The bytes of all earlier pieces, which tells a resend from new output.
    pub offset: u64,
    pub pieces: Vec<(LogSource, Bytes)>,
}

/// The caller saves the run.
pub fn say(state: &mut State, run: &mut Run, message: String) {
    append(state, run, LogSource::Scheduler, (message + "\n").into());
}

fn append(state: &mut State, run: &mut Run, source: LogSource, text: Bytes) {
    let entry = LogEntry { time: state.clock().wall, source, text };
    state.run_logs.insert(run.client, &(run.info.id, run.log_entries), entry);
    run.log_entries += 1;
}

pub fn append_output(state: &mut State, output: Output) {
    let Some(mut run) = runs::claimed(state, output.fence).filter(|run| run.output_bytes == output.offset) else {
        return;
    };
    for (source, text) in output.pieces {
        run.output_bytes += text.len() as u64;
        append(state, &mut run, source, text);
    }
    runs::save(state, run);
}

impl Answers for ReadLog {
    fn answer(self, state: &State, Actor { client, .. }: Actor) -> Result<LogPage, Refusal> {
        let run = runs::get(state, client, self.id)?;
        let mut bytes = 0;
        let entries: Vec<_> = (state.run_logs.scan(client, Range::under(&self.id).from(&(self.id, self.from))))
            .map(|(_, entry)| entry)
            .take(limits::PAGE_ROWS.most)
            .take_while(|entry| {
                bytes += entry.text.len();
                bytes - entry.text.len() < PAGE_BYTES
            })
            .collect();
        let complete = run.info.status.has_ended() && self.from.saturating_add(entries.len() as u64) >= run.log_entries;
        if self.follow && entries.is_empty() && !complete {
            return Err(Refusal::not_yet(format!("run {} is {}", self.id, run.info.status)));
        }
        Ok(LogPage { entries, complete })
    }
}
