//! A machine in memory, with the nodes, the producer and the clock that feed it.

use std::collections::BTreeMap;
use std::sync::Arc;

use quorun_api::encoding::{decode, encode};
use quorun_api::{Caller, Listing, Name, Offer, Operation, Refusal, RefusalKind, Request, Span, Ticket, Time};
use quorun_machine::{Assignment, Command, Holder, Leader, Machine, MemoryStore, Renewal, Reply, Stamp, Tick};

/// 2027-01-01T00:00:00Z.
pub const START: Time = Time(1_798_761_600_000);

pub fn parse<T: std::str::FromStr<Err = Refusal>>(text: impl AsRef<str>) -> T {
    text.as_ref().parse().unwrap()
}

pub struct Rig {
    pub machine: Machine,
    pub store: Arc<MemoryStore>,
    /// Every entry so far.
    pub log: Vec<(Stamp, Command)>,
    /// Real time, in milliseconds.
    pub now: u64,
    pub wall_offset: i64,
    pub term: u64,
    pub client: Name,
    pub user: Name,
    /// For these clients, operations on queues are for this destination.
    pub outbound: BTreeMap<Name, Name>,
    pub nodes: BTreeMap<Name, Node>,
    pub ticket: Ticket,
}

pub struct Node {
    pub renewal: Renewal,
    pub up: bool,
}

impl Rig {
    pub fn new() -> Self {
        let store = Arc::new(MemoryStore::default());
        let (machine, client, ticket) =
            (Machine::open(store.clone()), Name::DEFAULT_CLIENT, Ticket { producer: 0, number: 0 });
        let mut rig = Self {
            machine,
            store,
            log: Vec::new(),
            now: 0,
            wall_offset: 0,
            term: 1,
            outbound: BTreeMap::new(),
            user: Name::ADMIN,
            client,
            nodes: BTreeMap::new(),
            ticket,
        };
        rig.open_producer();
        rig
    }

    pub fn open_producer(&mut self) {
        self.ticket = Ticket {
            producer: decode(&self.apply(Command::OpenProducer(self.user.clone())).unwrap()).unwrap(),
            number: 0,
        };
    }

    pub fn destination(&self) -> Option<Name> {
        self.outbound.get(&self.client).cloned()
    }

    pub fn wall(&self) -> Time {
        Time((START.0 + self.now).saturating_add_signed(self.wall_offset))
    }

    /// One entry, with the command as the log would give it back. Each leader's clock has a start of its own.
    pub fn apply(&mut self, command: Command) -> Reply {
        let leader = Leader { term: self.term, member: 1 };
        let stamp = Stamp { leader, monotonic: self.now + self.term * 7_919 % 10 * 1_000_000, wall: self.wall() };
        self.log.push((stamp, command.clone()));
        self.machine.apply(stamp, [decode(&encode(&command)).unwrap()]).remove(0)
    }

    pub fn request(&mut self, request: Request) -> Reply {
        let caller = Caller { client: self.client.clone(), user: self.user.clone(), to: self.destination() };
        match request {
            Request::Change(change) => {
                self.ticket.number += 1;
                let command = match self.machine.obstacle(&change) {
                    Some(refusal) => {
                        Command::Refuse { once: quorun_machine::Once::Ticket(self.ticket), user: caller.user, refusal }
                    }
                    None => Command::Change {
                        caller,
                        once: Some(quorun_machine::Once::Ticket(self.ticket)),
                        change: change.clone(),
                    },
                };
                match self.apply(command) {
                    // The cluster has forgotten the idle producer. The SDK opens another too.
                    Err(refusal) if refusal.kind == RefusalKind::OutcomeUnknown => {
                        self.open_producer();
                        self.request(Request::Change(change))
                    }
                    reply => reply,
                }
            }
            Request::Query(query) => self.machine.query(&caller, query),
            // The node answers it.
            Request::Probe(probe) => self.machine.permit(&caller, probe.name(), &probe).map(|()| encode(&())),
        }
    }

