//! The cluster as containers, from the Compose file that users get.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::history::{Event, Recorder};
use crate::hosts::Workers;
use crate::nemesis::{Fault, Scene, Site};
use crate::shell::{Quorun, line, run, until};

const NODES: [&str; 3] = ["q1", "q2", "q3"];

pub struct Containers {
    quorun: Quorun,
    image: String,
    project: String,
    workers: Workers,
    /// The docker commands that take the faults back, the last first.
    undo: Vec<String>,
}

impl Containers {
    pub fn start(image: &str, quorun: &Quorun) -> Result<Self> {
        let (recorder, project) =
            (Recorder::open(&quorun.folder, "harness")?, format!("quorun-chaos-{:08x}", fastrand::u32(..)));
        recorder.record(&Event::Capacity { dialog: 32, background: 4, nodes: NODES.len() });
        let workers = Workers::new(quorun, recorder, vec![("main", None), ("main", None)]);
        let mut site = Self { quorun: quorun.clone(), image: image.to_owned(), project, workers, undo: Vec::new() };
        site.compose("up --detach --no-build")?;
        std::fs::write(
            quorun.profile_file("main"),
            line(&format!("docker exec {} quorun node profile", site.container("q1")?))?,
        )?;
        site.heal()?;
        quorun.run("cluster status --wait 60s")?;
        for container in NODES.map(|node| site.container(node)) {
            let container = container?;
            ensure!(line(&format!("docker exec {container} id -u"))?.trim() != "0", "the node runs as root");
            let health = || line(&format!("docker inspect --format {{{{.State.Health.Status}}}} {container}"));
            until(
                "the container is healthy",
                std::time::Duration::from_secs(60),
                || Ok(health()?.trim() == "healthy"),
            )?;
        }
        Ok(site)
    }

    fn compose(&self, arguments: &str) -> Result<String> {
        let mut command = Command::new("docker-compose");
        if line("docker compose version").is_ok() {
            command = Command::new("docker");
            command.arg("compose");
        }
        command.args([
            "--file",
            concat!(env!("CARGO_MANIFEST_DIR"), "/../docker/compose.yml"),
            "--project-name",
            &self.project,
        ]);
        // Port 0 is any that is free.
        command
            .env("QUORUN_IMAGE", &self.image)
            .env("QUORUN_SECRET", self.project.repeat(2))
            .envs([("QUORUN_PORT", "0"), ("QUORUN_HTTP_PORT", "0")]);
        run(command.args(arguments.split_whitespace()))
    }

    fn container(&self, node: &str) -> Result<String> {
        let labels = format!(
            "--filter label=com.docker.compose.project={} --filter label=com.docker.compose.service={node}",
            self.project
        );
        Ok(line(&format!("docker ps --all --quiet {labels}"))?.trim().to_owned())
    }
}

impl Site for Containers {
    fn faults(&self) -> Vec<Fault> {
        vec![Fault::Kill, Fault::Freeze, Fault::Split, Fault::KillWorker, Fault::FreezeWorker, Fault::Blackout]
    }

    fn step(&self) -> Vec<String> {
        vec!["true".to_owned()]
    }

    fn inflict(&mut self, fault: Fault, scene: &mut Scene) -> Result<()> {
        let (victim, network) = (self.container(&scene.victim)?, format!("{}_default", self.project));
        let (make, undo) = match fault {
            Fault::KillWorker => return self.workers.kill(scene.chance.usize(..2)),
            Fault::FreezeWorker => return self.workers.all[scene.chance.usize(..2)].2.freeze(),
            // Only the volumes stay, and the addresses may change.
            Fault::Blackout => {
                return self.compose("up --detach --no-build --force-recreate --timeout 0").and_then(|_| self.heal());
            }
            _ if self.undo.iter().any(|undo| undo.ends_with(&victim)) => return Ok(()),
            Fault::Kill => ("kill".to_owned(), "start".to_owned()),
            Fault::Freeze => ("pause".to_owned(), "unpause".to_owned()),
            _ => {
                (format!("network disconnect {network}"), format!("network connect --alias {} {network}", scene.victim))
            }
        };
        line(&format!("docker {make} {victim}"))?;
        self.undo.push(format!("docker {undo} {victim}"));
        Ok(())
    }

    fn heal(&mut self) -> Result<()> {
        self.undo.drain(..).rev().try_for_each(|undo| line(&undo).map(drop))?;
        let address = |node: &str| {
            let format = "{{.RestartCount}},{{range.NetworkSettings.Networks}}{{.IPAddress}}{{end}}";
            let found = line(&format!("docker inspect --format {format} {}", self.container(node)?))?;
            Ok((
                found.trim().strip_prefix("0,").with_context(|| format!("{node} has ended by itself"))?.to_owned(),
                node.to_owned(),
            ))
        };
        self.quorun.name_hosts(NODES.into_iter().map(address).collect::<Result<Vec<_>>>()?)?;
        self.workers.heal()
    }
}

impl Drop for Containers {
    fn drop(&mut self) {
        std::fs::write(self.quorun.folder.join("containers.log"), self.compose("logs --no-color").unwrap_or_default())
            .ok();
        self.compose("down --volumes --timeout 0").ok();
    }
}
