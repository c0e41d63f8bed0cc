//! How each fault is made on the hosts, and what the cluster must do about it.

use std::sync::atomic::Ordering;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::network::{CUT, Host, Link};
use super::{FAR, Hosts, RESERVE};
use crate::nemesis::{Fault, Scene, Site, goes_on};
use crate::shell::{self, until};

const YEAR: i64 = 365 * 86_400;
const PATIENCE: Duration = Duration::from_secs(90);

pub fn inflict(hosts: &mut Hosts, fault: Fault, scene: &mut Scene) -> Result<()> {
    let (network, victim) = (hosts.network.clone(), &scene.victim.clone());
    let (own, all, worker) = ([hosts.nodes[victim].host], network.all(), scene.chance.usize(..2));
    let mut others: Vec<Host> =
        hosts.members().iter().filter(|name| *name != victim).map(|name| hosts.nodes[name].host).collect();
    scene.chance.shuffle(&mut others);
    let side = [&own, &others[..others.len() / 2 - 1]].concat();
    match fault {
        Fault::Kill => hosts.kill(victim)?,
        Fault::Freeze => hosts.node(victim).process.freeze()?,
        Fault::Isolate => isolate(hosts, scene, &others)?,
        Fault::Split => {
            network.set_both_ways(&side, &all.iter().copied().filter(|host| !side.contains(host)).collect_vec(), CUT)
        }
        Fault::Deaf => network.set(&all, &own, CUT),
        Fault::Mute => network.set(&own, &all, CUT),
        Fault::Bridge => network.set_both_ways(&side, &others[others.len() / 2..], CUT),
        Fault::Loss => {
            network.set_both_ways(&own, &all, Link { loss: 0.02 + scene.chance.f32() * 0.15, ..Link::default() })
        }
        Fault::Delay => network.set_both_ways(
            &own,
            &all,
            Link { delay: Duration::from_millis(scene.chance.u64(5..120)), ..Link::default() },
        ),
        Fault::ClockSkew | Fault::ClockStep => {
            let most = if fault == Fault::ClockStep { YEAR } else { scene.chance.i64(1..60) };
            let name = hosts.wrong_clock.get_or_insert(victim.clone()).clone();
            hosts.set_clock(&name, if scene.chance.u8(..3) > 0 { most } else { -most })?;
            if fault == Fault::ClockStep && name != scene.leader {
                sleep(Duration::from_millis(1200));
                hosts.kill(&scene.leader)?;
            }
        }
        Fault::PowerLoss => lose_power(hosts, std::slice::from_ref(victim))?,
        Fault::SyncError => {
            hosts.node(victim).process.excuse();
            hosts.node(victim).disk.fail()?;
        }
        Fault::NewAddress => network.renumber(own[0]).and_then(|()| hosts.name_hosts())?,
        Fault::KillWorker => hosts.workers.kill(worker)?,
        Fault::FreezeWorker => hosts.workers.all[worker].2.freeze()?,
        Fault::CutWorker => network.set_both_ways(hosts.workers.all[worker].1.as_slice(), &all, CUT),
        Fault::FarCluster if scene.chance.bool() => lose_power(hosts, &[FAR.to_owned()])?,
        Fault::FarCluster => network.set(&[hosts.nodes[FAR].host], &all, CUT),
        Fault::Blackout => lose_power(hosts, &hosts.members()).and_then(|()| hosts.heal())?,
        Fault::FullDisk => fill_disk(hosts, scene)?,
        Fault::DamagedFile => damage(hosts, scene)?,
        Fault::CrashInSnapshot => {
            fall_behind(hosts, victim)?;
            crash_at(
                hosts,
                victim,
                ["snapshot-chunk", "snapshot-received", "snapshot-adopted", "snapshot-installed"]
                    [scene.chance.usize(..4)],
            )?;
        }
        Fault::CrashInPurge => {
            hosts.kill(victim)?;
            crash_at(hosts, victim, ["state-flushed", "before-purge", "after-purge"][scene.chance.usize(..3)])?;
        }
        Fault::Membership => change_members(hosts, scene)?,
        Fault::Flood => flood(hosts)?,
        Fault::LongSnapshot => send_long_snapshot(hosts, victim, &others)?,
    }
    Ok(())
}

