//! Users and their tokens. A token is known by its SHA-256 alone.

use quorun_api::{
    CreateToken, DeleteUser, Grant, GrantRight, ListTokens, ListUsers, Name, Refusal, RevokeRight, RevokeToken, Right,
    Scope, ShowSelf, TokenInfo, UserInfo, limits, quoted,
};

use crate::Wakeup;
use crate::operations::{Actor, Answers, Changes, unknown};
use crate::state::State;

const ID_LENGTH: usize = 12;
const FROM_CONFIGURATION: &str = "from the nodes' configuration";

pub fn found(state: &mut State) {
    state.users.put(Name::ADMIN, vec![Grant { client: Name::DEFAULT_CLIENT, right: Right::Admin, scope: Scope::ANY }]);
}

/// Takes in the administrator's token of a node's configuration, once. So it can be revoked like any other.
pub fn enrol(state: &mut State, sha256: String) {
    if !state.enrolled.contains_key(&sha256) {
        state.enrolled.put(sha256.clone(), ());
        add_token(
            state,
            CreateToken { user: Name::ADMIN, sha256, note: Some(FROM_CONFIGURATION.to_owned()), lifetime: None },
        );
    }
}

fn add_token(state: &mut State, CreateToken { user, sha256, note, lifetime }: CreateToken) -> TokenInfo {
    let (id, created) = (sha256.chars().take(ID_LENGTH).collect(), state.clock().wall);
    let token = TokenInfo { id, user, note, created, expires: lifetime.map(|lifetime| created.plus(lifetime)) };
    state.tokens.put(sha256, token.clone());
    token
}

/// `configured` is the hash in the node's configuration, which holds until it has been enrolled.
pub fn of_token(state: &State, sha256: &String, configured: &String) -> Option<Name> {
    let is_new = sha256 == configured && !state.enrolled.contains_key(sha256);
    holder(state, sha256).cloned().or(is_new.then_some(Name::ADMIN))
}

/// None if the token is not known, or has expired.
pub fn holder<'a>(state: &'a State, sha256: &String) -> Option<&'a Name> {
    let token = state.tokens.get(sha256)?;
    token.expires.is_none_or(|end| state.clock().wall < end).then_some(&token.user)
}

pub fn check_hash(sha256: &str, is_known: bool) -> Result<(), Refusal> {
    let is_hash = sha256.len() == 64 && sha256.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
    Refusal::first_of([
        (!is_hash, "sha256 must be 64 lower-case hexadecimal digits"),
        (is_known, "that secret is in use"),
    ])
}

pub fn reads_metrics(state: &State, user: &Name) -> bool {
    let is_monitor = |grant: &Grant| grant.right == Right::Monitor || grant.is_over_cluster();
    *user == Name::ADMIN || state.users.get(user).is_some_and(|grants| grants.iter().any(is_monitor))
}

/// A client that is created again owes nothing to the old one's grants.
pub fn forget_client(state: &mut State, client: &Name) {
    let holders = state.users.iter().filter(|(_, grants)| grants.iter().any(|grant| grant.client == *client));
    for user in holders.map(|(user, _)| user.clone()).collect::<Vec<_>>() {
        state.users.get_mut(&user).into_iter().for_each(|grants| grants.retain(|grant| grant.client != *client));
    }
}

fn get(state: &State, name: &Name) -> Result<UserInfo, Refusal> {
    let missing = || unknown("user", name, state.users.keys().map(|name| &**name), "quorun user list");
    Ok(UserInfo { name: name.clone(), grants: state.users.get(name).ok_or_else(missing)?.clone() })
}

fn changeable(name: &Name) -> Result<(), Refusal> {
    if *name == Name::ADMIN { Err(Refusal::conflict("user admin is built in, and has all rights")) } else { Ok(()) }
}

fn client_of(state: &State, actor: Actor) -> Name {
    state.clients.get(&actor.client).map_or(Name::DEFAULT_CLIENT, |client| client.name.clone())
}

