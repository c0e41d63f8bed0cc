//! Jobs that start by themselves.

use std::collections::BTreeSet;
use std::path::Path;

use quorun_api::{Span, Time};
use serde_json::{Value, json};

use crate::cluster::{Cluster, eventually, index_of};

fn time(value: &Value) -> u64 {
    value.as_str().unwrap().parse::<Time>().unwrap().0
}

#[test]
fn each_second_has_one_run_or_one_skip_while_leaders_are_killed() {
    let mut cluster = Cluster::start(3);
    let first = time(
        &cluster.json(
            "job create tick --cron '* * * * * *' --overlap allow --lost-after 2s -- sh -c 'echo $QUORUN_DUE >> ticks'",
        )["next"],
    );
    let (span, mut kills) = (crate::cluster::size(30, 120), 0);
    let last = first + 1000 * span;
    let next = |cluster: &Cluster| time(&cluster.json("job show tick")["next"]);
    while next(&cluster) <= last || kills < 4 {
        let scheduler = index_of(&cluster.json("cluster status")["schedulers"][0]["node"]);
        let (victim, then) = (if kills % 2 == 0 { scheduler } else { cluster.leader() }, next(&cluster));
        cluster.kill(victim);
        eventually("it goes on without that node", || next(&cluster) > then + 4000);
        cluster.spawn(victim);
        cluster.await_healthy();
        eventually("it goes on with it", || next(&cluster) > then + 7000);
        kills += 1;
    }
    cluster.ok("job withdraw tick");

    let (mut seconds, mut finished) = (Vec::new(), Vec::new());
    for run in cluster.json("run list --job tick").as_array().unwrap().iter().filter(|run| run["status"] != "SCHEDULED")
    {
        seconds.extend((0..run["missed"].as_u64().unwrap_or(1)).map(|count| time(&run["due"]) + 1000 * count));
        finished.extend((run["status"] == "FINISHED").then(|| run["due"].as_str().unwrap().to_owned()));
    }
    seconds.retain(|second| (first..=last).contains(second));
    assert_eq!(seconds, (first..=last).step_by(1000).collect::<Vec<_>>());
    let ticks = cluster.read("ticks");
    assert_eq!(ticks.lines().count(), ticks.lines().collect::<BTreeSet<_>>().len(), "a run started twice");
    assert!(
        finished.len() as u64 >= span / 2 && finished.iter().all(|due| ticks.contains(due)),
        "{kills} kills, {} runs",
        finished.len()
    );
    cluster.verify();
}

#[test]
fn after_an_outage_each_job_catches_up_as_it_says() {
    let mut cluster = Cluster::start(1);
    let first = Time::now().plus(Span::seconds(6));
    for policy in ["once", "all"] {
        cluster.ok(&format!("job create {policy} --every 1s --at {first} --catch-up {policy} -- true"));
    }
    cluster.kill(0);
    eventually("three times have passed", || Time::now() > first.plus(Span::seconds(3)));
    cluster.spawn(0);
    eventually("all have run", || cluster.json("run list --job all --status finished").as_array().unwrap().len() >= 4);
    assert_eq!(time(&cluster.json("run list --job all --status finished")[0]["due"]), first.0);
    let record = &cluster.json("run list --job once")[0];
    assert!(record["status"] == "SKIPPED" && record["missed"].as_u64() >= Some(3), "{record}");
}

#[test]
fn a_preview_needs_no_cluster_and_agrees_with_the_job() {
    let cluster = Cluster::init(1, "");
    let night = "--cron '30 2 * * *' --tz Europe/Berlin";
    let times = cluster.json(&format!("schedule next {night} --from 2027-03-27T12:00:00+01:00 --count 2"));
    assert_eq!(times, json!(["2027-03-28T03:00:00+02:00", "2027-03-29T02:30:00+02:00"]));
    cluster.fails("schedule next --cron '0 0 30 2 *'", 1, "can never fire");

    let cluster = cluster.started();
    let holidays = include_str!("../../../../docs/examples/month-end/holidays.ics");
    cluster.write("windows.ics", format!("\u{feff}{}", holidays.replace('\n', "\r\n")));
    cluster.write("clean.ics", holidays);
    assert_eq!(
        cluster.ok("calendar import c windows.ics"),
        cluster.ok("calendar import c clean.ics --dry-run").replace("would have", "has")
    );
    let third = "--workday -3 --time 06:00 --tz America/New_York";
    let job = cluster.json(&format!("job create close {third} --calendar c -- true"));
    assert_eq!(
        time(&job["next"]),
        time(&cluster.json(&format!("schedule next {third} --calendar-file clean.ics --count 1"))[0])
    );

    cluster.fails("job create x --cron '0 0 30 2 *' -- true", 1, "can never fire");
    cluster.fails("job create x --cron @daily --tz Mars/Olympus -- true", 1, "not an IANA time zone");
    cluster.fails("job create x --cron @daily --calendar c -- true", 1, "on-closed");
    cluster.fails("client set --tz Berlin", 1, "not an IANA time zone");
    cluster.fails("job show x", 1, "there is no job x");
    assert!(
        cluster
            .metric(0, "quorun_calendar_left_seconds{client=\"default\"}")
            .is_some_and(|left| left > 3e8 && left < 4e8)
    );
}

#[test]
fn the_month_end_example_closes_the_books() {
    let cluster = Cluster::start(3);
    let mut script =
        std::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/examples/month-end/run.sh"));
    let folder = Path::new(env!("CARGO_BIN_EXE_quorun")).with_file_name("");
    script.env("PATH", format!("{}:/usr/bin:/bin", folder.display())).env("QUORUN_PROFILE", cluster.path("admin.toml"));
    let output = script.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    assert!(printed.contains("of read-bank is CANCELED: exit code"), "{printed}");

    let close = &cluster.json("run list --job close-books")[0];
    let chain = cluster.json(&format!("run chain {}", close["id"]));
    assert_eq!(chain.as_array().unwrap().iter().filter(|run| run["status"] == "FINISHED").count(), 6, "{chain}");
    assert!(close["archived"] == true && cluster.ok(&format!("run spool {}", close["id"])).contains("ledger.close"));
}

#[test]
fn a_mode_sets_the_work_processes_and_starts_its_jobs() {
    let cluster = Cluster::init(1, "--background 0").started();
    cluster.ok("mode set night --background 2");
    let waiting = cluster.json("job create evening --at-mode night -- true")["waiting_run"].take();
    cluster.fails("job check evening", 1, "1 problem");
    cluster.ok("mode timetable 00:00=night");
    cluster.await_run(&waiting, "FINISHED");
    cluster.ok("job check evening");
    assert!(cluster.ok("mode switch").contains("none"));
    assert_eq!(cluster.json("cluster status")["nodes"][0]["background"]["total"], 0);
}
