//! `quorun schedule`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use quorun_api::planning::Schedule;
use quorun_api::{Calendar, Definition, DefinitionKind, Moment, Name, Refusal, Start, Time};
use quorun_schedule::{Series, Zone};
use quorun_sdk::Connection;

use crate::output::{self, Output, joined};
use crate::{calendars, definitions};

const EXAMPLES: &str = "\
Examples:
  quorun schedule next --cron '30 2 * * *' --tz Europe/Berlin --from 2027-03-27 --count 3
  quorun schedule next --workday -1 --time 18:00 --calendar-file holidays.ics";

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List the times at which a schedule would run. It needs no cluster, unless it names a stored calendar
    #[command(after_help = EXAMPLES, group = clap::ArgGroup::new("times").args(["at", "every", "cron", "workday"]).required(true).multiple(true))]
    Next {
        #[command(flatten)]
        start: Start,
        /// Take the closed days from this file
        #[arg(long, value_name = "FILE.ics", conflicts_with = "calendar")]
        calendar_file: Option<PathBuf>,
        /// The times after this one [default: now]
        #[arg(long, value_name = "TIME")]
        from: Option<Moment>,
        #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        count: u32,
    },
}

impl Verb {
    pub async fn run(self, connect: impl Fn() -> Result<Connection, Refusal>, output: Output) -> Result<()> {
        let Self::Next { mut start, calendar_file, from, count } = self;

        let (mut zone, mut calendar) = (Name::UTC, None);
        if let Some(name) = &start.calendar {
            let quorun = connect()?;
            calendar =
                Some(definitions::get(&quorun, DefinitionKind::Calendar.key(name), Definition::try_as_calendar).await?);
            zone = definitions::find(&quorun, DefinitionKind::Settings.key(""), Definition::try_as_settings)
                .await?
                .unwrap_or_default()
                .tz();
        } else if let Some(file) = &calendar_file {
            calendar = Some(calendar_of(&mut start, file)?);
        }
        let zone = start.tz.clone().unwrap_or(zone);
        let from =
            from.map(|from| Zone::named(&zone).map(|zone| zone.instant(from))).transpose()?.unwrap_or_else(Time::now);
        quorun_schedule::check_start(&start, from)?;

        let series =
            Series::new(&Schedule { start, zone: zone.clone(), calendar: calendar.map(Into::into), anchor: from })?;
        let mut times = Vec::new();
        for time in series.runs(from).take(count as usize) {
            match time {
                Ok(time) => times.push(time),
                Err(end) if times.is_empty() => bail!(Refusal { hint: None, ..end }),
                Err(end) => {
                    output::note(format!("no further time is known: {end}"));
                    break;
                }
            }
        }
        let lines =
            times.iter().map(|time| format!("{} {}", series.zone.date(*time).weekday(), series.zone.show(*time)));
        let text = if times.is_empty() {
            "It has no further time.".to_owned()
        } else {
            format!("In {zone}:\n{}", joined(lines, "\n"))
        };
        output.say(&times.iter().map(|time| series.zone.show(*time)).collect::<Vec<_>>(), text)
    }
}

/// Reads a file as a calendar that is named after it, and has `start` refer to that.
pub fn calendar_of(start: &mut Start, file: &Path) -> Result<Calendar> {
    let name = start.calendar.insert(Name::lossy(&file.file_name().unwrap_or_default().to_string_lossy()));
    Ok(calendars::read(file, &Default::default())?.calendar(name.clone()))
}
