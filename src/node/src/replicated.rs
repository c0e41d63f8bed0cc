//! Joins the machine to the replica: its store is RocksDB, and its commands travel through the Raft log.

use std::collections::HashMap;
use std::io;
use std::ops::Deref;
use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use parking_lot::Mutex;
use quorun_api::encoding::{decode, encode};
use quorun_api::planning::Question;
use quorun_api::{Name, Refusal, RefusalKind, Time, WorkerId};
use quorun_machine::{Command, Holder, Leader, Machine, Reply, Rows, Stamp, Store, Tick, Wakeup, Write};
use quorun_replica::{Batch, Member, Priority, Replica, Settings, Source, StateDb, Unavailable};
use tokio::sync::Notify;

use crate::config::{self, Config};
use crate::monitoring::Stopwatch;

/// Writing this many rows holds the log up for a few milliseconds.
const UNWRITTEN_ROWS: usize = 8192;
pub const RETRY_AFTER: Duration = Duration::from_millis(25);

#[derive(Clone)]
pub struct Replicated {
    pub name: Name,
    pub member: u64,
    pub data: Arc<Path>,
    pub replica: Arc<Replica<Hosted>>,
    bells: Bells,
}

/// Rung when the machine has something new for one who listens on this node.
#[derive(Clone, Default)]
struct Bells(Arc<Mutex<HashMap<Listener, Weak<Notify>>>>);

#[derive(PartialEq, Eq, Hash)]
pub enum Listener {
    Holder(Option<WorkerId>),
    Scheduler,
    Tokens,
}

/// Longer than a leader waits before it calls a member again: on one host, and on another that has been down.
fn alone_after(config: &Config) -> Result<Duration> {
    let is_loopback = quorun_api::is_loopback(quorun_api::split_address(&config.me()?.address)?.0);
    Ok(match (config.is_new, is_loopback) {
        (true, _) => Duration::ZERO,
        (false, true) => Duration::from_millis(700),
        (false, false) => Duration::from_secs(5),
    })
}

fn settings(config: &Config) -> Result<Settings> {
    let member = |node: &config::Member| Member { name: node.name.to_string(), address: node.address.clone() };
    Ok(Settings {
        cluster: config.cluster(),
        me: member(config.me()?),
        founders: config.nodes.iter().map(member).collect(),
        alone_after: alone_after(config)?,
        folder: config.data.clone(),
        secret: config.peer_secret.clone(),
        trust: crate::certificates::trust(config)?,
        snapshot_bytes: config.snapshot_bytes,
    })
}

/// Fills the node's unused data folder from a copy of another cluster's state. Its other nodes then join it.
pub async fn refound(config: &Config, source: Source) -> Result<()> {
    let others = config
        .nodes
        .iter()
        .filter(|node| node.name != config.name)
        .map(|node| (node.name.clone(), node.address.clone()));
    // Each node that is restored would begin a cluster of its own.
    let first = config.nodes.iter().map(|node| &node.name).fold(&config.name, Ord::min);
    anyhow::ensure!(
        *first == config.name,
        "restore only on {first}, the first node by name; the others get the data from it"
    );
    let adapt = |hosted: &mut Hosted| {
        if hosted.clients().is_empty() {
            return Err(io::Error::other("it holds no cluster's data"));
        }
        hosted.machine.refound(Time::now(), others.collect());
        Ok(())
    };
    Ok(quorun_replica::refound(&settings(config)?, source, |db| Hosted::new(db, config, Bells::default()), adapt)
        .await?)
}

impl Replicated {
    pub async fn open(config: &Config) -> Result<Self> {
        let (name, bells) = (config.name.clone(), Bells::default());
        let replica = Replica::open(settings(config)?, |db| Hosted::new(db, config, bells.clone())).await;
        let replica = replica.with_context(|| format!("cannot open the data folder {}", config.data.display()))?;
        replica.peek(|hosted| hosted.member.set(replica.id()).ok()).await;
        Ok(Self { name, member: replica.id(), data: config.data.as_path().into(), replica: Arc::new(replica), bells })
    }

    pub async fn run(self) -> Result<()> {
        self.replica.run().await?;
        tracing::warn!(
            "node {} has been removed from the cluster, and stops; its data folder is of no more use",
            self.name
        );
        Ok(())
    }

