//! Nodes and workers that run what they are given, stall, die, and report late or twice.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use quorun_api::*;
use quorun_machine::{Assignment, Command, Exit, Holder};

use super::model::Model;
use crate::rig::{Rig, parse};

pub const NODES: [&str; 3] = ["n1", "n2", "n3"];
/// All the last one's units are outbound.
pub const CLIENTS: [&str; 3] = ["default", "other", "sender"];
const WORKERS: std::ops::Range<u64> = 0..4;
const DIALOG: usize = 2;
const BACKGROUND: usize = 1;
const CONCURRENCY: usize = 2;

pub struct World {
    pub rig: Rig,
    pub model: Model,
    pub random: fastrand::Rng,
    pub work: BTreeMap<Fence, Work>,
    runs_started: BTreeSet<RunId>,
    drained: BTreeSet<Name>,
}

/// Something that was handed out, as its holder sees it.
#[derive(Clone)]
pub struct Work {
    holder: Holder,
    pub assignment: Assignment,
    /// When the holder stops it, unless its lease is renewed. 0 once it has stopped.
    runs_until: u64,
    /// The machine still has the claim.
    pub valid: bool,
    /// An operator has taken it away, and accepted that it may overlap the next attempt.
    pub forced: bool,
}

impl Work {
    fn lost_after(&self) -> u64 {
        match &self.assignment {
            Assignment::Units(task, _) => task.lost_after.0,
            Assignment::Program(program) => program.lost_after.0,
        }
    }

