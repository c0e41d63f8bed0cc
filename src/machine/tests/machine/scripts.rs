//! Runs the stories in `tests/scripts`. After a change, `UPDATE_GOLDENFILES=1 make test` rewrites their output.
//!
//! Beside the verbs below, a script can name any operation, as in `queue.activate A force=true`. Each command also
//! prints the work that it started.

use std::collections::BTreeMap;
use std::error::Error;

use goldenscript::Argument;
use itertools::Itertools;
use quorun_api::encoding::decode;
use quorun_api::*;
use quorun_machine::{Assignment, Command, Holder};
use serde_json::{Value, json};

use crate::job_verbs;
use crate::rig::{Rig, parse};

test_each_file::test_each_path! { in "src/machine/tests/scripts" as story => run }

fn run(path: &std::path::Path) {
    goldenscript::run(&mut Story { rig: Rig::new(), started: Vec::new(), lease: 0, stamp: 0 }, path).unwrap();
}

pub struct Story {
    pub rig: Rig,
    pub started: Vec<(Holder, Assignment)>,
    /// The fence of the last pull or edit.
    lease: Fence,
    stamp: u64,
}

pub struct Arguments {
    pub words: Vec<String>,
    named: BTreeMap<String, String>,
}

impl Arguments {
    pub fn get<T: std::str::FromStr<Err: std::fmt::Debug>>(&self, name: &str) -> Option<T> {
        self.named.get(name).map(|value| value.parse().unwrap())
    }

    fn all<T: std::str::FromStr<Err = Refusal>>(&self, skip: usize) -> Vec<T> {
        self.words.iter().skip(skip).map(parse).collect()
    }

    /// As an object, with the first word under `first`. A dot in a name goes a level down.
    pub fn fields(&self, first: &str) -> Value {
        let pairs = self
            .named
            .iter()
            .map(|(name, text)| (name.as_str(), text))
            .chain(self.words.first().map(|word| (first, word)));
        let mut fields = json!({});
        for (path, text) in pairs {
            *path.split('.').fold(&mut fields, |fields, name| &mut fields[name]) =
                serde_json::from_str(text).unwrap_or(json!(text));
        }
        fields
    }

    fn unit(&self, queues: Vec<QueueName>, tid: Option<Tid>) -> Unit {
        let functions = self.get("function").unwrap_or("f".to_owned());
        let payload = Payload::Json(self.get("data").unwrap_or("null".to_owned()).into());
        let calls = functions.split('/').map(|name| Call { function: parse(name), payload: payload.clone() }).collect();
        let receivers = self.get("receivers").iter().flat_map(|all: &String| all.split(' ').map(parse)).collect();
        Unit {
            calls,
            queues,
            tid,
            receivers,
            nosend: self.get("nosend"),
            target_queue: self.get("target_queue"),
            ..Unit::default()
        }
    }

    /// From QUEUE/TID.
    fn placed(&self, word: &str) -> Unit {
        let (queue, tid) = word.split_once('/').unwrap();
        self.unit(vec![parse(queue)], Some(parse(tid)))
    }
}

impl goldenscript::Runner for Story {
    type Command = goldenscript::Command;

    fn run(&mut self, command: &Self::Command, _: &goldenscript::Context) -> Result<String, Box<dyn Error>> {
        let mut arguments = Arguments { words: Vec::new(), named: BTreeMap::new() };
        for argument in command.args.clone() {
            match argument {
                Argument::Positional(word) => arguments.words.push(word),
                Argument::KeyValue(name, value) => drop(arguments.named.insert(name, value)),
                other => panic!("{other:?} is no argument"),
            }
        }
        let mut lines = self.act(&command.name, &arguments).unwrap_or_else(|refusal| {
            let hint = refusal.hint.iter().map(|hint| format!("  try: {hint}"));
            [format!("refused: {refusal}")].into_iter().chain(hint).collect()
        });
        while self.rig.tick() {}
        // So each story also shows that all the state is in the store.
        self.rig.reopen();
        for (holder, work) in self.rig.assignments(1..10, self.started.last().map_or(0, |(_, work)| work.fence())) {
            let what = match &work {
                _ if let Some(step) = job_verbs::describe(&work) => step,
                Assignment::Program(_) => unreachable!("a program is a step"),
                Assignment::Units(task, _) if task.deliveries[0].calls[0].function.starts_with("quorun.") => {
                    let data: Value = task.deliveries[0].calls[0].payload.parse().unwrap();
                    format!("telling: {}", data["text"])
                }
                Assignment::Units(task, _) if task.deliveries[0].user != Name::ADMIN => {
                    format!("{} as {}", task.deliveries[0].tid, task.deliveries[0].user)
                }
                Assignment::Units(task, _) => {
                    let again = |unit: &Delivery| {
                        if unit.attempt > 1 { format!(" (attempt {})", unit.attempt) } else { String::new() }
                    };
                    task.deliveries.iter().map(|unit| format!("{}{}", unit.tid, again(unit))).join(", ")
                }
            };
            lines.push(format!("{} starts {what}", holder.node));
            self.started.push((holder, work));
        }
        Ok(lines.into_iter().map(|line| line + "\n").collect())
    }
}

