//! Nodes die and freeze. Nothing acknowledged is lost, and order holds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::{join_all, try_join_all};
use rustix::process::Signal;

use crate::cluster::{Cluster, eventually, index_of, is_running};
use crate::witness::Witness;

#[tokio::test(flavor = "multi_thread")]
async fn killing_the_leader_a_follower_and_all_three_loses_nothing() {
    let mut cluster = Cluster::start(3);
    cluster.ok("queue register '*' --lost-after 2s");
    let (quorun, stop) = (cluster.connect().await, Arc::new(AtomicBool::new(false)));
    let witness = Witness::start(&quorun);
    let produce = |queue: String| {
        let (quorun, stop) = (quorun.clone(), stop.clone());
        tokio::spawn(async move {
            let mut acknowledged = Vec::new();
            while !stop.load(Ordering::Relaxed) {
                quorun.send("count", &acknowledged.len()).queue(&queue).await.unwrap();
                acknowledged.push(acknowledged.len() as u64);
            }
            (queue, acknowledged)
        })
    };
    let producers: Vec<_> = (0..8).map(|number| produce(format!("Q{number}"))).collect();
    let await_progress = || {
        let before = witness.total();
        eventually("more units are done", || witness.total() > before + 200);
    };

    for offsets in [&[0][..], &[1], &[0, 1, 2]] {
        await_progress();
        let leader = cluster.leader();
        offsets.iter().for_each(|offset| cluster.kill((leader + offset) % 3));
        if offsets.len() == 1 {
            await_progress();
        }
        offsets.iter().for_each(|offset| cluster.spawn((leader + offset) % 3));
        cluster.await_healthy();
    }
    await_progress();
    stop.store(true, Ordering::Relaxed);
    let acknowledged: BTreeMap<_, _> = try_join_all(producers).await.unwrap().into_iter().collect();
    cluster.await_empty("*");
    assert_eq!(witness.seen(), acknowledged);
    cluster.verify();
}

#[tokio::test(flavor = "multi_thread")]
async fn sends_in_flight_when_the_leader_dies_arrive_once_and_in_order() {
    let mut cluster = Cluster::start(3);
    let (quorun, leader) = (cluster.connect().await, cluster.leader());
    quorun.send("count", &0).queue("Q").await.unwrap();

    // The leader logs the first request and cannot answer it. The followers find it in their sockets when they wake.
    let followers = [(leader + 1) % 3, (leader + 2) % 3];
    followers.iter().for_each(|follower| cluster.signal(*follower, Signal::STOP));
    let syncs = || cluster.metric(leader, "quorun_log_sync_seconds_count");
    let before = syncs();
    let sends: Vec<_> = (1..=500).map(|number| quorun.send("count", &number).queue("Q").into_future()).collect();
    eventually("the leader has written more", || syncs() > before);
    cluster.kill(leader);
    followers.iter().for_each(|follower| cluster.signal(*follower, Signal::CONT));

    assert!(join_all(sends).await.into_iter().all(|sent| !sent.unwrap().duplicate));
    assert_eq!(cluster.json("queue show Q")["depth"], 501);
    let witness = Witness::start(&quorun);
    cluster.ok("queue register Q");
    cluster.await_empty("Q");
    assert_eq!(witness.seen()["Q"], (0..=500).collect::<Vec<_>>());
}

#[test]
fn a_node_that_was_down_past_the_purge_catches_up_by_snapshot() {
    let cluster = Cluster::init(3, "");
    for file in (0..3).map(|index| format!("n{index}/quorun.toml")) {
        cluster.write(&file, cluster.read(&file).replace("snapshot_bytes = 33554432", "snapshot_bytes = 100000"));
    }
    let mut cluster = cluster.started();
    let leader = cluster.leader();
    let away = (leader + 1) % 3;
    cluster.kill(away);
    let missed = cluster.json("send f --queue marker");

    cluster.write(
        "units",
        format!("{{\"function\": \"f\", \"queues\": [\"Q\"], \"data\": \"{}\"}}\n", "x".repeat(500)).repeat(300),
    );
    let mut batches = 0;
    eventually("the log is purged", || {
        cluster.ok("send --file units");
        batches += 1;
        cluster.metric(leader, "quorun_raft_purged_index") > Some(0.0)
    });
    cluster.spawn(away);
    cluster.verify();
    assert_eq!(cluster.metric(away, "quorun_snapshots_installed_total"), Some(1.0));

    // What it installed outlives a restart, and serves with one other node.
    cluster.kill(away);
    cluster.spawn(away);
    cluster.verify();
    cluster.kill(leader);
    assert_eq!(cluster.json("queue show Q")["depth"], 300 * batches);
    assert_eq!(cluster.json("queue show marker")["first_tid"], missed["tid"]);
}

#[test]
fn a_frozen_node_loses_its_unit_and_its_process() {
    let cluster = Cluster::start(3);
    let script = "echo $QUORUN_TID $QUORUN_ATTEMPT >> seen; \
        if [ -e first.pid ]; then kill -0 $(cat first.pid) && echo overlap >> seen; exit 0; fi; \
        echo $$ > first.pid; sleep 600";
    cluster.ok(&format!("handler set h --function f -- sh -c '{script}'"));
    cluster.ok("queue register Q --lost-after 2s");
    cluster.ok("send f --queue Q --tid one");
    cluster.ok("send f --queue Q --tid two");
    eventually("the first attempt runs", || {
        is_running(&cluster.read("first.pid")) && cluster.read("first.pid").ends_with('\n')
    });

    let node = index_of(&cluster.json("queue show Q")["node"]);
    cluster.signal(node, Signal::STOP);
    cluster.await_empty("Q");
    cluster.signal(node, Signal::CONT);
    cluster.verify();
    assert_eq!(cluster.read("seen"), "one 1\none 2\ntwo 1\n");
}

#[test]
fn schedulers_are_spread_and_move_when_their_node_dies() {
    let mut cluster = Cluster::start(3);
    cluster.ok("client create a");
    cluster.ok("client create b");
    let hosts = |cluster: &Cluster| {
        let schedulers = cluster.json("cluster status")["schedulers"].take();
        let mut hosts: Vec<_> =
            schedulers.as_array().unwrap().iter().map(|scheduler| index_of(&scheduler["node"])).collect();
        hosts.sort();
        hosts
    };
    assert_eq!(hosts(&cluster), [0, 1, 2]);
    cluster.kill(1);
    eventually("the scheduler has moved", || !hosts(&cluster).contains(&1));
    cluster.fails("cluster verify", 1, "node n1 could not be compared");

    // Without a majority, a node still says what it knows, and refuses the rest.
    cluster.kill(2);
    assert_eq!(cluster.json("cluster status")["leader"], serde_json::Value::Null);
    assert!(cluster.http_get(0, "/healthz", "").starts_with("HTTP/1.1 200"));
    assert!(cluster.http_get(0, "/readyz", "").starts_with("HTTP/1.1 503"));
    cluster.fails("queue list", 3, "majority");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_that_may_take_an_hour_leaves_a_frozen_leader() {
    let cluster = Cluster::start(3);
    cluster.ok("job create j -- true");
    let (quorun, leader) = (cluster.connect().await, cluster.leader());
    cluster.signal(leader, Signal::STOP);
    let checked = quorun.call(quorun_api::CheckJob { name: "j".parse().unwrap() });
    let checked = tokio::time::timeout(std::time::Duration::from_secs(60), checked).await;
    cluster.signal(leader, Signal::CONT);
    checked.unwrap().unwrap();
}
