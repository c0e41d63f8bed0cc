//! Books each payment into SQLite exactly once, however often this worker is killed.
//!
//! A unit is delivered again if its worker dies between the handler's effect and the cluster's commit. So the handler
//! inserts the unit's TID, under a unique key, in the same database transaction as its effect.
//!
//! ```sh
//! quorun queue register 'ACCOUNT_*'
//! quorun send pay --queue ACCOUNT_7 --data '{"account": 7, "cents": 250}'
//! cargo run --example exactly_once -- ledger.db
//! ```

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow};
use quorun_sdk::{Connection, Delivery, Worker};

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    CREATE TABLE IF NOT EXISTS handled (tid TEXT PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS bookings (number INTEGER PRIMARY KEY, account INTEGER NOT NULL, cents INTEGER NOT NULL);";

#[derive(serde::Deserialize)]
struct Payment {
    account: i64,
    cents: i64,
}

fn book(ledger: &Mutex<rusqlite::Connection>, unit: &Delivery) -> Result<()> {
    let mut ledger = ledger.lock().map_err(|_| anyhow!("the ledger is poisoned"))?;
    let transaction = ledger.transaction()?;
    if transaction.execute("INSERT OR IGNORE INTO handled VALUES (?)", [&*unit.tid])? == 0 {
        println!("unit {} was booked before, so attempt {} changes nothing", unit.tid, unit.attempt);
        return Ok(());
    }
    for call in &unit.calls {
        let Payment { account, cents } = call.payload.parse()?;
        transaction.execute("INSERT INTO bookings (account, cents) VALUES (?, ?)", [account, cents])?;
    }
    Ok(transaction.commit()?)
}

fn shop(worker: Worker, ledger: rusqlite::Connection) -> Result<Worker> {
    ledger.execute_batch(SCHEMA)?;
    let ledger = Arc::new(Mutex::new(ledger));
    Ok(worker.unit(&["pay"], move |unit| {
        let ledger = ledger.clone();
        async move { Ok(tokio::task::spawn_blocking(move || book(&ledger, &unit)).await??) }
    }))
}

#[tokio::main]
async fn main() -> Result<()> {
    let ledger = rusqlite::Connection::open(std::env::args().nth(1).context("give the database's file")?)?;
    Ok(shop(Worker::new(&Connection::from_env().await?), ledger)?.run().await?)
}
