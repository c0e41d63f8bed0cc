//! The warden: one small process beside each node, and the parent of all its children.
//!
//! It kills them when the node is gone, even by `kill -9`, and when their lease lapses, even if the node is frozen.
//! Each child adopts its own orphans. So whatever process falls to the warden is left over from a child that has
//! ended, and is killed too.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;

use quorun_api::Fence;
use quorun_machine::Exit;
use rustix::process::{self, Pid, Signal, WaitOptions};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use super::channel::{Channel, Notice, Order};
use super::{Launch, survivors};
use crate::lease::uptime;

struct Child {
    fence: Fence,
    lost_after: Duration,
    kill_at: Option<Duration>,
    killed: bool,
    lapsed: bool,
    /// It has ended, and the rest of its group still has its grace.
    exit: Option<Exit>,
}

#[derive(Default)]
struct Children {
    running: HashMap<Pid, Child>,
    lease_start: Duration,
    mark: String,
    /// Told only once their descendants are gone too.
    ended: Vec<Notice>,
    outbox: VecDeque<Notice>,
}

/// Its stdin is the socket to the node. It must run on the main thread of a process that has no other children.
pub async fn run(lock: &Path) -> io::Result<()> {
    let channel = Channel::new(io::stdin().as_fd().try_clone_to_owned()?)?;
    let held = File::options().create(true).append(true).open(lock)?;
    held.lock()?;
    survivors::kill(lock).await?;
    let mark = survivors::new_mark(lock)?;
    process::set_child_subreaper(Some(process::getpid()))?;
    let (mut deaths, mut terminate) = (signal(SignalKind::child())?, signal(SignalKind::terminate())?);
    let (mut children, mut buffer) =
        (Children { outbox: [Notice::Ready].into(), mark, ..Children::default() }, Vec::new());

    loop {
        let next_kill = children.enforce_deadlines().map(|at| at.saturating_sub(uptime()));
        let notice = children.outbox.front();
        tokio::select! {
            order = channel.receive(&mut buffer) => match order {
                Ok((order, files)) => children.obey(order, files),
                Err(_) => break,
            },
            Ok(()) = channel.send(&notice, &[]), if notice.is_some() => drop(children.outbox.pop_front()),
            _ = deaths.recv() => { children.reap()?; }
            () = sleep(next_kill.unwrap_or_default()), if next_kill.is_some() => {}
            _ = terminate.recv() => break,
        }
    }

    children.running.drain().for_each(|(pid, _)| _ = process::kill_process_group(pid, Signal::KILL));
    while children.reap()? > 0 {
        deaths.recv().await;
    }
    Ok(())
}

impl Children {
    fn obey(&mut self, order: Order, files: Vec<OwnedFd>) {
        match order {
            Order::Lease(start) => self.lease_start = start,
            Order::Pause(fence) => {
                let pid = self.signal(fence, Signal::STOP).map(|pid| pid.as_raw_nonzero().get().unsigned_abs());
                self.outbox.push_back(Notice::Paused(fence, pid));
            }
            Order::Resume(fence) => _ = self.signal(fence, Signal::CONT),
            Order::Stop { fence, grace } => {
                // CONT, since a stopped process would not act on TERM.
                self.signal(fence, Signal::TERM);
                let Some(child) = self.signal(fence, Signal::CONT).and_then(|pid| self.running.get_mut(&pid)) else {
                    return;
                };
                child.kill_at = child.kill_at.into_iter().chain([uptime() + grace]).min();
            }
            Order::Spawn(launch) if uptime() >= self.lease_start.saturating_add(launch.lost_after) => {
                self.outbox.push_back(Notice::Ended(launch.fence, Exit::Lost));
            }
            Order::Spawn(launch) => match spawn(&launch, &self.mark, files) {
                Ok(pid) => {
                    let Launch { fence, lost_after, .. } = launch;
                    self.running.insert(
                        pid,
                        Child { fence, lost_after, kill_at: None, killed: false, lapsed: false, exit: None },
                    );
                }
                Err(error) => self.outbox.push_back(Notice::Ended(launch.fence, Exit::Failed(launch.failure(&error)))),
            },
        }
    }

    /// Signals a child's process group. Returns the child, if it is running.
    fn signal(&self, fence: Fence, signal: Signal) -> Option<Pid> {
        let (pid, _) = self.running.iter().find(|(_, child)| child.fence == fence)?;
        process::kill_process_group(*pid, signal).ok();
        Some(*pid)
    }

    /// Kills the children whose time is up, and returns when the next one's is.
    fn enforce_deadlines(&mut self) -> Option<Duration> {
        let (now, mut next) = (uptime(), None::<Duration>);
        for (pid, child) in self.running.iter_mut().filter(|(_, child)| !child.killed) {
            let lapse = self.lease_start.saturating_add(child.lost_after);
            let deadline = lapse.min(child.kill_at.unwrap_or(Duration::MAX));
            if deadline <= now {
                // It may have left its group.
                process::kill_process_group(*pid, Signal::KILL).and(process::kill_process(*pid, Signal::KILL)).ok();
                (child.killed, child.lapsed) = (true, lapse <= now);
            } else {
                next = Some(next.map_or(deadline, |next| next.min(deadline)));
            }
        }
        next
    }

    /// Collects the dead, and kills what they left behind. Returns how many of those are still dying.
    fn reap(&mut self) -> io::Result<usize> {
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            let Some(child) = self.running.get_mut(&pid) else { continue };
            child.exit = Some(match (status.exit_status(), status.terminating_signal()) {
                (Some(code), _) => Exit::Code(code),
                (None, signal) => signal.filter(|_| !child.lapsed).map_or(Exit::Lost, Exit::Signal),
            });
        }
        // A shell ends at TERM, while the program that it runs may still be tidying up.
        let has_grace = |group, child: &Child| {
            child.kill_at.is_some() && !child.killed && process::test_kill_process_group(group).is_ok()
        };
        let gone = self.running.extract_if(|pid, child| child.exit.is_some() && !has_grace(*pid, child));
        self.ended.extend(gone.filter_map(|(_, child)| Some(Notice::Ended(child.fence, child.exit?))));
        let is_spared = |pid| {
            process::getpgid(Some(pid))
                .is_ok_and(|group| self.running.get(&group).is_some_and(|child| child.exit.is_some()))
        };
        let children = fs::read_to_string("/proc/thread-self/children")?;
        let children = children.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?));
        let strays = children.filter(|pid| !self.running.contains_key(pid) && !is_spared(*pid));
        let dying = strays.filter(|pid| process::kill_process(*pid, Signal::KILL).is_ok()).count();
        if dying == 0 {
            self.outbox.extend(self.ended.drain(..));
        }
        Ok(dying)
    }
}

#[allow(unsafe_code)]
fn spawn(launch: &Launch, mark: &str, files: Vec<OwnedFd>) -> io::Result<Pid> {
    let [stdin, stdout, stderr] = files.try_into().map_err(|_| io::Error::other("too many open files"))?;
    let mut command = launch.command();
    command.env(survivors::VARIABLE, mark).stdin(stdin).stdout(stdout).stderr(stderr);
    // SAFETY: between fork and exec, this makes only system calls, and takes no lock and no memory.
    unsafe {
        command.pre_exec(|| {
            process::set_child_subreaper(Some(process::getpid()))?;
            Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
        })
    };
    command.spawn().map(|child| Pid::from_child(&child))
}
