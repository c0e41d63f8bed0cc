//! The node's HTTP port: health checks, which need no token, and metrics, which do.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::net::TcpListener;

use crate::access::Gate;
use crate::replicated::Replicated;

/// The exporter keeps each sample until it is told to sort them into their buckets.
const UPKEEP_EVERY: Duration = Duration::from_secs(5);

pub async fn serve(
    listener: TcpListener,
    gate: Arc<Gate>,
    cluster: Replicated,
    exporter: PrometheusHandle,
) -> anyhow::Error {
    let (ready_cluster, upkept) = (cluster.clone(), exporter.clone());
    let ready = move || async move {
        match ready_cluster.catch_up().await {
            Ok(()) => (StatusCode::OK, "ready\n".to_owned()),
            Err(refusal) => (StatusCode::SERVICE_UNAVAILABLE, format!("{refusal}\n")),
        }
    };
    let metrics = move |headers: HeaderMap| async move {
        if bearer_token(&headers).and_then(|token| gate.user(token)).is_none() {
            metrics::counter!("quorun_tokens_refused_total").increment(1);
            let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
            return (StatusCode::UNAUTHORIZED, challenge, "send a valid token as Authorization: Bearer TOKEN\n")
                .into_response();
        }
        let format = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
        (format, crate::metrics::render(&exporter, &cluster).await).into_response()
    };
    let routes =
        Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready)).route("/metrics", get(metrics));

    let mut server = axum::serve(listener, routes).into_future();
    loop {
        match tokio::time::timeout(UPKEEP_EVERY, &mut server).await {
            Ok(ended) => return anyhow::anyhow!("the HTTP server has stopped: {ended:?}"),
            Err(_) => upkept.run_upkeep(),
        }
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}
