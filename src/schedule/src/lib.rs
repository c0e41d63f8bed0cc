//! Cron, time zones and calendars: when a job is due. Nothing here reads a clock.

mod answers;
pub mod import;
mod rule;
mod series;
mod zone;

pub use answers::answer_some;
use quorun_api::planning::Schedule;
use quorun_api::{Definition, Interval, Moment, Name, Refusal, Settings, Start, Time, Timetable};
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
    if start.cron.is_some() && series.next(now)?.is_none() {
        return Err(Refusal::invalid(format!("{start} can never fire")));
    }
    let time = start.time.map(|time| time.0).or(match start.at {
        Some(Moment::Local(at)) if !matches!(start.every, Some(Interval::Real(_))) => Some(at.time()),
        _ => None,
    });
    let outside = time.zip(start.window).is_some_and(|(time, window)| !window.holds(time));
    Refusal::first_of([(outside, "its time is outside its window, so it can never fire")])
}
