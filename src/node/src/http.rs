//! The node's HTTP port: health checks, which need no token, and metrics, which do.

use std::io;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use metrics_exporter_prometheus::PrometheusHandle;
use quorun_api::{Refusal, RefusalKind};
use quorun_wire::Proof;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::access::Gate;
use crate::door;
use crate::replicated::Replicated;

/// The exporter keeps each sample until it is told to sort them into their buckets.
const UPKEEP_EVERY: Duration = Duration::from_secs(5);
const HEAD_TIME: Duration = Duration::from_secs(5);
const HEAD_BYTES: usize = 32 << 10;

pub async fn serve(
    listener: TcpListener,
    proof: watch::Receiver<Proof>,
    gate: Gate,
    cluster: Replicated,
    exporter: PrometheusHandle,
) -> anyhow::Error {
    let routes = routes(gate, cluster, exporter.clone());
    let plain = Router::new().fallback((StatusCode::FORBIDDEN, "use https\n"));
    // Each stays a stranger, since every request shows its own token.
    let serve = |stream, stranger| {
        let (proof, routes, plain) = (proof.borrow().clone(), routes.clone(), plain.clone());
        async move {
            let (_stranger, (stream, is_private)) = (stranger, timeout(HEAD_TIME, proof.accept(stream)).await??);
            let mut http = hyper::server::conn::http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(HEAD_BYTES);
            let service = TowerToHyperService::new(if is_private { routes } else { plain });
            http.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
        }
    };
    let mut server = std::pin::pin!(door::accept_forever(listener, serve));
    loop {
        match timeout(UPKEEP_EVERY, &mut server).await {
            Ok(error) => return error,
            Err(_) => exporter.run_upkeep(),
        }
    }
}

fn routes(gate: Gate, cluster: Replicated, exporter: PrometheusHandle) -> Router {
    let ready_cluster = cluster.clone();
    let ready = move || async move {
        match ready_cluster.replica.outsider().map(Refusal::unavailable).or(ready_cluster.catch_up().await.err()) {
            None => (StatusCode::OK, "ready\n".to_owned()),
            Some(refusal) => (StatusCode::SERVICE_UNAVAILABLE, format!("{refusal}\n")),
        }
    };
    let metrics = move |headers: HeaderMap| async move {
        let user = match gate.user(bearer_token(&headers).unwrap_or_default()).await {
            Ok(user) => user,
            Err(refusal) if refusal.kind == RefusalKind::Denied => {
                let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
                return (StatusCode::UNAUTHORIZED, challenge, "send a valid token as Authorization: Bearer TOKEN\n")
                    .into_response();
            }
            Err(refusal) => return (StatusCode::SERVICE_UNAVAILABLE, format!("{refusal}\n")).into_response(),
        };
        if !cluster.replica.peek(|machine| machine.reads_metrics(&user)).await {
            return (StatusCode::FORBIDDEN, "metrics are for monitors and cluster administrators\n").into_response();
        }
        let format = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
        (format, crate::metrics::render(&exporter, &cluster).await).into_response()
    };
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready)).route("/metrics", get(metrics))
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}
