//! Child processes, as the node sees them. The [`warden`] starts and ends them.

mod channel;
mod launch;
mod survivors;
pub mod warden;

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use channel::{Channel, Notice, Order};
pub use launch::{Launch, os_user};
use parking_lot::Mutex;
use quorun_api::Fence;
use quorun_machine::Exit;
use tokio::net::unix::pipe;
use tokio::sync::oneshot;

#[derive(Clone)]
pub struct Warden {
    channel: Arc<Channel>,
    children: Awaited<Exit>,
    pausing: Awaited<Option<u32>>,
}

type Awaited<T> = Arc<Mutex<HashMap<Fence, oneshot::Sender<T>>>>;

pub struct Child {
    pub stdin: pipe::Sender,
    pub stdout: pipe::Receiver,
    pub stderr: pipe::Receiver,
    pub ended: oneshot::Receiver<Exit>,
}

impl Warden {
    /// Starts the warden, and waits until the previous one and its children are gone. The future that comes with it
    /// must be polled, and ends if the warden does.
    pub async fn start(lock: &Path) -> Result<(Self, impl Future<Output = anyhow::Error> + use<>)> {
        let (ours, theirs) = Channel::pair()?;
        let mut command = tokio::process::Command::new(std::env::current_exe()?);
        // In a group of its own, it outlives a signal to the node's group, and cleans up after it.
        command.arg("warden").arg(lock).stdin(theirs).stdout(Stdio::null()).process_group(0);
        let mut process = command.spawn().context("cannot start the warden")?;
        drop(command);

        let (warden, mut buffer) = (
            Self { channel: Arc::new(Channel::new(ours)?), children: Arc::default(), pausing: Arc::default() },
            Vec::new(),
        );
        warden.channel.receive::<Notice>(&mut buffer).await.context("the warden did not start")?;
        let Self { channel, children, pausing } = warden.clone();
        let lock = lock.to_owned();
        let watch = async move {
            while let Ok((notice, _)) = channel.receive(&mut buffer).await {
                match notice {
                    Notice::Ended(fence, exit) => drop(children.lock().remove(&fence).map(|child| child.send(exit))),
                    Notice::Paused(fence, pid) => drop(pausing.lock().remove(&fence).map(|asker| asker.send(pid))),
                    Notice::Ready => {}
                }
            }
            if let Err(error) = survivors::kill(&lock).await {
                tracing::warn!("cannot look for the warden's processes: {error}");
            }
            anyhow!("the warden has ended ({})", process.wait().await.map_or_else(|e| e.to_string(), |s| s.to_string()))
        };
        Ok((warden, watch))
    }

    pub async fn spawn(&self, launch: Launch) -> io::Result<Child> {
        let ((their_in, stdin), (stdout, their_out), (stderr, their_err)) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let (sender, ended) = oneshot::channel();
        let child = Child {
            stdin: pipe::Sender::from_owned_fd(stdin.into())?,
            stdout: pipe::Receiver::from_owned_fd(stdout.into())?,
            stderr: pipe::Receiver::from_owned_fd(stderr.into())?,
            ended,
        };
        let (fence, theirs): (_, [OwnedFd; 3]) = (launch.fence, [their_in.into(), their_out.into(), their_err.into()]);
        self.children.lock().insert(fence, sender);
        self.channel
            .send(&Order::Spawn(launch), &theirs)
            .await
            .inspect_err(|_| drop(self.children.lock().remove(&fence)))?;
        Ok(child)
    }

    pub async fn stop(&self, fence: Fence, grace: Duration) {
        self.tell(Order::Stop { fence, grace }).await;
    }

    /// Returns the process id, unless the child has ended.
    pub async fn pause(&self, fence: Fence) -> Option<u32> {
        let (sender, pid) = oneshot::channel();
        self.pausing.lock().insert(fence, sender);
        self.tell(Order::Pause(fence)).await;
        pid.await.ok().flatten()
    }

    pub async fn resume(&self, fence: Fence) {
        self.tell(Order::Resume(fence)).await;
    }

    pub async fn renew(&self, lease_start: Duration) {
        self.tell(Order::Lease(lease_start)).await;
    }

    /// This fails only if the warden is gone, and then the node stops.
    async fn tell(&self, order: Order) {
        self.channel.send(&order, &[]).await.ok();
    }
}
