//! Many of the largest units at once, and large ones over a slow link.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use futures::future;
use quorun_api::limits;
use quorun_sdk::{Connection, NewUnit};

use crate::cluster::{Cluster, eventually};

const SENDERS: usize = 20;
const PATIENCE: Duration = Duration::from_secs(90);

async fn send(connection: Connection, unit: NewUnit) {
    connection.transaction().unit(unit.queue("Q")).commit().await.unwrap();
}

fn assert_taken_in_bounded_memory(cluster: &Cluster) {
    assert_eq!(cluster.json("queue show Q")["depth"], SENDERS);
    assert!(cluster.peak_memory(0) < 768, "{} MiB", cluster.peak_memory(0));
}

#[tokio::test]
async fn many_of_the_largest_units_at_once_take_bounded_memory() {
    let (cluster, unit) = (Cluster::start(1), NewUnit::bytes("f", vec![7; limits::UNIT_BYTES.most]));
    let sender = async |_| send(cluster.connect().await.with_patience(PATIENCE), unit.clone()).await;
    future::join_all((0..SENDERS).map(sender)).await;
    assert_taken_in_bounded_memory(&cluster);
}

#[test]
fn so_do_they_over_http() {
    let (cluster, data) = (Cluster::start(1), "x".repeat(limits::UNIT_BYTES.most - 2));
    let body = format!(r#"{{"units": [{{"function": "f", "queues": ["Q"], "data": "{data}"}}]}}"#);
    let sender = |number| {
        let headers = format!("Authorization: Bearer {}\r\nIdempotency-Key: {number}\r\n", cluster.profile().token);
        eventually("it is taken", || cluster.http(0, "POST /v1/unit/send", &headers, &body).status == 200);
    };
    thread::scope(|scope| (0..SENDERS).for_each(|number| drop(scope.spawn(move || sender(number)))));
    assert_taken_in_bounded_memory(&cluster);
}

/// Carries at most 800 KB a second to the node.
fn carry_slowly(mut near: TcpStream, node: &str) -> io::Result<()> {
    let (mut far, mut piece) = (TcpStream::connect(node)?, [0; 8000]);
    let (mut replies, mut back) = (far.try_clone()?, near.try_clone()?);
    thread::spawn(move || io::copy(&mut replies, &mut back));
    while let length @ 1.. = near.read(&mut piece)? {
        far.write_all(&piece[..length])?;
        thread::sleep(Duration::from_millis(10));
    }
    far.shutdown(std::net::Shutdown::Both)
}

#[tokio::test]
async fn a_large_unit_gets_through_a_slow_link_from_a_program_and_from_another_cluster() {
    let mut cluster = Cluster::init(1, "");
    let (link, node) = (TcpListener::bind(cluster.address(0)).unwrap(), format!("{}:7500", cluster.host));
    cluster.configure(0, &format!("listen = {node:?}"));
    thread::spawn(move || {
        for (near, node) in link.incoming().flatten().zip(std::iter::repeat(node)) {
            thread::spawn(move || carry_slowly(near, &node));
        }
    });
    cluster.spawn(0);
    cluster.await_healthy();

    let unit = NewUnit::bytes("f", vec![7; 4 << 20]);
    let (program, other) = (cluster.connect().await, Connection::pinned(cluster.profile()).unwrap());
    tokio::join!(send(program.with_patience(PATIENCE), unit.clone()), send(other, unit));
    assert_eq!(cluster.json("queue show Q")["depth"], 2);
}
