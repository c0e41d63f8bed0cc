//! Two clusters exchange units, and the exchange is broken after each of its steps, in each way.

use std::collections::BTreeSet;

use itertools::{Itertools, iproduct};
use quorun_api::*;
use quorun_machine::{Assignment, Command};
use serde_json::{Value, json};

use crate::rig::{Rig, parse};

const UNITS: [&str; 3] = ["u1", "u2", "u3"];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    /// What is on its way is delayed without end, and the sender's node reports that.
    Link,
    SenderRestarts,
    /// That cuts the link too.
    TargetRestarts,
}

struct Exchange {
    sender: Rig,
    target: Rig,
    /// Counts down to the fault.
    steps_left: i32,
    fault: Fault,
    /// Every request that was ever made, which may yet arrive.
    requests: Vec<ReceiveUnits>,
    completed: Vec<Tid>,
    /// The first attempt at this unit fails in the target.
    failing: Option<Tid>,
}

fn task(rig: &Rig) -> Option<Task> {
    rig.assignments([], 0)
        .into_iter()
        .find_map(|(_, work)| if let Assignment::Units(task, _) = work { Some(task) } else { None })
}

impl Exchange {
    fn new(store: bool, steps: i32, fault: Fault) -> Self {
        let (mut sender, mut target) = (Rig::new(), Rig::new());
        [&mut sender, &mut target].into_iter().for_each(|rig| rig.start(&parse("n1"), 4, 0));
        let define = |rig: &mut Rig, definition: Value| {
            rig.call(Apply::set(serde_json::from_value::<Definition>(definition).unwrap())).unwrap()
        };
        define(
            &mut sender,
            json!({ "destination": { "name": "far", "store": store, "target": { "cluster": { "addresses": ["far:1"], "token": "t" } } } }),
        );
        define(
            &mut target,
            json!({ "handler": { "name": "h", "functions": ["*"], "target": { "command": ["true"] } } }),
        );
        define(&mut target, json!({ "registration": { "pattern": "*" } }));
        let call = Call { function: parse("f"), payload: Payload::NULL };
        let unit = |tid| Unit {
            calls: vec![call.clone()],
            queues: vec![parse("Q")],
            tid: Some(parse(tid)),
            to: Some(parse("far")),
            ..Unit::default()
        };
        sender.call(SendUnits { transactions: vec![UNITS.map(unit).to_vec()] }).unwrap();
        Self {
            sender,
            target,
            steps_left: steps,
            fault,
            requests: Vec::new(),
            completed: Vec::new(),
            failing: Some(parse("u2")),
        }
    }

    /// None if the fault strikes here.
    fn step(&mut self, fence: Option<Fence>) -> Option<()> {
        self.steps_left -= 1;
        if self.steps_left != -1 {
            return Some(());
        }
        match self.fault {
            Fault::Link => {}
            Fault::SenderRestarts => self.sender.start(&parse("n1"), 4, 0),
            Fault::TargetRestarts => self.target.start(&parse("n1"), 4, 0),
        }
        fence.into_iter().for_each(|fence| self.report(Outcome::failed(fence, Failure::unreached("cut"))));
        None
    }

    fn report(&mut self, outcome: Outcome) {
        self.sender.apply(Command::Report { worker: None, user: None, outcomes: vec![outcome] }).unwrap();
    }

    /// As a node does it.
    fn deliver(&mut self) -> Option<()> {
        let task = task(&self.sender)?;
        let (fence, request) = (Some(task.fence), ReceiveUnits::of(&task, self.target.call(GetStamp {}).unwrap()));
        self.requests.push(request.clone());
        self.step(fence)?;
        let mut outcome = self.target.call(request.clone()).unwrap().outcome(task.fence);
        self.step(fence)?;
        if request.direct.is_some() {
            self.run_in_target();
            self.step(fence)?;
            let failure =
                self.target.call(AwaitOutcome { sender: request.sender, tid: task.deliveries[0].tid.clone() }).unwrap();
            outcome = failure.map_or(outcome, |failure| Outcome::failed(task.fence, failure));
            self.step(fence)?;
        }
        self.report(outcome);
        self.step(None)
    }

    fn confirm(&mut self) -> Option<()> {
        let (confirms, _, request) = self.sender.machine.confirms(&parse("n1"), &BTreeSet::new()).pop()?;
        self.step(None)?;
        self.target.call(request).unwrap();
        self.step(None)?;
        self.sender.apply(Command::Confirmed(confirms)).unwrap();
        Some(())
    }

