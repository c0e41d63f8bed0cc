//! Who may do what: users and their tokens, the rights that each operation needs, quotas, and the audit log.

pub mod audit;
mod needs;
pub mod quotas;
pub mod sessions;
pub mod users;
pub mod work;

pub use needs::Guarded;
use quorun_api::{Grant, Name, Refusal, Right, Scope, quoted};

use crate::Caller;
use crate::cluster::clients;
use crate::operations::Actor;
use crate::outbound::sides;
use crate::state::{ClientId, State};

/// A user's rights in one client.
#[derive(Clone, Copy)]
pub struct Rights<'a> {
    state: &'a State,
    actor: Actor<'a>,
    client: &'a Name,
    grants: &'a [Grant],
}

pub type Permit = Result<(), Refusal>;

/// Finds the caller's client, and checks the operation. Whoever has no right in a client learns nothing of it.
pub fn admit<'a>(
    state: &'a State,
    caller: &'a Caller,
    name: &str,
    operation: &impl Guarded,
) -> Result<Actor<'a>, Refusal> {
    let outside = Rights::by_name(state, &caller.client, Actor { client: clients::DEFAULT, user: &caller.user });
    if !outside.is_member() && caller.client != Name::DEFAULT_CLIENT {
        return Err(outside.no_member());
    }
    let actor = clients::identify(state, caller, name)
        .map_err(|unknown| if outside.is_member() { unknown } else { outside.no_member() })?;
    let rights = Rights { actor, ..outside };
    if !rights.is_over_cluster() {
        operation.check(rights)?;
    }
    Ok(actor)
}

impl<'a> Rights<'a> {
    pub fn of(state: &'a State, actor: Actor<'a>) -> Self {
        static DEFAULT: Name = Name::DEFAULT_CLIENT;
        match state.clients.get(&actor.client) {
            Some(client) => Self::by_name(state, &client.name, actor),
            None => Self { state, actor, client: &DEFAULT, grants: &[] },
        }
    }

    fn by_name(state: &'a State, client: &'a Name, actor: Actor<'a>) -> Self {
        Self { state, actor, client, grants: state.users.get(actor.user).map_or(&[], Vec::as_slice) }
    }

    /// The client that holds the definitions and the runs.
    fn owner(self) -> ClientId {
        sides::owner(self.state, self.actor.client)
    }

    fn here(self) -> impl Iterator<Item = &'a Grant> {
        self.grants.iter().filter(move |grant| grant.client == *self.client && grant.right != Right::Monitor)
    }

    pub fn is_over_cluster(self) -> bool {
        self.grants.iter().any(Grant::is_over_cluster)
    }

    pub fn is_member(self) -> bool {
        self.is_over_cluster() || self.here().next().is_some()
    }

    pub fn has(self, right: Right, scope: &Scope) -> bool {
        self.is_over_cluster() || self.here().any(|grant| grant.right.includes(right) && grant.scope.covers(scope))
    }

    pub fn need(self, right: Right, scope: Scope) -> Permit {
        if self.has(right, &scope) {
            return Ok(());
        }
        let (user, client) = (self.actor.user, self.client);
        let scope = if scope == Scope::whole() { Scope::ANY } else { scope };
        let narrower =
            self.here().find(|grant| grant.right.includes(right)).map(|grant| format!(", and has only {grant}"));
        Err(Refusal::denied(format!(
            "user {user} needs the right {right}{scope} in client {client}{}",
            narrower.unwrap_or_default()
        ))
        .hint(format!(
            "ask an administrator for: quorun --client {} user grant {} {right}{scope}",
            quoted(client),
            quoted(user)
        )))
    }

    /// Any will do. A refusal names the first.
    fn need_one<const N: usize>(self, rights: [Right; N], scope: Scope) -> Permit {
        if rights[1..].iter().any(|right| self.has(*right, &scope)) { Ok(()) } else { self.need(rights[0], scope) }
    }

    /// For what reaches the hosts, or holds for all clients.
    pub fn need_cluster(self, what: &str) -> Permit {
        let denied =
            || Refusal::denied(format!("{what} are for cluster administrators, and user {} is none", self.actor.user));
        self.is_over_cluster().then_some(()).ok_or_else(denied)
    }

    /// Any right in any client, but that of a monitor.
    fn need_some(self) -> Permit {
        self.grants.iter().any(|grant| grant.right != Right::Monitor).then_some(()).ok_or_else(|| self.no_member())
    }

    fn no_member(self) -> Refusal {
        Refusal::denied(format!("user {} has no rights in client {}", self.actor.user, self.client))
            .hint("quorun user self")
    }
}
