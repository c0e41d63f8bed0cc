//! Logging in and out. The cookie holds a session's secret, never the token.

use std::time::Duration;

use axum::extract::Query;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Extension, Form};
use cookie::{Cookie, SameSite};
use maud::html;
use quorun_api::{Caller, CloseSession, Name, OpenSession, Operation, Refusal, RefusalKind};
use quorun_sdk::secrets::{digest, new_secret};
use serde::Deserialize;

use super::{frame, parts};
use crate::{Credential, Node, problem};

/// Marks a request that came over TLS.
#[derive(Clone)]
pub struct Encrypted;

#[derive(Deserialize)]
pub struct Fields {
    link: Option<String>,
    #[serde(default)]
    token: String,
    #[serde(default)]
    next: String,
}

/// Browsers share cookies among a host's ports, and each port may be another cluster.
fn cookie_name(headers: &HeaderMap) -> String {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    format!("quorun-{}", host.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok()).unwrap_or(443))
}

pub fn session(headers: &HeaderMap) -> Option<String> {
    let lines = headers.get_all(header::COOKIE).into_iter().filter_map(|line| line.to_str().ok());
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    cookies.find(|cookie| cookie.name() == cookie_name(headers)).map(|cookie| cookie.value().to_owned())
}

/// Sends a stranger to the login, which then leads back.
pub fn demand(head: &Parts) -> Response {
    let next = head.uri.path_and_query().filter(|_| head.method == Method::GET).map_or("/", |next| next.as_str());
    Redirect::to(&format!("/login?next={}", form_urlencoded::byte_serialize(next.as_bytes()).collect::<String>()))
        .into_response()
}

pub async fn arrive(head: Parts, Extension(node): Extension<Node>, Query(fields): Query<Fields>) -> Response {
    match &fields.link {
        Some(link) if head.method == Method::GET => open(&head, &node, Credential::Link(link), &fields.next).await,
        _ => form(&fields.next, None),
    }
}

pub async fn log_in(head: Parts, Extension(node): Extension<Node>, Form(fields): Form<Fields>) -> Response {
    open(&head, &node, Credential::Token(fields.token.trim()), &fields.next).await
}

async fn open(head: &Parts, node: &Node, credential: Credential<'_>, next: &str) -> Response {
    let (Credential::Token(by) | Credential::Link(by) | Credential::Session(by)) = credential;
    let opened = async {
        let (user, secret) = (node.user(credential).await?, new_secret()?);
        change(node, user, OpenSession { sha256: digest(&secret), by: digest(by), link: false }).await.map(|()| secret)
    };
    // Only a path of this site: to a browser, `//host` and `/\host` are other sites.
    let is_own = next.starts_with('/')
        && !next.starts_with("//")
        && next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    match opened.await {
        Ok(secret) => with_cookie(head, secret, if is_own { next } else { "/" }),
        Err(refusal) => form(next, Some(refusal)),
    }
}

pub async fn log_out(head: Parts, Extension(node): Extension<Node>) -> Response {
    let secret = session(&head.headers).unwrap_or_default();
    let close = async {
        change(&node, node.user(Credential::Session(&secret)).await?, CloseSession { sha256: digest(&secret) }).await
    };
    match close.await {
        Err(refusal) if refusal.kind != RefusalKind::Denied => {
            form("/", Some(refusal.about("you are still logged in")))
        }
        _ => with_cookie(&head, String::new(), "/login"),
    }
}

async fn change(node: &Node, user: Name, operation: impl Operation) -> Result<(), Refusal> {
    let caller = Caller { client: Name::DEFAULT_CLIENT, user, to: None };
    node.call(caller, operation.into_request(), None, Duration::ZERO).await.map(drop)
}

fn with_cookie(head: &Parts, secret: String, next: &str) -> Response {
    // Behind a proxy that ends TLS, only the browser's origin tells.
    let is_https = head.headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let cookie = Cookie::build((cookie_name(&head.headers), secret)).path("/").http_only(true).same_site(SameSite::Lax);
    let cookie = cookie.secure(is_https || head.extensions.get::<Encrypted>().is_some());
    ([(header::SET_COOKIE, cookie.to_string())], Redirect::to(next)).into_response()
}

fn form(next: &str, refusal: Option<Refusal>) -> Response {
    let body = html! {
        form.login method="post" action="/login" {
            h1 { img src="/icon.svg" alt=""; "quorun" }
            @if let Some(refusal) = &refusal { (parts::refused(refusal)) }
            input type="hidden" name="next" value=(next);
            label for="token" { "Token" }
            input #token name="token" type="password" autocomplete="current-password" required autofocus;
            button.primary { "Log in" }
            p.muted { "Or run " code { "quorun console" } " for a link that logs you in." }
        }
    };
    (refusal.map_or(StatusCode::OK, |refusal| problem::status(refusal.kind)), frame::document("Log in", body))
        .into_response()
}
