//! Buttons. Each holds an operation as the HTTP API would get it, so one handler carries them all out.

use maud::{Markup, Render, html};
use quorun_api::encoding::decode;
use quorun_api::{AwaitSweep, Finding, Operation, Refusal, RefusalKind, Right, RunId, Swept, limits};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::Posted;
use super::frame::{Shown, View};
use super::parts::{self, count, number};
use super::visit::{Link, Visit};
use crate::{body, table};

pub struct Action {
    label: &'static str,
    operation: String,
    target: Link,
    is_offered: bool,
    is_primary: bool,
    question: Option<String>,
    input: Option<(&'static str, &'static str)>,
}

impl Visit {
    /// `Admin` stands for the administrator of the cluster.
    pub fn is_offered(&self, right: Right) -> bool {
        if right == Right::Admin { self.is_over_cluster() } else { self.may(right) }
    }

    pub fn action<O: Operation + Serialize>(&self, label: &'static str, right: Right, operation: O) -> Action {
        Action {
            label,
            operation: json!([O::NAME, operation]).to_string(),
            target: self.link("/act"),
            is_offered: self.is_offered(right),
            is_primary: false,
            question: None,
            input: None,
        }
    }

    /// A table whose rows can be chosen with [`tick`], and the actions on those.
    pub fn bulk(&self, actions: &[Action], all: Option<(String, Value)>, table: Markup) -> Markup {
        let is_offered = actions.iter().any(|action| action.is_offered);
        html! {
            form.bulk.inert[!is_offered] method="post" action=(self.link("/act")) {
                input type="hidden" name="bulk" value="1";
                // Enter presses a form's first button.
                button hidden disabled {}
                @if is_offered {
                    div.toolbar {
                        @for action in actions { (action.button()) }
                        label { input type="checkbox" data-ticks-all; "All on this page" }
                        @if let Some((label, fields)) = all {
                            label { input type="checkbox" name="each" value=(fields); (label) }
                        }
                    }
                }
                (table)
            }
        }
    }
}

/// Choosing the row sets these fields of the action.
pub fn tick(name: &str, fields: Value) -> Markup {
    html! { td.tick { input type="checkbox" name="each" value=(fields) aria-label=(name); } }
}

impl Action {
    pub fn when(self, applies: bool) -> Self {
        Self { is_offered: self.is_offered && applies, ..self }
    }

    pub fn primary(self) -> Self {
        Self { is_primary: true, ..self }
    }

    pub fn confirm(self, question: impl Into<String>) -> Self {
        Self { question: Some(question.into()), ..self }
    }

    /// With a box for one of the operation's fields.
    pub fn asking(self, field: &'static str, label: &'static str) -> Self {
        Self { input: Some((field, label)), ..self }
    }

    fn button(&self) -> Markup {
        html! {
            @if self.is_offered {
                button.primary[self.is_primary].danger[self.question.is_some()] name="operation" value=(self.operation)
                    data-confirm=[&self.question] { (self.label) }
            }
        }
    }
}

impl Render for Action {
    fn render(&self) -> Markup {
        html! {
            @if self.is_offered {
                form.action method="post" action=(self.target) {
                    @if let Some((field, label)) = self.input {
                        input name={ "set." (field) } placeholder=(label) aria-label=(label);
                    }
                    (self.button())
                }
            }
        }
    }
}

/// What the operations of one press have done.
#[derive(Default)]
struct Outcome {
    done: u64,
    swept: Option<Swept>,
    runs: Vec<RunId>,
    findings: Vec<Finding>,
    refusals: Vec<Refusal>,
}

