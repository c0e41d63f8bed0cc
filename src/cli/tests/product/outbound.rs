//! Outbound queues, between real clusters.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use quorun_sdk::api::*;
use quorun_sdk::{NewUnit, Worker, no_retry};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

use crate::cluster::{Cluster, eventually, own_host};

/// The way to each node of a cluster, which can be cut.
fn link(runtime: &Runtime, to: &Cluster, nodes: usize) -> (Vec<String>, Arc<AtomicBool>) {
    let (host, cut) = (own_host(), Arc::new(AtomicBool::new(false)));
    let forward = |index| {
        let (address, target, cut) = (format!("{host}:{}", 7000 + index), to.address(index), cut.clone());
        let listener = runtime.block_on(TcpListener::bind(&address)).unwrap();
        runtime.spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let (target, cut) = (target.clone(), cut.clone());
                tokio::spawn(async move {
                    let carry = async {
                        tokio::io::copy_bidirectional(&mut near, &mut TcpStream::connect(target).await?).await
                    };
                    let is_cut = async {
                        while !cut.load(Ordering::Relaxed) {
                            tokio::time::sleep(Duration::from_millis(5)).await;
                        }
                    };
                    tokio::select! { biased; () = is_cut => {} _ = carry => {} }
                });
            }
        });
        address
    };
    ((0..nodes).map(forward).collect(), cut.clone())
}

#[test]
fn each_unit_is_stored_once_and_in_order_through_cuts_and_kills() {
    let units = crate::cluster::size(20_000, 100_000);
    let (runtime, mut clusters) = (Runtime::new().unwrap(), [Cluster::start(3), Cluster::start(3)]);
    let (addresses, cut) = link(&runtime, &clusters[1], 3);
    clusters[0].write("far.toml", format!("addresses = {addresses:?}\ntoken = {:?}", clusters[1].profile().token));
    clusters[0].ok(&format!("destination set far --cluster far.toml --store --lost-after 2s --rate {}", units / 25));
    clusters[0].ok("destination stop far");
    clusters[0].write(
        "units",
        (0..units)
            .map(|number| format!("{{\"function\":\"f\",\"queues\":[\"Q{}\"],\"data\":{number}}}\n", number % 20))
            .collect::<String>(),
    );
    clusters[0].ok("send --file units --to far");
    clusters[0].ok("destination start far");

    let far = |sender: &Cluster| sender.json("destination list")[0].take();
    let (mut left, mut faults) = (units, 0);
    while left > 0 {
        if faults % 3 == 0 {
            cut.store(true, Ordering::Relaxed);
            eventually("it is down", || far(&clusters[0])["down"].is_string() || far(&clusters[0])["units"] == 0);
            cut.store(false, Ordering::Relaxed);
        }
        let side = faults % 2;
        let victim = if faults % 4 < 2 { clusters[side].leader() } else { faults % 3 };
        clusters[side].kill(victim);
        eventually("it goes on", || far(&clusters[0])["units"].as_u64().unwrap() <= left.saturating_sub(units / 20));
        // However long the restart takes, units are left for the next fault.
        clusters[0].ok("destination stop far");
        clusters[side].spawn(victim);
        clusters[side].await_healthy();
        clusters[0].ok("destination start far");
        (left, faults) = (far(&clusters[0])["units"].as_u64().unwrap(), faults + 1);
    }
    assert!(faults >= 4 && far(&clusters[0])["totals"]["attempts_failed"] != 0, "only {faults} faults");

    // The target runs them all: each once, in order.
    let (target, seen) =
        (runtime.block_on(clusters[1].connect()), Arc::new(std::sync::Mutex::new(vec![Vec::new(); 20])));
    let kept = seen.clone();
    let worker = Worker::new(&target).function("f", move |delivery, number: u64| {
        kept.lock().unwrap()[delivery.queues[0].name[1..].parse::<usize>().unwrap()].push(number);
        async { Ok(()) }
    });
    runtime.spawn(worker.run_until(std::future::pending()));
    assert_eq!(clusters[1].json("client list")[0]["totals"]["units_sent"], units);
    clusters[1].ok("queue register 'Q*' --batch 500 --lost-after 1m");
    clusters[1].await_empty("*");
    for (queue, numbers) in (0..).zip(seen.lock().unwrap().iter()) {
        assert!(numbers.iter().copied().eq((queue..units).step_by(20)), "queue {queue}");
    }
    eventually("all is confirmed", || far(&clusters[0])["confirms_owed"] == 0);
    assert_eq!(clusters[1].json("tid list"), json!([]));
    clusters.iter().for_each(Cluster::verify);
}

