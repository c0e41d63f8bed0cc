//! Seeded damage to requests and to texts. Each is taken or refused, and nothing panics.

use quorun_api::encoding::{decode, encode};
use quorun_api::*;
use serde_json::json;

use crate::access::{request, samples, shop};

fn damaged(random: &mut fastrand::Rng, whole: &[u8]) -> Vec<u8> {
    const ODD: [&[u8]; 9] = [
        b"*",
        b"-",
        b"0",
        b"99999999999999999999",
        "é".as_bytes(),
        b":",
        b"${",
        b"\n",
        b"\xcf\xff\xff\xff\xff\xff\xff\xff\xff",
    ];
    let mut bytes = whole.to_vec();
    for _ in 0..random.usize(1..3) {
        let at = random.usize(..=bytes.len());
        let (cut, any) = (at..bytes.len().min(at + random.usize(..3)), [random.u8(..)]);
        bytes.splice(cut, [&[][..], &any, ODD[random.usize(..ODD.len())]][random.usize(..3)].iter().copied());
    }
    bytes
}

#[test]
fn no_damaged_request_stops_the_machine() {
    let (mut random, mut taken) = (fastrand::Rng::with_seed(1), 0);
    for (name, fields) in samples() {
        let (whole, mut rig) = (encode(&request(name, fields)), shop());
        for _ in 0..2000 {
            if let Ok(request) = decode::<Request>(&damaged(&mut random, &whole)) {
                taken += usize::from(rig.request(request).is_ok());
                rig.tick();
            }
        }
    }
    assert!(taken > 1000, "only {taken} reached a rule");
}

#[test]
fn no_damaged_text_stops_a_parser_or_a_schedule() {
    let mut random = fastrand::Rng::with_seed(2);
    let starts = [
        json!({ "cron": "30 2 1-5 * MON#2", "tz": "Europe/Berlin" }),
        json!({ "every": "1h30m", "at": "2027-03-28T02:30:00+01:00" }),
        json!({ "workday": 3, "time": "06:00", "calendar": "c" }),
    ];
    let job = |start| json!({ "job": { "name": "j", "start": start, "step": [{ "function": "f", "parameters": { "day": "${date}" } }] } });
    let others = [
        json!({ "calendar": { "name": "c", "holidays": ["2027-12-24"] } }),
        json!({ "timetable": { "switches": { "22:00": "m" } } }),
        json!({ "job": { "name": "j", "step": [{ "program": ["true"], "memory": "512MiB" }] } }),
        json!({ "registration": { "pattern": "ORDER_*", "pause": "500ms" } }),
    ];
    for whole in starts.map(job).into_iter().chain(others).map(|definition| definition.to_string()) {
        let is_taken = |text: &[u8]| {
            serde_json::from_slice::<Definition>(text)
                .is_ok_and(|it| it.check().and_then(|()| quorun_schedule::check(&it, crate::rig::START)).is_ok())
        };
        assert!(is_taken(whole.as_bytes()), "{whole}");
        let taken = (0..5000).filter(|_| is_taken(&damaged(&mut random, whole.as_bytes()))).count();
        assert!((1..5000).contains(&taken), "{taken} of {whole}");
    }
}
