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
    rig.call(Apply { set, remove: Vec::new() }).unwrap();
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
    rig.apply(Command::Report { worker: None, outcomes }).unwrap();
    rig.call(SubmitJob { argv: vec!["true".to_owned()], ..SubmitJob::default() }).unwrap();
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
