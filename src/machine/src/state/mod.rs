//! The tables, and the tags that their keys start with.
//!
//! A key is the table's tag, the client's id, and the row's own key.

pub mod key;
mod resident;
pub mod store;
mod table;

use std::collections::BTreeSet;
use std::sync::Arc;

use key::{Key, Range};
use quorun_api::{
    Calendar, Call, DefinitionKey, Edit, Fence, Group, Handler, Job, LogEntry, Name, Pattern, QueueName, Raised,
    Registration, RunId, RunStatus, Settings, Swept, Tid,
};
use resident::{PerClient, Resident};
use serde::{Deserialize, Serialize};
use store::{Store, Write};
use table::Table;

use crate::Wakeup;
use crate::access::audit;
use crate::cluster::clients::Client;
use crate::cluster::clock::{Clock, Elapsed};
use crate::cluster::nodes::Node;
use crate::cluster::producers::Producer;
use crate::cluster::restoring::Hold;
use crate::cluster::roster::Plan;
use crate::cluster::timers::Timer;
use crate::definitions::Defined;
use crate::jobs::admission::Turns;
use crate::jobs::catalog::JobState;
use crate::jobs::cleanup::Leftover;
use crate::jobs::modes::Modes;
use crate::jobs::planning::Subject;
use crate::jobs::runs::Run;
use crate::jobs::tasks::ParallelTask;
use crate::queues::outages::Health;
use crate::queues::periodic::PeriodicState;
use crate::queues::prepared::Prepared;
use crate::queues::stops::Stop;
use crate::queues::sweeps::Sweep;
use crate::queues::tids::Receipt;
use crate::queues::traces::Trace;
use crate::queues::units::{Queue, StoredUnit, UnitId};
use crate::queues::waits::Wait;
use crate::work::claims::{Claim, Load};
use crate::work::lanes::{Lane, Line};
use crate::work::pacing::Pace;

/// Never reused, so a client that is created again finds nothing of the old one.
pub type ClientId = u64;

/// Stands for the client in the keys of rows that belong to none.
pub const CLUSTER: ClientId = 0;

/// What every kind of table can do.
trait Stored {
    fn open(tag: u8, store: &Arc<dyn Store>) -> Self;
    fn unwritten_rows(&self) -> usize;
    /// Reads each stored row.
    fn count_rows(&self) -> usize;
    fn take_writes(&mut self, writes: &mut Vec<Write>);
    fn forget_client(&mut self, client: ClientId);
}

