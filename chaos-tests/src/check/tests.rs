//! Sound histories pass, and damaged ones do not.

use quorun_api::{Place, Time};
use serde_json::json;

use crate::history::*;

/// Units 1 and 2 are sent to one queue one after the other, and run in turn.
fn sound() -> History {
    let mut history = History { capacity: (1, 1, 1), ..History::default() };
    for number in [1, 2] {
        let (unit, name, at) = (UnitId(0, number), "Q".parse::<quorun_api::QueueName>().unwrap(), 100 * number);
        let (tid, places, fence) =
            (format!("t{number}").parse().unwrap(), vec![Place { name: name.clone(), sequence: number }], 10 * number);
        history.add(Event::Sent(Sent {
            units: vec![(unit, vec![name])],
            asked: at,
            answered: at + 1,
            fate: Fate::Stored,
        }));
        history.add(Event::Began(Attempt { unit, tid, places, fence, number: 1, worker: 1, began: at + 10 }));
        history.add(Event::Ended { unit, fence, at: at + 20, is_done: true });
        history.add(Event::Receipt(
            format!("r{number}").parse().unwrap(),
            fence + 1,
            Receipt { unit: Some(unit), fence },
        ));
    }
    history.clocks = (Time(100_000), 10_000_000);
    for (id, job, due, after) in [
        (1, "tick", 90_000, vec![]),
        (2, "tock", 90_000, vec![1]),
        (3, "tick", 91_000, vec![]),
        (4, "tock", 91_000, vec![3]),
    ] {
        let run = json!({ "id": id, "job": job, "status": "FINISHED", "class": "C", "user": "u", "due": Time(due), "after": after, "attempts": 1 });
        history.runs.push(serde_json::from_value(run).unwrap());
        history.signs.extend([0, 10].map(|later| Sign {
            node: "n".to_owned(),
            run: id,
            fence: id,
            at: id * 500_000 + later,
        }));
    }
    for (access, asked) in [(Access::Write(7), 0), (Access::Read(7), 10)] {
        history.add(Event::Accessed(Accessed { register: 0, access, asked, answered: Some(asked + 1) }));
    }
    history
}

fn again(history: &mut History) -> &mut Attempt {
    history.attempts.push_mut(Attempt { fence: 30, number: 2, began: 300, ..history.attempts[1].clone() })
}

#[test]
fn each_kind_of_damage_to_a_history_is_found() {
    let found = |history: &History| format!("{:?}", super::all(history, &std::env::temp_dir(), true).unwrap());
    assert_eq!(found(&sound()), "[]");
    type Damage = fn(&mut History);
    let damages: [(Damage, &str); 23] = [
        (|it| it.capacity.0 = 0, "units ran at once"),
        (|it| it.memory = 2000, "bounded"),
        (|it| it.beats = 1, "periodic"),
        (|it| it.signs[1].at = 1_000_005, "steps at once"),
        (|it| it.runs[2].due = it.runs[0].due, "follows one"),
        (|it| it.runs[3].due = Some(Time(99_000)), "before its time"),
        (|it| it.signs[1].fence = 9, "started 2 times"),
        (|it| _ = it.runs.pop(), "one successor"),
        (|it| it.sent[1].asked = 9_000_000, "came due only"),
        (|it| _ = (it.attempts.pop(), it.receipts.pop_last()), "never ran"),
        (|it| _ = it.receipts.pop_last(), "without having been completed"),
        (|it| it.sent[0].fate = Fate::Refused, "was refused"),
        (|it| _ = it.sent.pop(), "never sent"),
        (|it| it.sent[0].units.push((UnitId(0, 9), Vec::new())), "only in part"),
        (|it| again(it).tid = "other".parse().unwrap(), "stored twice"),
        (|it| _ = again(it), "ran again afterwards"),
        (
            |it| _ = it.receipts.insert("r3".parse().unwrap(), it.receipts.values().copied().next_back().unwrap()),
            "completed twice",
        ),
        (|it| it.ends.values_mut().for_each(|(_, is_done)| *is_done = false), "did not succeed"),
        (|it| it.attempts[0].places[0].sequence = 3, "sent after it"),
        (|it| it.receipts.values_mut().for_each(|(number, _)| *number += 50), "before UnitId(0, 1) was committed"),
        (|it| it.attempts[1].began = 115, "ran at once"),
        (|it| it.stops.push(During { what: "Q".parse().unwrap(), from: 0, to: 500 }), "while it was stopped"),
        (|it| it.accesses[1].access = Access::Read(0), "linearizable"),
    ];
    for (damage, expected) in damages {
        let mut history = sound();
        damage(&mut history);
        assert!(found(&history).contains(expected), "{expected}: {}", found(&history));
    }
}
