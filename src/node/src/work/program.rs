//! Runs a job's external step.

use std::process::Stdio;

use quorun_api::encoding::decode;
use quorun_api::{Caller, LogPage, Name, Query, ReadLog, Refusal};
use quorun_machine::{Exit, Program};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;

use super::output::Keeper;
use super::{Site, Standings};
use crate::process::{Child, Launch};

/// Returns once all its output is in the log.
pub async fn run(site: &Site, program: Program, standing: Standings) -> Exit {
    let Program { fence, lost_after, client, run, step, argv, input } = program;
    let own = [
        ("QUORUN_NODE", site.cluster.name.to_string()),
        ("QUORUN_CLIENT", client.to_string()),
        ("QUORUN_FENCE", fence.to_string()),
    ];
    let launch = Launch::new(fence, argv, own.into_iter().chain(run.variables()), lost_after);
    let launch = match launch.for_step(&step, &site.config) {
        Ok(launch) if step.asynchronous => return start_only(site, &launch),
        Ok(launch) => launch,
        Err(problem) => return Exit::Failed(problem),
    };
    let Child { stdin, stdout, stderr, ended } = match site.warden.spawn(launch).await {
        Ok(child) => child,
        Err(error) => return Exit::Failed(format!("the node cannot start the program: {error}")),
    };
    let keeper = Keeper { site, fence, run: run.id, discard: &step.discard };
    let (exit, fed) = tokio::select! {
        (exit, fed, ()) = async { tokio::join!(ended, feed(site, client, input, stdin), keeper.keep(stdout, stderr)) } => (exit, fed),
        never = site.obey(fence, standing) => match never {},
    };
    fed.map_or_else(
        |problem| Exit::Failed(format!("cannot read the spool: {problem}")),
        |()| exit.unwrap_or(Exit::Lost),
    )
}

/// It is not the warden's, so it outlives the run and the node.
fn start_only(site: &Site, launch: &Launch) -> Exit {
    if crate::lease::uptime() >= site.leases.current().start.saturating_add(launch.lost_after) {
        return Exit::Lost;
    }
    let mut command = tokio::process::Command::from(launch.command());
    match command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn() {
        Ok(mut child) => {
            let pid = child.id().unwrap_or_default();
            tokio::spawn(async move { child.wait().await });
            Exit::Started(pid)
        }
        Err(error) => Exit::Failed(launch.failure(&error)),
    }
}

/// Gives a print command its spool, which it need not read to the end.
async fn feed(site: &Site, client: Name, mut input: Option<ReadLog>, mut stdin: pipe::Sender) -> Result<(), Refusal> {
    while let Some(read) = input.take() {
        let (caller, query) =
            (Caller { client: client.clone(), user: Name::ADMIN, to: None }, Query::ReadLog(read.clone()));
        let page: LogPage = decode(&site.cluster.replica.scan(move |machine| machine.query(&caller, query)).await?)?;
        for entry in page.entries {
            if stdin.write_all(&entry.text).await.is_err() {
                return Ok(());
            }
        }
        input = page.next.map(|from| ReadLog { from, ..read });
    }
    Ok(())
}
