//! How long things took, for the host's histograms. None of this is stored.

use quorun_api::{Name, Pattern, Span};

use crate::outbound::sides;
use crate::state::{ClientId, State};

pub struct Timing {
    pub subject: Timed,
    pub span: Span,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timed {
    pub stage: Stage,
    pub client: Name,
    /// For a unit: its destination, or else its registration.
    pub destination: Option<Name>,
    pub registration: Option<Pattern>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// From its sending to its first attempt.
    UnitWaited,
    UnitDone,
    UnitFailed,
    RunWaited,
    RunEnded,
}

fn subject(state: &State, client: ClientId, stage: Stage, registration: Option<&Pattern>) -> Option<Timed> {
    let destination = sides::destination(state, client);
    let registration = registration.filter(|_| destination.is_none()).cloned();
    Some(Timed { stage, client: state.clients.get(&client)?.name.clone(), destination, registration })
}

pub fn note(state: &mut State, client: ClientId, stage: Stage, registration: Option<&Pattern>, span: Span) {
    let timing = subject(state, client, stage, registration).map(|subject| Timing { subject, span });
    state.timings.extend(timing);
}

/// All that can be timed with the present definitions.
pub fn subjects(state: &State) -> Vec<Timed> {
    let (mut all, nameless) = (Vec::new(), Pattern::NAMELESS);
    for (&id, client) in state.clients.iter() {
        let registrations = state.registrations.of(id).keys().chain([&nameless]);
        for registration in registrations.take(if client.side.is_some() { 1 } else { usize::MAX }) {
            let stages = [Stage::UnitWaited, Stage::UnitDone, Stage::UnitFailed];
            all.extend(stages.into_iter().filter_map(|stage| subject(state, id, stage, Some(registration))));
        }
        let stages = [Stage::RunWaited, Stage::RunEnded].into_iter().filter(|_| client.side.is_none());
        all.extend(stages.filter_map(|stage| subject(state, id, stage, None)));
    }
    all
}
