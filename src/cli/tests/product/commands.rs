//! Commands as handlers, and the first steps that the README shows.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::cluster::{Cluster, eventually, is_running};

#[test]
fn a_command_gets_the_delivery_and_none_of_the_nodes_secrets() {
    let cluster = Cluster::start(1);
    cluster.ok("handler set h --function 'sh*' -- sh -c 'cat > delivery; env > environment'");
    cluster.ok("queue register 'ORDER_*'");
    let send = r#"send ship --queue ORDER_17 --tid t1 --data '{"order":  17.0}'"#;
    assert_eq!(cluster.json(send), json!({ "tid": "t1", "duplicate": false }));
    cluster.await_empty("*");
    assert_eq!(cluster.json(send), json!({ "tid": "t1", "duplicate": true }));

    assert!(cluster.read("delivery").contains(r#""data":{"order":  17.0}"#), "the payload is kept as written");
    let delivery: Value = serde_json::from_str(&cluster.read("delivery")).unwrap();
    let (fence, sequence) = (delivery["fence"].as_u64().unwrap(), delivery["queues"][0]["sequence"].as_u64().unwrap());
    let expected = json!({
        "client": "default", "tid": "t1", "queues": [{ "name": "ORDER_17", "sequence": sequence }], "attempt": 1,
        "fence": fence, "user": "admin", "calls": [{ "function": "ship", "data": { "order": 17.0 } }],
    });
    assert_eq!(delivery, expected);

    let environment = cluster.read("environment");
    let mut ours: Vec<_> = environment
        .lines()
        .filter(|line| (line.contains("QUORUN") && !line.contains("WARDEN")) || line.contains("SECRET"))
        .collect();
    ours.sort();
    let expected = format!(
        "QUORUN_ATTEMPT=1 QUORUN_CLIENT=default QUORUN_FENCE={fence} QUORUN_NODE=n0 QUORUN_QUEUE=ORDER_17 QUORUN_REPLY={} QUORUN_TID=t1",
        cluster.path(&format!("n0/data/replies/{fence}")).display()
    );
    assert_eq!(ours.join(" "), expected);
    assert_eq!(cluster.metric(0, "quorun_units_done_total{client=\"default\"}"), Some(1.0));
}

#[test]
fn the_exit_status_is_the_outcome_and_activate_runs_the_unit_again() {
    let cluster = Cluster::start(1);
    cluster
        .ok("handler set h --function f -- sh -c 'test -e mended && exit; echo no luck >&2; exit ${QUORUN_QUEUE#Q}'");
    cluster.ok("queue register 'Q*' --attempts 1000 --pause 200ms");
    for (code, status) in [(75, "ARETRY"), (69, "CPICERR"), (65, "ANORETRY"), (1, "SYSFAIL")] {
        cluster.ok(&format!("send f --queue Q{code}"));
        assert_eq!(cluster.await_status(&format!("Q{code}"), status)["error"], format!("exit code {code}: no luck"));
    }
    cluster.write("mended", "");
    cluster.await_empty("Q75");
    cluster.await_empty("Q69");
    cluster.fails("queue wait 'Q*' --timeout 100ms", 1, "Q1 is blocked by unit");
    assert_eq!(cluster.json("queue list --errors").as_array().unwrap().len(), 2);
    assert_eq!(cluster.json("queue activate 'Q*'")["changed"], 2);
    cluster.await_empty("*");
}

#[test]
fn a_command_that_hangs_or_cannot_start_is_a_crash() {
    let cluster = Cluster::start(1);
    cluster.ok("queue register '*' --timeout 500ms");
    cluster.ok("handler set hangs --function hang -- sh -c 'trap \"\" TERM; echo $$ > pid; sleep 600'");
    cluster.ok("handler set missing --function miss -- /no/such/program");
    // It never reads its input, which is more than a pipe holds.
    cluster.ok(&format!("send hang --queue H --data '\"{}\"'", "x".repeat(100_000)));
    cluster.ok("send miss --queue M");
    assert_eq!(cluster.await_status("H", "SYSFAIL")["error"], "cancelled after the timeout of 500ms");
    assert!(!is_running(&cluster.read("pid")));
    assert!(
        cluster.await_status("M", "SYSFAIL")["error"].as_str().unwrap().starts_with("cannot start /no/such/program")
    );
}

#[test]
fn an_error_text_cannot_steer_the_terminal() {
    let cluster = Cluster::start(1);
    cluster.ok(r#"handler set h --function f -- sh -c 'printf "\033[2Jgone\r" >&2; exit 1'"#);
    cluster.ok("queue register Q");
    cluster.ok("send f --queue Q");
    cluster.await_status("Q", "SYSFAIL");
    for shown in ["queue show Q", "queue list"].map(|line| cluster.ok(line)) {
        assert!(shown.contains(r"\u{1b}[2Jgone") && !shown.contains('\x1b'), "{shown}");
    }
}

#[test]
fn a_deep_blocked_queue_holds_up_no_other() {
    let cluster = Cluster::start(1);
    cluster.ok("handler set h --function f -- sh -c 'test $QUORUN_QUEUE = other'");
    cluster.ok("queue register '*'");
    cluster.write("units", "{\"function\": \"f\", \"queues\": [\"deep\"]}\n".repeat(100_000));
    assert_eq!(cluster.json("send --file units")["sent"], 100_000);
    cluster.ok("send f --queue other");
    cluster.await_empty("other");
    assert_eq!(cluster.await_status("deep", "SYSFAIL")["depth"], 100_000);
}

#[test]
fn dev_needs_no_set_up_and_keeps_its_data() {
    let cluster = Cluster::init(1, "");
    let plain = |line: &str| {
        let mut command = cluster.command(line);
        command.env_remove("QUORUN_PROFILE");
        command
    };
    for depth in 1..=2 {
        let mut dev = plain("dev").stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(dev.stdout.take().unwrap()).lines();
        assert!(lines.next().unwrap().unwrap().starts_with("quorun is ready"));
        let sent = plain("send f --queue Q").output().unwrap();
        let shown = plain("queue show Q --json").output().unwrap();
        rustix::process::kill_process(rustix::process::Pid::from_child(&dev), rustix::process::Signal::TERM).unwrap();
        assert!(dev.wait().unwrap().success());
        assert!(String::from_utf8_lossy(&sent.stderr).contains("no registration covers the queue"));
        assert_eq!(serde_json::from_slice::<Value>(&shown.stdout).unwrap()["depth"], depth);
    }
    crate::cluster::assert_fails(&mut plain("queue list"), 3, "quorun dev");
}

#[test]
fn bench_checks_what_it_measures_and_cleans_up() {
    let cluster = Cluster::start(1);
    for workload in ["ordered", "keyed", "hot", "latency"] {
        let measured = cluster.json(&format!("bench {workload} --seconds 1 --workers 2 --payload 16"));
        assert!(
            measured["per_second"].as_f64() > Some(0.0) && measured["p50_ms"].as_f64() <= measured["p99_ms"].as_f64()
        );
    }
    assert_eq!(cluster.json("client list").as_array().unwrap().len(), 1);
    eventually("its workers are gone", || cluster.json("cluster status")["nodes"][0]["workers"] == 0);
}
