//! What the nouns have in common that stand for a kind of definition.

use anyhow::{Context, Result};
use futures::TryStreamExt;
use quorun_api::{Applied, Apply, Definition, DefinitionKey, DefinitionKind, RefusalKind, ShowDefinition};
use quorun_sdk::Connection;

use crate::output::Output;

/// `open` is the `try_as` method of that kind.
pub async fn list<T>(quorun: &Connection, kind: DefinitionKind, open: fn(Definition) -> Option<T>) -> Result<Vec<T>> {
    Ok(quorun.definitions(kind).try_filter_map(async |definition| Ok(open(definition))).try_collect().await?)
}

pub async fn get<T>(quorun: &Connection, key: DefinitionKey, open: fn(Definition) -> Option<T>) -> Result<T> {
    open(quorun.call(ShowDefinition { key }).await?).context("the cluster has answered with another kind")
}

/// None if there is none.
pub async fn find<T>(quorun: &Connection, key: DefinitionKey, open: fn(Definition) -> Option<T>) -> Result<Option<T>> {
    match quorun.call(ShowDefinition { key }).await {
        Err(missing) if missing.kind == RefusalKind::NotFound => Ok(None),
        shown => Ok(open(shown?)),
    }
}

/// Sets it, and says whether it is new.
pub async fn set(quorun: &Connection, output: Output, definition: Definition) -> Result<()> {
    let key = definition.key();
    let applied = quorun.call(Apply::set(definition)).await?;
    output.say(&applied, format!("{} {key}", what_happened(&applied)))
}

pub fn what_happened(applied: &Applied) -> &'static str {
    match (applied.created.is_empty(), applied.changed.is_empty()) {
        (false, _) => "created",
        (_, false) => "changed",
        _ => "unchanged:",
    }
}

pub async fn delete(quorun: &Connection, output: Output, key: DefinitionKey) -> Result<()> {
    output.say(&quorun.call(Apply::remove(key.clone())).await?, format!("deleted {key}"))
}