impl Story {
    fn act(&mut self, verb: &str, arguments: &Arguments) -> Result<Vec<String>, Refusal> {
        let first = arguments.words.first().map_or("", String::as_str);
        if let Some(lines) = self.act_on_jobs(verb, first, arguments)? {
            return Ok(lines);
        }
        let rig = &mut self.rig;
        match verb {
            "node" => {
                rig.start(&parse(first), arguments.get("dialog").unwrap_or(8), arguments.get("background").unwrap_or(1))
            }
            "freeze" | "thaw" => rig.nodes.get_mut(&parse(first)).unwrap().up = verb == "thaw",
            "elect" => (rig.term, rig.now) = (rig.term + 1, rig.now + parse::<Span>(first).0),
            "elapse" => rig.elapse(parse(first)),
            "producer" => rig.open_producer(),
            "client" => rig.client = parse(first),
            // With no word, it is the inbound queues again.
            "to" => rig.outbound = first.parse().map(|to| (rig.client.clone(), to)).into_iter().collect(),
            "commit" => {
                let units = arguments.words[1..].iter().map(|word| arguments.placed(word)).collect();
                let duplicate = rig.call(CommitPrepared { tid: parse(first), units })?.duplicate;
                return Ok(duplicate.then(|| "duplicate".to_owned()).into_iter().collect());
            }
            "prepare" => {
                let (units, sequence) =
                    (arguments.words.iter().map(|word| arguments.placed(word)).collect(), arguments.get("sequence"));
                let sent = rig.call(PrepareUnits { units, sequence: sequence.unwrap_or_default(), timeout: None })?;
                return Ok(sent
                    .iter()
                    .filter(|sent| sent.duplicate)
                    .map(|sent| format!("{}: duplicate", sent.tid))
                    .collect());
            }
            "worker" => {
                let (worker, client, concurrency) =
                    (first.parse().unwrap(), rig.client.clone(), arguments.get("concurrency"));
                let offer =
                    Offer { worker, client, functions: arguments.all(1), concurrency: concurrency.unwrap_or(100) };
                rig.set_workers(|_, workers| workers.push(offer.clone()));
            }
            "detach" => rig.set_workers(|_, workers| workers.retain(|offer| offer.worker.to_string() != first)),
            "register" => {
                rig.call(Apply::set(Definition::Registration(
                    serde_json::from_value(arguments.fields("pattern")).unwrap(),
                )))?;
            }
            "deregister" => _ = rig.call(Apply::remove(DefinitionKind::Registration.key(first)))?,
            "handler" => {
                let secret = Some(Secret::signing_key(&[0; 24]));
                let endpoint =
                    arguments.get("http").map(|url| Target::Http(Endpoint { url, headers: BTreeMap::new(), secret }));
                let target = endpoint.unwrap_or(Target::Command(vec!["true".to_owned()]));
                rig.call(Apply::set(Definition::Handler(Handler {
                    name: parse(first),
                    functions: arguments.all(1),
                    target,
                })))?;
            }
            "group" => {
                _ = rig.call(Apply::set(Definition::Group(Group { name: parse(first), nodes: arguments.all(1) })))?
            }
            "ungroup" => _ = rig.call(Apply::remove(DefinitionKind::Group.key(first)))?,
            "settings" => {
                _ = rig.call(Apply::set(Definition::Settings(serde_json::from_value(arguments.fields("")).unwrap())))?
            }
            "pull" => {
                let pull =
                    PullUnits { queue: parse(first), max: arguments.get("max").unwrap_or(1), lease: Span::seconds(5) };
                let Some(fence) = rig.call(pull)?.fence else { return Ok(vec!["nothing to pull".to_owned()]) };
                self.lease = fence;
                return Ok(vec![format!(
                    "pulled {}",
                    rig.call(ReadPull { fence })?.iter().map(|unit| &unit.tid).join(", ")
                )]);
            }
            "finish" => rig.call(EndPull { fence: self.lease, done: first.parse().unwrap() })?,
            "renew" => rig.call(RenewClaim { fence: self.lease })?,
            "edit" => self.lease = rig.call(BeginEdit { tid: parse(first), lease: Span::seconds(5) })?,
            "save" => rig.call(EndEdit { fence: self.lease, calls: Some(arguments.unit(Vec::new(), None).calls) })?,
            "hold" => {
                let fence = self.task_of(first, arguments).1;
                self.rig.call(HoldUnit { tid: parse(first), fence })?;
            }
            "confirm" => rig.call(ConfirmTids { tids: arguments.all(0) })?,
            "stamp" => self.stamp = rig.call(GetStamp {})?,
            "send" => {
                let not_before = arguments.get("delay").map(|delay| rig.wall().plus(delay));
                let confirms = arguments.get("confirms").map(|_: bool| self.stamp);
                return self.send(vec![Unit {
                    not_before,
                    confirms,
                    ..arguments.unit(arguments.all(0), arguments.get("tid"))
                }]);
            }
            "transaction" => return self.send(arguments.words.iter().map(|word| arguments.placed(word)).collect()),
            "resend" => drop(rig.apply(
                rig.log.iter().rfind(|(_, command)| matches!(command, Command::Change { .. })).unwrap().1.clone(),
            )?),
            "done" | "fail" => self.report(verb, first, arguments),
            _ if verb.contains('.') => return self.operate(verb, arguments),
            _ => return self.show(verb, first),
        }
        Ok(Vec::new())
    }

