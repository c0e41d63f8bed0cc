//! `job check`: what would keep a job from running.

use std::collections::BTreeMap;
use std::iter;

use itertools::Itertools;
use quorun_api::{Class, Finding, Mode, Name, Refusal, Step};
use serde::{Deserialize, Serialize};

use super::{catalog, launches, listing};
use crate::cluster::nodes;
use crate::state::{ClientId, State};
use crate::work::placement;

#[derive(Debug)]
pub struct Checklist {
    pub findings: Vec<Finding>,
    /// What only these nodes can find out.
    pub trials: BTreeMap<Name, Vec<Trial>>,
}

/// An external step that a node should be able to start.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Trial {
    pub label: String,
    pub step: Step,
    pub argv: Vec<String>,
}

impl Trial {
    pub fn program(&self) -> &str {
        self.argv.first().map_or("", String::as_str)
    }
}

pub fn checklist(state: &State, client: ClientId, name: &Name) -> Result<Checklist, Refusal> {
    let entry = catalog::get(state, client, name)?;
    let (job, info) = (entry.job.clone(), listing::job_info(state, entry));
    let (mut findings, mut trials) = (Vec::new(), BTreeMap::<Name, Vec<Trial>>::new());
    let mut find = |ok, text| findings.push(Finding { ok, text });

    find(info.released, format!("the job is {}released", if info.released { "" } else { "not " }));
    if super::is_suspended(state, client) {
        find(false, "the client's jobs are suspended".to_owned());
    }
    match (info.next, job.start.is_timed() && info.released) {
        (Some(next), _) => find(true, format!("it starts {}, in {}; next at {next}", info.start, info.tz)),
        (None, true) => find(false, format!("it starts {}, and no further time is known", info.start)),
        (None, false) => find(true, format!("it starts {}", info.start)),
    }
    info.warning.into_iter().for_each(|warning| find(false, warning));
    for (predecessor, _) in job.start.predecessors() {
        match catalog::get(state, client, predecessor) {
            Ok(entry) if entry.state.released => {}
            Ok(_) => find(false, format!("its predecessor {predecessor} is not released")),
            Err(missing) => find(false, missing.message),
        }
    }

    let group = job.group.as_ref().and_then(|name| state.groups.get(name));
    let has_room = |node: &&nodes::Node| {
        node.usage(state, Mode::Background).total > if job.class == Class::A { 0 } else { node.reserved(state) }
    };
    let living = placement::living(state, job.node.as_ref(), group).into_iter().flatten();
    let eligible: Vec<_> = living.filter(has_room).map(|node| node.renewal.node.clone()).collect();
    match eligible.is_empty() {
        true => find(
            false,
            format!("no living node that it may run on has a background work process for class {}", job.class),
        ),
        false => find(true, format!("it can run on {}", eligible.iter().join(", "))),
    }

    let owner = crate::access::Rights::of(state, crate::operations::Actor { client, user: &info.owner });
    for (number, step) in (1..).zip(&job.steps) {
        owner.runs(&job, step).err().into_iter().for_each(|denied| find(false, format!("step {number}: {denied}")));
        let printing = step.print.clone().map(|command| {
            (format!("the printing of step {number}"), Step { command: Some(command), ..Step::default() })
        });
        for (label, step) in iter::once((format!("step {number}"), step.clone())).chain(printing) {
            if let Some(function) = &step.function {
                let served =
                    *function == Name::CLEANUP || placement::is_served(state, client, std::slice::from_ref(function));
                find(
                    served,
                    format!(
                        "{label}: {} serves function {function}",
                        if served { "a handler or a worker" } else { "nothing" }
                    ),
                );
                continue;
            }
            for node in step.host.as_ref().map_or(&eligible[..], std::slice::from_ref) {
                match launches::argv(state, client, &step, node) {
                    Ok(argv) => trials.entry(node.clone()).or_default().push(Trial {
                        label: label.clone(),
                        step: step.clone(),
                        argv,
                    }),
                    Err(problem) => find(false, format!("{label}, on {node}: {problem}")),
                }
            }
        }
    }
    Ok(Checklist { findings, trials })
}