    /// The command may be large, and need not be kept for the wait.
    pub fn propose(&self, command: &Command, priority: Priority) -> impl Future<Output = Reply> + use<'_> {
        let proposed = self.replica.propose(encode(command), priority);
        async { proposed.await.map_err(|reason| self.unavailable(reason))? }
    }

    /// Proposes a command until it has been applied.
    pub async fn insist(&self, command: &Command, priority: Priority) {
        while self.propose(command, priority).await.is_err_and(|refusal| refusal.kind == RefusalKind::Unavailable) {
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    /// After this, a look at the machine is linearizable.
    pub async fn catch_up(&self) -> Result<(), Refusal> {
        self.replica.catch_up().await.map_err(|reason| self.unavailable(reason))?;
        // Until its first entry it has no users, and would deny everyone.
        let is_founded = self.replica.peek(|machine| machine.traffic().next().is_some()).await;
        is_founded
            .then_some(())
            .ok_or_else(|| Refusal::unavailable(format!("{}: the cluster is about to begin", self.name)))
    }

    pub fn unavailable(&self, reason: Unavailable) -> Refusal {
        Refusal::unavailable(format!("{}: {reason}", self.name))
    }

    pub fn holder(&self, worker: Option<WorkerId>) -> Holder {
        Holder { node: self.name.clone(), worker }
    }

    /// It rings only for those who are already waiting, so call `notified()` before looking at the machine.
    pub fn bell(&self, listener: Listener) -> Arc<Notify> {
        let mut bells = self.bells.0.lock();
        bells.retain(|_, bell| bell.strong_count() > 0);
        let bell = bells.get(&listener).and_then(Weak::upgrade).unwrap_or_default();
        bells.insert(listener, Arc::downgrade(&bell));
        bell
    }

    pub fn leads(&self) -> bool {
        self.replica.leader().borrow().is_some_and(|leader| leader.member == self.member)
    }

    /// The leader, if it is another node.
    pub fn other_leader(&self) -> Option<u64> {
        self.replica.leader().borrow().map(|leader| leader.member).filter(|leader| *leader != self.member)
    }
}

pub struct Hosted {
    machine: Machine,
    node: Name,
    bells: Bells,
    applied: Instant,
    stopwatch: Stopwatch,
    /// Set once the data folder is open.
    member: OnceLock<u64>,
}

impl Hosted {
    fn new(db: StateDb, config: &Config, bells: Bells) -> Self {
        Self {
            machine: open_machine(db),
            node: config.name.clone(),
            bells,
            applied: Instant::now(),
            stopwatch: Stopwatch::new(),
            member: OnceLock::new(),
        }
    }
    /// The ticks that this node has to propose, and how long from now.
    pub fn agenda(&self) -> Vec<(Duration, Tick, Vec<Question>)> {
        let from_now =
            |(due, tick, questions)| (Duration::from(due).saturating_sub(self.applied.elapsed()), tick, questions);
        self.machine.agenda(&self.node).into_iter().map(from_now).collect()
    }
}

impl Deref for Hosted {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

impl quorun_replica::Machine for Hosted {
    type Reply = Reply;

    fn apply(&mut self, stamp: quorun_replica::Stamp, commands: &[&Bytes]) -> io::Result<Vec<Reply>> {
        let commands = commands.iter().map(|command| decode(command)).collect::<Result<Vec<Command>, _>>();
        let commands =
            commands.map_err(|error| io::Error::other(format!("the log has an unknown command: {error}")))?;
        let leader = Leader { term: stamp.leader.term, member: stamp.leader.member };
        let replies =
            self.machine.apply(Stamp { leader, monotonic: stamp.monotonic, wall: Time(stamp.wall) }, commands);
        self.applied = Instant::now();
        // Every node applies every entry, and only the one that made it counts it.
        if self.member.get() == Some(&leader.member) {
            self.stopwatch.record(Time(stamp.wall), self.machine.timings());
        }

        let bells = self.bells.0.lock();
        let listeners = self.machine.take_wakeups().filter_map(|wakeup| match wakeup {
            Wakeup::Holder { node, worker } => (node == self.node).then_some(Listener::Holder(worker)),
            Wakeup::Tokens => Some(Listener::Tokens),
            Wakeup::Scheduler(node) => (node == self.node).then_some(Listener::Scheduler),
        });
        listeners.filter_map(|listener| bells.get(&listener)?.upgrade()).for_each(|bell| bell.notify_waiters());
        Ok(replies)
    }

    fn wall(&self) -> u64 {
        self.machine.wall().0
    }

    fn is_full(&self) -> bool {
        self.machine.unwritten_rows() > UNWRITTEN_ROWS
    }

    fn take_writes(&mut self, batch: &mut Batch) {
        for write in self.machine.take_writes() {
            match write {
                Write::Put(key, value) => batch.put(key, value),
                Write::Delete(key) => batch.delete(key),
                Write::DeleteRange(start, end) => batch.delete_range(start, end),
            }
        }
    }

    fn restore(&mut self, db: StateDb) {
        self.machine = open_machine(db);
    }
}

fn open_machine(db: StateDb) -> Machine {
    Machine::open(Arc::new(Rocks(db)))
}

struct Rocks(StateDb);

impl Store for Rocks {
    fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.0.get(key).unwrap_or_else(|error| self.damaged(error.to_string()))
    }

    fn scan(&self, start: &[u8], end: &[u8]) -> Rows<'_> {
        Box::new(self.0.scan(start, end).map(|row| row.unwrap_or_else(|error| self.damaged(error.to_string()))))
    }

    fn scan_back(&self, start: &[u8], end: &[u8]) -> Rows<'_> {
        Box::new(self.0.scan_back(start, end).map(|row| row.unwrap_or_else(|error| self.damaged(error.to_string()))))
    }

    fn damaged(&self, problem: String) -> ! {
        tracing::error!("the node stops, since it cannot read its state: {problem}");
        crate::exit(1)
    }
}
