//! An HTTP endpoint as a handler: the delivery is the body of a signed POST, and the status is the outcome.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use quorun_api::{Endpoint, Failure, FailureKind, Outcome, Span, Task, Time, limits};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Request, Response, StatusCode, redirect};
use standardwebhooks::Webhook;

use super::exchange;

/// Only a body of this type is read as a reply. Any other is the endpoint's own business.
const REPLY_TYPE: &str = "application/vnd.quorun.reply+json";
const CONNECT_WITHIN: Duration = Duration::from_secs(5);
/// What a header cannot carry unchanged.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// A redirect or a proxy would take the secret headers to a host that nobody named.
pub fn client() -> reqwest::Result<Client> {
    let agent = concat!("quorun/", env!("CARGO_PKG_VERSION"));
    Client::builder()
        .redirect(redirect::Policy::none())
        .no_proxy()
        .connect_timeout(CONNECT_WITHIN)
        .user_agent(agent)
        .build()
}

/// Asks with HEAD, so that the endpoint gets no delivery.
pub async fn test(endpoint: &Endpoint) -> Result<String, String> {
    let asked = async {
        let request = client()?.head(&endpoint.url).headers(headers(endpoint, [])?).timeout(2 * CONNECT_WITHIN);
        anyhow::Ok(request.send().await.map_err(reqwest::Error::without_url)?.status())
    };
    match asked.await.map_err(|error| format!("{error:#}"))? {
        // A route that takes only POST may answer with either.
        status if matches!(status.as_u16(), 404 | 405) => Ok(format!(
            "its host is reached; it answers HEAD with HTTP {status}, so path and credentials are unchecked"
        )),
        status if kind(status) == Some(FailureKind::Unreached) => {
            Err(format!("it answers a HEAD request with HTTP {status}"))
        }
        status => Ok(format!("it is reached, and answers a HEAD request with HTTP {status}")),
    }
}

pub async fn post(client: &Client, task: &Task, endpoint: &Endpoint) -> Result<Outcome> {
    // The URL's query may hold a secret, so errors do not quote it.
    let response = client.execute(request(client, task, endpoint)?).await.map_err(reqwest::Error::without_url)?;
    let (status, retry_after) = (response.status(), retry_after(&response).unwrap_or_default());
    let media_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    let is_reply = media_type.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case(REPLY_TYPE));
    let body = read(response, is_reply).await.map_err(reqwest::Error::without_url)?;

    let failure = kind(status)
        .map(|kind| Failure { retry_after, ..Failure::new(kind, format!("HTTP {status}")) }.with_detail(&body));
    Ok(exchange::outcome(task, failure, if is_reply { &body } else { &[] }))
}

fn request(client: &Client, task: &Task, endpoint: &Endpoint) -> Result<Request> {
    // A batch that is tried again may be longer or shorter, so its id names both its ends.
    let ends = task.deliveries.first().into_iter().chain(task.deliveries.iter().skip(1).next_back());
    let key = ends.map(|unit| utf8_percent_encode(&unit.tid, ESCAPED).to_string()).collect::<Vec<_>>().join("%00");
    // A dot separates the parts that are signed.
    let id = key.replace('.', "%2E");
    let (body, now) = (exchange::request(task)?, Time::now().0 as i64 / 1000);
    let signature = Webhook::new(endpoint.secret.as_ref().map_or("", |secret| &secret.0))?.sign(&id, now, &body)?;

    let own = [
        ("content-type", "application/json"),
        ("idempotency-key", &key),
        ("webhook-id", &id),
        ("webhook-timestamp", &now.to_string()),
        ("webhook-signature", &signature),
    ];
    Ok(client
        .post(&endpoint.url)
        .headers(headers(endpoint, own)?)
        .body(body)
        .build()
        .map_err(reqwest::Error::without_url)?)
}

fn headers<'a>(endpoint: &'a Endpoint, own: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in endpoint.headers.iter().map(|(name, value)| (&**name, &*value.0)).chain(own) {
        headers.insert(HeaderName::try_from(name)?, HeaderValue::try_from(value)?);
    }
    Ok(headers)
}

fn kind(status: StatusCode) -> Option<FailureKind> {
    Some(match status.as_u16() {
        200..300 => return None,
        ..=399 | 401 | 403 | 404 | 502..=504 => FailureKind::Unreached,
        408 | 429 | 500.. => FailureKind::Temporary,
        _ => FailureKind::Serious,
    })
}

/// In seconds, or as a date.
fn retry_after(response: &Response) -> Option<Span> {
    let value = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    let until = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
    value.parse().ok().map(Duration::from_secs).or_else(until).map(Span::from)
}

/// All of a reply, or the end of another body. It stops at the limit for a reply, so an endless body ends too.
async fn read(mut response: Response, is_reply: bool) -> reqwest::Result<Vec<u8>> {
    let (mut body, mut total) = (Vec::new(), 0);
    while total <= exchange::REPLY_BYTES {
        // The status has decided the outcome, so only a reply must arrive whole.
        let Some(chunk) = response.chunk().await.or_else(|error| if is_reply { Err(error) } else { Ok(None) })? else {
            break;
        };
        total += chunk.len();
        body.extend_from_slice(&chunk);
        body.drain(..if is_reply { 0 } else { body.len().saturating_sub(limits::ERROR_BYTES) });
    }
    Ok(body)
}
