//! `quorun backup`.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use anyhow::{Context, Result};
use quorun_api::{Refusal, Size};
use quorun_node::Source;
use quorun_node::setup::PrivateFile;
use quorun_sdk::{Connection, backup};
use serde_json::json;

use crate::output::{self, Output};
use crate::serve::{self, Configured};

const FILE: &str = "quorun.backup";

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Copy all that the cluster holds into a folder, while it runs. The copy holds secrets
    Create { dir: PathBuf },
    /// Check that a backup is whole
    Check { dir: PathBuf },
    /// Begin a new cluster from a backup, on one of its nodes, before any has been started
    #[command(
        after_help = "Example:\n  quorun init new --node a=127.0.0.1:7400 --node b=127.0.0.1:7410 --node c=127.0.0.1:7420\n  quorun backup restore monday --config new/a/quorun.toml"
    )]
    Restore {
        dir: PathBuf,
        #[command(flatten)]
        config: Configured,
    },
    /// The same, from the data folder of a stopped node whose cluster has lost its majority for good
    Recover {
        data: PathBuf,
        /// Take a damaged log up to the damage. What was acknowledged after that is lost
        #[arg(long)]
        salvage: bool,
        #[command(flatten)]
        config: Configured,
    },
}

impl Verb {
    pub async fn run(self, connect: impl FnOnce() -> Result<Connection, Refusal>, output: Output) -> Result<()> {
        let parts = |dir: &PathBuf| {
            let file = dir.join(FILE);
            File::open(&file)
                .map(|file| backup::read(BufReader::new(file)))
                .with_context(|| format!("cannot read {}", file.display()))
        };
        let (source, from, config) = match self {
            Self::Create { dir } => {
                let file = dir.join(FILE);
                anyhow::ensure!(!file.exists(), "{} already exists; choose another folder", file.display());
                let (quorun, is_new) = (connect()?, !dir.exists());
                let copy = async {
                    let mut out = PrivateFile::create(&file)?;
                    let bytes = quorun.backup(&mut out.file).await?;
                    out.keep().map(|()| bytes)
                };
                let bytes = output::meanwhile("copying", copy).await;
                if bytes.is_err() && is_new {
                    std::fs::remove_dir(&dir).ok();
                }
                let bytes = bytes?;
                return output.say(
                    &json!({ "file": file, "bytes": bytes }),
                    format!("wrote {}, of {}", file.display(), Size(bytes)),
                );
            }
            Self::Check { dir } => {
                parts(&dir)?.try_for_each(|part| part.map(drop)).with_context(|| dir.display().to_string())?;
                return output.say(&json!({ "file": dir.join(FILE) }), format!("{} is whole", dir.display()));
            }
            Self::Restore { dir, config } => (Source::Backup(Box::new(parts(&dir)?)), dir, config.read()?),
            Self::Recover { data, salvage, config } => {
                (Source::Folder { path: data.clone(), salvage }, data, config.read()?)
            }
        };
        let restored = output::meanwhile("restoring", quorun_node::refound(&config, source))
            .await
            .with_context(|| format!("cannot restore from {}", from.display()));
        let text = format!(
            "Node {} has the data. Start all the nodes. They run nothing until:\n  quorun cluster resume",
            config.name
        );
        serve::end(restored.and_then(|()| output.say(&json!({ "data": config.data }), text)))
    }
}
