//! What an operator does with the command line.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::cluster::{Cluster, eventually};
use crate::endpoints;

/// One node, where `f` notes its TID in the file `done`, once there is no file named like that TID.
fn shop() -> Cluster {
    let cluster = Cluster::start(1);
    cluster.ok(
        "handler set h --function f -- sh -c 'while [ -e $QUORUN_TID ]; do sleep 0.02; done; echo $QUORUN_TID >> done'",
    );
    cluster
}

fn done(cluster: &Cluster) -> String {
    cluster.read("done").replace('\n', " ")
}

fn release(cluster: &Cluster, file: &str) {
    std::fs::remove_file(cluster.path(file)).unwrap();
}

/// The four statuses of errors are in `commands`.
#[test]
fn ready_stop_waitstop_running_and_waiting_are_reached_and_left() {
    let cluster = shop();
    cluster.write("a1", "");
    cluster.ok("send f --queue A --tid a1");
    cluster.ok("send f --queue A --queue B --tid both");
    cluster.await_status("A", "READY");
    assert_eq!(cluster.json("queue why A")["reason"], "A is not registered");

    cluster.ok("queue stop 'A*' --reason upgrade");
    cluster.ok("queue register '*'");
    assert_eq!(cluster.await_status("A", "STOP")["stops"], 1);
    assert_eq!(cluster.await_status("B", "WAITSTOP")["waiting_for"], "A");
    let why = cluster.json("queue why B");
    assert_eq!((&why["root"], &why["hint"]), (&json!("A"), &json!("quorun queue restart 'A*'")));
    assert_eq!(cluster.json("queue list --hanging").as_array().unwrap().len(), 2);
    cluster.fails("queue activate A", 1, "is stopped by A* (by admin: upgrade)");

    cluster.ok("queue restart 'A*'");
    cluster.await_status("A", "RUNNING");
    cluster.await_status("B", "WAITING");
    assert_eq!(cluster.json("top")["work"][0]["tid"], "a1");
    cluster.fails("unit delete a1 --yes", 1, "is running");
    cluster.ok("queue restart C --after B");
    cluster.ok("send f --queue C --tid c1");
    assert_eq!(cluster.await_status("C", "WAITING")["waiting_for"], "B");

    release(&cluster, "a1");
    cluster.await_empty("*");
    assert_eq!(done(&cluster), "a1 both c1 ");
}

#[test]
fn modify_lasts_while_the_editor_is_open_or_until_its_lock_expires() {
    let cluster = shop();
    cluster.ok("send f --queue Q --tid t --data 1");
    let edit = || {
        cluster.write("editing", "");
        let editor = "f() { while [ -e editing ]; do sleep 0.02; done; echo 2 > $1; }; f";
        let editing = cluster
            .command("unit edit t")
            .env("EDITOR", editor)
            .env("TMPDIR", cluster.folder.path())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        cluster.await_status("Q", "MODIFY");
        editing
    };
    let data = || cluster.json("unit show t")["calls"][0]["data"].take();

    let mut killed = edit();
    killed.kill().and_then(|()| killed.wait()).unwrap();
    cluster.await_status("Q", "READY");
    assert_eq!(data(), 1);

    let mut saved = edit();
    release(&cluster, "editing");
    assert!(saved.wait().unwrap().success());
    cluster.fails("unit edit t --data '{oops'", 1, "not JSON");
    assert_eq!((data(), &cluster.json("queue show Q")["status"]), (json!(2), &json!("READY")));
    assert_eq!(cluster.json("unit trace t")["edits"][0]["before"][0]["data"], 1);
}

#[test]
fn units_are_parked_restored_and_deleted() {
    let cluster = shop();
    ["t1", "t2", "t3"].iter().for_each(|tid| drop(cluster.ok(&format!("send f --queue Q --tid {tid}"))));
    cluster.ok("send f --queue R");
    cluster.ok("unit park t1");
    assert_eq!(cluster.json("queue units '*' --parked")[0]["tid"], "t1");
    cluster.ok("unit delete t2 --yes");
    cluster.ok("unit restore t1");
    cluster.fails("queue delete R", 1, "Delete 1 unit of R");
    assert_eq!(cluster.json("queue delete R --yes")["units"], 1);
    cluster.ok("queue activate '*'");
    cluster.await_empty("*");
    assert_eq!((done(&cluster), &cluster.json("unit trace t2")["status"]), ("t3 t1 ".to_owned(), &json!("DELETED")));
}

#[test]
fn a_pull_removes_each_success_with_single_and_else_all_or_none() {
    let cluster = Cluster::start(1);
    (1..=4).for_each(|number| drop(cluster.ok(&format!("send f --queue Q --tid t{number}"))));
    let queue = || cluster.json("queue show Q");
    cluster.fails("queue pull Q -- sh -c 'test $QUORUN_TID != t3'", 1, "unit t3 failed");
    assert_eq!(queue()["depth"], 4);
    cluster.fails("queue pull Q --single -- sh -c 'test $QUORUN_TID != t3'", 1, "unit t3 failed");
    assert_eq!((&queue()["first_tid"], &queue()["status"]), (&json!("t3"), &json!("READY")));
    assert_eq!(endpoints::parse(cluster.ok("queue pull Q --max 1 -- cat").as_bytes())["tid"], "t3");
    assert_eq!(cluster.json("queue pull Q -- cat"), json!({ "done": 1 }));
}

