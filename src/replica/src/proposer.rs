//! Group commit. Whatever is waiting goes into one log entry, or into one request to the leader.
//!
//! Those who have just been answered tend to come back at once. So the leader waits for them, for up to half the time
//! that the last commit took, and they share the next sync too. One who is alone never waits.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use openraft::errors::ForwardReason;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::applier::Answer;
use crate::linger::Linger;
use crate::types::{Leader, Proposal, Round, Stamp};
use crate::{Machine, PATIENCE, Replica, Unavailable};

/// With this much waiting, a second entry sets out behind the first. For less, that would only halve both.
const WORTH_A_SYNC: usize = 64 << 10;
const LONGEST_LINGER: Duration = Duration::from_millis(2);
const WAITING_BYTES: usize = 128 << 20;
/// By priority, the size of an entry at which it takes no more.
const ROUND_BYTES: [usize; 3] = [usize::MAX, 2 << 20, 256 << 10];

#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Priority {
    /// Goes first, and is never refused as busy.
    Urgent,
    Normal,
    /// Goes last, in small pieces.
    Bulk,
}

pub struct Proposer {
    waiting: Mutex<Waiting>,
    arrived: Notify,
    started: Instant,
}

#[derive(Default)]
struct Waiting {
    by_priority: [VecDeque<Proposal>; 3],
    bytes: usize,
}

impl Proposer {
    pub fn new() -> Self {
        Self { waiting: Mutex::default(), arrived: Notify::new(), started: Instant::now() }
    }

    pub fn push(&self, priority: Priority, proposal: Proposal) -> Result<(), Unavailable> {
        let mut waiting = self.waiting.lock();
        if waiting.bytes > WAITING_BYTES && priority != Priority::Urgent {
            return Err(Unavailable::Busy);
        }
        waiting.bytes += proposal.bytes();
        waiting.by_priority[priority as usize].push_back(proposal);
        self.arrived.notify_one();
        Ok(())
    }

    async fn until(&self, holds: impl Fn(&Waiting) -> bool) {
        while !holds(&self.waiting.lock()) {
            self.arrived.notified().await;
        }
    }

    /// Waits a moment for so many more to come.
    async fn gather(&self, answered: usize, time: Duration, linger: &mut Linger) {
        let expected = self.waiting.lock().by_priority[Priority::Normal as usize].len() + answered;
        let have_come = |waiting: &Waiting| waiting.by_priority[Priority::Normal as usize].len() >= expected;
        if expected > 1 {
            tokio::select! {
                biased;
                () = self.until(|waiting| have_come(waiting) || waiting.bytes >= WORTH_A_SYNC) => {}
                () = linger.wait(time) => {}
            }
        }
    }

    async fn take(&self, least_bytes: usize) -> Vec<(Priority, Proposal)> {
        self.until(|waiting| waiting.bytes >= least_bytes).await;
        let mut waiting = self.waiting.lock();
        let (mut taken, mut bytes) = (Vec::new(), 0);
        for priority in [Priority::Urgent, Priority::Normal, Priority::Bulk] {
            // Each priority gets at least one proposal in, so none starves.
            let full = ROUND_BYTES[priority as usize].max(bytes + 1);
            while bytes < full
                && let Some(proposal) = waiting.by_priority[priority as usize].pop_front()
            {
                bytes += proposal.bytes();
                taken.push((priority, proposal));
            }
        }
        waiting.bytes -= bytes;
        taken
    }

    fn stamp(&self, leader: Leader, wall: u64) -> Stamp {
        Stamp { leader, monotonic: self.started.elapsed().as_millis() as u64, wall }
    }
}

impl<M: Machine> Replica<M> {
    pub(crate) async fn submit(
        &self,
        command: Option<Bytes>,
        priority: Priority,
    ) -> Result<Answer<M::Reply>, Unavailable> {
        let mut waiter = self.applier.wait();
        let proposal = Proposal { id: waiter.id, command };
        let patience = quorun_wire::allowance(PATIENCE, proposal.bytes());
        let answered = async {
            let (leader, mut leaders) = (self.await_leader().await, self.leader());
            self.proposer.push(priority, proposal)?;
            tokio::select! {
                answer = &mut waiter.answer => answer.map_err(|_| Unavailable::NoMajority),
                _ = leaders.wait_for(|now| *now != Some(leader)) => Err(Unavailable::LeaderChanged),
            }
        };
        timeout(patience, answered).await.unwrap_or(Err(Unavailable::NoMajority))
    }

    pub(crate) async fn propose_forever(&self, mut linger: Linger) -> Infallible {
        let (mut in_flight, mut leaders) = (FuturesUnordered::new(), self.leader());
        loop {
            let least_bytes = if in_flight.is_empty() { 1 } else { WORTH_A_SYNC };
            tokio::select! {
                biased;
                // What went to the old leader may never be answered, and its proposers have been told so.
                _ = leaders.changed() => in_flight.clear(),
                Some((answered, took)) = in_flight.next() => if in_flight.is_empty() {
                    self.proposer.gather(answered, LONGEST_LINGER.min(took / 2), &mut linger).await;
                },
                proposals = self.proposer.take(least_bytes), if in_flight.len() < 2 => in_flight.push(self.send(proposals)),
            }
        }
    }

    /// A leader takes no entry until a majority has answered it. Members that have forwarded to it would not hear of
    /// that refusal, and would wait in vain.
    async fn write(&self, leader: Leader, proposals: Vec<Proposal>) -> bool {
        let start = Instant::now();
        loop {
            let wall = self.peers.clocks.now(self.voters().into_iter(), self.applier.wall());
            let round = Round { stamp: self.proposer.stamp(leader, wall), proposals: proposals.clone() };
            let Err(error) = self.raft.client_write(round).await else { return true };
            let is_early = error.forward_to_leader().is_some_and(|it| it.reason == ForwardReason::LeaseExpired);
            if !is_early || start.elapsed() > PATIENCE {
                return false;
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Returns how many programs' requests have been answered by now. Forwarded ones have not. Also how long that took.
    async fn send(&self, proposals: Vec<(Priority, Proposal)>) -> (usize, Duration) {
        let start = Instant::now();
        let requests = proposals.iter().filter(|(priority, _)| *priority == Priority::Normal).count();
        let ids: Vec<_> = proposals.iter().map(|(_, proposal)| proposal.id).collect();
        let leader = *self.leader.borrow();
        let accepted = match leader {
            Some(leader) if leader.member == self.id => {
                self.write(leader, proposals.into_iter().map(|(_, proposal)| proposal).collect()).await
            }
            leader => match leader.and_then(|leader| self.peer(leader.member)) {
                Some(leader) => leader.forward(proposals).await,
                None => false,
            },
        };
        if !accepted {
            ids.into_iter().for_each(|id| self.applier.abandon(id));
        }
        (if leader.is_some_and(|leader| leader.member == self.id) { requests } else { 0 }, start.elapsed())
    }
}
