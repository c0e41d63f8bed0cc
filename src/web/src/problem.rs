//! Refusals as RFC 9457 has them.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use quorun_api::{DefinitionKey, Refusal, RefusalKind};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Problem {
    status: u16,
    title: &'static str,
    kind: RefusalKind,
    detail: String,
    /// The next step, usually a command.
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<String>,
    /// For a request with several definitions, what is wrong with which.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    mistakes: Vec<(DefinitionKey, String)>,
}

pub fn status(kind: RefusalKind) -> StatusCode {
    match kind {
        RefusalKind::Invalid => StatusCode::BAD_REQUEST,
        RefusalKind::Denied => StatusCode::FORBIDDEN,
        RefusalKind::NotFound => StatusCode::NOT_FOUND,
        RefusalKind::Conflict => StatusCode::CONFLICT,
        RefusalKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        RefusalKind::NotYet => StatusCode::TOO_EARLY,
        RefusalKind::Full => StatusCode::TOO_MANY_REQUESTS,
        RefusalKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        RefusalKind::OutcomeUnknown => StatusCode::GATEWAY_TIMEOUT,
    }
}

impl Problem {
    pub fn new(status: StatusCode, Refusal { kind, message, hint, mistakes }: Refusal) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self { status: status.as_u16(), title, kind, detail: message, hint, mistakes }
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        Self::new(status(refusal.kind), refusal)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or_default();
        let json = serde_json::to_vec(&self).unwrap_or_default();
        let mut response = (status, [(header::CONTENT_TYPE, "application/problem+json")], json).into_response();
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
