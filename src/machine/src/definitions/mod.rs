//! Stores definitions of every kind, lists them, and finds the one that covers a queue or a function.

mod applying;
pub mod references;

use quorun_api::encoding::encode;
use quorun_api::{
    Definition, DefinitionKey, DefinitionKind, Destination, ExternalCommand, Group, Handler, ListDefinitions, Name,
    Page, Pattern, QueueName, Refusal, Registration, Settings, ShowDefinition,
};
use serde::{Deserialize, Serialize};

use crate::cluster::{clients, timers};
use crate::jobs::{catalog, modes, planning};
use crate::operations::{Actor, Answers, page, unknown};
use crate::outbound::sides;
use crate::patterns;
use crate::queues::{outages, periodic};
use crate::state::key::Range;
use crate::state::{ClientId, State};
use crate::work::pacing;

static DEFAULT_REGISTRATION: Registration = Registration::new(Pattern::NAMELESS);
/// So many bytes of a definition cost as much as a row.
const BYTES_A_ROW: usize = 4096;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Defined {
    definition: Definition,
    /// The named set that created it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    set: Option<Name>,
}

/// The settings of a pattern. Those of a registration that has been removed are the defaults.
pub fn registration<'a>(state: &'a State, client: ClientId, pattern: &Pattern) -> &'a Registration {
    state.registrations.of(client).get(pattern).unwrap_or(&DEFAULT_REGISTRATION)
}

/// Runs the units that name no queue, and unregistered queues that are activated.
pub fn default_registration(state: &State, client: ClientId) -> &Registration {
    // A destination's cap is for all its queues.
    registration(state, client, &if sides::side(state, client).is_some() { Pattern::ALL } else { Pattern::NAMELESS })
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
    state.settings.of(sides::owner(state, client)).get(&()).unwrap_or(&Settings::DEFAULT)
}

/// The group whose nodes run a registration's queues. None is all nodes.
pub fn group_name<'a>(state: &'a State, client: ClientId, registration: &'a Registration) -> Option<&'a Name> {
    registration.group.as_ref().or(settings(state, client).group.as_ref()).filter(|name| !Group::is_default(name))
}

pub fn check_group(state: &State, name: &Name) -> Result<(), Refusal> {
    if Group::is_default(name) {
        Ok(())
    } else {
        find(state, clients::DEFAULT, &DefinitionKind::Group.key(name)).map(drop)
    }
}

/// The client whose rows hold a kind. What is for all clients is the default client's.
fn keeper(client: ClientId, kind: DefinitionKind) -> ClientId {
    if kind.is_for_all_clients() { clients::DEFAULT } else { client }
}

pub fn get(state: &State, client: ClientId, key: &DefinitionKey) -> Option<Definition> {
    state.definitions.get(keeper(client, key.kind), key).map(|defined| defined.definition)
}

pub fn find(state: &State, client: ClientId, key: &DefinitionKey) -> Result<Definition, Refusal> {
    get(state, client, key).ok_or_else(|| missing(state, client, key))
}

/// `open` is the `try_as` method of that kind.
pub fn named<T>(
    state: &State,
    client: ClientId,
    kind: DefinitionKind,
    name: &Name,
    open: fn(Definition) -> Option<T>,
) -> Result<T, Refusal> {
    let key = kind.key(name);
    get(state, client, &key).and_then(open).ok_or_else(|| missing(state, client, &key))
}

pub fn destination(state: &State, client: ClientId, name: &Name) -> Result<Box<Destination>, Refusal> {
    named(state, client, DefinitionKind::Destination, name, Definition::try_as_destination)
}

pub fn command(state: &State, client: ClientId, name: &Name) -> Result<ExternalCommand, Refusal> {
    named(state, client, DefinitionKind::Command, name, Definition::try_as_command)
}

pub fn missing(state: &State, client: ClientId, key: &DefinitionKey) -> Refusal {
    let list = match key.kind {
        DefinitionKind::Registration => {
            return Refusal::not_found(format!("there is no {key}")).hint("quorun queue registrations");
        }
        kind if kind.is_single() => return Refusal::not_found(format!("there is no {key}")),
        kind => format!("quorun {kind} list"),
    };
    // Those that sort next to it. Reading all could take long.
    let (client, around) = (keeper(client, key.kind), || Range::under(&key.kind).from(key));
    let near =
        state.definitions.scan(client, around()).take(10).chain(state.definitions.scan_back(client, around()).take(10));
    let near: Vec<_> = near.map(|(key, _)| key.name).collect();
    unknown(key.kind.as_ref(), &key.name, near.iter().map(|name| &**name), &list)
}

