//! The voters' wall clock: their median, so that one wrong clock moves nothing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;

use crate::MemberId;

/// Within this many milliseconds of the median a member goes by its own clock, which does not jitter.
const AGREEMENT: u64 = 250;
const FRESH: std::time::Duration = std::time::Duration::from_secs(2);

/// What the other members' clocks read when they last answered. A new leader has a majority's from their votes.
#[derive(Clone, Default)]
pub struct Clocks(Arc<Mutex<HashMap<MemberId, (u64, Instant)>>>);

/// In milliseconds since 1970.
pub fn own() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

impl Clocks {
    pub fn note(&self, member: MemberId, wall: u64) {
        self.0.lock().insert(member, (wall, Instant::now()));
    }

    pub fn now(&self, voters: impl Iterator<Item = MemberId>, logged: u64) -> u64 {
        let (read, voters): (_, Vec<_>) = (self.0.lock(), voters.collect());
        let all: Vec<_> = voters.iter().filter_map(|id| read.get(id)).collect();
        // A voter that is gone may have had a wrong clock, so it counts only where the others are no majority.
        let fresh: Vec<_> = all.iter().copied().filter(|(_, at)| at.elapsed() < FRESH).collect();
        let others = if 2 * (fresh.len() + 1) > voters.len() { fresh } else { all };
        median(own(), logged, others.into_iter().map(|(wall, at)| wall + at.elapsed().as_millis() as u64))
    }
}

/// Of two in the middle it takes the one that is nearer to the time last logged.
fn median(own: u64, logged: u64, others: impl Iterator<Item = u64>) -> u64 {
    let mut all: Vec<_> = others.chain([own]).collect();
    all.sort_unstable();
    let median = std::cmp::min_by_key(all[(all.len() - 1) / 2], all[all.len() / 2], |wall| wall.abs_diff(logged));
    if median.abs_diff(own) <= AGREEMENT { own } else { median }
}

#[test]
fn the_wrong_clock_of_a_voter_that_is_gone_does_not_add_to_another() {
    let (clocks, now, year) = (Clocks::default(), own(), 365 * 86_400_000);
    clocks.0.lock().insert(2, (now + year, Instant::now() - 2 * FRESH));
    clocks.note(3, now + year);
    assert!(clocks.now([1, 2, 3].into_iter(), now) < now + year / 2);
}

#[test]
fn one_wrong_clock_is_outvoted() {
    let of = |own, others: &[u64]| median(own, 990, others.iter().copied());
    assert_eq!(of(10, &[1_000]), 1_000);
    assert_eq!(of(9_000, &[]), 9_000);
    assert_eq!(of(9_000, &[1_000]), 1_000);
    assert_eq!(of(9_000, &[1_000, 1_010]), 1_010);
    assert_eq!(of(10, &[1_000, 1_010]), 1_000);
    assert_eq!(of(1_000, &[9_000, 1_010]), 1_000);
}
