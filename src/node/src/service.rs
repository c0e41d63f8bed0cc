//! The node's port: admits peers to the Raft service, and programs to theirs.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use quorun_api::encoding::decode;
use quorun_api::{Fence, Name, Offer, Outcome, Refusal, WorkerId};
use quorun_machine::{Caller, Command, Reply};
use quorun_replica::{Host, Priority};
use quorun_sdk::service::{Answer, Envelope, HOLD, Hello, Polled, Quorun};
use quorun_wire::{Arrival, Credential};
use tarpc::context::Context;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::access::Gate;
use crate::operations;
use crate::replicated::Replicated;
use crate::work::workers::Workers;

#[derive(Clone)]
struct Service {
    cluster: Replicated,
    workers: Workers,
    user: Name,
    connection: u64,
}

pub async fn accept_forever(
    listener: TcpListener,
    gate: Arc<Gate>,
    cluster: Replicated,
    workers: Workers,
    host: Host,
) -> anyhow::Error {
    let (mut connections, mut connection) = (JoinSet::new(), 0);
    loop {
        tokio::select! {
            Some(ended) = connections.join_next() => if let Err(panic) = ended { return panic.into() },
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    connection += 1;
                    connections.spawn(admit(stream, connection, gate.clone(), cluster.clone(), workers.clone(), host.clone()));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
}

async fn admit(
    stream: TcpStream,
    connection: u64,
    gate: Arc<Gate>,
    cluster: Replicated,
    workers: Workers,
    host: Host,
) -> io::Result<()> {
    let arrival = Arrival::greet(stream).await?;
    match &arrival.credential {
        Credential::PeerSecret(secret) if gate.is_peer(secret) => {
            cluster.replica.serve_peer(arrival.admit().await?, host).await;
        }
        Credential::PeerSecret(_) => {
            return Err(arrival.deny("the peer secret is not this cluster's".to_owned()).await);
        }
        Credential::Token(token) => {
            let Some(user) = gate.user(token) else {
                metrics::counter!("quorun_tokens_refused_total").increment(1);
                return Err(arrival.deny("the token is not valid for this cluster".to_owned()).await);
            };
            let service = Service { cluster, workers: workers.clone(), user, connection };
            // A worker gets no more work from the moment when its connection closes, not only when its poll ends.
            let closed = stream::poll_fn(move |_| {
                workers.detach(connection);
                None.into()
            });
            quorun_wire::serve(quorun_wire::requests(arrival.admit().await?, service.serve()).chain(closed)).await;
        }
    }
    Ok(())
}

impl Service {
    fn answer(&self, reply: Reply) -> Answer {
        Answer { reply, led_elsewhere: self.cluster.other_leader().is_some() }
    }

    async fn propose(&self, command: Command) -> Answer {
        self.answer(self.cluster.propose(&command, Priority::Normal).await)
    }
}

impl Quorun for Service {
    async fn hello(self, _: Context) -> Hello {
        let members = self.cluster.replica.members();
        let leader = self.cluster.other_leader().and_then(|id| Some(members.get(&id)?.address.clone()));
        Hello { node: self.cluster.name, leader, addresses: members.into_values().map(|node| node.address).collect() }
    }

    async fn open_producer(self, _: Context) -> Answer {
        self.propose(Command::OpenProducer).await
    }

    async fn call(self, _: Context, Envelope { client, to, ticket, wait, request }: Envelope) -> Answer {
        let caller = Caller { client, user: self.user.clone(), to };
        self.answer(match decode(&request) {
            Ok(request) => operations::call(&self.cluster, caller, ticket, HOLD.min(wait.into()), request).await,
            Err(refusal) => Err(refusal),
        })
    }

    async fn poll(self, _: Context, offer: Offer, after: Fence) -> Result<Polled, Refusal> {
        self.workers.poll(self.connection, offer, after).await
    }

    async fn report(self, _: Context, worker: WorkerId, outcomes: Vec<Outcome>) -> Answer {
        self.propose(Command::Report { worker: Some(worker), outcomes }).await
    }
}
