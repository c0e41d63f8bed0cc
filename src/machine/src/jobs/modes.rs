//! The active operation mode, and the timetable that switches it. The default client's scheduler keeps its times.

use itertools::Itertools;
use quorun_api::planning::{Answer, Question};
use quorun_api::{
    Counts, Definition, DefinitionKind, ModeInfo, Name, OperationMode, Refusal, ShowMode, Span, SwitchMode, Time,
    Timetable,
};
use serde::{Deserialize, Serialize};

use super::planning::{self, Subject};
use super::{JobTimer, catalog};
use crate::cluster::clients;
use crate::definitions;
use crate::definitions::references;
use crate::operations::{Actor, Answers, Changes};
use crate::state::{ClientId, State};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Modes {
    active: Option<OperationMode>,
    info: ModeInfo,
    /// The timetable's last switch that was made, or passed over.
    followed: Option<Time>,
    asked: Option<u64>,
    switches: Switches,
}

const SWITCHES_KEPT: usize = 50;

type Switches = Vec<(Time, Option<Name>)>;

/// The last switches, and the timetable with the zone that applies.
pub fn history(state: &State) -> (Switches, Option<Timetable>) {
    let with_zone = |it: Timetable| Timetable { tz: Some(planning::zone(state, clients::DEFAULT, &it.tz)), ..it };
    (state.globals.modes.switches.clone(), timetable(state).map(with_zone))
}

/// What the active mode sets for a node.
pub fn counts(state: &State, node: &Name) -> Counts {
    state.globals.modes.active.as_ref().map(|mode| mode.for_node(node)).unwrap_or_default()
}

/// A mode was changed, or with none, removed.
pub fn redefine(state: &mut State, name: &Name, mode: Option<OperationMode>) {
    let modes = &mut state.globals.modes;
    if modes.info.active.as_ref() == Some(name) {
        (modes.info.active, modes.active) = (mode.as_ref().map(|mode| mode.name.clone()), mode);
    }
}

/// The timetable has changed, so the mode that it gives for now becomes active.
pub fn retime(state: &mut State) {
    (state.globals.modes.followed, state.globals.modes.info.next_switch) = (None, None);
    ask(state);
}

pub fn time_has_come(state: &mut State) {
    let now = state.clock().wall;
    // If the clock steps back before the answer, that names the same switch again, and it needs a new timer.
    if state.globals.modes.info.next_switch.take_if(|next| *next <= now).is_some() {
        ask(state);
    }
}

pub fn ask(state: &mut State) {
    state.globals.modes.asked = timetable(state).map(|_| planning::ask(state, clients::DEFAULT, Subject::Timetable));
}

fn timetable(state: &State) -> Option<Timetable> {
    definitions::get(state, clients::DEFAULT, &DefinitionKind::Timetable.key(""))?.try_as_timetable()
}

pub fn question(state: &State, number: u64) -> Option<Question> {
    let timetable = timetable(state).filter(|_| state.globals.modes.asked == Some(number))?;
    Some(Question::Switch {
        zone: planning::zone(state, clients::DEFAULT, &timetable.tz),
        timetable,
        now: state.clock().wall,
    })
}

pub fn take_answer(state: &mut State, number: u64, answer: Answer) {
    let (Answer::Switch { last, next }, Some(_)) =
        (answer, state.globals.modes.asked.take_if(|asked| *asked == number))
    else {
        return;
    };
    if std::mem::replace(&mut state.globals.modes.info.next_switch, next) != next {
        next.into_iter().for_each(|time| JobTimer::Switch.at(state, clients::DEFAULT, time));
    }
    if let Some((time, name)) = last.filter(|(time, _)| Some(*time) > state.globals.modes.followed) {
        state.globals.modes.followed = Some(time);
        find(state, &name).into_iter().for_each(|mode| switch(state, Some(mode), None));
    }
}

fn find(state: &State, name: &Name) -> Result<OperationMode, Refusal> {
    definitions::named(state, clients::DEFAULT, DefinitionKind::Mode, name, Definition::try_as_mode)
}

fn switch(state: &mut State, mode: Option<OperationMode>, by: Option<Name>) {
    let (name, since, modes) =
        (mode.as_ref().map(|mode| mode.name.clone()), Some(state.clock().wall), &mut state.globals.modes);
    if name == modes.info.active {
        return;
    }
    (modes.active, modes.info) =
        (mode, ModeInfo { active: name.clone(), since, by, next_switch: modes.info.next_switch });
    modes.switches.extend(since.map(|now| (now, name.clone())));
    modes.switches.drain(..modes.switches.len().saturating_sub(SWITCHES_KEPT));
    crate::access::audit::note(state, "mode", format!("the operation mode is {}", name.as_deref().unwrap_or("none")));
    for (client, name) in state.client_ids.values().copied().cartesian_product(name).collect::<Vec<_>>() {
        JobTimer::ModeBegan(name).after(state, client, Span(0));
    }
}

/// Returns about how many rows that touched.
pub fn start_jobs(state: &mut State, client: ClientId, mode: &Name) -> usize {
    let jobs = references::listeners(state, client, &(DefinitionKind::Mode.key(mode), String::new()));
    1 + 4 * jobs.iter().filter_map(|job| catalog::find(state, client, job)?.trigger(state, None)).count()
}

impl Changes for SwitchMode {
    fn apply(self, state: &mut State, actor: Actor) -> Result<ModeInfo, Refusal> {
        let mode = self.name.map(|name| find(state, &name)).transpose()?;
        switch(state, mode, Some(actor.user.clone()));
        state.globals.modes.followed = state.globals.modes.followed.max(Some(state.clock().wall));
        Ok(state.globals.modes.info.clone())
    }
}

impl Answers for ShowMode {
    fn answer(self, state: &State, _: Actor) -> Result<ModeInfo, Refusal> {
        Ok(state.globals.modes.info.clone())
    }
}
