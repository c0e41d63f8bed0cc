//! Definitions in TOML: a table for each, such as `[[job]]`, or `[settings]` for a kind of which there is one.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use quorun_api::{Definition, DefinitionKey, DefinitionKind, Name, Refusal, Time, limits};
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use crate::output::{count, joined};

const MISTAKES_SHOWN: usize = 100;

pub struct File {
    name: String,
    /// Where each line after the first begins.
    line_starts: Vec<usize>,
    pub set: Option<Name>,
    pub definitions: Vec<Definition>,
    places: BTreeMap<DefinitionKey, Place>,
    /// By their offset in the text.
    mistakes: Vec<(usize, String)>,
}

/// Where a definition begins, and where each of its texts is.
struct Place {
    start: usize,
    texts: Vec<(usize, String)>,
}

impl File {
    /// Checks all that needs no cluster.
    pub fn read(path: &Path) -> Result<Self, Refusal> {
        // TOML would keep the CR in a text of several lines, such as a script.
        let text = quorun_sdk::settings::read_text(path)?.replace("\r\n", "\n");
        let (set, definitions, places, mistakes) = Default::default();
        let line_starts = text.match_indices('\n').map(|(offset, _)| offset + 1).collect();
        let name = if path == "-" { "stdin".to_owned() } else { path.display().to_string() };
        let mut file = Self { name, line_starts, set, definitions, places, mistakes };
        match DeTable::parse(&text) {
            Ok(tables) => tables
                .into_inner()
                .into_iter()
                .for_each(|(key, value)| file.read_top(key.span().start, key.get_ref(), value)),
            Err(error) => file.note(0, &error),
        }
        if file.mistakes.is_empty() { Ok(file) } else { Err(file.refusal(file.mistakes.clone())) }
    }

    fn read_top(&mut self, offset: usize, key: &str, value: Spanned<DeValue>) {
        let kind = DefinitionKind::ALL.iter().copied().find(|kind| kind.as_ref() == key);
        match (kind, value.get_ref()) {
            (None, _) if key == "set" => match Name::deserialize(ValueDeserializer::from(value)) {
                Ok(name) => self.set = Some(name),
                Err(error) => self.note(offset, &error),
            },
            (None, _) => self
                .mistakes
                .push((offset, format!("unknown key `{key}`, expected set, {}", joined(DefinitionKind::ALL, ", ")))),
            (Some(kind), DeValue::Array(tables)) => {
                match limits::DEFINITIONS.check(self.definitions.len() + tables.len()) {
                    Ok(()) => tables.iter().for_each(|table| self.read_one(kind, table.clone())),
                    Err(problem) => self.mistakes.push((offset, problem.message)),
                }
            }
            (Some(kind), _) => self.read_one(kind, value),
        }
    }

    fn read_one(&mut self, kind: DefinitionKind, mut table: Spanned<DeValue>) {
        let mut place = Place { start: table.span().start, texts: Vec::new() };
        collect_texts(&mut table, &mut place.texts);
        let definition = match Definition::read(kind, ValueDeserializer::from(table)) {
            Ok(definition) => definition,
            Err(error) => return self.note(place.start, &error),
        };
        let key = definition.key();
        // A target's hidden values are filled in by the cluster, and checked there.
        let checked = if definition.clone().target().is_some() {
            Ok(())
        } else {
            quorun_schedule::check(&definition, Time::now())
        };
        self.mistakes.extend(checked.err().map(|problem| (place.of(&problem.message), format!("{key}: {problem}"))));
        if let Some(first) = self.places.get(&key) {
            self.mistakes.push((place.start, format!("{key} is already defined, on line {}", self.line(first.start))));
        }
        self.places.entry(key).or_insert(place);
        self.definitions.push(definition);
    }

    /// The message alone: the line may hold a secret.
    fn note(&mut self, otherwise: usize, error: &toml::de::Error) {
        self.mistakes.push((error.span().map_or(otherwise, |span| span.start), error.message().trim().to_owned()));
    }

    fn line(&self, offset: usize) -> usize {
        1 + self.line_starts.partition_point(|start| *start <= offset)
    }

    /// Adds the lines to what the cluster has refused.
    pub fn locate(&self, refusal: Refusal) -> Refusal {
        let located = |(key, message): &(DefinitionKey, String)| match self.places.get(key) {
            Some(place) => (place.of(message), format!("{key}: {message}")),
            None => (0, format!("{key} cannot be pruned: {message}")),
        };
        if refusal.mistakes.is_empty() { refusal } else { self.refusal(refusal.mistakes.iter().map(located).collect()) }
    }

    fn refusal(&self, mut mistakes: Vec<(usize, String)>) -> Refusal {
        mistakes.sort();
        let lines = mistakes
            .iter()
            .take(MISTAKES_SHOWN)
            .map(|(offset, message)| format!("  line {}: {message}", self.line(*offset)));
        Refusal::invalid(format!(
            "{} has {}, and nothing was changed:\n{}",
            self.name,
            count(mistakes.len() as u64, "mistake"),
            joined(lines, "\n")
        ))
    }
}

impl Place {
    /// Of the longest value that the message names, or else of the definition.
    fn of(&self, message: &str) -> usize {
        let is_edge = |next: Option<char>| next.is_none_or(|c| " \",;:".contains(c));
        let names = |text: &str| {
            let stands_alone = |(at, _): (usize, &str)| {
                is_edge(message[..at].chars().next_back()) && is_edge(message[at + text.len()..].chars().next())
            };
            !text.is_empty() && message.match_indices(text).any(stands_alone)
        };
        self.texts
            .iter()
            .filter(|(_, text)| names(text))
            .max_by_key(|(_, text)| text.len())
            .map_or(self.start, |(offset, _)| *offset)
    }
}

/// Also turns TOML's own dates and times into texts, which is how all of ours are read.
fn collect_texts(value: &mut Spanned<DeValue>, texts: &mut Vec<(usize, String)>) {
    let offset = value.span().start;
    match value.get_mut() {
        DeValue::String(text) => texts.push((offset, text.to_string())),
        DeValue::Datetime(time) => *value.get_mut() = DeValue::String(time.to_string().into()),
        DeValue::Array(values) => values.iter_mut().for_each(|value| collect_texts(value, texts)),
        DeValue::Table(fields) => fields.iter_mut().for_each(|(_, value)| collect_texts(value, texts)),
        _ => {}
    }
}

pub fn write(definition: &Definition) -> Result<String> {
    let mut table = toml::Table::try_from(definition)?;
    if !definition.key().kind.is_single() {
        table.iter_mut().for_each(|(_, fields)| *fields = toml::Value::Array(vec![fields.clone()]));
    }
    Ok(toml::to_string(&table)?)
}
