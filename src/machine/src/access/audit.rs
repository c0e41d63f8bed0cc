//! The audit log and the system log. They are one list, numbered without gaps, from which the oldest go.

use itertools::Itertools;
use quorun_api::encoding::decode;
use quorun_api::{Applied, Change, ListAudit, ListSystemLog, Page, Record, Refusal, RefusalKind};
use serde::{Deserialize, Serialize};

use super::Rights;
use crate::cluster::clients;
use crate::cluster::clock::Elapsed;
use crate::operations::{Actor, Answers, page};
use crate::state::{CLUSTER, ClientId, State};
use crate::{Caller, Reply, definitions};

const DETAIL_BYTES: usize = 1000;
const PRUNED_AT_ONCE: usize = 100;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    record: Record,
    client: ClientId,
    written: Elapsed,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Extent {
    first: u64,
    next: u64,
}

/// What to record of a change, with no secret and no payload. None for the traffic of producers and workers.
pub fn detail(state: &State, change: &Change) -> Option<String> {
    use Change::*;
    match change {
        SendUnits(_) | PrepareUnits(_) | CommitPrepared(_) | AbortPrepared(_) | ReceiveUnits(_)
        | ReceiveConfirms(_) | ConfirmTids(_) | HoldUnit(_) | PullUnits(_) | EndPull(_) | RenewClaim(_)
        | WriteStep(_) | StartTasks(_) | RaiseEvent(_) => None,
        Apply(apply) => (!apply.dry_run).then(String::new),
        EndEdit(edit) => {
            edit.calls.as_ref().and(crate::queues::edits::tid_of(state, edit.fence)).map(|tid| format!("tid={tid}"))
        }
        CreateToken(token) => Some(format!("user={}", token.user)),
        OpenSession(open) => Some(if open.link { "made a link" } else { "logged in" }.to_owned()),
        CloseSession(_) => Some("logged out".to_owned()),
        RevokeToken(token) => Some(format!("id={:.12}", token.id)),
        change => {
            let fields = serde_json::to_value(change).ok()?[change.name()].take();
            let given = fields.as_object()?.iter().filter(|(_, value)| !value.is_null());
            Some(
                given
                    .map(|(name, value)| format!("{name}={}", value.as_str().map_or(value.to_string(), str::to_owned)))
                    .join(" "),
            )
        }
    }
}

/// Records a change that was made, or denied.
pub fn record(state: &mut State, caller: &Caller, what: &str, mut detail: String, reply: &Reply) {
    let denied = match reply {
        Ok(reply)
            if detail.is_empty()
                && let Ok(Applied { created, changed, removed }) = decode(reply) =>
        {
            let keys = [("created", created), ("changed", changed), ("removed", removed)];
            let some = keys.iter().filter(|(_, keys)| !keys.is_empty());
            detail =
                some.map(|(how, keys)| format!("{how} {}: {}", keys.len(), keys.iter().take(20).join(", "))).join("; ");
            if detail.is_empty() {
                return;
            }
            false
        }
        Ok(_) => false,
        Err(refusal) if refusal.kind == RefusalKind::Denied => {
            detail = format!("{refusal}; {detail}").trim_end_matches("; ").to_owned();
            true
        }
        Err(_) => return,
    };
    caller.to.iter().for_each(|to| detail.insert_str(0, &format!("to={to} ")));
    let (user, client) = (Some(caller.user.clone()), Some(caller.client.clone()));
    let record = Record { time: state.clock().wall, user, client, what: what.to_owned(), detail, denied };
    // A client's own log names no other client, and no outsider can write to it.
    let is_about_cluster = ["backup.", "client.", "cluster.", "node.", "session.", "token.", "user.delete"]
        .iter()
        .any(|noun| what.starts_with(noun));
    let is_own = |client: &ClientId| {
        !is_about_cluster && Rights::of(state, Actor { client: *client, user: &caller.user }).is_member()
    };
    write(state, state.client_ids.get(&caller.client).copied().filter(is_own).unwrap_or(CLUSTER), record);
}

/// Adds to the system log.
pub fn note(state: &mut State, what: &str, detail: String) {
    write(
        state,
        CLUSTER,
        Record { time: state.clock().wall, user: None, client: None, what: what.to_owned(), detail, denied: false },
    );
}

fn write(state: &mut State, client: ClientId, mut record: Record) {
    record.detail.truncate(record.detail.floor_char_boundary(DETAIL_BYTES));
    let number = state.globals.audit.next;
    state.audit.insert(CLUSTER, &number, Entry { record, client, written: state.clock().elapsed });
    state.globals.audit.next += 1;
}

pub fn prune(state: &mut State) {
    let retention = definitions::settings(state, clients::DEFAULT).log_retention();
    for first in (state.globals.audit.first..state.globals.audit.next).take(PRUNED_AT_ONCE) {
        if state.audit.get(CLUSTER, &first).is_some_and(|entry| state.clock().since(entry.written) <= retention) {
            break;
        }
        state.audit.remove(CLUSTER, &first);
        state.globals.audit.first += 1;
    }
}

fn list(state: &State, from: Option<u64>, is_wanted: impl Fn(&Entry) -> bool) -> Page<Record, u64> {
    let Extent { first, next } = state.globals.audit;
    let numbers = (first..next.min(from.map_or(next, |from| from.saturating_add(1)))).rev();
    page(numbers.filter_map(|number| Some((number, state.audit.get(CLUSTER, &number)?))), |_, entry| {
        (is_wanted(&entry).then_some(entry.record), 1)
    })
}

impl Answers for ListAudit {
    fn answer(self, state: &State, actor: Actor) -> Result<Page<Record, u64>, Refusal> {
        let sees_all = actor.client == clients::DEFAULT && Rights::of(state, actor).is_over_cluster();
        Ok(list(state, self.from, |entry| {
            let by = entry.record.user.as_ref();
            by.is_some()
                && (sees_all || entry.client == actor.client)
                && self.user.as_ref().is_none_or(|user| by == Some(user))
        }))
    }
}

impl Answers for ListSystemLog {
    fn answer(self, state: &State, _: Actor) -> Result<Page<Record, u64>, Refusal> {
        Ok(list(state, self.from, |entry| entry.record.user.is_none()))
    }
}
