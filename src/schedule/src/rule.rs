//! The times that a start condition names, before closed days, windows and dates have their say.

use std::iter;
use std::sync::Arc;

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::civil::{self, DateTime};
use jiff::{SignedDuration, Timestamp, ToSpan};
use quorun_api::{Calendar, Date, Interval, Moment, Refusal, Span, Start, Time};

use crate::zone::{TICK, Zone};

/// A schedule with no time in so many years has none. February has five Mondays every 28 years.
pub const YEARS: i16 = 30;

const CRON_FIELDS: &str = "minute 0-59, hour 0-23, day 1-31, month 1-12 or jan, weekday 0-7 or mon; a range must rise";

pub enum Rule {
    Never,
    Once(Timestamp),
    Every {
        first: Timestamp,
        length: Span,
    },
    EveryDays {
        from: DateTime,
        days: i64,
        skip: i64,
    },
    EveryMonths {
        from: DateTime,
        months: i64,
        skip: i64,
    },
    /// One with a wildcard in its minute or hour follows real time through a change of the clock.
    Cron {
        cron: Box<Cron>,
        wildcard: bool,
    },
    Workday {
        number: i8,
        time: civil::Time,
        calendar: Arc<Calendar>,
    },
}

impl Rule {
    pub fn new(start: &Start, zone: &Zone, calendar: &Arc<Calendar>, anchor: Time) -> Result<Self, Refusal> {
        let at = start.at.map(|at| Timestamp::from(zone.instant(at)));
        let anchor = Time(anchor.0 - anchor.0 % 1000);
        // With no first time, an interval first passes once.
        let (from, skip) = match (start.at, start.time) {
            (Some(Moment::Local(at)), _) => (at, 0),
            (_, Some(time)) => (start.start_date.unwrap_or(zone.date(anchor)).0.to_datetime(time.0), 0),
            _ => (zone.local(at.unwrap_or(anchor.into())), i64::from(at.is_none())),
        };
        Ok(match (start.every, &start.cron, start.workday.zip(start.time)) {
            (Some(Interval::Real(length)), ..) => {
                Self::Every { first: at.unwrap_or(anchor.plus(length).into()), length }
            }
            (Some(Interval::Days(days)), ..) => Self::EveryDays { from, days: days.into(), skip },
            (Some(Interval::Months(months)), ..) => Self::EveryMonths { from, months: months.into(), skip },
            (_, Some(expression), _) => Self::cron(expression)?,
            (.., Some((number, time))) => Self::Workday { number, time: time.0, calendar: calendar.clone() },
            _ => at.map_or(Self::Never, Self::Once),
        })
    }

    fn cron(expression: &str) -> Result<Self, Refusal> {
        let fields: Vec<_> = expression.split_whitespace().rev().collect();
        let is_star = |from_end: usize| fields.get(from_end).is_some_and(|field| field.starts_with('*'));
        // As in Debian's cron, both day fields must match if either starts with a star.
        let parser = CronParser::builder()
            .seconds(Seconds::Optional)
            .year(Year::Disallowed)
            .dom_and_dow(is_star(0) || is_star(2));
        let cron = parser
            .build()
            .parse(expression)
            .map_err(|error| Refusal::invalid(format!("cron {expression:?}: {error} ({CRON_FIELDS})")))?;
        Ok(Self::Cron {
            cron: cron.into(),
            wildcard: is_star(3) || is_star(4) || expression.trim().eq_ignore_ascii_case("@hourly"),
        })
    }

    /// The first time after `after`.
    pub fn next(&self, zone: &Zone, after: Timestamp) -> Result<Option<Timestamp>, Refusal> {
        let local = zone.local(after);
        let first_after =
            |times: &mut dyn Iterator<Item = DateTime>| times.map(|time| zone.resolve(time)).find(|time| *time > after);
        let nth = |from: &DateTime, span: Result<jiff::Span, _>| from.checked_add(span.ok()?).ok();
        Ok(match self {
            Self::Never => None,
            Self::Once(time) => Some(*time).filter(|time| *time > after),
            Self::Every { first, length } => {
                let (length, passed) = (length.0 as i64, after.as_millisecond() - first.as_millisecond());
                first.checked_add(SignedDuration::from_millis((passed.div_euclid(length) + 1).max(0) * length)).ok()
            }
            Self::EveryDays { from, days, skip } => {
                let passed = (local.date().duration_since(from.date()).as_hours() / 24 / days).max(*skip);
                first_after(&mut (passed..).map_while(|count| nth(from, jiff::Span::new().try_days(count * days))))
            }
            // Each is counted from the first, so the 31st returns after a short month.
            Self::EveryMonths { from, months, skip } => {
                let month = |time: &DateTime| 12 * i64::from(time.year()) + i64::from(time.month());
                let passed = ((month(&local) - month(from)) / months).max(*skip);
                first_after(&mut (passed..).map_while(|count| nth(from, jiff::Span::new().try_months(count * months))))
            }
            Self::Cron { cron, wildcard: false } => {
                first_after(&mut iter::successors(next_match(cron, local), |time| next_match(cron, *time)))
            }
            Self::Cron { cron, wildcard: true } => next_in_real_time(cron, zone, after),
            Self::Workday { number, time, calendar } => {
                for month in local.date().first_of_month().series(1.month()).take(12 * YEARS as usize) {
                    let day = workday(calendar, month, *number)?;
                    if let Some(time) = first_after(&mut day.map(|day| day.to_datetime(*time)).into_iter()) {
                        return Ok(Some(time));
                    }
                }
                None
            }
        })
    }
}

fn next_match(cron: &Cron, after: DateTime) -> Option<DateTime> {
    cron.find_next_occurrence(&after.with().subsec_nanosecond(0).build().ok()?, false).ok()
}

/// Looks with one offset, up to the next change of the clock, and from there with the next.
fn next_in_real_time(cron: &Cron, zone: &Zone, after: Timestamp) -> Option<Timestamp> {
    let (mut after, mut offset, mut changes) = (after, zone.0.to_offset(after), zone.0.following(after));
    loop {
        let found = offset.to_timestamp(next_match(cron, offset.to_datetime(after))?).ok()?;
        match changes.next().filter(|change| change.timestamp() <= found) {
            Some(change) => (after, offset) = (change.timestamp() - TICK, change.offset()),
            None => return Some(found),
        }
    }
}

/// None in a month that has too few working days.
fn workday(calendar: &Calendar, first: civil::Date, number: i8) -> Result<Option<civil::Date>, Refusal> {
    let mut days = Vec::new();
    for day in first.series(1.day()).take(first.days_in_month() as usize) {
        days.extend(calendar.is_working(Date(day))?.then_some(day));
    }
    let place = usize::from(number.unsigned_abs()).saturating_sub(1);
    Ok(if number > 0 { days.into_iter().nth(place) } else { days.into_iter().nth_back(place) })
}
