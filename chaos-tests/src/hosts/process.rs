//! A process that is killed, frozen and started again, and the workers, which are such.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::network::Host;
use crate::history::{During, Event, Moment, Recorder, now};
use crate::shell::{Quorun, until};

pub fn on_host(host: Option<Host>, program: &Path) -> Command {
    let Some(host) = host else { return Command::new(program) };
    let mut command = Command::new("nsenter");
    command.arg(format!("--net=/run/netns/host{host}")).arg(program);
    command
}

#[derive(Default)]
pub struct Process {
    child: Option<Child>,
    /// How long its log was when it started.
    logged: usize,
    pub frozen: Option<Moment>,
    may_end: bool,
}

impl Process {
    pub fn start(&mut self, command: &mut Command, log: &Path) -> Result<()> {
        let log = File::options().create(true).append(true).open(log)?;
        let logged = log.metadata()?.len() as usize;
        *self = Self { child: Some(command.stdin(Stdio::null()).stderr(log).spawn()?), logged, ..Self::default() };
        Ok(())
    }

    pub fn is_started(&self) -> bool {
        self.child.is_some()
    }

    /// It is not a fault if it ends by itself from now on.
    pub fn excuse(&mut self) {
        self.may_end = true;
    }

    pub fn has_ended(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.as_mut().map(Child::try_wait).transpose()?.flatten())
    }

    fn signal(&mut self, signal: Signal) -> Result<()> {
        match self.has_ended()? {
            Some(status) => ensure!(self.may_end, "it has ended by itself, with {status}"),
            None => self.child.iter().try_for_each(|child| kill_process(Pid::from_child(child), signal))?,
        }
        Ok(())
    }

    pub fn kill(&mut self) -> Result<()> {
        self.signal(Signal::KILL)?;
        self.frozen = None;
        self.child.take().map(|mut child| child.wait()).transpose()?;
        Ok(())
    }

    pub fn freeze(&mut self) -> Result<()> {
        self.frozen.get_or_insert(now());
        self.signal(Signal::STOP)
    }

    pub fn thaw(&mut self) -> Result<()> {
        self.frozen = None;
        self.signal(Signal::CONT)
    }

    /// Since its last start.
    pub fn has_logged(&self, log: &Path) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(log)?[self.logged..]).into_owned())
    }

    pub fn await_end(&mut self) -> Result<Option<ExitStatus>> {
        until("it has ended", Duration::from_secs(90), || Ok(self.child.is_none() || self.has_ended()?.is_some()))?;
        Ok(self.child.take().map(|mut child| child.wait()).transpose()?)
    }

    /// It must stop by itself, and say why.
    pub fn await_failure(&mut self, log: &Path) -> Result<()> {
        let Some(status) = self.await_end()? else { return Ok(()) };
        let said = self.has_logged(log)?;
        let is_clear = status.code() == Some(1) && said.to_lowercase().contains("error") && !said.contains("panicked");
        ensure!(is_clear, "it ended with {status}, and said: {said}");
        Ok(())
    }

    /// In MiB.
    pub fn peak_memory(&self) -> u64 {
        let status = self
            .child
            .as_ref()
            .and_then(|child| fs::read_to_string(format!("/proc/{}/status", child.id())).ok())
            .unwrap_or_default();
        status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok())
            .unwrap_or(0)
            / 1024
    }
}

pub struct Workers {
    quorun: Quorun,
    recorder: Recorder,
    /// Each with its cluster. The first two are the main one's.
    pub all: Vec<(&'static str, Option<Host>, Process)>,
}

impl Workers {
    pub fn new(quorun: &Quorun, recorder: Recorder, places: Vec<(&'static str, Option<Host>)>) -> Self {
        Self {
            quorun: quorun.clone(),
            recorder,
            all: places.into_iter().map(|(cluster, host)| (cluster, host, Process::default())).collect(),
        }
    }

    fn record_halt(&self, index: usize, from: Option<Moment>, to: Moment) {
        if let Some((child, from)) = self.all[index].2.child.as_ref().zip(from) {
            self.recorder.record(&Event::Halted(During { what: child.id(), from, to }));
        }
    }

    pub fn kill(&mut self, index: usize) -> Result<()> {
        self.record_halt(index, self.all[index].2.frozen, now());
        self.record_halt(index, Some(now()), Moment::MAX);
        self.all[index].2.kill().context("a worker")
    }

    pub fn heal(&mut self) -> Result<()> {
        for index in 0..self.all.len() {
            self.record_halt(index, self.all[index].2.frozen, now());
            let (cluster, host, process) = &mut self.all[index];
            process.thaw().context("a worker")?;
            if !process.is_started() {
                let mut command = on_host(*host, &std::env::current_exe()?);
                command.arg("worker").arg(&self.quorun.folder).env("QUORUN_PROFILE", self.quorun.profile_file(cluster));
                process.start(&mut command, &self.quorun.folder.join("workers.log"))?;
            }
        }
        Ok(())
    }
}
