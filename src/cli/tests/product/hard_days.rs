//! A full disk, a wrong clock, and garbage on the ports.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use quorun_api::{Span, Time};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::cluster::{Cluster, eventually, index_of};
use crate::traffic::Traffic;

#[test]
fn a_disk_that_fills_refuses_sends_drains_and_takes_sends_again() {
    let mut cluster = Cluster::init(1, "");
    let (serve, mut mounted) = (cluster.command(""), Command::new("unshare"));
    let script =
        r#"mkdir n0/data && mount -t tmpfs -o size=200m small n0/data && exec "$0" serve --config n0/quorun.toml"#;
    mounted
        .args(["--map-root-user", "--mount", "sh", "-c", script])
        .arg(serve.get_program())
        .current_dir(&cluster.folder);
    mounted.env("QUORUN_DISK_RESERVE", "100MiB");
    cluster.spawn_with(0, mounted);
    cluster.await_healthy();

    let mut random = fastrand::Rng::with_seed(1);
    let data: String = std::iter::repeat_with(|| random.alphanumeric()).take(500_000).collect();
    cluster.write("large", serde_json::json!({ "function": "f", "queues": ["Q"], "data": data }).to_string());
    let send = "send --file large";
    let taken = (0..400).take_while(|_| cluster.run(send).status.success()).count();
    assert!((40..200).contains(&taken), "{taken}");
    assert!(cluster.ok("log system").contains("n0 has less free disk than its reserve"));
    // The log's own disk comes back first, and with it a few more sends.
    eventually("it stays full", || {
        String::from_utf8(cluster.run(send).stderr).unwrap().contains("n0 has less free disk than its reserve")
    });

    cluster.ok("handler set h --function f -- true");
    cluster.ok("queue register Q");
    cluster.await_empty("Q");

    eventually("sends are taken", || cluster.run(send).status.success());
}

#[test]
fn a_leader_whose_clock_is_a_year_ahead_fires_no_future_job() {
    let mut cluster = Cluster::init(3, "");
    let library = &*format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    assert!(std::path::Path::new(library).exists(), "`make test` installs libfaketime");
    let spawn = |cluster: &mut Cluster| {
        let mut ahead = cluster.command("serve --config n0/quorun.toml");
        ahead.envs([
            ("LD_PRELOAD", &*library),
            ("FAKETIME", "+365d"),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
            ("FAKETIME_FORCE_MONOTONIC_FIX", "0"),
        ]);
        cluster.spawn_with(0, ahead);
    };
    spawn(&mut cluster);
    (1..3).for_each(|index| cluster.spawn(index));
    cluster.await_healthy();
    cluster.ok(&format!("job create later --at {} -- true", Time::now().plus(Span::days(30))));

    // It is elected anew, and then leads with one other node alone.
    cluster.ok("node drain n0");
    ["n0 --undo", "n1", "n2"].iter().for_each(|node| drop(cluster.ok(&format!("node drain {node}"))));
    eventually("it leads", || cluster.leader() == 0);
    cluster.kill(2);
    cluster.ok(&format!("job create soon --at {} -- true", Time::now().plus(Span::seconds(2))));
    eventually("the job that is due has run", || cluster.json("job show soon")["last_status"] == "FINISHED");

    assert_eq!(cluster.json("job show later")["statistics"]["finished"].as_u64().unwrap_or(0), 0);
    assert_eq!(cluster.json("run list --job later")[0]["status"], "RELEASED");
    assert_eq!(index_of(&cluster.json("cluster status")["leader"]), 0);
    assert!(cluster.metric(0, "quorun_clock_skew_seconds").unwrap() > 364.0 * 86_400.0);
    assert!(cluster.ok("log system").contains("n0 has a clock that is far from the cluster's"));
}

fn is_closed(mut stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    !stream.read_to_end(&mut Vec::new()).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
}

