//! One-off jobs, and the processes that they start.

use crate::cluster::{Cluster, eventually, is_running};

/// Starts a child, and a grandchild that leaves its session and its parent.
const FAMILY: &str = "sh -c '(setsid sleep 600 & echo $! >> pids); sleep 600 & echo $! >> pids; echo $$ >> pids; wait'";

fn await_family(cluster: &Cluster) -> Vec<String> {
    eventually("all three have started", || cluster.read("pids").lines().count() == 3);
    let pids: Vec<_> = cluster.read("pids").lines().map(str::to_owned).collect();
    assert!(pids.iter().all(|pid| is_running(pid)));
    pids
}

#[test]
fn a_run_keeps_its_output_and_its_exit_code() {
    let mut cluster = Cluster::start(3);
    let run = cluster
        .json("job submit --wait --node n1 -- sh -c 'echo $QUORUN_NODE $QUORUN_RUN; printf \"\\377ok\" > /dev/stderr'");
    assert_eq!((&run["status"], &run["exit_code"], &run["node"]), (&"FINISHED".into(), &0.into(), &"n1".into()));
    cluster.fails("job submit --wait -- sh -c 'exit 7'", 1, "run 3 is CANCELED: exit code 7");
    cluster.fails("job submit --wait -- /no/such/program", 1, "cannot start /no/such/program");
    cluster.fails("job submit --node n9 -- true", 1, "there is no node n9");
    assert_eq!(cluster.json("run list --status canceled")[0]["exit_code"], 7);

    cluster.kill(1);
    let log = cluster.ok("run log 2");
    assert!(log.contains("n1 2\n") && log.contains("\u{fffd}ok") && log.ends_with("FINISHED\n"), "{log}");
}

#[test]
fn cancelling_a_run_ends_all_its_processes() {
    let cluster = Cluster::start(1);
    cluster.ok(&format!("job submit -- {FAMILY}"));
    let pids = await_family(&cluster);
    cluster.ok("run cancel 2");
    eventually("it is cancelled", || cluster.json("run show 2")["status"] == "CANCELED");
    assert!(!pids.iter().any(|pid| is_running(pid)));
}

#[test]
fn a_program_under_a_shell_has_its_time_to_tidy_up() {
    let cluster = Cluster::start(1);
    cluster.write("work", "trap 'sleep 1; echo tidied; exit' TERM; touch begun; while :; do sleep 0.1; done");
    let id = cluster.json("job submit -- sh -c 'sh work; echo done'")["id"].take();
    eventually("it has begun", || cluster.path("begun").exists());
    cluster.ok(&format!("run cancel {id}"));
    cluster.await_run(&id, "CANCELED");
    assert_eq!(cluster.ok(&format!("run spool {id}")), "tidied\n");
}

#[test]
fn no_process_outlives_a_killed_node() {
    let mut cluster = Cluster::start(1);
    cluster.ok(&format!("job submit -- {FAMILY}"));
    let pids = await_family(&cluster);
    cluster.kill(0);
    eventually("they are gone", || !pids.iter().any(|pid| is_running(pid)));
    cluster.spawn(0);
    cluster.await_healthy();
    assert_eq!(cluster.json("run show 2")["cause"], "node n0 restarted");
    assert_eq!(cluster.read("pids").lines().count(), 3, "it must not start again");
}

#[test]
fn output_past_the_limit_stays_in_a_file_on_the_node() {
    let cluster = Cluster::start(1);
    cluster.json("job submit --wait -- sh -c 'yes 123456789 | head -c 70000000'");
    let log = cluster.ok("run log 2");
    assert!(log.contains("the rest of the output is in"));
    let kept: usize = log.lines().filter(|line| !line.starts_with('[')).map(str::len).sum();
    assert_eq!(kept + cluster.read("n0/data/output/run-2.log").replace('\n', "").len(), 63_000_000);
}

#[test]
fn no_process_outlives_a_killed_warden() {
    let cluster = Cluster::start(1);
    cluster.ok(&format!("job submit -- {FAMILY}"));
    let pids = await_family(&cluster);
    rustix::process::kill_process(cluster.warden(0), rustix::process::Signal::KILL).unwrap();
    eventually("the node has stopped", || cluster.read("n0.log").contains("the warden has ended"));
    eventually("they are gone", || !pids.iter().any(|pid| is_running(pid)));
}

#[test]
fn the_longest_program_name_fails_only_its_own_run() {
    let cluster = Cluster::start(1);
    cluster.fails(&format!("job submit --wait -- {}", "x".repeat(104_000)), 1, "cannot start");
    cluster.ok("job submit --wait -- true");
}

#[test]
fn the_usual_wrong_ways_to_mend_a_night_are_pointed_out() {
    let cluster = Cluster::start(1);
    cluster.ok(&format!("job create post -- test -e {}", cluster.path("mended").display()));
    cluster.ok("job create close --after-job post -- true");
    let held = cluster.json("job show close")["waiting_run"].take();
    let failed = cluster.json("job start post")["id"].take();
    cluster.await_run(&held, "CANCELED");
    cluster.write("mended", "");
    let noted = |line: &str| String::from_utf8(cluster.run(line).stderr).unwrap();
    assert!(noted(&format!("run accept {held} --reason x")).contains(&format!("held up by run {failed}")));
    assert!(noted("job start post --wait").contains(&format!("quorun run restart {failed}")));
    assert!(noted(&format!("run restart {failed}")).contains("has FINISHED since"));

    cluster.ok("user create ops --role operator");
    cluster.fails("user create ops --role viewer", 1, "user ops exists");
}