    pub fn call<O: Operation>(&mut self, operation: O) -> Result<O::Reply, Refusal> {
        decode(&self.request(operation.into_request())?)
    }

    /// The rows of all pages.
    pub fn list<L: Listing>(&mut self, mut listing: L) -> Result<Vec<L::Row>, Refusal> {
        let mut rows = Vec::new();
        loop {
            let page = self.call(listing.clone())?;
            rows.extend(page.rows);
            *listing.cursor() = page.next;
            if listing.cursor().is_none() {
                return Ok(rows);
            }
        }
    }

    /// Starts a node, or starts it again.
    pub fn start(&mut self, name: &Name, dialog: u32, background: u32) {
        let member = self.nodes.get(name).map_or(self.nodes.len() as u64 + 1, |node| node.renewal.member);
        let incarnation = self.machine.incarnation(name) + 1;
        let renewal = Renewal {
            node: name.clone(),
            member,
            incarnation,
            serial: 0,
            dialog,
            background,
            reserved: 0,
            os: parse("linux"),
            workers: Vec::new(),
            address: format!("{name}:7400"),
            voter: true,
            level: quorun_api::LEVEL,
            stopping: false,
            disk_is_low: false,
            wall: None,
        };
        self.nodes.insert(name.clone(), Node { renewal, up: true });
        self.renew(name);
    }

    pub fn renew(&mut self, name: &Name) {
        let renewal = &mut self.nodes.get_mut(name).unwrap().renewal;
        renewal.serial += 1;
        let command = Command::Renew(renewal.clone());
        self.apply(command).unwrap();
    }

    pub fn living(&self) -> Vec<Name> {
        self.nodes.iter().filter(|(_, node)| node.up).map(|(name, _)| name.clone()).collect()
    }

    /// Changes the workers of each living node, and renews.
    pub fn set_workers(&mut self, change: impl Fn(&Name, &mut Vec<Offer>)) {
        for name in self.living() {
            change(&name, &mut self.nodes.get_mut(&name).unwrap().renewal.workers);
            self.renew(&name);
        }
    }

    /// Proposes the ticks that are due on the living nodes. Returns whether there were any.
    pub fn tick(&mut self) -> bool {
        let agenda: Vec<_> = self.living().iter().flat_map(|node| self.machine.agenda(node)).collect();
        let due = agenda.into_iter().filter(|(due, ..)| *due == Span(0));
        let propose = |(_, mut tick, questions): (_, Tick, _)| {
            tick.answers = quorun_schedule::answer_some(questions);
            self.apply(Command::Tick(tick)).unwrap()
        };
        due.map(propose).count() > 0
    }

    /// Lets time pass, while the living nodes renew and tick. A long span passes in a hundred steps.
    pub fn elapse(&mut self, span: Span) {
        let end = self.now + span.0;
        while self.now < end {
            self.now = end.min(self.now + (span.0 / 100).max(100));
            self.set_workers(|_, _| {});
            while self.tick() {}
        }
    }

    /// What the nodes and these workers hold, in the order of the fences.
    pub fn assignments(&self, workers: impl IntoIterator<Item = u64> + Clone, after: u64) -> Vec<(Holder, Assignment)> {
        let mut all = Vec::new();
        for node in self.nodes.keys() {
            for worker in workers.clone().into_iter().map(Some).chain([None]) {
                let holder = Holder { node: node.clone(), worker };
                all.extend(
                    self.machine.assignments(&holder, after, usize::MAX).into_iter().map(|work| (holder.clone(), work)),
                );
            }
        }
        all.sort_by_key(|(_, assignment)| assignment.fence());
        all
    }

    /// Writes the machine's changes, and opens it again from the store alone.
    pub fn reopen(&mut self) {
        self.store.write(self.machine.take_writes());
        self.machine = Machine::open(self.store.clone());
    }
}
