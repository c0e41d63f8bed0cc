//! One form for every kind of definition. A job's shows its next times as it is typed.

use std::collections::BTreeSet;

use maud::{Markup, html};
use quorun_api::*;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::Posted;
use super::fields::{self, Field};
use super::forecast::{self, Calendars};
use super::frame::{Shown, View};
use super::parts;
use super::visit::{Link, Visit};

const PREVIEWED: usize = 6;

impl Visit {
    pub fn define(&self, label: &str, right: Right, key: DefinitionKey) -> Markup {
        let link = self.side(None).link("/define").with("kind", key.kind).with("name", key.name);
        html! { @if self.is_offered(right) { a.button href=(link) { (label) } } }
    }

    pub fn create(&self, right: Right, kind: DefinitionKind) -> Markup {
        self.define(&format!("New {kind}"), right, kind.key(""))
    }

    /// Those that the conditions name.
    pub async fn calendars(&self, conditions: Vec<&Start>) -> Result<Calendars, Refusal> {
        let mut calendars = Calendars::new();
        for name in conditions.into_iter().flat_map(|start| &start.calendar).collect::<BTreeSet<_>>() {
            let found = self.ask(ShowDefinition { key: DefinitionKind::Calendar.key(name) }).await?.try_as_calendar();
            calendars.extend(found.map(|calendar| (name.clone(), calendar.into())));
        }
        Ok(calendars)
    }
}

fn fields_of(kind: DefinitionKind) -> Vec<Field> {
    let generator = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true).into_generator();
    let all = generator.into_root_schema_for::<Definition>().to_value();
    let mut variants = all["oneOf"].as_array().into_iter().flatten();
    variants.find_map(|variant| variant["properties"].get(kind.as_ref())).map(fields::of).unwrap_or_default()
}

/// With no name, it is a new one.
fn key(visit: &Visit) -> Result<DefinitionKey, Refusal> {
    Ok(visit.required::<DefinitionKind>("kind")?.key(visit.text("name")))
}

async fn stored(visit: &Visit, key: DefinitionKey) -> Result<Option<Definition>, Refusal> {
    if key.name.is_empty() && !key.kind.is_single() {
        return Ok(None);
    }
    let found = visit.ask(ShowDefinition { key }).await.map(Some);
    found.or_else(|refusal| (refusal.kind == RefusalKind::NotFound).then_some(None).ok_or(refusal))
}

fn version(definition: &Option<Definition>) -> String {
    quorun_sdk::secrets::digest(&json!(definition).to_string())[..16].to_owned()
}

fn home(visit: &Visit, kind: DefinitionKind) -> Link {
    use DefinitionKind::*;
    match kind {
        Group | Mode | Timetable => visit.link("/nodes"),
        Settings | Handler | Registration | Destination | Periodic => visit.link("/schedulers"),
        Calendar | Event | Command | Variant => visit.link("/jobs").with("show", kind),
        Job => visit.link("/jobs"),
    }
}

pub async fn show(visit: &Visit) -> Shown {
    let key = key(visit)?;
    let old = stored(visit, key.clone()).await?;
    if old.is_none() && !key.name.is_empty() {
        return Ok(View::Go(home(visit, key.kind)));
    }
    let title = if old.is_some() || key.kind.is_single() { format!("Edit {key}") } else { format!("New {}", key.kind) };
    let delete = visit
        .action("Delete", Right::View, Apply::remove(key.clone()))
        .confirm(format!("Delete {key}?"))
        .when(old.is_some());
    let is_job = key.kind == DefinitionKind::Job;
    let content = html! {
        (parts::heading(parts::printable(&title), html! { (delete) }))
        form.editor method="post" action=(visit.here().with("was", version(&old))) data-preview=[is_job.then(|| visit.link("/preview"))] {
            (fields::render(&fields_of(key.kind), "", &json!(old)[key.kind.as_ref()]))
            div.submit {
                @if is_job { div #preview aria-live="polite" {} }
                div.toolbar { button.primary { "Save" } a.button href=(home(visit, key.kind)) { "Cancel" } }
            }
        }
    };
    Ok(View::Still(title, content))
}

fn typed<T: serde::de::DeserializeOwned>(value: Value) -> Result<T, Refusal> {
    serde_path_to_error::deserialize(value).map_err(|error| Refusal::invalid(error.to_string()))
}

pub async fn save(visit: &Visit, posted: Posted) -> Shown {
    let old = key(visit)?;
    let values = fields::read(&fields_of(old.kind), "", &posted.into_iter().collect())?;
    let definition: Definition = typed(json!({ old.kind.as_ref(): values }))?;
    let key = definition.key();
    if key != old && stored(visit, key.clone()).await?.is_some() {
        return Err(Refusal::conflict(format!("{key} already exists")));
    }
    let was = stored(visit, old.clone()).await?;
    if version(&was) != visit.text("was") {
        return Err(Refusal::conflict(format!("{old} has been changed since this form was opened; load it again")));
    }
    let renamed = was.filter(|_| key != old).map(|_| old);
    visit.ask(Apply { remove: renamed.into_iter().collect(), ..Apply::set(definition) }).await?;
    Ok(View::Go(if key.kind == DefinitionKind::Job {
        visit.link("/job").with("name", key.name)
    } else {
        home(visit, key.kind)
    }))
}

pub async fn preview(visit: &Visit, posted: Posted) -> Shown {
    let of_start = posted.into_iter().filter(|(name, _)| name.starts_with("start.")).collect();
    let start: Start =
        typed(fields::read(&fields_of(DefinitionKind::Job), "", &of_start)?.remove("start").unwrap_or(json!({})))?;
    quorun_schedule::check_start(&start, visit.now)?;
    let calendars = visit.calendars(vec![&start]).await?;
    let series = forecast::series(&start, &visit.zone.0, &calendars, visit.now)?;
    let times: Vec<_> =
        series.runs(visit.now).take(if start.is_timed() { PREVIEWED } else { 0 }).map_while(Result::ok).collect();
    let content = html! {
        div.notice #outcome {
            p {
                "It starts " b { (parts::printable(&start.to_string())) }
                @if start.is_timed() { ". Next, in " (start.tz.as_ref().unwrap_or(&visit.zone.0)) ":" }
            }
            ul.times { @for time in &times { li { (series.zone.zoned(*time).strftime("%a %Y-%m-%d %H:%M:%S")) } } }
            @if start.is_timed() && times.is_empty() { p { "No time lies ahead." } }
        }
    };
    Ok(View::Still("Next times".to_owned(), content))
}
