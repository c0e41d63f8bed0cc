//! Schedules with the times that they must give.

use quorun_api::planning::{Answer, Question, Schedule};
use quorun_api::{Calendar, CatchUp, Name, Start, Time};
use quorun_schedule::import::{self, TitleFilter};
use serde_json::{Value, json};

use crate::{calendar, next, outside, series};

#[test]
fn the_published_cases_agree() {
    let (Some(cron), Some(workdays)) = (outside("cron-cases.jsonl"), outside("workday-cases.jsonl")) else { return };
    for line in cron.lines().chain(workdays.lines()) {
        let mut case: serde_json::Map<String, Value> = serde_json::from_str(line).unwrap();
        let (from, expected) = (case.remove("from").unwrap(), case.remove("next").unwrap());
        let calendar = case.remove("calendar_file").map(|file| {
            let text = outside(file.as_str().unwrap()).unwrap();
            import::read(&text, &TitleFilter::default(), "2027-01-01".parse().unwrap()).unwrap().calendar(Name::ADMIN)
        });
        assert_eq!(
            json!(next(case.into(), calendar, from.as_str().unwrap(), expected.as_array().unwrap().len())),
            expected,
            "{line}"
        );
    }
    assert_eq!(cron.lines().chain(workdays.lines()).count(), 52);
}

/// `expected` has the month, the day, the time and the offset's hours of each, all in 2027.
#[track_caller]
fn check(start: Value, calendar: Option<Calendar>, from: &str, expected: &str) {
    let times = next(start, calendar, &format!("2027-{from}"), expected.split(", ").count());
    let brief = |time: &String| {
        time.strip_prefix("2027-").map_or(time.clone(), |time| format!("{}{}", &time[..11], &time[14..17]))
    };
    assert_eq!(times.iter().map(brief).collect::<Vec<_>>().join(", "), expected);
}

#[test]
fn a_fixed_time_runs_once_on_the_nights_when_the_clock_changes() {
    for start in [
        json!({ "cron": "30 2 * * *" }),
        json!({ "every": "1d", "time": "02:30" }),
        json!({ "cron": "30,45 2 27-29,30-31 3,10 *" }),
    ] {
        let mut start = start;
        start["tz"] = "Europe/Berlin".into();
        check(start.clone(), None, "03-27T12:00Z", "03-28T03:00+02, 03-29T02:30+02");
        let after_both = next(start, None, "2027-10-31T02:50+02:00", 1);
        assert!(!after_both[0].starts_with("2027-10-31"), "{after_both:?}");
    }
    check(
        json!({ "cron": "30 2 * * *", "tz": "Europe/Berlin" }),
        None,
        "10-30T12:00Z",
        "10-31T02:30+02, 11-01T02:30+01",
    );
    check(
        json!({ "cron": "0 0-23/2 * * *", "tz": "Europe/Berlin" }),
        None,
        "03-28T00:30+01:00",
        "03-28T03:00+02, 03-28T04:00+02",
    );
}

#[test]
fn an_hourly_job_follows_real_time() {
    for mut start in [json!({ "cron": "0 * * * *" }), json!({ "cron": "@HOURLY" }), json!({ "every": "1h" })] {
        start["tz"] = "Europe/Berlin".into();
        check(start.clone(), None, "03-28T00:00+01:00", "03-28T01:00+01, 03-28T03:00+02, 03-28T04:00+02");
        check(start, None, "10-31T01:00+02:00", "10-31T02:00+02, 10-31T02:00+01, 10-31T03:00+01");
    }
}

#[test]
fn intervals_do_not_drift() {
    let monthly = json!({ "every": "1mo", "at": "2027-01-31 06:00" });
    check(monthly, None, "01-01T00:00Z", "01-31T06:00+00, 02-28T06:00+00, 03-31T06:00+00, 04-30T06:00+00");
    check(json!({ "every": "1d", "tz": "Europe/Berlin" }), None, "03-27T12:00+01:00", "03-28T12:00+02");
    check(json!({ "every": "24h", "tz": "Europe/Berlin" }), None, "03-27T12:00+01:00", "03-28T13:00+02");
    check(
        json!({ "every": "90m", "at": "2026-12-31T23:00:00Z" }),
        None,
        "01-01T00:31Z",
        "01-01T02:00+00, 01-01T03:30+00",
    );
}

#[test]
fn times_on_closed_days_are_skipped_or_moved() {
    let daily = |action| json!({ "cron": "0 6 * * *", "on_closed": action });
    let easter = || calendar(&["2027-03-26", "2027-03-29"]);
    for action in ["skip", "before", "after"] {
        check(daily(action), easter(), "03-24T12:00Z", "03-25T06:00+00, 03-30T06:00+00, 03-31T06:00+00");
    }
    let weekend = |action| json!({ "cron": "0 6,9 * * sat,sun", "on_closed": action });
    check(weekend("after"), easter(), "03-24T12:00Z", "03-30T06:00+00, 03-30T09:00+00, 04-05T06:00+00");
    check(weekend("before"), easter(), "03-24T12:00Z", "03-25T06:00+00, 03-25T09:00+00, 04-02T06:00+00");
    check(json!({ "at": "2027-03-28 06:00", "on_closed": "before" }), easter(), "01-01T00:00Z", "03-25T06:00+00");
}

