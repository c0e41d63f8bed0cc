//! Takes the closed days from an iCalendar file.

use std::collections::BTreeSet;

use icalendar::parser::{self, Component};
use jiff::civil;
use quorun_api::{Calendar, Date, Name, Refusal, limits};
use rrule::RRuleSet;
use serde::Serialize;

/// A recurrence with no end is followed for this long.
const YEARS_AHEAD: i16 = 10;

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Imported {
    /// By day.
    pub taken: Vec<Holiday>,
    /// The titles of events that start at a time of day, and so are appointments.
    pub timed: BTreeSet<String>,
    /// The titles that a filter left out.
    pub filtered: BTreeSet<String>,
    /// The titles that were taken, and seem to hold only in a region.
    pub regional: BTreeSet<String>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Holiday {
    pub date: Date,
    pub title: String,
}

/// Parts of titles, in any letter case.
#[derive(Debug, Default)]
pub struct TitleFilter {
    /// With none, all are included.
    pub include: Vec<String>,
    pub exclude: Vec<String>,
}

impl TitleFilter {
    fn admits(&self, title: &str) -> bool {
        let holds = |parts: &[String]| parts.iter().any(|part| title.to_lowercase().contains(&part.to_lowercase()));
        (self.include.is_empty() || holds(&self.include)) && !holds(&self.exclude)
    }
}

impl Imported {
    pub fn calendar(&self, name: Name) -> Calendar {
        let mut calendar =
            Calendar { name, holidays: self.taken.iter().map(|holiday| holiday.date).collect(), ..Calendar::WEEKDAYS };
        calendar.sort();
        calendar
    }
}

pub fn read(text: &str, filter: &TitleFilter, today: Date) -> Result<Imported, Refusal> {
    let lines = Lines::of(text)?;
    let calendar =
        parser::read_calendar(&lines.unfolded).map_err(|_| Refusal::invalid("it is not an iCalendar file"))?;
    let events: Vec<_> = calendar.components.iter().filter(|part| part.name == "VEVENT").zip(&lines.events).collect();
    let last = Date(civil::date(today.0.year() + YEARS_AHEAD, 12, 31));
    // An event with a RECURRENCE-ID takes the place of one occurrence of another.
    let replaced =
        events.iter().filter_map(|(event, _)| Some((value(event, "UID")?, day(value(event, "RECURRENCE-ID")?).ok()?)));
    let replaced: BTreeSet<_> = replaced.collect();
    let mut imported = Imported::default();
    for (event, line) in events {
        let title = value(event, "SUMMARY").unwrap_or("(no title)").split_whitespace().collect::<Vec<_>>().join(" ");
        let at_line = |problem: Refusal| problem.about(format_args!("line {line}, event {title:?}"));
        let start = value(event, "DTSTART").ok_or_else(|| at_line(Refusal::invalid("it has no DTSTART")))?;
        let first = day(start).map_err(at_line)?;
        if value(event, "STATUS").is_some_and(|status| status.eq_ignore_ascii_case("CANCELLED")) {
            continue;
        } else if start.len() > 8 && !is_all_day_in_outlook(event) {
            imported.timed.insert(title);
        } else if !filter.admits(&title) {
            imported.filtered.insert(title);
        } else {
            let uid = value(event, "UID").filter(|_| value(event, "RECURRENCE-ID").is_none());
            let length = length(event, first).map_err(at_line)?;
            for begin in occurrences(event, first, last).map_err(at_line)? {
                if !uid.is_some_and(|uid| replaced.contains(&(uid, begin))) {
                    limits::CALENDAR_DAYS.check(imported.taken.len() + length as usize).map_err(at_line)?;
                    imported
                        .taken
                        .extend((0..length).map(|days| Holiday { date: begin.plus(days), title: title.clone() }));
                }
            }
            imported.regional.extend(names_a_region(&title).then_some(title));
        }
    }
    imported.taken.sort();
    imported.taken.dedup();
    Ok(imported)
}

/// The parser knows no line numbers, and takes a file that is cut short for a whole one.
struct Lines {
    /// With the names of properties and components in capitals, and no blank lines.
    unfolded: String,
    /// The line at which each event begins.
    events: Vec<usize>,
}

impl Lines {
    fn of(text: &str) -> Result<Self, Refusal> {
        let (mut lines, mut open) = (Self { unfolded: String::new(), events: Vec::new() }, Vec::new());
        let mut skipping = true;
        for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
            let at_line = |problem: &str| Refusal::invalid(format!("line {number}: {problem}"));
            if let Some(continued) = line.strip_prefix([' ', '\t']).filter(|_| !open.is_empty()) {
                if !skipping {
                    lines.unfolded.insert_str(lines.unfolded.len() - 1, continued);
                }
                continue;
            }
            skipping = open.is_empty();
            let (name, rest) =
                line.split_at(line.find([':', ';']).ok_or_else(|| at_line("it is not of the form NAME:VALUE"))?);
            let (name, part) = (name.to_uppercase(), rest[1..].trim().to_uppercase());
            match name.as_str() {
                _ if open.is_empty() && (name != "BEGIN" || part != "VCALENDAR") => {
                    return Err(at_line("BEGIN:VCALENDAR is expected"));
                }
                "BEGIN" if open.len() >= 8 || part == "VEVENT" && open.len() != 1 => {
                    return Err(at_line("the part before it has no END"));
                }
                "BEGIN" => lines.events.extend((*open.push_mut(part.clone()) == "VEVENT").then_some(number)),
                "END" if open.pop().as_ref() != Some(&part) => return Err(at_line("this END has no BEGIN")),
                "END" => {}
                // The calendar's own properties say nothing about days.
                _ if open.len() == 1 => {
                    skipping = true;
                    continue;
                }
                _ => {
                    lines.unfolded += &format!("{name}{rest}\n");
                    continue;
                }
            }
            // Several calendars in one file are read as one.
            if part != "VCALENDAR" {
                lines.unfolded += &format!("{name}:{part}\n");
            }
        }
        match open.pop() {
            Some(part) => {
                Err(Refusal::invalid(format!("line {}: the file ends before END:{part}", text.lines().count())))
            }
            None => Ok(Self { unfolded: format!("BEGIN:VCALENDAR\n{}END:VCALENDAR\n", lines.unfolded), ..lines }),
        }
    }
}

