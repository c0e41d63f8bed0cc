//! Producers, an operator, users of a register, and the definitions that make jobs and periodic messages run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use futures::{TryStreamExt, future};
use quorun_api::*;
use quorun_sdk::{Connection, NewUnit, Profile};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::history::{Access, Accessed, During, Event, Fate, Recorder, Sent, UnitId, now};
use crate::nemesis::Site;
use crate::shell::Quorun;

const PATIENCE: Duration = Duration::from_secs(150);
/// More than any cluster here has work processes.
const QUEUES: u32 = 100;
const PRODUCERS: u32 = 5;
/// The last but one prepares its transactions, and the last sends to the other cluster.
const PREPARER: u32 = 3;
const EXPORTER: u32 = 4;
/// A register is used for this many microseconds, which bounds the checker's search.
const REGISTER_LASTS: u64 = 5_000_000;

pub struct Workload {
    pub stop: CancellationToken,
    main: Connection,
    far: Option<Connection>,
    profile: Profile,
    recorder: Recorder,
    progress: Arc<Progress>,
}

/// What the nemesis may look at while the load runs.
#[derive(Default)]
pub struct Progress {
    /// Units that were sent, and then seen to be done.
    pub round_trips: AtomicU64,
    pub refused_as_full: AtomicU64,
}

fn apply(definitions: Value) -> Result<Apply> {
    Ok(Apply { set: serde_json::from_value(definitions)?, ..Apply::default() })
}

fn beat(limit: u64) -> Value {
    json!({ "periodic": { "name": "beat", "queue": "BEAT", "function": "beat", "every": "300ms", "limit": limit } })
}

fn fate<T>(result: &Result<T, Refusal>) -> Fate {
    match result.as_ref().map_err(|refusal| refusal.kind) {
        Ok(_) => Fate::Stored,
        Err(RefusalKind::Unavailable | RefusalKind::OutcomeUnknown) => Fate::Unknown,
        Err(_) => Fate::Refused,
    }
}

impl Workload {
    pub async fn begin(site: &dyn Site, quorun: &Quorun, recorder: Recorder) -> Result<Self> {
        let connect = |name| anyhow::Ok(Connection::lazy(quorun.profile(name)?)?.with_patience(PATIENCE));
        let (main, far) = (connect("main")?, quorun.profile_file("far").exists().then(|| connect("far")).transpose()?);
        let terms = |pattern, batch| json!({ "registration": { "pattern": pattern, "batch": batch, "attempts": 1_000_000, "pause": "100ms", "lost_after": "2s" } });
        for cluster in far.iter().chain([&main]) {
            cluster
                .call(apply(json!([
                    terms("Q*", 1),
                    terms("OUT*", 1),
                    terms("BEAT", 1),
                    terms("PROBE*", 1),
                    terms("LEDGER", 1000)
                ]))?)
                .await?;
        }
        if far.is_some() {
            quorun.run("destination set far --cluster far.toml --store --pause 200ms --lost-after 2s")?;
        }
        let job = |name: &str, start: Value, restartable: bool| {
            let step = json!([{ "program": site.step() }]);
            let overlap = if name == "tick" { "allow" } else { "queue" };
            json!({ "job": { "name": name, "start": start, "overlap": overlap, "catch_up": "all", "restartable": restartable, "lost_after": "2s", "step": step } })
        };
        let mut all = vec![
            beat(u64::from(u32::MAX)),
            job("tick", json!({ "every": "1s" }), false),
            job("tock", json!({ "after_job": ["tick"] }), true),
            job("future", json!({ "at": Time::now().plus(Span::days(30)) }), false),
        ];
        all.extend((0..12).map(|number| job(&format!("burst-{number}"), json!({ "cron": "*/20 * * * * *" }), true)));
        main.call(apply(all.into())?).await?;
        Ok(Self {
            stop: CancellationToken::new(),
            main,
            far,
            profile: quorun.profile("main")?,
            recorder,
            progress: Arc::default(),
        })
    }

