//! Tells a job's destinations about its runs, and mails spool. Each is a unit with no queue, so it is retried, and one
//! that fails holds up no other.

use itertools::Itertools;
use quorun_api::{
    Call, Fence, Job, Mail, Name, Notification, Notify, Occasion, Payload, Refusal, RunId, RunInfo, RunStatus, Span,
    Target, Unit, quoted,
};

use super::runs::{self, Run};
use super::{JobTimer, listing, log};
use crate::cluster::clients;
use crate::operations::Actor;
use crate::outbound::sides;
use crate::queues::sending;
use crate::state::{ClientId, State};

/// A spool in more pieces is not attached.
const MOST_ENTRIES: u64 = 20_000;

fn wants(job: &Job, occasion: Occasion) -> impl Iterator<Item = &Notify> {
    job.notify.iter().filter(move |notify| notify.on.is_empty() || notify.on.contains(&occasion))
}

/// The caller saves the run.
pub fn tell(state: &mut State, run: &mut Run, occasion: Occasion, what: &str) {
    let job = run.job.map(|_| runs::job_of(state, run));
    for notify in job.iter().flat_map(|job| wants(job, occasion)) {
        let (RunInfo { id, job, due, .. }, client) = (&run.info, client_name(state, run));
        let text = format!("Run {id} of job {job} {what}");
        let call = if notify.addresses.is_empty() {
            let notification = Notification { occasion, client, text, run: listing::summary(state, run.clone()) };
            Payload::json(&notification).map(|payload| Call { function: Name::NOTIFICATION, payload })
        } else {
            let due = due.map(|due| format!("It was due at {due}.\n")).unwrap_or_default();
            let subject = format!(
                "{job} {}",
                if occasion == Occasion::Failure { "has failed".to_owned() } else { format!("is {occasion}") }
            );
            mail(notify, subject, format!("{text}\n\n{due}For more: {}\n", command(&client, "why", *id)))
        };
        send(state, run, notify, call.into_iter().collect());
    }
}

/// The run has become READY. In a chain it is not to blame for the time that its predecessors took.
pub fn watch_start(state: &mut State, run: &mut Run, job: &Job) {
    if run.info.attempts > 0 || wants(job, Occasion::Late).next().is_none() {
        return;
    }
    let behind =
        run.info.due.filter(|_| job.start.is_timed()).map(|due| state.clock().wall.since(due)).unwrap_or_default();
    match job.late_after().0.checked_sub(behind.0) {
        Some(left) => JobTimer::Late(run.info.id).after(state, run.client, Span(left)),
        None => tell(state, run, Occasion::Late, &format!("is late: it came due {} ago", behind.rounded())),
    }
}

pub fn late(state: &mut State, client: ClientId, id: RunId) {
    let Some(mut run) =
        state.runs.get(client, &id).filter(|run| run.info.status == RunStatus::Ready && run.info.attempts == 0)
    else {
        return;
    };
    let reason = super::why::waiting(state, &run).unwrap_or_default().0;
    tell(state, &mut run, Occasion::Late, &format!("has not started in time: {reason}"));
    runs::save(state, run);
}

pub fn overdue(state: &mut State, client: ClientId, id: RunId, fence: Fence) {
    let Some(mut run) = super::steps::in_attempt(state, client, id, fence) else { return };
    let what = format!("has been running for over {}", runs::job_of(state, &run).warn_after.unwrap_or_default());
    log::say(state, &mut run, format!("the run {what}"));
    clients::update(state, client, |client| client.totals.runs_overdue += 1);
    tell(state, &mut run, Occasion::Overdue, &what);
    runs::save(state, run);
}

/// For the step that has just succeeded.
pub fn mail_spool(state: &mut State, run: &mut Run, notify: &Notify) {
    let (id, step, client) = (run.info.id, run.step + 1, client_name(state, run));
    let target = sides::find(state, run.client, &notify.to).ok().and_then(|side| sides::target(state, side));
    let most = if let Some(Target::Smtp(mailer)) = target { mailer.attach_up_to() } else { 0 };
    let spool = log::spool_of_step(state, run, most, MOST_ENTRIES);
    let text = match &spool {
        Some(spool) if spool.is_empty() => {
            return log::say(state, run, "the spool is empty, so it is not mailed".to_owned());
        }
        Some(_) => format!("The spool of step {step} of run {id} is attached.\n"),
        None => format!(
            "The spool of step {step} of run {id} is too large to attach. To get it:\n\n{} --step {step}\n",
            command(&client, "spool", id)
        ),
    };
    let attachment = spool.map(|bytes| {
        let ending = if bytes.starts_with(b"%PDF-") {
            "pdf"
        } else if str::from_utf8(&bytes).is_ok() {
            "txt"
        } else {
            "bin"
        };
        Call { function: Name::lossy(&format!("run-{id}-step-{step}.{ending}")), payload: Payload::Bytes(bytes.into()) }
    });
    let calls = mail(notify, format!("Spool of {}", run.info.job), text).into_iter().chain(attachment).collect();
    send(state, run, notify, calls);
}

fn client_name(state: &State, run: &Run) -> Name {
    state.clients.get(&run.client).map_or(Name::DEFAULT_CLIENT, |client| client.name.clone())
}

fn command(client: &Name, verb: &str, id: RunId) -> String {
    format!("quorun --client {} run {verb} {id}", quoted(client))
}

fn mail(notify: &Notify, subject: String, text: String) -> Result<Call, Refusal> {
    Ok(Call { function: Name::MAIL, payload: Payload::json(&Mail { to: notify.addresses.clone(), subject, text })? })
}

/// The log says what became of it.
fn send(state: &mut State, run: &mut Run, notify: &Notify, calls: Vec<Call>) {
    let checked =
        sending::check(state, run.client, vec![Unit { calls, to: Some(notify.to.clone()), ..Unit::default() }]);
    let message = match checked
        .map(|checked| sending::commit(state, Actor { client: run.client, user: &run.info.user }, checked))
    {
        Ok(sent) => format!("unit {} tells destination {}", sent.iter().map(|sent| &sent.tid).join(""), notify.to),
        Err(problem) => format!("destination {} is not told: {problem}", notify.to),
    };
    log::say(state, run, message);
}
