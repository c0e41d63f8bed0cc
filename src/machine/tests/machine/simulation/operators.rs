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
        let function = parse::<Name>(self.pick(&["work", "work2", "command"]));
        let call = Call { function, payload: Payload::Bytes(self.random.u32(..).to_be_bytes().to_vec().into()) };
        Unit {
            calls: vec![call; calls],
            queues: (0..places).map(|_| parse::<QueueName>(self.pick(&QUEUES))).unique().collect(),
            tid: self.one_in(3).then(|| parse(format!("tid-{}", self.random.u64(..)))),
            not_before: self.one_in(15).then(|| self.rig.wall().plus(Span(self.random.u64(..4000)))),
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
        let job = SubmitJob { class, node, lost_after: Some(Span::seconds(3)), argv: vec!["true".to_owned()] };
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
            ..Registration::new(pattern)
        };
        self.rig.call(Apply::set(Definition::Registration(registration))).unwrap();
    }

    pub fn operate(&mut self) {
        let pattern: Pattern = parse(self.pick(&PATTERNS));
        match self.random.u32(..10) {
            0..3 => self.register(pattern),
            3 => drop(self.rig.call(Apply::remove(DefinitionKey::Registration(pattern)))),
            _ => drop(self.rig.call(ActivateQueues { pattern })),
        }
    }

    pub fn free_all_queues(&mut self) {
        self.rig.call(ActivateQueues { pattern: Pattern::ALL }).unwrap();
        self.observe();
    }
}
