//! `quorun send`.

mod file;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use quorun_api::{Call, Name, Payload, QueueName, Refusal, SendUnits, Sent, Span, Tid, Time, Uncovered, Unit, quoted};
use quorun_sdk::Connection;
use serde_json::json;

use crate::output::{self, Output, count};

const EXAMPLES: &str = r#"Examples:
  quorun send ship --queue ORDER_17 --data '{"order": 17}'
  quorun send --file orders.jsonl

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
    #[arg(long, conflicts_with_all = ["function", "queues", "data", "tid", "not_before", "delay"])]
    file: Option<PathBuf>,
}

impl Send {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        let Some(function) = self.function else {
            return send_file(quorun, output, &self.file.unwrap_or_default()).await;
        };
        let payload = Payload::Json(self.data.unwrap_or("null".to_owned()).into());
        let not_before = self.not_before.or(self.delay.map(|delay| Time::now().plus(delay)));
        let unit = Unit {
            calls: vec![Call { function, payload }],
            queues: self.queues,
            tid: self.tid,
            not_before,
            confirms: None,
        };
        for sent in quorun.transaction().unit(unit.clone()).commit().await? {
            let text = if sent.duplicate { "was already sent, so nothing changed" } else { "is stored" };
            output.say(&sent, format!("unit {} {text}", sent.tid))?;
            sent.warning.inspect(|warning| warn(*warning, "the unit waits", &unit));
        }
        Ok(())
    }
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

async fn send_file(quorun: &Connection, output: Output, path: &Path) -> Result<()> {
    let name = if path == Path::new("-") { "stdin".into() } else { path.display().to_string() };
    let mut checked = file::check(path).with_context(|| format!("nothing was sent from {name}"))?;
    let progress = output::progress(checked.units, "sending");
    let (mut new, mut duplicates, mut warnings) = (0, 0, BTreeMap::<Uncovered, (u64, Unit)>::new());

    // One request at a time, which stops at a refusal. So exactly the lines before a refused one have been sent.
    while let batch @ [(first_line, _), ..] = &checked.next_batch()?[..] {
        let request = SendUnits { transactions: batch.iter().map(|(_, unit)| vec![unit.clone()]).collect() };
        let stopped =
            |line: &u64, sent: u64| format!("{name}, line {line}, after {} had been sent", count(sent, "unit"));
        let reply = quorun.call(request).await.with_context(|| stopped(first_line, new + duplicates))?;
        for (Sent { duplicate, warning, .. }, (_, unit)) in reply.committed.iter().flatten().zip(batch) {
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