pub async fn perform(visit: &Visit, posted: Posted) -> Shown {
    let values =
        |wanted: &'static str| posted.iter().filter(move |(name, _)| name == wanted).map(|(_, value)| value.as_bytes());
    let (name, mut fields): (String, Map<_, _>) = body::parse(values("operation").next().unwrap_or_default())?;
    let typed = posted.iter().filter(|(_, value)| !value.trim().is_empty());
    fields.extend(typed.filter_map(|(name, value)| Some((name.strip_prefix("set.")?.to_owned(), json!(value.trim())))));
    let mut each = values("each").map(body::parse).collect::<Result<Vec<Map<_, _>>, _>>()?;
    limits::PAGE_ROWS.check(each.len())?;
    table::find(&name)?;
    // Stops are counted, so a row that the pattern covers must not get a second.
    if let Some(all) =
        each.iter().find(|it| it.get("pattern").and_then(Value::as_str).is_some_and(|it| it.ends_with('*')))
    {
        each = vec![all.clone()];
    }
    each.extend(values("bulk").next().is_none().then(Map::new));
    Refusal::first_of([(each.is_empty(), "choose some rows first")])?;

    let mut outcome = Outcome::default();
    for own in each {
        match carry_out(visit, &name, fields.clone().into_iter().chain(own).collect(), &mut outcome).await {
            Ok(()) => {}
            // The others would each wait in vain.
            Err(refusal) if matches!(refusal.kind, RefusalKind::Unavailable | RefusalKind::OutcomeUnknown) => {
                outcome.refusals.insert(0, refusal);
                break;
            }
            Err(refusal) => outcome.refusals.push(refusal),
        }
    }
    if outcome.done == 0 && outcome.refusals.len() == 1 {
        return Err(outcome.refusals.remove(0));
    }
    Ok(View::Still("Done".to_owned(), outcome.render(visit)))
}

async fn carry_out(
    visit: &Visit,
    name: &str,
    mut fields: Map<String, Value>,
    outcome: &mut Outcome,
) -> Result<(), Refusal> {
    let endpoint = table::find(name)?;
    let (encoded, reply) = loop {
        let encoded = visit.call((endpoint.read)(&table::json(&fields)?)?).await?;
        let mut reply: Value = body::parse(&(endpoint.write)(&encoded)?)?;
        match reply.get_mut("next").filter(|next| name.starts_with("job.") && next.is_string()) {
            Some(next) => fields.insert("from".to_owned(), next.take()),
            None => break (encoded, reply),
        };
    };
    outcome.done += 1;
    outcome.runs.extend(reply["id"].as_u64().filter(|_| name == "job.start"));
    outcome.findings.extend(decode::<Vec<Finding>>(&encoded).unwrap_or_default());
    if let Ok(mut swept) = decode::<Swept>(&encoded) {
        if let Some(sweep) = swept.pending {
            swept = visit.ask(AwaitSweep { sweep }).await.unwrap_or(swept);
        }
        let sum = outcome.swept.get_or_insert_default();
        (sum.changed, sum.skipped, sum.lifted) =
            (sum.changed + swept.changed, sum.skipped + swept.skipped, sum.lifted + swept.lifted);
        (sum.pending, sum.skipped_because) =
            (sum.pending.or(swept.pending), sum.skipped_because.take().or(swept.skipped_because));
        sum.stops.extend(swept.stops);
    }
    Ok(())
}

impl Outcome {
    fn render(&self, visit: &Visit) -> Markup {
        let is_good = self.refusals.is_empty() && self.findings.iter().all(|finding| finding.ok);
        html! {
            div.notice.good[is_good].bad[!is_good] #outcome {
                p {
                    @match &self.swept {
                        _ if self.done == 0 => "Nothing was done.",
                        Some(Swept { pending: Some(_), .. }) => "It has begun, and goes on in the cluster.",
                        Some(swept) if swept.changed + swept.skipped > 0 => {
                            (number(swept.changed)) " changed"
                            @if let Some(why) = &swept.skipped_because {
                                ", " (number(swept.skipped)) " skipped: " (parts::printable(why))
                            }
                            "."
                        }
                        _ if self.done > 1 => { "Done for " (self.done) "." }
                        _ => "Done.",
                    }
                    @for run in &self.runs { " It is run " (visit.run(*run)) "." }
                }
                @for stop in self.swept.iter().flat_map(|swept| &swept.stops).take(3) {
                    p { "Still stopped by " (stop.pattern) ", from " (stop.user) "." }
                }
                @for finding in &self.findings {
                    p { (if finding.ok { "✓ " } else { "✗ " }) (parts::printable(&finding.text)) }
                }
                @if let Some(first) = self.refusals.first() {
                    p { (count(self.refusals.len() as u64, "refusal")) ": " (parts::printable(&first.message)) }
                    (parts::hint(first.hint.as_ref()))
                }
            }
        }
    }
}
