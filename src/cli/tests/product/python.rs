//! What takes others' programs: a browser, PostgreSQL, Prometheus and schemathesis. And the examples in Python.

use std::collections::BTreeMap;
use std::fs::File;
use std::process::Command;

use crate::cluster::{Cluster, ROOT, Spawned, eventually};

impl Cluster {
    fn urls(&self, nodes: usize) -> Vec<String> {
        (0..nodes).map(|index| format!("http://{}", self.http_address(index))).collect()
    }
}

#[track_caller]
fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{stdout}{stderr}");
    stdout
}

#[test]
fn an_operator_works_in_chromium() {
    succeeds(&mut Cluster::start(1).python("src/cli/tests/python/browser.py"));
}

#[test]
fn the_outbox_relay_and_the_worker_keep_each_row_once_and_in_order_while_they_are_killed() {
    let mut cluster = Cluster::start(3);
    let urls = cluster.urls(3);
    let mut relay = cluster.python("src/cli/tests/python/outbox.py");
    let kills: u32 =
        succeeds(relay.args(&urls).env("QUORUN_TOKEN", cluster.token("relay", "producer"))).trim().parse().unwrap();
    assert!(kills >= 6, "{kills}");
    assert_eq!(cluster.json("client list")[0]["totals"]["units_sent"], 3000);

    cluster.ok("queue register 'Q*' --lost-after 2s --pause 100ms");
    let mut worker = cluster.python("docs/examples/python/worker.py");
    let shipped = File::options().create(true).append(true).open(cluster.path("shipped")).unwrap();
    worker.args(&urls).env("QUORUN_TOKEN", cluster.token("shop", "worker")).stdout(shipped);
    for lines in [500, 1000] {
        let _killed = Spawned::of(&mut worker);
        eventually("units are shipped", || cluster.read("shipped").lines().count() > lines);
    }
    let _last = Spawned::of(&mut worker);
    eventually("units are shipped", || cluster.read("shipped").lines().count() > 2000);
    cluster.kill(cluster.leader());
    cluster.await_empty("*");

    let mut queues = BTreeMap::<_, Vec<u32>>::new();
    for line in cluster.read("shipped").lines() {
        let [_, queue, number] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        queues.entry(queue.to_owned()).or_default().push(number.parse().unwrap());
    }
    // The unit that was in hand at a kill comes again, and no other.
    assert!(queues.len() == 10 && queues.values().all(|numbers| numbers.len() <= 303));
    for numbers in queues.values_mut() {
        numbers.dedup();
        assert_eq!(*numbers, (0..300).collect::<Vec<_>>());
    }
}

#[test]
fn prometheus_has_data_for_every_panel_and_rule() {
    let cluster = Cluster::start(3);
    cluster.ok("handler set any --function '*' -- true");
    cluster.ok("queue register '*'");
    cluster.ok("periodic set load --queue Q --function f --every 100ms");
    cluster.ok("destination set home --cluster admin.toml --store");
    cluster.ok("send f --queue OUT --to home");
    cluster.ok("job create good --every 500ms -- true");
    cluster.ok("job create bad --every 1s -- false");
    let mut check = cluster.python("src/cli/tests/python/monitoring.py");
    check.arg(format!("{}:9090", cluster.host)).args((0..3).map(|index| cluster.http_address(index)));
    succeeds(check.env("QUORUN_TOKEN", cluster.token("prometheus", "monitor")));

    let page = cluster.http_get(0, "/metrics", &cluster.profile().token);
    assert_eq!(page.matches("# TYPE ").count(), quorun_node::metrics_reference().lines().count() - 2);
}

#[test]
fn schemathesis_finds_no_server_error_and_no_reply_outside_the_schema() {
    // With no work processes, no made-up program runs and no made-up address is called.
    let cluster = Cluster::init(1, "--dialog 0 --background 0").started();
    cluster.ok("send f --queue 0 --tid 0");
    let examples = std::env::var("QUORUN_EXAMPLES").unwrap_or("4".to_owned());
    let mut fuzz = Command::new(format!("{ROOT}/.venv/bin/schemathesis"));
    fuzz.current_dir(&cluster.folder).args(["run", &format!("{}/v1/openapi.json", cluster.urls(1)[0])]);
    fuzz.args(["--header", &format!("Authorization: Bearer {}", cluster.profile().token), "--max-examples", &examples]);
    fuzz.args(["--checks", "not_a_server_error,content_type_conformance,response_schema_conformance", "--seed", "1"]);
    // These could change that.
    fuzz.args([
        "--phases",
        "fuzzing",
        "--exclude-path-regex",
        "node/(add|replace)|destination/test|mode/switch",
        "--suppress-health-check",
        "all",
    ]);
    succeeds(&mut fuzz);
}
