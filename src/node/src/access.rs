//! Who may connect.

use anyhow::{Result, anyhow};
use quorun_api::Name;
use sha2::{Digest, Sha256};

use crate::config::Config;

/// Compares digests, so the time that a comparison takes tells nothing about a secret.
pub struct Gate {
    admin_token: String,
    peer_secret: String,
}

impl Gate {
    pub fn new(config: &Config) -> Self {
        Self { admin_token: config.admin_token_sha256.to_lowercase(), peer_secret: digest(&config.peer_secret) }
    }

    pub fn user(&self, token: &str) -> Option<Name> {
        (digest(token) == self.admin_token).then_some(Name::ADMIN)
    }

    pub fn is_peer(&self, secret: &str) -> bool {
        digest(secret) == self.peer_secret
    }
}

pub fn digest(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}

pub fn new_secret() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("the system has no random numbers: {error}"))?;
    Ok(hex::encode(bytes))
}
