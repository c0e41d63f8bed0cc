//! The node's port: admits peers to the Raft service, and programs to theirs.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use quorun_api::encoding::decode;
use quorun_api::{BeginBackup, Caller, Fence, Name, Offer, Operation, Outcome, Polled, Refusal, RefusalKind, WorkerId};
use quorun_machine::{Command, Once, Reply};
use quorun_replica::{Backup, Host, Priority};
use quorun_sdk::service::{Answer, Envelope, HOLD, Hello, Quorun};
use quorun_wire::{Arrival, Credential, Proof, Rejection, Room};
use tarpc::context::Context;
use tokio::net::TcpStream;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, watch};

use crate::access::Gate;
use crate::door::Stranger;
use crate::operations;
use crate::replicated::Replicated;
use crate::work::workers::Workers;

/// Of programs. Peers are not counted, so they always get in.
pub const MOST_CONNECTIONS: usize = 10_000;

#[derive(Clone)]
pub struct Port {
    pub gate: Gate,
    pub proof: watch::Receiver<Proof>,
    pub cluster: Replicated,
    pub workers: Workers,
    pub host: Host,
    pub seats: Arc<Semaphore>,
    pub room: Room,
}

#[derive(Clone)]
struct Service {
    cluster: Replicated,
    workers: Workers,
    user: Name,
    connection: u64,
    backup: Arc<Mutex<Option<Backup>>>,
}

impl Port {
    pub fn seat(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        self.seats.clone().try_acquire_owned().map_err(|_| {
            metrics::counter!("quorun_connections_refused_total").increment(1);
            Refusal::unavailable("the node is busy, at its limit of connections")
        })
    }

    pub async fn admit(self, stream: TcpStream, stranger: Stranger) -> io::Result<()> {
        let proof = self.proof.borrow().clone();
        let arrival = Arrival::greet(stream, &proof).await?;
        let rejection = match arrival.credential.clone() {
            Credential::Peer { secret, .. } if !self.gate.is_peer(&secret) => {
                Rejection::Denied("the peer secret is not this cluster's".to_owned())
            }
            Credential::Peer { member: Some(member), .. } if !self.cluster.replica.is(member) => {
                Rejection::NotNow("it has another data folder".to_owned())
            }
            Credential::Peer { .. } => {
                drop(stranger);
                self.cluster.replica.serve_peer(arrival.admit().await?, self.host).await;
                return Ok(());
            }
            Credential::Token(token) => {
                match (
                    self.gate.user(quorun_web::Credential::Token(&token)).await,
                    self.cluster.replica.outsider(),
                    self.seat(),
                ) {
                    (Err(refusal), ..) if refusal.kind == RefusalKind::Denied => Rejection::Denied(refusal.message),
                    (Err(refusal), ..) => Rejection::NotNow(refusal.message),
                    (_, Some(reason), _) => Rejection::NotNow(reason),
                    (.., Err(busy)) => Rejection::NotNow(busy.message),
                    (Ok(user), None, Ok(_seat)) => return self.serve(arrival, stranger, user, &token).await,
                }
            }
        };
        Err(arrival.reject(rejection).await)
    }

    async fn serve(&self, arrival: Arrival, stranger: Stranger, user: Name, token: &str) -> io::Result<()> {
        let (connection, workers) = (stranger.number, &self.workers);
        drop(stranger);
        let service = Service {
            cluster: self.cluster.clone(),
            workers: workers.clone(),
            user,
            connection,
            backup: Arc::default(),
        };
        // A worker gets no more work from the moment when its connection closes, not only when its poll ends.
        let closed = stream::poll_fn(move |_| {
            workers.detach(connection);
            None.into()
        });
        let requests = quorun_wire::requests(arrival.admit().await?, self.room.clone(), service.serve()).chain(closed);
        tokio::select! {
            () = quorun_wire::serve(requests) => {}
            () = self.gate.lapse(token) => workers.detach(connection),
        }
        Ok(())
    }
}

impl Service {
    fn answer(&self, reply: Reply) -> Answer {
        Answer { reply, led_elsewhere: self.cluster.other_leader().is_some() }
    }

    async fn propose(&self, command: Command) -> Answer {
        self.answer(self.cluster.propose(&command, Priority::Normal).await)
    }

    fn backup_failed(&self, error: io::Error) -> Refusal {
        Refusal::conflict(format!("node {} cannot copy its data: {error}", self.cluster.name))
    }
}

impl Quorun for Service {
    async fn hello(self, _: Context) -> Hello {
        let members = self.cluster.replica.members();
        let address_of = |id| Some(members.get(&id)?.address.clone());
        let (address, leader) = (address_of(self.cluster.member), self.cluster.other_leader().and_then(address_of));
        let addresses = members.into_values().map(|node| node.address).collect();
        Hello { node: self.cluster.name, address, leader, addresses }
    }

    async fn open_producer(self, _: Context) -> Answer {
        self.propose(Command::OpenProducer(self.user.clone())).await
    }

    async fn call(self, _: Context, Envelope { client, to, ticket, wait, request }: Envelope) -> Answer {
        let caller = Caller { client, user: self.user.clone(), to };
        let decoded = decode(&request);
        drop(request);
        self.answer(match decoded {
            Ok(request) => {
                operations::call(&self.cluster, caller, ticket.map(Once::Ticket), HOLD.min(wait.into()), request).await
            }
            Err(refusal) => Err(refusal),
        })
    }

    async fn poll(self, _: Context, offer: Offer, after: Fence) -> Result<Polled, Refusal> {
        self.workers.poll(self.connection, &self.user, offer, after).await
    }

    async fn report(self, _: Context, worker: WorkerId, outcomes: Vec<Outcome>) -> Answer {
        self.answer(self.workers.report(&self.user, worker, outcomes).await)
    }

    async fn begin_backup(self, _: Context) -> Answer {
        let caller = Caller { client: Name::DEFAULT_CLIENT, user: self.user.clone(), to: None };
        let begin = async {
            // Once this node has applied that, it has all that was acknowledged before.
            let reply = operations::call(&self.cluster, caller, None, HOLD, BeginBackup {}.into_request()).await?;
            *self.backup.lock().await =
                Some(self.cluster.replica.backup().await.map_err(|error| self.backup_failed(error))?);
            Ok(reply)
        };
        self.answer(begin.await)
    }

    async fn read_backup(self, _: Context) -> Result<Bytes, Refusal> {
        let mut backup = self.backup.lock().await;
        let part = backup.as_mut().ok_or_else(|| Refusal::conflict("no backup has been begun"))?.next().await;
        let part = part.map_err(|error| self.backup_failed(error))?;
        backup.take_if(|_| part.is_none());
        Ok(part.unwrap_or_default())
    }
}
