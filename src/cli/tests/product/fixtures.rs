//! Every data folder and backup in `tests/fixtures` opens whole. `make.sh` there writes one for a new format.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::cluster::{Cluster, ROOT, eventually};

fn fixtures() -> Vec<PathBuf> {
    let entries = fs::read_dir(format!("{ROOT}/src/cli/tests/fixtures")).unwrap().map(Result::unwrap);
    let formats = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("format-"));
    let folders: Vec<_> = formats.map(|entry| entry.path()).collect();
    assert!(!folders.is_empty());
    folders
}

/// A later version may add fields.
fn covers(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| covers(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| covers(now, then))
        }
        _ => now == then,
    }
}

/// A listing may have gained rows, as the system log does at each start.
fn check_answers(cluster: &Cluster, fixture: &Path) {
    let recorded: Value = serde_json::from_slice(&fs::read(fixture.join("answers.json")).unwrap()).unwrap();
    let rows = |answer: &Value| answer.as_array().cloned().unwrap_or_else(|| vec![answer.clone()]);
    for (line, then) in recorded["answers"].as_object().unwrap() {
        let now = cluster.json(line);
        let mut rest = rows(&now).into_iter();
        for row in rows(then) {
            assert!(rest.any(|now| covers(&now, &row)), "quorun {line} has lost {row}, and gives {now}");
        }
    }
    let token = recorded["token"].as_str().unwrap();
    let user = cluster.http(0, "POST /v1/user/self", &format!("Authorization: Bearer {token}\r\n"), "{}");
    assert!(user.status == 200 && user.body.contains("till"), "{}", user.body);
}

fn check_work_goes_on(cluster: &Cluster) {
    let headers = format!("Authorization: Bearer {}\r\nIdempotency-Key: once\r\n", cluster.profile().token);
    let other = cluster.http(0, "POST /v1/unit/send", &headers, r#"{"units": [{"function": "other"}]}"#);
    assert!(other.body.contains("already used"), "{}", other.body);
    cluster.ok("unit commit prepared");
    cluster.ok("handler set ship --function ship -- sh -c 'cat > shipped'");
    cluster.await_empty("ORDER_1");
    let delivery: Value = serde_json::from_str(&cluster.read("shipped")).unwrap();
    assert_eq!(delivery["calls"][0]["data"], json!({"order": 1, "to": "Zürich"}));
}

#[test]
fn the_data_folder_of_every_format_opens_whole() {
    for fixture in fixtures() {
        let mut cluster = Cluster::init(1, "");
        assert!(cluster.program("tar").arg("-xzf").arg(fixture.join("data.tar.gz")).status().unwrap().success());
        // It listens elsewhere than it was made, so that tests can run side by side.
        cluster.configure(0, &format!("listen = '{}'", cluster.address(0)));
        cluster.write("admin.toml", cluster.read("admin.toml").replace("127.77.0.1:7400", &cluster.address(0)));
        cluster.spawn(0);
        eventually("the node answers", || cluster.run("client list").status.success());

        check_answers(&cluster, &fixture);
        assert_eq!(cluster.json("--client shop unit show only-in-log")["calls"][0]["data"], "last");
        check_work_goes_on(&cluster);
    }
}

#[test]
fn the_backup_of_every_format_restores_whole() {
    for fixture in fixtures() {
        let cluster = Cluster::init(1, "");
        cluster.ok(&format!("backup restore '{}' --config n0/quorun.toml", fixture.join("backup").display()));
        let cluster = cluster.started();
        cluster.ok("cluster resume");

        check_answers(&cluster, &fixture);
        check_work_goes_on(&cluster);
    }
}
