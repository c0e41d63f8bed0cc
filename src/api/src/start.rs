//! When a job starts.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::encoding::is_default;
use crate::keyword::keywords;
use crate::{Date, Interval, Moment, Name, Refusal, TimeOfDay, Window, limits};

keywords!("lowercase" OnClosed { Run, Skip, Before, After });

/// What a predecessor must end as.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum On {
    Success,
    Failure,
    Any,
}

/// One condition, with its limits. With none, a job runs only when it is started by hand.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct Start {
    /// Once, as soon as it is released
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub now: bool,
    /// Once, at this time, such as '2027-03-01 22:00'. With --every, the first time
    #[cfg_attr(feature = "clap", arg(long, value_name = "TIME"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Moment>,
    /// At this interval, counted from the planned time: 90s, 15m, 2h, 1d, 2w, 1mo
    #[cfg_attr(feature = "clap", arg(long, value_name = "INTERVAL"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub every: Option<Interval>,
    /// As cron does, with an optional first field for seconds
    #[cfg_attr(feature = "clap", arg(long, value_name = "EXPRESSION", conflicts_with_all = ["at", "every", "workday"]))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    /// On the Nth working day of each month, or with a negative N, from its end
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", allow_negative_numbers = true, requires = "time"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workday: Option<i8>,
    /// The time of day, for --workday, or for --every in days or months
    #[cfg_attr(feature = "clap", arg(long, value_name = "HH:MM"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<TimeOfDay>,
    /// Each time that this event is raised
    #[cfg_attr(feature = "clap", arg(long, value_name = "EVENT"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after_event: Option<Name>,
    /// Only if it is raised with this argument
    #[cfg_attr(feature = "clap", arg(long, allow_hyphen_values = true, requires = "after_event"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub argument: Option<String>,
    /// Each time that these jobs have FINISHED. May be repeated
    #[cfg_attr(feature = "clap", arg(long, value_name = "JOB", num_args = 1..))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub after_job: Vec<Name>,
    /// And these have been CANCELED
    #[cfg_attr(feature = "clap", arg(long, value_name = "JOB", num_args = 1..))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub after_failure: Vec<Name>,
    /// And these have ended in any way
    #[cfg_attr(feature = "clap", arg(long, value_name = "JOB", num_args = 1..))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub after_any: Vec<Name>,
    /// Each time that this operation mode becomes active
    #[cfg_attr(feature = "clap", arg(long, value_name = "MODE"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at_mode: Option<Name>,
    /// An IANA time zone, such as Europe/Berlin [default: the client's, which starts as UTC]
    #[cfg_attr(feature = "clap", arg(long, value_name = "ZONE"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tz: Option<Name>,
    /// The calendar that says which days are working days
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calendar: Option<Name>,
    /// On a closed day: run, skip, or move to the working day before or after
    #[cfg_attr(feature = "clap", arg(long, value_name = "ACTION"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_closed: Option<OnClosed>,
    /// Only in this part of the day, such as 08:00-18:00
    #[cfg_attr(feature = "clap", arg(long, value_name = "HH:MM-HH:MM"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<Window>,
    /// Not before this day
    #[cfg_attr(feature = "clap", arg(long, value_name = "DATE"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_date: Option<Date>,
    /// Not after this day
    #[cfg_attr(feature = "clap", arg(long, value_name = "DATE"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end_date: Option<Date>,
}

impl Start {
    pub fn is_timed(&self) -> bool {
        self.at.is_some() || self.is_recurring()
    }

    pub fn is_recurring(&self) -> bool {
        self.every.is_some() || self.cron.is_some() || self.workday.is_some()
    }

    pub fn has_condition(&self) -> bool {
        self.conditions() > 0
    }

    /// Whether some times are ruled out.
    pub fn has_limits(&self) -> bool {
        let minds_calendar = self.on_closed.is_some_and(|action| action != OnClosed::Run);
        minds_calendar || self.window.is_some() || self.start_date.is_some() || self.end_date.is_some()
    }

