//! Dates and times as a wall calendar and a wall clock show them. None of this needs a time zone's rules.

use std::fmt;
use std::str::FromStr;

use jiff::civil;

use crate::keyword::as_text;
use crate::{Refusal, Span, Time};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Date(pub civil::Date);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimeOfDay(pub civil::Time);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Weekday(i8);

/// A part of each day, which may go over midnight. Its end is not in it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Window {
    pub opens: TimeOfDay,
    pub closes: TimeOfDay,
}

/// An instant, or a date and time in the job's zone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Instant(Time),
    Local(civil::DateTime),
}

/// Days and months follow the job's zone, so a day is not always 24 hours.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Interval {
    Real(Span),
    Days(i32),
    Months(i32),
}

/// A time, or how long after a run is due.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Deadline {
    At(Time),
    After(Span),
}

as_text!(Date, TimeOfDay, Weekday, Window, Moment, Interval, Deadline);

impl Date {
    /// In UTC.
    pub fn of(time: Time) -> Self {
        Self(jiff::tz::Offset::UTC.to_datetime(time.into()).date())
    }

    pub fn plus(self, days: i32) -> Self {
        Self(self.0.saturating_add(jiff::SignedDuration::from_hours(24 * i64::from(days))))
    }

    pub fn weekday(self) -> Weekday {
        Weekday(self.0.weekday().to_monday_zero_offset())
    }
}

impl FromStr for Date {
    type Err = Refusal;

    /// Takes the spellings that can mean only one day.
    fn from_str(text: &str) -> Result<Self, Refusal> {
        let dates =
            ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%Y%m%d"].map(|format| civil::Date::strptime(format, text.trim()));
        let date = dates.into_iter().flatten().find(|date| (1900..9000).contains(&date.year()));
        date.map(Self).ok_or_else(|| Refusal::invalid(format!("{text:?} is not a date, such as 2027-12-24")))
    }
}

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for TimeOfDay {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let time = ["%H:%M", "%H:%M:%S"].iter().find_map(|format| civil::Time::strptime(format, text.trim()).ok());
        time.map(Self).ok_or_else(|| Refusal::invalid(format!("{text:?} is not a time of day, such as 06:00 or 22:30")))
    }
}

impl fmt::Display for TimeOfDay {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.strftime(if self.0.second() == 0 { "%H:%M" } else { "%H:%M:%S" }).fmt(f)
    }
}

impl Weekday {
    const NAMES: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

    pub fn is_weekend(self) -> bool {
        self.0 >= 5
    }
}

impl FromStr for Weekday {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let start = text.trim().to_lowercase();
        let day = (0..).zip(Self::NAMES).find(|(_, name)| start.len() >= 2 && name.starts_with(&start));
        day.map(|(day, _)| Self(day)).ok_or_else(|| Refusal::invalid(format!("{text:?} is not a weekday, such as mon")))
    }
}

impl fmt::Display for Weekday {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&Self::NAMES[self.0 as usize][..3])
    }
}

impl Window {
    pub fn holds(self, time: civil::Time) -> bool {
        let (open, not_closed) = (self.opens.0 <= time, time < self.closes.0);
        if self.opens < self.closes { open && not_closed } else { open || not_closed }
    }
}

impl FromStr for Window {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let invalid = || Refusal::invalid(format!("{text:?} is not a window, such as 08:00-18:00 or 22:00-06:00"));
        let (opens, closes) = text.split_once(['-', '–']).ok_or_else(invalid)?;
        let window = Self { opens: opens.parse()?, closes: closes.replace("24:00", "00:00").parse()? };
        if window.opens == window.closes { Err(invalid()) } else { Ok(window) }
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.opens, self.closes)
    }
}

impl FromStr for Moment {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let local = |_| {
            let (date, time) = text.trim().split_once(['T', 't', ' ']).unwrap_or((text, "00:00"));
            Ok(Self::Local(date.parse::<Date>()?.0.to_datetime(time.parse::<TimeOfDay>()?.0)))
        };
        let invalid =
            |_: Refusal| format!("{text:?} is not a time, such as 2027-03-01 22:00 or 2027-03-01T22:00:00+01:00");
        text.parse().map(Self::Instant).or_else(local).map_err(invalid).map_err(Refusal::invalid)
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Instant(time) => time.fmt(f),
            Self::Local(time) => write!(f, "{} {}", time.date(), TimeOfDay(time.time())),
        }
    }
}

impl FromStr for Interval {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let invalid = |why: &str| Refusal::invalid(format!("{text:?} is not an interval{why}"));
        let span = text.to_lowercase().parse::<jiff::Span>().ok().filter(|span| span.is_positive());
        let span = span.ok_or_else(|| invalid(", such as 90s, 15m, 2h, 1d, 2w or 1mo"))?;
        let real = jiff::SignedDuration::try_from(span.years(0).months(0).weeks(0).days(0));
        let real = real.map_or(Span(u64::MAX), |real| real.unsigned_abs().into());
        match (12 * i32::from(span.get_years()) + span.get_months(), 7 * span.get_weeks() + span.get_days(), real.0) {
            (months @ 1..=120, 0, 0) => Ok(Self::Months(months)),
            (0, days @ 1..=3660, 0) => Ok(Self::Days(days)),
            (0, 0, 100..=316_224_000_000) => Ok(Self::Real(real)),
            _ => Err(invalid(" from 100ms to 10 years, in months alone, in days alone, or in hours and less")),
        }
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            // 24h is not 1d.
            Self::Real(span) => write!(f, "{:#}", jiff::SignedDuration::from_millis(span.0 as i64)),
            Self::Days(days) => write!(f, "{days}d"),
            Self::Months(months) => write!(f, "{months}mo"),
        }
    }
}

impl Deadline {
    pub fn for_run_due(self, due: Time) -> Time {
        match self {
            Self::At(time) => time,
            Self::After(span) => due.plus(span),
        }
    }
}

impl FromStr for Deadline {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        text.parse().map(Self::After).or_else(|_| text.parse().map(Self::At))
    }
}

impl fmt::Display for Deadline {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::At(time) => time.fmt(f),
            Self::After(span) => span.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reprinted<T: FromStr + fmt::Display>(text: &str) -> Option<String> {
        let printed = text.parse::<T>().ok()?.to_string();
        assert_eq!(printed.parse::<T>().ok().map(|again| again.to_string()).as_ref(), Some(&printed));
        Some(printed)
    }

    #[test]
    fn a_date_may_have_any_spelling_that_means_one_day() {
        for text in ["2027-03-04", "2027-3-4", "2027/03/04", "4.3.2027", "20270304"] {
            assert_eq!(reprinted::<Date>(text).as_deref(), Some("2027-03-04"), "{text}");
        }
        for text in ["03/04/2027", "04.03.27", "2027-02-30", "4-3-2027"] {
            assert_eq!(reprinted::<Date>(text), None, "{text}");
        }
        assert_eq!(reprinted::<Moment>("2027-03-04T6:00").as_deref(), Some("2027-03-04 06:00"));
    }

    #[test]
    fn an_interval_keeps_its_kind() {
        for (text, printed) in [("24h", "24h"), ("90s", "1m 30s"), ("15M", "15m"), ("2w", "14d"), ("1 month", "1mo")] {
            assert_eq!(reprinted::<Interval>(text).as_deref(), Some(printed));
        }
        for text in ["1d12h", "0s", "-1h", "5", "1ms", "11y"] {
            assert_eq!(reprinted::<Interval>(text), None, "{text}");
        }
    }
}
