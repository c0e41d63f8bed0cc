//! Chooses faults, makes them, heals them, and expects the cluster to go on or to come back.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use fastrand::Rng;
use itertools::Itertools;

use crate::Options;
use crate::history::{During, Event, Recorder, now};
use crate::shell::{self, Quorun, until};
use crate::workload::Progress;

const RECOVERS_WITHIN: Duration = Duration::from_secs(90);
const GOES_ON_WITHIN: Duration = Duration::from_secs(40);

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Fault {
    Kill,
    Freeze,
    /// One node loses the other nodes, and programs still reach it
    Isolate,
    /// A minority loses the other nodes and all programs
    Split,
    /// One node can send, and receives nothing
    Deaf,
    /// One node receives, and its replies are lost
    Mute,
    /// Two sides cannot see each other, and both see one node
    Bridge,
    Loss,
    Delay,
    /// One clock is up to a minute ahead or behind
    ClockSkew,
    /// One clock is a year ahead or behind, and its node is given a chance to lead
    ClockStep,
    /// One node is killed, and loses what it has not synced
    PowerLoss,
    /// One node's disk fails under it
    SyncError,
    NewAddress,
    KillWorker,
    FreezeWorker,
    CutWorker,
    /// The other cluster is cut off, or loses power
    FarCluster,
    // Each of the rest is made alone.
    /// All nodes lose power at once
    Blackout,
    FullDisk,
    DamagedFile,
    /// A node crashes while it installs a snapshot
    CrashInSnapshot,
    CrashInPurge,
    /// A node is added and another is removed, while the leader is killed
    Membership,
    // These are made only when they are named.
    /// Many units of the largest size arrive together. It needs a machine that is not busy with other things
    Flood,
    /// A node needs a snapshot that takes minutes
    LongSnapshot,
}

/// What a fault may use.
pub struct Scene<'a> {
    pub chance: &'a mut Rng,
    pub progress: &'a Progress,
    pub leader: String,
    /// Half of the time it is the leader.
    pub victim: String,
}

/// Where the cluster runs.
pub trait Site: Send {
    fn faults(&self) -> Vec<Fault>;

    /// The program of the jobs' steps.
    fn step(&self) -> Vec<String>;

    /// Fails if the cluster does not answer the fault as it should.
    fn inflict(&mut self, fault: Fault, scene: &mut Scene) -> Result<()>;

    /// Takes all faults back. Fails if a process has ended that should not have.
    fn heal(&mut self) -> Result<()>;
}

pub struct Nemesis {
    site: Box<dyn Site>,
    quorun: Quorun,
    faults: Vec<Fault>,
    chance: Rng,
    recorder: Recorder,
    progress: Arc<Progress>,
}

impl Nemesis {
    pub fn new(
        site: Box<dyn Site>,
        quorun: Quorun,
        options: &Options,
        recorder: Recorder,
        progress: Arc<Progress>,
    ) -> Self {
        let usual = || site.faults().into_iter().filter(|fault| *fault < Fault::Flood).collect();
        let faults = if options.faults.is_empty() { usual() } else { options.faults.clone() };
        Self { site, quorun, faults, chance: Rng::with_seed(options.seed), recorder, progress }
    }

    /// Faults are dealt as from a pack of cards, so each comes as often as any other.
    pub fn run(mut self, duration: Option<Duration>) -> Result<Self> {
        ensure!(
            self.faults.iter().all(|fault| self.site.faults().contains(fault)),
            "only {} can be made here",
            self.site.faults().iter().join(", ")
        );
        self.goes_on()?;
        let (start, mut pack) = (Instant::now(), Vec::new());
        for round in 0.. {
            if duration.map_or(round > 0 && pack.is_empty(), |duration| start.elapsed() > duration) {
                break;
            } else if pack.is_empty() {
                pack = self.faults.clone();
                self.chance.shuffle(&mut pack);
            }
            let mut hand: Vec<_> = pack.pop().into_iter().collect();
            while hand.len() < 3
                && self.chance.bool()
                && let Some(more) = pack.pop_if(|more| *more < Fault::Blackout && hand[0] < Fault::Blackout)
            {
                hand.push(more);
            }
            self.play(&hand).with_context(|| format!("in round {round}, with {}", hand.iter().join(" and ")))?;
        }
        Ok(self)
    }

    fn play(&mut self, hand: &[Fault]) -> Result<()> {
        let mut status = self.quorun.status()?;
        until("there is a leader", RECOVERS_WITHIN, || {
            Ok(std::mem::replace(&mut status, self.quorun.status()?).leader.is_some() && status.leader.is_some())
        })?;
        let (leader, mut begun) = (status.leader.context("no leader")?.to_string(), Vec::new());
        // Its draws do not move those of later rounds.
        let mut chance = self.chance.fork();
        let mut play = || {
            for fault in hand {
                let any = status.nodes[chance.usize(..status.nodes.len())].name.to_string();
                let victim = if chance.bool() { leader.clone() } else { any };
                let what = format!("{fault} {victim}, led by {leader}");
                println!("{} {what}", quorun_api::Time::now());
                begun.push((what, now()));
                let mut scene = Scene { chance: &mut chance, progress: &self.progress, leader: leader.clone(), victim };
                self.site.inflict(*fault, &mut scene)?;
                std::thread::sleep(Duration::from_millis(chance.u64(..600)));
            }
            // Half of them outlast a lease.
            if hand[0] < Fault::Blackout {
                std::thread::sleep(Duration::from_millis(if chance.bool() {
                    chance.u64(3000..4000)
                } else {
                    chance.u64(..1500)
                }));
            }
            if hand.len() == 1 {
                goes_on(&self.progress).context("with a majority")?;
            }
            self.site.heal()?;
            self.quorun.run(&format!("cluster status --wait {}s", RECOVERS_WITHIN.as_secs()))?;
            goes_on(&self.progress)
        };
        let played = play();
        begun
            .into_iter()
            .for_each(|(what, from)| self.recorder.record(&Event::Fault(During { what, from, to: now() })));
        played
    }

    fn goes_on(&self) -> Result<()> {
        goes_on(&self.progress)
    }

    pub fn finish(&mut self) -> Result<()> {
        self.site.heal()?;
        shell::run(&mut self.quorun.command("main", "cluster verify")).context("the replicas do not agree").map(drop)
    }
}

/// A unit that is sent from now on gets done.
pub fn goes_on(progress: &Progress) -> Result<()> {
    let before = progress.round_trips.load(Ordering::Relaxed);
    until("work goes on", GOES_ON_WITHIN, || Ok(progress.round_trips.load(Ordering::Relaxed) > before + 1))
}
