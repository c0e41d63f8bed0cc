//! The HTTP API, and what the console refuses.

use serde_json::{Value, json};

use crate::cluster::{Cluster, Reply, eventually};

impl Cluster {
    pub fn token(&self, user: &str, role: &str) -> String {
        self.json(&format!("user create {user} --role {role}"))["token"].as_str().unwrap().to_owned()
    }

    fn post(&self, index: usize, path: &str, headers: &str, body: &str) -> (u16, Value) {
        let headers = format!("Authorization: Bearer {}\r\n{headers}", self.profile().token);
        let reply = self.http(index, &format!("POST /v1/{path}"), &headers, body);
        (reply.status, serde_json::from_str(&reply.body).unwrap())
    }

    fn form(&self, path: &str, headers: &str, fields: &[(&str, &str)]) -> Reply {
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        self.http(
            0,
            &format!("POST {path}"),
            &format!("Content-Type: application/x-www-form-urlencoded\r\n{headers}"),
            &body,
        )
    }

    /// Returns the header that carries the session.
    fn log_in(&self, token: &str) -> String {
        cookie(&self.form("/login", OWN, &[("token", token)]))
    }
}

const OWN: &str = "Sec-Fetch-Site: same-origin\r\n";

fn cookie(reply: &Reply) -> String {
    assert!(reply.header("set-cookie").contains("HttpOnly"), "{}", reply.head);
    format!("Cookie: {}\r\n", reply.header("set-cookie").split(';').next().unwrap())
}