    pub fn deliveries(&self) -> &[Delivery] {
        if let Assignment::Units(task, _) = &self.assignment { &task.deliveries } else { &[] }
    }
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (model, work, runs_started, drained) = Default::default();
        let mut world =
            Self { rig: Rig::new(), model, random: fastrand::Rng::with_seed(seed), work, runs_started, drained };
        CLIENTS[1..].iter().for_each(|name| world.rig.call(CreateClient { name: parse(name) }).unwrap());
        NODES.iter().for_each(|node| world.restart(&parse(node)));
        let pair = Group { name: parse("pair"), nodes: NODES[1..].iter().map(parse).collect() };
        world.rig.call(Apply::set(Definition::Group(pair))).unwrap();
        world.in_each_client(|world| {
            let endpoint = Endpoint {
                url: "http://test".to_owned(),
                headers: BTreeMap::new(),
                secret: Some(Secret::signing_key(&[0; 24])),
            };
            let handler =
                Handler { name: parse("web"), functions: vec![parse("http")], target: Target::Http(endpoint) };
            world.rig.call(Apply::set(Definition::Handler(handler))).unwrap();
            let target = Target::Command(vec!["true".to_owned()]);
            let handler = Handler { name: parse("commands"), functions: vec![parse("command")], target };
            world.rig.call(Apply::set(Definition::Handler(handler))).unwrap();
            world.register(Pattern::ALL);
        });
        let terms = Terms { max_active: Some(2), pause: Some(Span(2000)), ..Terms::default() };
        let target = Target::Cluster(Remote {
            tls: None,
            addresses: vec!["far:1".to_owned()],
            token: Secret("t".to_owned()),
            client: None,
        });
        let far = Destination { name: parse("far"), store: seed.is_multiple_of(2), terms, target };
        world.rig.call(Apply::set(Definition::Destination(far.into()))).unwrap();
        world.rig.outbound.insert(parse(CLIENTS[2]), parse("far"));
        world
    }

    pub fn pick<T: Clone>(&mut self, from: &[T]) -> T {
        from[self.random.usize(..from.len())].clone()
    }

    pub fn one_in(&mut self, cases: u32) -> bool {
        self.random.u32(..cases) == 0
    }

    fn in_each_client(&mut self, act: impl Fn(&mut Self)) {
        for client in CLIENTS {
            self.rig.client = parse(client);
            act(self);
        }
    }

    pub fn step(&mut self) {
        self.rig.client = parse(self.pick(&CLIENTS));
        let node: Name = parse(self.pick(&NODES));
        match self.random.u32(..100) {
            0..12 => self.send(),
            12..52 => self.finish_something(false),
            52..69 => self.pass_time(),
            69 => self.switch_draining(node),
            70..85 => self.operate(),
            85..88 => self.resend_something(),
            88..90 => self.submit(),
            90..92 => self.rig.nodes.get_mut(&node).unwrap().up = false,
            92..96 => {
                self.rig.nodes.get_mut(&node).unwrap().up = true;
                let attached = WORKERS.filter(|_| !self.one_in(5)).collect();
                self.attach(&node, attached);
            }
            96 => self.restart(&node),
            97 => (self.rig.term, self.rig.now) = (self.rig.term + 1, self.rig.now + self.random.u64(..3000)),
            98 => self.rig.wall_offset = self.random.i64(-60_000..60_000),
            _ => self.rig.reopen(),
        }
        self.observe();
        self.model.compare(&mut self.rig);
    }

    fn switch_draining(&mut self, name: Name) {
        let undo = self.drained.remove(&name);
        self.drained.extend((!undo).then(|| name.clone()));
        self.rig.call(DrainNode { name, undo }).unwrap();
    }

    fn restart(&mut self, node: &Name) {
        let children = self.work.values_mut().filter(|work| work.holder.node == *node && work.holder.worker.is_none());
        children.for_each(|work| work.runs_until = 0);
        self.rig.start(node, DIALOG as u32, BACKGROUND as u32);
        self.observe();
        self.attach(node, WORKERS.collect());
    }

    fn attach(&mut self, node: &Name, workers: Vec<u64>) {
        let offer = |worker: u64| {
            let client = parse(CLIENTS[worker as usize % 2]);
            Offer { worker, client, functions: vec![parse("work*")], concurrency: CONCURRENCY as u32 }
        };
        self.rig.nodes.get_mut(node).unwrap().renewal.workers = workers.into_iter().map(offer).collect();
        self.renew(node);
    }

    fn renew(&mut self, node: &Name) {
        self.rig.renew(node);
        self.observe();
        let (offers, now) = (&self.rig.nodes[node].renewal.workers, self.rig.now);
        for work in
            self.work.values_mut().filter(|work| work.valid && work.holder.node == *node && work.runs_until > now)
        {
            if work.holder.worker.is_none_or(|worker| offers.iter().any(|offer| offer.worker == worker)) {
                work.runs_until = now + work.lost_after();
            }
        }
    }

    fn pass_time(&mut self) {
        self.rig.now += self.random.u64(..900);
        self.rig.living().iter().for_each(|node| self.renew(node));
        self.rig.tick();
    }

    /// Proposes an old command again, as a late or doubled message would. Reports are resent by `finish_something`.
    fn resend_something(&mut self) {
        let recent = self.rig.log.len() - 1 - self.random.usize(..self.rig.log.len().min(12));
        if let command @ (Command::Change { .. } | Command::Renew(_) | Command::Tick(_)) =
            self.rig.log[recent].1.clone()
        {
            self.rig.apply(command).ok();
        }
    }

    /// Reports on a piece of work, which may be long gone.
    fn finish_something(&mut self, succeed: bool) {
        let stale = !succeed && self.one_in(6);
        let fences = self
            .work
            .iter()
            .rev()
            .filter(|(_, work)| work.valid != stale)
            .map(|(fence, _)| *fence)
            .take(12)
            .collect_vec();
        let Some(fence) = self.random.choice(fences) else { return };
        let work = self.work[&fence].clone();
        self.work.get_mut(&fence).unwrap().runs_until = 0;
        let Assignment::Units(task, _) = &work.assignment else {
            let exit = Exit::Code(self.random.i32(0..2));
            return drop(self.rig.apply(Command::EndStep { fence, exit }));
        };

        self.rig.client = task.deliveries[0].client.clone();
        let mut outcome = Outcome { fence, done: task.deliveries.len(), ..Outcome::default() };
        if !succeed && self.one_in(5) {
            use FailureKind::*;
            outcome.failure =
                Some(Failure::new(self.pick(&[Temporary, Temporary, Unreached, Unreached, Serious, Crash]), "broke"));
            outcome.done = self.random.usize(..task.deliveries.len());
        } else if !succeed && self.one_in(8) {
            outcome.follow_ups.push(Unit { tid: Some(parse(format!("after-{fence}"))), ..self.unit() });
        }
        self.rig
            .apply(Command::Report { worker: work.holder.worker, user: None, outcomes: vec![outcome.clone()] })
            .unwrap();
        if work.valid {
            let client = &task.deliveries[0].client;
            task.deliveries[..outcome.done].iter().for_each(|unit| drop(self.model.remove(client, &unit.tid)));
            outcome.follow_ups.into_iter().for_each(|unit| _ = self.model.add(client, unit.tid.clone().unwrap(), unit));
            self.model.completed += outcome.done;
        }
    }

    /// Takes note of what the machine has handed out and taken back, and checks one owner, order and capacity.
    pub fn observe(&mut self) {
        let held = self.rig.assignments(WORKERS, 0);
        let client = self.rig.client.clone();
        self.in_each_client(|world| world.model.follow_parking(&mut world.rig));
        self.rig.client = client;
        for (fence, work) in self.work.iter_mut().filter(|(_, work)| work.valid) {
            work.valid = held.iter().any(|(_, assignment)| assignment.fence() == *fence);
            assert!(
                work.valid || work.forced || work.runs_until <= self.rig.now,
                "one owner: {fence} is freed while it runs"
            );
        }
        for (holder, assignment) in held {
            if self.work.contains_key(&assignment.fence()) {
                continue;
            }
            assert!(!self.drained.contains(&holder.node), "{} gets work while it drains", holder.node);
            match &assignment {
                Assignment::Program(program) => {
                    assert!(self.runs_started.insert(program.run.id), "run {} starts twice", program.run.id)
                }
                Assignment::Units(task, _) => self.started(&task.deliveries),
            }
            let mut work = Work { holder, assignment, runs_until: 0, valid: true, forced: false };
            work.runs_until = self.rig.now + work.lost_after();
            self.work.insert(work.assignment.fence(), work);
        }
        self.check_capacity();
    }

    pub fn started(&mut self, deliveries: &[Delivery]) {
        let mut in_hand = self.work.values().filter(|work| work.valid).flat_map(Work::deliveries);
        assert!(
            !in_hand.any(|unit| deliveries.iter().any(|new| new.tid == unit.tid)),
            "one owner: a unit is handed out twice"
        );
        self.model.started(deliveries);
    }

    fn check_capacity(&self) {
        let running = || self.work.values().filter(|work| work.valid || work.runs_until > self.rig.now);
        for node in self.rig.nodes.keys() {
            let info = self.rig.machine.node_info(node, "");
            let here = running().filter(|work| work.holder.node == *node).count();
            assert!(
                here <= (info.dialog.busy + info.background.busy) as usize,
                "capacity: {node} runs more than is counted"
            );
            assert!(
                info.dialog.busy as usize <= DIALOG && info.background.busy as usize <= BACKGROUND,
                "capacity: {node}"
            );
        }
        for worker in WORKERS {
            assert!(
                running().filter(|work| work.holder.worker == Some(worker)).count() <= CONCURRENCY,
                "capacity: worker {worker}"
            );
        }
    }

    /// Nothing sticks: with every node back and an operator who frees all queues, all work gets done.
    pub fn heal_and_drain(&mut self) {
        self.drained.clone().into_iter().for_each(|node| self.switch_draining(node));
        for node in NODES.map(parse) {
            self.rig.nodes.get_mut(&node).unwrap().up = true;
            self.attach(&node, WORKERS.collect());
        }
        for _ in 0..400 {
            self.in_each_client(Self::free_all_queues);
            self.pass_time();
            self.observe();
            while self.work.values().any(|work| work.valid) {
                self.finish_something(true);
                self.observe();
            }
            // A run whose work process is still held for a lost claim starts only once that has run out.
            let has_runs = self.rig.machine.clients().iter().any(|client| client.runs_ready + client.runs_active > 0);
            if self.model.units.values().all(Vec::is_empty) && self.model.parked.is_empty() && !has_runs {
                break;
            }
        }
        self.in_each_client(|world| {
            world.model.compare(&mut world.rig);
            assert_eq!(world.rig.call(AwaitEmpty { pattern: Pattern::ALL }), Ok(()), "a queue is stuck");
            assert!(
                world
                    .rig
                    .call(ListRuns::default())
                    .unwrap()
                    .rows
                    .iter()
                    .all(|run| run.status.has_ended() || run.job == Name::CLEANUP),
                "a run is stuck"
            );
        });
    }
}
