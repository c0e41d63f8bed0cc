//! A node's configuration: a file, and `QUORUN_*` variables that replace what it says.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use quorun_api::encoding::is_default;
use quorun_api::{Name, Refusal, Size, Span, limits};
use quorun_sdk::secrets::digest;
use quorun_sdk::{settings, split_address};
use serde::{Deserialize, Serialize};

pub const DIALOG: u32 = 32;
pub const BACKGROUND: u32 = 4;

/// The certificate authority's key follows from the secret, so it must be beyond guessing.
const SECRET_LENGTH: usize = 32;

/// Each key is also a variable. Paths in a file are relative to it.
#[derive(Clone, Serialize, Deserialize, Parser)]
#[serde(deny_unknown_fields, default)]
pub struct Config {
    /// Which of `nodes` this is. The default is the host's name.
    #[arg(long, env = "QUORUN_NAME")]
    pub name: Name,
    /// Where the nodes reach each other, each as `NAME=HOST:PORT`. The others count only until this one belongs to the cluster.
    #[arg(long, env = "QUORUN_NODES", value_delimiter = ',')]
    pub nodes: Vec<Member>,
    /// For programs and nodes. The default is its own address, or all addresses if that is a host name.
    #[arg(long, env = "QUORUN_LISTEN")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listen: Option<String>,
    /// For the HTTP API, the console, health checks and metrics. The default is the next port.
    #[arg(long, env = "QUORUN_HTTP_LISTEN")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub http_listen: Option<String>,
    /// The data folder.
    #[arg(long, env = "QUORUN_DATA")]
    pub data: PathBuf,
    /// Work processes for units.
    #[arg(long, env = "QUORUN_DIALOG")]
    pub dialog: u32,
    /// Work processes for jobs.
    #[arg(long, env = "QUORUN_BACKGROUND")]
    pub background: u32,
    /// How many of those are kept free for class A.
    #[arg(long, env = "QUORUN_RESERVED")]
    #[serde(default, skip_serializing_if = "is_default")]
    pub reserved: u32,
    /// Chooses among the forms of an external command.
    #[arg(long, env = "QUORUN_OS")]
    pub os: Name,
    /// The operating-system user of every child process that names none. The default is the node's own.
    #[arg(long, env = "QUORUN_CHILD_USER")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub child_user: Option<Name>,
    /// The operating-system users that steps may name.
    #[arg(long, env = "QUORUN_OS_USERS", value_delimiter = ',')]
    #[serde(default, skip_serializing_if = "is_default")]
    pub os_users: Vec<Name>,
    /// The log grows by this much between snapshots.
    #[arg(long, env = "QUORUN_SNAPSHOT_BYTES")]
    pub snapshot_bytes: u64,
    /// Below this much free disk, new units are refused.
    #[arg(long, env = "QUORUN_DISK_RESERVE")]
    pub disk_reserve: Size,
    /// How long a node that is told to stop waits for what it runs.
    #[arg(long, env = "QUORUN_GRACE")]
    pub grace: Span,
    /// Tells the cluster's data folders from another's. With none, the secret does.
    #[arg(long, env = "QUORUN_CLUSTER")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Name>,
    /// At least 32 random characters, the same on all nodes.
    #[arg(long, env = "QUORUN_PEER_SECRET")]
    pub peer_secret: String,
    /// A file that holds that secret.
    #[arg(long, env = "QUORUN_PEER_SECRET_FILE")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer_secret_file: Option<PathBuf>,
    /// The hash of the administrator's first token. With none, that token follows from the secret.
    #[arg(long, env = "QUORUN_ADMIN_TOKEN_SHA256")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub admin_token_sha256: Option<String>,
    /// TLS on loopback too.
    #[arg(long, env = "QUORUN_TLS_ALWAYS", action = clap::ArgAction::Set)]
    #[serde(default, skip_serializing_if = "is_default")]
    pub tls_always: bool,
    /// A certificate of your own, in PEM, in place of the one that follows from the secret.
    #[arg(long, env = "QUORUN_TLS_CERTIFICATE_FILE")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls_certificate_file: Option<PathBuf>,
    /// Its private key.
    #[arg(long, env = "QUORUN_TLS_KEY_FILE")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls_key_file: Option<PathBuf>,
    /// The authority that has signed the nodes' certificates.
    #[arg(long, env = "QUORUN_TLS_CA_FILE")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls_ca_file: Option<PathBuf>,
    /// The name that those certificates are for.
    #[arg(long, env = "QUORUN_TLS_NAME")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls_name: Option<String>,
    /// Its cluster has just been made, so no other node can know this one.
    #[arg(skip)]
    #[serde(skip)]
    pub is_new: bool,
}

/// Written `NAME=HOST:PORT`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Member {
    pub name: Name,
    pub address: String,
}

impl FromStr for Member {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let (name, address) =
            text.split_once('=').ok_or_else(|| Refusal::invalid("a node is written NAME=HOST:PORT"))?;
        split_address(address.trim())?;
        Ok(Self { name: name.trim().parse()?, address: address.trim().to_owned() })
    }
}

