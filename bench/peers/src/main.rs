//! Runs a workload of `quorun bench` against a peer on loopback, through that peer's usual client.
//!
//! It prints two lines: the number of the node that leads the first queue, as the load begins, and the result in JSON.

mod nats;
mod postgres;
mod rabbitmq;

use anyhow::Result;
use clap::Parser;
use quorun_load::{Measured, Shape, System, Workload};

const NODES: u32 = 3;

#[derive(Parser)]
struct Arguments {
    peer: Peer,
    workload: Workload,
    #[arg(long)]
    seconds: u32,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Peer {
    Rabbitmq,
    Postgresql,
    Nats,
}

#[derive(Clone)]
struct Setup {
    shape: Shape,
    /// Sets this run's queues apart from earlier ones.
    prefix: String,
    /// The leader is about to fail. So clients talk to another node, and units that come again are passed over.
    expects_failure: bool,
}

impl Setup {
    fn queue(&self, producer: u32) -> String {
        format!("{}{}", self.prefix, self.shape.queue(producer, 0))
    }

    fn node_beside(&self, leader: u32) -> usize {
        ((leader + u32::from(self.expects_failure)) % NODES) as usize
    }

    /// Says for each unit whether it is to be told of.
    fn filter(&self) -> impl FnMut(&quorun_load::Mark) -> std::future::Ready<bool> + use<> {
        let (expects_failure, mut last) = (self.expects_failure, None);
        move |mark| {
            std::future::ready(!expects_failure || last.replace(mark.number.max(last.unwrap_or(0))) < Some(mark.number))
        }
    }
}

async fn measure((system, leader): (impl System, u32), shape: Shape) -> Result<Measured> {
    println!("{leader}");
    quorun_load::measure(&system, shape).await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Arguments { peer, workload, seconds } = Arguments::parse();
    let mut shape = workload.shape(seconds);
    // A queue is a Raft group of its own there, and too costly to make for each unit.
    match workload {
        Workload::Failover => shape.is_keyed = false,
        Workload::Many => (shape.producers, shape.in_flight, shape.units) = (100, 1, Some(100)),
        _ => {}
    }
    let setup =
        Setup { shape, prefix: format!("r{}", std::process::id()), expects_failure: workload == Workload::Failover };
    let measured = match peer {
        Peer::Rabbitmq => measure(rabbitmq::RabbitMq::open(setup).await?, shape).await,
        Peer::Postgresql => measure((postgres::Postgres::open(setup).await?, 0), shape).await,
        Peer::Nats => measure(nats::Nats::open(setup).await?, shape).await,
    };
    println!("{}", serde_json::to_string(&measured?)?);
    Ok(())
}
