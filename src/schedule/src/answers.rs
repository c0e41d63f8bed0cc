//! Answers a scheduler's questions, and applies a job's catch-up policy.

use std::collections::VecDeque;

use quorun_api::planning::{Answer, Due, Missed, Question, Times};
use quorun_api::{CatchUp, Name, Refusal, Span, Time, Timetable, limits};

use crate::{Series, Zone};

/// The times that one answer looks at. After a long outage, a further answer goes on from there.
const MOST_TIMES: u64 = 100_000;
/// A job that does not catch up still runs if it is this late, as it is after an election, or
const GRACE: Span = Span::seconds(10);
/// this late, if it has also missed other times.
const GRACE_AFTER_OTHERS: Span = Span(500);

/// Answers the first questions, as many as make a bounded amount of work here and in the log.
pub fn answer_some(questions: impl IntoIterator<Item = Question>) -> Vec<Answer> {
    let (mut answers, mut runs, mut missed) = (Vec::new(), 0, 0);
    for question in questions {
        if let Answer::Times(times) = answers.push_mut(answer(question).unwrap_or_else(Answer::Stuck)) {
            (runs, missed) = (runs + times.due.len(), missed + times.missed.map_or(0, |missed| missed.count));
        }
        if runs >= limits::CAUGHT_UP_RUNS || missed >= MOST_TIMES / 2 {
            break;
        }
    }
    answers
}

fn answer(question: Question) -> Result<Answer, Refusal> {
    Ok(match question {
        Question::Void => Answer::Void,
        Question::Times { schedule, catch_up, after, now } => {
            Answer::Times(times(&Series::new(&schedule)?, catch_up, after, now))
        }
        Question::Opening { schedule, triggered } => {
            let series = Series::new(&schedule)?;
            series
                .opening(triggered)?
                .map_or_else(Answer::Closed, |at| Answer::Opens { at, date: series.zone.date(triggered) })
        }
        Question::Switch { timetable, zone, now } => switch(&timetable, &Zone::named(&zone)?, now),
    })
}

fn times(series: &Series, catch_up: CatchUp, mut after: Time, now: Time) -> Times {
    let most = if catch_up == CatchUp::All { limits::CAUGHT_UP_RUNS } else { 1 };
    let (mut times, mut kept) = (Times::default(), VecDeque::<Due>::new());
    let miss = |missed: &mut Option<Missed>, due: Due| {
        let so_far = missed.unwrap_or(Missed { first: due.time, last: due.time, count: 0 });
        *missed = Some(Missed { last: due.time, count: so_far.count + 1, ..so_far });
    };
    // Times on closed days do not count, so they do not push out the last one that should have run.
    let mut open = 0;
    loop {
        match series.next(after) {
            Ok(Some(due)) if due.time <= now => {
                after = due.time;
                open += usize::from(!due.closed);
                kept.push_back(due);
            }
            next => {
                (times.next, times.stuck) = (next.clone().ok().flatten().map(|due| due.time), next.err());
                break;
            }
        }
        while let Some(first) = kept.pop_front_if(|first| open > most || first.closed && first.time < after) {
            open -= usize::from(!first.closed);
            miss(&mut times.missed, first);
        }
        if times.missed.is_some_and(|missed| missed.count >= MOST_TIMES) {
            return Times { next: Some(kept.front().map_or(after, |due| due.time)), ..times };
        }
        if kept.len() > 2 * limits::CAUGHT_UP_RUNS {
            // A long closed stretch follows: the runs before it are started, and a further answer counts the rest.
            times.next = Some(after);
            kept.pop_back();
            break;
        }
    }
    let grace = if times.missed.is_some() { GRACE_AFTER_OTHERS } else { GRACE };
    if catch_up == CatchUp::None && kept.iter().any(|due| !due.closed && now.since(due.time) > grace) {
        kept.drain(..).for_each(|due| miss(&mut times.missed, due));
    }
    Times { due: kept.into(), ..times }
}

/// The timetable's switches after a time.
pub fn switches<'a>(timetable: &'a Timetable, zone: &'a Zone, after: Time) -> impl Iterator<Item = (Time, Name)> + 'a {
    let mut now = Some(after);
    let lasts = std::iter::from_fn(move || {
        let Answer::Switch { last, next } = switch(timetable, zone, now?) else { return None };
        now = next;
        Some(last)
    });
    lasts.skip(1).flatten()
}

fn switch(timetable: &Timetable, zone: &Zone, now: Time) -> Answer {
    let (today, reach) = (zone.date(now), timetable.exceptions.len() as i32 + 1);
    let on = |days: i32| {
        let day = today.plus(days);
        timetable.on(day).iter().map(move |(time, mode)| (Time::from(zone.resolve(day.0.to_datetime(time.0))), mode))
    };
    let last = (-reach..=0).flat_map(on).rfind(|(time, _)| *time <= now).map(|(time, mode)| (time, mode.clone()));
    Answer::Switch { last, next: (0..=reach).flat_map(on).map(|(time, _)| time).find(|time| *time > now) }
}
