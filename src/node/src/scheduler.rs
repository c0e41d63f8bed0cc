//! Leads the schedulers that the log has given to this node: proposes a tick for each that has a step to take, with
//! the times at which its jobs are due.

use std::time::Duration;

use futures::future;
use quorun_api::planning::Question;
use quorun_machine::{Command, Reply, Tick};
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
        let soonest = agenda.iter().map(|(due, ..)| *due).fold(LOOK_AT_LEAST_EVERY, Duration::min);
        if !soonest.is_zero() {
            timeout(soonest, rung).await.ok();
            continue;
        }
        let ticks = agenda
            .into_iter()
            .filter(|(due, ..)| due.is_zero())
            .map(|(_, tick, questions)| answer(&cluster, tick, questions));
        if future::join_all(ticks).await.iter().any(Result::is_err) {
            sleep(RETRY_AFTER).await;
        }
    }
}

async fn answer(cluster: &Replicated, mut tick: Tick, questions: Vec<Question>) -> Reply {
    // After a long outage there are many times to count.
    if !questions.is_empty() {
        tick.answers =
            tokio::task::spawn_blocking(|| quorun_schedule::answer_some(questions)).await.unwrap_or_default();
    }
    cluster.propose(&Command::Tick(tick), Priority::Normal).await
}
