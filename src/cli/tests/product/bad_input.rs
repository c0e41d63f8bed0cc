//! Bad input gets a clear error and the documented exit status, and changes nothing.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use quorun_sdk::service::QuorunClient;
use quorun_wire::{ConnectError, Credential};
use serde_json::json;

use crate::cluster::{Cluster, assert_fails};

const GOOD: &str = "{\"function\": \"f\", \"queues\": [\"Größe\"], \"data\": [1], \"tid\": \"t\"}\n";

#[test]
fn a_bad_line_or_argument_sends_nothing() {
    let cluster = Cluster::start(1);
    let large = format!("{{\"function\": \"f\", \"data\": \"{}\"}}", "x".repeat(16 << 20));
    for (line, cause) in [
        ("{\"function\": \"f\"", "line 3: EOF while parsing"),
        ("{\"function\": \"f\", \"queue\": \"Q\"}", "line 3: unknown field `queue`"),
        ("{\"queues\": [\"Q\"]}", "line 3: missing field `function`"),
        ("[\"f\"]", "line 3: each line must be one JSON object"),
        ("{\"function\": \"f\", \"queues\": [\"Q*\"]}", "holds a *"),
        ("{\"function\": \"g\", \"tid\": \"t\"}", "line 3: TID t is also on line 1"),
        (&large, "line 3: the limit is 16777216 bytes"),
    ] {
        cluster.write("units", format!("{GOOD}\n{line}\n"));
        cluster.fails("send --file units", 1, cause);
    }
    cluster.write("units", b"{\"function\": \"f\", \"data\": \"\xe4\"}");
    cluster.fails("send --file units", 1, "line 1");
    cluster.fails("send --file absent", 1, "absent");
    cluster.fails(&format!("send f --queue {}", "q".repeat(256)), 1, "the limit is 255 bytes");
    cluster.fails(&format!("send f --tid {}", "t".repeat(129)), 1, "the limit is 128 bytes");
    cluster.fails("send f --data '{oops'", 1, "the data is not JSON");
    cluster.fails("send f --client Default", 1, "did you mean default?");
    cluster.fails("send", 2, "required");
    cluster.fails("queue register Q --timeout soon", 2, "is not a duration");
    cluster.fails("queue lsit", 2, "list");
    cluster.ok("client create spare");
    cluster.fails("client delete spare", 1, "--yes");
    assert_eq!(cluster.json("queue list"), json!([]));
    assert_eq!(cluster.json("client list").as_array().unwrap().len(), 2);
}

#[test]
fn a_file_as_windows_saves_it_is_the_same_file() {
    let cluster = Cluster::start(1);
    cluster.write("units", GOOD);
    assert_eq!(cluster.json("send --file units"), json!({ "sent": 1, "duplicates": 0 }));
    let windows = format!("\u{feff}\r\n{}  \r\n", GOOD.replace('\n', "\r\n"));
    for contents in [windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        cluster.write("units", contents);
        assert_eq!(cluster.json("send --file units"), json!({ "sent": 0, "duplicates": 1 }));
    }
    cluster.write("admin.toml", format!("\u{feff}{}", cluster.read("admin.toml").replace('\n', "\r\n")));
    cluster.ok("queue list");
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_right_secret_opens_each_service() {
    let cluster = Cluster::start(1);
    assert_fails(cluster.command("send f").env("QUORUN_TOKEN", "wrong"), 1, "the token is not valid");
    assert!(cluster.http_get(0, "/metrics", "wrong").starts_with("HTTP/1.1 401"));
    assert_eq!(cluster.json("queue list"), json!([]));

    let (token, config) = (cluster.profile().token, cluster.read("n0/quorun.toml"));
    let peer_secret = config.lines().find_map(|line| line.strip_prefix("peer_secret = ")).unwrap().trim_matches('"');
    assert!(!config.contains(&token), "a node keeps only the token's hash");
    for swapped in [Credential::Peer { secret: token, member: None }, Credential::Token(peer_secret.to_owned())] {
        let connected = quorun_wire::connect::<QuorunClient, _, _>(&cluster.address(0), &swapped, None).await;
        assert!(matches!(connected, Err(ConnectError::Denied(_))));
    }
    for file in ["admin.toml", "n0/quorun.toml", "n0/data"] {
        assert_eq!(cluster.path(file).metadata().unwrap().permissions().mode() & 0o077, 0, "{file}");
    }
}

#[test]
fn a_node_that_cannot_start_says_why() {
    let cluster = Cluster::init(1, "");
    let serve = "serve --config n0/quorun.toml";
    let taken = TcpListener::bind(cluster.address(0)).unwrap();
    cluster.fails(serve, 1, &format!("cannot listen on {}", cluster.address(0)));
    assert!(!cluster.path("n0/data").exists());
    drop(taken);

    cluster.fails(&format!("init . --node n0={}", cluster.address(0)), 1, "already exists");
    cluster.fails("init other --node a=127.0.0.1:7400 --node b=127.0.0.1:7401", 1, "used twice");
    cluster.fails("init other --node ../a=127.0.0.1:7400", 1, "only letters");
    assert!(!cluster.path("other").exists());

    cluster.write("n0/quorun.toml", format!("\ndialogue = 3\n{}", cluster.read("n0/quorun.toml")));
    cluster.fails(serve, 1, "line 2: unknown field `dialogue`");
    cluster.fails("send f", 3, "Connection refused");
}
