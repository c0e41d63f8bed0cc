//! The producers under which the node sends the changes that come with no key. Each has one in flight at a time.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quorun_api::encoding::decode;
use quorun_api::{Name, Refusal, Ticket};
use quorun_machine::Command;
use quorun_replica::Priority;

use super::backend::insist;
use crate::replicated::Replicated;

/// Well within the hour after which the cluster forgets one.
const KEPT_FOR: Duration = Duration::from_secs(600);

/// The idle ones of each user, with their last tickets.
#[derive(Default)]
pub struct Producers(Mutex<HashMap<Name, Vec<(Ticket, Instant)>>>);

impl Producers {
    pub async fn take(&self, cluster: &Replicated, user: &Name) -> Result<Ticket, Refusal> {
        let idle = self.0.lock().get_mut(user).and_then(Vec::pop);
        if let Some((last, _)) = idle.filter(|(_, used)| used.elapsed() < KEPT_FOR) {
            return Ok(Ticket { number: last.number + 1, ..last });
        }
        let open = Command::OpenProducer(user.clone());
        Ok(Ticket { producer: decode(&insist(|| cluster.propose(&open, Priority::Normal)).await?)?, number: 1 })
    }

    /// Only after a reply from the log, which has then seen the ticket's number.
    pub fn give_back(&self, user: Name, used: Ticket) {
        self.0.lock().entry(user).or_default().push((used, Instant::now()));
    }
}
