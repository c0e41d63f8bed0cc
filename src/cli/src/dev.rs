//! `quorun dev`: a cluster on loopback, with no set-up. One node runs in this process, more in processes of their own.

use std::net::TcpListener;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail};
use futures::future;
use quorun_api::{Refusal, quoted};
use quorun_node::config::Config;
use quorun_node::setup;
use quorun_sdk::{Connection, Profile, stop_signal};
use tokio::process::Command;
use tokio::sync::oneshot;

use crate::output::{self, count};
use crate::{cluster, serve};

const FIRST_PORT: u16 = 7400;
const START_WITHIN: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Dev {
    /// Where the cluster keeps its data from one start to the next
    #[arg(long, default_value = ".quorun")]
    dir: PathBuf,
    /// How many nodes a new cluster gets [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=9))]
    nodes: Option<u8>,
}

impl Dev {
    pub async fn run(self, output: output::Output) -> Result<()> {
        let stopped = stop_signal()?;
        let (is_new, files) = (!setup::profile_file(&self.dir).exists(), self.node_files()?);
        let (ready, is_ready) = oneshot::channel();
        let mut published = None;
        let result = tokio::select! {
            Err(error) = run_nodes(&files, is_new, ready) => Err(error),
            Err(error) = self.announce(output, is_ready, &mut published) => Err(error),
            () = stopped => Ok(()),
        };
        // Another `quorun dev` may have taken the place since.
        if let Some((file, profile)) = published
            && fs::read(&file).is_ok_and(|found| found == profile)
        {
            fs::remove_file(file).ok();
        }
        serve::end(result)
    }

    fn node_files(&self) -> Result<Vec<PathBuf>> {
        if !setup::profile_file(&self.dir).exists() {
            let is_free = |port: u16| TcpListener::bind(("127.0.0.1", port)).is_ok();
            let ports = (FIRST_PORT..FIRST_PORT + 1000).step_by(2).filter(|port| is_free(*port) && is_free(port + 1));
            let node = |(number, port)| Ok(format!("n{number}=127.0.0.1:{port}").parse()?);
            let nodes = (1..=self.nodes.unwrap_or(1)).zip(ports).map(node).collect::<Result<Vec<_>>>()?;
            setup::init(&self.dir, Config { nodes, ..Config::default() })?;
        }
        let nodes = Config::read(Some(&setup::node_file(&self.dir, "n1")))?.nodes;
        if self.nodes.is_some_and(|wanted| usize::from(wanted) != nodes.len()) {
            let found = format!("{} holds a cluster of {}", self.dir.display(), count(nodes.len() as u64, "node"));
            bail!(Refusal::conflict(found).hint("leave out --nodes, or choose another --dir"));
        }
        Ok(nodes.iter().map(|node| setup::node_file(&self.dir, &node.name)).collect())
    }

    /// Once the cluster is up, makes its profile the default one, and says what to do next.
    async fn announce(
        &self,
        output: output::Output,
        ready: oneshot::Receiver<()>,
        published: &mut Option<(PathBuf, Vec<u8>)>,
    ) -> Result<()> {
        let Ok(()) = ready.await else { return Ok(()) };
        let own = std::path::absolute(setup::profile_file(&self.dir))?;
        let profile = Profile::read(&own)?;
        let quorun = Connection::lazy(profile.clone())?;
        let status = cluster::await_healthy(&quorun, START_WITHIN).await?;
        let link = crate::console::Console::default().link(&quorun, &profile).await?;
        if let Some(file) = Profile::dev_file() {
            let profile = fs::read(&own)?;
            match setup::write_private(&file, &profile) {
                Ok(()) => *published = Some((file, profile)),
                Err(error) => output::note(format!("warning: {error:#}, so commands need --profile")),
            }
        }
        let text = format!(
            "quorun is ready, with {} at {}\n  profile  {}\n  console  {link}\nIn another terminal, try: quorun job submit --wait -- uname -a",
            count(status.nodes.len() as u64, "node"),
            output::joined(status.nodes.iter().map(|node| &node.address), ", "),
            quoted(own.display()),
        );
        output.say(&serde_json::json!({ "profile": own, "console": link }), text)
    }
}

async fn run_nodes(files: &[PathBuf], is_new: bool, ready: oneshot::Sender<()>) -> Result<()> {
    if let [only] = files {
        let config = Config { is_new, ..Config::read(Some(only))? };
        return serve::run_node(config, "warn", || _ = ready.send(()), future::pending()).await;
    }
    // Users may kill one of these, to watch the others carry on.
    let run = async |file: &PathBuf| {
        let mut command = Command::new(env::current_exe()?);
        command.args(["serve", "--end-with-parent", "--config"]).arg(file);
        command.env("QUORUN_LOG", env::var("QUORUN_LOG").unwrap_or("warn,openraft=off,tarpc=off".to_owned()));
        let status = command.status().await.context("cannot start a node")?;
        anyhow::ensure!(status.code().is_none_or(|code| code == 0), "the node of {} failed", file.display());
        if !status.success() {
            output::note(format!(
                "a node ended ({status}); to start it again: quorun serve --config {}",
                quoted(file.display())
            ));
        }
        Ok(())
    };
    ready.send(()).ok();
    future::try_join_all(files.iter().map(run)).await?;
    Err(anyhow!("all nodes have ended"))
}
