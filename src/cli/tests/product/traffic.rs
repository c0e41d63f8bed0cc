//! Steady traffic, with a check that no request fails and each unit runs once and in order.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use quorun_sdk::Worker;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use crate::cluster::{Cluster, eventually};

const QUEUES: u64 = 4;

pub struct Traffic {
    runtime: Runtime,
    acknowledged: Arc<AtomicU64>,
    stop: Arc<AtomicBool>,
    producer: JoinHandle<()>,
    seen: Arc<Mutex<Vec<(u64, u64)>>>,
}

impl Traffic {
    /// Sends the numbers from 0 on, to the queues `T0` and so on in turn.
    pub fn produce(cluster: &Cluster) -> Self {
        let (runtime, acknowledged, stop) =
            (Runtime::new().unwrap(), Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(false)));
        let (quorun, count, stopped) = (runtime.block_on(cluster.connect()), acknowledged.clone(), stop.clone());
        let producer = runtime.spawn(async move {
            while !stopped.load(Ordering::SeqCst) {
                let number = count.load(Ordering::SeqCst);
                quorun.send("count", &number).queue(format!("T{}", number % QUEUES)).await.unwrap();
                count.store(number + 1, Ordering::SeqCst);
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        });
        Self { runtime, acknowledged, stop, producer, seen: Arc::default() }
    }

    pub fn consume(&self, cluster: &Cluster) {
        let seen = self.seen.clone();
        let worker =
            Worker::new(&self.runtime.block_on(cluster.connect())).function("count", move |delivery, number: u64| {
                seen.lock().unwrap().push((number, delivery.fence));
                async { Ok(()) }
            });
        self.runtime.spawn(worker.run_until(std::future::pending()));
        cluster.ok("queue register 'T*' --pause 100ms");
    }

    pub fn acknowledged(&self) -> u64 {
        self.acknowledged.load(Ordering::SeqCst)
    }

    #[track_caller]
    pub fn goes_on(&self) {
        let before = self.acknowledged();
        eventually("more units are taken", || self.acknowledged() > before + 20 || self.producer.is_finished());
        assert!(!self.producer.is_finished(), "a request has failed");
    }

    pub fn stop(&mut self) {
        self.stop.store(true, Ordering::SeqCst);
        self.runtime.block_on(&mut self.producer).unwrap();
    }

    /// Waits until all have run, and returns how many did and the lowest fence. `repeats` lets one run again at once.
    #[track_caller]
    pub fn check(&self, cluster: &Cluster, repeats: bool) -> (u64, u64) {
        cluster.await_empty("T*");
        let seen = self.seen.lock().unwrap();
        let mut count = 0;
        for queue in 0..QUEUES {
            let mut numbers: Vec<_> =
                seen.iter().map(|(number, _)| *number).filter(|number| number % QUEUES == queue).collect();
            numbers.dedup_by(|a, b| repeats && a == b);
            assert!(
                numbers.iter().copied().eq((queue..).step_by(QUEUES as usize).take(numbers.len())),
                "T{queue}: {numbers:?}"
            );
            count += numbers.len() as u64;
        }
        (count, seen.iter().map(|(_, fence)| *fence).min().unwrap())
    }
}
