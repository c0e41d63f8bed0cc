//! The files of a new cluster, and of a node that joins one.

use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use quorun_sdk::Profile;
use quorun_sdk::secrets::{digest, new_secret};
use tempfile::NamedTempFile;

use crate::certificates;
use crate::config::{Config, Member};

/// The file of node `name` in a folder that [`init`] wrote.
pub fn node_file(folder: &Path, name: &str) -> PathBuf {
    folder.join(name).join("quorun.toml")
}

pub fn profile_file(folder: &Path) -> PathBuf {
    folder.join("admin.toml")
}

/// Writes a configuration like `common` for each of its nodes, with new secrets, and the administrator's profile.
pub fn init(folder: &Path, common: Config) -> Result<()> {
    let token = new_secret()?;
    let common = Config { peer_secret: new_secret()?, admin_token_sha256: Some(digest(&token)), ..common };
    let common = Config { cluster: Some(common.cluster().parse()?), ..common };
    let mut files = common
        .nodes
        .iter()
        .map(|node| file_of(folder, Config { name: node.name.clone(), ..common.clone() }))
        .collect::<Result<Vec<_>>>()?;
    files.push((profile_file(folder), toml::to_string(&profile(&common, token)?)?));
    write_new(&files)
}

/// The configuration of a further node, which takes the secrets and the sizes from that of a member.
pub fn joining(folder: &Path, like: Config, members: Vec<Member>, new: Member) -> Result<(PathBuf, String)> {
    // A node whose list has only itself would begin a cluster of its own.
    ensure!(members.iter().any(|node| node.name != new.name), "the cluster has no other node than {}", new.name);
    let Config { listen, http_listen, data, peer_secret_file, tls_certificate_file, tls_key_file, .. } =
        Config::default();
    let (name, nodes) =
        (new.name.clone(), members.into_iter().filter(|node| node.name != new.name).chain([new.clone()]).collect());
    let tls_ca_file = like.tls_ca_file.as_ref().map(std::path::absolute).transpose()?;
    file_of(
        folder,
        Config {
            name,
            nodes,
            listen,
            http_listen,
            data,
            peer_secret_file,
            tls_certificate_file,
            tls_key_file,
            tls_ca_file,
            ..like
        },
    )
}

/// Asks the node of this configuration, on this host, for `/healthz` or `/readyz`.
pub async fn ask_health(config: &Config, path: &str) -> Result<String> {
    let (tls, listen) = (certificates::trusted(config)?, config.http_listen()?);
    let address = tokio::net::lookup_host(&listen).await?.next().context("the node's address")?;
    let mut http =
        reqwest::Client::builder().no_proxy().timeout(std::time::Duration::from_secs(5)).resolve(tls.name(), address);
    for authority in reqwest::Certificate::from_pem_bundle(tls.ca.as_bytes())? {
        http = http.add_root_certificate(authority);
    }
    let reply = http.build()?.get(format!("https://{}:{}{path}", tls.name(), address.port())).send().await;
    let reply = reply.with_context(|| format!("the node does not answer at {listen}"))?;
    let (is_well, text) = (reply.status().is_success(), reply.text().await?.trim().to_owned());
    ensure!(is_well, text);
    Ok(text)
}

pub fn profile(config: &Config, token: String) -> Result<Profile> {
    let addresses = config.nodes.iter().map(|node| node.address.clone()).collect();
    Ok(Profile { addresses, token, client: None, tls: Some(certificates::trusted(config)?) })
}

fn file_of(folder: &Path, config: Config) -> Result<(PathBuf, String)> {
    let name = &config.name;
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)) && !name.starts_with('.');
    ensure!(is_plain, "node {name} gets a folder, so its name may hold only letters, digits, -, _ and inner dots");
    config.check()?;
    Ok((node_file(folder, name), toml::to_string(&config)?))
}

/// Writes none if one exists.
pub fn write_new(files: &[(PathBuf, String)]) -> Result<()> {
    if let Some((path, _)) = files.iter().find(|(path, _)| path.exists()) {
        bail!("{} already exists, and its secrets would be lost; choose another place", path.display());
    }
    files.iter().try_for_each(|(path, text)| write_private(path, text.as_bytes()))
}

/// Writes a file that only its owner can read, whole or not at all.
pub fn write_private(path: &Path, contents: &[u8]) -> Result<()> {
    let mut file = PrivateFile::create(path)?;
    file.file.write_all(contents).with_context(|| format!("cannot write {}", path.display()))?;
    file.keep()
}

/// A file that only its owner can read. It gets its name once it is whole.
pub struct PrivateFile {
    pub file: NamedTempFile,
    path: PathBuf,
}

impl PrivateFile {
    pub fn create(path: &Path) -> Result<Self> {
        let create = || {
            let path = std::path::absolute(path)?;
            DirBuilder::new().recursive(true).mode(0o700).create(path.with_file_name(""))?;
            std::io::Result::Ok(Self { file: NamedTempFile::new_in(path.with_file_name(""))?, path })
        };
        create().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn keep(self) -> Result<()> {
        let keep = || {
            self.file.as_file().sync_all()?;
            self.file.persist(&self.path)?;
            File::open(self.path.with_file_name(""))?.sync_all()
        };
        keep().with_context(|| format!("cannot write {}", self.path.display()))
    }
}
