//! What producers and operators do in the simulation.

use itertools::Itertools;
use quorun_api::*;

use super::world::{NODES, World};
use crate::rig::parse;

const QUEUES: [&str; 6] = ["A", "A1", "A2", "B", "B1", "C"];
const PATTERNS: [&str; 8] = ["*", "A*", "B*", "A", "A1", "B", "C", "*:*"];

impl World {
    pub fn unit(&mut self) -> Unit {
        let (places, calls) = (self.pick(&[0, 1, 1, 1, 1, 1, 2, 3]), self.pick(&[1, 1, 1, 2]));
        let function = parse::<Name>(self.pick(&["work", "work2", "command", "http"]));
        let call = Call { function, payload: Payload::Bytes(self.random.u32(..).to_be_bytes().to_vec().into()) };
        Unit {
            calls: vec![call; calls],
            queues: (0..places).map(|_| parse::<QueueName>(self.pick(&QUEUES))).unique().collect(),
            tid: self.one_in(3).then(|| parse(format!("tid-{}", self.random.u64(..)))),
            not_before: self.one_in(15).then(|| self.rig.wall().plus(Span(self.random.u64(..4000)))),
            // So also what a handler returns.
            to: self.rig.destination(),
            nosend: self.one_in(20).then_some(NoSend::S),
            ..Unit::default()
        }
    }

    /// A transaction, which may repeat a known TID, or hold a unit that spoils it.
    pub fn send(&mut self) {
        let client = self.rig.client.clone();
        let mut units = (0..self.random.usize(1..=3)).map(|_| self.unit()).collect_vec();
        let known = self.model.of(&client).iter().rev().map(|(_, unit)| unit.clone()).find(|unit| unit.tid.is_some());
        units.extend(known.filter(|_| self.one_in(6)));
        let spoilt = self.one_in(12);
        units.extend(spoilt.then(Unit::default));

        let reply = self.rig.call(SendUnits { transactions: vec![units.clone()] }).unwrap();
        assert_eq!(reply.refused.is_some(), spoilt, "{:?}", reply.refused);
        for (unit, sent) in units.into_iter().zip(reply.committed.into_iter().flatten()) {
            self.model.acknowledged(&client, unit, sent);
        }
    }

    pub fn submit(&mut self) {
        let (class, node) =
            (self.pick(&[Class::A, Class::B, Class::C]), self.one_in(3).then(|| parse(self.pick(&NODES))));
        let job = SubmitJob {
            class,
            node,
            lost_after: Some(Span::seconds(3)),
            argv: vec!["true".to_owned()],
            ..SubmitJob::default()
        };
        let id = self.rig.call(job).unwrap().id;
        if self.one_in(4) {
            self.observe();
            let id = id - self.random.u64(..2);
            self.rig.call(CancelRun { id }).ok();
        }
    }

    pub fn register(&mut self, pattern: Pattern) {
        let registration = Registration {
            maxtime: Some(Span(self.pick(&[0, 500, 2000, u64::MAX]))),
            attempts: Some(self.pick(&[1, 3, 30, u32::MAX])),
            pause: Some(Span(self.pick(&[1, 2000, u64::MAX]))),
            lost_after: Some(Span(self.pick(&[2000, 5000]))),
            mode: self.pick(&[Mode::Dialog, Mode::Dialog, Mode::Dialog, Mode::Background]),
            group: self.one_in(5).then(|| parse("pair")),
            max_active: self.one_in(5).then_some(1),
            rate: self.one_in(6).then(|| self.pick(&[5, u32::MAX])),
            batch: Some(self.pick(&[1, 1, 3, 1000])),
            on_exhausted: self.pick(&[OnExhausted::Block, OnExhausted::Block, OnExhausted::Park]),
            ..Registration::new(pattern)
        };
        self.rig.call(Apply::set(Definition::Registration(registration))).unwrap();
    }

    pub fn operate(&mut self) {
        let pattern: Pattern = parse(self.pick(&PATTERNS));
        let filter = Filter {
            limit: self.one_in(4).then_some(1),
            error: self.one_in(4).then(|| "BROKE".to_owned()),
            ..Filter::default()
        };
        match self.random.u32(..37) {
            32..34 => self.prepare(),
            34..37 => self.decide(),
            0..4 => self.register(pattern),
            4 => drop(self.rig.call(Apply::remove(DefinitionKind::Registration.key(pattern)))),
            5..8 => self.activate(pattern),
            8..10 => self.stop(pattern),
            10..15 => self.restart_queues(pattern),
            15..18 => drop(self.rig.call(RetryQueues { pattern, filter })),
            18 => _ = self.rig.call(SwitchScheduler { on: self.random.u8(..4) > 0 }).unwrap(),
            19..22 => self.act_on_a_unit(),
            22..24 => self.pull(),
            24..26 => self.edit(),
            26..28 => self.hold(),
            28 => self.delete_queues(pattern),
            29 => {
                self.rig.call(ParkFailed { pattern, filter }).ok();
                self.model.follow_parking(&mut self.rig);
            }
            _ => self.restore(pattern),
        }
    }

