//! Nothing lost, order, atomic, once, one owner and capacity, for units.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;
use quorun_api::{Fence, QueueName};

use super::{Violation, crowded};
use crate::history::{Attempt, Fate, History, Moment, Sent, UnitId};

/// All that is known of one unit.
struct Unit<'a> {
    id: UnitId,
    sent: &'a Sent,
    queues: &'a [QueueName],
    /// By when they began.
    attempts: Vec<&'a Attempt>,
    /// The fence of each completion, and the number that its receipt got from the counter that gives out fences.
    completions: Vec<(Fence, u64)>,
}

impl Unit<'_> {
    fn broke(&self, promise: &'static str, text: &str) -> Violation {
        let at = self.attempts.last().map_or(self.sent.answered, |last| last.began);
        Violation::new(
            promise,
            format!("{:?} in {} {text}", self.id, self.queues.iter().join(" and ")),
            at,
            self.queues.first(),
        )
    }

    fn sequence(&self) -> u64 {
        self.attempts[0].places[0].sequence
    }
}

pub fn check(history: &History, is_whole: bool) -> Vec<Violation> {
    let (mut units, mut found) = (HashMap::new(), Vec::new());
    for sent in &history.sent {
        units.extend(
            sent.units.iter().map(|(id, queues)| {
                (*id, Unit { id: *id, sent, queues, attempts: Vec::new(), completions: Vec::new() })
            }),
        );
    }
    for attempt in &history.attempts {
        match units.get_mut(&attempt.unit) {
            Some(unit) => unit.attempts.push(attempt),
            None if is_whole => found.push(Violation::new(
                "once",
                format!("{:?} ran, and was never sent", attempt.unit),
                attempt.began,
                None,
            )),
            None => {}
        }
    }
    for (number, receipt) in history.receipts.values() {
        receipt
            .unit
            .and_then(|id| units.get_mut(&id))
            .into_iter()
            .for_each(|unit| unit.completions.push((receipt.fence, *number)));
    }
    found.extend(units.values().filter_map(|unit| alone(history, unit, is_whole)));
    for sent in history.sent.iter().filter(|_| is_whole) {
        if !sent.units.iter().map(|(id, _)| units[id].attempts.is_empty()).all_equal() {
            found.push(units[&sent.units[0].0].broke("atomic", "is of a transaction that ran only in part"));
        }
    }

    let ran = units.values().filter(|unit| !unit.attempts.is_empty());
    for (queue, mut units) in ran.flat_map(|unit| unit.queues.iter().map(move |queue| (queue, unit))).into_group_map() {
        units.sort_by_key(|unit| unit.sequence());
        found.extend(in_order(history, &units));
        found.extend(one_at_a_time(history, queue, &units));
    }
    let (dialog, _, nodes) = history.capacity;
    let at_home = history.attempts.iter().filter(|it| it.places[0].name.starts_with('Q') && !history.was_frozen(it));
    let too_many = crowded(at_home.map(|it| (it.began, history.end_of(it))), dialog * nodes);
    found.extend(
        too_many
            .map(|at| Violation::new("capacity", format!("more than {} units ran at once", dialog * nodes), at, None)),
    );

    let beats = history.receipts.values().filter(|(_, receipt)| receipt.unit.is_none()).count() as u64;
    let text = format!("{beats} periodic messages were completed, and the cluster counts {}", history.beats);
    found.extend((is_whole && beats != history.beats).then(|| Violation::new("once", text, history.end(), None)));
    found
}

fn alone(history: &History, unit: &Unit, is_whole: bool) -> Option<Violation> {
    let Unit { id, attempts, completions, .. } = unit;
    let by_fence = || attempts.iter().sorted_by_key(|attempt| attempt.fence).tuple_windows();
    let completed = completions.first().map(|(fence, _)| *fence);
    let rules = [
        (unit.sent.fate == Fate::Refused && !attempts.is_empty(), "atomic", "was refused, and ran"),
        (
            is_whole && unit.sent.fate == Fate::Stored && attempts.is_empty(),
            "nothing lost",
            "was acknowledged, and never ran",
        ),
        (
            is_whole && !attempts.is_empty() && completed.is_none(),
            "nothing lost",
            "ran, and is gone without having been completed",
        ),
        (!attempts.iter().map(|it| &it.tid).all_equal(), "once", "was stored twice"),
        (completions.len() > 1, "once", "was completed twice"),
        (
            by_fence().any(|(a, b)| a.fence == b.fence || a.number >= b.number),
            "once",
            "came again with no higher fence and attempt",
        ),
        (
            attempts.iter().any(|it| completed.is_some_and(|fence| it.fence > fence)),
            "one owner",
            "was completed by an old attempt, or ran again afterwards",
        ),
        (
            completed.is_some_and(|fence| history.ends.get(&(*id, fence)).is_none_or(|(_, is_done)| !is_done)),
            "one owner",
            "was completed by an attempt that did not succeed",
        ),
        (
            attempts.iter().any(|it| it.places.iter().map(|place| &place.name).ne(unit.queues)),
            "atomic",
            "was not in all its queues",
        ),
    ];
    rules.into_iter().find(|(is_broken, ..)| *is_broken).map(|(_, promise, text)| unit.broke(promise, text))
}

/// `units` are those of one queue, by their sequence numbers.
fn in_order(history: &History, units: &[&Unit]) -> Vec<Violation> {
    let (mut found, mut last_asked, mut last_of) = (Vec::new(), Moment::MIN, BTreeMap::new());
    for unit in units {
        let (UnitId(producer, number), is_stored) = (unit.id, unit.sent.fate == Fate::Stored);
        if is_stored && (unit.sent.answered < last_asked || last_of.insert(producer, number) > Some(number)) {
            found.push(unit.broke("order", "is behind a unit that was sent after it"));
        }
        last_asked = last_asked.max(unit.sent.asked);
    }
    for (before, unit) in units.iter().tuple_windows() {
        let Some(&(fence, committed)) = before.completions.first() else { continue };
        let ended = history.ends.get(&(before.id, fence)).map_or(0, |(at, _)| *at);
        if unit.attempts.iter().any(|attempt| attempt.began < ended || attempt.fence < committed) {
            found.push(unit.broke("order", &format!("began before {:?} was committed as done", before.id)));
        }
    }
    found
}

fn one_at_a_time(history: &History, queue: &QueueName, units: &[&Unit]) -> Vec<Violation> {
    let attempts: Vec<_> = units
        .iter()
        .flat_map(|unit| &unit.attempts)
        .filter(|it| !history.was_frozen(it))
        .sorted_by_key(|it| it.began)
        .collect();
    let overlap = crowded(attempts.iter().map(|it| (it.began, history.end_of(it))), 1);
    let mut found: Vec<_> = overlap
        .map(|at| Violation::new("one owner", format!("two attempts of {queue} ran at once"), at, Some(queue)))
        .into_iter()
        .collect();
    for stop in history.stops.iter().filter(|stop| stop.what == *queue) {
        // The unit in hand may not have reached its worker yet.
        let later =
            attempts[attempts.partition_point(|it| it.began < stop.from)..].iter().take_while(|it| it.began < stop.to);
        if later.map(|it| it.fence).collect::<BTreeSet<_>>().len() > 1 {
            found.push(Violation::new("order", format!("{queue} went on while it was stopped"), stop.to, Some(queue)));
        }
    }
    found
}
