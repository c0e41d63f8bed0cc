//! Puts the machine's timings into histograms.

use std::collections::BTreeMap;

use metrics::{Histogram, Label};
use quorun_api::Time;
use quorun_machine::{Stage, Timed, Timing};

/// The subjects of clients that are gone are forgotten when there are more.
const MOST_KNOWN: usize = 10_000;

pub struct Stopwatch {
    started: Time,
    known: BTreeMap<Timed, Histogram>,
}

impl Stopwatch {
    pub fn new() -> Self {
        Self { started: Time::now(), known: BTreeMap::new() }
    }

    /// An entry from before this process is being replayed, and has been counted.
    pub fn record(&mut self, made: Time, timings: &[Timing]) {
        for Timing { subject, span } in timings.iter().filter(|_| made >= self.started) {
            if !self.known.contains_key(subject) {
                self.known.insert(subject.clone(), histogram(subject));
            }
            self.known[subject].record(std::time::Duration::from(*span));
        }
        if self.known.len() > MOST_KNOWN {
            self.known.clear();
        }
    }
}

/// It is served from now on.
pub fn histogram(Timed { stage, client, destination, registration }: &Timed) -> Histogram {
    let (family, outcome) = match stage {
        Stage::UnitWaited => ("quorun_unit_wait_seconds", None),
        Stage::UnitDone => ("quorun_unit_run_seconds", Some("done")),
        Stage::UnitFailed => ("quorun_unit_run_seconds", Some("failed")),
        Stage::RunWaited => ("quorun_run_start_delay_seconds", None),
        Stage::RunEnded => ("quorun_run_duration_seconds", None),
    };
    let labels = [
        ("client", Some(client.to_string())),
        ("destination", destination.as_ref().map(ToString::to_string)),
        ("registration", registration.as_ref().map(ToString::to_string)),
        ("outcome", outcome.map(str::to_owned)),
    ];
    let labels: Vec<_> = labels.into_iter().filter_map(|(name, value)| Some(Label::new(name, value?))).collect();
    metrics::histogram!(family, labels)
}
