//! `quorun send`.

mod file;

use std::collections::BTreeMap;
use std::iter;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use quorun_api::{
    Call, Name, NoSend, Payload, PrepareUnits, QueueName, Receiver, Refusal, SendUnits, Sent, Sequence, Span, Tid,
    Time, Uncovered, Unit, check_transaction, quoted,
};
use quorun_sdk::Connection;
use serde_json::json;

use crate::output::{self, Output, count};

const EXAMPLES: &str = r#"Examples:
  quorun send ship --queue ORDER_17 --data '{"order": 17}'
  quorun send --file orders.jsonl
  quorun send ship --to plant --queue ORDER_17 --target-queue SHIPPING

A file has a unit a line. Only function is required:
  {"function": "ship", "queues": ["ORDER_17"], "data": {"order": 17}, "tid": "ship-17"}"#;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Send {
    #[arg(required_unless_present = "file")]
    function: Option<Name>,
    /// May be repeated. With no queue, the unit runs in no order
    #[arg(long = "queue", value_name = "QUEUE")]
    queues: Vec<QueueName>,
    /// The payload [default: null]
    #[arg(long, value_name = "JSON", allow_hyphen_values = true)]
    data: Option<String>,
    /// Choose the TID, so that sending the unit again changes nothing
    #[arg(long)]
    tid: Option<Tid>,
    /// Do not start it before this time, such as 2027-03-01T22:00:00+01:00
    #[arg(long, value_name = "TIME")]
    not_before: Option<Time>,
    /// Do not start it before this has passed
    #[arg(long, value_name = "DURATION", conflicts_with = "not_before")]
    delay: Option<Span>,
    /// JSON Lines, all checked before any is sent, and sent in order. - is stdin
    #[arg(long, conflicts_with_all = ["function", "queues", "data", "tid", "not_before", "delay", "receivers"])]
    file: Option<PathBuf>,
    /// Send it to this destination. Its queues are then outbound ones
    #[arg(long, value_name = "DEST")]
    to: Option<Name>,
    /// Have the destination's cluster store it in this inbound queue
    #[arg(long, value_name = "QUEUE")]
    target_queue: Option<Name>,
    /// Send it to each of these, with its payload stored once. May be repeated
    #[arg(long = "receiver", value_name = "DEST[=QUEUE]", conflicts_with_all = ["to", "queues"])]
    receivers: Vec<Receiver>,
    /// Keep it in its queue: s until that is activated or restarted, x until it is pulled
    #[arg(long, value_name = "x|s")]
    nosend: Option<NoSend>,
    /// Only take its place, until `unit commit` or `unit abort`. A file is then one transaction
    #[arg(long)]
    prepare: bool,
    /// Whether units that the commit adds go before or after
    #[arg(long, requires = "prepare", value_name = "before|after")]
    sequence: Option<Sequence>,
    /// Show VBERROR if it is still undecided after this [default: 5m]
    #[arg(long, requires = "prepare", value_name = "DURATION")]
    timeout: Option<Span>,
}

impl Send {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        // The options are for each line of a file that does not say.
        let with_options = |unit: Unit| Unit {
            to: unit.to.or(self.to.clone().filter(|_| unit.receivers.is_empty())),
            target_queue: unit.target_queue.or(self.target_queue.clone()),
            nosend: unit.nosend.or(self.nosend),
            ..unit
        };
        let units = match (self.function.clone(), self.file.clone().unwrap_or_default()) {
            (None, file) if !self.prepare => return send_file(quorun, output, &file, with_options).await,
            (None, file) => read_transaction(&file)?,
            (Some(function), _) => vec![Unit {
                calls: vec![Call {
                    function,
                    payload: self.data.clone().map_or(Payload::NULL, |data| Payload::Json(data.into())),
                }],
                queues: self.queues.clone(),
                tid: self.tid.clone(),
                not_before: self.not_before.or(self.delay.map(|delay| Time::now().plus(delay))),
                receivers: self.receivers.clone(),
                ..Unit::default()
            }],
        };
        let units: Vec<_> = units.into_iter().map(with_options).collect();
        let example = units.first().context("the file holds no unit")?.clone();
        let sent = if self.prepare {
            quorun
                .call(PrepareUnits { units, sequence: self.sequence.unwrap_or_default(), timeout: self.timeout })
                .await?
        } else {
            quorun.transaction().unit(example.clone()).commit().await?
        };
        let did = if self.prepare { "is prepared" } else { "is stored" };
        let line = |sent: &Sent| {
            format!("unit {} {}", sent.tid, if sent.duplicate { "was already sent, so nothing changed" } else { did })
        };
        let text = output::joined(sent.iter().map(line), "\n");
        match &sent[..] {
            [only] if self.function.is_some() && self.receivers.is_empty() => output.say(only, text)?,
            all => output.say(&all, text)?,
        }
        sent.first().and_then(|sent| sent.warning).inspect(|warning| warn(*warning, "the unit waits", &example));
        Ok(())
    }
}

