//! Keeps a connection to some node, the leader if it can, and repeats a request until one answers it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{FutureExt, future};
use quorun_api::{Refusal, RefusalKind};
use quorun_wire::{ConnectError, Credential, Trust, allowance, within};
use tarpc::client::RpcError;
use tarpc::context::Context;
use tokio::time::sleep;

use crate::Profile;
use crate::service::{Answer, Hello, QuorunClient};

/// A little longer than a node waits for its majority, so that its reason arrives.
const ATTEMPT: Duration = Duration::from_secs(3);
const LOOK_FOR_LEADER_EVERY: Duration = Duration::from_secs(2);
const LOOK_FOR_NODES_EVERY: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

const SUSPECT_AFTER: Duration = Duration::from_millis(300);
const ASK_FOR_SUCCESSOR_EVERY: Duration = Duration::from_millis(25);

#[derive(Clone)]
struct Contact {
    node: QuorunClient,
    since: Instant,
    /// The address that has led to it.
    dialled: String,
    /// Its address, if it was the leader then.
    leads_at: Option<String>,
}

pub struct Link {
    credential: Credential,
    pub token_sha256: String,
    trust: Option<Trust>,
    /// It uses only the addresses that it was given.
    pinned: bool,
    /// The next to try is first.
    addresses: parking_lot::Mutex<VecDeque<String>>,
    current: tokio::sync::Mutex<Option<Contact>>,
    /// When it last asked its node for the addresses.
    asked: parking_lot::Mutex<Instant>,
}

impl Link {
    pub fn new(profile: Profile, pinned: bool) -> Result<Self, Refusal> {
        if profile.addresses.is_empty() {
            return Err(Refusal::invalid("the profile has no addresses"));
        }
        profile.addresses.iter().try_for_each(|address| crate::split_address(address).map(drop))?;
        let trust = profile.tls.map(|tls| Trust::new(&tls.ca, tls.name(), tls.always)).transpose();
        let trust = trust.map_err(|error| Refusal::invalid(format!("the profile's tls: {error}")))?;
        let addresses = parking_lot::Mutex::new(profile.addresses.into());
        let token_sha256 = crate::secrets::digest(&profile.token);
        Ok(Self {
            credential: Credential::Token(profile.token),
            token_sha256,
            trust,
            pinned,
            addresses,
            current: None.into(),
            asked: Instant::now().into(),
        })
    }

    /// To the same cluster, over a connection of its own.
    pub fn apart(&self) -> Self {
        Self {
            credential: self.credential.clone(),
            token_sha256: self.token_sha256.clone(),
            trust: self.trust.clone(),
            pinned: self.pinned,
            addresses: self.addresses.lock().clone().into(),
            current: None.into(),
            asked: Instant::now().into(),
        }
    }

    /// Those of the profile, and those that nodes have told of.
    pub fn addresses(&self) -> Vec<String> {
        self.addresses.lock().iter().cloned().collect()
    }

    /// Opens a connection of its own to one address.
    pub async fn dial(&self, address: &str) -> Result<(QuorunClient, Hello), Refusal> {
        let node: QuorunClient = quorun_wire::connect(address, &self.credential, self.trust.as_ref()).await.map_err(
            |error| match error {
                ConnectError::Denied(reason) => {
                    Refusal::new(RefusalKind::Denied, format!("{address} refuses: {reason}"))
                        .hint("check the token in the profile, or QUORUN_TOKEN")
                }
                // The other nodes may have good certificates.
                ConnectError::Untrusted(error) => Refusal::unavailable(format!("{address} is not trusted: {error}")),
                ConnectError::Unreachable(error) => Refusal::unavailable(format!("{address}: {error}")),
            },
        )?;
        let hello = self.greet(&node).await?;
        Ok((node, hello))
    }

    async fn greet(&self, node: &QuorunClient) -> Result<Hello, Refusal> {
        let mut hello = node.hello(within(ATTEMPT)).await.map_err(no_answer)?;
        let mut known = self.addresses.lock();
        if self.pinned {
            (hello.leader, hello.addresses) = (hello.leader.filter(|leader| known.contains(leader)), Vec::new());
        }
        let new: Vec<_> = hello.addresses.iter().filter(|address| !known.contains(address)).cloned().collect();
        known.extend(new);
        Ok(hello)
    }

    /// A connection can outlast every node that there was when it was made.
    async fn learn_of_new_nodes(&self, node: &QuorunClient) {
        if !self.pinned && self.asked.lock().elapsed() > LOOK_FOR_NODES_EVERY {
            *self.asked.lock() = Instant::now();
            self.greet(node).await.ok();
        }
    }

    async fn contact(&self) -> Result<Contact, Refusal> {
        let mut current = self.current.lock().await;
        if let Some(current) = &*current {
            return Ok(current.clone());
        }
        let address = {
            let mut addresses = self.addresses.lock();
            addresses.rotate_left(1);
            addresses[addresses.len() - 1].clone()
        };
        let (mut node, mut hello) = self.dial(&address).await?;
        // Behind a load balancer the leader's own address may be out of reach. Any node will do.
        if let Some(leader) = &hello.leader
            && let Ok(leader) = self.dial(leader).await
        {
            (node, hello) = leader;
        }
        let leads_at = hello.address.filter(|_| hello.leader.is_none() && !self.pinned);
        Ok(current.insert(Contact { node, since: Instant::now(), dialled: address, leads_at }).clone())
    }

