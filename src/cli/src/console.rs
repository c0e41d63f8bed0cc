//! `quorun console`.

use anyhow::{Context, Result};
use quorun_api::is_loopback;
use quorun_sdk::{Connection, Profile, split_address};
use serde_json::json;

use crate::output::Output;

#[derive(clap::Args, Default)]
pub struct Console {
    /// Where your browser reaches a node [default: the port after the profile's first address]
    #[arg(long, value_name = "URL")]
    url: Option<String>,
}

impl Console {
    pub async fn run(self, quorun: &Connection, profile: &Profile, output: Output) -> Result<()> {
        let link = self.link(quorun, profile).await?;
        output.say(&json!({ "link": link }), &link)
    }

    pub async fn link(self, quorun: &Connection, profile: &Profile) -> Result<String> {
        let (host, port) = split_address(profile.addresses.first().context("the profile has no addresses")?)?;
        let is_plain = is_loopback(host) && profile.tls.as_ref().is_none_or(|tls| !tls.always);
        let url =
            self.url.unwrap_or(format!("{}://{host}:{}", if is_plain { "http" } else { "https" }, u32::from(port) + 1));
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.append_pair("link", &quorun.create_link().await?);
        if let Some(client) = &profile.client {
            query.append_pair(
                "next",
                &format!("/?client={}", form_urlencoded::byte_serialize(client.as_bytes()).collect::<String>()),
            );
        }
        Ok(format!("{}/login?{}", url.trim_end_matches('/'), query.finish()))
    }
}