fn values<'a>(event: &'a Component, name: &'a str) -> impl Iterator<Item = &'a str> {
    event.properties.iter().filter(move |property| property.name == name).map(|property| property.val.as_str().trim())
}

fn value<'a>(event: &'a Component, name: &'a str) -> Option<&'a str> {
    values(event, name).next()
}

/// Of a date, or of a date with a time.
fn day(text: &str) -> Result<Date, Refusal> {
    let date = text
        .get(..8)
        .filter(|_| text.len() == 8 || text[8..].starts_with(['T', 't']))
        .and_then(|date| date.parse().ok());
    date.ok_or_else(|| Refusal::invalid(format!("{text:?} is not a date of the form 20271224")))
}

fn is_all_day_in_outlook(event: &Component) -> bool {
    value(event, "X-MICROSOFT-CDO-ALLDAYEVENT").is_some_and(|flag| flag.eq_ignore_ascii_case("TRUE"))
}

/// Most files put a region in brackets after the name.
fn names_a_region(title: &str) -> bool {
    title.contains(['(', '[']) || title.to_lowercase().contains("regional")
}

/// In days. The day of its end is not in it, but it has at least one.
fn length(event: &Component, first: Date) -> Result<i32, Refusal> {
    let days = match (value(event, "DTEND"), value(event, "DURATION")) {
        (Some(end), _) => (day(end)?.0 - first.0).get_days(),
        (None, Some(text)) => {
            let span: jiff::Span = text.parse().map_err(|_| Refusal::invalid(format!("{text:?} is not a duration")))?;
            7 * span.get_weeks() + span.get_days() + span.get_hours() / 24
        }
        (None, None) => 1,
    };
    Ok(days.max(1))
}

/// Days have no zone, so the rule is followed in UTC.
fn occurrences(event: &Component, first: Date, last: Date) -> Result<BTreeSet<Date>, Refusal> {
    let mut days = BTreeSet::from([first]);
    for rule in values(event, "RRULE").map(str::to_uppercase) {
        let invalid = |problem: String| Refusal::invalid(format!("RRULE {rule}: {problem}"));
        if ["SECONDLY", "MINUTELY", "HOURLY"].iter().any(|frequency| rule.contains(frequency)) {
            return Err(invalid("a whole day cannot recur within a day".to_owned()));
        }
        let (until, parts): (Vec<_>, Vec<_>) =
            rule.split(';').filter(|part| !part.is_empty()).partition(|part| part.starts_with("UNTIL="));
        let last =
            until.first().map(|until| day(&until["UNTIL=".len()..])).transpose()?.map_or(last, |until| until.min(last));
        let set =
            format!("DTSTART:{}T000000Z\nRRULE:{}", first.0.strftime("%Y%m%d"), parts.join(";")).parse::<RRuleSet>();
        let set = set.map_err(|error| invalid(error.to_string()))?.limit();
        let dates = set.into_iter().map_while(|time| time.date_naive().to_string().parse::<Date>().ok());
        days.extend(dates.take(limits::CALENDAR_DAYS.most + 1).take_while(|date| *date <= last));
    }
    let listed =
        |name| values(event, name).flat_map(|list| list.split(',')).map(day).collect::<Result<BTreeSet<_>, _>>();
    Ok(&(&days | &listed("RDATE")?) - &listed("EXDATE")?)
}
