//! Elects a new leader at once when a majority finds that the old one's process has ended, without waiting out its lease.
//!
//! That is safe, since no read relies on the lease. A leader that is frozen or cut off shows no such sign, and is
//! replaced after the usual timeouts.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::{Machine, MemberId, Replica};

/// Each voter in turn has this long to win. One whose log is behind cannot.
const TURN: Duration = Duration::from_millis(30);
const ASK_TIME: Duration = Duration::from_millis(300);

impl<M: Machine> Replica<M> {
    pub(crate) async fn succeed_forever(&self) -> Infallible {
        loop {
            self.leader_hung_up.notified().await;
            let (vote, mut heirs) = (self.raft.server_metrics().borrow_watched().vote, self.voters());
            let (leader, majority) = (vote.leader_id.node_id, heirs.len() / 2 + 1);
            heirs.remove(&leader);
            let Some(turn) = heirs.iter().position(|heir| *heir == self.id).filter(|_| self.outsider().is_none())
            else {
                continue;
            };
            // One alone may only have lost its own way there, and must not unseat a leader that the others have.
            let ask = async |heir: MemberId| match self.peer(heir) {
                Some(other) if heir != self.id => other.finds_closed(leader).await,
                _ => self.finds_closed(leader).await,
            };
            let witnesses = heirs
                .into_iter()
                .map(ask)
                .collect::<FuturesUnordered<_>>()
                .filter(|is_closed| std::future::ready(*is_closed));
            if timeout(ASK_TIME, witnesses.take(majority).count()).await == Ok(majority) {
                sleep(TURN * turn as u32).await;
                // It does nothing if the vote has changed meanwhile.
                self.raft.handle_transfer_leader(TransferLeaderRequest::new(vote, self.id, None)).await.ok();
            }
        }
    }

    /// A process that ends closes its sockets one by one, so it looks a few times.
    pub(crate) async fn finds_closed(&self, member: MemberId) -> bool {
        let Some(member) = self.members().remove(&member) else { return false };
        for pause in [1, 4, 20] {
            if TcpStream::connect(&member.address)
                .await
                .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
            {
                return true;
            }
            sleep(Duration::from_millis(pause)).await;
        }
        false
    }
}
