//! A new cluster begins from a backup, or from the last node of an old one.

use std::fs;

use crate::cluster::{Cluster, eventually};
use crate::traffic::Traffic;

#[test]
fn a_backup_under_load_restores_all_that_was_acknowledged_and_a_damaged_one_nothing() {
    let (old, new) = (Cluster::start(3), Cluster::init(3, ""));
    old.ok("job create nightly --cron '0 2 * * *' -- true");
    let mut traffic = Traffic::produce(&old);
    (0..10).for_each(|_| traffic.goes_on());
    let before = traffic.acknowledged();
    old.ok(&format!("backup create {}", new.path("whole").display()));
    traffic.goes_on();
    traffic.stop();

    let mut bytes = fs::read(new.path("whole/quorun.backup")).unwrap();
    new.write("short/quorun.backup", &bytes[..bytes.len() - 40]);
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    new.write("damaged/quorun.backup", bytes);
    new.fails("backup restore whole --config n2/quorun.toml", 1, "restore only on n0");
    new.fails("backup restore short --config n0/quorun.toml", 1, "cut short");
    new.fails("backup check damaged", 1, "damaged");
    new.fails("backup restore damaged --config n0/quorun.toml", 1, "cannot restore from damaged");
    new.ok("backup restore whole --config n0/quorun.toml");
    new.fails("backup restore whole --config n0/quorun.toml", 1, "in use already");

    let new = new.started();
    traffic.consume(&new);
    assert!(new.ok("cluster status").contains("quorun cluster resume"));
    eventually("the queue says why it waits", || new.ok("queue why T0").contains("is stopped"));
    new.ok("cluster resume");
    let (ran, lowest_fence) = traffic.check(&new, false);
    assert!(ran >= before && lowest_fence > 1_000_000_000_000_000, "{ran} of {before}, from fence {lowest_fence}");
    assert_eq!(new.json("job show nightly")["released"], true);
    new.verify();
}

#[test]
fn the_last_node_begins_a_new_cluster_with_all_that_its_log_holds() {
    let (mut old, new) = (Cluster::start(3), Cluster::init(1, ""));
    let mut traffic = Traffic::produce(&old);
    traffic.goes_on();
    traffic.stop();
    let survivor = old.leader();
    let recover =
        format!("backup recover {} --config n0/quorun.toml", old.path(&format!("n{survivor}/data")).display());
    new.fails(&recover, 1, "another node is using it");
    (0..3).for_each(|index| old.kill(index));
    new.ok(&recover);

    let new = new.started();
    traffic.consume(&new);
    new.ok("cluster resume");
    assert_eq!(traffic.check(&new, false).0, traffic.acknowledged());
}
