//! Sends three steps for each of three orders. An order's steps run in order, and the orders side by side.

use quorun_sdk::Connection;
use serde_json::json;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let quorun = Connection::from_env().await?;
    for order in 1..=3 {
        for step in ["reserve", "charge", "ship"] {
            let sent = quorun
                .send("advance", &json!({ "order": order, "step": step }))
                .queue(format!("ORDER_{order}"))
                .await?;
            println!("sent {step} for order {order} as {}", sent.tid);
        }
    }
    Ok(())
}