    fn try_next(&self, address: &str) {
        let mut addresses = self.addresses.lock();
        let place = addresses.iter().position(|known| known == address);
        addresses.rotate_left(place.unwrap_or(0));
    }

    /// Ready if the leader has fallen silent, and another node no longer follows it. Its connection would not tell.
    async fn deposed(&self, contact: &Contact) {
        let Some(leader) = &contact.leads_at else { return future::pending().await };
        let disowns = async |address: String| {
            let (node, mut hello) = self.dial(&address).await?;
            while [hello.address, hello.leader].iter().flatten().any(|it| it == leader) {
                sleep(ASK_FOR_SUCCESSOR_EVERY).await;
                hello = node.hello(within(ATTEMPT)).await.map_err(no_answer)?;
            }
            Ok::<_, Refusal>(address)
        };
        loop {
            sleep(SUSPECT_AFTER).await;
            let witness = async {
                sleep(SUSPECT_AFTER).await;
                future::select_ok(self.addresses().into_iter().map(|address| disowns(address).boxed())).await
            };
            tokio::select! {
                _ = contact.node.hello(within(ATTEMPT)) => {}
                Ok((address, _)) = witness => return self.try_next(&address),
            }
        }
    }

    pub async fn connect(&self, patience: Duration) -> Result<(), Refusal> {
        self.retry(patience, || async { self.contact().await.map(drop) }).await
    }

    /// Sends a request of about `bytes`, which must be safe to repeat, until it is answered or patience runs out.
    pub async fn request<Sent>(
        &self,
        patience: Duration,
        bytes: usize,
        send: impl Fn(QuorunClient, Context) -> Sent,
    ) -> Result<Bytes, Refusal>
    where
        Sent: Future<Output = Result<Answer, RpcError>>,
    {
        // Each attempt gets longer: on a slow link, or behind other large requests, all would be cut off alike.
        let (start, longest) = (Instant::now(), longest_attempt(bytes));
        // With no patience, there is no second attempt to learn from the first.
        let first = if patience.is_zero() { longest } else { allowance(ATTEMPT, bytes) };
        self.request_within(patience, || longest.min(first + start.elapsed()), send).await
    }

    pub async fn request_within<Sent>(
        &self,
        patience: Duration,
        attempt: impl Fn() -> Duration,
        send: impl Fn(QuorunClient, Context) -> Sent,
    ) -> Result<Bytes, Refusal>
    where
        Sent: Future<Output = Result<Answer, RpcError>>,
    {
        let once = || async {
            let contact = self.contact().await?;
            let sent =
                future::join(self.learn_of_new_nodes(&contact.node), send(contact.node.clone(), within(attempt())));
            let answer = tokio::select! {
                biased;
                ((), answer) = sent => answer.map_err(no_answer),
                () = self.deposed(&contact) => Err(Refusal::unavailable("the leader has fallen silent")),
            };
            let Answer { reply, led_elsewhere } =
                answer.unwrap_or_else(|refusal| Answer { reply: Err(refusal), led_elsewhere: false });
            let is_misplaced =
                !is_unavailable(&reply) && led_elsewhere && contact.since.elapsed() > LOOK_FOR_LEADER_EVERY;
            if is_unavailable(&reply) || is_misplaced {
                self.current.lock().await.take_if(|current| current.since == contact.since);
            }
            if is_misplaced {
                // The node that has just answered knows the leader. The next in turn may be the one that has failed.
                self.try_next(&contact.dialled);
            }
            reply
        };
        self.retry(patience, once).await
    }

    async fn retry<T, Tried>(&self, patience: Duration, once: impl Fn() -> Tried) -> Result<T, Refusal>
    where
        Tried: Future<Output = Result<T, Refusal>>,
    {
        let (start, mut pause, mut reasons, mut tries) = (Instant::now(), Duration::from_millis(1), Vec::new(), 0);
        loop {
            match once().await {
                Err(refusal) if refusal.kind == RefusalKind::Unavailable => reasons.push(refusal.message),
                result => return result,
            }
            reasons.sort();
            reasons.dedup();
            // A destination is down only if none of its addresses answers. The first try may be on an old connection.
            tries += 1;
            if start.elapsed() >= patience && (tries > self.addresses.lock().len() || !self.pinned) {
                return Err(Refusal::unavailable(format!("the cluster is out of reach ({})", reasons.join("; ")))
                    .hint("check that a majority of its nodes is running: quorun cluster status"));
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}

/// It allows for a link of 250 KB a second.
pub fn longest_attempt(bytes: usize) -> Duration {
    allowance(ATTEMPT, 16 * bytes)
}

fn is_unavailable<T>(reply: &Result<T, Refusal>) -> bool {
    reply.as_ref().is_err_and(|refusal| refusal.kind == RefusalKind::Unavailable)
}

pub fn no_answer(error: RpcError) -> Refusal {
    Refusal::unavailable(match error {
        RpcError::DeadlineExceeded => "a node did not answer in time",
        _ => "a node's connection broke",
    })
}