    pub fn predecessors(&self) -> impl Iterator<Item = (&Name, On)> {
        let lists = [(&self.after_job, On::Success), (&self.after_failure, On::Failure), (&self.after_any, On::Any)];
        lists.into_iter().flat_map(|(jobs, on)| jobs.iter().map(move |job| (job, on)))
    }

    fn conditions(&self) -> usize {
        let timed = [self.at.is_some() || self.every.is_some(), self.cron.is_some(), self.workday.is_some()];
        let others =
            [self.now, self.after_event.is_some(), self.predecessors().next().is_some(), self.at_mode.is_some()];
        timed.into_iter().chain(others).filter(|given| *given).count()
    }

    /// All that can be checked without a time zone's rules.
    pub fn check(&self) -> Result<(), Refusal> {
        limits::PREDECESSORS.check(self.predecessors().count())?;
        limits::CRON_BYTES.check(self.cron.as_ref().map_or(0, String::len))?;
        self.argument.as_deref().map(check_argument).transpose()?;
        let by_days = self.at.is_none() && matches!(self.every, Some(Interval::Days(_) | Interval::Months(_)));
        let distinct: BTreeSet<_> = self.predecessors().map(|(job, _)| job).collect();
        Refusal::first_of([
            (self.conditions() > 1, "a job has one start condition, and this has several"),
            (
                self.workday.is_some_and(|day| day == 0 || day.unsigned_abs() > 31),
                "workday must be 1 to 31, or -1 to -31",
            ),
            (self.workday.is_some() && self.time.is_none(), "workday needs a time of day"),
            (
                self.time.is_some() && self.workday.is_none() && !by_days,
                "time goes only with workday, or with every in days or months and no at",
            ),
            (self.argument.is_some() && self.after_event.is_none(), "argument goes only with after-event"),
            (distinct.len() < self.predecessors().count(), "a predecessor is named twice"),
            (
                self.calendar.is_some() && self.workday.is_none() && self.on_closed.is_none(),
                "with a calendar, say what happens on a closed day: on-closed run, skip, before or after",
            ),
            (
                self.on_closed == Some(OnClosed::Before) && !self.is_timed(),
                "only a time can be moved before a closed day",
            ),
            (
                self.start_date.zip(self.end_date).is_some_and(|(start, end)| end < start),
                "the end date is before the start date",
            ),
        ])
    }
}

impl fmt::Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fn part(label: &str, value: &Option<impl fmt::Display>) -> Option<String> {
            value.as_ref().map(|value| format!("{label} {value}"))
        }
        let jobs = |label, jobs: &[Name]| {
            let names: Vec<&str> = jobs.iter().map(|job| &**job).collect();
            part(label, &(!jobs.is_empty()).then(|| names.join(" and ")))
        };
        let parts = [
            (!self.has_condition()).then(|| "by hand".to_owned()),
            self.now.then(|| "once, when released".to_owned()),
            part("every", &self.every),
            part(if self.every.is_some() { "from" } else { "at" }, &self.at),
            part("cron", &self.cron),
            part("workday", &self.workday),
            part("at", &self.time),
            part("after event", &self.after_event),
            part("with argument", &self.argument),
            jobs("after", &self.after_job),
            jobs("after a failure of", &self.after_failure),
            jobs("after any end of", &self.after_any),
            part("at mode", &self.at_mode),
            part("calendar", &self.calendar),
            part("on closed days:", &self.on_closed),
            part("within", &self.window),
            part("from", &self.start_date),
            part("until", &self.end_date),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

/// Something that programs and operators raise, and jobs wait for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct Event {
    pub name: Name,
    /// What it means, for whoever finds it
    #[cfg_attr(feature = "clap", arg(long, value_name = "TEXT"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
}

pub fn check_argument(argument: &str) -> Result<(), Refusal> {
    limits::EVENT_ARGUMENT_BYTES.check(argument.len())?;
    Refusal::first_of([
        (argument.is_empty(), "an event's argument cannot be empty"),
        (argument.contains('\0'), "an event's argument cannot hold a zero byte"),
    ])
}