#[test]
fn past_its_calendar_a_schedule_does_not_guess() {
    let end = "calendar c ends on 2027-12-31";
    check(
        json!({ "workday": -1, "time": "06:00" }),
        calendar(&["2027-12-31"]),
        "12-01T00:00Z",
        &format!("12-30T06:00+00, {end}"),
    );
    let ending = json!({ "workday": 1, "time": "06:00", "end_date": "2027-12-31" });
    assert!(next(ending, calendar(&["2027-12-31"]), "2027-12-02T00:00Z", 1).is_empty());
    for action in ["skip", "before", "after"] {
        check(
            json!({ "cron": "0 6 * * *", "on_closed": action }),
            calendar(&["2027-01-01"]),
            "12-30T12:00Z",
            &format!("12-31T06:00+00, {end}"),
        );
    }
}

#[test]
fn a_window_and_dates_limit_a_schedule() {
    let start =
        json!({ "cron": "0 */4 * * *", "window": "20:00-04:00", "start_date": "2027-02-01", "end_date": "2027-02-02" });
    let times = next(start, None, "2027-01-01T00:00Z", 9);
    assert_eq!(
        times.iter().map(|time| &time[5..13]).collect::<Vec<_>>(),
        ["02-01T00", "02-01T20", "02-02T00", "02-02T20"]
    );

    let evenings =
        series(json!({ "window": "18:00-20:00", "on_closed": "after", "end_date": "2027-06-30" }), None, Time(0));
    let opening = |time: &str| evenings.opening(time.parse().unwrap()).unwrap().map(|time| time.to_string());
    assert_eq!(opening("2027-01-08T19:00Z").unwrap(), "2027-01-08T19:00:00.000Z");
    assert_eq!(opening("2027-01-08T20:00Z").unwrap(), "2027-01-11T18:00:00.000Z");
    assert!(opening("2027-07-01T19:00Z").unwrap_err().contains("outside"));
}

#[test]
fn what_can_never_fire_is_refused() {
    let check = |start: Value| {
        quorun_schedule::check_start(&serde_json::from_value(start).unwrap(), "2027-01-01T00:00Z".parse().unwrap())
    };
    for (start, cause) in [
        (json!({ "cron": "0 0 30 2 *" }), "can never fire"),
        (json!({ "cron": "0 2 * * *", "window": "08:00-18:00" }), "can never fire"),
        (json!({ "workday": 3, "time": "06:00", "window": "08:00-18:00" }), "can never fire"),
        (json!({ "cron": "61 * * * *" }), "cron \"61 * * * *\""),
        (json!({ "at": "2027-03-01T20:00:00Z", "window": "08:00-18:00" }), "can never fire"),
        (json!({ "every": "1d", "window": "08:00-18:00" }), "a time of day"),
        (json!({ "cron": "@reboot" }), "@reboot"),
        (json!({ "cron": "* * * * *", "tz": "Europe/Berln" }), "not an IANA time zone"),
        (json!({ "cron": "* * * * *", "tz": "../../etc/passwd" }), "not an IANA time zone"),
        (json!({ "cron": "* * * * *", "calendar": "de" }), "on-closed"),
        (json!({ "cron": "* * * * *", "every": "1h" }), "one start condition"),
    ] {
        assert!(check(start.clone()).unwrap_err().message.contains(cause), "{start}");
    }
    check(json!({ "cron": "0 0 * 2 1#5", "tz": "europe/berlin" })).unwrap();
}

#[test]
fn a_long_outage_is_counted_in_bounded_answers() {
    let start: Start = serde_json::from_value(json!({ "every": "1s" })).unwrap();
    let schedule = Schedule { start, zone: Name::UTC, calendar: None, anchor: Time(0) };
    let (mut after, mut missed, now) = (Time(0), Vec::new(), Time(250_000_000));
    let due = loop {
        let question = Question::Times { schedule: schedule.clone(), catch_up: CatchUp::All, after, now };
        let [Answer::Times(times)] = &quorun_schedule::answer_some([question.clone(), question])[..] else {
            panic!("one answer at a time")
        };
        missed.push(times.missed.unwrap().count);
        after = times.missed.unwrap().last;
        if times.next > Some(now) {
            break times.due.clone();
        }
    };
    assert_eq!((missed, due.len(), due[999].time), (vec![100_000, 100_000, 49_000], 1000, now));
}
