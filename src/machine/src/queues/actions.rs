//! What each of the operators' actions does to one queue. [`super::sweeps`] carries it over a pattern.

use quorun_api::{
    ActivateQueues, DeleteQueues, Filter, Name, NoSend, ParkFailed, QueueName, Refusal, RestoreParked, RetryQueues,
    Swept, quoted,
};
use serde::{Deserialize, Serialize};

use super::sweeps::{self, Sweep};
use super::units::{self, Activated, Error, StoredUnit, UnitId};
use super::{readiness, removal, stops};
use crate::cluster::scheduler;
use crate::operations::{Actor, Changes};
use crate::state::{ClientId, State};
use crate::work::endings;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Nothing but the settling that follows each visit.
    Refresh,
    /// The same, and counts the queues.
    Stop,
    Restart {
        activate: bool,
    },
    Activate {
        force: bool,
    },
    Retry,
    Park(Name),
    Restore,
    DeleteFirst(Name),
    DeleteAll(Name),
    DeleteParked(Name),
}

impl Action {
    /// A restart has already taken its stops off when it meets a queue that it cannot change.
    pub fn may_be_refused(&self) -> bool {
        !matches!(self, Self::Restart { .. })
    }
}

pub enum Source {
    Queues,
    Failed,
    Parked,
}

pub enum Visit {
    Finished,
    /// The budget ran out before this unit of the queue.
    UpTo(UnitId),
}

impl Sweep {
    fn filters_errors(&self) -> bool {
        self.filter.error.is_some() || self.filter.since.is_some() || self.filter.until.is_some()
    }

    pub fn source(&self) -> Source {
        match self.action {
            Action::Restore | Action::DeleteParked(_) => Source::Parked,
            Action::Retry | Action::Park(_) => Source::Failed,
            Action::DeleteFirst(_) if self.filters_errors() => Source::Failed,
            _ => Source::Queues,
        }
    }

    /// Whether it is part of the way through deleting this queue.
    pub fn is_inside(&self, (_, unit): &(QueueName, UnitId)) -> bool {
        matches!(self.action, Action::DeleteAll(_)) && *unit > 0
    }

    pub fn withholds(&self, queue: &QueueName) -> bool {
        match self.action {
            Action::Restart { activate: false } => self.is_before(queue),
            Action::DeleteAll(_) if self.filter == Filter::default() => self.is_before(queue),
            Action::DeleteAll(_) if !self.filter.dry_run => {
                self.next.as_ref().is_some_and(|place| place.0 == *queue && self.is_inside(place))
            }
            _ => false,
        }
    }

    fn selects(&self, error: Option<&Error>) -> bool {
        let Some(error) = error.filter(|error| error.fence < self.id) else {
            return !self.filters_errors() && !matches!(self.source(), Source::Failed);
        };
        let holds = |text: &String| error.failure.text.to_ascii_lowercase().contains(&text.to_ascii_lowercase());
        self.filter.error.as_ref().is_none_or(holds)
            && self.filter.since.is_none_or(|since| since <= error.time)
            && self.filter.until.is_none_or(|until| error.time < until)
    }

