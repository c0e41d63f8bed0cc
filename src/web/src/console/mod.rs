//! The console. Pages are rendered here, and work without the script, which only keeps them fresh.

mod actions;
mod chain;
mod charts;
mod definitions;
mod fields;
mod forecast;
mod frame;
mod jobs;
mod login;
mod logs;
mod nodes;
mod overview;
mod parts;
mod queues;
mod runs;
mod schedulers;
mod timeline;
mod units;
mod visit;

use axum::extract::Request;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
pub use login::Encrypted;
use visit::Visit;

/// What a form has posted.
type Posted = Vec<(String, String)>;

macro_rules! page {
    ($view:path) => {
        get(async |visit: Visit| frame::respond(&visit, $view(&visit).await))
    };
}

macro_rules! form {
    ($handler:path) => {
        post(async |visit: Visit, Form(posted): Form<Posted>| frame::respond(&visit, $handler(&visit, posted).await))
    };
}

macro_rules! asset {
    ($file:literal, $kind:literal) => {
        get(([(header::CONTENT_TYPE, $kind)], include_str!($file)))
    };
}

pub fn routes() -> Router {
    Router::new()
        .route("/", page!(overview::show))
        .route("/queues", page!(queues::list))
        .route("/queue", page!(queues::show))
        .route("/unit", page!(units::show).merge(form!(units::edit)))
        .route("/schedulers", page!(schedulers::show))
        .route("/jobs", page!(jobs::list))
        .route("/job", page!(jobs::show))
        .route("/runs", page!(runs::list))
        .route("/run", page!(runs::show))
        .route("/run/download", get(runs::download))
        .route("/timeline", page!(timeline::show))
        .route("/nodes", page!(nodes::show))
        .route("/logs", page!(logs::show))
        .route("/define", page!(definitions::show).merge(form!(definitions::save)))
        .route("/preview", form!(definitions::preview))
        .route("/act", form!(actions::perform))
        .route("/login", get(login::arrive).post(login::log_in))
        .route("/logout", post(login::log_out))
        .route("/console.css", asset!("console.css", "text/css"))
        .route("/console.js", asset!("console.js", "text/javascript"))
        .route("/icon.svg", asset!("icon.svg", "image/svg+xml"))
        .fallback(page!(frame::not_found))
        .layer(middleware::from_fn(protect))
}

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

async fn protect(request: Request, next: Next) -> Response {
    // Only a program sends that, and its path is not the API's.
    if request.method() == Method::POST
        && request.headers().contains_key(header::AUTHORIZATION)
        && !is_from_own_page(&request)
    {
        let astray = quorun_api::Refusal::not_found("the path of an operation is /v1/NOUN/VERB, such as /v1/unit/send");
        return crate::Problem::from(astray).into_response();
    }
    if ![Method::GET, Method::HEAD].contains(request.method()) && !is_from_own_page(&request) {
        return (StatusCode::FORBIDDEN, "refused: the request does not come from the console's own pages\n")
            .into_response();
    }
    let mut response = next.run(request).await;
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// No page can set these headers. Another port of the same host counts as foreign, though it would get the cookie.
fn is_from_own_page(request: &Request) -> bool {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    match (header("sec-fetch-site"), header("origin").and_then(|origin| origin.split_once("://"))) {
        (Some(site), _) => site == "same-origin",
        (None, origin) => origin.is_some_and(|(_, host)| Some(host) == header("host")),
    }
}
