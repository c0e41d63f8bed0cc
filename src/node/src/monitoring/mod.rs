//! What `/metrics` serves, and what the console's charts show.
//!
//! A node counts its own events as they happen. Figures about a client are read from the state at each scrape, and
//! only by the node that leads the client's scheduler, so a sum over the nodes counts each once.

mod census;
pub mod families;
mod stopwatch;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use census::Censuses;
use families::{ClientView, NodeView};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use parking_lot::Mutex;
use quorun_api::{Name, Time};
use quorun_web::{Outlook, Pulse};
pub use stopwatch::Stopwatch;

use crate::replicated::Replicated;

const SYNC_BUCKETS: &[f64] = &[0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5];
const WORK_BUCKETS: &[f64] = &[0.001, 0.005, 0.025, 0.1, 0.5, 2.0, 10.0, 60.0, 300.0, 1800.0, 7200.0, 28800.0];
const PULSE_EVERY: Duration = Duration::from_secs(2);
const PULSES_KEPT: usize = 450;

pub fn install(node: &Name) -> Result<PrometheusHandle> {
    let builder = PrometheusBuilder::new().add_global_label("node", &**node).set_buckets(WORK_BUCKETS)?;
    let exporter =
        builder.set_buckets_for_metric(Matcher::Suffix("sync_seconds".to_owned()), SYNC_BUCKETS)?.install_recorder()?;
    families::begin();
    Ok(exporter)
}

#[derive(Clone)]
pub struct Monitor {
    cluster: Replicated,
    exporter: PrometheusHandle,
    censuses: Censuses,
    pulses: Arc<Mutex<BTreeMap<Name, VecDeque<Pulse>>>>,
}

impl Monitor {
    pub fn new(cluster: Replicated, exporter: PrometheusHandle) -> Self {
        Self { censuses: Censuses::new(cluster.clone()), cluster, exporter, pulses: Arc::default() }
    }

    pub async fn watch_forever(self) -> anyhow::Error {
        let beat = async {
            loop {
                tokio::time::sleep(PULSE_EVERY).await;
                // The exporter keeps each sample until it is told to sort them into their buckets.
                self.exporter.run_upkeep();
                self.take_pulses().await;
            }
        };
        tokio::select! {
            never = self.censuses.take_forever() => match never {},
            never = beat => never,
        }
    }

    async fn take_pulses(&self) {
        let (time, mut now) = (Time::now(), BTreeMap::<Name, Pulse>::new());
        let add = |(client, totals, backlog): (&Name, &quorun_api::Totals, u64)| {
            let sum = now.entry(client.clone()).or_default();
            *sum = Pulse {
                time,
                sent: sum.sent + totals.units_sent,
                done: sum.done + totals.units_done,
                backlog: sum.backlog + backlog,
            };
        };
        self.cluster.replica.peek(|machine| machine.traffic().for_each(add)).await;
        let mut pulses = self.pulses.lock();
        pulses.retain(|client, _| now.contains_key(client));
        for (client, pulse) in now {
            let own = pulses.entry(client).or_default();
            own.push_back(pulse);
            own.drain(..own.len().saturating_sub(PULSES_KEPT));
        }
    }

    pub async fn outlook(&self, client: &Name) -> Outlook {
        let census = self.censuses.of([client.clone()]).await.remove(client);
        let pulses = self.pulses.lock().get(client).into_iter().flatten().copied().collect();
        Outlook { pulses, tallies: census.map(|census| (census.begun, census.tallies.clone())) }
    }

    pub async fn render(&self) -> String {
        let (name, replica) = (&self.cluster.name, &self.cluster.replica);
        let look = replica.peek(|machine| {
            (machine.node_info(name, ""), machine.clients(), machine.destinations(name), machine.timed_subjects())
        });
        let (info, mut clients, destinations, timed) = look.await;
        clients.retain(|client| client.scheduler.node.as_ref() == Some(name));
        let censuses = self.censuses.of(clients.iter().map(|client| client.name.clone()).collect::<Vec<_>>()).await;
        timed.iter().for_each(|subject| drop(stopwatch::histogram(subject)));
        let (applied, free_disk) = (*replica.applied().borrow(), crate::lease::free_disk(&self.cluster.data));
        families::record_node(&NodeView { info, applied, log: replica.log_extent(), free_disk });
        for (family, _, property) in families::ROCKSDB {
            for (database, value) in replica.rocksdb(property).await {
                metrics::gauge!(*family, "database" => database).set(value as f64);
            }
        }

        // These are made anew each time, so that none outlives its subject or this node's lead of it.
        let recorder = PrometheusBuilder::new().build_recorder();
        metrics::with_local_recorder(&recorder, || {
            families::describe();
            for info in &clients {
                let destinations =
                    destinations.iter().filter(|(client, _)| *client == info.name).map(|(_, it)| it).collect();
                families::record_client(&ClientView {
                    info,
                    destinations,
                    census: censuses.get(&info.name).map(Arc::as_ref),
                });
            }
        });
        families::with_the_rest(self.exporter.render() + &recorder.handle().render())
    }
}