/// Stores a definition that has been checked. One that it replaces stays in its set.
pub fn put(state: &mut State, actor: Actor, definition: Definition, set: Option<&Name>) {
    let key = definition.key();
    let client = keeper(actor.client, key.kind);
    let old = take(state, client, &key);
    let set = old.as_ref().map_or(set.filter(|_| client == actor.client).cloned(), |old| old.set.clone());
    set.iter().for_each(|set| state.sets.insert(client, &(set.clone(), key.clone()), ()));
    references::add(state, client, &definition);
    state.definitions.insert(client, &key, Defined { definition: definition.clone(), set });

    let old = old.map(|old| old.definition);
    match definition {
        Definition::Registration(registration) => {
            state.registrations.of_mut(client).put(registration.pattern.clone(), registration)
        }
        Definition::Group(group) => state.groups.put(group.name.clone(), group),
        Definition::Settings(settings) => {
            state.settings.of_mut(client).put((), settings);
            settings_changed(state, client, old.and_then(Definition::try_as_settings).unwrap_or_default());
        }
        Definition::Destination(destination) => sides::define(state, client, &destination),
        Definition::Periodic(message) => periodic::define(state, actor, &message.name),
        Definition::Handler(handler) => {
            for function in &handler.functions {
                state.routes.of_mut(client).put(function.clone(), handler.name.clone());
            }
            state.handlers.of_mut(client).put(handler.name.clone(), handler);
        }
        Definition::Calendar(calendar) => {
            state.calendars.of_mut(client).put(calendar.name.clone(), calendar.into());
            old.inspect(|_| planning::review_all(state, client));
        }
        Definition::Job(job) => catalog::define(state, actor, old.and_then(Definition::try_as_job).as_deref(), &job),
        Definition::Mode(mode) => modes::redefine(state, &mode.name.clone(), Some(mode)),
        Definition::Timetable(_) => modes::retime(state),
        Definition::Event(_) | Definition::Command(_) | Definition::Variant(_) => {}
    }
}

pub fn remove(state: &mut State, client: ClientId, key: &DefinitionKey) {
    let client = keeper(client, key.kind);
    match take(state, client, key).map(|old| old.definition) {
        Some(Definition::Job(job)) => catalog::forget(state, client, &job.name),
        Some(Definition::Settings(old)) => settings_changed(state, client, old),
        Some(Definition::Destination(destination)) => sides::remove(state, client, &destination.name),
        Some(Definition::Periodic(message)) => periodic::forget(state, client, &message.name),
        Some(Definition::Mode(mode)) => modes::redefine(state, &mode.name, None),
        Some(Definition::Timetable(_)) => modes::retime(state),
        _ => {}
    }
}

fn settings_changed(state: &mut State, client: ClientId, old: Settings) {
    let new = settings(state, client).clone();
    if old.tz() != new.tz() {
        planning::review_all(state, client);
    }
    if (old.polled(), old.timer_interval()) != (new.polled(), new.timer_interval()) {
        timers::at_elapsed(state, client, 0, timers::Timer::AllPeriodic(None));
    }
}

/// Takes a definition out of all the tables that hold it. A job's run-time state stays.
fn take(state: &mut State, client: ClientId, key: &DefinitionKey) -> Option<Defined> {
    let old = state.definitions.get(client, key)?;
    state.definitions.remove(client, key);
    old.set.iter().for_each(|set| state.sets.remove(client, &(set.clone(), key.clone())));
    references::remove(state, client, &old.definition);
    match &old.definition {
        Definition::Registration(Registration { pattern, .. }) => {
            state.registrations.of_mut(client).remove(pattern);
            pacing::forget(state, client, pattern);
        }
        Definition::Group(group) => drop(state.groups.remove(&group.name)),
        Definition::Settings(_) => drop(state.settings.of_mut(client).remove(&())),
        Definition::Calendar(calendar) => drop(state.calendars.of_mut(client).remove(&calendar.name)),
        Definition::Handler(Handler { name, functions, .. }) => {
            outages::forget(state, client, name);
            state.handlers.of_mut(client).remove(name);
            for function in functions {
                // Another handler of the same request may have taken the function over.
                if state.routes.of(client).get(function) == Some(name) {
                    state.routes.of_mut(client).remove(function);
                }
            }
        }
        _ => {}
    }
    Some(old)
}

impl Answers for ListDefinitions {
    fn answer(self, state: &State, actor: Actor) -> Result<Page<Definition, DefinitionKey>, Refusal> {
        let rows =
            state.definitions.scan(keeper(actor.client, self.kind), Range::under(&self.kind).from(self.from.as_ref()));
        Ok(page(rows, |_, Defined { definition, .. }| {
            let cost = 1 + encode(&definition).len() / BYTES_A_ROW;
            ([definition.without_secrets()], cost)
        }))
    }
}

impl Answers for ShowDefinition {
    fn answer(self, state: &State, actor: Actor) -> Result<Definition, Refusal> {
        find(state, actor.client, &self.key).map(Definition::without_secrets)
    }
}
