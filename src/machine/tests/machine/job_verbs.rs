//! The verbs of the stories about jobs.

use std::iter;

use itertools::Itertools;
use quorun_api::*;
use quorun_machine::{Assignment, Command, Exit};
use serde_json::json;

use crate::rig::parse;
use crate::scripts::{Arguments, Story};

/// A step or a task that was handed out.
pub fn context(work: &Assignment) -> Option<&RunContext> {
    match work {
        Assignment::Program(program) => Some(&program.run),
        Assignment::Units(task, _) => task.deliveries[0].run.as_deref(),
    }
}

pub fn describe(work: &Assignment) -> Option<String> {
    let run = context(work)?;
    let step = if run.step > 1 { format!(", step {}", run.step) } else { String::new() };
    let task = run.task.map(|task| format!(", task {task}")).unwrap_or_default();
    let what = match work {
        Assignment::Program(program) if program.argv == ["true"] => String::new(),
        Assignment::Program(program) => format!(": {}", program.argv.join(" ")),
        Assignment::Units(task, _) => format!(": {}", json!(task.deliveries[0].calls[0])),
    };
    let argument = run.argument.as_ref().map(|argument| format!(" for {argument}")).unwrap_or_default();
    Some(format!("run {} of {}{argument}{step}{task}{what}", run.id, run.job))
}

fn line(run: &RunInfo) -> String {
    let due = run.due.map(|due| format!("  due={}", &due.to_string()[5..19])).unwrap_or_default();
    let cause = run.cause.as_ref().map(|cause| format!("  {cause}")).unwrap_or_default();
    format!("{}  {}  {}{due}{cause}", run.id, run.job, run.status)
}

impl Story {
    /// The worker and the fence of the last step, or with `task`, task, of the run or the job with this name.
    fn part(&self, run: &str, arguments: &Arguments) -> (Option<WorkerId>, Fence, bool) {
        let is_it = |it: &RunContext| (it.id.to_string() == run || *it.job == *run) && it.task == arguments.get("task");
        let (holder, work) = self
            .started
            .iter()
            .rfind(|(_, work)| context(work).is_some_and(is_it))
            .unwrap_or_else(|| panic!("{run} has not started"));
        (holder.worker, work.fence(), matches!(work, Assignment::Program(_)))
    }

