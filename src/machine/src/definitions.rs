//! Applying and listing definitions, and finding the one that covers a queue or a function.

use std::collections::BTreeMap;

use quorun_api::{
    Applied, Apply, Definition, DefinitionKey, DefinitionKind, Group, Handler, ListDefinitions, Name, Pattern,
    QueueName, Refusal, Registration, Settings, limits, quoted,
};

use crate::cluster::nodes;
use crate::operations::{Actor, Answers, Changes, unknown};
use crate::patterns;
use crate::queues::{outages, sweeps};
use crate::state::{ClientId, State};
use crate::work::pacing;

static DEFAULT_REGISTRATION: Registration = Registration::new(Pattern::NAMELESS);

/// The settings of a pattern. Those of a registration that has been removed are the defaults.
pub fn registration<'a>(state: &'a State, client: ClientId, pattern: &Pattern) -> &'a Registration {
    state.registrations.of(client).get(pattern).unwrap_or(&DEFAULT_REGISTRATION)
}

/// Runs the units that name no queue, and unregistered queues that are activated.
pub fn default_registration(state: &State, client: ClientId) -> &Registration {
    registration(state, client, &Pattern::NAMELESS)
}

pub fn registration_of<'a>(state: &'a State, client: ClientId, queue: &QueueName) -> Option<&'a Registration> {
    if queue.is_nameless() {
        return Some(default_registration(state, client));
    }
    patterns::matching(state.registrations.of(client), queue.into()).next().map(|(_, registration)| registration)
}

pub fn handler_of<'a>(state: &'a State, client: ClientId, function: &Name) -> Option<&'a Name> {
    patterns::matching(state.routes.of(client), function.into()).next().map(|(_, handler)| handler)
}

pub fn settings(state: &State, client: ClientId) -> &Settings {
    state.settings.of(client).get(&()).unwrap_or(&Settings::DEFAULT)
}

/// The group whose nodes run a registration's queues. None is all nodes.
pub fn group_name<'a>(state: &'a State, client: ClientId, registration: &'a Registration) -> Option<&'a Name> {
    registration.group.as_ref().or(settings(state, client).group.as_ref()).filter(|name| !Group::is_default(name))
}

impl Changes for Apply {
    fn apply(self, state: &mut State, Actor { client, .. }: Actor) -> Result<Applied, Refusal> {
        limits::DEFINITIONS.check(self.set.len() + self.remove.len())?;
        let mut wanted = BTreeMap::new();
        for key in self.remove {
            get(state, client, &key).ok_or_else(|| missing(state, client, &key))?;
            wanted.insert(key, None);
        }
        for mut definition in self.set {
            keep_secret(state, client, &mut definition);
            definition.check()?;
            wanted.insert(definition.key(), Some(definition));
        }
        wanted.retain(|key, definition| get(state, client, key) != *definition);
        check_routes(state, client, &wanted)?;
        check_groups(state, client, &wanted)?;

        wanted.keys().for_each(|key| remove(state, client, key));
        wanted.values().flatten().for_each(|definition| insert(state, client, definition.clone()));

        let mut registered = wanted.keys().filter_map(|key| match key {
            DefinitionKey::Registration(pattern) => Some(pattern),
            _ => None,
        });
        match (registered.next(), registered.next()) {
            (Some(only), None) => sweeps::refresh(state, client, only.clone()),
            (Some(_), Some(_)) => sweeps::refresh(state, client, Pattern::ALL),
            (None, _) => {}
        }
        Ok(Applied { changed: wanted.len() })
    }
}

/// What is to change. None is removed.
type Wanted = BTreeMap<DefinitionKey, Option<Definition>>;

fn keep_secret(state: &State, client: ClientId, definition: &mut Definition) {
    let Definition::Handler(handler) = definition else { return };
    let known =
        state.handlers.of(client).get(&handler.name).cloned().and_then(|mut known| known.endpoint()?.secret.take());
    if let Some(endpoint) = handler.endpoint() {
        endpoint.secret = endpoint.secret.take().or(known);
    }
}

