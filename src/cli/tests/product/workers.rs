//! The SDK's producers and workers.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use quorun_sdk::{Connection, ErrorKind, NewUnit, Profile, Worker, again, no_retry};
use tokio::sync::{Notify, oneshot};

use crate::cluster::{Cluster, eventually, index_of};
use crate::witness::Witness;

#[derive(Clone, Default)]
pub struct Notes(Arc<Mutex<Vec<String>>>);

impl Notes {
    pub fn add(&self, note: impl ToString) {
        self.0.lock().unwrap().push(note.to_string());
    }

    pub fn all(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

/// A worker for `f` that notes each attempt, and finishes it when it is told to.
fn gated_worker(quorun: &Connection, notes: &Notes) -> (Worker, Arc<Notify>) {
    let (notes, gate) = (notes.clone(), Arc::new(Notify::new()));
    let opened = gate.clone();
    let worker = Worker::new(quorun).function("f", move |delivery, (): ()| {
        notes.add(format!("{} {}", delivery.tid, delivery.attempt));
        let opened = opened.clone();
        async move {
            opened.notified().await;
            Ok(())
        }
    });
    (worker, gate)
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_handler_returns_is_the_outcome() {
    let cluster = Cluster::start(1);
    cluster.ok("queue register '*' --attempts 1 --timeout 1s");
    let quorun = cluster.connect().await;
    let worker = Worker::new(&quorun).function("f", async |_, how: String| match &*how {
        "error" => Ok("x".parse::<u8>().map(drop)?),
        "again" => Err(again("not now")),
        "serious" => Err(no_retry("no such order")),
        "slow" => pending().await,
        _ => panic!("the shelf is empty"),
    });
    tokio::spawn(worker.run_until(pending()));
    for (how, status, text) in [
        ("error", "ANORETRY", "invalid digit"),
        ("again", "CPICERR", "not now"),
        ("serious", "ANORETRY", "no such order"),
        ("slow", "SYSFAIL", "timeout of 1s"),
        ("panic", "SYSFAIL", "the shelf is empty"),
    ] {
        quorun.send("f", how).queue(how).await.unwrap();
        let error = cluster.await_status(how, status)["error"].take();
        assert!(error.as_str().unwrap().contains(text), "{error}");
    }
    quorun.send("f", &17).queue("mistyped").await.unwrap();
    assert!(cluster.await_status("mistyped", "ANORETRY")["error"].as_str().unwrap().contains("expected a string"));
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_killed_worker_the_same_unit_comes_next() {
    let cluster = Cluster::start(1);
    cluster.ok("queue register Q --lost-after 2s");
    cluster.ok("send f --queue Q --tid one");
    cluster.ok("send f --queue Q --tid two");
    let (quorun, notes) = (cluster.connect().await, Notes::default());
    let doomed = tokio::spawn(gated_worker(&quorun, &notes).0.run_until(pending()));
    eventually("the first unit runs", || notes.all().len() == 1);
    doomed.abort();

    let (worker, gate) = gated_worker(&quorun, &notes);
    tokio::spawn(worker.run_until(pending()));
    gate.notify_one();
    eventually("the second unit runs", || notes.all().len() == 3);
    assert_eq!(notes.all(), ["one 1", "one 2", "two 1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_unit_is_left_alone_and_a_stopping_worker_finishes_it() {
    let cluster = Cluster::start(1);
    cluster.ok("queue register Q --lost-after 2s");
    cluster.ok("send f --queue Q --tid long");
    cluster.ok("send f --queue Q --tid next");
    let (quorun, notes, (stop, stopped)) = (cluster.connect().await, Notes::default(), oneshot::channel());
    let (worker, gate) = gated_worker(&quorun, &notes);
    let worker = tokio::spawn(worker.run_until(async { stopped.await.unwrap() }));
    eventually("the unit runs", || notes.all().len() == 1);
    stop.send(()).unwrap();
    cluster.fails("queue wait Q --timeout 5s", 1, "Q has been running");
    gate.notify_one();
    worker.await.unwrap().unwrap();
    assert_eq!(notes.all(), ["long 1"]);
    assert_eq!(cluster.await_status("Q", "READY")["first_tid"], "next");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outcome_is_reported_through_another_node() {
    let mut cluster = Cluster::start(3);
    cluster.ok("queue register Q --lost-after 60s");
    // One address is enough to find the others.
    let quorun =
        Connection::connect(Profile { addresses: vec![cluster.address(0)], ..cluster.profile() }).await.unwrap();
    let notes = Notes::default();
    let (worker, gate) = gated_worker(&quorun, &notes);
    tokio::spawn(worker.run_until(pending()));
    cluster.ok("send f --queue Q --tid one");
    eventually("the unit runs", || notes.all().len() == 1);
    cluster.kill(index_of(&cluster.json("queue show Q")["node"]));
    gate.notify_one();
    cluster.await_empty("Q");
    assert_eq!(notes.all(), ["one 1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handler_is_cancelled_when_its_lease_lapses() {
    let mut cluster = Cluster::start(1);
    cluster.ok("queue register Q --lost-after 2s");
    cluster.ok("send f --queue Q");
    let (quorun, notes) = (cluster.connect().await, Notes::default());
    let (worker, gate) = gated_worker(&quorun, &notes);
    tokio::spawn(worker.run_until(pending()));
    eventually("the handler holds the gate", || Arc::strong_count(&gate) == 3);
    cluster.kill(0);
    eventually("the handler has been dropped", || Arc::strong_count(&gate) == 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_send_overtakes_a_refused_one() {
    let cluster = Cluster::start(1);
    let quorun = cluster.connect().await;
    quorun.send("f", &1).queue("A").tid("taken").await.unwrap();
    // Frozen, the node holds the first of these until all are in line.
    cluster.signal(0, rustix::process::Signal::STOP);
    let sends = [
        quorun.send("f", &2).queue("A"),
        quorun.send("f", &3).queue("A").tid("taken"),
        quorun.send("f", &4).queue("B"),
        quorun.send("f", &5).queue("A").queue("C"),
        quorun.send("f", &6).queue("C"),
    ];
    let sends = sends.map(IntoFuture::into_future);
    cluster.signal(0, rustix::process::Signal::CONT);
    let kinds: Vec<_> =
        futures::future::join_all(sends).await.into_iter().map(|sent| sent.err().map(|error| error.kind)).collect();
    let refused = Some(ErrorKind::Conflict);
    assert_eq!(kinds, [None, refused, None, refused, refused]);
    assert_eq!(["A", "B", "C"].map(|queue| cluster.json(&format!("queue show {queue}"))["depth"].take()), [2, 1, 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn opposite_queue_orders_do_not_deadlock() {
    let cluster = Cluster::start(1);
    cluster.ok("queue register '*'");
    let witness = Witness::start(&cluster.connect().await);
    let produce = async |first: &str, second: &str, numbers: std::ops::Range<u64>| {
        let quorun = cluster.connect().await;
        for number in numbers {
            quorun.send("count", &number).queue(first).queue(second).await.unwrap();
        }
    };
    tokio::join!(produce("A", "B", 0..100), produce("B", "A", 100..200));
    cluster.await_empty("*");
    let seen = witness.seen();
    assert_eq!((seen["A"].len(), &seen["A"]), (200, &seen["B"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_largest_unit_arrives_whole_and_a_larger_one_is_refused() {
    let cluster = Cluster::start(3);
    cluster.ok("queue register '*' --lost-after 60s");
    let (quorun, notes) = (cluster.connect().await.with_patience(Duration::from_secs(90)), Notes::default());
    let noted = notes.clone();
    let worker = Worker::new(&quorun).unit(&["f"], move |delivery| {
        noted.add(delivery.calls[0].payload.bytes().iter().filter(|byte| **byte == 7).count());
        async { Ok(()) }
    });
    tokio::spawn(worker.run_until(pending()));
    let send = |bytes| quorun.transaction().unit(NewUnit::bytes("f", vec![7; bytes]).queue("Q")).commit();
    let refusal = send((16 << 20) + 1).await.unwrap_err();
    assert!(refusal.kind == ErrorKind::TooLarge && refusal.message.contains("16 MiB"), "{refusal}");
    send(16 << 20).await.unwrap();
    cluster.await_empty("Q");
    assert_eq!(notes.all(), [(16 << 20).to_string()]);
}
