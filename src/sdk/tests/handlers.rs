//! Handlers, tested as their authors would: with no cluster.
#![allow(clippy::unwrap_used)]

use quorun_sdk::api::FailureKind;
use quorun_sdk::{HandlerError, NewUnit, Worker, no_retry};

fn shop() -> Worker {
    let ship = async |delivery: std::sync::Arc<quorun_sdk::Delivery>, order: u64| match (order, delivery.attempt) {
        (0, _) => Err(no_retry("there is no order 0")),
        (_, 1) => Err(HandlerError::from("the warehouse is closed")),
        _ => Ok(NewUnit::new("invoice", &order).queue("BILLING")),
    };
    Worker::detached().function("ship", ship).batch(&["count*"], async |units| {
        match units.iter().position(|unit| unit.calls[0].payload.parse::<u8>().is_err()) {
            Some(bad) => Err(no_retry("not a small number").after(bad)),
            None => Ok(()),
        }
    })
}

#[tokio::test]
async fn a_handler_is_tried_with_the_attempt_of_the_tests_choice() {
    let first = shop().deliver([NewUnit::new("ship", &17)], 1).await.unwrap();
    assert_eq!(first.failure.unwrap().kind, FailureKind::Temporary);
    let second = shop().deliver([NewUnit::new("ship", &17)], 2).await.unwrap();
    assert_eq!((second.done, &*second.follow_ups[0].calls[0].function), (1, "invoice"));
}

#[tokio::test]
async fn a_batch_is_done_up_to_its_first_failure() {
    let units = [("ship", 1), ("count", 2), ("count_more", 3), ("count", 400), ("ship", 5)];
    let outcome = shop().deliver(units.map(|(function, data)| NewUnit::new(function, &data)), 2).await.unwrap();
    assert_eq!((outcome.done, outcome.follow_ups.len(), &*outcome.failure.unwrap().text), (3, 1, "not a small number"));
}

#[tokio::test]
async fn a_unit_cannot_be_shared_with_a_handler_of_whole_units() {
    let outcome = shop().deliver([NewUnit::new("ship", &1).call("count", &1)], 2).await.unwrap();
    assert_eq!((outcome.done, outcome.failure.unwrap().kind), (0, FailureKind::Crash));
}

#[tokio::test]
async fn a_follow_up_that_would_be_refused_fails_the_unit() {
    let worker = Worker::detached().function("f", async |_, (): ()| Ok(NewUnit::new("g", &()).queue("A*")));
    let outcome = worker.deliver([NewUnit::new("f", &())], 1).await.unwrap();
    assert!(outcome.done == 0 && outcome.failure.unwrap().text.contains("holds a *"));
}