    fn prepare(&mut self) {
        let (client, sequence) = (self.rig.client.clone(), self.pick(&[Sequence::Before, Sequence::After]));
        let units = (0..self.random.usize(1..=2)).map(|_| self.unit()).collect_vec();
        let sent = self.rig.call(PrepareUnits { units: units.clone(), sequence, timeout: Some(Span(3000)) }).unwrap();
        self.model.prepared.push((client.clone(), sent.iter().map(|sent| sent.tid.clone()).collect(), sequence));
        units.into_iter().zip(sent).for_each(|(unit, sent)| self.model.acknowledged(&client, unit, sent));
    }

    /// Commits or aborts the client's oldest prepared transaction.
    fn decide(&mut self) {
        let Some(index) = self.model.prepared.iter().position(|(client, ..)| *client == self.rig.client) else {
            return;
        };
        let (client, tids, sequence) = self.model.prepared.remove(index);
        let tid = self.pick(&tids);
        if self.one_in(3) {
            self.rig.call(AbortPrepared { tid }).unwrap();
            return tids.iter().for_each(|tid| drop(self.model.remove(&client, tid)));
        }
        let queues = self.model.of(&client).iter().find(|(known, _)| *known == tid).unwrap().1.queues.clone();
        let units = (0..self.random.usize(..3)).map(|_| Unit { queues: queues.clone(), ..self.unit() }).collect_vec();
        let added = self.rig.call(CommitPrepared { tid, units: units.clone() }).unwrap().added;
        self.model.add_beside(&client, &tids, sequence, added.into_iter().map(|sent| sent.tid).zip(units).collect());
    }

    fn activate(&mut self, pattern: Pattern) {
        let (force, client) = (self.one_in(4), self.rig.client.clone());
        let is_hit = |unit: &Delivery| {
            unit.client == client
                && (unit.queues.is_empty() || unit.queues.iter().any(|queue| pattern.matches(&queue.name)))
        };
        self.work
            .values_mut()
            .filter(|work| force && work.deliveries().iter().any(is_hit))
            .for_each(|work| work.forced = true);
        self.rig.call(ActivateQueues { pattern, force }).ok();
    }

    fn stop(&mut self, pattern: Pattern) {
        let drain = self.one_in(3);
        self.rig.call(StopQueues { drain, ..StopQueues::new(pattern.clone()) }).unwrap();
        self.model.stop(&self.rig.client, pattern, drain);
    }

    fn restart_queues(&mut self, pattern: Pattern) {
        let after = self.one_in(3).then(|| parse(self.pick(&QUEUES)));
        let (force, no_activate, till_stop) = (self.one_in(2), self.one_in(8), after.is_some() && self.one_in(2));
        if self.rig.call(RestartQueues { pattern: pattern.clone(), force, no_activate, after, till_stop }).is_ok() {
            self.model.restart(&self.rig.client, &pattern, force);
        }
    }

    fn some_tid(&mut self) -> Option<Tid> {
        self.random.choice(self.model.of(&self.rig.client).iter().take(8).map(|(tid, _)| tid.clone()).collect_vec())
    }

    fn act_on_a_unit(&mut self) {
        let (client, Some(tid)) = (self.rig.client.clone(), self.some_tid()) else { return };
        let is_running =
            self.work.values().any(|work| work.valid && work.deliveries().iter().any(|unit| unit.tid == tid));
        let changed = match self.random.u32(..3) {
            0 => self.rig.call(DeleteUnit { tid: tid.clone() }).map(|()| drop(self.model.remove(&client, &tid))),
            1 => self.rig.call(ParkUnit { tid }).map(|()| self.model.follow_parking(&mut self.rig)),
            _ => self.rig.call(RetryUnit { tid: tid.clone() }).map(|()| _ = self.model.on_hold.remove(&tid)),
        };
        assert!(changed.is_err() || !is_running, "a running unit was changed");
    }

