//! The application server: a replica of the machine, the service that programs call, and the work processes.
//!
//! It holds no rules of the product. It proposes what it is asked or sees, and runs what the machine gives it.

mod access;
mod checks;
pub mod config;
mod http;
mod lease;
mod metrics;
mod operations;
mod process;
mod replicated;
mod scheduler;
mod service;
mod work;

use std::sync::Arc;

use access::Gate;
use anyhow::{Context, Result, anyhow};
use config::Config;
use lease::Leases;
use process::Warden;
pub use process::warden::run as run_warden;
use replicated::Replicated;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use work::workers::Workers;

/// Runs a node until it cannot go on. `ready` is called once its ports and its data are open.
///
/// The program must run [`run_warden`] when it is started with the arguments `warden LOCK_FILE`.
pub async fn serve(config: Config, ready: impl FnOnce()) -> Result<std::convert::Infallible> {
    let (listener, http_listener) = (listen(&config.me()?.address).await?, listen(&config.http_address).await?);
    let exporter = metrics::install()?;
    let cluster = Replicated::open(&config).await?;
    let (warden, warden_watch) = Warden::start(&config.data.join("warden.lock")).await?;
    let (gate, leases) = (Arc::new(Gate::new(&config)), Leases::default());
    let workers = Workers::new(cluster.clone(), leases.clone());

    let mut duties = JoinSet::new();
    duties.spawn(cluster.clone().run());
    duties.spawn(warden_watch);
    duties.spawn(lease::renew_forever(config.clone(), cluster.clone(), leases.clone(), workers.clone()));
    duties.spawn(scheduler::lead_forever(cluster.clone()));
    duties.spawn(work::run_forever(cluster.clone(), leases, warden, config.clone()));
    duties.spawn(http::serve(http_listener, gate.clone(), cluster.clone(), exporter));
    duties.spawn(service::accept_forever(listener, gate, cluster, workers, checks::host(&config)));
    tracing::info!("node {} listens on {}, and for HTTP on {}", config.name, config.me()?.address, config.http_address);
    ready();

    // No duty ends unless it fails.
    Err(duties.join_next().await.context("a node has duties")??)
}

async fn listen(address: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| {
        let hint = "stop what is using that address, or change it in the node's configuration";
        anyhow!(quorun_api::Refusal::invalid(format!("cannot listen on {address}: {error}")).hint(hint))
    })
}

/// Ends the process at once. All that was acknowledged is on disk, so a node needs no orderly shutdown, and RocksDB's
/// static destructors must not run under its background threads.
#[allow(unsafe_code)]
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}
