//! How a member comes to belong to its group, and learns that it no longer does.
//!
//! A member's id is random, and made with its data folder. So an emptied folder is a stranger, whose vote nobody asks
//! for. A group is founded by the first of its nodes by name, once all have answered that they belong to none.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use futures::future;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::types::LogId;
use crate::{Machine, Member, MemberId, Replica};

const ASK_EVERY: Duration = Duration::from_millis(50);
/// Entries are applied all the time, so a member that has had none for this long asks around.
const STALL: Duration = Duration::from_secs(2);

/// Most reasons to wait pass sooner.
const TELL_AFTER: Duration = Duration::from_secs(1);

/// Who a node is, and the group as it knows it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Introduction {
    pub id: MemberId,
    pub name: String,
    pub members: BTreeMap<MemberId, Member>,
    since: Option<LogId>,
}

impl<M: Machine> Replica<M> {
    pub(crate) async fn introduce(&self) -> io::Result<Introduction> {
        let known = self
            .raft
            .with_raft_state(|state| state.membership_state.effective().clone())
            .await
            .map_err(io::Error::other)?;
        let members = known.nodes().map(|(id, member)| (*id, member.clone())).collect();
        Ok(Introduction { id: self.id, name: self.settings.me.name.clone(), members, since: *known.log_id() })
    }

    /// Why this node takes no part in a group, if it does not.
    pub fn outsider(&self) -> Option<String> {
        self.outsider.borrow().clone()
    }

    /// Whether a caller with the secret has reached the member that it expects.
    pub fn is(&self, member: MemberId) -> bool {
        if member != self.id {
            self.mistaken.notify_one();
        }
        member == self.id
    }

    /// Returns once the member has been removed.
    pub(crate) async fn keep_standing(&self) -> io::Result<()> {
        let (started, mut was_member, mut is_mistaken, mut applied) = (Instant::now(), false, false, None);
        let mut untold_since: Option<Instant> = None;
        loop {
            let (own, me) = (self.introduce().await?, &self.settings.me);
            let listed = own.members.get(&self.id);
            let copied = listed.filter(|listed| listed.address != me.address && own.members.len() > 1);
            self.raft.runtime_config().elect(copied.is_none());
            was_member |= listed.is_some();
            is_mistaken &= listed.is_none() || own.members.len() == 1;
            if listed.is_some_and(|listed| listed != me) && own.members.len() == 1 {
                // It has moved. That is recorded once it leads.
                self.change(openraft::ChangeMembers::SetNodes([(self.id, me.clone())].into())).await.ok();
            }
            let is_stalled = applied.replace(*self.applied().borrow()) == Some(*self.applied().borrow());

            let outsider = if let Some(listed) = copied {
                Some(format!(
                    "the cluster has this data folder at {}; if the node has moved: quorun node replace {} --address {}",
                    listed.address, me.name, me.address
                ))
            } else if own.members.is_empty() && is_mistaken {
                Some(self.emptied())
            } else if own.members.is_empty() {
                self.found(started).await?
            } else if is_mistaken && listed.is_some() && self.settings.founders.len() == 1 {
                return Err(io::Error::other(format!(
                    "{}; first empty it again, since the node has begun a cluster of its own in it",
                    self.emptied()
                )));
            } else if was_member && is_stalled && self.is_removed(&own).await {
                return Ok(());
            } else {
                listed.is_none().then(|| "it is catching up, or has been removed; a removed node needs an empty data folder to be added again".to_owned())
            };
            let pause = if outsider.is_some() || own.members.is_empty() { ASK_EVERY } else { STALL };
            if self.outsider.send_replace(outsider.clone()) != outsider {
                untold_since = Some(Instant::now());
            }
            if untold_since.take_if(|since| since.elapsed() > TELL_AFTER).is_some()
                && let Some(reason) = outsider
            {
                tracing::warn!("the node takes no part yet: {reason}");
            }
            tokio::select! {
                () = sleep(pause) => {}
                () = self.mistaken.notified(), if !is_mistaken => (is_mistaken, applied) = (true, None),
            }
        }
    }

    fn emptied(&self) -> String {
        format!(
            "the cluster knows node {0} with another data folder, so this one must not vote; to bring it back: quorun node replace {0}",
            self.settings.me.name
        )
    }

    /// Founds the group if that is this node's to do, or else says what it waits for.
    async fn found(&self, started: Instant) -> io::Result<Option<String>> {
        let (me, founders) = (&self.settings.me, &self.settings.founders);
        let others: Vec<_> = founders.iter().filter(|founder| founder.name != me.name).collect();
        let answers = future::join_all(others.iter().map(|other| self.peers.introduce(other))).await;
        if let Some(known) =
            answers.iter().flatten().filter(|answer| !answer.members.is_empty()).max_by_key(|answer| answer.since)
        {
            return Ok(Some(match known.members.iter().find(|(_, member)| member.name == me.name) {
                Some((id, _)) if *id == self.id => "it is catching up".to_owned(),
                Some(_) => self.emptied(),
                None => format!(
                    "the cluster has not taken it in; if nobody has yet: quorun node add {}={}",
                    me.name, me.address
                ),
            }));
        }
        let mut members = BTreeMap::from([(self.id, me.clone())]);
        for (other, answer) in others.into_iter().zip(answers) {
            match answer {
                Ok(answer) => members.insert(answer.id, other.clone()),
                Err(error) => {
                    return Ok(Some(format!(
                        "a new cluster begins once all its nodes run, and {} does not answer ({error})",
                        other.name
                    )));
                }
            };
        }
        if founders.iter().any(|founder| founder.name < me.name)
            || founders.len() == 1 && started.elapsed() < self.settings.alone_after
        {
            return Ok(Some("the cluster is about to begin".to_owned()));
        }
        self.raft.initialize(members).await.map(|()| None).map_err(io::Error::other)
    }

    async fn is_removed(&self, own: &Introduction) -> bool {
        let others = own.members.iter().filter(|(id, _)| **id != self.id);
        let answers = future::join_all(others.map(|(_, member)| self.peers.introduce(member))).await;
        let known = answers.iter().flatten().filter(|answer| own.members.contains_key(&answer.id));
        known
            .chain([own])
            .max_by_key(|answer| answer.since)
            .is_some_and(|newest| !newest.members.contains_key(&self.id))
    }
}
