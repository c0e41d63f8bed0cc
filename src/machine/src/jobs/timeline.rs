//! Runs on an axis of time: an index of those that have ended, and a look at those that will come.

use std::collections::{BTreeMap, BTreeSet};

use quorun_api::{
    EndedCursor, EndedRuns, Expected, Forecast, ListEnded, Name, Page, Refusal, RunId, RunInfo, RunStatus,
    ShowForecast, Span, Start, Time, limits,
};
use serde::{Deserialize, Serialize};

use super::runs::{self, Hold, Run};
use super::{JobTimer, catalog, chains, modes, planning};
use crate::cluster::timers::{self, Timer};
use crate::operations::{Actor, Answers};
use crate::state::key::Range;
use crate::state::{ClientId, State};
use crate::timings::{self, Stage};

/// So many entries of an index cost as much as a row.
const ENTRIES_A_ROW: usize = 10;
/// Of each kind: active, ready, timed, and their successors.
const MOST_EXPECTED: usize = 250;

/// The index is by the end, so a window is read on past its own by this much. Longer runs are few, and are kept apart.
const LONG: Span = Span::minutes(10);

/// A run's job, node and start, and whether it was canceled. It has no field names, since a window holds many.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Trace(Name, Name, Time, bool);

/// The run has just ended, after running until now.
pub fn record(state: &mut State, run: &mut Run) {
    forget(state, run);
    run.traced = run.info.ended;
    let RunInfo { id, job, node: Some(node), started: Some(started), ended: Some(ended), status, .. } = &run.info
    else {
        return;
    };
    let (trace, length) =
        (Trace(job.clone(), node.clone(), *started, *status == RunStatus::Canceled), ended.since(*started));
    state.ended.put(run.client, &((length > LONG).into(), (ended.0, *id)), trace);
    timings::note(state, run.client, Stage::RunEnded, None, length);
}

pub fn forget(state: &mut State, run: &Run) {
    if let Some(ended) = run.traced {
        [0, 1].into_iter().for_each(|long| state.ended.remove(run.client, &(long, (ended.0, run.info.id))));
    }
}

impl Answers for ListEnded {
    fn answer(self, state: &State, Actor { client, .. }: Actor) -> Result<Page<EndedRuns, EndedCursor>, Refusal> {
        let from = self.from.unwrap_or(EndedCursor { long: true, ended: Time(u64::MAX), run: RunId::MAX });
        let scan = |long: bool, last: (u64, RunId)| {
            let entries = state.ended.scan_back(client, Range::under(&u64::from(long)).from(&(u64::from(long), last)));
            entries.take_while(|((_, (ended, _)), _)| *ended >= self.since.0)
        };
        let (resumed, end) = ((from.ended.0, from.run), (self.until.plus(LONG).0, RunId::MAX));
        let entries = from.long.then(|| scan(true, resumed)).into_iter().flatten();
        let entries = entries.chain(scan(false, if from.long { end } else { resumed }));
        let (mut rows, mut cells) = (Vec::<EndedRuns>::new(), BTreeMap::new());
        for (read, ((long, (ended, run)), Trace(job, node, started, is_canceled))) in entries.enumerate() {
            let ended = Time(ended);
            if rows.len().max(read / ENTRIES_A_ROW) >= limits::PAGE_ROWS.most {
                return Ok(Page { rows, next: Some(EndedCursor { long: long == 1, ended, run }) });
            } else if started > self.until {
                continue;
            }
            let cell = (ended.since(started) < self.grain).then(|| (ended.0 / self.grain.0, node.clone()));
            let at = cell.map_or(rows.len(), |cell| *cells.entry(cell).or_insert(rows.len()));
            if at == rows.len() {
                rows.push(EndedRuns { node, started, ended, run, job, runs: 0, canceled: 0 });
            }
            let row = &mut rows[at];
            (row.started, row.runs, row.canceled) =
                (row.started.min(started), row.runs + 1, row.canceled + u64::from(is_canceled));
        }
        Ok(Page { rows, next: None })
    }
}

impl Answers for ShowForecast {
    fn answer(self, state: &State, Actor { client, .. }: Actor) -> Result<Forecast, Refusal> {
        let with_status = |status| {
            let ids = state.runs_by_status.keys(client, Range::under(&status), MOST_EXPECTED + 1);
            ids.into_iter().map(|(_, id)| id).collect::<BTreeSet<_>>()
        };
        let mut timers = timers::coming(state, client).take_while(|(due, _)| *due <= self.until).fuse();
        let looked_at = timers.by_ref().take(ENTRIES_A_ROW * limits::PAGE_ROWS.most);
        let timed = looked_at.filter_map(|(due, timer)| match timer {
            Timer::Jobs(JobTimer::Due(job)) => {
                state.jobs.get(client, &job).filter(|job| job.plan.next == Some(due))?.waiting
            }
            Timer::Jobs(JobTimer::Opens(run)) => Some(run),
            _ => None,
        });
        let timed = timed.take(MOST_EXPECTED + 1).collect();
        let kinds = [with_status(RunStatus::Active), with_status(RunStatus::Ready), timed];
        let mut is_cut = timers.next().is_some() || kinds.iter().any(|ids| ids.len() > MOST_EXPECTED);
        let ids: BTreeSet<_> = kinds.into_iter().flatten().collect();
        let mut runs: Vec<_> = ids.iter().filter_map(|id| expected(state, client, *id)).collect();

        let (mut seen, mut next) = (BTreeSet::new(), 0);
        while let Some(job) = runs.get(next).map(|run| run.job.clone()) {
            for successor in chains::successors(state, client, &job) {
                if seen.len() >= MOST_EXPECTED {
                    is_cut = true;
                } else if seen.insert(successor.clone()) {
                    let waiting =
                        state.jobs.get(client, &successor).filter(|job| job.released).and_then(|job| job.waiting);
                    runs.extend(waiting.and_then(|id| expected(state, client, id)));
                }
            }
            next = if seen.len() >= MOST_EXPECTED { runs.len() } else { next + 1 };
        }
        let (switches, timetable) = modes::history(state);
        Ok(Forecast { now: state.clock().wall, runs, is_cut, switches, timetable })
    }
}

fn expected(state: &State, client: ClientId, id: RunId) -> Option<Expected> {
    let run = state.runs.get(client, &id).filter(|run| !run.info.status.has_ended())?;
    let (job, own) = (runs::job_of(state, &run), catalog::of_run(state, &run));
    let is_waiting = own.as_ref().is_some_and(|own| own.waiting == Some(id));
    let (node, start) = match run.hold {
        _ if run.info.status == RunStatus::Active => (run.info.node, run.info.started),
        Some(Hold::Window { opens, .. }) => (job.node.clone(), Some(opens)),
        _ => (job.node.clone(), run.info.due.filter(|_| !is_waiting || job.start.is_timed())),
    };
    Some(Expected {
        run: id,
        job: run.info.job,
        status: run.info.status,
        node,
        start,
        length: own.as_ref().and_then(|own| own.statistics.expected_length()),
        condition: is_waiting
            .then(|| Start { tz: Some(planning::zone(state, client, &job.start.tz)), ..job.start.clone() }),
        anchor: own.map(|own| own.plan.anchor).unwrap_or_default(),
    })
}