/// A node that has been cut off must not come back with a higher term, which would unseat the leader.
fn isolate(hosts: &mut Hosts, scene: &Scene, others: &[Host]) -> Result<()> {
    hosts.network.set_both_ways(&[hosts.nodes[&scene.victim].host], others, CUT);
    let term = || hosts.quorun.status_at(&scene.victim).ok().map(|status| status.term);
    // Each takes a second, which is longer than an election timeout.
    let (first, last) = (term(), term().and(term()));
    ensure!(
        first.zip(last).is_none_or(|(first, last)| first == last),
        "the node that is cut off went from term {first:?} to {last:?}"
    );
    Ok(())
}

/// All are frozen first, so that it happens to them at the same instant.
fn lose_power(hosts: &mut Hosts, names: &[String]) -> Result<()> {
    names.iter().try_for_each(|name| hosts.node(name).process.freeze())?;
    names.iter().try_for_each(|name| hosts.node(name).disk.fail())?;
    names.iter().try_for_each(|name| hosts.kill(name))
}

/// New units are refused, the backlog drains, and no restart is needed.
fn fill_disk(hosts: &mut Hosts, scene: &Scene) -> Result<()> {
    let refused = || scene.progress.refused_as_full.load(Ordering::Relaxed);
    let before = refused();
    hosts.node(&scene.victim).disk.fill(RESERVE / 2)?;
    until("sends are refused", PATIENCE, || Ok(refused() > before))?;
    hosts.quorun.run("queue wait Q* --timeout 90s")?;
    hosts.heal()
}

/// The node says so and stops, unless the damage is to nothing that it reads. It can then be replaced.
fn damage(hosts: &mut Hosts, scene: &mut Scene) -> Result<()> {
    let (victim, log) = (&scene.victim.clone(), hosts.log_file(&scene.victim));
    hosts.kill(victim)?;
    let what = hosts.node(victim).disk.damage(scene.chance)?;
    hosts.serve(victim, "")?;
    hosts.node(victim).process.excuse();
    let quorun = hosts.quorun.clone();
    until(&format!("{victim} stops or agrees with the others, after it {what}"), PATIENCE, || {
        Ok(hosts.node(victim).process.has_ended()?.is_some() || quorun.run("cluster verify").is_ok())
    })?;
    let has_stopped = hosts.node(victim).process.has_ended()?.is_some();
    println!("  {what}: {}", if has_stopped { "it stopped" } else { "it agrees with the others" });
    if has_stopped {
        hosts.node(victim).process.await_failure(&log).context(what)?;
    }
    goes_on(scene.progress)?;
    hosts.kill(victim)?;
    hosts.node(victim).disk.wipe()?;
    hosts.serve(victim, "")?;
    quorun.run(&format!("node replace {victim} --timeout 90s")).map(drop)
}

/// Kills a node, and waits until the others no longer have the entries that it lacks.
fn fall_behind(hosts: &mut Hosts, victim: &str) -> Result<()> {
    hosts.kill(victim)?;
    for _ in 0..4 {
        add_ballast(hosts, 1, 500_000)?;
        sleep(Duration::from_millis(600));
    }
    hosts.quorun.run("queue delete BALLAST --yes").map(drop)
}

fn add_ballast(hosts: &Hosts, units: usize, bytes: usize) -> Result<()> {
    let unit = |_| {
        format!(
            r#"{{"function": "ballast", "queues": ["BALLAST"], "data": "{}"}}"#,
            std::iter::repeat_with(fastrand::alphanumeric).take(bytes).collect::<String>()
        )
    };
    std::fs::write("/mnt/ballast", (0..units).map(unit).join("\n"))?;
    hosts.quorun.run("send --file /mnt/ballast").map(drop)
}

