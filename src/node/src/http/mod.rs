//! The node's HTTP port: health checks, metrics, the API and the console.

mod backend;
mod producers;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::http::{HeaderMap, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router, middleware};
use backend::Connection;
use futures::FutureExt;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use producers::Producers;
use quorun_api::Refusal;
use quorun_web::{Encrypted, Node, Problem};
use quorun_wire::Privacy;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::door::{self, Stranger};
use crate::monitoring::Monitor;
use crate::service::Port;

const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
const FIRST_REQUEST_TIME: Duration = Duration::from_secs(10);
/// Longer than clients and proxies keep an idle connection, so that it is they who close it.
const IDLE_TIME: Duration = Duration::from_secs(100);
const HEAD_BYTES: usize = 64 << 10;

/// What all connections share.
struct Site {
    port: Port,
    monitor: Monitor,
    producers: Producers,
}

pub async fn serve(listener: TcpListener, port: Port, monitor: Monitor) -> anyhow::Error {
    let site = Arc::new(Site { port, monitor, producers: Producers::default() });
    let routes = routes(site.clone());
    door::accept_forever(listener, |stream, stranger| converse(site.clone(), routes.clone(), stream, stranger)).await
}

async fn converse(site: Arc<Site>, routes: Router, stream: TcpStream, stranger: Stranger) -> io::Result<()> {
    let proof = site.port.proof.borrow().clone();
    let (stream, privacy) = timeout(HANDSHAKE_TIME, proof.accept(stream)).await??;
    let routes =
        if privacy != Privacy::None { routes } else { Router::new().fallback((StatusCode::FORBIDDEN, "use https\n")) };
    let (routes, node): (_, Node) = (TowerToHyperService::new(routes), Arc::new(Connection::new(site, stranger)));
    let has_asked = AtomicBool::new(false);
    let service = service_fn(|mut request: Request<_>| {
        has_asked.store(true, Ordering::Relaxed);
        request.extensions_mut().insert(node.clone());
        if privacy == Privacy::Encrypted {
            request.extensions_mut().insert(Encrypted);
        }
        routes.call(request)
    });
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIME).max_buf_size(HEAD_BYTES);
    let is_mute = sleep(FIRST_REQUEST_TIME).map(|()| !has_asked.load(Ordering::Relaxed));
    tokio::select! {
        served = http.serve_connection(TokioIo::new(stream), service) => served.map_err(io::Error::other),
        true = is_mute => Ok(()),
    }
}

fn routes(site: Arc<Site>) -> Router {
    let cluster = site.port.cluster.clone();
    let ready =
        async move || match cluster.replica.outsider().map(Refusal::unavailable).or(cluster.catch_up().await.err()) {
            None => (StatusCode::OK, "ready\n".to_owned()),
            Some(refusal) => (StatusCode::SERVICE_UNAVAILABLE, format!("{refusal}\n")),
        };
    let metrics = async move |Extension(node): Extension<Node>, headers: HeaderMap| {
        let user = quorun_web::bearer(&node, &headers).await?;
        if !site.port.cluster.replica.peek(|machine| machine.reads_metrics(&user)).await {
            return Err(Problem::from(Refusal::denied("metrics are for monitors and cluster administrators")));
        }
        Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], site.monitor.render().await)
            .into_response())
    };
    let count = async |response: Response| {
        metrics::counter!("quorun_http_requests_total", "code" => response.status().as_str().to_owned()).increment(1);
        response
    };
    let own = Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready)).route("/metrics", get(metrics));
    own.merge(quorun_web::routes()).layer(middleware::map_response(count))
}