    pub fn progress(&self) -> Arc<Progress> {
        self.progress.clone()
    }

    pub async fn run(&self, rate: u32, seed: u64) -> Result<()> {
        let producers = (0..PRODUCERS).filter(|id| *id != EXPORTER || self.far.is_some());
        let producers = future::try_join_all(
            producers.map(|id| self.produce(id, rate / PRODUCERS, Rng::with_seed(seed + u64::from(id)))),
        );
        let users = future::try_join_all(
            self.profile.addresses.iter().zip(1..).map(|(address, id)| self.use_registers(address, id)),
        );
        tokio::try_join!(producers, users, self.operate(), self.probe()).map(drop)
    }

    /// A few transactions are in flight at once, to a few of the queues each. Every third producer chooses TIDs.
    async fn produce(&self, id: u32, rate: u32, mut chance: Rng) -> Result<()> {
        let quorun =
            if id == EXPORTER { self.main.outbound("far".parse()?) } else { self.main.with_patience(PATIENCE) };
        let (mut number, mut due) = (0, Instant::now());
        while !self.stop.is_cancelled() {
            let mut sending = Vec::new();
            for _ in 0..if id == PREPARER { 1 } else { chance.u8(1..=4) } {
                let (mut transaction, mut units) = (quorun.transaction(), Vec::new());
                for _ in 0..chance.u8(1..=12) {
                    number += 1;
                    let (first, prefix) = (chance.u32(..QUEUES), if id == EXPORTER { "OUT" } else { "Q" });
                    let second = (chance.u8(..8) == 0).then(|| (first + chance.u32(1..QUEUES)) % QUEUES);
                    let queues = [first]
                        .into_iter()
                        .chain(second)
                        .map(|queue| format!("{prefix}{queue}").parse())
                        .collect::<Result<Vec<QueueName>, _>>()?;
                    let unit = queues.iter().fold(NewUnit::new("work", &UnitId(id, number)), NewUnit::queue);
                    transaction =
                        transaction.unit(if id.is_multiple_of(3) { unit.tid(format!("{id}-{number}")) } else { unit });
                    units.push((UnitId(id, number), queues));
                    due += Duration::from_secs(1) / rate.max(1);
                }
                let (asked, commits) = (now(), chance.u8(..5) > 0);
                let sent = if id == PREPARER {
                    future::Either::Left(decide(transaction, commits))
                } else {
                    future::Either::Right(transaction.commit())
                };
                sending.push(async move {
                    let result = sent.await;
                    let is_full = result.as_ref().is_err_and(|refusal| refusal.kind == RefusalKind::Full);
                    self.progress.refused_as_full.fetch_add(is_full.into(), Ordering::Relaxed);
                    self.recorder.record(&Event::Sent(Sent { units, asked, answered: now(), fate: fate(&result) }));
                });
            }
            future::join_all(sending).await;
            // After an outage it makes up for some of the time.
            due = due.max(Instant::now() - Duration::from_secs(3));
            sleep_until(due).await;
        }
        Ok(())
    }

    /// Stops a queue, and restarts it. A stop that was counted twice would leave it stuck.
    async fn operate(&self) -> Result<()> {
        let quorun = self.main.with_patience(PATIENCE);
        while !self.stop.is_cancelled() {
            let queue: QueueName = format!("Q{}", fastrand::u32(..QUEUES)).parse()?;
            quorun.sweep(StopQueues::new(Pattern::from(&queue))).await.context("a stop")?;
            let from = now();
            sleep(Duration::from_millis(300)).await;
            self.recorder.record(&Event::Stopped(During { what: queue.clone(), from, to: now() }));
            quorun.sweep(RestartQueues::new(Pattern::from(&queue))).await.context("a restart")?;
            let stops = quorun.call(ShowQueue { queue: queue.clone() }).await?.stops;
            ensure!(stops == 0, "{queue} was stopped once and restarted once, and has {stops} stops");
        }
        Ok(())
    }

