//! `quorun calendar`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use quorun_api::{Apply, Calendar, Date, Definition, DefinitionKind, Name, Refusal, Time};
use quorun_schedule::import::{self, Holiday, Imported, TitleFilter};
use quorun_sdk::Connection;

use crate::definitions;
use crate::output::{self, Column, Output, count, joined, optional};

const KIND: DefinitionKind = DefinitionKind::Calendar;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Set a calendar from typed days. It replaces one of that name
    #[command(
        after_help = "Example:\n  quorun calendar set plant --weekdays mon,tue,wed,thu,fri,sat --holiday 2027-12-25,2027-12-26"
    )]
    Set(Calendar),
    /// Take a calendar's holidays from an iCalendar file. Its weekdays and extra days stay
    #[command(after_help = "Example:\n  quorun calendar import de holidays.ics --exclude '(' --dry-run")]
    Import {
        name: Name,
        #[arg(value_name = "FILE.ics")]
        file: PathBuf,
        /// Only events whose title holds this text, in any letter case. May be repeated
        #[arg(long, value_name = "TEXT")]
        include: Vec<String>,
        /// No events whose title holds this text. May be repeated
        #[arg(long, value_name = "TEXT")]
        exclude: Vec<String>,
        /// List the days, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// List the calendars, and how far each reaches
    List,
    /// Show a calendar's days
    Show { name: Name },
    /// Delete a calendar that no job uses
    Delete { name: Name },
}

const WEEKDAYS: Column<Calendar> =
    (
        "WEEKDAYS",
        |it| if it.weekdays.is_empty() { "mon tue wed thu fri".to_owned() } else { joined(&it.weekdays, " ") },
    );

const CALENDARS: &[Column<Calendar>] = &[
    ("CALENDAR", |calendar| calendar.name.to_string()),
    WEEKDAYS,
    ("HOLIDAYS", |calendar| calendar.holidays.len().to_string()),
    ("REACHES TO", |calendar| optional(&calendar.end())),
];

const FIELDS: &[Column<Calendar>] = &[
    ("calendar", |calendar| calendar.name.to_string()),
    ("weekdays", WEEKDAYS.1),
    ("holidays", |calendar| joined(calendar.holidays.chunks(8).map(|days| joined(days, " ")), "\n")),
    ("extra days", |calendar| joined(calendar.extra_days.chunks(8).map(|days| joined(days, " ")), "\n")),
    ("reaches to", |calendar| optional(&calendar.end())),
];

const TAKEN: &[Column<Holiday>] =
    &[("CLOSED", |day| format!("{} {}", day.date, day.date.weekday())), ("TITLE", |day| day.title.clone())];

impl Verb {
    pub async fn run(self, connect: impl Fn() -> Result<Connection, Refusal>, output: Output) -> Result<()> {
        match self {
            Self::Set(calendar) => definitions::set(&connect()?, output, Definition::Calendar(calendar)).await,
            Self::Import { name, file, include, exclude, dry_run } => {
                let imported = read(&file, &TitleFilter { include, exclude })?;
                let mut calendar = imported.calendar(name);
                if !dry_run {
                    let quorun = connect()?;
                    if let Some(known) =
                        definitions::find(&quorun, KIND.key(&calendar.name), Definition::try_as_calendar).await?
                    {
                        calendar = Calendar { holidays: calendar.holidays, ..known };
                    }
                    quorun.call(Apply::set(Definition::Calendar(calendar.clone()))).await?;
                }
                output.say(&imported, report(&imported, &calendar, dry_run))
            }
            Self::List => {
                let calendars = definitions::list(&connect()?, KIND, Definition::try_as_calendar).await?;
                output.rows(calendars, CALENDARS, "No calendars. Add one with: quorun calendar import").await
            }
            Self::Show { name } => output
                .fields(&definitions::get(&connect()?, KIND.key(name), Definition::try_as_calendar).await?, FIELDS),
            Self::Delete { name } => definitions::delete(&connect()?, output, KIND.key(name)).await,
        }
    }
}

/// A file that gives no day is refused: its calendar would have every weekday open, for ever.
pub fn read(file: &Path, filter: &TitleFilter) -> Result<Imported> {
    let text = quorun_sdk::settings::read_text(file)?;
    let imported =
        import::read(&text, filter, Date::of(Time::now())).map_err(|problem| problem.about(file.display()))?;
    let (timed, filtered) = (imported.timed.len(), imported.filtered.len());
    ensure!(
        !imported.taken.is_empty(),
        "{} gives no closed day; titles left out: {timed} for a time of day, {filtered} by the filters",
        file.display()
    );
    Ok(imported)
}

fn report(imported: &Imported, calendar: &Calendar, dry_run: bool) -> String {
    let mut text = output::table(&imported.taken, TAKEN);
    let lists = [
        ("Left out, since they start at a time of day:", &imported.timed),
        ("Left out by --include or --exclude:", &imported.filtered),
        ("Taken, though they seem to name a region; --exclude leaves one out:", &imported.regional),
    ];
    for (heading, titles) in lists.into_iter().filter(|(_, titles)| !titles.is_empty()) {
        text += &format!("\n\n{heading}\n  {}", joined(titles, "\n  "));
    }
    let (has, days) = (if dry_run { "would have" } else { "has" }, count(calendar.holidays.len() as u64, "holiday"));
    format!("{text}\n\ncalendar {} {has} {days}, and reaches to {}", calendar.name, optional(&calendar.end()))
}