/// A file's units, as one transaction.
pub fn read_transaction(path: &Path) -> Result<Vec<Unit>> {
    let (mut checked, mut units) =
        (file::check(path, |unit| unit).with_context(|| path.display().to_string())?, Vec::new());
    while let batch @ [_, ..] = &checked.next_batch()?[..] {
        units.extend(batch.iter().map(|(_, unit)| unit.clone()));
        check_transaction(&units)?;
    }
    Ok(units)
}

fn warn(warning: Uncovered, what: &str, example: &Unit) {
    let next = match (warning, example.queues.first(), example.calls.first()) {
        (Uncovered::NoRegistration, Some(queue), _) => format!("quorun queue register {}", quoted(queue)),
        (.., call) => {
            let function = call.map(|call| quoted(&call.function)).unwrap_or_default();
            format!("start a worker, or: quorun handler set NAME --function {function} -- PROGRAM")
        }
    };
    output::note(format!("warning: {what}, since {warning}\n  try: {next}"));
}

async fn send_file(
    quorun: &Connection,
    output: Output,
    path: &Path,
    with_options: impl Fn(Unit) -> Unit,
) -> Result<()> {
    let name = if path == Path::new("-") { "stdin".into() } else { path.display().to_string() };
    let mut checked = file::check(path, with_options).with_context(|| format!("nothing was sent from {name}"))?;
    let progress = output::progress(checked.units, "sending");
    let (mut new, mut duplicates, mut warnings) = (0, 0, BTreeMap::<Uncovered, (u64, Unit)>::new());

    // One request at a time, which stops at a refusal. So exactly the lines before a refused one have been sent.
    while let batch @ [(first_line, _), ..] = &checked.next_batch()?[..] {
        let request = SendUnits { transactions: batch.iter().map(|(_, unit)| vec![unit.clone()]).collect() };
        let stopped =
            |line: &u64, sent: u64| format!("{name}, line {line}, after {} had been sent", count(sent, "unit"));
        let reply = quorun.call(request).await.with_context(|| stopped(first_line, new + duplicates))?;
        for (Sent { duplicate, warning, .. }, (_, unit)) in
            reply.committed.iter().zip(batch).flat_map(|(sent, line)| sent.iter().zip(iter::repeat(line)))
        {
            *if *duplicate { &mut duplicates } else { &mut new } += 1;
            warning.inspect(|warning| warnings.entry(*warning).or_insert_with(|| (0, unit.clone())).0 += 1);
        }
        if let (Some(refusal), Some((line, _))) = (reply.refused, batch.get(reply.committed.len())) {
            return Err::<(), Refusal>(refusal).context(stopped(line, new + duplicates));
        }
        progress.inc(batch.len() as u64);
    }
    drop(progress);

    let known = if duplicates > 0 { format!("; {duplicates} had been sent before") } else { String::new() };
    output.say(&json!({ "sent": new, "duplicates": duplicates }), format!("sent {}{known}", count(new, "unit")))?;
    for (warning, (units, example)) in warnings {
        warn(warning, &format!("{} will wait", count(units, "unit")), &example);
    }
    Ok(())
}
