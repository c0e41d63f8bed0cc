//! Small charts of a client's last minutes.

use itertools::Itertools;
use maud::{Markup, html};
use quorun_api::Time;

use super::parts::{number, span};
use crate::Pulse;

/// A rate is taken over so many pulses, which evens it out.
const SMOOTHING: usize = 3;

type Line = (&'static str, &'static str, Vec<(Time, f64)>);

pub fn throughput(pulses: &[Pulse]) -> Markup {
    let rate = |total: fn(&Pulse) -> u64| {
        let pairs = pulses.iter().enumerate().skip(1).map(|(at, new)| (&pulses[at.saturating_sub(SMOOTHING)], new));
        let rate = |old: &Pulse, new: &Pulse| {
            1000.0 * total(new).saturating_sub(total(old)) as f64 / new.time.since(old.time).0.max(1) as f64
        };
        pairs.map(|(old, new)| (new.time, rate(old, new))).collect()
    };
    chart("Units a second", &[("sent", "plain", rate(|pulse| pulse.sent)), ("done", "busy", rate(|pulse| pulse.done))])
}

pub fn backlog(pulses: &[Pulse]) -> Markup {
    chart("Backlog", &[("units", "warn", pulses.iter().map(|pulse| (pulse.time, pulse.backlog as f64)).collect())])
}

fn figure(value: f64) -> String {
    if value < 10.0 && value.fract() != 0.0 { format!("{value:.1}") } else { number(value.round() as u64) }
}

/// The least of 1, 2, 5, 10, 20 and so on that is no lower.
fn ceiling(value: f64) -> f64 {
    (0..19)
        .flat_map(|power| [1.0, 2.0, 5.0].map(|step| step * 10f64.powi(power)))
        .find(|top| *top >= value)
        .unwrap_or(value)
}

fn chart(title: &str, lines: &[Line]) -> Markup {
    let all = || lines.iter().flat_map(|(.., points)| points);
    let top = ceiling(all().map(|(_, value)| *value).fold(0.0, f64::max));
    let (first, last) = all().map(|(time, _)| *time).minmax().into_option().unwrap_or_default();
    let width = last.since(first);
    let place = |(time, value): &(Time, f64)| {
        format!("{:.1},{:.1}", 1000.0 * time.since(first).0 as f64 / width.0.max(1) as f64, 99.0 - 98.0 * value / top)
    };
    html! {
        figure.chart {
            figcaption {
                h2 { (title) }
                @for (name, tone, points) in lines {
                    span.key.(tone) { b { (figure(points.last().map_or(0.0, |(_, value)| *value))) } " " (name) }
                }
            }
            span.axis { (figure(top)) }
            svg viewBox="0 0 1000 100" preserveAspectRatio="none" role="img" aria-label=(title) {
                @for (_, tone, points) in lines {
                    @let points = points.iter().map(place).join(" ");
                    g.(tone) { polygon points={ "0,100 " (points) " 1000,100" } {} polyline points=(points) {} }
                }
            }
            div.axis { span { (span(width.rounded())) " ago" } span { "now" } }
        }
    }
}