/// All are taken, and there is no election.
fn flood(hosts: &Hosts) -> Result<()> {
    let term = hosts.quorun.status()?.term;
    add_ballast(hosts, 1, quorun_api::limits::UNIT_BYTES.most - 2)?;
    let quorun = &hosts.quorun;
    std::thread::scope(|scope| {
        let senders = (0..10).map(|_| scope.spawn(|| quorun.run("send --file /mnt/ballast"))).collect_vec();
        senders.into_iter().try_for_each(|sender| sender.join().ok().context("a sender")?.map(drop))
    })?;
    quorun.run("queue activate BALLAST")?;
    quorun.run("queue wait BALLAST --timeout 90s")?;
    ensure!(quorun.status()?.term == term, "there was an election");
    Ok(())
}

/// It also loses what it has not synced, and must start with the old state or the new.
fn crash_at(hosts: &mut Hosts, victim: &str, point: &str) -> Result<()> {
    let log = hosts.log_file(victim);
    hosts.serve(victim, point)?;
    hosts.node(victim).process.await_end().with_context(|| format!("{victim} does not come to {point}"))?;
    let said = hosts.node(victim).process.has_logged(&log)?;
    ensure!(said.contains(&format!("crash point {point}")), "{victim} has ended before {point}: {said}");
    hosts.node(victim).disk.fail()?;
    hosts.heal()?;
    hosts.quorun.run("cluster status --wait 90s")?;
    hosts.quorun.run("cluster verify").map(drop)
}

fn change_members(hosts: &mut Hosts, scene: &mut Scene) -> Result<()> {
    let spare =
        hosts.nodes.iter().find(|(_, node)| !node.is_member).map(|(name, _)| name.clone()).context("no spare")?;
    let (quorun, victim) = (hosts.quorun.clone(), &scene.victim.clone());
    hosts.node(&spare).is_member = true;
    hosts.serve(&spare, "")?;
    quorun.run(&format!("node add {spare}={spare}:7400"))?;
    sleep(Duration::from_millis(scene.chance.u64(..700)));
    hosts.kill(&scene.leader)?;
    hosts.heal()?;
    quorun.run("cluster status --wait 90s")?;

    hosts.node(victim).process.excuse();
    let (mut remove, leader) =
        (quorun.command("main", &format!("node remove {victim} --yes --timeout 90s")), quorun.status()?.leader);
    let removal = std::thread::spawn(move || shell::run(&mut remove));
    if let Some(leader) = leader.filter(|leader| &**leader != victim) {
        sleep(Duration::from_millis(scene.chance.u64(200..900)));
        hosts.kill(&leader)?;
        hosts.serve(&leader, "")?;
    }
    removal.join().ok().context("the removal")??;
    let status = hosts.node(victim).process.await_end().context("the removed node")?;
    ensure!(status.is_some_and(|status| status.success()), "the removed node has ended with {status:?}");
    hosts.node(victim).is_member = false;
    hosts.node(victim).disk.wipe()
}

/// Over a slow link, while writes go on. It must not need one snapshot after another.
fn send_long_snapshot(hosts: &mut Hosts, victim: &str, others: &[Host]) -> Result<()> {
    hosts.kill(victim)?;
    add_ballast(hosts, 200, 1_000_000)?;
    hosts.network.set_both_ways(
        &[hosts.nodes[victim].host],
        others,
        Link { delay: Duration::from_millis(250), ..Link::default() },
    );
    hosts.serve(victim, "")?;
    let (start, log) = (Instant::now(), hosts.log_file(victim));
    let installed = |hosts: &Hosts| {
        anyhow::Ok(hosts.nodes[victim].process.has_logged(&log)?.matches("installed a snapshot").count())
    };
    until("the snapshot is installed", Duration::from_secs(900), || Ok(installed(hosts)? > 0))?;
    println!("  the snapshot took {:.0?}", start.elapsed());
    hosts.network.heal();
    hosts.quorun.run("cluster status --wait 90s")?;
    ensure!(installed(hosts)? == 1, "it took {} snapshots", installed(hosts)?);
    hosts.quorun.run("queue delete BALLAST --yes").map(drop)
}