macro_rules! tables {
    ($($(#[$doc:meta])* $tag:literal $name:ident: $table:ty,)*) => {
        pub struct State {
            $($(#[$doc])* pub $name: $table,)*
            pub globals: Globals,
            /// Derived from the claims.
            pub load: Load,
            pub wakeups: BTreeSet<Wakeup>,
            /// Of the last entry.
            pub timings: Vec<crate::timings::Timing>,
            deleted_clients: Vec<ClientId>,
            /// The counter at the last write.
            written: u64,
        }

        impl State {
            const TAGS: &[u8] = &[$($tag),*];

            fn open_tables(store: &Arc<dyn Store>, globals: Globals) -> Self {
                let (load, wakeups, timings, deleted_clients) = Default::default();
                Self { $($name: Stored::open($tag, store),)* written: globals.counter, globals, load, wakeups, timings, deleted_clients }
            }

            pub fn unwritten_rows(&self) -> usize {
                0 $(+ self.$name.unwritten_rows())*
            }

            pub fn count_rows(&self) -> Vec<(&'static str, usize)> {
                vec![$((stringify!($name), self.$name.count_rows())),*]
            }

            fn take_table_writes(&mut self, writes: &mut Vec<Write>) {
                $(self.$name.take_writes(writes);)*
            }

            pub fn delete_rows_of(&mut self, client: ClientId) {
                $(self.$name.forget_client(client);)*
                self.deleted_clients.push(client);
            }
        }
    };
}

// A tag is never reused. Tag 0 is the replica's, and 1 is `GLOBALS`.
tables! {
    2 nodes: Resident<Name, Node>,
    3 clients: Resident<ClientId, Client>,
    4 client_ids: Resident<Name, ClientId>,
    5 claims: Resident<Fence, Claim>,
    6 producers: Table<u64, Producer>,
    /// By clock, due time and a unique number.
    7 timers: Table<(u64, (u64, u64)), Timer>,
    8 lanes: PerClient<Lane, Line>,
    /// What waits in each lane, by the line's id and the ticket.
    9 waiting: Table<(u64, u64), u64>,
    10 paces: PerClient<Pattern, Pace>,
    11 users: Resident<Name, Vec<quorun_api::Grant>>,
    /// By their SHA-256.
    12 tokens: Resident<String, quorun_api::TokenInfo>,
    /// The hashes that have come from nodes' configurations.
    13 enrolled: Resident<String, ()>,
    14 audit: Table<u64, audit::Entry>,
    15 plans: Resident<Name, Plan>,
    /// The Raft ids of nodes that have been removed.
    16 retired: Resident<u64, ()>,
    /// By their SHA-256.
    17 sessions: Resident<String, crate::access::sessions::Session>,
    /// The replies for each user's idempotency keys.
    18 keys: Table<(Name, Tid), crate::cluster::resends::Answered>,

    20 registrations: PerClient<Pattern, Registration>,
    21 handlers: PerClient<Name, Handler>,
    /// The handler of each function pattern.
    22 routes: PerClient<Pattern, Name>,
    23 groups: Resident<Name, Group>,
    24 settings: PerClient<(), Settings>,
    25 calendars: PerClient<Name, Arc<Calendar>>,
    /// Every definition. The tables above hold again those that are matched in memory.
    26 definitions: Table<DefinitionKey, Defined>,
    /// By what is referred to, the argument that a job waits for or none, and what refers to it.
    27 uses: Table<(DefinitionKey, (String, DefinitionKey)), ()>,
    /// What each named set has created.
    28 sets: Table<(Name, DefinitionKey), ()>,

    30 queues: Table<QueueName, Queue>,
    31 positions: Table<(QueueName, UnitId), ()>,
    32 units: Table<UnitId, StoredUnit>,
    33 calls: Table<UnitId, Arc<[Call]>>,
    /// The queues whose first unit has an error.
    34 failed: Table<QueueName, ()>,
    35 tids: Table<Tid, Receipt>,
    36 sweeps: PerClient<u64, Sweep>,
    /// When each recent sweep ended, and its counts.
    37 swept: PerClient<u64, (Elapsed, Swept)>,
    38 stops: PerClient<Pattern, Vec<Stop>>,
    39 waits: PerClient<Pattern, Wait>,
    40 parked: Table<UnitId, ()>,
    41 traces: Table<Tid, Trace>,
    42 edits: Table<(Tid, Fence), Edit>,
    /// Of the HTTP handlers that have lately not been reached.
    43 health: PerClient<Name, Health>,

    /// The id under which each destination has its outbound queues.
    44 sides: PerClient<Name, ClientId>,
    /// For the calls that several receivers share, how many still need them.
    45 sharers: Table<UnitId, u64>,
    /// The TIDs that a destination is owed a confirm for, numbered without gaps.
    46 owed: Table<u64, Tid>,
    47 prepared: Table<u64, Prepared>,
    48 prepared_tids: Table<Tid, u64>,
    49 periodic: Table<Name, PeriodicState>,

    50 runs: Table<RunId, Run>,
    51 run_logs: Table<(RunId, u64), LogEntry>,
    /// Each run's copy of its job, from when it came due.
    52 run_jobs: Table<RunId, Arc<Job>>,
    53 runs_by_job: Table<(Name, RunId), RunStatus>,
    54 runs_by_status: Table<(RunStatus, RunId), ()>,
    /// What the clean-up job will remove, by when it ended and a unique number.
    55 leftovers: Table<(Elapsed, u64), Leftover>,
    56 jobs: Table<Name, JobState>,
    /// What the scheduler has yet to answer, numbered without gaps.
    57 questions: Table<u64, Subject>,
    /// For each job with runs that are due and have not ended.
    58 turns: Table<Name, Turns>,
    /// The runs that wait for an earlier one of their job, by ticket.
    59 behind: Table<(Name, u64), RunId>,
    60 locks: PerClient<Name, RunId>,
    61 tasks: Table<(RunId, u64), ParallelTask>,
    62 raised: Table<u64, Raised>,
    63 raised_keys: Table<Tid, u64>,
    /// The task that waits in a lane with each ticket.
    64 task_tickets: Table<u64, (RunId, u64)>,
    /// The runs that have started and ended, by whether they were long, and the time of their end.
    65 ended: Table<(u64, (u64, RunId)), crate::jobs::timeline::Trace>,
}

const GLOBALS: [u8; 1] = [1];

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Globals {
    pub clock: Clock,
    pub modes: Modes,
    pub audit: audit::Extent,
    /// The counter when the cluster was restored from a copy, or 0.
    pub restored: u64,
    pub hold: Option<Hold>,
    counter: u64,
    runs: RunId,
}

impl State {
    pub fn open(store: Arc<dyn Store>) -> Self {
        let globals = store.get(&GLOBALS).map(|row| store::decode(&*store, &GLOBALS, &row)).unwrap_or_default();
        let mut state = Self::open_tables(&store, globals);
        state.load = Load::of(state.claims.values());
        state
    }

    /// One counter numbers units, fences, tickets and sweeps, so any two of them compare by age.
    pub fn next_number(&mut self) -> u64 {
        self.globals.counter += 1;
        self.globals.counter
    }

    /// The keys that are `first` and a number of the counter, from `number` on. Busy queues and lanes ask for recent
    /// ones, and so need not seek in the store.
    pub fn numbered<K: Key + Clone>(&self, first: &K, number: u64) -> Range {
        Range { unwritten: number > self.written, ..Range::under(first).from(&(first.clone(), number)) }
    }

    /// Sets so many numbers aside, and returns the first.
    pub fn reserve(&mut self, count: u64) -> u64 {
        self.globals.counter += count;
        self.globals.counter - count + 1
    }

    pub fn raise_counters(&mut self, least: u64) {
        self.globals.counter = self.globals.counter.max(least);
        self.globals.runs = self.globals.runs.max(least);
    }

    pub fn last_number(&self) -> u64 {
        self.globals.counter
    }

    pub fn next_run(&mut self) -> RunId {
        self.globals.runs += 1;
        self.globals.runs
    }

    pub fn clock(&self) -> &Clock {
        &self.globals.clock
    }

    pub fn take_writes(&mut self) -> Vec<Write> {
        let mut writes = vec![Write::put(GLOBALS.to_vec(), &self.globals)];
        self.take_table_writes(&mut writes);
        self.written = self.globals.counter;
        for client in self.deleted_clients.drain(..) {
            let rows = |tag: &u8| Write::DeleteRange(key::prefix(*tag, client), key::prefix(*tag, client + 1));
            writes.extend(Self::TAGS.iter().map(rows));
        }
        writes
    }
}
