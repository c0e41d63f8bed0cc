//! Runs a job's program.

use quorun_api::Failure;
use quorun_machine::{Exit, Program};

use super::{Site, Standings, output};
use crate::process::{Child, Launch};

/// Returns once all its output is in the log.
pub async fn run(site: &Site, program: Program, standing: Standings) -> Exit {
    let Program { fence, lost_after, client, run, job, due, argv } = program;
    let variables = [
        ("QUORUN_NODE", site.cluster.name.to_string()),
        ("QUORUN_CLIENT", client.to_string()),
        ("QUORUN_JOB", job),
        ("QUORUN_RUN", run.to_string()),
        ("QUORUN_DUE", due.to_string()),
    ];
    let Child { stdin, stdout, stderr, ended } =
        match site.warden.spawn(Launch::new(fence, argv, variables, lost_after)).await {
            Ok(child) => child,
            Err(error) => return Exit::Failed(format!("the node cannot start the program: {error}")),
        };
    drop(stdin);
    let exit = tokio::select! {
        (exit, ()) = async { tokio::join!(ended, output::keep(site, fence, run, stdout, stderr)) } => exit.ok().flatten(),
        never = site.obey(fence, standing) => match never {},
    };
    exit.unwrap_or_else(|| Exit::Failed(Failure::lease_lapsed(lost_after).text))
}
