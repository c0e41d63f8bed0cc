//! Elects a new leader at once when the old one's process has ended, without waiting out its lease.
//!
//! That is safe, since no read relies on the lease. A leader that is frozen or cut off shows no such sign, and is
//! replaced after the usual timeouts.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::{Machine, Replica};

/// Each voter in turn has this long to win. One whose log is behind cannot.
const TURN: Duration = Duration::from_millis(30);
const PROBE_TIME: Duration = Duration::from_millis(200);

impl<M: Machine> Replica<M> {
    pub(crate) async fn succeed_forever(&self) -> Infallible {
        loop {
            self.leader_hung_up.notified().await;
            let (vote, mut heirs) = (self.raft.server_metrics().borrow_watched().vote, self.voters());
            let Some(leader) = self.leader.borrow().map(|leader| leader.member).filter(|leader| *leader != self.id)
            else {
                continue;
            };
            heirs.remove(&leader);
            if let Some(turn) = heirs.iter().position(|heir| *heir == self.id).filter(|_| self.outsider().is_none())
                && let Some(member) = self.members().get(&leader)
                && timeout(PROBE_TIME, is_closed(&member.address)).await == Ok(true)
            {
                sleep(TURN * turn as u32).await;
                // It does nothing if the vote has changed meanwhile.
                self.raft.handle_transfer_leader(TransferLeaderRequest::new(vote, self.id, None)).await.ok();
            }
        }
    }
}

/// A process that ends closes its sockets one by one.
async fn is_closed(address: &str) -> bool {
    for pause in [1, 4, 20] {
        if TcpStream::connect(address).await.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
            return true;
        }
        sleep(Duration::from_millis(pause)).await;
    }
    false
}
