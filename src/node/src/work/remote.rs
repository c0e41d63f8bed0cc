//! Another cluster as a destination: has it store units or run one, and afterwards confirms their TIDs.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future;
use futures::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use quorun_api::{AwaitOutcome, GetStamp, Outcome, ReceiveUnits, Refusal, Remote, Task, limits};
use quorun_machine::Command;
use quorun_replica::Priority;
use quorun_sdk::{Connection, Profile};
use tokio::time::{Instant, sleep};

use super::Site;
use crate::replicated::Replicated;

/// Far less than the ten minutes for which a target takes it.
const STAMP_USED_FOR: Duration = Duration::from_secs(60);
/// Confirms gather for this long.
const CONFIRM_EVERY: Duration = Duration::from_millis(200);
const CONFIRM_AGAIN_AFTER: Duration = Duration::from_secs(3);
const RUNS_LONG: Duration = Duration::from_millis(500);
const UNUSED_FOR: Duration = Duration::from_secs(600);

/// One connection to each, for all its queues.
#[derive(Clone, Default)]
pub struct Remotes(Arc<Mutex<HashMap<Remote, Known>>>);

#[derive(Clone)]
struct Known {
    connection: Connection,
    used: Instant,
    stamp: Option<(u64, Instant)>,
}

fn connect(Remote { addresses, token, client, tls }: Remote) -> Result<Connection, Refusal> {
    Connection::pinned(Profile { addresses, token: token.0, client, tls })
}

/// Each address by itself.
pub async fn test(remote: Remote) -> Vec<Result<String, String>> {
    let try_one = async |address: &String| {
        let stamp =
            async { connect(Remote { addresses: vec![address.clone()], ..remote.clone() })?.call(GetStamp {}).await };
        stamp.await.map(|_| format!("{address} is reached, and takes the token")).map_err(|refusal| refusal.message)
    };
    future::join_all(remote.addresses.iter().map(try_one)).await
}

impl Remotes {
    fn get(&self, remote: &Remote) -> Result<Known, Refusal> {
        let mut all = self.0.lock();
        if !all.contains_key(remote) {
            all.retain(|_, known| known.used.elapsed() < UNUSED_FOR);
            all.insert(
                remote.clone(),
                Known { connection: connect(remote.clone())?, used: Instant::now(), stamp: None },
            );
        }
        all.entry(remote.clone()).and_modify(|known| known.used = Instant::now());
        Ok(all[remote].clone())
    }

    fn set_stamp(&self, remote: &Remote, stamp: Option<u64>) {
        self.0
            .lock()
            .entry(remote.clone())
            .and_modify(|known| known.stamp = stamp.map(|stamp| (stamp, Instant::now())));
    }

    /// An error means that the cluster was not reached.
    pub async fn deliver(&self, cluster: &Replicated, task: &Task, remote: &Remote) -> Result<Outcome> {
        let Known { connection, stamp, .. } = self.get(remote)?;
        let stamp = match stamp.filter(|(_, since)| since.elapsed() < STAMP_USED_FOR) {
            Some((stamp, _)) => stamp,
            None => connection.call(GetStamp {}).await.inspect(|stamp| self.set_stamp(remote, Some(*stamp)))?,
        };
        let request = ReceiveUnits::of(task, stamp);
        let awaited = request
            .direct
            .and(task.deliveries.first())
            .map(|first| AwaitOutcome { sender: request.sender, tid: first.tid.clone() });
        let reply = connection.call(request).await.inspect_err(|_| self.set_stamp(remote, None))?;
        let outcome = reply.outcome(task.fence);
        let Some(awaited) = awaited.filter(|_| outcome.done > 0) else { return Ok(outcome) };
        // If this is a probe, the other queues need not wait for its end.
        let tell = async {
            sleep(RUNS_LONG).await;
            cluster.insist(&Command::Reached(task.fence), Priority::Normal).await;
            future::pending().await
        };
        let failure = tokio::select! {
            failure = connection.wait(awaited, None) => failure?,
            never = tell => never,
        };
        Ok(failure.map_or(outcome, |failure| Outcome::failed(task.fence, failure)))
    }
}

/// Pays the confirms of the destinations whose schedulers this node leads. One that is slow holds up no other.
pub(super) async fn confirm_forever(site: &Site) -> Infallible {
    let (mut paying, mut busy, mut look) = (FuturesUnordered::new(), BTreeSet::new(), true);
    loop {
        let owed = if look {
            site.cluster.replica.peek(|machine| machine.confirms(&site.cluster.name, &busy)).await
        } else {
            Vec::new()
        };
        for (confirms, remote, request) in owed {
            busy.insert(confirms.side);
            paying.push(async move {
                let is_backlog = request.tids.len() >= limits::BATCH_UNITS.most;
                let paid = async { site.remotes.get(&remote)?.connection.call(request).await };
                match paid.await {
                    Ok(()) => site.cluster.insist(&Command::Confirmed(confirms), Priority::Normal).await,
                    Err(_) => sleep(CONFIRM_AGAIN_AFTER).await,
                }
                (confirms.side, is_backlog)
            });
        }
        look = tokio::select! {
            Some((side, is_backlog)) = paying.next() => busy.remove(&side) && is_backlog,
            () = sleep(CONFIRM_EVERY) => true,
        };
    }
}
