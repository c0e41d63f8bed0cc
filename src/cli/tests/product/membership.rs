//! Nodes come, go, stop and lose their disks, under load.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::cluster::{Cluster, assert_fails, eventually};
use crate::traffic::Traffic;

fn add(cluster: &mut Cluster, index: usize, options: &str) {
    cluster.ok(&format!("node add n{index}={} --like n0/quorun.toml {options}", cluster.address(index)));
    let profile =
        cluster.read("admin.toml").replace("addresses = [", &format!("addresses = [{:?}, ", cluster.address(index)));
    cluster.write("admin.toml", profile);
    cluster.spawn(index);
}

fn voters(cluster: &Cluster) -> usize {
    cluster.json("cluster status")["nodes"].as_array().unwrap().iter().filter(|node| node["voter"] == true).count()
}

#[test]
fn one_node_grows_to_five_and_each_is_replaced_removed_or_restarted_with_no_failed_request() {
    let mut cluster = Cluster::start(1);
    let mut traffic = Traffic::produce(&cluster);
    traffic.consume(&cluster);
    (1..3).for_each(|index| add(&mut cluster, index, ""));
    cluster.await_healthy();
    assert_eq!(voters(&cluster), 3);
    add(&mut cluster, 3, "");
    add(&mut cluster, 4, "--learner");
    cluster.await_healthy();
    assert_eq!(voters(&cluster), 4);
    cluster.ok("job submit --wait --node n4 -- true");
    cluster.ok("node promote n4");
    assert_eq!(voters(&cluster), 5);
    traffic.goes_on();

    // The founder's file still names only itself.
    for index in [2, 0] {
        cluster.signal(index, Signal::TERM);
        assert_eq!(cluster.await_exit(index), Some(0));
        fs::remove_dir_all(cluster.path(&format!("n{index}/data"))).unwrap();
        traffic.goes_on();
        cluster.spawn(index);
        cluster.await_log(index, &format!("must not vote; to bring it back: quorun node replace n{index}"));
        cluster.ok(&format!("node replace n{index}"));
        assert_eq!(voters(&cluster), 5);
    }

    let leader = cluster.leader();
    cluster.ok(&format!("node remove n{leader} --yes"));
    assert_eq!((cluster.await_exit(leader), voters(&cluster)), (Some(0), 4));
    for index in (0..5).filter(|index| *index != leader) {
        cluster.signal(index, Signal::TERM);
        assert_eq!(cluster.await_exit(index), Some(0));
        traffic.goes_on();
        cluster.spawn(index);
        cluster.await_healthy();
    }
    traffic.stop();
    assert_eq!(traffic.check(&cluster, false).0, traffic.acknowledged());
    cluster.verify();
    let log = cluster.ok("log system --last 1000");
    assert!(
        ["election", "node.joined", "node.removed", "node.stopping", "take-over"].iter().all(|what| log.contains(what)),
        "{log}"
    );
}

#[tokio::test]
async fn a_connection_learns_of_nodes_that_came_after_it() {
    let mut cluster = Cluster::start(1);
    let quorun = cluster.connect().await;
    (1..3).for_each(|index| add(&mut cluster, index, ""));
    cluster.await_healthy();
    // It asks for the addresses once a second.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    quorun.send("f", &1).queue("Q").await.unwrap();
    cluster.kill(0);
    quorun.send("f", &2).queue("Q").await.unwrap();
}

#[test]
fn a_node_that_drains_or_stops_finishes_its_run_and_takes_no_other() {
    let mut cluster = Cluster::start(3);
    let leader = cluster.leader();
    let wait = "sh -c 'until [ -e go ]; do sleep 0.05; done; rm go'";
    let run = cluster.json(&format!("job submit --node n{leader} -- {wait}"))["id"].take();
    cluster.await_run(&run, "ACTIVE");
    cluster.fails(&format!("node drain n{leader} --timeout 500ms"), 1, "not yet drained");
    let next = cluster.json(&format!("job submit --node n{leader} -- {wait}"))["id"].take();
    assert!(cluster.ok(&format!("run why {next}")).contains("is draining"));
    cluster.write("go", "");
    cluster.ok(&format!("node drain n{leader}"));
    assert_ne!(cluster.leader(), leader);
    cluster.await_run(&run, "FINISHED");

    cluster.ok(&format!("node drain n{leader} --undo"));
    cluster.await_run(&next, "ACTIVE");
    cluster.signal(leader, Signal::TERM);
    eventually("it stops", || cluster.json("cluster status")["nodes"][leader]["pending"] == "stopping");
    cluster.fails("cluster status --wait 1s", 1, &format!("n{leader}"));
    cluster.write("go", "");
    assert_eq!(cluster.await_exit(leader), Some(0));
    cluster.await_run(&next, "FINISHED");
    eventually("it is missed", || cluster.ok("log system").contains(&format!("n{leader} is out of contact")));
    cluster.fails(&format!("node remove n{} --yes", (leader + 1) % 3), 1, "no majority");
}