    /// None if it is no verb of these.
    pub fn act_on_jobs(
        &mut self,
        verb: &str,
        first: &str,
        arguments: &Arguments,
    ) -> Result<Option<Vec<String>>, Refusal> {
        let rig = &mut self.rig;
        match verb {
            // `define KIND NAME field=value`, and `job NAME field=value`, whose step is `true` unless it says.
            "define" | "job" => {
                let mut fields = arguments.fields("");
                let (kind, name) = if verb == "job" {
                    ("job", Some(first))
                } else {
                    (first, arguments.words.get(1).map(String::as_str))
                };
                fields.as_object_mut().unwrap().remove("");
                name.into_iter().for_each(|name| fields["name"] = name.into());
                if kind == "job" && fields["step"].is_null() {
                    fields["step"] = json!([{ "program": ["true"] }]);
                }
                rig.call(Apply::set(serde_json::from_value::<Definition>(json!({ kind: fields })).unwrap()))?;
            }
            "remove" => {
                _ = rig.call(Apply::remove(
                    parse::<DefinitionKind>(first).key(arguments.words.get(1).map_or("", |name| name)),
                ))?
            }
            "clock" => {
                rig.wall_offset += if first == "back" { -1 } else { 1 } * parse::<Span>(&arguments.words[1]).0 as i64
            }
            "raise" => {
                let raised = rig.call(RaiseEvent {
                    name: parse(first),
                    argument: arguments.words.get(1).cloned(),
                    key: arguments.get("key"),
                })?;
                return Ok(Some(
                    raised.duplicate.then(|| format!("duplicate, with runs {:?}", raised.runs)).into_iter().collect(),
                ));
            }
            "start" => {
                _ = rig.call(StartJob {
                    name: parse(first),
                    alone: arguments.get("alone").unwrap_or(false),
                    argument: None,
                })?
            }
            "submit" => {
                let (class, node, lost_after) =
                    (arguments.get("class").unwrap_or_default(), arguments.get("node"), arguments.get("lost_after"));
                let locks = arguments.get("lock").into_iter().collect();
                rig.call(SubmitJob {
                    class,
                    node,
                    lost_after,
                    locks,
                    argv: vec!["true".to_owned()],
                    ..SubmitJob::default()
                })?;
            }
            "cancel" => _ = rig.call(CancelRun { id: first.parse().unwrap() })?,
            "accept" => _ = rig.call(AcceptRun { id: first.parse().unwrap(), reason: "checked".to_owned() })?,
            "archive" => _ = rig.call(ArchiveRun { id: first.parse().unwrap(), undo: false })?,
            "exit" => {
                let ((worker, fence, is_program), code) =
                    (self.part(first, arguments), arguments.get("code").unwrap_or(0));
                let events = arguments
                    .get("raise")
                    .map(|name| RaiseEvent { name, argument: None, key: None })
                    .into_iter()
                    .collect();
                let result = arguments.get("result").map(|result: String| Payload::Json(result.into()));
                let outcome = if code == 0 {
                    Outcome { fence, done: 1, events, result, ..Outcome::default() }
                } else {
                    Outcome::failed(fence, Failure::crash("it broke"))
                };
                self.rig.apply(if is_program {
                    Command::EndStep { fence, exit: Exit::Code(code) }
                } else {
                    Command::Report { worker, user: None, outcomes: vec![outcome] }
                })?;
            }
            "fan" => {
                let call =
                    |data: &String| Call { function: parse("part"), payload: Payload::Json(data.clone().into()) };
                let fence = self.part(first, arguments).1;
                self.rig.call(StartTasks {
                    fence,
                    calls: arguments.words[1..].iter().map(call).collect(),
                    group: arguments.get("group"),
                })?;
            }
            _ => return self.show_jobs(verb, first, arguments),
        }
        Ok(Some(Vec::new()))
    }

    fn show_jobs(&mut self, what: &str, first: &str, arguments: &Arguments) -> Result<Option<Vec<String>>, Refusal> {
        let (rig, id) = (&mut self.rig, first.parse().unwrap_or(0));
        Ok(Some(match what {
            "runs" => {
                let runs = rig.list(ListRuns { job: first.parse().ok(), ..ListRuns::default() })?;
                runs.iter().filter(|run| run.job != Name::CLEANUP || !first.is_empty()).map(line).collect()
            }
            "chain" => {
                rig.call(ShowChain { id })?.iter().map(|run| format!("{}  after={:?}", line(run), run.after)).collect()
            }
            "explain" => {
                let why = rig.call(ExplainRun { id })?;
                iter::once(why.reason).chain(why.hint.map(|hint| format!("  try: {hint}"))).collect()
            }
            "log" => {
                let page = rig.call(ReadLog { id, ..ReadLog::default() })?;
                page.entries.iter().map(|entry| String::from_utf8_lossy(&entry.text).trim_end().to_owned()).collect()
            }
            "results" => {
                let fence = self.part(first, arguments).1;
                let text = |result: TaskResult| {
                    result.map_or_else(|failure| failure.text, |json| String::from_utf8_lossy(json.bytes()).into())
                };
                vec![self.rig.call(AwaitTasks { fence, from: 0 })?.into_iter().map(text).join(", ")]
            }
            "capacity" => {
                let nodes = rig.nodes.keys().map(|node| rig.machine.node_info(node, ""));
                nodes
                    .map(|node| format!("{}  background={}/{}", node.name, node.background.busy, node.background.total))
                    .collect()
            }
            _ => return Ok(None),
        }))
    }
}
