//! The queue workloads of `quorun bench`. They run against any [`System`], so quorun and its peers are measured by the
//! same code.

mod mark;
mod run;
mod workload;

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures::future::LocalBoxFuture;
use futures::stream::LocalBoxStream;
pub use mark::Mark;
pub use run::measure;
pub use workload::{Consumer, Shape, Workload};

/// What is measured. Its queues are those that [`Shape::queue`] names.
#[expect(async_fn_in_trait, reason = "a benchmark runs on one thread")]
pub trait System {
    /// Ready once the unit is stored. A producer's units keep the order of these calls.
    fn send(&self, producer: u32, queue: String, payload: Bytes) -> LocalBoxFuture<'_, Result<()>>;

    /// Starts a consumer that does nothing but tell what it has got.
    async fn consume(&self) -> Result<LocalBoxStream<'_, Result<Mark>>>;

    /// Compares the system's own counts with ours, once the load has ended.
    async fn check(&self, _sent: u64, _is_consumed: bool) -> Result<()> {
        Ok(())
    }
}

#[derive(serde::Serialize)]
pub struct Measured {
    pub per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub longest_ms: f64,
}

impl Measured {
    /// `count` were done in `length`. The waits are in microseconds.
    pub fn of(count: u64, length: Duration, waits: &hdrhistogram::Histogram<u64>) -> Self {
        let ms = |quantile| waits.value_at_quantile(quantile) as f64 / 1000.0;
        Self { per_second: count as f64 / length.as_secs_f64(), p50_ms: ms(0.5), p99_ms: ms(0.99), longest_ms: ms(1.0) }
    }
}