impl Changes for GrantRight {
    fn apply(self, state: &mut State, actor: Actor) -> Result<UserInfo, Refusal> {
        changeable(&self.user)?;
        let grant = Grant { client: client_of(state, actor), right: self.right, scope: self.scope };
        let is_odd_monitor =
            grant.right == Right::Monitor && (grant.client != Name::DEFAULT_CLIENT || grant.scope != Scope::ANY);
        Refusal::first_of([(
            is_odd_monitor,
            "a monitor reads all clients' metrics, so grant it in the default client, with no pattern",
        )])?;
        limits::USERS.check(state.users.len() + usize::from(!state.users.contains_key(&self.user)))?;
        let mut grants = state.users.get(&self.user).cloned().unwrap_or_default();
        grants.extend((!grants.contains(&grant)).then_some(grant));
        limits::GRANTS.check(grants.len())?;
        state.users.put(self.user.clone(), grants);
        get(state, &self.user)
    }
}

impl Changes for RevokeRight {
    fn apply(self, state: &mut State, actor: Actor) -> Result<UserInfo, Refusal> {
        changeable(&self.user)?;
        let (mut user, client) = (get(state, &self.user)?, client_of(state, actor));
        if user.grants.extract_if(.., |grant| grant.client == client && grant.right == self.right).count() == 0 {
            return Err(Refusal::not_found(format!(
                "user {} has no grant of {} in client {client}",
                self.user, self.right
            ))
            .hint("quorun user list"));
        }
        state.users.put(self.user, user.grants.clone());
        Ok(user)
    }
}

impl Changes for DeleteUser {
    fn apply(self, state: &mut State, _: Actor) -> Result<(), Refusal> {
        changeable(&self.name).and(get(state, &self.name))?;
        state.users.remove(&self.name);
        remove_tokens(state, |token| token.user == self.name);
        Ok(())
    }
}

fn remove_tokens(state: &mut State, doomed: impl Fn(&TokenInfo) -> bool) {
    let hashes: Vec<_> = state.tokens.iter().filter(|(_, token)| doomed(token)).map(|(hash, _)| hash.clone()).collect();
    hashes.iter().for_each(|hash| drop(state.tokens.remove(hash)));
    state.wakeups.insert(Wakeup::Tokens);
}

impl Changes for CreateToken {
    fn apply(self, state: &mut State, _: Actor) -> Result<TokenInfo, Refusal> {
        get(state, &self.user)
            .map_err(|missing| missing.hint(format!("quorun user grant {} ROLE", quoted(&self.user))))?;
        limits::TOKENS.check(state.tokens.len() + 1)?;
        limits::REASON_BYTES.check(self.note.as_ref().map_or(0, String::len))?;
        check_hash(&self.sha256, state.tokens.contains_key(&self.sha256))?;
        Ok(add_token(state, self))
    }
}

impl Changes for RevokeToken {
    fn apply(self, state: &mut State, _: Actor) -> Result<TokenInfo, Refusal> {
        let token = state.tokens.values().find(|token| token.id.eq_ignore_ascii_case(&self.id)).cloned();
        // It is not quoted, since someone may have given the token itself.
        let token = token.ok_or_else(|| Refusal::not_found("no token has that id").hint("quorun token list"))?;
        remove_tokens(state, |other| other.id == token.id);
        Ok(token)
    }
}

impl Answers for ListUsers {
    fn answer(self, state: &State, _: Actor) -> Result<Vec<UserInfo>, Refusal> {
        state.users.keys().map(|name| get(state, name)).collect()
    }
}

impl Answers for ShowSelf {
    fn answer(self, state: &State, actor: Actor) -> Result<UserInfo, Refusal> {
        get(state, actor.user)
    }
}

impl Answers for ListTokens {
    fn answer(self, state: &State, _: Actor) -> Result<Vec<TokenInfo>, Refusal> {
        let mut tokens: Vec<_> = state.tokens.values().cloned().collect();
        tokens.sort_by_key(|token| (token.user.clone(), token.created));
        Ok(tokens)
    }
}
