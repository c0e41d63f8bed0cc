//! Runs what the `producer` example sends, until Ctrl-C. First: `quorun queue register 'ORDER_*'`.

use quorun_sdk::{Connection, Worker};

#[derive(serde::Deserialize)]
struct Advance {
    order: u64,
    step: String,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let quorun = Connection::from_env().await?;
    let worker = Worker::new(&quorun).function("advance", async |delivery, Advance { order, step }| {
        println!("order {order}: {step} (attempt {})", delivery.attempt);
        Ok(())
    });
    Ok(worker.run().await?)
}
