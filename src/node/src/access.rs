//! Who may connect. Only hashes are compared, so the time that a comparison takes tells nothing about a secret.

use std::sync::Arc;
use std::time::Duration;

use quorun_api::{Name, Refusal};
use quorun_machine::Command;
use quorun_replica::Priority;
use quorun_sdk::secrets::digest;
use quorun_web::Credential;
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

    async fn known(&self, credential: Credential<'_>) -> Option<Name> {
        let look = self.cluster.replica.peek(|machine| match credential {
            Credential::Token(token) => machine.user_of(&digest(token), &self.admin_token),
            Credential::Session(secret) => machine.user_of_session(&digest(secret), false),
            Credential::Link(secret) => machine.user_of_session(&digest(secret), true),
        });
        look.await
    }

    /// A secret may be newer than what this node has applied, so it is denied only once the node has caught up.
    pub async fn user(&self, credential: Credential<'_>) -> Result<Name, Refusal> {
        if let Some(user) = self.known(credential).await {
            return Ok(user);
        }
        self.cluster.catch_up().await?;
        self.known(credential).await.ok_or_else(|| {
            metrics::counter!("quorun_tokens_refused_total").increment(1);
            match credential {
                Credential::Link(_) => Refusal::denied("the link has been used, or has expired").hint("quorun console"),
                _ => Refusal::denied("the token is not valid for this cluster, or no longer"),
            }
        })
    }

    /// Ready once the token has expired or been revoked.
    pub async fn lapse(&self, token: &str) {
        let bell = self.cluster.bell(Listener::Tokens);
        loop {
            let rung = bell.notified();
            if self.known(Credential::Token(token)).await.is_none() {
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