#[test]
fn a_wrong_data_folder_is_refused_and_a_moved_one_waits_to_be_replaced() {
    let (mut cluster, mut other) = (Cluster::start(3), Cluster::start(1));
    other.kill(0);
    cluster.kill(2);
    let serve = |cluster: &Cluster, node, data| {
        let mut command = cluster.command(&format!("serve --config {node}/quorun.toml"));
        command.env("QUORUN_DATA", data).env("QUORUN_LISTEN", cluster.address(9));
        command
    };
    assert_fails(&mut serve(&cluster, "n2", other.path("n0/data")), 1, "holds the data of cluster");
    assert_fails(&mut serve(&cluster, "n1", cluster.path("n2/data")), 1, "that of node n2, not of n1");
    assert_fails(&mut serve(&cluster, "n1", cluster.path("n1/data")), 1, "another node is using it");
    fs::remove_dir_all(other.path("n0/data/log")).unwrap();
    other.fails("serve --config n0/quorun.toml", 1, "its log is gone");

    cluster.write("n2/quorun.toml", cluster.read("n2/quorun.toml").replace(&cluster.address(2), &cluster.address(7)));
    cluster.spawn(2);
    cluster.await_log(2, &format!("quorun node replace n2 --address {}", cluster.address(7)));
    eventually("it is missed", || cluster.ok("log system").contains("node.lost"));
    cluster.ok(&format!("node replace n2 --address {}", cluster.address(7)));
    cluster.verify();
}

#[test]
fn nodes_with_only_a_list_and_a_secret_form_one_cluster_over_tls() {
    let mut cluster = Cluster::init(3, "");
    cluster.write("secret", "a secret of more than thirty-two characters\r\n");
    let nodes = (0..3).map(|index| format!("n{index}={}", cluster.address(index))).collect::<Vec<_>>().join(", ");
    let with_variables = |cluster: &Cluster, line, index: usize| {
        let mut command = cluster.command(line);
        command.envs([("QUORUN_NODES", &*nodes), ("QUORUN_PEER_SECRET_FILE", "secret"), ("QUORUN_TLS_ALWAYS", "true")]);
        command
            .env("QUORUN_NAME", format!("n{index}"))
            .env("QUORUN_DATA", format!("volume{index}"))
            .env("QUORUN_DIALOG", "7");
        command
    };
    assert_fails(with_variables(&cluster, "serve", 0).env("QUORUN_DIALOG", "many"), 1, "invalid value 'many'");
    cluster.write("admin.toml", with_variables(&cluster, "node profile", 1).output().unwrap().stdout);
    (0..2).for_each(|index| cluster.spawn_with(index, with_variables(&cluster, "serve", index)));
    cluster.await_log(0, "n2 does not answer");
    // A node that belongs to no cluster answers no request, not even with what it knows.
    cluster.fails("cluster status --wait 100ms", 3, "a new cluster begins once all its nodes run");
    cluster.spawn_with(2, with_variables(&cluster, "serve", 2));
    cluster.await_healthy();
    assert_eq!(cluster.json("cluster status")["nodes"][2]["dialog"], json!({ "busy": 0, "total": 7 }));
    cluster.ok("send f --queue Q");

    (0..3).for_each(|index| cluster.kill(index));
    (0..3).for_each(|index| cluster.spawn_with(index, with_variables(&cluster, "serve", index)));
    cluster.verify();
    assert_eq!(cluster.json("queue show Q")["depth"], 1);
}
