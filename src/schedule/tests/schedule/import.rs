//! iCalendar files, as publishers and mail programs write them.

use quorun_api::Refusal;
use quorun_schedule::import::{self, Imported, TitleFilter};
use serde_json::json;

use crate::outside;

const FILE: &str = "\
BEGIN:VCALENDAR
VERSION:2.0
X-WR-CALDESC:A description that goes
  on
BEGIN:VEVENT
UID:a
SUMMARY:Founding
  Day
DTSTART;VALUE=DATE:20270504
RRULE:FREQ=YEARLY;UNTIL=20300504
EXDATE;VALUE=DATE:20280504
BEGIN:VALARM
TRIGGER:-PT15M
END:VALARM
END:VEVENT
BEGIN:VEVENT
UID:a
RECURRENCE-ID;VALUE=DATE:20290504
SUMMARY:Founding Day
DTSTART;VALUE=DATE:20290507
END:VEVENT
BEGIN:VEVENT
SUMMARY:Works holiday (North\\, South)
DTSTART;VALUE=DATE:20271230
DTEND;VALUE=DATE:20280102
END:VEVENT
BEGIN:VEVENT
SUMMARY:Dentist
DTSTART;TZID=Europe/Berlin:20270601T090000
END:VEVENT
BEGIN:VEVENT
SUMMARY:Called off
STATUS:CANCELLED
DTSTART;VALUE=DATE:20270602
END:VEVENT
END:VCALENDAR
";

fn read(text: &str, filter: TitleFilter) -> Result<Imported, Refusal> {
    import::read(text, &filter, "2027-01-01".parse().unwrap())
}

fn days(imported: &Imported) -> String {
    imported.taken.iter().map(|day| day.date.to_string()).collect::<Vec<_>>().join(" ")
}

#[test]
fn whole_days_are_taken_and_the_rest_is_reported() {
    let imported = read(FILE, TitleFilter::default()).unwrap();
    assert_eq!(days(&imported), "2027-05-04 2027-12-30 2027-12-31 2028-01-01 2029-05-07 2030-05-04");
    assert_eq!(imported.taken[0].title, "Founding Day");
    assert_eq!(
        (json!(imported.timed), json!(imported.regional)),
        (json!(["Dentist"]), json!(["Works holiday (North, South)"]))
    );

    let only = read(FILE, TitleFilter { include: vec!["DAY".to_owned()], exclude: vec!["works".to_owned()] }).unwrap();
    assert_eq!((days(&only).as_str(), only.filtered.len()), ("2027-05-04 2029-05-07 2030-05-04", 1));
}

#[test]
fn the_way_it_was_saved_makes_no_difference() {
    let clean = read(FILE, TitleFilter::default()).unwrap();
    let lower = FILE.replace("BEGIN:VEVENT", "begin:vevent").replace("DTSTART", "DtStart");
    for text in [
        FILE.replace('\n', "\r\n"),
        FILE.replace("END:VEVENT\n", "END:VEVENT \n\n"),
        FILE.trim_end().to_owned(),
        lower,
        FILE.repeat(2),
    ] {
        assert_eq!(read(&text, TitleFilter::default()).unwrap(), clean, "{text}");
    }
}

#[test]
fn a_wrong_file_is_refused_with_its_line() {
    for (text, cause) in [
        (
            FILE.replace("20271230", "2027-12-30"),
            "line 22, event \"Works holiday (North, South)\": \"2027-12-30\" is not a date",
        ),
        (FILE.replace("YEARLY", "YEARLI"), "line 5, event \"Founding Day\": RRULE"),
        (FILE.replace("FREQ=YEARLY;UNTIL=20300504", "FREQ=SECONDLY"), "line 5"),
        (FILE.replace("20280102", "29990102"), "the limit is 10000"),
        (FILE.replace("END:VCALENDAR\n", ""), "line 35: the file ends before END:VCALENDAR"),
        (FILE.replacen("END:VEVENT\n", "", 1), "line 15: the part before it has no END"),
        ("date,name\n2027-01-01,New Year\n".to_owned(), "line 1"),
    ] {
        let message = read(&text, TitleFilter::default()).unwrap_err().message;
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn the_published_calendars_import() {
    let (Some(german), Some(american)) = (outside("calendars/GermanHolidays.ics"), outside("calendars/USHolidays.ics"))
    else {
        return;
    };
    let german = read(&german, TitleFilter::default()).unwrap();
    assert_eq!((german.taken.len(), german.regional.len(), german.timed.len()), (58, 11, 0));
    let american =
        read(&american, TitleFilter { include: vec!["thanksgiving day".to_owned()], exclude: Vec::new() }).unwrap();
    assert!(american.taken.len() == 10 && days(&american).contains("2027-11-25"));
}