#[test]
fn a_refusal_has_its_status_and_names_its_cause() {
    let cluster = Cluster::start(1);
    let unit = |tid: &str, data: u32| json!({ "function": "f", "queues": ["Q"], "tid": tid, "data": data });
    assert_eq!(
        cluster.post(0, "unit/send", "", &format!("\u{feff}{}", json!({ "units": [unit("a", 1)] }))).1[0]["tid"],
        "a"
    );
    for (path, body, status, cause) in [
        ("unit/send", json!({ "units": [unit("b", 1), unit("a", 2)] }), 409, "TID a"),
        ("unit/send", json!({ "units": [unit("b", 1), { "functoin": "f" }] }), 400, "units[1].functoin: unknown field"),
        ("unit/send?client=shop", json!({ "units": [unit("b", 1)] }), 404, "no client shop"),
        ("unit/send?cleint=shop", json!({ "units": [unit("b", 1)] }), 400, "unknown field `cleint`"),
        ("queue/stpo", json!({}), 404, "/v1/queue/stop"),
        ("queue/wait?wait=10ms", json!({ "pattern": "Q" }), 425, "Q is not registered"),
    ] {
        let (found, problem) = cluster.post(0, path, "", &body.to_string());
        assert!(found == status && problem["detail"].as_str().unwrap().contains(cause), "{path}: {problem}");
    }
    assert_eq!(cluster.json("queue show Q")["depth"], 1);
    assert_eq!(cluster.http(0, "POST /v1/queue/list", "", "{}").status, 401);
    assert_eq!(cluster.http(0, "GET /v1/queue/list", "", "").header("allow"), "POST");
    let viewer = format!("Authorization: Bearer {}\r\n", cluster.token("eve", "viewer"));
    assert_eq!(cluster.http(0, "POST /v1/queue/stop", &viewer, r#"{"pattern": "Q"}"#).status, 403);
    // The body is never sent, so the refusal comes from its length alone.
    assert_eq!(cluster.http(0, "POST /v1/unit/send", &format!("{viewer}Content-Length: 60000000\r\n"), "").status, 413);
}

#[test]
fn payloads_and_output_keep_their_bytes_and_a_cursor_leads_through_all() {
    let cluster = Cluster::start(1);
    let units = r#"{"units": [{"function": "f", "queues": ["A"], "tid": "n", "data": [1.10, 123456789012345678901234567890]},
        {"function": "f", "queues": ["B"], "tid": "b", "bytes": "AP8="}, {"function": "f", "queues": ["C"]}]}"#;
    assert_eq!(cluster.post(0, "unit/send", "", units).0, 200);
    let bearer = format!("Authorization: Bearer {}\r\n", cluster.profile().token);
    assert!(
        cluster
            .http(0, "POST /v1/unit/show", &bearer, r#"{"tid": "n"}"#)
            .body
            .contains("[1.10, 123456789012345678901234567890]")
    );
    assert_eq!(
        cluster.post(0, "unit/show", "", r#"{"tid": "b"}"#).1["calls"],
        json!([{ "function": "f", "bytes": "AP8=" }])
    );

    let page = |from: &Value| {
        cluster.post(0, "queue/list", "", &json!({ "pattern": "*", "limit": 2, "from": from }).to_string()).1
    };
    let (first, second) = (page(&Value::Null), page(&json!("C")));
    assert_eq!((&first["rows"][1]["name"], &first["next"]), (&json!("B"), &json!("C")));
    assert_eq!((&second["rows"][0]["name"], &second["next"]), (&json!("C"), &Value::Null));

    for (format, text) in [("ok", json!("ok")), ("\\377", json!({ "bytes": "/w==" }))] {
        let id = cluster.post(0, "job/submit", "", &json!({ "argv": ["printf", format] }).to_string()).1["id"].take();
        assert_eq!(cluster.post(0, "run/wait?wait=1m", "", &json!({ "id": id }).to_string()).1["status"], "FINISHED");
        assert_eq!(
            cluster.post(0, "run/log", "", &json!({ "id": id, "spool": true }).to_string()).1["entries"][0]["text"],
            text
        );
    }
}

#[test]
fn a_key_makes_a_change_once_on_any_node_and_after_a_failover() {
    let mut cluster = Cluster::start(3);
    let (leader, key, stop) = (cluster.leader(), "Idempotency-Key: \"k1\"\r\n", r#"{"pattern": "Q"}"#);
    let first = cluster.post(leader, "queue/stop", key, stop);
    cluster.kill(leader);
    let other = (leader + 1) % 3;
    assert_eq!((first.0, cluster.post(other, "queue/stop", key, stop)), (200, first));
    assert_eq!(cluster.post(other, "queue/stop", key, r#"{"pattern": "R"}"#).0, 409);
    assert_eq!(cluster.json("queue show Q")["stops"], 1);
    for stops in [2, 3] {
        assert_eq!(cluster.post(other, "queue/stop", "", stop).0, 200);
        assert_eq!(cluster.json("queue show Q")["stops"], stops);
    }
}

#[test]
fn a_forged_or_foreign_action_is_refused() {
    let cluster = Cluster::start(1);
    let (viewer, operator) =
        (cluster.log_in(&cluster.token("eve", "viewer")), cluster.log_in(&cluster.token("ops", "operator")));
    cluster.ok("send f --queue Q --tid t --data '\"classified\"'");
    let stop = [("operation", r#"["queue.stop", {"pattern": "Q"}]"#)];
    assert!(cluster.form("/act", &format!("{viewer}{OWN}"), &stop).body.contains("needs the right operate"));
    for foreign in [
        "Sec-Fetch-Site: cross-site\r\n",
        "Sec-Fetch-Site: same-site\r\n",
        "Origin: http://test:8080\r\n",
        "Origin: null\r\n",
        "",
    ] {
        assert_eq!(cluster.form("/act", &format!("{operator}{foreign}"), &stop).status, 403, "{foreign}");
    }
    assert_eq!(cluster.http(0, "POST /v1/queue/stop", &operator, r#"{"pattern": "Q"}"#).status, 401);
    assert_eq!(cluster.json("queue show Q")["stops"], 0);
    assert_eq!(cluster.form("/act", &format!("{operator}Origin: http://test\r\n"), &stop).status, 200);
    assert_eq!(cluster.json("queue show Q")["stops"], 1);

    for page in [
        "/",
        "/queues",
        "/queue?name=Q",
        "/unit?tid=t",
        "/schedulers",
        "/jobs",
        "/runs",
        "/run?id=1",
        "/timeline",
        "/nodes",
        "/logs",
    ] {
        let reply = cluster.http(0, &format!("GET {page}"), &viewer, "");
        assert!(
            reply.status == 200 && !reply.body.contains("classified") && !reply.body.contains("name=\"operation\""),
            "{page}: {}",
            reply.body
        );
    }
    assert!(cluster.http(0, "GET /unit?tid=t", &operator, "").body.contains("classified"));

    // The ends of time are refused or drawn, and end no node.
    cluster.ok("job create daily --every 1d -- true");
    for time in ["9999-12-30T22:00:00.999Z", "8999-12-31T23:59:59Z", "0001-01-01T00:00:00Z"] {
        for more in [("start.every", ""), ("start.every", "1d"), ("start.every", "120mo"), ("start.on_closed", "after")]
        {
            assert!(cluster.form("/preview", &format!("{viewer}{OWN}"), &[("start.at", time), more]).status < 500);
        }
        assert!(cluster.http(0, &format!("GET /timeline?until={time}"), &viewer, "").status < 500);
    }
}

#[test]
fn a_link_logs_in_once_and_a_session_ends_with_its_token() {
    let mut cluster = Cluster::start(3);
    let link = cluster.json("console")["link"].as_str().unwrap().split_once("7401").unwrap().1.to_owned();
    let is_in = |cluster: &Cluster, session: &str| cluster.http(0, "GET /nodes", session, "").status == 200;
    assert!(!is_in(&cluster, &format!("Cookie: quorun-443={}\r\n", link.split_once('=').unwrap().1)));
    let arrival = cluster.http(1, &format!("GET {link}&next=//elsewhere"), "", "");
    let session = cookie(&arrival);
    assert!(arrival.header("location") == "/" && is_in(&cluster, &session));
    assert!(cluster.http(2, &format!("GET {link}"), "", "").body.contains("has been used"));
    cluster.form("/logout", &format!("{session}{OWN}"), &[]);
    assert!(!is_in(&cluster, &session));

    let session = cluster.log_in(&cluster.token("eve", "viewer"));
    assert!(is_in(&cluster, &session));
    cluster.ok("user delete eve --yes");
    eventually("the session has ended", || !is_in(&cluster, &session));

    let session = cluster.log_in(&cluster.profile().token);
    (1..3).for_each(|index| cluster.kill(index));
    assert!(cluster.http(0, "GET /", &session, "").body.contains("no leader with a majority"));
}