#[test]
fn garbage_and_thousands_of_idle_connections_are_put_out_while_work_goes_on() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let cluster = Cluster::start(1);
    let mut traffic = Traffic::produce(&cluster);
    traffic.consume(&cluster);

    let frame = |body: &[u8]| [&(body.len() as u32).to_be_bytes(), body].concat();
    let token = cluster.profile().token;
    let greeting =
        frame(&quorun_api::encoding::encode(&serde_json::json!({ "protocol": 1, "credential": { "token": token } })));
    let mut random = fastrand::Rng::with_seed(6);
    let mut inputs = vec![
        vec![0xff; 8],
        frame(&[0x91; 4000]),
        [&greeting[..], &[0x7f, 0xff, 0xff, 0xff]].concat(),
        [&greeting[..], &frame(&[&b"\x81\xa7Request\x81\xa1x"[..], &[0x91; 1 << 20]].concat())].concat(),
        [&greeting[..], &frame(b"\x81\xa7Request\xdf\xff\xff\xff\xff")].concat(),
        format!("GET /{} HTTP/1.1\r\n\r\n", "a".repeat(1 << 20)).into_bytes(),
    ];
    inputs.extend((0..200).map(|_| std::iter::repeat_with(|| random.u8(..)).take(64).collect()));
    // Idle, and begun but never finished: a greeting, a request and a TLS handshake.
    inputs.extend(
        [&b""[..], b"\0\0\0\x20x", b"GET / HTTP/1.1\r\nA", b"\x16\x03\x01"]
            .iter()
            .cycle()
            .take(1300)
            .map(|input| input.to_vec()),
    );

    let mut streams = Vec::new();
    for (index, input) in inputs.iter().enumerate() {
        for port in [7400, 7401] {
            // The node may have closed it already.
            streams.push_mut(TcpStream::connect((&*cluster.host, port)).unwrap()).write_all(input).ok();
        }
        if index % 300 == 0 {
            traffic.goes_on();
            cluster.ok("queue list");
            assert!(cluster.http_get(0, "/readyz", "").ends_with("ready\n"));
        }
    }
    eventually("all are closed", || streams.iter().all(is_closed));
    traffic.stop();
    assert_eq!(traffic.check(&cluster, false).0, traffic.acknowledged());
    assert!(cluster.peak_memory(0) < 200, "{} MiB", cluster.peak_memory(0));
    assert!(cluster.metric(0, "quorun_connections_refused_total").unwrap() > 0.0);
}

#[test]
fn a_node_whose_log_is_cut_short_or_has_a_flipped_bit_says_so_and_stops() {
    let damages: [fn(&mut Vec<u8>); 2] = [
        |log| log.truncate(log.len() * 3 / 4),
        |log| log.iter_mut().rev().skip(2000).take(1).for_each(|byte| *byte ^= 1),
    ];
    for damage in damages {
        let mut cluster = Cluster::start(1);
        (0..20).for_each(|_| drop(cluster.ok("send f --queue Q")));
        cluster.kill(0);
        let mut files = std::fs::read_dir(cluster.path("n0/data/log")).unwrap().map(|file| file.unwrap().path());
        let file = files.find(|path| path.extension().is_some_and(|it| it == "log")).unwrap();
        let mut log = std::fs::read(&file).unwrap();
        damage(&mut log);
        std::fs::write(file, log).unwrap();
        cluster.fails("serve --config n0/quorun.toml", 1, "the data is damaged");
        cluster.ok(&format!("init new --node n0={}", cluster.address(1)));
        cluster.fails("backup recover n0/data --config new/n0/quorun.toml", 1, "--salvage");
        cluster.ok("backup recover n0/data --config new/n0/quorun.toml --salvage");
    }
}

#[test]
fn nobody_is_denied_in_the_moment_before_a_new_cluster_has_users() {
    for _ in 0..5 {
        let mut cluster = Cluster::init(3, "");
        let askers: Vec<_> =
            (0..4).map(|_| cluster.command("user self").stdout(std::process::Stdio::null()).spawn().unwrap()).collect();
        (0..3).for_each(|index| cluster.spawn(index));
        assert!(askers.into_iter().all(|mut asker| asker.wait().unwrap().success()));
    }
}

#[tokio::test]
async fn a_node_gets_through_to_a_peer_whose_link_is_slow() {
    let cluster = Cluster::start(1);
    let config = quorun_node::config::Config::read(Some(&cluster.path("n0/quorun.toml"))).unwrap();
    let (link, node) = (tokio::net::TcpListener::bind((&*cluster.host, 7500)).await.unwrap(), cluster.address(0));
    let address = link.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        let (mut near, _) = link.accept().await?;
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        tokio::io::copy_bidirectional(&mut near, &mut tokio::net::TcpStream::connect(node).await?).await
    });
    let peer = quorun_wire::Credential::Peer { secret: config.peer_secret, member: None };
    quorun_wire::connect::<quorun_sdk::service::QuorunClient, _, _>(&address, &peer, None).await.unwrap();
}