    /// Acts on a queue or a parked unit, and counts it. An error leaves it as it was.
    pub fn visit(
        &mut self,
        state: &mut State,
        client: ClientId,
        place: &(QueueName, UnitId),
        budget: &mut usize,
    ) -> Result<Visit, Refusal> {
        let (queue, action) = (&place.0, self.action.clone());
        let unit = match (&action, self.source()) {
            (Action::Refresh, _) => return Ok(Visit::Finished),
            (Action::Stop, _) => {
                self.counts.changed += 1;
                return Ok(Visit::Finished);
            }
            (Action::DeleteAll(user), _) if self.is_inside(place) => {
                return Ok(self.delete_from(state, client, place, user, budget));
            }
            (_, Source::Parked) => state
                .units
                .get(client, &place.1)
                .filter(|unit| unit.queues.iter().any(|queue| self.pattern.matches(queue))),
            (Action::DeleteFirst(_), _) => self.first_at_command(state, client, queue),
            _ => units::first_of(state, client, queue),
        };
        let error = |unit: &StoredUnit| unit.parked.as_ref().map_or(&unit.error, |parking| &parking.error).clone();
        let Some(unit) = unit.filter(|unit| unit.id < self.id && self.selects(error(unit).as_deref())) else {
            return Ok(Visit::Finished);
        };
        *budget = budget.saturating_sub(unit.queues.len() - 1);
        self.check(state, queue, &unit)?;

        // An error that is gone is gone from all the unit's queues, which the sweep then does not meet again.
        let ends_error = matches!(self.source(), Source::Failed) && !self.filter.dry_run;
        let queues =
            if ends_error { unit.queues.iter().filter(|queue| self.pattern.matches(queue)).count() } else { 1 };
        self.counts.changed += queues as u64;
        self.counts.units += u64::from(matches!(action, Action::DeleteFirst(_) | Action::DeleteParked(_)));
        match action {
            Action::DeleteAll(user) => {
                return Ok(self.delete_from(state, client, &(queue.clone(), unit.id), &user, budget));
            }
            _ if self.filter.dry_run => {}
            Action::Refresh | Action::Stop => {}
            Action::Restart { activate } => self.restart(state, queue, unit, activate)?,
            Action::Activate { force } => self.activate(state, queue, unit, force),
            Action::Retry => self.clear_error(state, StoredUnit { spent: 0, ..unit }),
            Action::Park(user) => removal::park(state, unit, Some(&user)),
            Action::Restore => removal::restore(state, unit),
            Action::DeleteFirst(user) | Action::DeleteParked(user) => removal::delete(state, unit, &user, false),
        }
        Ok(Visit::Finished)
    }

    /// Deleting a unit that is in several queues makes others first, and those were not meant. A dry run, which
    /// deletes nothing, meets such a unit only where the real one would: in the first of them.
    fn first_at_command(&self, state: &State, client: ClientId, queue: &QueueName) -> Option<StoredUnit> {
        let row = state.queues.get(client, queue).filter(|row| row.advanced < self.id)?;
        let unit = state.units.get(client, &row.first)?;
        let met_before = |other: &QueueName| {
            other < queue
                && self.pattern.matches(other)
                && state.queues.get(client, other).is_some_and(|other| other.first == unit.id)
        };
        (!self.filter.dry_run || !unit.queues.iter().any(met_before)).then_some(unit)
    }

    fn check(&self, state: &State, queue: &QueueName, unit: &StoredUnit) -> Result<(), Refusal> {
        let not_on_hold = |verb: &str| match unit.held {
            true => Err(Refusal::conflict(format!(
                "unit {} is on hold, so only a command that names it runs it again",
                unit.tid(state)
            ))
            .hint(format!("quorun unit {verb} {}", quoted(unit.tid(state))))),
            false => Ok(()),
        };
        match self.action {
            Action::Refresh | Action::Stop | Action::Restart { .. } => Ok(()),
            Action::Activate { .. } if unit.nosend == Some(NoSend::X) => {
                Err(Refusal::conflict(format!("queue {queue} is NOSEND, so it can only be pulled"))
                    .hint(format!("quorun queue pull {} -- PROGRAM", quoted(queue))))
            }
            Action::Retry if unit.prepared.is_some() => removal::check_idle(state, unit),
            Action::Activate { force } => match stops::describe(state, unit.client, queue, unit.id) {
                Some((stopped, hint)) => {
                    Err(Refusal::conflict(format!("queue {queue} {stopped}, so it cannot be activated")).hint(hint))
                }
                None if force || unit.claim.is_none() && unit.is_on_hold() => not_on_hold("retry"),
                None => Ok(()),
            },
            Action::Retry => not_on_hold("retry"),
            Action::Restore => not_on_hold("restore").and(removal::check_idle(state, unit)),
            Action::Park(_) | Action::DeleteFirst(_) | Action::DeleteAll(_) | Action::DeleteParked(_) => {
                removal::check_idle(state, unit)
            }
        }
    }

    fn clear_error(&self, state: &mut State, mut unit: StoredUnit) {
        if !unit.held && unit.error.as_ref().is_some_and(|error| error.fence < self.id) {
            units::set_error(state, &mut unit, None);
        }
        units::save(state, unit);
    }

