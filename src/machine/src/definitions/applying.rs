//! Checks a request's definitions, with each other and with those that stay, and commits all or none.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use quorun_api::{
    Applied, Apply, Definition, DefinitionKey, DefinitionKind, Handler, Job, Name, Notify, Pattern, Refusal, limits,
    quoted,
};

use super::references::{self, Reference};
use crate::access::{Rights, quotas};
use crate::cluster::nodes;
use crate::jobs::catalog;
use crate::operations::{Actor, Changes};
use crate::outbound::sides;
use crate::queues::sweeps;
use crate::state::key::Range;
use crate::state::{ClientId, State};

/// What is to change. None is removed.
struct Wanted<'a> {
    state: &'a State,
    client: ClientId,
    changes: BTreeMap<DefinitionKey, Option<Definition>>,
}

impl Changes for Apply {
    fn apply(self, state: &mut State, actor: Actor) -> Result<Applied, Refusal> {
        let (set, dry_run) = (self.in_set.clone(), self.dry_run);
        let wanted = Wanted::new(state, actor, self)?;
        let mut applied = Applied::default();
        for (key, definition) in &wanted.changes {
            match (definition, super::get(state, actor.client, key)) {
                (None, _) => applied.removed.push(key.clone()),
                (Some(_), None) => applied.created.push(key.clone()),
                (Some(_), Some(_)) => applied.changed.push(key.clone()),
            }
        }
        let jobs = |keys: &[DefinitionKey]| keys.iter().filter(|key| key.kind == DefinitionKind::Job).count();
        quotas::check_jobs(state, actor.client, jobs(&applied.created), jobs(&applied.removed))?;
        if dry_run {
            return Ok(applied);
        }

        let mut registered = Vec::new();
        for (key, definition) in wanted.changes {
            registered
                .extend((key.kind == DefinitionKind::Registration).then(|| key.name.parse::<Pattern>().ok()).flatten());
            match definition {
                Some(definition) => super::put(state, actor, definition, set.as_ref()),
                None => super::remove(state, actor.client, &key),
            }
        }
        match &registered[..] {
            [] => {}
            [only] => sweeps::refresh(state, actor.client, only.clone()),
            _ => sweeps::refresh(state, actor.client, Pattern::ALL),
        }
        Ok(applied)
    }
}

impl<'a> Wanted<'a> {
    fn new(state: &'a State, actor: Actor, apply: Apply) -> Result<Self, Refusal> {
        let (client, rights) = (actor.client, Rights::of(state, actor));
        limits::DEFINITIONS.check(apply.set.len() + apply.remove.len())?;
        Refusal::first_of([(apply.prune && apply.in_set.is_none(), "only a named set can be pruned")])?;
        let (mut changes, mut mistakes) = (BTreeMap::new(), Vec::new());
        for mut definition in apply.set {
            let known = definition.target().is_some().then(|| super::get(state, client, &definition.key())).flatten();
            if let (Some(target), Some(mut known)) = (definition.target(), known) {
                known.target().into_iter().for_each(|known| target.keep_secrets(known));
            }
            if let Definition::Calendar(calendar) = &mut definition {
                calendar.sort();
            }
            let (key, checked) = (definition.key(), definition.check());
            let twice = changes.insert(key.clone(), Some(definition)).map(|_| Refusal::invalid("it is defined twice"));
            mistakes.extend(checked.err().or(twice).map(|mistake| (key, mistake)));
        }
        Refusal::of_mistakes(mistakes)?;

        for key in apply.remove {
            super::find(state, client, &key)?;
            changes.entry(key).or_insert(None);
        }
        for set in apply.in_set.iter().filter(|_| apply.prune) {
            let members = state.sets.keys(client, Range::under(set), 2 * limits::DEFINITIONS.most + 1);
            members.into_iter().for_each(|(_, key)| _ = changes.entry(key).or_insert(None));
            limits::DEFINITIONS.check(changes.values().filter(|change| change.is_none()).count())?;
        }
        // Whether a secret is the stored one is not for everyone to find out.
        let has_secrets =
            |key: &DefinitionKey| matches!(key.kind, DefinitionKind::Handler | DefinitionKind::Destination);
        changes.retain(|key, definition| {
            has_secrets(key) && !rights.is_over_cluster() || super::get(state, client, key) != *definition
        });
        Refusal::of_mistakes(
            changes.iter().filter_map(|(key, new)| Some((key.clone(), rights.defines(key, new.as_ref()).err()?))),
        )?;

        let new = changes
            .keys()
            .filter(|key| key.kind == DefinitionKind::Destination && super::get(state, client, key).is_none());
        limits::DESTINATIONS.check(state.sides.of(client).len() + new.count())?;

        let wanted = Self { state, client, changes };
        let mut seen = Seen::default();
        let checked =
            wanted.changes.iter().map(|(key, definition)| (key, wanted.check(key, definition.as_ref(), &mut seen)));
        Refusal::of_mistakes(checked.filter_map(|(key, result)| Some((key.clone(), result.err()?))))?;
        Ok(wanted)
    }

    /// As it will be.
    fn get(&self, key: &DefinitionKey) -> Option<Definition> {
        self.changes.get(key).cloned().unwrap_or_else(|| super::get(self.state, self.client, key))
    }

