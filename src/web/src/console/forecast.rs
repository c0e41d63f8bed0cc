//! When runs are expected to start and end, from their schedules and from how long they have taken.

use std::collections::BTreeMap;
use std::sync::Arc;

use quorun_api::planning::Schedule;
use quorun_api::{Calendar, Expected, Forecast, Name, RunStatus, Start, Time};
use quorun_schedule::Series;

/// A job that is due more often than this in the window is drawn as one band.
const MOST_TIMES: usize = 60;

pub type Calendars = BTreeMap<Name, Arc<Calendar>>;

pub struct Coming<'a> {
    pub run: &'a Expected,
    pub start: Time,
    pub end: Time,
    /// It stands for many runs.
    pub is_band: bool,
}

pub fn series(start: &Start, zone: &Name, calendars: &Calendars, anchor: Time) -> Result<Series, quorun_api::Refusal> {
    let calendar = start.calendar.as_ref().and_then(|name| calendars.get(name)).cloned();
    Series::new(&Schedule { start: start.clone(), zone: start.tz.as_ref().unwrap_or(zone).clone(), calendar, anchor })
}

/// Successors are taken to start when their predecessors end well. No run is taken to wait for a work process.
pub fn expand<'a>(forecast: &'a Forecast, calendars: &Calendars, since: Time, until: Time) -> Vec<Coming<'a>> {
    let (now, mut all) = (forecast.now, Vec::new());
    let lasting = |run: &'a Expected, start: Time| Coming {
        run,
        start,
        end: start.plus(run.length.unwrap_or_default()).max(now),
        is_band: false,
    };
    let (timed, mut successors): (Vec<_>, Vec<_>) = forecast.runs.iter().partition(|run| run.start.is_some());
    for run in timed {
        let first = run.start.map_or(now, |start| if run.status == RunStatus::Active { start } else { start.max(now) });
        let recurring = run.condition.as_ref().filter(|start| start.is_recurring());
        let series = recurring.and_then(|start| series(start, &Name::UTC, calendars, run.anchor).ok());
        let later = series.iter().flat_map(|series| series.runs(first.max(since)).map_while(Result::ok));
        let times: Vec<_> =
            [first].into_iter().chain(later.take_while(|time| *time <= until)).take(MOST_TIMES + 1).collect();
        if times.len() > MOST_TIMES {
            all.push(Coming { run, start: first, end: until, is_band: true });
        } else {
            all.extend(times.into_iter().map(|start| lasting(run, start)));
        }
    }

    let mut ends = BTreeMap::<&Name, Vec<Time>>::new();
    all.iter().filter(|it| !it.is_band).for_each(|it| ends.entry(&it.run.job).or_default().push(it.end));
    let before =
        |run: &'a Expected| run.condition.iter().flat_map(|start| start.after_job.iter().chain(&start.after_any));
    while let Some(at) =
        successors.iter().position(|run| before(run).all(|job| successors.iter().all(|other| other.job != *job)))
    {
        let run = successors.swap_remove(at);
        let mut theirs: Vec<_> = before(run).filter_map(|job| ends.get(job).cloned()).collect();
        theirs.iter_mut().for_each(|ends| ends.sort());
        // A predecessor that has already ended in this round has one end fewer, so they are matched from the last.
        let rounds = theirs.iter().map(Vec::len).max().unwrap_or(0);
        for back in (0..rounds).rev() {
            let start = theirs.iter().filter_map(|ends| ends.iter().nth_back(back)).max().copied().unwrap_or(now);
            ends.entry(&run.job).or_default().push(all.push_mut(lasting(run, start)).end);
        }
    }
    all
}

#[test]
fn a_half_done_chain_ends_after_its_longest_branch() {
    let run = |job: &str, status, start: Option<u64>, length, after: &[&str]| Expected {
        run: 1,
        job: job.parse().unwrap(),
        status,
        node: None,
        start: start.map(Time),
        length: Some(quorun_api::Span(length)),
        condition: Some(Start {
            after_job: after.iter().map(|job| job.parse().unwrap()).collect(),
            ..Start::default()
        }),
        anchor: Time(0),
    };
    let runs = vec![
        run("close", RunStatus::Released, None, 5, &["ended", "post", "slow"]),
        run("post", RunStatus::Released, None, 30, &["read"]),
        run("read", RunStatus::Active, Some(90), 20, &[]),
        run("slow", RunStatus::Active, Some(10), 20, &[]),
    ];
    let forecast = Forecast { now: Time(100), runs, is_cut: false, switches: Vec::new(), timetable: None };
    let coming = expand(&forecast, &Calendars::new(), Time(0), Time(1000));
    let times: Vec<_> = coming.iter().map(|it| (&*it.run.job, it.start.0, it.end.0)).collect();
    assert_eq!(times, [("read", 90, 110), ("slow", 10, 100), ("post", 110, 140), ("close", 140, 145)]);
}
