//! What each process saw. Each appends lines of JSON to a file, with times from the clock that they all share.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use quorun_api::{Fence, Place, QueueName, RunId, RunInfo, Tid, Time};
use serde::{Deserialize, Serialize};

/// In microseconds.
pub type Moment = u64;

pub fn now() -> Moment {
    Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::Monotonic)).unwrap_or_default().as_micros()
        as u64
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Fate {
    Stored,
    Refused,
    Unknown,
}

/// A producer numbers its units in the order in which it sends them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct UnitId(pub u32, pub u64);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sent {
    pub units: Vec<(UnitId, Vec<QueueName>)>,
    pub asked: Moment,
    pub answered: Moment,
    pub fate: Fate,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Attempt {
    pub unit: UnitId,
    pub tid: Tid,
    pub places: Vec<Place>,
    pub fence: Fence,
    pub number: u32,
    pub worker: u32,
    pub began: Moment,
}

/// A handler returns one with its success, so there is one for each completion that was committed.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// None for a periodic message.
    pub unit: Option<UnitId>,
    pub fence: Fence,
}

/// A job's step is alive.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sign {
    pub node: String,
    pub run: RunId,
    pub fence: Fence,
    pub at: Moment,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Access {
    Write(u64),
    Read(u64),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Accessed {
    pub register: u64,
    pub access: Access,
    pub asked: Moment,
    /// None for a write whose outcome is unknown.
    pub answered: Option<Moment>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct During<T> {
    pub what: T,
    pub from: Moment,
    pub to: Moment,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Event {
    Sent(Sent),
    Began(Attempt),
    Ended {
        unit: UnitId,
        fence: Fence,
        at: Moment,
        is_done: bool,
    },
    /// With the TID and the sequence number of the receipt itself.
    Receipt(Tid, u64, Receipt),
    Sign(Sign),
    Accessed(Accessed),
    Stopped(During<QueueName>),
    Fault(During<String>),
    /// A worker was frozen. With no end, it was killed.
    Halted(During<u32>),
    /// The capacity of each node, and how many there are at most.
    Capacity {
        dialog: usize,
        background: usize,
        nodes: usize,
    },
    /// At the end, with the true time and the moment.
    Runs(Time, Moment, Vec<RunInfo>),
    Beats(u64),
    /// Of a node, in MiB.
    Memory(u64),
}

#[derive(Clone)]
pub struct Recorder(Arc<File>);

impl Recorder {
    pub fn open(folder: &Path, name: &str) -> Result<Self> {
        Ok(Self(File::options().create(true).append(true).open(folder.join(format!("{name}.jsonl")))?.into()))
    }

    /// In one write, so that a process can be killed at any time.
    pub fn record(&self, event: &Event) {
        let line = serde_json::to_string(event).expect("events are JSON") + "\n";
        (&*self.0).write_all(line.as_bytes()).expect("the history's disk has room");
    }
}

#[derive(Default, Clone)]
pub struct History {
    pub sent: Vec<Sent>,
    pub attempts: Vec<Attempt>,
    pub ends: BTreeMap<(UnitId, Fence), (Moment, bool)>,
    /// Receipts are units too, so one may be delivered twice. The two clusters' TIDs differ.
    pub receipts: BTreeMap<Tid, (u64, Receipt)>,
    pub signs: Vec<Sign>,
    pub accesses: Vec<Accessed>,
    pub stops: Vec<During<QueueName>>,
    pub faults: Vec<During<String>>,
    pub halts: Vec<During<u32>>,
    pub capacity: (usize, usize, usize),
    pub runs: Vec<RunInfo>,
    /// One instant by both clocks.
    pub clocks: (Time, Moment),
    pub beats: u64,
    pub memory: u64,
}

impl History {
    pub fn read(folder: &Path) -> Result<Self> {
        let mut history = Self::default();
        for file in std::fs::read_dir(folder)? {
            let path = file?.path();
            if path.extension().is_some_and(|ending| ending == "jsonl") {
                for line in BufReader::new(File::open(path)?).lines() {
                    // A kill can cut a write short where it crosses a page. What it told of had not happened yet.
                    serde_json::from_str(&line?).into_iter().for_each(|event| history.add(event));
                }
            }
        }
        history.attempts.sort_by_key(|attempt| attempt.began);
        Ok(history)
    }

    pub fn add(&mut self, event: Event) {
        match event {
            Event::Sent(sent) => self.sent.push(sent),
            Event::Began(attempt) => self.attempts.push(attempt),
            Event::Ended { unit, fence, at, is_done } => _ = self.ends.insert((unit, fence), (at, is_done)),
            Event::Receipt(tid, sequence, receipt) => _ = self.receipts.insert(tid, (sequence, receipt)),
            Event::Sign(sign) => self.signs.push(sign),
            Event::Accessed(access) => self.accesses.push(access),
            Event::Stopped(stop) => self.stops.push(stop),
            Event::Fault(fault) => self.faults.push(fault),
            Event::Halted(halt) => self.halts.push(halt),
            Event::Capacity { dialog, background, nodes } => self.capacity = (dialog, background, nodes),
            Event::Runs(time, moment, runs) => (self.runs, self.clocks) = (runs, (time, moment)),
            Event::Beats(beats) => self.beats = beats,
            Event::Memory(mebibytes) => self.memory = self.memory.max(mebibytes),
        }
    }

    /// An attempt that has no end of its own ended with its worker.
    pub fn end_of(&self, attempt: &Attempt) -> Moment {
        let killed = || {
            self.halts.iter().find(|halt| halt.what == attempt.worker && halt.to == Moment::MAX).map(|halt| halt.from)
        };
        self.ends
            .get(&(attempt.unit, attempt.fence))
            .map(|(at, _)| *at)
            .or_else(killed)
            .unwrap_or(attempt.began)
            .max(attempt.began)
    }

    /// A frozen worker cannot stop, and may begin one thing when it wakes.
    pub fn was_frozen(&self, attempt: &Attempt) -> bool {
        let freezes = self.halts.iter().filter(|halt| halt.what == attempt.worker && halt.to != Moment::MAX);
        freezes.filter(|halt| attempt.began < halt.to + 100_000).any(|halt| halt.from < self.end_of(attempt))
    }

    pub fn end(&self) -> Moment {
        self.attempts.last().map_or(0, |last| last.began)
    }

    pub fn summary(&self) -> String {
        let units =
            |fate| self.sent.iter().filter(|sent| sent.fate == fate).map(|sent| sent.units.len()).sum::<usize>();
        let kinds = self.faults.iter().counts_by(|fault| fault.what.split(' ').next().unwrap_or_default());
        format!(
            "{} s; {} faults ({})\nunits: {} stored, {} refused, {} unknown; {} attempts; {} periodic; {} runs; {} register accesses; peak memory {} MiB",
            (self.end() - self.attempts.first().map_or(0, |first| first.began)) / 1_000_000,
            self.faults.len(),
            kinds.iter().sorted().map(|(kind, count)| format!("{kind} {count}")).join(", "),
            units(Fate::Stored),
            units(Fate::Refused),
            units(Fate::Unknown),
            self.attempts.len(),
            self.beats,
            self.runs.len(),
            self.accesses.len(),
            self.memory,
        )
    }
}
