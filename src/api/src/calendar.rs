//! Which days are working days.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::encoding::is_default;
use crate::{Date, Name, Refusal, Weekday, limits, quoted};

/// With nothing set, Monday to Friday are working days, for ever.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct Calendar {
    pub name: Name,
    /// The working days of a week [default: mon,tue,wed,thu,fri]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DAYS", value_delimiter = ','))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub weekdays: Vec<Weekday>,
    /// Closed days. The calendar reaches to the end of the year of the last
    #[cfg_attr(feature = "clap", arg(long = "holiday", value_name = "DATE", value_delimiter = ','))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub holidays: Vec<Date>,
    /// Days that are working days in any case
    #[cfg_attr(feature = "clap", arg(long = "extra-day", value_name = "DATE", value_delimiter = ','))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub extra_days: Vec<Date>,
}

impl Calendar {
    pub const WEEKDAYS: Self =
        Self { name: Name::of("weekdays"), weekdays: Vec::new(), holidays: Vec::new(), extra_days: Vec::new() };

    /// Puts its days in order, which the methods below rely on.
    pub fn sort(&mut self) {
        fn sort<T: Ord>(days: &mut Vec<T>) {
            *days = days.drain(..).collect::<BTreeSet<_>>().into_iter().collect();
        }
        sort(&mut self.weekdays);
        sort(&mut self.holidays);
        sort(&mut self.extra_days);
    }

    /// The last day that it knows.
    pub fn end(&self) -> Option<Date> {
        self.holidays.last().map(|last| Date(last.0.last_of_year()))
    }

    /// Past its end it does not guess.
    pub fn is_working(&self, day: Date) -> Result<bool, Refusal> {
        if let Some(end) = self.end().filter(|end| *end < day) {
            let hint = format!("quorun calendar import {} FILE.ics", quoted(&self.name));
            return Err(Refusal::conflict(format!("calendar {} ends on {end}", self.name)).hint(hint));
        }
        let by_week =
            if self.weekdays.is_empty() { !day.weekday().is_weekend() } else { self.weekdays.contains(&day.weekday()) };
        Ok(self.extra_days.binary_search(&day).is_ok() || by_week && self.holidays.binary_search(&day).is_err())
    }

    /// The nearest working day after `day`, or with a `step` of -1, before it.
    pub fn working_day(&self, mut day: Date, step: i32) -> Result<Date, Refusal> {
        for _ in 0..366 {
            day = day.plus(step);
            if self.is_working(day)? {
                return Ok(day);
            }
        }
        Err(Refusal::conflict(format!("calendar {} has a year with no working day", self.name)))
    }

    pub(crate) fn check(&self) -> Result<(), Refusal> {
        limits::CALENDAR_DAYS.check(self.holidays.len() + self.extra_days.len())
    }
}
