//! The application server: a replica of the machine, the service that programs call, and the work processes.
//!
//! It holds no rules of the product. It proposes what it is asked or sees, and runs what the machine gives it.

mod access;
mod certificates;
mod checks;
pub mod config;
mod door;
mod http;
mod lease;
mod monitoring;
mod operations;
mod process;
mod replicated;
mod scheduler;
mod service;
pub mod setup;
mod stewardship;
mod work;

use std::sync::Arc;

use access::Gate;
use anyhow::{Context, Result, anyhow};
use config::Config;
use futures::FutureExt;
use lease::Leases;
pub use monitoring::families::reference as metrics_reference;
use process::Warden;
pub use process::warden::run as run_warden;
pub use quorun_replica::Source;
use replicated::Replicated;
pub use replicated::refound;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use work::workers::Workers;

/// What the lobbies, the two databases, the peers and the children's pipes may need beside programs' connections.
const OTHER_FILES: u64 = 4096;

/// Runs a node until it has wound down after `stop`, has been removed, or cannot go on. `ready` is called once its
/// ports and its data are open.
///
/// The program must run [`run_warden`] when it is started with the arguments `warden LOCK_FILE`.
pub async fn serve(config: Config, ready: impl FnOnce(), stop: impl Future<Output = ()>) -> Result<()> {
    let (address, http_address) = (config.listen()?, config.http_listen()?);
    let (listener, http_listener) = (listen(&address).await?, listen(&http_address).await?);
    let (proof, certificate_watch) = certificates::watch(config.clone())?;
    config
        .child_user
        .iter()
        .try_for_each(|name| process::os_user(name, &config).map(drop))
        .map_err(|problem| anyhow!("child_user: {problem}"))?;
    let exporter = monitoring::install(&config.name)?;
    let cluster = Replicated::open(&config).await?;
    let (warden, warden_watch) = Warden::start(&config.data.join("warden.lock")).await?;
    let (gate, leases) = (Gate::new(&config, cluster.clone()), Leases::default());
    let workers = Workers::new(cluster.clone(), leases.clone());
    let seats = Arc::new(Semaphore::new(room_for_connections()?));
    let port = service::Port {
        gate: gate.clone(),
        proof,
        cluster: cluster.clone(),
        workers: workers.clone(),
        host: checks::host(&config),
        seats,
        room: quorun_wire::Room::default(),
    };

    // No duty ends unless it fails, or the node has been removed.
    let mut duties = JoinSet::new();
    duties.spawn(cluster.clone().run());
    duties.spawn(warden_watch.map(Err));
    duties.spawn(certificate_watch.map(Err));
    duties.spawn(lease::renew_forever(config.clone(), cluster.clone(), gate, leases.clone(), workers).map(Err));
    duties.spawn(scheduler::lead_forever(cluster.clone()).map(Err));
    duties.spawn(stewardship::run_forever(cluster.clone()).map(Err));
    duties.spawn(work::run_forever(cluster.clone(), leases.clone(), warden, config.clone()).map(Err));
    let monitor = monitoring::Monitor::new(cluster.clone(), exporter);
    duties.spawn(monitor.clone().watch_forever().map(Err));
    duties.spawn(http::serve(http_listener, port.clone(), monitor).map(Err));
    duties.spawn(door::accept_forever(listener, move |stream, stranger| port.clone().admit(stream, stranger)).map(Err));
    tracing::info!("node {} listens on {address}, and for HTTP on {http_address}", config.name);
    ready();

    let stopped = async {
        stop.await;
        tracing::info!("the node takes no new work, and stops within {}", config.grace);
        if tokio::time::timeout(config.grace.into(), stewardship::wind_down(&cluster, &leases)).await.is_err() {
            tracing::warn!("the node stops, and ends what it still runs");
        }
    };
    tokio::select! {
        ended = duties.join_next() => ended.context("a node has duties")??,
        () = stopped => Ok(()),
    }
}

async fn listen(address: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| {
        let hint = "stop what is using that address, or change it in the node's configuration";
        anyhow!(quorun_api::Refusal::invalid(format!("cannot listen on {address}: {error}")).hint(hint))
    })
}

/// Raises the limit on open files as far as needed and allowed. Connections must never take those of the databases.
fn room_for_connections() -> Result<usize> {
    let (Rlimit { current, maximum }, needed) =
        (getrlimit(Resource::Nofile), service::MOST_CONNECTIONS as u64 + OTHER_FILES);
    let files = current.unwrap_or(needed).max(needed.min(maximum.unwrap_or(needed)));
    setrlimit(Resource::Nofile, Rlimit { current: Some(files), maximum })?;
    Ok(service::MOST_CONNECTIONS.min(files.saturating_sub(OTHER_FILES).max(files / 8) as usize))
}

/// Ends the process at once. All that was acknowledged is on disk, and RocksDB's static destructors must not run under
/// its background threads.
#[allow(unsafe_code)]
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}
