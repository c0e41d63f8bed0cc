//! The tables, and the tags that their keys start with.
//!
//! A key is the table's tag, the client's id, and the row's own key. Only a table's own module writes it.

pub mod key;
mod resident;
pub mod store;
mod table;

use std::collections::BTreeSet;
use std::sync::Arc;

use quorun_api::{
    Call, Edit, Fence, Group, Handler, LogEntry, Name, Pattern, QueueName, Registration, RunId, Settings, Swept, Tid,
};
use serde::{Deserialize, Serialize};

use crate::Wakeup;
use crate::cluster::clients::Client;
use crate::cluster::clock::{Clock, Elapsed};
use crate::cluster::nodes::Node;
use crate::cluster::producers::Producer;
use crate::cluster::timers::Timer;
use crate::jobs::runs::Run;
use crate::queues::outages::Health;
use crate::queues::stops::Stop;
use crate::queues::sweeps::Sweep;
use crate::queues::tids::Receipt;
use crate::queues::traces::Trace;
use crate::queues::units::{Queue, StoredUnit, UnitId};
use crate::queues::waits::Wait;
use crate::work::claims::{Claim, Load};
use crate::work::lanes::{Lane, Line};
use crate::work::pacing::Pace;
use key::{Key, Range};
use resident::{PerClient, Resident};
use store::{Store, Write};
use table::Table;

/// Never reused, so a client that is created again finds nothing of the old one.
pub type ClientId = u64;

/// Stands for the client in the keys of rows that belong to none.
pub const CLUSTER: ClientId = 0;

/// What every kind of table can do.
trait Stored {
    fn open(tag: u8, store: &Arc<dyn Store>) -> Self;
    fn unwritten_rows(&self) -> usize;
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
            deleted_clients: Vec<ClientId>,
            /// The counter at the last write.
            written: u64,
        }

        impl State {
            const TAGS: &[u8] = &[$($tag),*];

            fn open_tables(store: &Arc<dyn Store>, globals: Globals) -> Self {
                let (load, wakeups, deleted_clients) = Default::default();
                Self { $($name: Stored::open($tag, store),)* written: globals.counter, globals, load, wakeups, deleted_clients }
            }

            pub fn unwritten_rows(&self) -> usize {
                0 $(+ self.$name.unwritten_rows())*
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

    20 registrations: PerClient<Pattern, Registration>,
    21 handlers: PerClient<Name, Handler>,
    /// The handler of each function pattern.
    22 routes: PerClient<Pattern, Name>,
    23 groups: Resident<Name, Group>,
    24 settings: PerClient<(), Settings>,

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

    50 runs: Table<RunId, Run>,
    51 run_logs: Table<(RunId, u64), LogEntry>,
}

const GLOBALS: [u8; 1] = [1];

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Globals {
    pub clock: Clock,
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
