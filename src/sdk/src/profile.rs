//! Where a cluster is, and the token that opens it.

use std::env;
use std::path::{Path, PathBuf};

use quorun_api::{Name, Refusal, Tls};
use serde::{Deserialize, Serialize};

use crate::settings;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    /// As `HOST:PORT`. One is enough.
    pub addresses: Vec<String>,
    pub token: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn user_file(folder_variable: &str, default_folder: &str, name: &str) -> Option<PathBuf> {
    let folder =
        variable(folder_variable).map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(default_folder)))?;
    Some(folder.join("quorun").join(name))
}

impl Profile {
    /// Where `quorun dev` leaves its profile while it runs.
    pub fn dev_file() -> Option<PathBuf> {
        user_file("XDG_STATE_HOME", ".local/state", "dev.toml")
    }

    pub fn read(path: impl AsRef<Path>) -> Result<Self, Refusal> {
        settings::read(path.as_ref())
    }

    /// Reads `file`, or else `QUORUN_PROFILE`, what `quorun dev` wrote, or `~/.config/quorun/profile.toml`.
    /// `QUORUN_ADDRESS` (separated by commas), `QUORUN_TOKEN` or `QUORUN_TOKEN_FILE`, `QUORUN_CA` (PEM, or its file) and
    /// `QUORUN_CLIENT` replace what that says.
    pub fn find(file: Option<&Path>) -> Result<Self, Refusal> {
        let in_file = |name| variable(name).map(|path| settings::read_secret(path.as_ref())).transpose();
        let (address, token) = (variable("QUORUN_ADDRESS"), variable("QUORUN_TOKEN").or(in_file("QUORUN_TOKEN_FILE")?));
        let is_pem = |text: &String| text.contains("-----BEGIN");
        let ca = variable("QUORUN_CA").filter(is_pem).map_or_else(|| in_file("QUORUN_CA"), |pem| Ok(Some(pem)))?;
        let tls = ca.map(|ca| Tls { ca, name: variable("QUORUN_TLS_NAME"), always: true });
        let named = file.map(Path::to_owned).or_else(|| variable("QUORUN_PROFILE").map(PathBuf::from));
        // A default file's token is not sent to an address that the file does not name.
        let defaults = [Self::dev_file(), user_file("XDG_CONFIG_HOME", ".config", "profile.toml")];
        let default = defaults.into_iter().flatten().find(|file| file.exists());
        let is_named = |known: &Self| {
            address.iter().flat_map(|list| list.split(',')).all(|it| known.addresses.iter().any(|own| own == it.trim()))
        };
        let default = default.filter(|file| address.is_none() || Self::read(file).is_ok_and(|known| is_named(&known)));
        let base = named.or(default).map(Self::read).transpose()?;

        let addresses = address.map(|list| list.split(',').map(|address| address.trim().to_owned()).collect());
        let Some(addresses) = addresses.or_else(|| Some(base.as_ref()?.addresses.clone())) else {
            return Err(Refusal::unavailable(
                "no cluster is known: there is no profile, and QUORUN_ADDRESS is not set",
            )
            .hint("start one with `quorun dev`, or give --profile FILE"));
        };
        let Some(token) = token.or_else(|| Some(base.as_ref()?.token.clone())) else {
            return Err(Refusal::invalid("QUORUN_ADDRESS is set, but no token").hint("set QUORUN_TOKEN"));
        };
        let client = variable("QUORUN_CLIENT").map(|name| name.parse()).transpose()?;
        let (known_client, known_tls) = base.map(|base| (base.client, base.tls)).unwrap_or_default();
        Ok(Self { addresses, token, client: client.or(known_client), tls: tls.or(known_tls) })
    }
}