/// Each group that is named exists, and has nodes that do.
fn check_groups(state: &State, client: ClientId, wanted: &Wanted) -> Result<(), Refusal> {
    let exists = |name: &Name| match wanted.get(&DefinitionKey::Group(name.clone())) {
        Some(group) => group.is_some(),
        None => Group::is_default(name) || state.groups.contains_key(name),
    };
    for (key, definition) in wanted {
        match (key, definition) {
            (_, Some(Definition::Group(group))) => {
                group.nodes.iter().try_for_each(|node| nodes::check_known(state, node))?
            }
            (
                _,
                Some(
                    Definition::Registration(Registration { group: Some(name), .. })
                    | Definition::Settings(Settings { group: Some(name), .. }),
                ),
            ) if !exists(name) => {
                return Err(missing(state, client, &DefinitionKey::Group(name.clone())));
            }
            (DefinitionKey::Group(name), None) => {
                let registrations = state
                    .registrations
                    .iter()
                    .map(|(of, pattern, it)| (of, DefinitionKey::Registration(pattern.clone()), &it.group));
                let mut users = registrations
                    .chain(state.settings.iter().map(|(of, (), it)| (of, DefinitionKey::Settings, &it.group)));
                let user = users.find(|(of, key, group)| {
                    group.as_ref() == Some(name) && !(*of == client && wanted.contains_key(key))
                });
                if let Some(user) = user.and_then(|(of, ..)| state.clients.get(&of)) {
                    return Err(Refusal::conflict(format!(
                        "client {} still uses group {name}, in a registration or its settings",
                        user.name
                    )));
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// No two handlers may have the same function pattern.
fn check_routes(state: &State, client: ClientId, wanted: &Wanted) -> Result<(), Refusal> {
    let mut new_routes = BTreeMap::new();
    for definition in wanted.values().flatten() {
        let Definition::Handler(Handler { name, functions, .. }) = definition else { continue };
        for function in functions {
            let stays = |other: &&Name| !wanted.contains_key(&DefinitionKey::Handler((*other).clone()));
            let other = new_routes.insert(function, name).or(state.routes.of(client).get(function).filter(stays));
            if let Some(other) = other.filter(|other| *other != name) {
                return Err(Refusal::conflict(format!("handler {other} already serves {function}"))
                    .hint(format!("quorun handler delete {}", quoted(other))));
            }
        }
    }
    Ok(())
}

fn get(state: &State, client: ClientId, key: &DefinitionKey) -> Option<Definition> {
    match key {
        DefinitionKey::Registration(pattern) => {
            state.registrations.of(client).get(pattern).cloned().map(Definition::Registration)
        }
        DefinitionKey::Handler(name) => state.handlers.of(client).get(name).cloned().map(Definition::Handler),
        DefinitionKey::Group(name) => state.groups.get(name).cloned().map(Definition::Group),
        DefinitionKey::Settings => Some(Definition::Settings(settings(state, client).clone())),
    }
}

fn missing(state: &State, client: ClientId, key: &DefinitionKey) -> Refusal {
    match key {
        DefinitionKey::Registration(pattern) => {
            Refusal::not_found(format!("there is no registration {pattern}")).hint("quorun queue registrations")
        }
        DefinitionKey::Group(name) => {
            unknown("group", name, state.groups.keys().map(|name| &**name), "quorun group list")
        }
        DefinitionKey::Settings => Refusal::not_found("the client has no settings"),
        DefinitionKey::Handler(name) => {
            unknown("handler", name, state.handlers.of(client).keys().map(|name| &**name), "quorun handler list")
        }
    }
}

fn insert(state: &mut State, client: ClientId, definition: Definition) {
    match definition {
        Definition::Registration(registration) => {
            state.registrations.of_mut(client).put(registration.pattern.clone(), registration);
        }
        Definition::Group(group) => state.groups.put(group.name.clone(), group),
        Definition::Settings(settings) => state.settings.of_mut(client).put((), settings),
        Definition::Handler(handler) => {
            for function in &handler.functions {
                state.routes.of_mut(client).put(function.clone(), handler.name.clone());
            }
            state.handlers.of_mut(client).put(handler.name.clone(), handler);
        }
    }
}

fn remove(state: &mut State, client: ClientId, key: &DefinitionKey) {
    match key {
        DefinitionKey::Registration(pattern) => {
            state.registrations.of_mut(client).remove(pattern);
            pacing::forget(state, client, pattern);
        }
        DefinitionKey::Group(name) => drop(state.groups.remove(name)),
        DefinitionKey::Settings => drop(state.settings.of_mut(client).remove(&())),
        DefinitionKey::Handler(name) => {
            outages::forget(state, client, name);
            for function in state.handlers.of_mut(client).remove(name).iter().flat_map(|handler| &handler.functions) {
                state.routes.of_mut(client).remove(function);
            }
        }
    }
}

impl Answers for ListDefinitions {
    fn answer(self, state: &State, Actor { client, .. }: Actor) -> Result<Vec<Definition>, Refusal> {
        Ok(match self.kind {
            DefinitionKind::Registration => {
                state.registrations.of(client).values().cloned().map(Definition::Registration).collect()
            }
            DefinitionKind::Handler => state
                .handlers
                .of(client)
                .values()
                .cloned()
                .map(Handler::without_secrets)
                .map(Definition::Handler)
                .collect(),
            DefinitionKind::Group => state.groups.values().cloned().map(Definition::Group).collect(),
            DefinitionKind::Settings => vec![Definition::Settings(settings(state, client).clone())],
        })
    }
}
