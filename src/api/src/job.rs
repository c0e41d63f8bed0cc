//! A job: its steps, its start condition, and the terms on which it runs.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::encoding::{encode, is_default};
use crate::keyword::keywords;
use crate::{Deadline, Name, Notify, Refusal, Span, Start, Step, check_lost_after, limits};

keywords!(#[derive(Default)] "UPPERCASE" Class { A, B, #[default] C });
keywords!("lowercase" Overlap { Skip, Queue, Allow });
keywords!(#[derive(Default)] "lowercase" CatchUp { #[default] Once, All, None });

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct Job {
    pub name: Name,
    /// What it is for
    #[cfg_attr(feature = "clap", arg(long, value_name = "TEXT"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Leave it SCHEDULED, until `job release`
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub unreleased: bool,
    /// A, B or C. Runs of class A start first
    #[cfg_attr(feature = "clap", arg(long, default_value_t))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub class: Class,
    /// Run only on this node
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Name>,
    /// Run only on these nodes
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Name>,
    /// When it is due while it still runs: skip, queue or allow [default: skip if timed, else queue]
    #[cfg_attr(feature = "clap", arg(long, value_name = "POLICY"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overlap: Option<Overlap>,
    /// After an outage or a suspension, run the missed times: once, all or none
    #[cfg_attr(feature = "clap", arg(long, default_value_t, value_name = "POLICY"))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub catch_up: CatchUp,
    /// Cancel a run that has not started by this time, or this long after it was due
    #[cfg_attr(feature = "clap", arg(long, value_name = "TIME|DURATION"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_after: Option<Deadline>,
    /// How often a failed run goes on again from the failed step
    #[cfg_attr(feature = "clap", arg(long, default_value_t, value_name = "N"))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    /// The pause before each retry [default: 1m]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<Span>,
    /// How long one attempt may take
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Span>,
    /// Never run at the same time as another job with this lock. May be repeated
    #[cfg_attr(feature = "clap", arg(long = "lock", value_name = "NAME"))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub locks: Vec<Name>,
    /// If its node is lost, start the interrupted step again elsewhere
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub restartable: bool,
    /// How long its node may be out of contact before the run is ended [default: 5m]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_after: Option<Span>,
    /// How long one predecessor's run counts while the others are awaited [default: 12h]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub join_within: Option<Span>,
    /// A run that has not started this long after it was due is late [default: 5m]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub late_after: Option<Span>,
    /// A run that takes longer than this is overdue. It goes on
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warn_after: Option<Span>,
    /// Tell this destination when a run fails, is late or is overdue. May be repeated
    #[cfg_attr(feature = "clap", arg(long, value_name = "DEST[:ADDRESS,…]"))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub notify: Vec<Notify>,
    #[cfg_attr(feature = "clap", command(flatten, next_help_heading = "Start condition"))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub start: Start,
    #[serde(default, rename = "step")]
    #[cfg_attr(feature = "clap", arg(skip))]
    pub steps: Vec<Step>,
}

impl Job {
    /// With no start condition, and every setting at its default.
    pub fn new(name: Name, steps: Vec<Step>) -> Self {
        let (description, unreleased, class, node, group, overlap, catch_up, not_after) = Default::default();
        let (retries, pause, timeout, locks, restartable, lost_after, join_within, start) = Default::default();
        let (late_after, warn_after, notify) = Default::default();
        Self {
            name,
            description,
            unreleased,
            class,
            node,
            group,
            overlap,
            catch_up,
            not_after,
            retries,
            pause,
            timeout,
            locks,
            restartable,
            lost_after,
            join_within,
            late_after,
            warn_after,
            notify,
            start,
            steps,
        }
    }

    /// The built-in job, as each client starts with it.
    pub fn cleanup() -> Self {
        Self {
            description: Some("Removes the runs and events that are older than the client's run-retention".to_owned()),
            start: Start { cron: Some("17 3 * * *".to_owned()), ..Start::default() },
            restartable: true,
            ..Self::new(Name::CLEANUP, vec![Step { function: Some(Name::CLEANUP), ..Step::default() }])
        }
    }

    pub fn overlap(&self) -> Overlap {
        self.overlap.unwrap_or(if self.start.is_timed() { Overlap::Skip } else { Overlap::Queue })
    }

    pub fn pause(&self) -> Span {
        self.pause.unwrap_or(Span::minutes(1))
    }

    pub fn lost_after(&self) -> Span {
        self.lost_after.unwrap_or(Span::minutes(5))
    }

    pub fn join_within(&self) -> Span {
        self.join_within.unwrap_or(Span::minutes(12 * 60))
    }

    pub fn late_after(&self) -> Span {
        self.late_after.unwrap_or(Span::minutes(5))
    }

    /// Its notifications, and its steps' mails.
    pub fn recipients(&self) -> impl Iterator<Item = &Notify> {
        self.notify.iter().chain(self.steps.iter().flat_map(|step| &step.mail))
    }

    pub fn check(&self) -> Result<(), Refusal> {
        limits::NOTIFIED.check(self.notify.len())?;
        self.recipients().try_for_each(Notify::check)?;
        limits::STEPS.check(self.steps.len())?;
        limits::RETRIES.check(self.retries as usize)?;
        limits::LOCKS.check(self.locks.len())?;
        limits::REASON_BYTES.check(self.description.as_ref().map_or(0, String::len))?;
        limits::JOB_BYTES.check(encode(self).len())?;
        check_lost_after(self.lost_after())?;
        self.start.check()?;
        let names: Vec<_> = self.steps.iter().flat_map(|step| &step.name).collect();
        Refusal::first_of([
            (self.steps.is_empty(), "a job needs at least one step"),
            (names.iter().collect::<BTreeSet<_>>().len() < names.len(), "two steps have the same name"),
            (self.node.is_some() && self.group.is_some(), "give a node or a group, not both"),
            ([self.timeout, self.join_within].contains(&Some(Span(0))), "timeout and join-within must be more than 0s"),
            (
                self.start.is_recurring() && matches!(self.not_after, Some(Deadline::At(_))),
                "for a job that recurs, not-after is a duration; to end the series, give an end date",
            ),
        ])?;
        (1..)
            .zip(&self.steps)
            .try_for_each(|(number, step)| step.check().map_err(|problem| problem.about(format_args!("step {number}"))))
    }
}
