//! Groups failed queues by their cause.

use itertools::Itertools;
use quorun_api::{ErrorGroup, ListErrors, ListQueues, Page, QueueInfo, QueueName, Refusal};

use super::units;
use crate::operations::{Actor, Answers};
use crate::state::State;

/// A number after one of these words is the cause, not a detail of one unit.
const BEFORE_A_CODE: [&str; 5] = ["code", "HTTP", "signal", "error", "status"];

impl Answers for ListErrors {
    fn answer(self, state: &State, actor: Actor) -> Result<Page<ErrorGroup, QueueName>, Refusal> {
        let page =
            ListQueues { errors: true, from: self.from, ..ListQueues::new(self.pattern) }.answer(state, actor)?;
        let alone = |queue: QueueInfo| {
            // A stop does not hide the error.
            let error = units::first_of(state, actor.client, &queue.name).and_then(|unit| unit.error);
            let status = error.map_or(queue.status, |error| error.status());
            let error = generalised(&queue.error.unwrap_or_default(), &queue.name);
            ErrorGroup {
                status,
                function: queue.first_function,
                error,
                queues: 1,
                units: queue.depth,
                example: queue.name,
            }
        };
        Ok(Page { rows: ErrorGroup::merge(page.rows.into_iter().map(alone)), next: page.next })
    }
}

/// Replaces with `#` the queue's name, and each word that holds a digit.
fn generalised(text: &str, queue: &str) -> String {
    let (mut general, mut previous) = (String::new(), String::new());
    for (is_word, characters) in &text.chars().chunk_by(|c| c.is_alphanumeric() || "-_".contains(*c)) {
        let part: String = characters.collect();
        let is_code = part.len() <= 3 && BEFORE_A_CODE.contains(&previous.as_str());
        let varies = part == queue || (is_word && !is_code && part.contains(|c: char| c.is_ascii_digit()));
        general += if varies { "#" } else { &part };
        if is_word {
            previous = part;
        }
    }
    general
}

#[test]
fn what_differs_from_unit_to_unit_is_left_out() {
    let text = "exit code 1: no price for order 1742 (id 3f2a-77b0) in cart, at utf8.rs";
    assert_eq!(generalised(text, "cart"), "exit code 1: no price for order # (id #) in #, at #.rs");
    assert_eq!(generalised("HTTP 503: try later", "Q"), "HTTP 503: try later");
}