    fn delete_queues(&mut self, pattern: Pattern) {
        let before = self.model.of(&self.rig.client).clone();
        let delete =
            DeleteQueues { pattern: pattern.clone(), first: self.one_in(2), parked: false, filter: Filter::default() };
        let deleted = self.rig.call(delete).map_or(0, |swept| swept.units);
        let gone =
            before.into_iter().filter(|(tid, _)| self.rig.call(ShowUnit { tid: tid.clone() }).is_err()).collect_vec();
        assert_eq!(gone.len() as u64, deleted);
        for (tid, unit) in gone {
            assert!(
                unit.queues.is_empty() || unit.queues.iter().any(|queue| pattern.matches(queue)),
                "{tid} is not in {pattern}"
            );
            self.model.remove(&self.rig.client, &tid);
        }
    }

    fn restore(&mut self, pattern: Pattern) {
        let client = self.rig.client.clone();
        let list = ListUnits { limit: None, pattern: pattern.clone(), calls: false, parked: true, from: None };
        let parked = self.rig.call(list).unwrap().rows;
        self.rig.call(RestoreParked { pattern, filter: Filter::default() }).ok();
        for UnitInfo { tid, .. } in parked {
            if self.rig.call(ShowUnit { tid: tid.clone() }).unwrap().status != UnitStatus::Parked {
                self.model.restore(&client, tid);
            }
        }
    }

    /// Runs some of what it takes, or dies with it.
    fn pull(&mut self) {
        let pull = PullUnits { queue: parse(self.pick(&QUEUES)), max: self.random.u32(..5), lease: Span::seconds(2) };
        let Ok(Pulled { fence: Some(fence) }) = self.rig.call(pull) else { return };
        let deliveries = self.rig.call(ReadPull { fence }).unwrap();
        self.started(&deliveries);
        if !self.one_in(4) {
            let done = self.random.usize(..=deliveries.len());
            self.rig.call(EndPull { fence, done }).unwrap();
            deliveries[..done].iter().for_each(|unit| drop(self.model.remove(&unit.client, &unit.tid)));
        }
    }

    /// Saves a new payload, or dies with the lock.
    fn edit(&mut self) {
        let (client, Some(tid)) = (self.rig.client.clone(), self.some_tid()) else { return };
        let Ok(fence) = self.rig.call(BeginEdit { tid: tid.clone(), lease: Span::seconds(2) }) else { return };
        if !self.one_in(3) {
            let (calls, units) = (self.unit().calls, self.model.of(&client));
            let unit = &mut units.iter_mut().find(|(known, _)| *known == tid).unwrap().1;
            // A resend of it would have to have the old content.
            (unit.calls, unit.tid) = (calls.clone(), None);
            self.rig.call(EndEdit { fence, calls: Some(calls) }).unwrap();
        }
    }

    /// A handler holds its unit, which only its own fence may do.
    fn hold(&mut self) {
        let recent = self
            .work
            .values()
            .rev()
            .take(6)
            .flat_map(|work| work.deliveries().iter().map(|unit| (work.valid, unit.clone())));
        let Some((valid, unit)) = self.random.choice(recent.collect_vec()) else { return };
        self.rig.client = unit.client;
        assert_eq!(self.rig.call(HoldUnit { tid: unit.tid.clone(), fence: unit.fence }).is_ok(), valid);
        self.model.on_hold.extend(valid.then_some(unit.tid.clone()));
        if self.one_in(2) {
            self.rig.call(ConfirmTids { tids: vec![unit.tid] }).unwrap();
        }
    }

    pub fn free_all_queues(&mut self) {
        self.decide();
        let client = self.rig.client.clone();
        self.rig.call(SwitchScheduler { on: true }).unwrap();
        self.rig.call(RestartQueues { force: true, ..RestartQueues::new(Pattern::ALL) }).unwrap();
        self.model.restart(&client, &Pattern::ALL, true);
        self.observe();
        self.rig.call(ActivateQueues::new(Pattern::ALL)).unwrap();
        self.observe();
        for tid in self.model.parked.keys().cloned().collect_vec() {
            if self.rig.call(RestoreUnit { tid: tid.clone() }).is_ok() {
                self.model.on_hold.remove(&tid);
                self.model.restore(&client, tid);
                self.observe();
            }
        }
        for (tid, _) in self.model.of(&client).clone() {
            if self.rig.call(RetryUnit { tid: tid.clone() }).is_ok() {
                self.model.on_hold.remove(&tid);
                self.observe();
            }
        }
    }
}
