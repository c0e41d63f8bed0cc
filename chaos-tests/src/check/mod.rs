//! Holds a history to the promises.

mod registers;
mod runs;
#[cfg(test)]
mod tests;
mod units;

use std::path::Path;

use anyhow::Result;
use quorun_api::QueueName;

use crate::history::{History, Moment};

/// In MiB. A node's caches and buffers come to less, whatever its backlog.
const MOST_MEMORY: u64 = 768;

#[derive(Debug)]
pub struct Violation {
    pub promise: &'static str,
    pub text: String,
    pub at: Moment,
    pub queue: Option<QueueName>,
}

impl Violation {
    pub fn new(promise: &'static str, text: String, at: Moment, queue: Option<&QueueName>) -> Self {
        Self { promise, text, at, queue: queue.cloned() }
    }
}

/// Only a history that `is_whole`, with all drained at its end, can show that something is missing.
pub fn all(history: &History, folder: &Path, is_whole: bool) -> Result<Vec<Violation>> {
    let mut found = units::check(history, is_whole);
    found.extend(runs::check(history, is_whole));
    found.extend(registers::check(history, folder, is_whole)?);
    found.extend(
        (history.memory > MOST_MEMORY)
            .then(|| Violation::new("bounded", format!("a node took {} MiB", history.memory), history.end(), None)),
    );
    found.sort_by_key(|violation| violation.at);
    Ok(found)
}

/// The first moment at which more than `most` of the spans are open.
fn crowded(spans: impl Iterator<Item = (Moment, Moment)>, most: usize) -> Option<Moment> {
    let mut edges: Vec<_> = spans.filter(|(from, to)| from < to).flat_map(|(from, to)| [(from, 1), (to, -1)]).collect();
    edges.sort_unstable();
    let mut open = 0;
    edges.into_iter().find_map(|(at, change)| {
        open += change;
        (open > most as i64).then_some(at)
    })
}
