//! HTTP endpoints as handlers.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use serde_json::{Value, json};
use standardwebhooks::Webhook;

use crate::cluster::{Cluster, eventually};

/// Serves `answer` at the returned URL, on the cluster's own loopback address.
pub async fn serve(
    cluster: &Cluster,
    answer: impl Fn(&HeaderMap, &[u8]) -> Response + Clone + Send + Sync + 'static,
) -> String {
    let listener = tokio::net::TcpListener::bind((&*cluster.host, 7500)).await.unwrap();
    let routes = Router::new()
        .route("/units", post(move |headers: HeaderMap, body: Bytes| async move { answer(&headers, &body) }));
    tokio::spawn(axum::serve(listener, routes).into_future());
    url(cluster)
}

fn url(cluster: &Cluster) -> String {
    format!("http://{}:7500/units", cluster.host)
}

pub fn parse(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_is_signed_and_its_secrets_are_never_shown() {
    let (cluster, requests) = (Cluster::start(1), Arc::new(Mutex::new(Vec::new())));
    let seen = requests.clone();
    let url = serve(&cluster, move |headers, body| {
        seen.lock().unwrap().push((headers.clone(), body.to_vec()));
        StatusCode::OK.into_response()
    })
    .await;
    let set = format!("handler set web --function f --http {url}?key=sesame --header 'Authorization: Bearer sesame'");
    let secret = cluster.json(&set)["secret"].as_str().unwrap().to_owned();
    assert_eq!(cluster.json(&set), json!({ "changed": false, "secret": null }), "set again, it keeps its secret");
    cluster.ok("user grant shop view");
    cluster.ok("queue register Q --user shop");
    cluster.ok("send f --queue Q --tid 'größe 1.5' --data 7");
    cluster.await_empty("Q");

    let (headers, body) = requests.lock().unwrap().remove(0);
    Webhook::new(&secret).unwrap().verify(&body, &headers).unwrap();
    assert_eq!([&headers["authorization"], &headers["idempotency-key"]], ["Bearer sesame", "gr%C3%B6%C3%9Fe%201.5"]);
    assert_eq!((&parse(&body)["calls"][0]["data"], &parse(&body)["user"]), (&json!(7), &json!("shop")));
    for shown in [cluster.ok("handler list"), cluster.ok("handler list --json"), cluster.read("n0.log")] {
        assert!(!shown.contains("sesame") && !shown.contains(&secret), "{shown}");
    }
    cluster.fails("handler set bad --function g --http ftp://host/", 1, "http://");
    cluster.fails("handler set bad --function g --http http://user:pass@host/", 1, "password");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_status_is_the_outcome() {
    let cluster = Cluster::start(1);
    let answer = |_: &HeaderMap, body: &[u8]| {
        let status = StatusCode::from_u16(parse(body)["calls"][0]["data"].as_u64().unwrap() as u16).unwrap();
        (status, [("retry-after", "3600"), ("location", "/units")], "try later").into_response()
    };
    let url = serve(&cluster, answer).await;
    cluster.ok("queue register '*'");
    let unreached = [302, 401, 403, 404, 502, 503, 504].map(|code| (code, "CPICERR"));
    for (code, status) in [(408, "ARETRY"), (429, "ARETRY"), (500, "ARETRY"), (400, "ANORETRY"), (422, "ANORETRY")]
        .into_iter()
        .chain(unreached)
    {
        // A handler for each, so that none is taken to be down.
        cluster.ok(&format!("handler set h{code} --function f{code} --http {url}"));
        cluster.ok(&format!("send f{code} --queue Q{code} --data {code}"));
        let shown = cluster.await_status(&format!("Q{code}"), status);
        let error = shown["error"].as_str().unwrap();
        assert!(error.starts_with(&format!("HTTP {code}")) && error.ends_with("try later"), "{error}");
        assert_eq!(
            shown["retry_in"].as_str().is_some_and(|pause| pause.starts_with("59m") || pause == "1h"),
            status != "ANORETRY"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handler_that_is_down_costs_no_attempts_and_all_resume_together() {
    let cluster = Cluster::start(1);
    cluster.ok(&format!("handler set web --function f --http {}", url(&cluster)));
    cluster.ok("queue register '*' --attempts 1");
    cluster.write(
        "units",
        (0..200)
            .map(|queue| format!("{}\n", json!({ "function": "f", "queues": [format!("Q{queue}")] })))
            .collect::<String>(),
    );
    cluster.ok("send --file units");
    eventually("all show the error", || cluster.json("queue errors")[0]["queues"] == 200);
    assert_eq!(cluster.metric(0, "quorun_handlers_down{client=\"default\"}"), Some(1.0));
    assert!(
        cluster.metric(0, "quorun_attempts_failed_total{client=\"default\"}") < Some(100.0),
        "it is probed, not tried by all"
    );
    assert!(cluster.await_status("Q199", "CPICERR")["reason"].as_str().unwrap().contains("is down"));

    serve(&cluster, |_, _| ().into_response()).await;
    cluster.await_empty("*");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_endpoint_acknowledges_part_of_a_batch_and_returns_units() {
    let cluster = Cluster::start(1);
    let answer = |_: &HeaderMap, body: &[u8]| {
        let reply = json!({ "done": 2, "send": [{ "function": "next", "queues": ["N"], "data": parse(body).as_array().unwrap().len() }] });
        (StatusCode::UNPROCESSABLE_ENTITY, [("content-type", "application/vnd.quorun.reply+json")], reply.to_string())
            .into_response()
    };
    cluster.ok(&format!("handler set web --function f --http {}", serve(&cluster, answer).await));
    (1..=5).for_each(|number| drop(cluster.ok(&format!("send f --queue Q --tid t{number}"))));
    cluster.ok("queue register Q --batch 4");
    assert_eq!(cluster.await_status("Q", "ANORETRY")["first_tid"], "t3");
    assert_eq!(cluster.json("queue units N --calls")[0]["calls"], json!([{ "function": "next", "data": 4 }]));
}
