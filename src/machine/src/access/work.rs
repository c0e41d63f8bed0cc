//! The rights behind work that runs later: checked when it is defined, and again when it starts.

use quorun_api::Right::*;
use quorun_api::{Definition, DefinitionKey, DefinitionKind, Job, Name, Outcome, Pattern, Refusal, Scope, Step};

use super::needs::jobs;
use super::{Permit, Rights};
use crate::definitions::references;
use crate::operations::Actor;
use crate::queues::units::StoredUnit;
use crate::state::State;

impl Rights<'_> {
    /// `new` is None for what is removed.
    pub fn defines(self, key: &DefinitionKey, new: Option<&Definition>) -> Permit {
        use DefinitionKind as Kind;
        let old = crate::definitions::get(self.state, self.owner(), key);
        match key.kind {
            Kind::Group | Kind::Mode | Kind::Timetable | Kind::Handler | Kind::Destination | Kind::Command => {
                self.need_cluster(&format!("{}s", key.kind))?
            }
            Kind::Settings => {
                self.need(Configure, Scope::whole())?;
                let retention = |it: Option<&Definition>| it?.try_as_settings_ref()?.log_retention;
                if retention(old.as_ref()) != retention(new) {
                    self.need_cluster("the audit and system logs")?;
                }
            }
            Kind::Registration => self.need(Configure, Scope::ANY.queues(key.name.parse::<Pattern>()?))?,
            Kind::Periodic => old
                .iter()
                .chain(new)
                .filter_map(Definition::try_as_periodic_ref)
                .try_for_each(|it| self.need(Configure, Scope::ANY.queues(&it.queue)))?,
            Kind::Job => self.on_jobs(&key.name.parse()?)?,
            Kind::Calendar | Kind::Event | Kind::Variant if old.is_none() => self.need(Plan, Scope::ANY)?,
            Kind::Calendar | Kind::Event => self.need(Modify, jobs(Pattern::ALL))?,
            Kind::Variant => self.changes_variant(key)?,
        }
        match new {
            Some(Definition::Settings(settings)) => self.acts_as(settings.context_user.as_ref()),
            Some(Definition::Registration(registration)) => self.acts_as(registration.user.as_ref()),
            Some(Definition::Periodic(it)) => self.need(Send, Scope::ANY.queues(&it.queue).functions(&it.function)),
            Some(Definition::Job(job)) => job.steps.iter().try_for_each(|step| self.runs(job, step)),
            _ => Ok(()),
        }
    }

    /// A variant's parameters reach the jobs that use it, which run as their owners.
    fn changes_variant(self, key: &DefinitionKey) -> Permit {
        self.need(Plan, Scope::ANY)?;
        if self.is_over_cluster() {
            return Ok(());
        }
        references::listeners(self.state, self.owner(), &(key.clone(), String::new())).iter().try_for_each(|name| {
            let entry = crate::jobs::catalog::get(self.state, self.owner(), name)?;
            let check = || {
                self.on_jobs(&name.into())?;
                self.acts_as(Some(&entry.state.owner))?;
                // Whoever may not release a job may not change what a released one does.
                if entry.state.released {
                    self.need(Release, jobs(name))?;
                }
                let mut using = entry.job.steps.iter().filter(|step| step.variant.as_deref() == Some(&key.name));
                using.try_for_each(|step| self.runs(&entry.job, step))
            };
            check().map_err(|denied| denied.about(format_args!("job {name} uses it")))
        })
    }

    fn acts_as(self, user: Option<&Name>) -> Permit {
        let Some(user) = user.filter(|user| *user != self.actor.user) else { return Ok(()) };
        self.need(ActAs, Scope::ANY.users(user))?;
        let other = Rights::of(self.state, Actor { user, ..self.actor });
        if other.is_over_cluster() {
            self.need_cluster("steps and queues that run as a cluster administrator")?;
        }
        other.is_member().then_some(()).ok_or_else(|| {
            other.no_member().hint(format!(
                "quorun --client {} user grant {} view",
                quorun_api::quoted(self.client),
                quorun_api::quoted(user)
            ))
        })
    }

    pub fn runs(self, job: &Job, step: &Step) -> Permit {
        if !step.program.is_empty() {
            self.need_cluster("external programs")?;
        }
        // A variable such as LD_PRELOAD, or a folder with the right files, would make a command run anything.
        if !step.env.is_empty() || step.folder.is_some() || step.os_user.is_some() {
            self.need_cluster("a step's variables, folder and operating-system user")?;
        }
        step.function
            .iter()
            .try_for_each(|function| self.need_one([Plan, Modify], jobs(&job.name).functions(function)))?;
        step.command
            .iter()
            .chain(&step.print)
            .try_for_each(|command| self.need(RunCommand, Scope::ANY.commands(command)))?;
        let sends = |function: Name| self.need(Send, Scope::ANY.functions(&function));
        step.mail.iter().try_for_each(|_| self.need(ReadSpool, jobs(&job.name)).and(sends(Name::MAIL)))?;
        job.notify.first().map_or(Ok(()), |_| sends(Name::NOTIFICATION))?;
        self.acts_as(step.user.as_ref())
    }

    /// What a worker returns, it sends and raises by its own rights.
    pub fn returns(self, outcome: &Outcome) -> Permit {
        outcome.events.first().map_or(Ok(()), |_| self.need(Raise, Scope::ANY))?;
        outcome.follow_ups.first().map_or(Ok(()), |_| self.sends(&outcome.follow_ups))
    }
}

/// A unit runs only as a user who still belongs to its client. `instead` is its registration's.
pub fn may_start(state: &State, unit: &StoredUnit, instead: Option<&Name>) -> Permit {
    let rights = Rights::of(state, Actor { client: unit.client, user: instead.unwrap_or(&unit.user) });
    if rights.is_member() { Ok(()) } else { Err(Refusal::about(rights.no_member(), "it cannot start")) }
}
