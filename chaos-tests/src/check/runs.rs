//! Every due time accounted for, one owner and capacity, for jobs.

use std::collections::BTreeMap;

use itertools::Itertools;
use quorun_api::{RunInfo, RunStatus, Span, Time};

use super::{Violation, crowded};
use crate::history::History;

/// In milliseconds, for the jobs that recur.
fn interval(job: &str) -> Option<u64> {
    [("tick", 1000), ("burst", 20_000)]
        .into_iter()
        .find(|(name, _)| job.starts_with(name))
        .map(|(_, interval)| interval)
}

pub fn check(history: &History, is_whole: bool) -> Vec<Violation> {
    let mut found = Vec::new();
    let mut steps = BTreeMap::new();
    for sign in &history.signs {
        let (from, to) = steps.entry((sign.run, sign.fence, &sign.node)).or_insert((sign.at, sign.at));
        (*from, *to) = (sign.at.min(*from), sign.at.max(*to));
    }
    for (node, spans) in steps.iter().map(|((.., node), span)| (node, *span)).into_group_map() {
        let at = crowded(spans.into_iter(), history.capacity.1);
        found.extend(at.map(|at| {
            Violation::new("capacity", format!("{node} ran more than {} steps at once", history.capacity.1), at, None)
        }));
    }
    let of_run = steps.iter().map(|((run, ..), span)| (*run, *span)).into_group_map();
    for (run, spans) in &of_run {
        found.extend(
            crowded(spans.iter().copied(), 1)
                .map(|at| Violation::new("one owner", format!("run {run} ran twice at once"), at, None)),
        );
    }
    if !is_whole {
        return found;
    }

    let (runs, (time, moment)) = (&history.runs, history.clocks);
    let true_time = |at: u64| Time(time.0 - moment.saturating_sub(at) / 1000);
    let mut broke = |promise, run: &RunInfo, text: &str| {
        let at = of_run.get(&run.id).map_or(history.end(), |spans| spans[0].0);
        found.push(Violation::new(
            promise,
            format!("run {} of {}, due at {}, {text}", run.id, run.job, run.due.unwrap_or_default()),
            at,
            None,
        ));
    };
    let by_job = runs.iter().filter(|run| run.status.has_ended()).into_group_map_by(|run| &*run.job);
    let of_job = |job| by_job.get(job).into_iter().flatten().copied();
    for (job, runs) in &by_job {
        let Some(interval) = interval(job) else { continue };
        for (before, run) in runs.iter().sorted_by_key(|run| run.due).tuple_windows() {
            if before.due.map(|due| due.plus(Span(interval * before.missed.unwrap_or(1)))) != run.due {
                broke(
                    "every due time",
                    run,
                    &format!("follows one that was due at {}", before.due.unwrap_or_default()),
                );
            }
        }
    }
    for run in by_job.values().flatten() {
        let times = of_run.get(&run.id).map_or(0, Vec::len);
        let started = of_run.get(&run.id).map_or(time, |spans| true_time(spans[0].0));
        if run.due > Some(started.plus(Span::seconds(1))) {
            broke("every due time", run, "has come before its time");
        } else if times > run.attempts as usize || (&*run.job == "tick" && times > 1) {
            broke("once", run, &format!("started {times} times"));
        } else if times == 0
            && run.status == RunStatus::Finished
            && !history.signs.is_empty()
            && &*run.job != "quorun.cleanup"
        {
            broke("nothing lost", run, "is FINISHED, and never ran");
        }
    }
    let successors = of_job("tock").into_group_map_by(|run| run.after.first().copied());
    for run in of_job("tick").filter(|run| run.status != RunStatus::Skipped) {
        let Some([next]) = successors.get(&Some(run.id)).map(Vec::as_slice) else {
            broke("once", run, "does not have one successor");
            continue;
        };
        let ended = of_run.get(&run.id).map_or(0, |spans| spans[0].1);
        if of_run.get(&next.id).is_some_and(|spans| run.status != RunStatus::Finished || spans[0].0 < ended) {
            broke("order", next, "started before its predecessor had finished");
        }
    }
    let (begun, ended) = history.sent.iter().map(|it| true_time(it.asked)).minmax().into_option().unwrap_or_default();
    for (job, interval) in runs.iter().map(|run| &*run.job).unique().filter_map(|job| Some((job, interval(job)?))) {
        let (first, last) = of_job(job).filter_map(|run| run.due).minmax().into_option().unwrap_or((ended, begun));
        if first.since(begun).max(ended.since(last)) > Span(interval + 3000) {
            found.push(Violation::new(
                "every due time",
                format!("job {job} came due only from {first} to {last}"),
                history.end(),
                None,
            ));
        }
    }
    found
}
