//! The cluster as processes, each on a host with a network address, a disk and a clock of its own.

mod disk;
mod faults;
mod network;
mod process;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::ValueEnum;
use disk::Disk;
use itertools::Itertools;
use network::{Host, Network};
use process::Process;
pub use process::Workers;

use crate::Options;
use crate::history::{Event, Recorder};
use crate::nemesis::{Fault, Scene, Site};
use crate::shell::{self, Quorun};

const DIALOG: usize = 6;
const BACKGROUND: usize = 2;
const RESERVE: u64 = 96 << 20;
/// The only node of the second cluster.
const FAR: &str = "far";

struct Node {
    host: Host,
    disk: Disk,
    process: Process,
    /// One node is a spare, for changes of membership.
    is_member: bool,
}

pub struct Hosts {
    quorun: Quorun,
    recorder: Recorder,
    network: Arc<Network>,
    nodes: BTreeMap<String, Node>,
    workers: Workers,
    plant: String,
    faketime: PathBuf,
    /// Only one clock is wrong at a time, since the cluster goes by their median.
    wrong_clock: Option<String>,
}

impl Hosts {
    pub fn start(options: &Options, quorun: &Quorun, recorder: Recorder) -> Result<Self> {
        let names: Vec<_> =
            (1..=options.nodes + 1).map(|number| format!("n{number}")).chain([FAR.to_owned()]).collect();
        // In the harness's own namespace, so the memory is given back however it ends.
        shell::line("mount -t tmpfs none /mnt")?;
        let worker_hosts = [("main", names.len() + 1), ("main", names.len() + 2), (FAR, names.len())];
        let (network, mut nodes) = (Network::new(names.len() + 3)?, BTreeMap::new());
        for (name, host) in names.into_iter().zip(1..) {
            let (disk, is_member) = (Disk::new(PathBuf::from("/mnt").join(&name))?, host != options.nodes + 1);
            nodes.insert(name, Node { host, disk, process: Process::default(), is_member });
        }
        let faketime =
            PathBuf::from(format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH));
        anyhow::ensure!(faketime.exists(), "install libfaketime");
        let mut hosts = Self {
            quorun: quorun.clone(),
            workers: Workers::new(
                quorun,
                recorder.clone(),
                worker_hosts.map(|(cluster, host)| (cluster, Some(host))).into(),
            ),
            recorder,
            network,
            nodes,
            plant: options.plant.clone().unwrap_or_default(),
            faketime,
            wrong_clock: None,
        };
        hosts.recorder.record(&Event::Capacity { dialog: DIALOG, background: BACKGROUND, nodes: options.nodes + 1 });
        hosts.name_hosts()?;
        for (cluster, node) in [("main", "n1"), (FAR, FAR)] {
            hosts.set_clock(node, 0)?;
            let mut profile: quorun_sdk::Profile =
                toml::from_str(&shell::run(&mut hosts.command(node, "node profile"))?)?;
            profile.addresses = hosts
                .nodes
                .keys()
                .filter(|name| (*name == FAR) == (node == FAR))
                .map(|name| format!("{name}:7400"))
                .collect();
            fs::write(quorun.profile_file(cluster), toml::to_string(&profile)?)?;
        }
        hosts.nodes.keys().try_for_each(|name| hosts.set_clock(name, 0))?;
        hosts.heal()?;
        ["main", FAR]
            .iter()
            .try_for_each(|cluster| shell::run(&mut quorun.command(cluster, "cluster status --wait 60s")).map(drop))?;
        Ok(hosts)
    }

    fn name_hosts(&self) -> Result<()> {
        self.quorun.name_hosts(self.nodes.iter().map(|(name, node)| (self.network.address(node.host), name.clone())))
    }

    fn members(&self) -> Vec<String> {
        self.nodes.iter().filter(|(name, node)| node.is_member && *name != FAR).map(|(name, _)| name.clone()).collect()
    }

    fn node(&mut self, name: &str) -> &mut Node {
        self.nodes.get_mut(name).expect("the cluster names only the harness's nodes")
    }

    fn clock_file(&self, name: &str) -> PathBuf {
        PathBuf::from(format!("/mnt/{name}.clock"))
    }

    fn set_clock(&self, name: &str, seconds: i64) -> Result<()> {
        let new = self.clock_file("new");
        Ok(fs::write(&new, format!("{seconds:+}\n")).and_then(|()| fs::rename(new, self.clock_file(name)))?)
    }

    fn command(&self, name: &str, line: &str) -> Command {
        let peers = if name == FAR { Vec::new() } else { self.members() };
        let nodes =
            peers.iter().map(String::as_str).chain([name]).unique().map(|name| format!("{name}={name}:7400")).join(",");
        let mut command = process::on_host(Some(self.nodes[name].host), &self.quorun.program);
        command.args(line.split_whitespace()).env("QUORUN_DATA", self.nodes[name].disk.data()).envs([
            ("QUORUN_NAME", name.to_owned()),
            ("QUORUN_NODES", nodes),
            ("QUORUN_PEER_SECRET", format!("{:-<32}", name == FAR)),
            ("QUORUN_DIALOG", DIALOG.to_string()),
            ("QUORUN_BACKGROUND", BACKGROUND.to_string()),
            ("QUORUN_DISK_RESERVE", RESERVE.to_string()),
            // So that the log is purged, and snapshots are needed, every few seconds.
            ("QUORUN_SNAPSHOT_BYTES", "400000".to_owned()),
        ]);
        command
    }

    fn serve(&mut self, name: &str, crash_point: &str) -> Result<()> {
        let mut command = self.command(name, "serve");
        command.env("QUORUN_FAULTS", format!("{},{crash_point}", self.plant)).env("LD_PRELOAD", &self.faketime);
        command.env("FAKETIME_TIMESTAMP_FILE", self.clock_file(name)).envs([
            ("FAKETIME_CACHE_DURATION", "1"),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
            ("FAKETIME_FORCE_MONOTONIC_FIX", "0"),
            ("FAKETIME_DISABLE_SHM", "1"),
        ]);
        let log = self.log_file(name);
        self.node(name).process.start(&mut command, &log)
    }

    fn log_file(&self, name: &str) -> PathBuf {
        self.quorun.folder.join(format!("{name}.log"))
    }

    fn kill(&mut self, name: &str) -> Result<()> {
        let memory = self.node(name).process.peak_memory();
        self.recorder.record(&Event::Memory(memory));
        self.node(name).process.kill().with_context(|| format!("node {name}"))
    }
}

impl Site for Hosts {
    fn faults(&self) -> Vec<Fault> {
        Fault::value_variants().to_vec()
    }

    fn step(&self) -> Vec<String> {
        let own = std::env::current_exe().unwrap_or_default();
        vec![own.display().to_string(), "step".to_owned(), self.quorun.folder.display().to_string()]
    }

    fn inflict(&mut self, fault: Fault, scene: &mut Scene) -> Result<()> {
        faults::inflict(self, fault, scene)
    }

    fn heal(&mut self) -> Result<()> {
        self.network.heal();
        if let Some(name) = self.wrong_clock.take() {
            self.set_clock(&name, 0)?;
        }
        for name in self.nodes.keys().cloned().collect_vec() {
            let (log, node) = (self.log_file(&name), self.node(&name));
            node.process.thaw().with_context(|| format!("node {name}"))?;
            if node.disk.has_failed() {
                node.process.await_failure(&log).with_context(|| format!("node {name}, whose disk has failed"))?;
            }
            node.disk.mend()?;
            let memory = node.process.peak_memory();
            if node.is_member && !node.process.is_started() {
                self.serve(&name, "")?;
            }
            self.recorder.record(&Event::Memory(memory));
        }
        self.workers.heal()
    }
}
