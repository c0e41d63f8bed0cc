//! Tokens. The cluster only ever sees their hashes.

use quorun_api::{CreateToken, Name, OpenSession, Span, TokenInfo};
use sha2::{Digest, Sha256};

use crate::{Connection, Error};

pub fn digest(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}

pub fn new_secret() -> Result<String, Error> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::unavailable(format!("the system has no random numbers: {error}")))?;
    Ok(hex::encode(bytes))
}

impl Connection {
    /// Returns the new token, which cannot be had again, and what the cluster lists of it.
    pub async fn create_token(
        &self,
        user: Name,
        note: Option<String>,
        lifetime: Option<Span>,
    ) -> Result<(String, TokenInfo), Error> {
        let token = new_secret()?;
        let info = self.call(CreateToken { user, sha256: digest(&token), note, lifetime }).await?;
        Ok((token, info))
    }

    /// Returns a secret that logs its bearer in to the console once, as `/login?link=SECRET`.
    pub async fn create_link(&self) -> Result<String, Error> {
        let link = new_secret()?;
        self.call(OpenSession { sha256: digest(&link), by: self.link.token_sha256.clone(), link: true }).await?;
        Ok(link)
    }
}
