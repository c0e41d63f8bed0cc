//! The console's sessions, and the links that open one. Each is known by its SHA-256 alone, and ends with its token.

use quorun_api::{CloseSession, Name, OpenSession, Refusal, Span, limits};
use serde::{Deserialize, Serialize};

use super::users;
use crate::cluster::clock::Elapsed;
use crate::operations::{Actor, Changes};
use crate::state::State;

const SESSION_LASTS: Span = Span::minutes(12 * 60);
const LINK_LASTS: Span = Span::minutes(15);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Session {
    /// The hash of the token.
    token: String,
    is_link: bool,
    ends: Elapsed,
}

fn holder<'a>(state: &'a State, session: &Session) -> Option<&'a Name> {
    users::holder(state, &session.token).filter(|_| state.clock().elapsed < session.ends)
}

pub fn user<'a>(state: &'a State, sha256: &String, is_link: bool) -> Option<&'a Name> {
    holder(state, state.sessions.get(sha256).filter(|session| session.is_link == is_link)?)
}

impl Changes for OpenSession {
    fn apply(self, state: &mut State, actor: Actor) -> Result<(), Refusal> {
        users::check_hash(&self.sha256, state.sessions.contains_key(&self.sha256))?;
        let token = if users::holder(state, &self.by) == Some(actor.user) {
            Some(self.by)
        } else if !self.link && user(state, &self.by, true) == Some(actor.user) {
            state.sessions.remove(&self.by).map(|link| link.token)
        } else {
            None
        };
        let token = token.ok_or_else(|| Refusal::denied("a session is opened by a token or a link of the caller's"))?;
        make_room(state, actor.user);
        let ends = state.clock().after(if self.link { LINK_LASTS } else { SESSION_LASTS });
        state.sessions.put(self.sha256, Session { token, is_link: self.link, ends });
        Ok(())
    }
}

/// Removes those that have ended, and at the limit, the one of the user's that would end first.
fn make_room(state: &mut State, user: &Name) {
    let known = &*state;
    let held_by = |user| known.sessions.iter().filter(move |(_, session)| holder(known, session) == user);
    let is_full = held_by(Some(user)).count() >= limits::SESSIONS.most;
    let first = held_by(Some(user)).min_by_key(|(_, session)| session.ends).filter(|_| is_full);
    for sha256 in held_by(None).chain(first).map(|(sha256, _)| sha256.clone()).collect::<Vec<_>>() {
        state.sessions.remove(&sha256);
    }
}

impl Changes for CloseSession {
    fn apply(self, state: &mut State, actor: Actor) -> Result<(), Refusal> {
        if user(state, &self.sha256, false) == Some(actor.user) {
            state.sessions.remove(&self.sha256);
        }
        Ok(())
    }
}
