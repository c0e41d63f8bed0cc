//! The SDK's `exactly_once` example keeps its promise while it is being killed.

use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::cluster::{Cluster, eventually};

const PAYMENTS: i64 = 3000;
const ACCOUNTS: i64 = 10;

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn each_payment_is_booked_once_and_in_order() {
    let cluster = Cluster::start(1);
    cluster.ok("queue register 'ACCOUNT_*' --lost-after 2s --pause 100ms");
    let payment = |cents| json!({ "function": "pay", "queues": [format!("ACCOUNT_{}", cents % ACCOUNTS)], "data": { "account": cents % ACCOUNTS, "cents": cents } });
    cluster.write("units", (0..PAYMENTS).map(|cents| format!("{}\n", payment(cents))).collect::<String>());
    cluster.ok("send --file units");

    // `cargo test --workspace` builds the examples beside the binary.
    let example = Path::new(env!("CARGO_BIN_EXE_quorun")).with_file_name("examples/exactly_once");
    let start = || {
        let mut worker = Command::new(&example);
        worker.arg(cluster.path("ledger.db")).env("QUORUN_PROFILE", cluster.path("admin.toml")).stdout(Stdio::null());
        Killed(worker.spawn().unwrap())
    };
    let totals = || cluster.json("client list")[0]["totals"].take();
    for _ in 0..4 {
        let (before, _worker) = (totals()["units_done"].as_i64().unwrap(), start());
        eventually("it has booked some", || totals()["units_done"].as_i64() > Some((before + 50).min(PAYMENTS - 1)));
    }
    let _worker = start();
    cluster.await_empty("*");
    assert!(totals()["attempts_failed"].as_u64() > Some(0), "no kill met a unit in hand");

    let ledger = rusqlite::Connection::open(cluster.path("ledger.db")).unwrap();
    let mut query = ledger.prepare("SELECT cents FROM bookings ORDER BY account, number").unwrap();
    let booked: Vec<i64> = query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    assert_eq!(
        booked,
        (0..ACCOUNTS).flat_map(|account| (account..PAYMENTS).step_by(ACCOUNTS as usize)).collect::<Vec<_>>()
    );
}
