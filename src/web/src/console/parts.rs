//! The pieces that pages are made of. maud escapes all text; these also keep control characters from acting.

use std::fmt::Display;

use itertools::Itertools;
use maud::{Markup, Render, html};
use quorun_api::{Name, QueueName, Refusal, RunId, Span, Tid, Time};

use super::visit::{Link, Visit};

pub const ROWS: usize = 100;
/// Of a table that has no pages.
pub const MOST_ROWS: usize = 1200;

/// Control characters become their pictures, and those that turn the direction of writing a plain mark.
pub fn printable(text: &str) -> String {
    let shown = |character| match character {
        '\n' | '\t' => character,
        '\0'..='\x1f' => char::from_u32(0x2400 + character as u32).unwrap_or(character),
        '\x7f'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => char::REPLACEMENT_CHARACTER,
        _ => character,
    };
    text.replace("\r\n", "\n").chars().map(shown).collect()
}

/// `1,234,567`.
pub fn number(value: u64) -> String {
    value.to_string().as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",")
}

pub fn count(value: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(value), if value == 1 { "" } else { "s" })
}

/// In its two largest units.
pub fn span(span: Span) -> String {
    let unit =
        [(86_400_000, 3_600_000), (3_600_000, 60_000), (1000, 1000)].into_iter().find(|(size, _)| span.0 >= *size);
    Span(span.0 - span.0 % unit.map_or(1, |(_, unit)| unit)).to_string()
}

pub fn maybe(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// The class that gives a status its colour.
pub fn tone(status: &str) -> &'static str {
    match status {
        "SYSFAIL" | "ANORETRY" | "VBERROR" | "CANCELED" | "DOWN" | "DENIED" => "bad",
        "CPICERR" | "ARETRY" | "RETRY" | "STOP" | "STOPPED" | "WAITSTOP" | "WAITING" | "WAITUPDA" | "MODIFY"
        | "PARKED" | "PREPARED" | "DRAINING" | "SUSPENDED" => "warn",
        "RUNNING" | "ACTIVE" | "LEADER" => "busy",
        "FINISHED" | "DONE" | "UP" => "good",
        _ => "plain",
    }
}

pub fn badge(status: impl Display) -> Markup {
    let status = status.to_string();
    html! { span.badge.(tone(&status)) { (status) } }
}

pub fn hint(hint: Option<&String>) -> Markup {
    html! { @if let Some(hint) = hint { p.hint { "Try " code { (printable(hint)) } } } }
}

pub fn refused(refusal: &Refusal) -> Markup {
    html! { div.notice.bad #outcome role="alert" { p { (printable(&refusal.message)) } (hint(refusal.hint.as_ref())) } }
}

/// What a page shows while it has nothing: how to begin.
pub fn empty(text: &str, commands: &[&str]) -> Markup {
    html! { div.empty { p { (text) } @if !commands.is_empty() { pre { (commands.join("\n")) } } } }
}

pub fn heading(title: impl Render, beside: Markup) -> Markup {
    html! { div.heading { h1 { (title) } div.actions { (beside) } } }
}

pub fn section(title: &str, beside: Markup, content: Markup) -> Markup {
    html! { section { div.heading { h2 { (title) } div.actions { (beside) } } (content) } }
}

/// Those that are empty are left out.
pub fn facts<const N: usize>(facts: [(&str, &dyn Render); N]) -> Markup {
    let facts = facts.map(|(name, value)| (name, value.render()));
    html! {
        dl.facts { @for (name, value) in facts { @if !value.0.is_empty() { div { dt { (name) } dd { (value) } } } } }
    }
}

/// A heading that starts with `#` is for numbers. With no rows, it gives `otherwise`.
pub fn table<Row>(headings: &[&str], rows: &[Row], otherwise: Markup, cells: impl Fn(&Row) -> Markup) -> Markup {
    if rows.is_empty() {
        return otherwise;
    }
    html! {
        div.scroll { table {
            thead {
                tr {
                    @for heading in headings {
                        th.number[heading.starts_with('#')] { (heading.trim_start_matches('#')) }
                    }
                }
            }
            tbody { @for row in rows.iter().take(MOST_ROWS) { tr { (cells(row)) } } }
        } }
        @if rows.len() > MOST_ROWS { p.muted { "There are more. The command line lists them all." } }
    }
}

pub fn tabs<'a>(tabs: impl IntoIterator<Item = (&'a str, Link, bool)>) -> Markup {
    html! {
        nav.tabs {
            @for (name, link, is_current) in tabs {
                a href=(link) aria-current=[is_current.then_some("true")] { (name) }
            }
        }
    }
}

impl Visit {
    pub fn clock(&self, time: Time) -> String {
        let (then, today) = (self.zone.1.zoned(time), self.zone.1.zoned(self.now).date());
        then.strftime(if then.date() == today { "%H:%M:%S" } else { "%Y-%m-%d %H:%M:%S" }).to_string()
    }

    pub fn time(&self, time: impl Into<Option<Time>>) -> Markup {
        html! {
            @if let Some(time) = time.into() {
                time datetime=(time) title=(self.zone.1.show(time)) { (self.clock(time)) }
            }
        }
    }

    pub fn queue(&self, name: &QueueName) -> Markup {
        html! { a.name href=(self.link("/queue").with("name", name)) { (printable(name)) } }
    }

    pub fn unit(&self, tid: &Tid) -> Markup {
        html! { a.name href=(self.link("/unit").with("tid", tid)) { (printable(tid)) } }
    }

    pub fn job(&self, name: &Name) -> Markup {
        html! { a.name href=(self.link("/job").with("name", name)) { (printable(name)) } }
    }

    pub fn run(&self, id: RunId) -> Markup {
        html! { a.name href=(self.link("/run").with("id", id)) { (id) } }
    }

    /// Tabs that set one parameter. The first is the default, and has an empty value.
    pub fn choice(&self, name: &str, options: &[(&str, &str)]) -> Markup {
        tabs(options.iter().map(|(label, value)| (*label, self.here().with(name, value), self.text(name) == *value)))
    }

    /// A box that sets one parameter, and keeps these others.
    pub fn filter(&self, name: &str, label: &str, kept: &[&str]) -> Markup {
        html! {
            form.filter role="search" {
                @for kept in ["client", "to"].iter().chain(kept) {
                    input type="hidden" name=(kept) value=(self.text(kept));
                }
                input type="search" name=(name) value=(self.text(name)) placeholder=(label) aria-label=(label);
            }
        }
    }

    pub fn pager(&self, next: Option<impl Display>) -> Markup {
        html! {
            div.pager {
                @if !self.text("from").is_empty() { a.button href=(self.here()) { "First page" } }
                @if let Some(next) = next { a.button rel="next" href=(self.here().with("from", next)) { "Next page" } }
            }
        }
    }
}
