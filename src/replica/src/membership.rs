//! The leader's changes to the group. Each call takes the next safe step, so a new leader can go on from any.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use tokio::time::timeout;

use crate::{Machine, Member, MemberId, PATIENCE, Replica};

/// A member that applies what the leader has within this time is caught up.
const CAUGHT_UP: Duration = Duration::from_secs(1);

impl<M: Machine> Replica<M> {
    pub fn voters(&self) -> BTreeSet<MemberId> {
        self.raft.server_metrics().borrow_watched().membership_config.voter_ids().collect()
    }

    /// Makes whichever node answers as `wanted` the member of that name. Returns whether that is done.
    pub async fn take_in(&self, wanted: Member, voter: bool) -> io::Result<bool> {
        let (found, members) = (self.peers.introduce(&wanted).await?, self.members());
        let is_ours = found.members.is_empty() || found.members.keys().any(|id| members.contains_key(id));
        if !is_ours {
            return Err(io::Error::other("it holds another cluster's data; empty its data folder"));
        }
        match members.iter().find(|(_, member)| member.name == wanted.name) {
            _ if self.finish_change().await? => {}
            None => self.change(ChangeMembers::AddNodes([(found.id, wanted)].into())).await?,
            Some((&id, known)) if id == found.id && *known != wanted && members.len() == 1 => {
                self.change(ChangeMembers::SetNodes([(id, wanted)].into())).await?
            }
            Some((&id, known)) if id != found.id || *known != wanted => self.remove(id).await?,
            Some((id, _)) if !self.keeping_up(CAUGHT_UP).await.contains_key(id) => {}
            Some((&id, _)) if voter && !self.voters().contains(&id) => {
                self.change(ChangeMembers::AddVoterIds([id].into())).await?
            }
            Some(_) => return Ok(true),
        }
        Ok(false)
    }

    /// Returns whether it is gone.
    pub async fn let_go(&self, name: &str) -> io::Result<bool> {
        match self.members().into_iter().find(|(_, member)| member.name == name) {
            _ if self.finish_change().await? => {}
            None => return Ok(true),
            Some((id, _)) if id == self.id => _ = self.hand_over(|_| true).await?,
            Some((id, _)) => self.remove(id).await?,
        }
        Ok(false)
    }

    /// Asks a voter that is caught up, and `is_fit` by its name, to lead. Returns whether there was one.
    pub async fn hand_over(&self, is_fit: impl Fn(&str) -> bool) -> io::Result<bool> {
        let (members, voters) = (self.members(), self.voters());
        let fits = |id: &MemberId| {
            *id != self.id && voters.contains(id) && members.get(id).is_some_and(|member| is_fit(&member.name))
        };
        if !voters.iter().any(fits) {
            return Ok(false);
        }
        let Some(heir) = self.keeping_up(CAUGHT_UP).await.into_keys().find(fits) else { return Ok(false) };
        self.raft.trigger().transfer_leader(heir).await.map_err(io::Error::other)?;
        timeout(PATIENCE, self.leader().wait_for(|leader| leader.is_some_and(|leader| leader.member != self.id)))
            .await
            .map(drop)
            .ok();
        Ok(true)
    }

    /// A voter first becomes a learner.
    async fn remove(&self, id: MemberId) -> io::Result<()> {
        let mut voters = self.voters();
        if !voters.remove(&id) {
            return self.change(ChangeMembers::RemoveNodes([id].into())).await;
        }
        if 2 * self.keeping_up(CAUGHT_UP).await.keys().filter(|id| voters.contains(id)).count() <= voters.len() {
            return Err(io::Error::other("the voters that stay have no majority now"));
        }
        self.change(ChangeMembers::RemoveVoters([id].into())).await
    }

    /// A change of voters takes two entries. Returns whether an earlier leader had left one half done.
    async fn finish_change(&self) -> io::Result<bool> {
        let is_joint =
            self.raft.server_metrics().borrow_watched().membership_config.membership().get_joint_config().len() > 1;
        if is_joint {
            self.change(ChangeMembers::AddVoterIds([].into())).await?;
        }
        Ok(is_joint)
    }

    pub(crate) async fn change(&self, change: ChangeMembers<MemberId, Member>) -> io::Result<()> {
        timeout(2 * PATIENCE, self.raft.change_membership(change, true)).await?.map(drop).map_err(io::Error::other)
    }
}
