//! A node's configuration file, and the files of a new cluster.

use std::collections::BTreeSet;
use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use quorun_api::encoding::is_default;
use quorun_api::{Name, limits};
use quorun_sdk::{Profile, settings, split_address};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::access;

pub const DIALOG: u32 = 32;
pub const BACKGROUND: u32 = 4;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// Which of `nodes` this is.
    pub name: Name,
    pub http_address: String,
    /// Relative to the file.
    #[serde(default = "default_data")]
    pub data: PathBuf,
    #[serde(default = "default_dialog")]
    pub dialog: u32,
    #[serde(default = "default_background")]
    pub background: u32,
    /// How many of those are kept free for class A.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reserved: u32,
    /// Chooses among the forms of an external command.
    #[serde(default = "default_os")]
    pub os: Name,
    /// The operating-system users that steps may run as.
    #[serde(default, skip_serializing_if = "is_default")]
    pub os_users: Vec<Name>,
    /// The log grows by this much between snapshots.
    #[serde(default = "default_snapshot_bytes")]
    pub snapshot_bytes: u64,
    pub peer_secret: String,
    pub admin_token_sha256: String,
    pub nodes: Vec<Member>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Member {
    pub id: u64,
    pub name: Name,
    pub address: String,
}

fn default_data() -> PathBuf {
    "data".into()
}

fn default_dialog() -> u32 {
    DIALOG
}

fn default_background() -> u32 {
    BACKGROUND
}

fn default_os() -> Name {
    Name::lossy(std::env::consts::OS)
}

fn default_snapshot_bytes() -> u64 {
    32 << 20
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let mut config: Self = settings::read(path)?;
        config.check().with_context(|| path.display().to_string())?;
        config.data = std::path::absolute(path.with_file_name("").join(&config.data))?;
        Ok(config)
    }

    pub fn me(&self) -> Result<&Member> {
        self.nodes.iter().find(|node| node.name == self.name).with_context(|| format!("nodes has no {}", self.name))
    }

    fn check(&self) -> Result<()> {
        self.me()?;
        split_address(&self.http_address)?;
        limits::WORK_PROCESSES.check(self.dialog.max(self.background) as usize)?;
        ensure!(self.reserved <= self.background, "reserved cannot be more than background");
        ensure!(self.peer_secret.len() >= 16, "peer_secret must have at least 16 characters");
        let (mut ids, mut names, mut addresses) =
            (BTreeSet::new(), BTreeSet::new(), BTreeSet::from([&self.http_address]));
        for Member { id, name, address } in &self.nodes {
            split_address(address)?;
            ensure!(ids.insert(id) && names.insert(name), "two nodes have the name or the id of {name}");
            ensure!(addresses.insert(address), "{address} is used twice; a node takes its port, and the next for HTTP");
        }
        Ok(())
    }
}

/// The file of node `name` in a folder that [`init`] wrote.
pub fn node_file(folder: &Path, name: &str) -> PathBuf {
    folder.join(name).join("quorun.toml")
}

pub fn profile_file(folder: &Path) -> PathBuf {
    folder.join("admin.toml")
}

/// Writes a new cluster's files, with new secrets: a configuration for each node, and the administrator's profile.
pub fn init(folder: &Path, nodes: &[(Name, String)], dialog: u32, background: u32) -> Result<()> {
    let (token, peer_secret) = (access::new_secret()?, access::new_secret()?);
    let members =
        (1..).zip(nodes).map(|(id, (name, address))| Member { id, name: name.clone(), address: address.clone() });
    let members: Vec<_> = members.collect();
    let mut files = Vec::new();
    for (name, address) in nodes {
        let is_plain = name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)) && !name.starts_with('.');
        ensure!(is_plain, "node {name} gets a folder, so its name may hold only letters, digits, -, _ and inner dots");
        let (host, port) = split_address(address)?;
        let config = Config {
            name: name.clone(),
            http_address: format!("{host}:{}", port.checked_add(1).context("port 65535 leaves no next one for HTTP")?),
            data: default_data(),
            dialog,
            background,
            reserved: 0,
            os: default_os(),
            os_users: Vec::new(),
            snapshot_bytes: default_snapshot_bytes(),
            peer_secret: peer_secret.clone(),
            admin_token_sha256: access::digest(&token),
            nodes: members.clone(),
        };
        config.check()?;
        files.push((node_file(folder, name), toml::to_string(&config)?));
    }
    let profile = Profile { addresses: members.into_iter().map(|node| node.address).collect(), token, client: None };
    files.push((profile_file(folder), toml::to_string(&profile)?));

    if let Some((path, _)) = files.iter().find(|(path, _)| path.exists()) {
        bail!("{} already exists, and its secrets would be lost; choose another folder", path.display());
    }
    files.iter().try_for_each(|(path, text)| write_private(path, text.as_bytes()))
}

/// Writes a file that only its owner can read, whole or not at all.
pub fn write_private(path: &Path, contents: &[u8]) -> Result<()> {
    let write = || {
        let folder = std::path::absolute(path)?.with_file_name("");
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let mut file = NamedTempFile::new_in(&folder)?;
        file.write_all(contents)?;
        file.persist(path)?.sync_all()?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
