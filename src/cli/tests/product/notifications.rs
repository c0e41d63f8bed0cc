//! Mail and webhooks, against a server and a library that others wrote.

use serde_json::{Value, json};

use crate::cluster::{Cluster, Spawned, eventually};

const SECRET: &str = "whsec_cXVvcnVuJ3Mgb3duIHRlc3Qgc2VjcmV0";
/// A name cannot hold a control character, so this has the line break that is none.
const JOB: &str = "<b>é</b>\u{2028}Bcc: x@example.org";

fn counterparts(cluster: &Cluster) -> Spawned {
    let mut command = cluster.python("src/cli/tests/python/counterparts.py");
    let started =
        Spawned::of(command.args([&cluster.host, SECRET]).stdout(std::fs::File::create(cluster.path("seen")).unwrap()));
    seen(cluster, |line| line["ready"] == true);
    started
}

#[track_caller]
fn seen(cluster: &Cluster, is_it: impl Fn(&Value) -> bool) -> Value {
    let find = || cluster.read("seen").lines().flat_map(serde_json::from_str).find(&is_it);
    eventually("it has arrived", || find().is_some());
    find().unwrap()
}

#[test]
fn mail_arrives_intact_and_signatures_hold() {
    let cluster = Cluster::start(1);
    let smtp = format!(
        "--smtp smtp://{}:2525 --from 'Batch <batch@example.org>' --user batch --password-file pw --attach-up-to 1MiB",
        cluster.host
    );
    cluster.write("pw", "wrong\r\n");
    cluster.ok(&format!("destination set mail {smtp}"));
    cluster.ok(&format!("destination set hook --http http://{}:8080/ --secret {SECRET}", cluster.host));
    cluster.fails("destination test hook", 1, "1 problem");
    let _running = counterparts(&cluster);
    cluster.fails("destination test mail", 1, "1 problem");
    cluster.write("pw", "s3cret\r\n");
    cluster.ok(&format!("destination set mail {smtp}"));
    cluster.ok("destination test mail");
    cluster.ok("destination test hook");
    assert!(
        !["s3cret", SECRET]
            .iter()
            .any(|secret| (cluster.ok("export") + &cluster.ok("destination list")).contains(secret))
    );

    cluster.fails("job create 'two\nlines' -- true", 2, "control character");
    cluster.fails("job create j --notify mail -- true", 1, "needs addresses");
    cluster.fails("job create j --notify 'mail:a b@example.org' -- true", 1, "is not a mail address");
    cluster.write("fail", "printf 'one\\r\\n.\\r\\nBcc: y@example.org\\n<script>' >&2; exit 1");
    cluster.ok("handler set h --function f -- sh fail");
    cluster
        .ok(&format!("job create '{JOB}' --notify mail:ops@example.org,boss@example.org --notify hook --function f"));
    cluster.fails(&format!("job start '{JOB}' --wait"), 1, "CANCELED");

    let (cause, mail) =
        ("one\r\n.\r\nBcc: y@example.org\n<script>", seen(&cluster, |line| line["subject"].is_string()));
    assert_eq!((&mail["to"], &mail["type"]), (&json!(["ops@example.org", "boss@example.org"]), &json!("text/plain")));
    assert_eq!(mail["subject"], format!("{JOB} has failed"));
    assert!(
        !mail["headers"].to_string().contains("bcc")
            && mail["text"].as_str().unwrap().replace('\r', "").contains(&cause.replace('\r', "")),
        "{mail}"
    );
    let hook = seen(&cluster, |line| line["verified"].is_object());
    let data = &hook["verified"]["calls"][0]["data"];
    assert_eq!(
        (&data["occasion"], &data["run"]["job"], &hook["key"]),
        (&json!("failure"), &json!(JOB), &hook["verified"]["tid"])
    );
    assert!(data["run"]["cause"].as_str().unwrap().ends_with(cause));

    cluster.ok("job create report --mail mail:ops@example.org -- printf 'a\\nb\\r\\n\\377'");
    let id = cluster.json("job start report --wait")["id"].take();
    assert_eq!(
        seen(&cluster, |line| line["subject"] == "Spool of report")["attached"],
        json!({ format!("run-{id}-step-1.bin"): "610a620d0aff" })
    );
    cluster.ok("job create large --mail mail:ops@example.org --warn-after 100ms --notify hook -- sh -c 'sleep 1; head -c 2000000 /dev/zero'");
    cluster.json("job start large --wait");
    let large = seen(&cluster, |line| line["subject"] == "Spool of large");
    assert!(large["attached"] == json!({}) && large["text"].as_str().unwrap().contains("run spool"), "{large}");
    seen(&cluster, |line| line["verified"]["calls"][0]["data"]["occasion"] == "overdue");

    // The library does refuse what is signed with another key.
    cluster.ok(&format!("destination set hook --http http://{}:8080/ --secret whsec_{}", cluster.host, "A".repeat(32)));
    cluster.ok("send f --to hook --queue Q");
    cluster.await_status("Q --to hook", "ANORETRY");
}
