//! Tokens, TLS and the children's user, on real nodes.

use std::process::Command;

use quorun_sdk::{Connection, ErrorKind, Profile, Worker};

use crate::cluster::{Cluster, assert_fails, eventually};

#[tokio::test(flavor = "multi_thread")]
async fn a_token_opens_what_its_user_may_until_it_is_revoked_or_expires() {
    let cluster = Cluster::start(3);
    cluster.ok("client create shop");
    cluster.ok("--client shop user grant till producer --queues 'ORDER_*'");
    cluster.ok("--client shop user grant till serve --functions ship");
    let id = cluster.json("--client shop token create till --out till.toml")["id"].take();
    cluster.ok("--profile till.toml send ship --queue ORDER_1");
    cluster.fails("--profile till.toml send ship --queue PAY_1", 1, "quorun --client shop user grant till send");
    cluster.fails("--profile till.toml job submit -- id", 1, "for cluster administrators");
    cluster.fails("--profile till.toml backup create copy", 1, "for cluster administrators");
    assert!(!cluster.path("copy").exists());
    assert!(!cluster.ok("--profile till.toml cluster status").contains("default"));

    let profile = Profile::read(cluster.path("till.toml")).unwrap();
    assert!(cluster.http_get(0, "/metrics", &profile.token).starts_with("HTTP/1.1 403"));
    cluster.ok("user grant prometheus monitor");
    assert!(
        cluster
            .http_get(1, "/metrics", cluster.ok("token create prometheus").trim())
            .contains("quorun_disk_free_bytes")
    );

    let till = Connection::connect(profile.clone()).await.unwrap();
    let worker =
        tokio::spawn(Worker::new(&till).function("ship", async |_, (): ()| Ok(())).run_until(std::future::pending()));
    cluster.ok("--client shop queue register 'ORDER_*'");
    cluster.ok("--client shop queue wait ORDER_1 --timeout 60s");
    cluster.ok(&format!("token revoke {}", id.as_str().unwrap()));
    assert_eq!(worker.await.unwrap().unwrap_err().kind, ErrorKind::Denied);
    eventually("its open connection has ended", || {
        futures::executor::block_on(till.send("ship", &()).queue("ORDER_2").into_future()).is_err()
    });

    let brief = cluster.ok("token create admin --expires-in 1s");
    eventually("it has expired", || {
        !cluster.command("user self").env("QUORUN_TOKEN", brief.trim()).output().unwrap().status.success()
    });
    let told = cluster.ok("log audit") + &cluster.ok("token list") + &cluster.read("n0.log");
    assert!(told.contains("job.submit (denied)") && !told.contains(&profile.token), "{told}");
}

#[test]
fn tls_takes_the_users_own_certificates_and_new_ones_with_no_restart() {
    let cluster = Cluster::init(1, "--tls-always");
    let issue = |name: &str| {
        let pair = rcgen::generate_simple_self_signed(["quorun".to_owned()]).unwrap();
        cluster.write(name, pair.cert.pem());
        (pair.cert.pem(), pair.signing_key.serialize_pem())
    };
    let (first, second) = (issue("first.pem"), issue("second.pem"));
    let install = |cluster: &Cluster, (chain, key): (String, String)| {
        [("n0/node.pem", chain), ("n0/node.key", key)].map(|(file, text)| cluster.write(file, text))
    };
    install(&cluster, first);
    cluster.configure(0, "tls_certificate_file = 'node.pem'\ntls_key_file = 'node.key'");
    let mut cluster = cluster;
    cluster.spawn(0);
    let status = |ca: &str| cluster.command("cluster status --wait 1s").env("QUORUN_CA", ca).output().unwrap();
    eventually("the first is shown", || status("first.pem").status.success());
    assert!(String::from_utf8(status("second.pem").stderr).unwrap().contains("is not trusted"));
    install(&cluster, second);
    eventually("the second is shown", || status("second.pem").status.success());

    let mut plain = cluster.command("queue list");
    assert_fails(
        plain
            .env_remove("QUORUN_PROFILE")
            .env("QUORUN_ADDRESS", cluster.address(0))
            .env("QUORUN_TOKEN", cluster.profile().token),
        1,
        "only TLS",
    );
    assert!(cluster.http_get(0, "/healthz", "").ends_with("use https\n"));
}

#[test]
fn another_tls_library_and_another_cluster_accept_the_built_in_certificates() {
    let (near, far) = (Cluster::start(1), Cluster::init(1, "--tls-always").started());
    near.ok(&format!("destination set far --cluster {} --store", far.path("admin.toml").display()));
    near.ok("send f --queue Q --to far");
    eventually("it has arrived", || far.json("queue list")[0]["depth"] == 1);

    far.ok("bench ordered --seconds 1");
    far.write("ca.pem", far.profile().tls.unwrap().ca);
    let script = "import ssl, sys, urllib.request as u; print(u.urlopen(sys.argv[1], context=ssl.create_default_context(cafile=sys.argv[2])).read())";
    let mut python = Command::new("python3");
    let got = python
        .env_clear()
        .args(["-c", script, &format!("https://{}:7401/readyz", far.host)])
        .arg(far.path("ca.pem"))
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&got.stdout).contains("ready"), "{}", String::from_utf8_lossy(&got.stderr));
}

#[test]
fn children_of_another_user_cannot_read_the_nodes_secret() {
    let cluster = Cluster::init(1, "");
    cluster.configure(0, "child_user = 'nobody'");
    if !rustix::process::geteuid().is_root() {
        return cluster.fails("serve --config n0/quorun.toml", 1, "does not run as root");
    }
    let cluster = cluster.started();
    let secret = cluster.path("n0/quorun.toml").display().to_string();
    assert!(cluster.ok("job submit --wait -- id -un").contains("\nnobody\n"));
    cluster.fails(&format!("job submit --wait -- cat {secret}"), 1, "exit code 1");

    cluster.ok(r#"handler set reply --function reply -- sh -c 'echo "{\"send\": [{\"function\": \"next\", \"queues\": [\"NEXT\"]}]}" > $QUORUN_REPLY'"#);
    cluster.ok(&format!("handler set link --function link -- sh -c 'ln -s {secret} $QUORUN_REPLY'"));
    cluster.ok("queue register 'Q*' --attempts 1");
    cluster.ok("send reply --queue Q1");
    cluster.await_empty("Q1");
    assert_eq!(cluster.json("queue show NEXT")["depth"], 1);
    cluster.ok("send link --queue Q2");
    eventually("the link is refused", || {
        cluster.json("queue show Q2")["error"].as_str().is_some_and(|error| error.contains("symbolic links"))
    });
}
