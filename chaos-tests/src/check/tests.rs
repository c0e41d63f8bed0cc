//! Each rule can fail.

use quorun_api::Place;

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
    let damages: [(Damage, &str); 14] = [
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
