//! Keeps a connection to some node, the leader if it can, and repeats a request until one answers it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use quorun_api::{Refusal, RefusalKind};
use quorun_wire::{ConnectError, Credential, Trust, allowance, within};
use tarpc::client::RpcError;
use tarpc::context::Context;

use crate::Profile;
use crate::service::{Answer, Hello, QuorunClient};

/// A little longer than a node waits for its majority, so that its reason arrives.
const ATTEMPT: Duration = Duration::from_secs(3);
const LOOK_FOR_LEADER_EVERY: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub struct Link {
    credential: Credential,
    pub token_sha256: String,
    trust: Option<Trust>,
    /// It uses only the addresses that it was given.
    pinned: bool,
    /// The next to try is first.
    addresses: parking_lot::Mutex<VecDeque<String>>,
    current: tokio::sync::Mutex<Option<(QuorunClient, Instant)>>,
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
        })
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
        let mut hello = node.hello(within(ATTEMPT)).await.map_err(no_answer)?;
        let mut known = self.addresses.lock();
        if self.pinned {
            (hello.leader, hello.addresses) = (hello.leader.filter(|leader| known.contains(leader)), Vec::new());
        }
        let new: Vec<_> = hello.addresses.iter().filter(|address| !known.contains(address)).cloned().collect();
        known.extend(new);
        Ok((node, hello))
    }

    async fn node(&self) -> Result<(QuorunClient, Instant), Refusal> {
        let mut current = self.current.lock().await;
        if let Some(current) = &*current {
            return Ok(current.clone());
        }
        let address = {
            let mut addresses = self.addresses.lock();
            addresses.rotate_left(1);
            addresses[addresses.len() - 1].clone()
        };
        let (mut node, hello) = self.dial(&address).await?;
        // Behind a load balancer the leader's own address may be out of reach. Any node will do.
        if let Some(leader) = hello.leader
            && let Ok((leader, _)) = self.dial(&leader).await
        {
            node = leader;
        }
        Ok(current.insert((node, Instant::now())).clone())
    }

    pub async fn connect(&self, patience: Duration) -> Result<(), Refusal> {
        self.retry(patience, || async { self.node().await.map(drop) }).await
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
        self.request_within(patience, allowance(ATTEMPT, bytes), send).await
    }

    pub async fn request_within<Sent>(
        &self,
        patience: Duration,
        attempt: Duration,
        send: impl Fn(QuorunClient, Context) -> Sent,
    ) -> Result<Bytes, Refusal>
    where
        Sent: Future<Output = Result<Answer, RpcError>>,
    {
        let once = || async {
            let (node, connected) = self.node().await?;
            let answer = send(node, within(attempt)).await;
            let Answer { reply, led_elsewhere } =
                answer.unwrap_or_else(|error| Answer { reply: Err(no_answer(error)), led_elsewhere: false });
            if is_unavailable(&reply) || (led_elsewhere && connected.elapsed() > LOOK_FOR_LEADER_EVERY) {
                self.current.lock().await.take_if(|(_, since)| *since == connected);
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
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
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
