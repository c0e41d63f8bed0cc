//! `POST /v1/NOUN/VERB`.

use std::sync::LazyLock;

use axum::extract::{FromRequestParts, Query, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Extension, Router};
use quorun_api::{Caller, Name, Refusal, RefusalKind, Span, Tid};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::problem::Problem;
use crate::{Credential, Node, body, openapi, table, workers};

const JSON: [(header::HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/json")];
const LONGEST_WAIT: Span = Span::minutes(1);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The client to work in. The default is `default`.
    client: Option<Name>,
    /// Work on this destination's outbound queues.
    to: Option<Name>,
    /// How long a query that waits for something may wait, up to 1m. The default is 10s.
    wait: Option<Span>,
}

pub fn routes() -> Router {
    static DOCUMENT: LazyLock<String> = LazyLock::new(|| openapi::document().to_string());
    Router::new().route("/v1/openapi.json", get(async || (JSON, DOCUMENT.as_str()))).route("/v1/{*name}", any(operate))
}

/// The user whose token the request has.
pub async fn bearer(node: &Node, headers: &HeaderMap) -> Result<Name, Problem> {
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let user = match given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
        Some((_, token)) => node.user(Credential::Token(token.trim())).await,
        None => Err(Refusal::denied("send a token as Authorization: Bearer TOKEN").hint("quorun token create USER")),
    };
    user.map_err(|refusal| match refusal.kind {
        RefusalKind::Denied => Problem::new(StatusCode::UNAUTHORIZED, refusal),
        _ => refusal.into(),
    })
}

async fn operate(Extension(node): Extension<Node>, request: Request) -> Result<Response, Problem> {
    let (mut head, body) = request.into_parts();
    if head.method != Method::POST {
        let problem = Problem::new(StatusCode::METHOD_NOT_ALLOWED, Refusal::invalid("every operation is a POST"));
        return Ok(([(header::ALLOW, "POST")], problem).into_response());
    }
    let user = bearer(&node, &head.headers).await?;
    let options = Query::from_request_parts(&mut head, &()).await;
    let Query(Options { client, to, wait }) = options.map_err(|error| Refusal::invalid(error.body_text()))?;
    let caller = Caller { client: client.unwrap_or(Name::DEFAULT_CLIENT), user, to };
    let (json, _turn) = body::read(body).await?;
    let reply = match &*head.uri.path().trim_start_matches("/v1/").replace('/', ".") {
        workers::POLL => workers::poll(&node, caller, json).await?,
        workers::REPORT => workers::report(&node, caller, json).await?,
        name => {
            let (endpoint, wait) = (table::find(name)?, wait.unwrap_or(Span::seconds(10)).min(LONGEST_WAIT));
            let request = body::convert(json, endpoint.read).await?;
            body::convert(node.call(caller, request, key(&head)?, wait.into()).await?, endpoint.write).await?
        }
    };
    Ok((JSON, reply).into_response())
}

fn key(head: &Parts) -> Result<Option<Tid>, Refusal> {
    let given =
        head.headers.get("idempotency-key").map(|key| key.to_str().map_err(|_| Refusal::invalid("it is not ASCII")));
    given
        .map(|key| key?.trim_matches('"').parse::<Tid>())
        .transpose()
        .map_err(|problem| problem.about("Idempotency-Key"))
}