    fn restart(
        &mut self,
        state: &mut State,
        queue: &QueueName,
        unit: StoredUnit,
        activate: bool,
    ) -> Result<(), Refusal> {
        let (client, stopped) = (unit.client, stops::describe(state, unit.client, queue, unit.id));
        // A wildcard does not start unregistered queues, which may be waiting to be pulled.
        let by_hand = self.pattern.is_exact() && readiness::registration(state, &unit).is_none();
        self.clear_error(state, unit);
        if let Some((stopped, _)) = stopped {
            self.counts.changed -= 1;
            return Err(Refusal::conflict(format!("queue {queue} {stopped}")));
        }
        units::update_queue(state, client, queue, |queue| {
            queue.released = if activate { self.id } else { queue.released };
            queue.activated = match queue.activated {
                _ if !activate => Activated::Withheld,
                kept @ Activated::ByHand { .. } => kept,
                _ if by_hand => Activated::ByHand { despite: 0 },
                _ => Activated::ByScheduler,
            }
        });
        Ok(())
    }

    fn activate(&self, state: &mut State, queue: &QueueName, unit: StoredUnit, force: bool) {
        // A queue that the scheduler runs anyway stays the scheduler's, so that a later stop or deregistration holds.
        let activated = match (readiness::registration(state, &unit), scheduler::stopped(state, unit.client)) {
            (Some(_), None) => Activated::ByScheduler,
            (_, stop) => Activated::ByHand { despite: stop.unwrap_or(0) },
        };
        units::update_queue(state, unit.client, queue, |queue| {
            (queue.activated, queue.released) = (activated, self.id)
        });
        let replaced = unit.claim.filter(|fence| force && *fence < self.id);
        self.clear_error(state, unit);
        replaced.into_iter().for_each(|fence| endings::replace(state, fence));
    }

    fn delete_from(
        &mut self,
        state: &mut State,
        client: ClientId,
        (queue, from): &(QueueName, UnitId),
        user: &Name,
        budget: &mut usize,
    ) -> Visit {
        let (mut doomed, mut visit) = (Vec::new(), Visit::Finished);
        for id in units::positions(state, client, queue, *from).take_while(|id| *id < self.id) {
            if *budget == 0 {
                visit = Visit::UpTo(id);
                break;
            }
            let unit = state.units.get(client, &id).filter(|unit| removal::check_idle(state, unit).is_ok());
            *budget = budget.saturating_sub(unit.as_ref().map_or(1, |unit| unit.queues.len()));
            doomed.extend(unit);
        }
        self.counts.units += doomed.len() as u64;
        // From the back, so that each does not first become the front of the queue.
        doomed
            .into_iter()
            .rev()
            .filter(|_| !self.filter.dry_run)
            .for_each(|unit| removal::delete(state, unit, user, false));
        visit
    }
}

impl Changes for ActivateQueues {
    fn apply(self, state: &mut State, actor: Actor) -> Result<Swept, Refusal> {
        sweeps::begin(state, actor.client, self.pattern, Action::Activate { force: self.force }, Filter::default())
    }
}

impl Changes for RetryQueues {
    fn apply(self, state: &mut State, actor: Actor) -> Result<Swept, Refusal> {
        sweeps::begin(state, actor.client, self.pattern, Action::Retry, self.filter)
    }
}

impl Changes for ParkFailed {
    fn apply(self, state: &mut State, actor: Actor) -> Result<Swept, Refusal> {
        sweeps::begin(state, actor.client, self.pattern, Action::Park(actor.user.clone()), self.filter)
    }
}

impl Changes for RestoreParked {
    fn apply(self, state: &mut State, actor: Actor) -> Result<Swept, Refusal> {
        sweeps::begin(state, actor.client, self.pattern, Action::Restore, self.filter)
    }
}

impl Changes for DeleteQueues {
    fn apply(self, state: &mut State, actor: Actor) -> Result<Swept, Refusal> {
        let action = match (self.first, self.parked) {
            (true, true) => return Err(Refusal::invalid("give either first or parked, not both")),
            (true, false) => Action::DeleteFirst,
            (false, true) => Action::DeleteParked,
            (false, false) => Action::DeleteAll,
        };
        sweeps::begin(state, actor.client, self.pattern, action(actor.user.clone()), self.filter)
    }
}
