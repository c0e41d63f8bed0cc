//! What the machine must hold, kept the plainest way, and the promises as checks against it.

use std::collections::{BTreeMap, BTreeSet};

use quorun_api::{
    ClientInfo, Delivery, DestinationInfo, Fence, ListClients, ListDestinations, ListQueues, ListUnits, Name, Pattern,
    QueueName, Sent, Sequence, Tid, Unit,
};

use crate::rig::Rig;

#[derive(Default)]
pub struct Model {
    /// Each client's acknowledged units that have not ended, in commit order.
    pub units: BTreeMap<Name, Vec<(Tid, Unit)>>,
    known: BTreeSet<(Name, Tid)>,
    last_attempt: BTreeMap<(Name, Tid), (u32, Fence)>,
    /// With the client of each.
    pub parked: BTreeMap<Tid, (Name, Unit)>,
    /// Units that may not start again until a command names them.
    pub on_hold: BTreeSet<Tid>,
    /// For each stop, the units that it lets drain.
    stops: BTreeMap<(Name, Pattern), Vec<Vec<Tid>>>,
    /// The undecided transactions, each with its client.
    pub prepared: Vec<(Name, Vec<Tid>, Sequence)>,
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

    /// The units of a commit count as sent together with the prepared ones.
    pub fn add_beside(&mut self, client: &Name, prepared: &[Tid], sequence: Sequence, added: Vec<(Tid, Unit)>) {
        let draining = self.stops.values_mut().flatten().filter(|draining| draining.contains(&prepared[0]));
        draining.for_each(|draining| draining.extend(added.iter().map(|(tid, _)| tid.clone())));
        self.known.extend(added.iter().map(|(tid, _)| (client.clone(), tid.clone())));
        let first = self.of(client).iter().position(|(tid, _)| *tid == prepared[0]).unwrap();
        let place = first + if sequence == Sequence::After { prepared.len() } else { 0 };
        self.of(client).splice(place..place, added);
    }

    pub fn remove(&mut self, client: &Name, tid: &Tid) -> Unit {
        let position = self.of(client).iter().position(|(known, _)| known == tid);
        self.of(client).remove(position.unwrap_or_else(|| panic!("once: {tid} ends twice"))).1
    }

    pub fn stop(&mut self, client: &Name, pattern: Pattern, drain: bool) {
        let draining = self.of(client).iter().filter(|_| drain).map(|(tid, _)| tid.clone()).collect();
        self.stops.entry((client.clone(), pattern)).or_default().push(draining);
    }

    pub fn restart(&mut self, client: &Name, pattern: &Pattern, force: bool) {
        let covered = self.stops.iter_mut().filter(|((of, stopped), _)| of == client && pattern.covers(stopped));
        covered.for_each(|(_, stops)| stops.truncate(if force { 0 } else { stops.len().saturating_sub(1) }));
    }

    /// The machine decides when attempts have run out, so the model takes its word for which units are parked.
    pub fn follow_parking(&mut self, rig: &mut Rig) {
        for unit in rig
            .call(ListUnits { limit: None, pattern: Pattern::ALL, calls: false, parked: true, from: None })
            .unwrap()
            .rows
        {
            if !self.parked.contains_key(&unit.tid) {
                let parked = (rig.client.clone(), self.remove(&rig.client, &unit.tid));
                self.parked.insert(unit.tid, parked);
            }
        }
    }

    pub fn restore(&mut self, client: &Name, tid: Tid) {
        let (of, unit) = self.parked.remove(&tid).unwrap();
        assert_eq!(of, *client);
        self.stops.values_mut().flatten().for_each(|draining| draining.retain(|other| *other != tid));
        self.of(client).push((tid, unit));
    }

    fn check_allowed(&self, Delivery { client, tid, queues, .. }: &Delivery) {
        assert!(!self.on_hold.contains(tid), "{tid} starts again though it is on hold");
        assert!(self.prepared.iter().all(|(_, tids, _)| !tids.contains(tid)), "{tid} starts though it is prepared");
        for ((_, pattern), stops) in self.stops.iter().filter(|((of, _), _)| of == client) {
            let matches = queues.iter().any(|queue| pattern.matches(&queue.name))
                || (queues.is_empty() && pattern.matches("*:1"));
            assert!(
                !matches || stops.iter().all(|draining| draining.contains(tid)),
                "{tid} starts though {pattern} is stopped"
            );
        }
    }

    /// Order: only units of the same task come before each of these in its queues.
    pub fn started(&mut self, deliveries: &[Delivery]) {
        for (index, delivery) in deliveries.iter().enumerate() {
            self.check_allowed(delivery);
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

        let mut info = rig.call(ListClients {}).unwrap().into_iter().find(|info| info.name == client).unwrap();
        for DestinationInfo { units, queues, parked_units, failed_queues, down, .. } in
            rig.call(ListDestinations {}).unwrap()
        {
            info =
                ClientInfo { units, queues, parked_units, failed_queues, handlers_down: down.is_some().into(), ..info };
        }
        assert_eq!((info.units, info.queues), (self.of(&client).len() as u64, listed.len() as u64));
        assert_eq!(info.parked_units, self.parked.values().filter(|(of, _)| *of == client).count() as u64);
        assert!(info.failed_queues == failed.len() as u64 || info.handlers_down > 0);
        let named = listed.into_iter().filter(|queue| !queue.name.is_nameless());
        assert_eq!(
            named.map(|queue| (queue.name, (queue.depth, queue.first_tid))).collect::<BTreeMap<_, _>>(),
            expected
        );
    }
}
