//! A job's function step that logs, fans out, and writes a report to its spool.
//!
//! Try it with: `quorun job create prices --function reprice --parameters '{"plants": [1, 2, 3]}'`, and then
//! `quorun job start prices --wait`.

use quorun_sdk::{Connection, Worker, result};

#[derive(serde::Deserialize)]
struct Reprice {
    plants: Vec<u64>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let quorun = Connection::from_env().await?;
    let worker = Worker::new(&quorun).function("reprice", move |delivery, Reprice { plants }| {
        let step = quorun.step(&delivery);
        async move {
            let step = step?;
            step.log(format!("repricing {} plants", plants.len())).await?;
            for (plant, changed) in plants.iter().zip(step.parallel::<u64>("reprice-plant", &plants).await?) {
                step.checkpoint().await?;
                step.spool(format!("plant {plant}: {} prices changed\n", changed?)).await?;
            }
            Ok(())
        }
    });
    Ok(worker.function("reprice-plant", async |_, plant: u64| Ok(result(&(100 * plant)))).run().await?)
}