#[test]
fn a_target_runs_a_unit_directly_and_only_the_sender_retries() {
    let (runtime, cluster) = (Runtime::new().unwrap(), Cluster::start(1));
    cluster.ok("client create plant");
    cluster.ok("destination set plant --cluster admin.toml --target-client plant --pause 200ms");
    cluster.ok("destination test plant");
    cluster.ok("send make --to plant --queue Q --data 1 --tid first");
    assert!(cluster.await_status("Q --to plant", "RETRY")["error"].as_str().unwrap().contains("has no handler"));

    let (plant, mended) = (
        runtime.block_on(async { cluster.connect().await.with_client("plant".parse().unwrap()) }),
        cluster.path("mended"),
    );
    let worker = Worker::new(&plant).function("make", move |delivery, part: u64| {
        let is_ready = part == 1 || mended.exists();
        async move {
            if is_ready { Ok(NewUnit::new("made", &delivery.tid).queue("MADE")) } else { Err(no_retry("no steel")) }
        }
    });
    runtime.spawn(worker.run_until(std::future::pending()));
    let second = cluster.json("send make --to plant --queue Q --data 2")["tid"].take();
    assert_eq!(cluster.await_status("Q --to plant", "ANORETRY")["error"], "no steel");
    assert_eq!(
        cluster.json("--client plant queue list").as_array().unwrap().len(),
        1,
        "the failed unit has left the target"
    );
    assert!(cluster.ok("queue why Q --to plant").contains("try: quorun queue --to plant retry Q"));
    assert_eq!(cluster.json("queue list --to '*' --errors")[0]["destination"], "plant");
    assert_eq!(
        (cluster.json("queue list"), &cluster.json(&format!("unit show {second}"))["destination"]),
        (json!([]), &json!("plant"))
    );
    cluster.fails("destination delete plant", 1, "still has units");

    cluster.write("mended", "");
    cluster.ok("queue --to plant retry Q");
    cluster.ok("send note --to plant --queue Q --target-queue MADE --data '\"last\"'");
    cluster.ok("queue wait Q --to plant --timeout 60s");
    let made = cluster.json("--client plant queue units MADE --calls");
    assert_eq!(
        made.as_array().unwrap().iter().map(|unit| &unit["calls"][0]["data"]).collect::<Vec<_>>(),
        [&json!("first"), &second, &json!("last")]
    );
    assert_eq!(
        cluster.metric(0, "quorun_outbound_units_done_total{client=\"default\",destination=\"plant\"}"),
        Some(3.0)
    );

    cluster.write("wrong.toml", format!("addresses = [{:?}]\ntoken = 'wrong'", cluster.address(0)));
    cluster.ok("destination set plant --cluster wrong.toml --target-client plant");
    assert!(String::from_utf8(cluster.run("destination test plant").stdout).unwrap().contains("token is not valid"));
    cluster.verify();
}

/// The source's calls 1 to 4, and 14.
#[test]
fn calls_form_a_unit_for_each_destination_and_can_be_prepared() {
    let cluster = Cluster::start(1);
    for name in ["a", "b"] {
        cluster.ok(&format!("destination set {name} --cluster admin.toml"));
        cluster.ok(&format!("destination stop {name}"));
    }
    Runtime::new().unwrap().block_on(async {
        let (quorun, call) = (cluster.connect().await, |function: &str, to: &str| NewUnit::new(function, &()).to(to));
        let transaction = quorun
            .transaction()
            .call(call("plain", "a"))
            .call(call("one", "a").queue("X"))
            .call(call("other", "b").queue("X"));
        let transaction = transaction
            .unit(call("separate", "a").queue("X"))
            .call(call("list", "a").queue("Y").queue("X").nosend(NoSend::S));
        assert_eq!(transaction.commit().await.unwrap().len(), 3);
        let (a, all) = (
            quorun.outbound("a".parse().unwrap()),
            ListUnits { limit: None, pattern: "X".parse().unwrap(), calls: true, parked: false, from: None },
        );
        let functions = async || {
            let line = |unit: UnitInfo| {
                format!(
                    "{} in {}",
                    unit.calls.iter().map(|call| &*call.function).collect::<Vec<_>>().join("+"),
                    unit.queues.len()
                )
            };
            a.list(all.clone()).map_ok(line).try_collect::<Vec<_>>().await.unwrap()
        };
        assert_eq!(functions().await, ["plain+one+list in 2", "separate in 1"]);
        assert_eq!(a.call(ShowQueue { queue: "X".parse().unwrap() }).await.unwrap().status, QueueStatus::Nosends);

        let both = NewUnit::new("both", &()).receiver("a", "R").receiver("b", "R");
        let mixed = quorun.transaction().call(both.clone()).call(both.clone().queue("X")).commit().await;
        let apart = quorun
            .transaction()
            .call(NewUnit::new("local", &()).queue("L").nosend(NoSend::X))
            .call(both.clone())
            .call(both.clone());
        assert_eq!(apart.commit().await.unwrap().len(), 3);
        assert!(mixed.unwrap_err().message.contains("receivers"));
        assert_eq!(
            quorun
                .transaction()
                .unit(both.tid("t"))
                .commit()
                .await
                .unwrap()
                .iter()
                .map(|sent| &*sent.tid)
                .collect::<Vec<_>>(),
            ["t.1", "t.2"]
        );

        let prepared =
            quorun.transaction().unit(call("dialog", "a").queue("X")).prepare(Sequence::Before).await.unwrap();
        a.send("later", &()).queue("X").await.unwrap();
        quorun.prepared(prepared.tid).commit([call("update", "a").queue("X")]).await.unwrap();
        assert_eq!(functions().await[2..], ["update in 1", "dialog in 1", "later in 1"]);
    });

    cluster.ok("handler set h --function '*' -- sh -c 'echo $QUORUN_TID >> done'");
    cluster.ok("queue register '*'");
    cluster.ok("send f --queue P --prepare --tid undone --timeout 100ms");
    cluster.ok("send f --queue P --prepare --tid kept");
    cluster.await_status("P", "VBERROR");
    cluster.ok("unit abort undone");
    cluster.await_status("P", "WAITUPDA");
    cluster.ok("unit commit kept");
    cluster.await_empty("P");
    assert_eq!(cluster.read("done"), "kept\n");

    cluster.ok("client set --timer-interval 10ms");
    cluster.ok("periodic set poll --queue BANK --function fetch --every 50ms --limit 3");
    eventually("it has reached its limit", || {
        cluster.json("periodic show poll")["reason"] == "it has reached its limit"
    });
    assert_eq!(
        (&cluster.json("periodic show poll")["run_count"], cluster.read("done").lines().count()),
        (&json!(3), 4)
    );
}
