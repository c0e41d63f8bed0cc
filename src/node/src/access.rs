//! Who may connect. Only hashes are compared, so the time that a comparison takes tells nothing about a secret.

use std::sync::Arc;
use std::time::Duration;

use quorun_api::{Name, Refusal};
use quorun_machine::Command;
use quorun_replica::Priority;
use quorun_sdk::secrets::digest;
use tokio::time::timeout;

use crate::config::Config;
use crate::replicated::{Listener, Replicated};

/// A snapshot rings no bell, and nor does an expiry.
const LOOK_AGAIN_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Gate {
    cluster: Replicated,
    admin_token: Arc<String>,
    peer_secret: Arc<String>,
}

impl Gate {
    pub fn new(config: &Config, cluster: Replicated) -> Self {
        Self {
            cluster,
            admin_token: config.admin_token_sha256().into(),
            peer_secret: digest(&config.peer_secret).into(),
        }
    }

    async fn known(&self, sha256: &String) -> Option<Name> {
        self.cluster.replica.peek(|machine| machine.user_of(sha256, &self.admin_token)).await
    }

    /// A token may be newer than what this node has applied, so it is denied only once the node has caught up.
    pub async fn user(&self, token: &str) -> Result<Name, Refusal> {
        let sha256 = digest(token);
        if let Some(user) = self.known(&sha256).await {
            return Ok(user);
        }
        self.cluster.catch_up().await?;
        self.known(&sha256).await.ok_or_else(|| {
            metrics::counter!("quorun_tokens_refused_total").increment(1);
            Refusal::denied("the token is not valid for this cluster, or no longer")
        })
    }

    /// Ready once the token has expired or been revoked.
    pub async fn lapse(&self, token: &str) {
        let (sha256, bell) = (digest(token), self.cluster.bell(Listener::Tokens));
        loop {
            let rung = bell.notified();
            if self.known(&sha256).await.is_none() {
                return;
            }
            timeout(LOOK_AGAIN_EVERY, rung).await.ok();
        }
    }

    pub fn is_peer(&self, secret: &str) -> bool {
        digest(secret) == *self.peer_secret
    }

    /// Tells the cluster of the administrator's token in the node's configuration.
    pub async fn enrol(&self) {
        self.cluster.insist(&Command::Enrol(self.admin_token.to_string()), Priority::Normal).await;
    }
}
