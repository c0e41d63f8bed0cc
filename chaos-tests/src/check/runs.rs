//! Every due time accounted for, one owner and capacity, for jobs.

use std::collections::BTreeMap;

use itertools::Itertools;
use quorun_api::{RunInfo, RunStatus, Span};

use super::{Violation, crowded};
use crate::history::History;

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

    let (now, runs) = &history.runs;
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
        let interval = if *job == "tick" { 1000 } else { 20_000 };
        let series = runs.iter().filter(|_| *job == "tick" || job.starts_with("burst")).sorted_by_key(|run| run.due);
        for (before, run) in series.tuple_windows() {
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
        if run.due > Some(now.plus(Span::seconds(5))) {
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
    let (first, last) = of_job("tick").filter_map(|run| run.due).minmax().into_option().unwrap_or_default();
    let length =
        Span((history.sent.last().map_or(0, |it| it.asked) - history.sent.first().map_or(0, |it| it.asked)) / 1000);
    if last.since(first).0 + 5000 < length.0 {
        found.push(Violation::new(
            "every due time",
            format!("job tick came due only from {first} to {last}"),
            history.end(),
            None,
        ));
    }
    found
}