impl TryFrom<String> for Member {
    type Error = Refusal;

    fn try_from(text: String) -> Result<Self, Refusal> {
        text.parse()
    }
}

impl From<Member> for String {
    fn from(Member { name, address }: Member) -> Self {
        format!("{name}={address}")
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: Name::lossy(&nix::unistd::gethostname().unwrap_or_default().to_string_lossy()),
            nodes: Vec::new(),
            listen: None,
            http_listen: None,
            data: "data".into(),
            dialog: DIALOG,
            background: BACKGROUND,
            reserved: 0,
            os: Name::lossy(std::env::consts::OS),
            child_user: None,
            os_users: Vec::new(),
            snapshot_bytes: 32 << 20,
            disk_reserve: Size(256 << 20),
            grace: Span::seconds(25),
            cluster: None,
            peer_secret: String::new(),
            peer_secret_file: None,
            admin_token_sha256: None,
            tls_always: false,
            tls_certificate_file: None,
            tls_key_file: None,
            tls_ca_file: None,
            tls_name: None,
            is_new: false,
        }
    }
}

impl Config {
    /// With no file, the variables say all.
    pub fn read(file: Option<&Path>) -> Result<Self> {
        let mut config: Self = file.map(settings::read).transpose()?.unwrap_or_default();
        let folder = file.map(|file| file.with_file_name("")).unwrap_or_default();
        let Self { data, peer_secret_file, tls_certificate_file, tls_key_file, tls_ca_file, .. } = &mut config;
        for path in
            [peer_secret_file, tls_certificate_file, tls_key_file, tls_ca_file].into_iter().flatten().chain([data])
        {
            *path = folder.join(&path);
        }
        config.try_update_from(["quorun"]).map_err(|error| {
            let problem = error.to_string().lines().next().unwrap_or_default().replace("error: ", "");
            Refusal::invalid(format!("a QUORUN_ variable has an {problem}"))
        })?;
        config.data = std::path::absolute(&config.data)?;
        if let Some(file) = &config.peer_secret_file {
            config.peer_secret = settings::read_secret(file)?;
        }
        config.check().with_context(|| {
            file.map_or("the configuration, with no --config".to_owned(), |file| file.display().to_string())
        })?;
        Ok(config)
    }

    pub fn me(&self) -> Result<&Member> {
        self.nodes.iter().find(|node| node.name == self.name).with_context(|| format!("nodes has no {}", self.name))
    }

    /// A host name may come to mean another address, so a node that has one listens on all.
    pub fn listen(&self) -> Result<String> {
        let (host, port) = split_address(&self.me()?.address)?;
        let is_fixed = host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        Ok(self.listen.clone().unwrap_or(format!("{}:{port}", if is_fixed { host } else { "0.0.0.0" })))
    }

    pub fn http_listen(&self) -> Result<String> {
        let listen = self.listen()?;
        let (host, port) = split_address(&listen)?;
        let next = || Ok(format!("{host}:{}", port.checked_add(1).context("port 65535 leaves no next one for HTTP")?));
        self.http_listen.clone().map_or_else(next, Ok)
    }

    /// A secret of its own for each purpose.
    pub fn derive(&self, purpose: &str) -> String {
        digest(&format!("{}{}", digest(purpose), digest(&self.peer_secret)))
    }

    pub fn cluster(&self) -> String {
        self.cluster.as_ref().map_or_else(|| self.derive("cluster")[..12].to_owned(), Name::to_string)
    }

    /// None if only its hash is known.
    pub fn admin_token(&self) -> Option<String> {
        self.admin_token_sha256.is_none().then(|| self.derive("administrator"))
    }

    pub fn admin_token_sha256(&self) -> String {
        self.admin_token()
            .map(|token| digest(&token))
            .or(self.admin_token_sha256.clone())
            .unwrap_or_default()
            .to_lowercase()
    }

    pub fn check(&self) -> Result<()> {
        ensure!(!self.nodes.is_empty(), "nodes is not set");
        let http = self.http_listen()?;
        split_address(&http)?;
        limits::WORK_PROCESSES.check(self.dialog.max(self.background) as usize)?;
        ensure!(self.reserved <= self.background, "reserved cannot be more than background");
        ensure!(
            self.peer_secret.len() >= SECRET_LENGTH,
            "peer_secret must have at least {SECRET_LENGTH} random characters"
        );
        let hash = self.admin_token_sha256();
        ensure!(
            hex::decode(&hash).is_ok_and(|hash| hash.len() == 32),
            "admin_token_sha256 must be 64 hexadecimal digits"
        );
        ensure!(
            self.tls_certificate_file.is_some() == self.tls_key_file.is_some(),
            "tls_certificate_file and tls_key_file go together"
        );
        let (mut names, mut addresses) = (BTreeSet::new(), BTreeSet::from([&http]));
        for Member { name, address } in &self.nodes {
            ensure!(names.insert(name), "two nodes have the name {name}");
            ensure!(addresses.insert(address), "{address} is used twice; a node takes its port, and the next for HTTP");
        }
        Ok(())
    }
}