    /// Each uses one node alone, so one that is cut off gets asked too.
    async fn use_registers(&self, address: &str, id: u64) -> Result<()> {
        let quorun = Connection::pinned(Profile { addresses: vec![address.to_owned()], ..self.profile.clone() })?;
        for turn in (0..).take_while(|_| !self.stop.is_cancelled()) {
            let (asked, value) = (now(), turn * 100 + id);
            let (register, name) = (asked / REGISTER_LASTS, format!("register-{}", asked / REGISTER_LASTS));
            let (access, fate) = if fastrand::u8(..3) == 0 {
                let written = quorun
                    .call(apply(json!([{ "variant": { "name": name, "parameters": { "value": value } } }]))?)
                    .await;
                (Some(Access::Write(value)), fate(&written))
            } else {
                match quorun.call(ShowDefinition { key: DefinitionKind::Variant.key(name) }).await {
                    Ok(found) => {
                        (json!(found)["variant"]["parameters"]["value"].as_u64().map(Access::Read), Fate::Stored)
                    }
                    Err(refusal) => ((refusal.kind == RefusalKind::NotFound).then_some(Access::Read(0)), Fate::Stored),
                }
            };
            if let Some(access) = access.filter(|_| fate != Fate::Refused) {
                self.recorder.record(&Event::Accessed(Accessed {
                    register,
                    access,
                    asked,
                    answered: (fate == Fate::Stored).then(now),
                }));
            }
            sleep(Duration::from_millis(fastrand::u64(..250))).await;
        }
        Ok(())
    }

    async fn probe(&self) -> Result<()> {
        let quorun = self.main.with_patience(PATIENCE);
        for number in (0..).take_while(|_| !self.stop.is_cancelled()) {
            let queue = format!("PROBE{number}");
            if quorun.send("ballast", &()).queue(&queue).await.is_ok() {
                let is_done =
                    quorun.wait(AwaitEmpty { pattern: queue.parse()? }, Some(Duration::from_secs(1))).await.is_ok();
                self.progress.round_trips.fetch_add(is_done.into(), Ordering::Relaxed);
            }
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    /// With the faults healed, all must drain.
    pub async fn finish(&self) -> Result<()> {
        self.main.call(apply(json!([beat(1)]))?).await?;
        for pattern in ["tick", "burst-*"] {
            self.main.call(WithdrawJobs::new(pattern.parse()?)).await?;
        }
        let outbound = self.far.as_ref().map(|_| anyhow::Ok(self.main.outbound("far".parse()?))).transpose()?;
        for queues in [&self.main].into_iter().chain(&outbound).chain(&self.far) {
            queues
                .wait(AwaitEmpty { pattern: Pattern::ALL }, Some(PATIENCE))
                .await
                .context("the queues do not drain")?;
        }
        let deadline = Instant::now() + PATIENCE;
        let (mut runs, mut earlier) = (Vec::new(), None);
        while earlier.as_ref() != Some(&runs)
            || runs.iter().any(|run: &RunInfo| matches!(run.status, RunStatus::Ready | RunStatus::Active))
        {
            ensure!(Instant::now() < deadline, "the runs do not end");
            sleep(Duration::from_millis(500)).await;
            earlier = Some(std::mem::replace(&mut runs, self.main.list(ListRuns::default()).try_collect().await?));
        }
        self.recorder.record(&Event::Runs(Time::now(), now(), runs));
        self.recorder.record(&Event::Beats(self.main.call(ShowPeriodic { name: "beat".parse()? }).await?.run_count));
        Ok(())
    }
}

/// An aborted transaction counts as a refused one.
async fn decide(transaction: quorun_sdk::Transaction<'_>, commits: bool) -> Result<Vec<quorun_api::Sent>, Refusal> {
    let prepared = transaction.prepare(Sequence::After).await?;
    if commits {
        return prepared.commit([]).await.map(|decided| decided.added);
    }
    prepared.abort().await.and(Err(Refusal::conflict("it was aborted")))
}
