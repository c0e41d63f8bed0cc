//! `quorun init` and `quorun serve`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::Result;
use quorun_api::{Name, Refusal, quoted};
use quorun_node::config::{self, Config};
use quorun_sdk::stop_signal;
use serde_json::json;
use tracing_subscriber::EnvFilter;

use crate::output::{self, Output};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  quorun init shop --node a=127.0.0.1:7400 --node b=127.0.0.1:7410 --node c=127.0.0.1:7420"
)]
pub struct Init {
    /// Gets NAME/quorun.toml for each node, and the profile admin.toml
    dir: PathBuf,
    /// A node and its address. It serves HTTP on the next port
    #[arg(long = "node", required = true, value_name = "NAME=HOST:PORT", value_parser = node)]
    nodes: Vec<(Name, String)>,
    /// Each node's work processes for units
    #[arg(long, value_name = "N", default_value_t = config::DIALOG)]
    dialog: u32,
    /// Each node's work processes for jobs
    #[arg(long, value_name = "N", default_value_t = config::BACKGROUND)]
    background: u32,
}

fn node(text: &str) -> Result<(Name, String), Refusal> {
    let (name, address) = text.split_once('=').ok_or_else(|| Refusal::invalid("it must be NAME=HOST:PORT"))?;
    quorun_sdk::split_address(address)?;
    Ok((name.parse()?, address.to_owned()))
}

impl Init {
    pub fn run(self, output: Output) -> Result<()> {
        config::init(&self.dir, &self.nodes, self.dialog, self.background)?;
        if self
            .nodes
            .iter()
            .any(|(_, address)| !["127.", "localhost:", "[::1]"].iter().any(|host| address.starts_with(host)))
        {
            output::note(
                "warning: traffic is not encrypted, tokens included, so keep these addresses on a trusted network",
            );
        }
        let (profile, files) =
            (config::profile_file(&self.dir), self.nodes.iter().map(|(name, _)| config::node_file(&self.dir, name)));
        let starts = files.clone().map(|file| format!("  quorun serve --config {}\n", quoted(file.display())));
        let text = format!(
            "Start each node:\n{}Then:\n  export QUORUN_PROFILE={}\n  quorun cluster status --wait 30s",
            starts.collect::<String>(),
            quoted(std::path::absolute(&profile)?.display())
        );
        output.say(&json!({ "profile": profile, "configs": files.collect::<Vec<_>>() }), text)
    }
}

#[derive(clap::Args)]
pub struct Serve {
    /// As `quorun init` wrote it. The node's data is kept beside it
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// For the nodes that `quorun dev` starts.
    #[arg(long, hide = true)]
    end_with_parent: bool,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        if self.end_with_parent {
            rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        }
        let stopped = stop_signal()?;
        end(tokio::select! {
            error = run_node(&self.config, "info", || ()) => Err(error),
            () = stopped => Ok(()),
        })
    }
}

/// Runs a node in this process, which must then end through [`end`].
pub async fn run_node(file: &Path, level: &str, ready: impl FnOnce()) -> anyhow::Error {
    // openraft reports each failed call to a node that is down, and tarpc each request.
    let filter = std::env::var("QUORUN_LOG").unwrap_or_else(|_| format!("{level},openraft=off,tarpc=off"));
    let logs = tracing_subscriber::fmt().with_env_filter(EnvFilter::new(filter)).with_writer(io::stderr);
    logs.with_ansi(io::stderr().is_terminal()).with_target(false).init();

    // A node that has lost one of its tasks must not go on as if it were whole.
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print(panic);
        quorun_node::exit(1)
    }));
    let Err(error) = async { quorun_node::serve(Config::read(file)?, ready).await }.await;
    error
}

pub fn end(result: Result<()>) -> ! {
    quorun_node::exit(result.map_or_else(|error| crate::report(&error), |()| 0).into())
}
