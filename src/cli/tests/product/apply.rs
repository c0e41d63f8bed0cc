//! Definitions in files.

use serde_json::Value;

use crate::cluster::Cluster;

const FILE: &str = r#"set = "shop"

[settings]
tz = "Europe/Berlin"

[timetable]
switches = { "06:00" = "day" }
exceptions.2027-12-25 = { "00:00" = "day" }

[[group]]
name = "all"
nodes = ["n0"]

[[mode]]
name = "day"
nodes.n0.background = 3

[[handler]]
name = "billing"
functions = ["bill*"]
target.http = { url = "http://127.0.0.1:9/units?key=k3y", headers.Authorization = "t0ken", secret = "whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA" }

[[registration]]
pattern = "ORDER_*"
mode = "Background"

[[calendar]]
name = "plant"
holidays = [2099-12-25, "24.12.2099"]

[[event]]
name = "file"

[[command]]
name = "dump"
program = ["pg_dump"]

[[variant]]
name = "v"
parameters = '{"nothing": null, "text": "a\u009bb"}'

[[job]]
name = "backup"
class = "a"
group = "all"
start = { every = "1d", time = 02:30:00, calendar = "plant", on_closed = "SKIP" }

[[job.step]]
command = "dump"
memory = "1500MB"

[[job.step]]
function = "bill"
parameters = { since = 2027-01-01, note = """two
lines""" }

[[job]]
name = "report"
start.after_job = ["backup"]
step = [{ function = "bill", variant = "v" }]
"#;

fn counts(applied: &Value) -> [usize; 3] {
    ["created", "changed", "removed"].map(|what| applied[what].as_array().unwrap().len())
}

#[test]
fn a_file_is_applied_once_however_it_was_saved_and_an_export_applies_unchanged() {
    let cluster = Cluster::start(1);
    cluster.write("shop.toml", FILE);
    assert!(cluster.ok("apply -f shop.toml --dry-run").contains("+ job backup\n") && cluster.ok("export").is_empty());
    assert_eq!(counts(&cluster.json("apply -f shop.toml")), [12, 0, 0]);
    let before = cluster.json("job show backup");

    let windows = format!("\u{feff}{}", FILE.replace('\n', "\r\n"));
    let exported = cluster.ok("export");
    assert!(!["k3y", "t0ken", "whsec"].iter().any(|hidden| exported.contains(hidden)), "{exported}");
    for saved in [
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        exported.clone().into_bytes(),
    ] {
        cluster.write("again.toml", saved);
        assert_eq!(counts(&cluster.json("apply -f again.toml")), [0, 0, 0]);
    }
    assert_eq!(cluster.json("job show backup"), before);
    cluster.write("elsewhere.toml", exported.replace("127.0.0.1:9/units?(hidden)", "127.0.0.2:9/"));
    cluster.fails("apply -f elsewhere.toml", 1, "is from a listing");

    // Pruning removes what the set has created, and nothing else.
    cluster.ok("job create other -- true");
    cluster.write("shop.toml", FILE[..FILE.rfind("[[job]]").unwrap()].replace("\"1d\"", "\"2d\""));
    let printed = cluster.ok("apply -f shop.toml --prune");
    assert!(
        printed.starts_with("- job report\n~ job backup\n    - every = \"1d\"\n    + every = \"2d\"\n"),
        "{printed}"
    );
    cluster.write("shop.toml", "set = 'shop'");
    assert_eq!(counts(&cluster.json("apply -f shop.toml --prune")), [0, 0, 11]);
    assert_eq!(
        cluster.json("job list").as_array().unwrap().iter().map(|job| &job["name"]).collect::<Vec<_>>(),
        ["other", "quorun.cleanup"]
    );
    cluster.fails("apply -f again.toml --prune", 1, "set = ");
}

#[test]
fn each_mistake_is_named_with_its_line_and_nothing_changes() {
    let cluster = Cluster::start(1);
    let refused = |changes: &[(&str, &str)], causes: &[&str]| {
        cluster.write(
            "bad.toml",
            changes.iter().fold(FILE.to_owned(), |file, (old, new)| file.replacen(old, new, 1)).replace('\n', "\r\n"),
        );
        causes.iter().for_each(|cause| cluster.fails("apply -f bad.toml", 1, cause));
    };
    refused(&[("name = \"file\"", "name = \"file")], &["line 32: "]);
    refused(
        &[
            ("Europe/Berlin", "Europe/Bern"),
            ("class =", "klass ="),
            ("24.12.2099", "12/24/2099"),
            ("[[event]]", "[[events]]"),
        ],
        &[
            "4 mistakes",
            "line 4: settings: \"Europe/Bern\" is not",
            "line 29: \"12/24/2099\" is not a date",
            "line 31: unknown key",
            "line 44: unknown field `klass`",
        ],
    );
    refused(&[("every = \"1d\", time = 02:30:00", "cron = \"0 0 30 2 *\"")], &["line 46: job backup: cron 0 0 30 2 *"]);
    refused(&[("name = \"report\"", "name = \"backup\"")], &["line 57: job backup is already defined, on line 42"]);
    refused(
        &[("calendar = \"plant\"", "calendar = \"plan\""), ("[\"backup\"]", "[\"report\"]"), ("[\"n0\"]", "[\"n1\"]")],
        &[
            "line 12: group all: there is no node n1",
            "line 46: job backup: there is no calendar plan",
            "job report: jobs cannot wait for each other in a cycle",
        ],
    );
    assert_eq!(cluster.ok("export"), "");
}
