//! A real workload: the 18,239 jobs of NASA's iPSC/860 in 1993, from the Parallel Workloads Archive (logged by Bill
//! Nitzberg, converted by Dror Feitelson). The file is not part of the project; without it these tests are skipped.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use quorun_sdk::api::{AwaitRun, RunStatus, SubmitJob};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use crate::cluster::{Cluster, eventually};
use crate::witness::Witness;

struct Job {
    number: u64,
    submitted: u64,
    seconds: u64,
    user: u64,
}

fn jobs() -> Option<Vec<Job>> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/NASA-iPSC-1993-3.1-cln.swf.gz");
    let file = File::open(&path).inspect_err(|_| eprintln!("skipped: there is no {}", path.display())).ok()?;
    let lines = BufReader::new(flate2::read::GzDecoder::new(file)).lines().map(Result::unwrap);
    let job = |line: String| {
        let column = |number: usize| line.split_whitespace().nth(number - 1).unwrap().parse().unwrap();
        Job { number: column(1), submitted: column(2), seconds: column(4), user: column(12) }
    };
    Some(lines.filter(|line| !line.starts_with(';')).map(job).collect())
}

#[tokio::test(flavor = "multi_thread")]
async fn as_units_they_come_out_complete_and_in_order_across_a_leader_kill() {
    let Some(jobs) = jobs() else { return };
    assert_eq!(jobs.len(), 18_239);
    let (mut cluster, mut expected, mut file) = (Cluster::start(3), BTreeMap::<_, Vec<_>>::new(), String::new());
    for job in &jobs {
        let queue = format!("USER_{}", job.user);
        file += &format!("{}\n", json!({ "function": "count", "queues": [queue], "data": job.number }));
        expected.entry(queue).or_default().push(job.number);
    }
    cluster.write("units", file);
    cluster.ok("queue register 'USER_*'");
    let (witness, leader) = (Witness::start(&cluster.connect().await), cluster.leader());

    let mut send = cluster.command("send --file units").stdout(Stdio::null()).spawn().unwrap();
    eventually("units flow", || witness.total() > 100);
    cluster.kill(leader);
    assert!(witness.total() < jobs.len());
    assert!(send.wait().unwrap().success());
    cluster.spawn(leader);
    cluster.await_empty("*");
    assert_eq!(witness.seen(), expected);
    cluster.verify();
}

#[tokio::test(flavor = "multi_thread")]
async fn as_jobs_they_spread_over_the_nodes_within_capacity() {
    let Some(jobs) = jobs() else { return };
    let cluster = Cluster::init(3, "--background 2").started();
    let (quorun, start, mut runs) = (cluster.connect().await, Instant::now(), Vec::new());
    // A second of running lasts 50 µs, and one between submissions 5 µs, so that jobs have to wait.
    for job in &jobs[..1000] {
        sleep_until(start + Duration::from_micros(5 * job.submitted)).await;
        let script = format!(
            "echo + >> $QUORUN_NODE.busy; sleep {}; echo - >> $QUORUN_NODE.busy",
            job.seconds as f64 / 20_000.0
        );
        let argv = vec!["sh".to_owned(), "-c".to_owned(), script];
        runs.push(quorun.call(SubmitJob { argv, ..SubmitJob::default() }).await.unwrap().id);
    }
    for id in runs {
        assert_eq!(
            quorun.wait(AwaitRun { id }, Some(Duration::from_secs(120))).await.unwrap().status,
            RunStatus::Finished
        );
    }

    let marks = ["n0", "n1", "n2"].map(|node| cluster.read(&format!("{node}.busy")));
    assert_eq!(marks.iter().map(|marks| marks.lines().count()).sum::<usize>(), 2000);
    for marks in marks {
        let busy = marks.lines().scan(0, |busy, mark| {
            *busy += if mark == "+" { 1 } else { -1 };
            Some(*busy)
        });
        assert_eq!(busy.max(), Some(2), "each node is filled, and never overfilled");
        assert!(marks.lines().count() > 200, "each node takes a share");
    }
}
