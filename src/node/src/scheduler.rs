//! Leads the schedulers that the log has given to this node: proposes a tick for each that has a step to take.

use std::time::Duration;

use futures::future;
use quorun_machine::Command;
use quorun_replica::Priority;
use tokio::time::{sleep, timeout};

use crate::replicated::{Hosted, Listener, RETRY_AFTER, Replicated};

/// A snapshot rings no bell, and the wall clock may step.
const LOOK_AT_LEAST_EVERY: Duration = Duration::from_secs(1);

pub async fn lead_forever(cluster: Replicated) -> anyhow::Error {
    let bell = cluster.bell(Listener::Scheduler);
    loop {
        let rung = bell.notified();
        let agenda = cluster.replica.peek(Hosted::agenda).await;
        let soonest = agenda.iter().map(|(due, _)| *due).fold(LOOK_AT_LEAST_EVERY, Duration::min);
        if !soonest.is_zero() {
            timeout(soonest, rung).await.ok();
            continue;
        }
        let due: Vec<_> =
            agenda.into_iter().filter(|(due, _)| due.is_zero()).map(|(_, tick)| Command::Tick(tick)).collect();
        let ticks: Vec<_> = due.iter().map(|tick| cluster.propose(tick, Priority::Normal)).collect();
        if future::join_all(ticks).await.iter().any(Result::is_err) {
            sleep(RETRY_AFTER).await;
        }
    }
}