    fn send(&mut self, units: Vec<Unit>) -> Result<Vec<String>, Refusal> {
        let reply = self.rig.call(SendUnits { transactions: vec![units] })?;
        reply.refused.map_or(Ok(()), Err)?;
        let remark =
            |sent: &Sent| sent.duplicate.then(|| "duplicate".to_owned()).or(sent.warning.map(|why| why.to_string()));
        Ok(reply
            .committed
            .iter()
            .flatten()
            .filter_map(|sent| Some(format!("{}: {}", sent.tid, remark(sent)?)))
            .collect())
    }

    /// The worker and the fence of the last task that had this TID, or had it at `attempt`, and the units before it.
    fn task_of(&self, tid: &str, arguments: &Arguments) -> (Option<WorkerId>, Fence, usize) {
        let is_it = |unit: &Delivery| {
            (*unit.tid == *tid || tid == "latest")
                && arguments.get("attempt").is_none_or(|attempt: u32| attempt == unit.attempt)
        };
        let found = self.started.iter().rev().find_map(|(holder, work)| match work {
            Assignment::Units(task, _) => Some((holder.worker, task.fence, task.deliveries.iter().position(is_it)?)),
            Assignment::Program(_) => None,
        });
        found.unwrap_or_else(|| panic!("{tid} has not started"))
    }

    /// The units before this one in its batch are done.
    fn report(&mut self, verb: &str, tid: &str, arguments: &Arguments) {
        let (worker, fence, before) = self.task_of(tid, arguments);
        let failure = arguments.words.get(1).map(|kind| Failure {
            retry_after: arguments.get("retry_after").unwrap_or_default(),
            ..Failure::new(
                serde_json::from_value(json!(kind)).unwrap(),
                arguments.get("text").unwrap_or("it broke".to_owned()),
            )
        });
        let follow_up = arguments.get("then").map(|queue| arguments.unit(vec![queue], arguments.get("tid")));
        let outcome = Outcome {
            fence,
            done: before + usize::from(verb == "done"),
            failure,
            follow_ups: follow_up.into_iter().collect(),
            events: arguments
                .get("raise")
                .map(|name| RaiseEvent { name, argument: None, key: None })
                .into_iter()
                .collect(),
            result: None,
        };
        self.rig.apply(Command::Report { worker, user: None, outcomes: vec![outcome] }).unwrap();
    }

    fn operate(&mut self, name: &str, arguments: &Arguments) -> Result<Vec<String>, Refusal> {
        let spellings = ["change", "query"].into_iter().cartesian_product(["pattern", "queue", "tid", "name", "id"]);
        let mut requests = spellings.filter_map(|(kind, first)| {
            serde_json::from_value(json!({ kind: { name: arguments.fields(first) } })).ok()
        });
        let reply: Value = decode(&self.rig.request(requests.next().expect("an operation and its fields"))?)?;
        Ok((!reply.is_null()).then(|| brief(reply).to_string()).into_iter().collect())
    }