#[test]
fn a_command_holds_its_unit_and_returns_follow_ups() {
    let cluster = Cluster::start(1);
    let quorun = env!("CARGO_BIN_EXE_quorun");
    let reply = json!({ "send": [{ "function": "next", "queues": ["N"], "tid": "follower" }] });
    cluster.write("handler", format!("{quorun} --profile admin.toml unit hold $QUORUN_TID\n[ $QUORUN_ATTEMPT = 1 ] && exit 75\necho '{reply}' > $QUORUN_REPLY"));
    cluster.ok("handler set h --function f -- sh handler");
    cluster.ok("queue register Q");
    cluster.ok("send f --queue Q --tid t");
    let status = || cluster.json("unit trace t")["tid_status"].take();
    cluster.await_status("Q", "SYSFAIL");
    cluster.fails("queue retry Q", 1, "quorun unit retry t");
    cluster.ok("unit retry t");
    cluster.await_empty("Q");
    assert_eq!((status(), &cluster.json("queue show N")["first_tid"]), (json!("HOLD"), &json!("follower")));
    cluster.ok("tid confirm t");
    assert_eq!(cluster.json("tid list --status wconfirm")[0]["tid"], "t");
    cluster.ok("tid end t");
    assert_eq!(status(), Value::Null);
}

#[test]
fn a_group_background_mode_and_a_stopped_scheduler() {
    let cluster = Cluster::start(3);
    cluster.ok("handler set h --function f -- sh -c 'echo $QUORUN_NODE >> done'");
    cluster.ok("group set heavy n2");
    cluster.ok("queue register Q --mode BACKGROUND --group heavy");
    cluster.ok("scheduler stop");
    cluster.ok("send f --queue Q --tid t1");
    cluster.ok("send f --queue Q --tid t2");
    assert_eq!(cluster.json("queue why Q")["hint"], "quorun scheduler start");
    cluster.ok("scheduler start");
    cluster.await_empty("Q");
    assert_eq!((done(&cluster), &cluster.json("run list")[1]["status"]), ("n2 n2 ".to_owned(), &json!("FINISHED")));
    assert!(cluster.ok("run log 2").contains("unit t2 is done"));
    cluster.verify();
}

/// Enough queues for several pages and several steps of a sweep.
#[tokio::test(flavor = "multi_thread")]
async fn a_bad_deploy_is_understood_and_mended_with_one_retry() {
    const QUEUES: u64 = 2500;
    let (cluster, mended, shipped) =
        (Cluster::start(1), Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(BTreeMap::new())));
    let (is_mended, ship) = (mended.clone(), shipped.clone());
    let url = endpoints::serve(&cluster, move |_, body| {
        let [order, step]: [u64; 2] =
            serde_json::from_value(endpoints::parse(body)["calls"][0]["data"].take()).unwrap();
        if !is_mended.load(Ordering::Relaxed) {
            return (StatusCode::BAD_REQUEST, format!("no price for order {order}")).into_response();
        }
        ship.lock().unwrap().entry(order).or_insert_with(Vec::new).push(step);
        StatusCode::OK.into_response()
    });
    cluster.ok(&format!("handler set web --function ship --http {}", url.await));
    cluster.ok("queue register 'ORDER_*'");
    let unit = |number| json!({ "function": "ship", "queues": [format!("ORDER_{}", number % QUEUES)], "data": [number % QUEUES, number / QUEUES] });
    cluster.write("units", (0..2 * QUEUES).map(|number| format!("{}\n", unit(number))).collect::<String>());
    cluster.ok("send --file units");
    eventually("all have failed", || cluster.json("client list")[0]["failed_queues"] == QUEUES);
    cluster.ok("queue stop ORDER_7 --reason 'fraud check'");

    let screen = cluster.ok("queue errors");
    assert!(
        screen.lines().count() < 8
            && screen.contains("2500")
            && screen.contains("HTTP 400 Bad Request: no price for order #"),
        "{screen}"
    );
    mended.store(true, Ordering::Relaxed);
    assert_eq!(cluster.json("queue retry '*' --error 'no price'")["changed"], QUEUES);
    eventually("all but one have drained", || cluster.json("client list")[0]["queues"] == 1);
    assert_eq!(cluster.await_status("ORDER_7", "STOP")["depth"], 2);
    assert_eq!(
        *shipped.lock().unwrap(),
        (0..QUEUES).filter(|order| *order != 7).map(|order| (order, vec![0, 1])).collect()
    );
}
