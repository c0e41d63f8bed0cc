//! Which definition refers to which. So nothing that is in use is deleted, and an event finds its jobs.

use std::collections::BTreeSet;

use quorun_api::{Definition, DefinitionKey, DefinitionKind, Name, Refusal};

use crate::state::key::Range;
use crate::state::{ClientId, State};

/// What is referred to, and the argument that a job waits for. That is empty for any argument, and for other references.
pub type Reference = (DefinitionKey, String);

pub fn of(definition: &Definition) -> BTreeSet<Reference> {
    use quorun_api::DefinitionKind::*;

    let mut all = BTreeSet::new();
    let mut add = |kind: DefinitionKind, name: Option<&Name>| {
        let stored = name.filter(|name| kind != Group || !quorun_api::Group::is_default(name));
        all.extend(stored.map(|name| (kind.key(name), String::new())));
    };
    match definition {
        Definition::Registration(registration) => add(Group, registration.group.as_ref()),
        Definition::Settings(settings) => add(Group, settings.group.as_ref()),
        Definition::Destination(destination) => add(Group, destination.terms.group.as_ref()),
        Definition::Timetable(timetable) => timetable.modes().for_each(|mode| add(Mode, Some(mode))),
        Definition::Job(job) => {
            add(Group, job.group.as_ref());
            add(Calendar, job.start.calendar.as_ref());
            add(Mode, job.start.at_mode.as_ref());
            job.start.predecessors().for_each(|(name, _)| add(Job, Some(name)));
            job.recipients().for_each(|recipient| add(Destination, Some(&recipient.to)));
            for step in &job.steps {
                add(Variant, step.variant.as_ref());
                add(Command, step.command.as_ref());
                add(Command, step.print.as_ref());
            }
            let argument = job.start.argument.clone().unwrap_or_default();
            all.extend(job.start.after_event.as_ref().map(|event| (Event.key(event), argument)));
        }
        _ => {}
    }
    all
}

/// The nodes that it names.
pub fn nodes(definition: &Definition) -> Vec<&Name> {
    match definition {
        Definition::Group(group) => group.nodes.iter().collect(),
        Definition::Mode(mode) => mode.nodes.keys().collect(),
        Definition::Job(job) => job.steps.iter().flat_map(|step| &step.host).chain(&job.node).collect(),
        _ => Vec::new(),
    }
}

pub(super) fn add(state: &mut State, client: ClientId, user: &Definition) {
    of(user).into_iter().for_each(|(used, argument)| state.uses.insert(client, &(used, (argument, user.key())), ()));
}

pub(super) fn remove(state: &mut State, client: ClientId, user: &Definition) {
    of(user).into_iter().for_each(|(used, argument)| state.uses.remove(client, &(used, (argument, user.key()))));
}

/// The jobs that wait for an event with just this argument, for a job, or for a mode.
pub fn listeners(state: &State, client: ClientId, reference: &Reference) -> Vec<Name> {
    let users = state.uses.scan(client, Range::under(reference)).map(|((_, (_, user)), ())| user);
    users.filter(|user| user.kind == DefinitionKind::Job).filter_map(|user| user.name.parse().ok()).collect()
}

/// Refuses to remove what is in use, other than by those that `go_too`.
pub fn check_unused(
    state: &State,
    client: ClientId,
    key: &DefinitionKey,
    go_too: impl Fn(&DefinitionKey) -> bool,
) -> Result<(), Refusal> {
    for (&id, other) in state.clients.iter().filter(|(id, _)| **id == client || key.kind.is_for_all_clients()) {
        let mut users = state.uses.scan(id, Range::under(key)).map(|((_, (_, user)), ())| user);
        if let Some(user) = users.find(|user| super::keeper(client, user.kind) != id || !go_too(user)) {
            let user = if id == client { user.to_string() } else { format!("client {}", other.name) };
            return Err(Refusal::conflict(format!("{user} still uses {key}")));
        }
    }
    Ok(())
}
