//! What the machine must hold, kept the plainest way, and the promises as checks against it.

use std::collections::{BTreeMap, BTreeSet};

use quorun_api::{Delivery, Fence, ListClients, ListQueues, Name, Pattern, QueueName, Sent, Tid, Unit};

use crate::rig::Rig;

#[derive(Default)]
pub struct Model {
    /// Each client's acknowledged units that have not ended, in commit order.
    pub units: BTreeMap<Name, Vec<(Tid, Unit)>>,
    known: BTreeSet<(Name, Tid)>,
    last_attempt: BTreeMap<(Name, Tid), (u32, Fence)>,
    pub completed: usize,
}

impl Model {
    pub fn of(&mut self, client: &Name) -> &mut Vec<(Tid, Unit)> {
        self.units.entry(client.clone()).or_default()
    }

    pub fn acknowledged(&mut self, client: &Name, unit: Unit, sent: Sent) {
        assert_eq!(sent.duplicate, !self.add(client, sent.tid.clone(), unit), "once: the answer for {}", sent.tid);
    }

    /// Returns whether the TID is new.
    pub fn add(&mut self, client: &Name, tid: Tid, unit: Unit) -> bool {
        let new = self.known.insert((client.clone(), tid.clone()));
        self.of(client).extend(new.then_some((tid, unit)));
        new
    }

    pub fn remove(&mut self, client: &Name, tid: &Tid) -> Unit {
        let position = self.of(client).iter().position(|(known, _)| known == tid);
        self.of(client).remove(position.unwrap_or_else(|| panic!("once: {tid} ends twice"))).1
    }

    /// Order: only units of the same task come before each of these in its queues.
    pub fn started(&mut self, deliveries: &[Delivery]) {
        for (index, delivery) in deliveries.iter().enumerate() {
            let Delivery { client, tid, attempt, fence, .. } = delivery;
            let units = self.of(client);
            let position =
                units.iter().position(|(known, _)| known == tid).unwrap_or_else(|| panic!("once: {tid} has ended"));
            let unit = &units[position].1;
            assert_eq!(unit.calls, delivery.calls, "the calls of {tid}");
            for (earlier, _) in
                units[..position].iter().filter(|(_, other)| other.queues.iter().any(|q| unit.queues.contains(q)))
            {
                assert!(
                    deliveries[..index].iter().any(|other| other.tid == *earlier),
                    "order: {tid} starts before {earlier} is done"
                );
            }
            let before = self.last_attempt.insert((client.clone(), tid.clone()), (*attempt, *fence));
            assert!(
                before.is_none_or(|before| before.0 < *attempt && before.1 < *fence),
                "{tid}: attempt and fence must rise"
            );
        }
    }

    /// Nothing is lost, repeated or half there: each queue has the model's depth and first unit.
    pub fn compare(&mut self, rig: &mut Rig) {
        let client = rig.client.clone();
        let mut expected = BTreeMap::<QueueName, (u64, Option<Tid>)>::new();
        for (tid, unit) in self.of(&client).iter() {
            unit.queues.iter().for_each(|queue| expected.entry(queue.clone()).or_insert((0, Some(tid.clone()))).0 += 1);
        }
        let listed = rig.call(ListQueues::new(Pattern::ALL)).unwrap().rows;
        let failed = rig.call(ListQueues { errors: true, ..ListQueues::new(Pattern::ALL) }).unwrap().rows;
        assert_eq!(failed, listed.iter().filter(|queue| queue.error.is_some()).cloned().collect::<Vec<_>>());

        let info = rig.call(ListClients {}).unwrap().into_iter().find(|info| info.name == client).unwrap();
        assert_eq!((info.units, info.queues), (self.of(&client).len() as u64, listed.len() as u64));
        let named = listed.into_iter().filter(|queue| !queue.name.is_nameless());
        assert_eq!(
            named.map(|queue| (queue.name, (queue.depth, queue.first_tid))).collect::<BTreeMap<_, _>>(),
            expected
        );
    }
}
