//! The kinds of steps, with real programs and workers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use quorun_sdk::{Event, Worker, no_retry, result};
use serde_json::Value;

use crate::cluster::{Cluster, eventually, is_running};

#[test]
fn external_steps_get_their_surroundings_and_keep_their_output() {
    let cluster = Cluster::init(2, "");
    cluster.configure(0, "os_users = [\"nobody\"]");
    let cluster = cluster.started();
    cluster.write("in.txt", "");
    cluster.write(
        "jobs.toml",
        r#"
        command = [{ name = "say", os.linux = ["echo", "linux"], more_arguments = true }, { name = "lp", program = ["sh", "-c", "cat > printed"] }]
        event = [{ name = "go" }]
        [[job]]
        name = "j"
        node = "n0"
        start.after_event = "go"
        step = [
          { program = ["sh", "-c", 'echo "$QUORUN_EVENT_ARGUMENT|$A|$NODE_SECRET|$PWD|$(ulimit -v)"'], env.A = "a b", folder = "/usr", memory = "1GiB" },
          { name = "far", program = ["sh", "-c", 'echo $QUORUN_NODE; echo noise >&2'], host = "n1", discard = ["stderr"] },
          { program = ["sh", "-c", "echo lost; echo $$ > async; sleep 600"], asynchronous = true },
          { command = "say", arguments = ["$HOME"], print = "lp" },
          { program = ["printf", '\377\000'] },
        ]"#,
    );
    cluster.ok("apply -f jobs.toml");
    assert!(cluster.ok("job check j").contains("step 2, on n1: sh can be started"));
    let id = cluster.json("event raise go --argument '$(x); y'")["runs"][0].take();
    cluster.await_run(&id, "FINISHED");
    assert_eq!(cluster.run(&format!("run spool {id}")).stdout, b"$(x); y|a b||/usr|1048576\nn1\nlinux $HOME\n\xff\0");
    assert_eq!(cluster.ok(&format!("run spool {id} --step far")), "n1\n");
    assert!(!cluster.ok(&format!("run log {id}")).contains("\nnoise"));
    eventually("it is printed", || cluster.read("printed") == "linux $HOME\n");
    eventually("the asynchronous step has begun", || cluster.read("async").ends_with('\n'));
    assert!(is_running(&cluster.read("async")));
    let group = rustix::process::Pid::from_raw(cluster.read("async").trim().parse().unwrap()).unwrap();
    rustix::process::kill_process_group(group, rustix::process::Signal::KILL).unwrap();

    cluster.ok("job create who --os-user nobody --folder / --node n1 -- id -un");
    cluster.fails("job start who --wait", 1, "nobody is not in the node's os_users");
    cluster.ok("job create who --os-user nobody --folder / --node n0 -- id -un");
    if rustix::process::geteuid().is_root() {
        assert!(cluster.ok("job start who --wait").contains("\nnobody\n"));
    } else {
        cluster.fails("job start who --wait", 1, "does not run as root");
    }
    cluster.ok("job create missing -- ./in.txt");
    assert!(
        String::from_utf8(cluster.run("job check missing").stdout)
            .unwrap()
            .contains("on n1: ./in.txt is not an executable file")
    );
}

