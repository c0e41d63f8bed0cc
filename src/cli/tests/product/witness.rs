//! A worker that writes down what it is given.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use quorun_sdk::{Connection, Delivery, Worker};

/// The numbers that a queue's units carry, in the order in which they started, and the attempt of the last.
type Seen = (Vec<u64>, u32);

#[derive(Clone, Default)]
pub struct Witness(Arc<Mutex<BTreeMap<String, Seen>>>);

impl Witness {
    /// Runs two workers for function `count`.
    pub fn start(quorun: &Connection) -> Self {
        let witness = Self::default();
        for _ in 0..2 {
            let witness = witness.clone();
            let worker = Worker::new(quorun).function("count", move |delivery, number: u64| {
                witness.note(&delivery, number);
                async { Ok(()) }
            });
            tokio::spawn(worker.run_until(std::future::pending()));
        }
        witness
    }

    /// The one repeat that is allowed is of the same unit, next, with a higher attempt.
    fn note(&self, delivery: &Delivery, number: u64) {
        let mut queues = self.0.lock().unwrap();
        for queue in &delivery.queues {
            let (numbers, attempt) = queues.entry(queue.name.to_string()).or_default();
            if numbers.last() != Some(&number) || delivery.attempt <= *attempt {
                numbers.push(number);
            }
            *attempt = delivery.attempt;
        }
    }

    pub fn total(&self) -> usize {
        self.0.lock().unwrap().values().map(|(numbers, _)| numbers.len()).sum()
    }

    pub fn seen(&self) -> BTreeMap<String, Vec<u64>> {
        self.0.lock().unwrap().iter().map(|(queue, (numbers, _))| (queue.clone(), numbers.clone())).collect()
    }
}
