//! `quorun init` and `quorun serve`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::Result;
use quorun_api::quoted;
use quorun_node::config::{self, Config, Member};
use quorun_node::setup;
use quorun_sdk::stop_signal;
use serde_json::json;
use tracing_subscriber::EnvFilter;

use crate::output::Output;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  quorun init shop --node a=127.0.0.1:7400 --node b=127.0.0.1:7410 --node c=127.0.0.1:7420"
)]
pub struct Init {
    /// Gets NAME/quorun.toml for each node, and the profile admin.toml
    dir: PathBuf,
    /// A node and its address. It serves HTTP on the next port
    #[arg(long = "node", required = true, num_args = 1.., value_name = "NAME=HOST:PORT")]
    nodes: Vec<Member>,
    /// Each node's work processes for units
    #[arg(long, value_name = "N", default_value_t = config::DIALOG)]
    dialog: u32,
    /// Each node's work processes for jobs
    #[arg(long, value_name = "N", default_value_t = config::BACKGROUND)]
    background: u32,
    /// Use TLS on loopback too. On any other address it is always used
    #[arg(long)]
    tls_always: bool,
}

impl Init {
    pub fn run(self, output: Output) -> Result<()> {
        let Self { dir, nodes, dialog, background, tls_always } = self;
        setup::init(&dir, Config { nodes: nodes.clone(), dialog, background, tls_always, ..Config::default() })?;
        let (profile, files) = (setup::profile_file(&dir), nodes.iter().map(|node| setup::node_file(&dir, &node.name)));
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
pub struct Configured {
    /// The node's file, as `quorun init` wrote it. QUORUN_* variables replace what it says, or do without it
    #[arg(long, value_name = "FILE", env = "QUORUN_CONFIG")]
    config: Option<PathBuf>,
}

impl Configured {
    pub fn read(&self) -> Result<Config> {
        Config::read(self.config.as_deref())
    }
}

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    config: Configured,
    /// For the nodes that `quorun dev` starts.
    #[arg(long, hide = true)]
    end_with_parent: bool,
}

impl Serve {
    /// The first signal begins the grace time, and a second ends it.
    pub async fn run(self) -> Result<()> {
        if self.end_with_parent {
            rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        }
        let first = stop_signal()?;
        let stop = async {
            first.await;
            if let Ok(second) = stop_signal() {
                tokio::spawn(async {
                    second.await;
                    end(Ok(()))
                });
            }
        };
        end(run_node(self.config.read()?, "info", || (), stop).await)
    }
}

/// Runs a node in this process, which must then end through [`end`].
pub async fn run_node(config: Config, level: &str, ready: impl FnOnce(), stop: impl Future<Output = ()>) -> Result<()> {
    // openraft reports each failed call to a node that is down, and tarpc each request.
    let filter = std::env::var("QUORUN_LOG").unwrap_or_else(|_| format!("{level},openraft=off,tarpc=off"));
    let logs = tracing_subscriber::fmt().with_env_filter(EnvFilter::new(filter)).with_writer(io::stderr);
    match std::env::var("QUORUN_LOG_FORMAT").unwrap_or_default().to_lowercase().as_str() {
        "json" => logs.with_target(false).json().flatten_event(true).init(),
        "text" | "" => logs.with_target(false).with_ansi(io::stderr().is_terminal()).init(),
        other => anyhow::bail!("QUORUN_LOG_FORMAT is {other:?}, and must be text or json"),
    }

    // A node that has lost one of its tasks must not go on as if it were whole.
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print(panic);
        quorun_node::exit(1)
    }));
    quorun_node::serve(config, ready, stop).await
}

pub fn end(result: Result<()>) -> ! {
    quorun_node::exit(result.map_or_else(|error| crate::report(&error), |()| 0).into())
}
