//! Cron, time zones and calendars: when a job is due. Nothing here reads a clock.

mod answers;
pub mod import;
mod rule;
mod series;
mod zone;

pub use answers::{answer_some, switches};
use quorun_api::planning::Schedule;
use quorun_api::{Definition, Interval, Name, Refusal, Settings, Start, Time, Timetable};
pub use series::Series;
pub use zone::Zone;

/// Checks all that can be checked without other definitions.
pub fn check(definition: &Definition, now: Time) -> Result<(), Refusal> {
    definition.check()?;
    match definition {
        Definition::Settings(Settings { tz, .. }) | Definition::Timetable(Timetable { tz, .. }) => {
            tz.iter().try_for_each(|name| Zone::named(name).map(drop))
        }
        Definition::Job(job) => check_start(&job.start, now),
        _ => Ok(()),
    }
}

/// Refuses what can never fire. A series that has ended is not refused, so that its file can still be applied.
pub fn check_start(start: &Start, now: Time) -> Result<(), Refusal> {
    start.check()?;
    // Which days are closed is not known here, and may change.
    let plain = Start { on_closed: None, start_date: None, end_date: None, ..start.clone() };
    let series = Series::new(&Schedule {
        start: plain,
        zone: start.tz.clone().unwrap_or(Name::UTC),
        calendar: None,
        anchor: now,
    })?;
    let is_fixed = start.cron.is_some() || start.at.is_some() && start.window.is_some();
    if is_fixed && series.next(if start.is_recurring() { now } else { Time(0) })?.is_none() {
        return Err(Refusal::invalid(format!("{start} can never fire")));
    }
    let by_days = matches!(start.every, Some(Interval::Days(_) | Interval::Months(_)));
    Refusal::first_of([
        (
            start.time.zip(start.window).is_some_and(|(time, window)| !window.holds(time.0)),
            "its time is outside its window, so it can never fire",
        ),
        (
            by_days && start.window.is_some() && start.time.is_none() && start.at.is_none(),
            "give a time of day within its window",
        ),
    ])
}