#[test]
fn a_captured_program_stands_still_until_it_is_resumed() {
    let cluster = Cluster::start(1);
    let id = cluster.json("job submit -- sh -c 'echo $$ > pid; while [ ! -e go ]; do sleep 0.05; done'")["id"].take();
    eventually("it has begun", || cluster.read("pid").ends_with('\n'));
    cluster.ok(&format!("run capture {id}"));
    let pid = cluster.read("pid").trim().to_owned();
    eventually("it is known to be paused", || {
        cluster.json(&format!("run show {id}"))["pid"] == pid.parse::<u64>().unwrap()
    });
    eventually("it is stopped", || std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T "));
    cluster.write("go", "");
    assert!(cluster.ok(&format!("run why {id}")).contains("it is captured"));
    cluster.ok(&format!("run resume {id}"));
    cluster.await_run(&id, "FINISHED");
}

#[test]
fn a_step_that_prints_without_end_can_be_followed_and_cancelled() {
    let cluster = Cluster::start(3);
    let id = cluster.json("job submit -- sh -c 'trap \"\" TERM; while :; do echo on and on; sleep 0.001; done'")["id"]
        .take();
    let mut follower =
        cluster.command(&format!("run log {id} --follow")).stdout(std::process::Stdio::piped()).spawn().unwrap();
    let mut lines =
        std::io::BufRead::lines(std::io::BufReader::new(follower.stdout.take().unwrap())).map(Result::unwrap);
    assert!(lines.any(|line| line == "on and on"));
    cluster.ok("job submit --wait -- true");
    cluster.ok(&format!("run cancel {id}"));
    assert!(lines.last().unwrap().ends_with("CANCELED: cancelled by admin (ended by signal 9)"));
    assert!(follower.wait().unwrap().success());
}

#[test]
fn a_restartable_run_goes_on_elsewhere_and_keeps_its_lock_from_others() {
    let mut cluster = Cluster::start(3);
    cluster.ok("job create r --restartable --lost-after 2s --lock l -- sh -c 'echo $$ >> pids; [ -e again ] || exec sleep 600'");
    let id = cluster.json("job start r")["id"].take();
    eventually("it has begun", || cluster.read("pids").ends_with('\n'));
    let (node, pid) = (cluster.json(&format!("run show {id}"))["node"].take(), cluster.read("pids"));
    let other = cluster
        .json(&format!("job submit --lock l -- sh -c '! grep -qs \"sleep) S\" /proc/{}/stat'", pid.trim()))["id"]
        .take();
    assert!(cluster.ok(&format!("run why {other}")).contains("holds lock l"));
    cluster.write("again", "");
    cluster.kill(crate::cluster::index_of(&node));
    let run = cluster.await_run(&id, "FINISHED");
    assert!(run["node"] != node && run["attempts"] == 2, "{run}");
    cluster.await_run(&other, "FINISHED");
}

#[test]
fn a_function_step_logs_fans_out_pauses_and_stops() {
    let cluster = Cluster::init(3, "--dialog 2").started();
    let (runtime, rounds) = (tokio::runtime::Runtime::new().unwrap(), Arc::new(AtomicU64::new(0)));
    let (quorun, counted) = (runtime.block_on(cluster.connect()), rounds.clone());
    let (for_sum, for_loop) = (quorun.clone(), quorun.clone());
    let worker = Worker::new(&quorun)
        .concurrency(1)
        .function(
            "square",
            async |_, number: u64| if number == 13 { Err(no_retry("unlucky")) } else { Ok(result(&(number * number))) },
        )
        .function("sum", move |delivery, parameters: Value| {
            let step = for_sum.step(&delivery);
            async move {
                let step = step?;
                let squares = step.parallel::<u64>("square", 0..parameters["below"].as_u64().unwrap()).await?;
                step.log(squares[13].as_ref().unwrap_err()).await?;
                step.spool(format!(
                    "{} on {}",
                    squares.iter().flatten().sum::<u64>(),
                    parameters["day"].as_str().unwrap()
                ))
                .await?;
                Ok(Event::new("summed").argument(step.run.id.to_string()))
            }
        })
        .function("loop", move |delivery, ()| {
            let (step, counted) = (for_loop.step(&delivery), counted.clone());
            async move {
                let step = step?;
                while step.checkpoint().await.is_ok() {
                    step.progress(counted.fetch_add(1, Ordering::Relaxed), u64::MAX).await?;
                }
                step.cancelled().await;
                Ok(step.log("tidied up").await?)
            }
        });
    runtime.spawn(worker.run_until(std::future::pending()));

    cluster.ok("event define summed");
    cluster.ok(r#"variant set v '{"below": 100, "day": "${date}"}'"#);
    cluster.ok("job create sum --function sum --variant v");
    let successor = cluster.json("job create loop --after-event summed --function loop")["waiting_run"].take();
    let run = cluster.json("job start sum --wait");
    assert_eq!(
        cluster.ok(&format!("run spool {}", run["id"])),
        format!("328181 on {}", &run["due"].as_str().unwrap()[..10])
    );
    assert!(cluster.ok(&format!("run log {}", run["id"])).contains("] the task failed: unlucky\n"));

    eventually("it loops", || rounds.load(Ordering::Relaxed) > 3);
    cluster.ok(&format!("run capture {successor}"));
    eventually("it has paused", || cluster.json(&format!("run show {successor}"))["pid"] == std::process::id());
    let paused = rounds.load(Ordering::Relaxed);
    assert_eq!(cluster.json(&format!("run show {successor}"))["progress"]["done"], paused - 1);
    cluster.ok(&format!("run resume {successor}"));
    eventually("it goes on", || rounds.load(Ordering::Relaxed) > paused);
    cluster.ok(&format!("run cancel {successor}"));
    assert_eq!(cluster.await_run(&successor, "CANCELED")["argument"], run["id"].to_string());
    assert!(cluster.ok(&format!("run log {successor}")).contains("tidied up"));
    cluster.verify();
}

#[test]
fn a_function_s_spool_past_the_limit_goes_to_a_file() {
    let cluster = Cluster::start(1);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let quorun = runtime.block_on(cluster.connect());
    let worker = Worker::new(&quorun).function("flood", move |delivery, ()| {
        let step = quorun.step(&delivery);
        async move { Ok(step?.spool(vec![b'x'; 70_000_000]).await?) }
    });
    runtime.spawn(worker.run_until(std::future::pending()));
    cluster.ok("job create flood --function flood");
    let id = cluster.json("job start flood --wait")["id"].take();
    assert_eq!(cluster.ok(&format!("run log {id}")).matches("the rest of the output is in").count(), 1);
    assert_eq!(
        cluster.ok(&format!("run spool {id}")).len() + cluster.read(&format!("n0/data/output/run-{id}.log")).len(),
        70_000_000
    );
}