    fn show(&mut self, what: &str, first: &str) -> Result<Vec<String>, Refusal> {
        let rig = &mut self.rig;
        let some =
            |label: &str, value: Option<String>| value.map(|value| format!("  {label}={value}")).unwrap_or_default();
        Ok(match what {
            "queues" | "hanging" | "erring" => {
                let all = ListQueues::new(if first.is_empty() { Pattern::ALL } else { parse(first) });
                let queues = rig.call(ListQueues { hanging: what == "hanging", errors: what == "erring", ..all })?.rows;
                let line = |queue: QueueInfo| {
                    let attempts = some("attempts", queue.error.is_some().then(|| queue.attempts.to_string()));
                    let stops = some("stops", (queue.stops > 0).then(|| queue.stops.to_string()));
                    let other = some("waiting_for", queue.waiting_for.map(|name| name.to_string()));
                    let error = some("error", queue.error);
                    format!("{}  {}  depth={}{stops}{other}{attempts}{error}", queue.name, queue.status, queue.depth)
                };
                queues.into_iter().map(line).pad_using(1, |_| "no queues".to_owned()).collect()
            }
            "why" => vec![rig.call(ExplainQueue { queue: parse(first) })?]
                .into_iter()
                .flat_map(|why| [Some(why.reason), why.hint.map(|hint| format!("  try: {hint}"))])
                .flatten()
                .collect(),
            "errors" => {
                let line = |group: ErrorGroup| format!("{} {}  {}", group.queues, group.status, group.error);
                rig.call(ListErrors { pattern: Pattern::ALL, from: None })?.rows.into_iter().map(line).collect()
            }
            "units" | "parked" => {
                let list = ListUnits {
                    limit: None,
                    pattern: parse(first),
                    calls: false,
                    parked: what == "parked",
                    from: None,
                };
                vec![format!("[{}]", rig.call(list)?.rows.iter().map(|unit| &unit.tid).join(" "))]
            }
            "periodic" => {
                let info = rig.call(ShowPeriodic { name: parse(first) })?;
                vec![format!(
                    "runs={}{}  {}",
                    info.run_count,
                    some("last", info.last_run.map(|time| time.to_string()[11..].to_owned())),
                    info.reason
                )]
            }
            "destinations" => {
                let line = |it: DestinationInfo| {
                    format!(
                        "{}  {}  units={}  owed={}{}",
                        it.name,
                        it.status,
                        it.units,
                        it.confirms_owed,
                        some("down", it.down)
                    )
                };
                rig.call(ListDestinations {})?.into_iter().map(line).collect()
            }
            "tids" => {
                let line = |entry: TidInfo| format!("{}={}", entry.tid, entry.status);
                vec![format!("[{}]", rig.call(ListTids::default())?.rows.into_iter().map(line).join(" "))]
            }
            "trace" => {
                let unit = rig.call(TraceUnit { tid: parse(first) })?;
                let head = format!(
                    "{}{}{}",
                    unit.status,
                    some("node", unit.node.map(|it| it.to_string())),
                    some("by", unit.ended_by.map(|it| it.to_string()))
                );
                let failures = unit
                    .failures
                    .iter()
                    .map(|failed| format!("  attempt {}: {} {}", failed.attempt, failed.status, failed.error));
                let edits = unit.edits.iter().map(|edit| format!("  edited from {}", json!(edit.before)));
                [head].into_iter().chain(failures).chain(edits).collect()
            }
            "schedulers" => {
                let line = |info: SchedulerInfo| {
                    format!("{}  {}{}", info.client, info.status, some("node", info.node.map(|n| n.to_string())))
                };
                rig.machine.schedulers(&Name::ADMIN).into_iter().map(line).collect()
            }
            _ => panic!("no verb {what}"),
        })
    }
}

/// Without the fields that are empty, or hold a time.
fn brief(value: Value) -> Value {
    let is_noise = |value: &Value| {
        value.is_null() || *value == json!([]) || value.as_u64().is_some_and(|n| n >= crate::rig::START.0)
    };
    match value {
        Value::Object(fields) => {
            fields.into_iter().filter(|(_, value)| !is_noise(value)).map(|(name, value)| (name, brief(value))).collect()
        }
        Value::Array(values) => values.into_iter().map(brief).collect(),
        other => other,
    }
}
