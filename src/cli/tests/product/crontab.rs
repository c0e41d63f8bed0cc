//! Moving in from cron.

use crate::cluster::Cluster;

/// What each command must get was recorded under Debian's cron 3.0pl1.
const CRONTAB: &str = r#"# m h dom mon dow command
GREETING = " two  words "
PLAIN=a $HOME b  
 */5 2 * * MON-fri	printf '[\%s]' "$GREETING" "$PLAIN" $PATH $SHELL $(test $PWD = $HOME && echo home) 'a\\b\c'
@daily cat%one\%%two\\\x
@reboot start-the-thing
0 0 30 2 * never
MAILTO=ops@example.org
CRON_TZ=Asia/Tokyo
SHELL=/bin/bash
HOME=/tmp
0 3 * * * echo ${BASH_VERSION:+bash} $PWD # not a comment to cron
0 3 * *
"#;

#[test]
fn imported_jobs_get_what_cron_gives_and_the_rest_is_named() {
    let cluster = Cluster::start(1);
    cluster.write("crontab", CRONTAB);
    let imported = cluster.run("import crontab crontab --tz Europe/Berlin --node n0");
    let notes = String::from_utf8(imported.stderr).unwrap();
    let left: Vec<_> =
        notes.lines().filter_map(|note| note.strip_prefix("crontab, line ")?.split(',').next()).collect();
    assert_eq!(left, ["6", "7", "8", "13"], "{notes}");
    cluster.write("jobs.toml", &imported.stdout);
    cluster.ok("apply -f jobs.toml");

    let jobs = cluster.json("job list 'cron-*'");
    assert!(jobs.as_array().unwrap().iter().all(|job| job["released"] == false));
    cluster.ok("job release 'cron-*'");
    let expected = [
        ("Europe/Berlin", "one%\ntwo\\\\\\x\n"),
        ("Asia/Tokyo", "bash /tmp\n"),
        ("Europe/Berlin", r"[ two  words][a $HOME b][/usr/bin:/bin][/bin/sh][home][a\b\c]"),
    ];
    assert_eq!(jobs.as_array().unwrap().len(), expected.len());
    for (job, (zone, output)) in jobs.as_array().unwrap().iter().zip(expected) {
        let run = cluster.json(&format!("job start {} --wait", job["name"]))["id"].take();
        assert_eq!((job["tz"].as_str().unwrap(), &*cluster.ok(&format!("run spool {run}"))), (zone, output));
    }

    // A new first line, and the way Windows saves it, change no job.
    cluster.write("crontab", format!("\u{feff}@hourly new\n{CRONTAB}").replace('\n', "\r\n"));
    cluster.write("jobs.toml", cluster.ok("import crontab crontab --tz Europe/Berlin --node n0"));
    assert!(cluster.ok("apply -f jobs.toml").ends_with("1 created, 0 changed, 0 removed; 3 definitions unchanged\n"));
}

#[test]
fn a_system_crontab_has_its_users_and_mailto_its_destination() {
    let cluster = Cluster::init(1, "");
    cluster.write(
        "crontab",
        "MAILTO=a@example.org,b@example.org\n17 * * * * www-data cd / && run-parts /etc/cron.hourly\n",
    );
    let job =
        cluster.json("import crontab crontab --tz UTC --anywhere --system --prefix web- --mail post")["jobs"][0].take();
    assert!(job["name"].as_str().unwrap().starts_with("web-run-parts-"));
    assert_eq!(
        (&job["overlap"], &job["catch_up"], &job["step"][0]["os_user"]),
        (&"allow".into(), &"none".into(), &"www-data".into())
    );
    assert_eq!(
        (&job["step"][0]["mail"]["addresses"][1], &job["notify"][0]["to"]),
        (&"b@example.org".into(), &"post".into())
    );
    cluster.fails("import crontab crontab --tz UTC", 2, "--anywhere");
}

#[test]
fn a_line_of_another_kind_of_crontab_is_not_misread() {
    let cluster = Cluster::init(1, "");
    let import = |text: &str, options: &str| {
        cluster.write("crontab", text);
        cluster.json(&format!("import crontab crontab --tz UTC {options}"))
    };
    for (line, options, cause) in [
        ("5 * * * * root sa1", "--anywhere", "add --system"),
        ("5 * * * * /opt/backup now", "--anywhere --system", "leave out --system"),
        ("0 0 3 * * * /opt/six", "--anywhere", "six times"),
        ("@every 5m /opt/x", "--anywhere", "no @every"),
        ("export A=b", "--anywhere", "NAME=VALUE"),
    ] {
        let imported = import(line, options);
        assert!(imported["jobs"][0].is_null() && imported["left"][0].as_str().unwrap().contains(cause), "{imported}");
    }
    let name = |line, options| import(line, options)["jobs"][0]["name"].take();
    let names = ["--node a", "--node b", "--node a --os-user ann"].map(|options| name("@daily report", options));
    assert!(names[0] != names[1] && names[0] != names[2] && names[0] == name("@daily report  ", "--node a"));
    cluster.write("crontab", "# saved long ago\r@daily report\r");
    cluster.fails("import crontab crontab --tz UTC --anywhere", 1, "end in CR alone");
}
