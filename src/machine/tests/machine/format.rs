//! Pins the bytes of log commands and rows. If this fails, data that is already on disks may no longer be readable.

use std::io::Write;

use quorun_api::encoding::encode;
use quorun_api::*;
use quorun_machine::{Command, Store};

use crate::rig::{Rig, parse};

#[test]
fn the_stored_format_is_unchanged() {
    let mut rig = Rig::new();
    rig.start(&parse("n1"), 2, 1);
    let handler =
        Handler { name: parse("h"), functions: vec![parse("f*")], target: Target::Command(vec!["cat".to_owned()]) };
    let set = vec![Definition::Handler(handler), Definition::Registration(Registration::new(parse("A*")))];
    rig.call(Apply { set, ..Apply::default() }).unwrap();
    let call = Call { function: parse("f"), payload: Payload::Json("{\"a\": 1}".into()) };
    let unit = |queue: &str| Unit {
        calls: vec![call.clone()],
        queues: vec![parse(queue)],
        tid: Some(parse(queue)),
        ..Unit::default()
    };
    rig.call(SendUnits { transactions: vec![["A1", "A2", "A3", "A4"].map(unit).to_vec()] }).unwrap();
    let fence = rig.assignments([], 0)[0].1.fence();
    let outcomes = vec![Outcome::failed(fence, Failure::unreached("gone"))];
    rig.apply(Command::Report { worker: None, user: None, outcomes }).unwrap();
    rig.call(SubmitJob { argv: vec!["true".to_owned()], ..SubmitJob::default() }).unwrap();
    let night = serde_json::json!([
        { "event": { "name": "e" } },
        { "destination": { "name": "d", "store": true, "target": { "cluster": { "addresses": ["far:1"], "token": "t" } } } },
        { "periodic": { "name": "p", "queue": "P", "function": "f", "every": "1h" } },
        { "calendar": { "name": "c", "holidays": ["2027-12-24"] } },
        { "mode": { "name": "m", "background": 3 } },
        { "timetable": { "switches": { "00:00": "m" } } },
        { "job": { "name": "a", "start": { "after_event": "e" }, "locks": ["l"], "step": [{ "function": "f", "parameters": { "d": "${date}" } }] } },
        { "job": { "name": "b", "start": { "workday": 3, "time": "06:00", "calendar": "c" }, "step": [{ "program": ["true"] }] } },
        { "job": { "name": "c", "start": { "after_job": ["a", "b"] }, "step": [{ "program": ["true"] }] } },
    ]);
    rig.call(Apply { set: serde_json::from_value(night).unwrap(), in_set: Some(parse("s")), ..Apply::default() })
        .unwrap();
    let shared = Unit {
        calls: vec![call.clone()],
        receivers: vec![parse("d=X"), parse("d=Y")],
        nosend: Some(NoSend::S),
        ..Unit::default()
    };
    rig.call(PrepareUnits { units: vec![shared], ..PrepareUnits::default() }).unwrap();
    for key in ["k1", "k2"] {
        rig.call(RaiseEvent { name: parse("e"), argument: Some("x".to_owned()), key: Some(parse(key)) }).unwrap();
    }
    while rig.tick() {}
    let fence = rig.assignments([], 0).last().unwrap().1.fence();
    rig.apply(Command::Report {
        worker: None,
        user: None,
        outcomes: vec![Outcome { fence, done: 1, ..Outcome::default() }],
    })
    .unwrap();
    while rig.tick() {}
    rig.reopen();

    let mut mint = goldenfile::Mint::new("tests");
    let mut file = mint.new_goldenfile("format.golden").unwrap();
    for (_, command) in &rig.log {
        writeln!(file, "command {}", encode(command).escape_ascii()).unwrap();
    }
    for (key, row) in rig.store.scan(&[0], &[255]) {
        writeln!(file, "{} {}", hex::encode(key), row.escape_ascii()).unwrap();
    }
}
