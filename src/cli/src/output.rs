//! Prints replies: tables and sentences for people, or one JSON document. Users' text never reaches a terminal raw.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::pin::pin;

use anyhow::{Result, bail};
use comfy_table::{Table, presets};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use quorun_api::{Finding, Refusal};
use serde::Serialize;

/// A long table is aligned in parts of this many rows, so that it need not be held in memory.
const TABLE_ROWS: usize = 10_000;
const CELL_CHARACTERS: usize = 80;

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// Print one JSON document
    #[arg(long, global = true)]
    pub json: bool,
}

/// A column's heading, and how to fill its cell.
pub type Column<Row> = (&'static str, fn(&Row) -> String);

impl Output {
    /// Prints `value`, or else `text`.
    pub fn say(self, value: &impl Serialize, text: impl Display) -> Result<()> {
        let text = if self.json { serde_json::to_string(value)? } else { printable(&text.to_string()) };
        Ok(writeln!(io::stdout(), "{text}")?)
    }

    /// Prints `value`, or else those of its fields that are not empty.
    pub fn fields<Row: Serialize>(self, value: &Row, fields: &[Column<Row>]) -> Result<()> {
        let width = fields.iter().map(|(name, _)| name.len()).max().unwrap_or(0) + 2;
        let filled = fields.iter().map(|(name, fill)| (name, fill(value))).filter(|(_, text)| !text.is_empty());
        let lines =
            filled.map(|(name, text)| format!("{name:width$}{}", text.replace('\n', &format!("\n{:width$}", ""))));
        self.say(value, lines.collect::<Vec<_>>().join("\n"))
    }

    /// Prints them all, and then fails if any is a problem.
    pub fn findings(self, findings: &[Finding], subject: String) -> Result<()> {
        let lines = findings
            .iter()
            .map(|finding| format!("{}  {}", if finding.ok { "ok     " } else { "PROBLEM" }, finding.text));
        self.say(&findings, joined(lines, "\n"))?;
        let problems = findings.iter().filter(|finding| !finding.ok).count() as u64;
        anyhow::ensure!(problems == 0, "{subject} has {}", count(problems, "problem"));
        Ok(())
    }

    pub async fn rows<Row: Serialize>(self, rows: Vec<Row>, columns: &[Column<Row>], if_none: &str) -> Result<()> {
        self.list(stream::iter(rows).map(Ok), columns, if_none).await
    }

    /// Prints a JSON array, or else a table.
    pub async fn list<Row: Serialize>(
        self,
        rows: impl Stream<Item = Result<Row, Refusal>>,
        columns: &[Column<Row>],
        if_none: &str,
    ) -> Result<()> {
        let (mut parts, mut out, mut any) = (pin!(rows.try_chunks(TABLE_ROWS)), BufWriter::new(io::stdout()), false);
        while let Some(part) = parts.try_next().await.map_err(|error| error.1)? {
            if self.json {
                for row in part {
                    write!(
                        out,
                        "{}{}",
                        if std::mem::replace(&mut any, true) { "," } else { "[" },
                        serde_json::to_string(&row)?
                    )?;
                }
            } else {
                any = true;
                writeln!(out, "{}", table(&part, columns))?;
            }
        }
        match (self.json, any) {
            (true, true) => writeln!(out, "]")?,
            (true, false) => writeln!(out, "[]")?,
            (false, true) => {}
            (false, false) => writeln!(out, "{}", printable(if_none))?,
        }
        Ok(out.flush()?)
    }
}

pub fn table<Row>(rows: &[Row], columns: &[Column<Row>]) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(columns.iter().map(|(heading, _)| heading));
    table.add_rows(
        rows.iter().map(|row| columns.iter().map(|(_, fill)| printable(&fill(row).replace(['\n', '\t'], " ")))),
    );
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// The start of a long text, for a cell.
pub fn brief(text: &str) -> String {
    match text.char_indices().nth(CELL_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

pub fn with_hint(text: &str, hint: &Option<String>) -> String {
    hint.as_ref().map_or(text.to_owned(), |hint| format!("{text}\n  try: {hint}"))
}

/// Empty for none.
pub fn optional(value: &Option<impl Display>) -> String {
    value.as_ref().map(ToString::to_string).unwrap_or_default()
}

pub fn joined(values: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(separator)
}

/// `1 queue`, `2 queues`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Shows control characters as escapes, except for line ends and tabs.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\t' => shown.push(character),
            _ if character.is_control() => shown.extend(character.escape_default()),
            _ => shown.push(character),
        }
    }
    shown
}

/// A note beside the result, on stderr.
pub fn note(text: impl Display) {
    eprintln!("{}", printable(&text.to_string()));
}

/// Drawn on stderr, and only if that is a terminal.
pub fn progress(total: u64, what: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len}").expect("a valid template");
    ProgressBar::new(total).with_style(style).with_message(what).with_finish(ProgressFinish::AndClear)
}

/// For work of unknown length.
pub fn spinner(what: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(what).with_finish(ProgressFinish::AndClear);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(std::time::Duration::from_millis(200));
    }
    spinner
}

/// Shows a spinner until the work is done.
pub async fn meanwhile<T>(what: &'static str, work: impl Future<Output = T>) -> T {
    let _spinner = spinner(what);
    work.await
}

#[derive(clap::Args)]
pub struct Confirm {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Confirm {
    pub fn is_needed(&self) -> bool {
        !self.yes
    }

    /// For what scripts do as a matter of course.
    pub fn ask_a_person(&self, question: impl Display) -> Result<()> {
        if io::stdin().is_terminal() { self.ask(question) } else { Ok(()) }
    }

    /// For what is allowed, and is often a mistake.
    pub fn warn(&self, doubt: impl Display) -> Result<()> {
        note(format!("note: {doubt}"));
        self.ask_a_person("Go ahead?")
    }

    pub fn ask(&self, question: impl Display) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            bail!(Refusal::invalid(format!("there is no terminal to ask on: {question}")).hint("add --yes"));
        }
        eprint!("{} [y/N] ", printable(&question.to_string()));
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        anyhow::ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
        Ok(())
    }
}
