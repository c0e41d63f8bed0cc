//! The checks that the machine cannot make, since they need time-zone rules, a node's own files or the network.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::future;
use quorun_api::encoding::{decode, encode};
use quorun_api::{Caller, Change, Definition, Finding, Name, Query, Refusal, ShowJob, Target, Time, gist, limits};
use quorun_machine::{Checklist, Trial};
use quorun_replica::Host;

use crate::config::Config;
use crate::process;
use crate::replicated::Replicated;
use crate::work::{endpoint, mail, remote};

const ANSWER_WITHIN: Duration = Duration::from_secs(2);

/// Refuses definitions with a wrong schedule, zone or mail address.
pub async fn schedules(change: Change) -> Result<Change, Refusal> {
    let Change::Apply(apply) = change else { return Ok(change) };
    limits::DEFINITIONS.check(apply.set.len())?;
    let check = move || {
        let mistakes = apply.set.iter().filter_map(|it| Some((it.key(), definition(it).err()?)));
        Refusal::of_mistakes(mistakes).map(|()| Change::Apply(apply))
    };
    tokio::task::spawn_blocking(check).await.map_err(|error| Refusal::unavailable(error.to_string()))?
}

fn definition(definition: &Definition) -> Result<(), Refusal> {
    match definition {
        Definition::Settings(_) | Definition::Timetable(_) => quorun_schedule::check(definition, Time::now()),
        Definition::Job(job) => {
            quorun_schedule::check(definition, Time::now())?;
            job.recipients()
                .flat_map(|recipient| &recipient.addresses)
                .try_for_each(|address| mail::mailbox(address).map(drop))
        }
        Definition::Destination(destination) if let Target::Smtp(mailer) = &destination.target => {
            mail::mailbox(&mailer.from).map(drop)
        }
        _ => Ok(()),
    }
}

pub async fn job(cluster: &Replicated, caller: Caller, name: Name) -> Result<Vec<Finding>, Refusal> {
    // That waits until the job's next time is known.
    crate::operations::query(cluster, caller.clone(), Query::ShowJob(ShowJob { name: name.clone() }), ANSWER_WITHIN)
        .await?;
    let Checklist { mut findings, trials } =
        cluster.replica.scan(move |machine| machine.checklist(&caller, &name)).await?;
    let ask = async |(node, trials): (Name, Vec<Trial>)| {
        let answer =
            cluster.replica.ask(&node, encode(&trials), ANSWER_WITHIN).await.map_err(|error| error.to_string());
        let problems = answer.and_then(|answer| decode::<Vec<Option<String>>>(&answer).map_err(|error| error.message));
        let problems =
            problems.unwrap_or_else(|error| vec![Some(format!("the node did not answer: {error}")); trials.len()]);
        let finding = |(trial, problem): (Trial, Option<String>)| {
            let fine = format!("{} can be started", gist(trial.program()));
            Finding { ok: problem.is_none(), text: format!("{}, on {node}: {}", trial.label, problem.unwrap_or(fine)) }
        };
        trials.into_iter().zip(problems).map(finding).collect::<Vec<_>>()
    };
    findings.extend(future::join_all(trials.into_iter().map(ask)).await.into_iter().flatten());
    Ok(findings)
}

pub async fn destination(cluster: &Replicated, caller: Caller, name: Name) -> Result<Vec<Finding>, Refusal> {
    cluster.catch_up().await?;
    let trials = match cluster.replica.peek(|machine| machine.destination(&caller.client, &name)).await?.target {
        Target::Cluster(remote) => remote::test(remote).await,
        Target::Http(endpoint) => vec![endpoint::test(&endpoint).await],
        Target::Smtp(mailer) => vec![mail::test(&mailer).await],
        Target::Command(_) => Vec::new(),
    };
    let finding = |trial: Result<String, String>| Finding {
        ok: trial.is_ok(),
        text: format!("from {}: {}", cluster.name, trial.unwrap_or_else(|text| text)),
    };
    Ok(trials.into_iter().map(finding).collect())
}

/// Answers other nodes' trials.
pub fn host(config: &Config) -> Host {
    let config = config.clone();
    Arc::new(move |question| {
        let trials: Vec<Trial> = decode(&question).map_err(|error| error.message)?;
        Ok(encode(&trials.iter().map(|trial| attempt(trial, &config).err()).collect::<Vec<_>>()))
    })
}

fn attempt(trial @ Trial { step, .. }: &Trial, config: &Config) -> Result<(), String> {
    let launch = process::Launch::new(0, Vec::new(), [], Default::default()).for_step(step, config)?;
    let folder = Path::new(launch.folder.as_deref().unwrap_or("."));
    if !folder.is_dir() {
        return Err(format!("there is no folder {}", folder.display()));
    }
    let program = trial.program();
    let search = step.env.get("PATH").map(Into::into).or(std::env::var_os("PATH")).filter(|_| !program.contains('/'));
    let is_program =
        |path: PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    let found =
        std::env::split_paths(&search.unwrap_or_default()).any(|within| is_program(folder.join(within).join(program)));
    if found { Ok(()) } else { Err(format!("{} is not an executable file", gist(program))) }
}
