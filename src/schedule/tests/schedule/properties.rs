//! Random schedules against a daemon that wakes each quarter of an hour and looks at the clock, as cron's does.

use std::collections::BTreeSet;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use quorun_api::{Calendar, Date, Span, Time};
use serde_json::json;

use crate::series;

const QUARTER: SignedDuration = SignedDuration::from_mins(15);

/// With changes at midnight, by half an hour, by two hours and by a whole day, and with offsets of odd quarters.
const ZONES: &[&str] = &[
    "America/Sao_Paulo",
    "America/Havana",
    "Asia/Beirut",
    "Australia/Lord_Howe",
    "Antarctica/Troll",
    "Pacific/Apia",
    "Pacific/Chatham",
    "Asia/Tehran",
    "Africa/Casablanca",
    "America/St_Johns",
    "Europe/Dublin",
];

/// A field of a cron expression, and the values that it stands for.
fn field(random: &mut fastrand::Rng, all: &[i8], every_other: &str) -> (String, Vec<i8>) {
    match random.u8(..5) {
        0 => ("*".to_owned(), all.to_vec()),
        1 => (every_other.to_owned(), all.iter().copied().step_by(2).collect()),
        _ => {
            let some: Vec<_> = (0..random.usize(1..4))
                .map(|_| all[if random.bool() { random.usize(..4) } else { random.usize(..all.len()) }])
                .collect();
            (some.iter().map(i8::to_string).collect::<Vec<_>>().join(","), some)
        }
    }
}

#[test]
fn cron_agrees_with_a_daemon_around_every_kind_of_clock_change() {
    let (mut random, mut compared) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..1500 {
        let name = ZONES[random.usize(..ZONES.len())];
        let zone = TimeZone::get(name).unwrap();
        let since = if name == "Pacific/Apia" && random.bool() {
            1_320_000_000
        } else {
            random.i64(1_330_000_000..2_200_000_000)
        };
        let Some(change) = zone.following(Timestamp::from_second(since).unwrap()).next() else { continue };
        // Some zones have a last entry that changes nothing, at an odd second.
        let from =
            Timestamp::from_second(change.timestamp().as_second() / 900 * 900).unwrap() - QUARTER * random.i32(0..200);
        let (minute, minutes) = field(&mut random, &[0, 15, 30, 45], "*/30");
        let (hour, hours) = field(&mut random, &(0..24).collect::<Vec<_>>(), "*/2");
        let (weekday, weekdays) = field(&mut random, &[0, 1, 2, 3, 4, 5, 6], "*");
        let (minute, weekdays) = (
            if minute == "*" { "*/15".to_owned() } else { minute },
            if weekday == "*" { (0..7).collect() } else { weekdays },
        );
        let matches = |time: DateTime| {
            minutes.contains(&time.minute())
                && hours.contains(&time.hour())
                && weekdays.contains(&time.weekday().to_sunday_zero_offset())
        };

        let (mut expected, end) = (Vec::new(), from + QUARTER * 400);
        let mut seen = (0..12).map(|back| zone.to_datetime(from - QUARTER * back)).max().unwrap();
        for now in (1..=400).map(|step| from + QUARTER * step) {
            let shown = zone.to_datetime(now);
            let mut passed = (1..).map(|step| seen + QUARTER * step).take_while(|time| *time <= shown);
            let fires =
                if minute.starts_with('*') || hour.starts_with('*') { matches(shown) } else { passed.any(matches) };
            expected.extend(fires.then_some(Time::from(now)));
            seen = seen.max(shown);
        }

        let cron = format!("{minute} {hour} * * {weekday}");
        let series = series(json!({ "cron": cron, "tz": name }), None, Time(0));
        let found: Vec<_> =
            series.runs(from.into()).map(Result::unwrap).take_while(|time| *time <= end.into()).collect();
        assert_eq!(found, expected, "{cron} in {name} from {from}");
        compared += expected.len();
    }
    assert!(compared > 10_000, "only {compared} times were compared");
}

#[test]
fn moving_agrees_with_moving_each_time_by_itself() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..150 {
        let (zone, first) = (ZONES[random.usize(..ZONES.len())], "2027-01-01".parse::<Date>().unwrap());
        let mut calendar =
            Calendar { holidays: (0..90).map(|_| first.plus(random.i32(0..720))).collect(), ..Calendar::WEEKDAYS };
        calendar.sort();
        let cron = format!("{} {},{} */{} * *", random.u8(..60), random.u8(4..12), random.u8(12..23), random.u8(1..9));
        let (action, step) = if random.bool() { ("after", 1) } else { ("before", -1) };
        let (plain, rules) = (series(json!({ "cron": cron, "tz": zone }), None, Time(0)), TimeZone::get(zone).unwrap());
        let from = "2027-02-01T00:00Z".parse::<Time>().unwrap().plus(Span(random.u64(..Span::days(200).0)));
        let (earlier, end) = (Time(from.0 - Span::days(30).0), from.plus(Span::days(90)));

        let moved = |time: Time| {
            let local = rules.to_datetime(time.into());
            let day = Date(local.date());
            let day = if calendar.is_working(day).unwrap() { day } else { calendar.working_day(day, step).unwrap() };
            Time::from(rules.to_timestamp(day.0.to_datetime(local.time())).unwrap())
        };
        let all =
            plain.runs(earlier).map(Result::unwrap).take_while(|time| *time < end.plus(Span::days(30))).map(moved);
        let expected: BTreeSet<_> = all.filter(|time| from < *time && *time < end).collect();

        let series = series(json!({ "cron": cron, "tz": zone, "on_closed": action }), Some(calendar), Time(0));
        let found: Vec<_> = series.runs(from).map(Result::unwrap).take_while(|time| *time < end).collect();
        assert!(!found.is_empty() && found.iter().eq(&expected), "{cron} {action} in {zone} from {from}");
    }
}