    fn check(&self, key: &DefinitionKey, definition: Option<&Definition>, seen: &mut Seen) -> Result<(), Refusal> {
        let Some(definition) = definition else {
            catalog::check_removable(key)?;
            if key.kind == DefinitionKind::Destination {
                sides::check_empty(self.state, self.client, &key.name.parse()?)?;
            }
            // One that changes is checked for what it then refers to.
            return references::check_unused(self.state, self.client, key, |user| self.changes.contains_key(user));
        };
        references::nodes(definition).into_iter().try_for_each(|node| nodes::check_known(self.state, node))?;
        for reference in references::of(definition) {
            self.check_reference(reference, seen)?;
        }
        match definition {
            Definition::Handler(handler) => self.check_routes(handler, seen),
            // Its units were checked for its kind, and a cluster may hold some of them already.
            Definition::Destination(new) => match super::destination(self.state, self.client, &new.name) {
                Ok(old) if old.is_mail() != new.is_mail() => sides::check_empty(self.state, self.client, &new.name)
                    .and_then(|()| {
                        references::check_unused(self.state, self.client, key, |user| self.changes.contains_key(user))
                    }),
                Ok(old) if (old.store, old.target_client()) != (new.store, new.target_client()) => {
                    sides::check_empty(self.state, self.client, &new.name)
                }
                _ => Ok(()),
            },
            Definition::Job(job) => self
                .check_arguments(job)
                .and_then(|()| self.check_recipients(job))
                .and_then(|()| self.check_no_cycle(&job.name, seen)),
            _ => Ok(()),
        }
    }

    fn check_reference(&self, reference: Reference, seen: &mut Seen) -> Result<(), Refusal> {
        let used = &reference.0;
        if !seen.listeners.contains_key(&reference) && self.get(used).is_none() {
            return Err(match self.changes.contains_key(used) {
                true => Refusal::conflict(format!("it uses {used}, which would be removed")),
                false => super::missing(self.state, self.client, used),
            });
        }
        let is_trigger = matches!(used.kind, DefinitionKind::Event | DefinitionKind::Job | DefinitionKind::Mode);
        let count = seen.listeners.entry(reference).or_insert_with_key(|reference| {
            let known = if is_trigger { references::listeners(self.state, self.client, reference) } else { Vec::new() };
            known.iter().filter(|job| !self.changes.contains_key(&DefinitionKind::Job.key(job))).count()
        });
        *count += usize::from(is_trigger);
        limits::LISTENERS.check(*count)
    }

    fn check_arguments(&self, job: &Job) -> Result<(), Refusal> {
        job.steps.iter().filter(|step| !step.arguments.is_empty()).try_for_each(|step| {
            let command =
                step.command.as_ref().and_then(|name| self.get(&DefinitionKind::Command.key(name))?.try_as_command());
            command.map_or(Ok(()), |command| command.admits(&step.arguments))
        })
    }

    fn check_recipients(&self, job: &Job) -> Result<(), Refusal> {
        job.recipients().try_for_each(|Notify { to, addresses, .. }| {
            let destination = self.get(&DefinitionKind::Destination.key(to)).and_then(Definition::try_as_destination);
            match (destination.is_some_and(|it| it.is_mail()), addresses.is_empty()) {
                (true, true) => Err(Refusal::invalid(format!("destination {to} sends mail, so it needs addresses"))),
                (false, false) => {
                    Err(Refusal::invalid(format!("destination {to} is no SMTP server, so it takes no addresses")))
                }
                _ => Ok(()),
            }
        })
    }

    /// No two handlers may have the same function pattern.
    fn check_routes(&self, Handler { name, functions, .. }: &Handler, seen: &mut Seen) -> Result<(), Refusal> {
        for function in functions {
            let stays = |other: &&Name| !self.changes.contains_key(&DefinitionKind::Handler.key(other));
            let known = self.state.routes.of(self.client).get(function).filter(stays).cloned();
            if let Some(other) =
                seen.routes.insert(function.clone(), name.clone()).or(known).filter(|other| other != name)
            {
                return Err(Refusal::conflict(format!("handler {other} already serves {function}"))
                    .hint(format!("quorun handler delete {}", quoted(other))));
            }
        }
        Ok(())
    }

    /// Goes through the predecessors, depth first, and through each job once for the whole request.
    fn check_no_cycle(&self, job: &Name, seen: &mut Seen) -> Result<(), Refusal> {
        let (mut path, mut on_path) = (Vec::<(Name, Vec<Name>)>::new(), BTreeSet::new());
        let mut next = Some(job.clone());
        loop {
            match next {
                Some(job) if on_path.contains(&job) => {
                    let cycle =
                        path.iter().map(|(name, _)| name).skip_while(|name| **name != job).take(20).join(" after ");
                    return Err(Refusal::conflict(format!(
                        "jobs cannot wait for each other in a cycle: {cycle} after {job}"
                    )));
                }
                Some(job) if seen.jobs.insert(job.clone()) => {
                    let definition = self.get(&DefinitionKind::Job.key(&job)).and_then(Definition::try_as_job);
                    let before =
                        definition.iter().flat_map(|job| job.start.predecessors()).map(|(name, _)| name.clone());
                    on_path.insert(job.clone());
                    path.push((job, before.collect()));
                }
                Some(_) => {}
                None => path.pop().into_iter().for_each(|(job, _)| _ = on_path.remove(&job)),
            }
            let Some((_, before)) = path.last_mut() else { return Ok(()) };
            next = before.pop();
        }
    }
}

/// What the checks of the request's earlier definitions have found.
#[derive(Default)]
struct Seen {
    listeners: BTreeMap<Reference, usize>,
    routes: BTreeMap<Pattern, Name>,
    jobs: BTreeSet<Name>,
}