    fn run_in_target(&mut self) {
        while let Some(Task { fence, deliveries, .. }) = task(&self.target) {
            let outcome = match self.failing.take_if(|tid| *tid == deliveries[0].tid) {
                Some(_) => Outcome::failed(fence, Failure::new(FailureKind::Temporary, "not now")),
                None => Outcome { fence, done: 1, ..Outcome::default() },
            };
            self.completed.extend((outcome.done == 1).then(|| deliveries[0].tid.clone()));
            self.target.apply(Command::Report { worker: None, user: None, outcomes: vec![outcome] }).unwrap();
        }
    }

    /// All earlier requests arrive again, the newest first.
    fn resend_all(&mut self) -> Vec<Result<SendReply, Refusal>> {
        let replies = self.requests.clone().into_iter().rev().map(|request| self.target.call(request)).collect();
        self.run_in_target();
        replies
    }
}

#[test]
fn each_unit_completes_once_and_in_order_wherever_the_exchange_breaks() {
    let mut struck = 0;
    for (store, fault, steps, resends) in
        iproduct!([true, false], [Fault::Link, Fault::SenderRestarts, Fault::TargetRestarts], 0..30, [true, false])
    {
        let (mut exchange, case) =
            (Exchange::new(store, steps, fault), format!("store={store}, {fault:?} after {steps}, resends={resends}"));
        for _ in 0..12 {
            exchange.deliver();
            exchange.confirm();
            if resends {
                exchange.resend_all();
            }
            exchange.run_in_target();
            [&mut exchange.sender, &mut exchange.target].into_iter().for_each(|rig| rig.elapse(Span::seconds(1)));
        }
        struck += usize::from(exchange.steps_left < 0);

        // After its confirm, a resend is recognised. Once that is forgotten, its stamp is too old.
        assert!(
            exchange.resend_all().iter().all(|reply| reply
                .as_ref()
                .unwrap()
                .committed
                .iter()
                .flatten()
                .all(|sent| sent.duplicate)),
            "{case}"
        );
        exchange.target.elapse(Span::minutes(61));
        assert!(exchange.resend_all().iter().all(Result::is_err), "{case}");

        assert_eq!(exchange.completed.iter().join(" "), UNITS.join(" "), "{case}");
        let far = exchange.sender.call(ListDestinations {}).unwrap().remove(0);
        assert_eq!((far.units, far.confirms_owed, far.totals.units_done), (0, 0, 3), "{case}");
        assert_eq!(exchange.target.list(ListTids::default()).unwrap(), [], "{case}");
        assert_eq!(exchange.target.machine.clients()[0].units, 0, "{case}");
    }
    assert!((150..360).contains(&struck), "the fault struck in {struck} cases, so not every step was tried");
}

#[test]
fn a_late_resend_does_not_run_a_unit_that_has_failed_and_was_deleted() {
    let mut exchange = Exchange::new(false, i32::MAX, Fault::Link);
    (0..2).for_each(|_| _ = exchange.deliver());
    exchange.sender.call(DeleteUnit { tid: parse("u2") }).unwrap();
    exchange.resend_all();
    exchange.deliver();
    exchange.confirm();
    exchange.resend_all();
    assert_eq!(exchange.completed.iter().join(" "), "u1 u3");
}

#[test]
fn a_unit_that_was_deleted_and_confirmed_is_refused_when_it_arrives_late() {
    let mut exchange = Exchange::new(true, 0, Fault::Link);
    exchange.deliver();
    exchange.sender.call(DeleteUnit { tid: parse("u1") }).unwrap();
    exchange.failing = None;
    exchange.sender.elapse(Span::seconds(2));
    (0..2).for_each(|_| _ = exchange.deliver());
    exchange.confirm();
    exchange.resend_all();
    assert_eq!(exchange.completed.iter().join(" "), "u2 u3");
}

#[test]
fn senders_that_choose_the_same_tids_each_get_their_units_run() {
    let mut exchange = Exchange::new(true, i32::MAX, Fault::Link);
    exchange.failing = None;
    exchange.deliver();
    let first = exchange.requests[0].clone();
    exchange.requests.push(ReceiveUnits { sender: first.sender + 1, ..first });
    exchange.resend_all();
    exchange.confirm();
    exchange.resend_all();
    assert_eq!(exchange.completed.iter().map(|tid| &tid[..2]).join(" "), "u1 u2 u3 u1 u2 u3");
    assert_eq!(exchange.target.list(ListTids::default()).unwrap().len(), 3, "a confirm is only for its sender's own");
}
