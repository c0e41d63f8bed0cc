//! Tests of due times and of the calendar import.
#![allow(clippy::unwrap_used)]

mod cases;
mod import;
mod properties;

use quorun_api::planning::Schedule;
use quorun_api::{Calendar, Name, Start, Time};
use quorun_schedule::Series;
use serde_json::{Value, json};

/// A file of the outside data, which is not part of the project.
fn outside(name: &str) -> Option<String> {
    let text = std::fs::read_to_string(format!("{}/../../../shared/data/{name}", env!("CARGO_MANIFEST_DIR"))).ok();
    if text.is_none() {
        eprintln!("skipped: there is no ../shared/data/{name}");
    }
    text
}

fn series(start: Value, calendar: Option<Calendar>, anchor: Time) -> Series {
    let start: Start = serde_json::from_value(start).unwrap();
    Series::new(&Schedule {
        zone: start.tz.clone().unwrap_or(Name::UTC),
        start,
        calendar: calendar.map(Into::into),
        anchor,
    })
    .unwrap()
}

/// The next times, or why there are no more.
fn next(start: Value, calendar: Option<Calendar>, from: &str, count: usize) -> Vec<String> {
    let (from, mut times) = (from.parse().unwrap(), Vec::new());
    let series = series(start, calendar, from);
    for time in series.runs(from).take(count) {
        times.push(time.as_ref().map_or_else(ToString::to_string, |time| series.zone.show(*time)));
        if time.is_err() {
            break;
        }
    }
    times
}

fn calendar(holidays: &[&str]) -> Option<Calendar> {
    let mut calendar: Calendar = serde_json::from_value(json!({ "name": "c", "holidays": holidays })).unwrap();
    calendar.sort();
    Some(calendar)
}
