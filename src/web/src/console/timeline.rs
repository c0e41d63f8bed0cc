//! The Gantt chart: ended, active and coming runs, by node and work process.

use std::collections::BTreeMap;

use maud::{Markup, html};
use quorun_api::*;
use quorun_schedule::Zone;

use super::forecast::{self, Coming};
use super::frame::{Shown, View};
use super::parts::{self, count, printable};
use super::visit::{Link, Visit};

/// Each width of the window, with the step of its ticks.
const ZOOMS: [(Span, Span); 7] = [
    (Span::minutes(1), Span::seconds(10)),
    (Span::minutes(5), Span::seconds(30)),
    (Span::minutes(15), Span::minutes(2)),
    (Span::minutes(60), Span::minutes(10)),
    (Span::minutes(6 * 60), Span::minutes(60)),
    (Span::days(1), Span::minutes(3 * 60)),
    (Span::days(7), Span::days(1)),
];
/// A run that is shorter than this part of the window is drawn together with its neighbours.
const CELLS: u64 = 150;
const MOST_LANES: usize = 32;
/// Of up to 10,000 runs each.
const MOST_PAGES: usize = 12;
const MOST_BARS: usize = 3000;

#[derive(Clone, Copy)]
struct Window {
    since: Time,
    until: Time,
    tick: Span,
}

struct Bar {
    start: Time,
    end: Time,
    /// For an active run, where the part that has passed ends.
    reached: Option<Time>,
    class: &'static str,
    label: String,
    title: String,
    link: Link,
}

#[derive(Default)]
struct Group {
    work_processes: usize,
    bars: Vec<Bar>,
    /// Each stands for several short runs.
    blocks: Vec<Bar>,
}

impl Window {
    fn width(self) -> Span {
        self.until.since(self.since)
    }

    fn grain(self) -> Span {
        Span(self.width().0 / CELLS)
    }

    fn share(self, from: Time, to: Time) -> f64 {
        100.0 * to.min(self.until).since(from.max(self.since)).0 as f64 / self.width().0 as f64
    }

    fn x(self, time: Time) -> String {
        format!("{:.2}%", self.share(self.since, time))
    }
}

/// Unless one is chosen, the narrowest window that holds the last dozen runs.
async fn window(visit: &Visit) -> Result<Window, Refusal> {
    let wanted = match visit.optional::<Span>("width")? {
        Some(width) => width,
        None => {
            let last = ListRuns {
                status: Some(RunStatus::Finished),
                newest_first: true,
                limit: Some(12),
                ..ListRuns::default()
            };
            let first = visit.ask(last).await?.rows.iter().filter_map(|run| run.started).min();
            first.map_or(Span::days(1), |first| Span(visit.now.since(first).0)).clamp(ZOOMS[1].0, Span::days(1))
        }
    };
    let (width, tick) = ZOOMS.into_iter().find(|(width, _)| *width >= wanted).unwrap_or(ZOOMS[ZOOMS.len() - 1]);
    let until =
        visit.optional("until")?.unwrap_or(visit.now.plus(Span(width.0 / 3))).clamp(Time(2 * width.0), Time::LAST);
    Ok(Window { since: Time(until.0 - width.0), until, tick })
}

pub async fn show(visit: &Visit) -> Shown {
    let window = window(visit).await?;
    let mut groups = BTreeMap::<Option<Name>, Group>::new();
    for node in visit.ask(ShowCluster {}).await?.nodes {
        groups.entry(Some(node.name)).or_default().work_processes = node.background.total as usize;
    }
    let cut_at = add_ended(visit, window, &mut groups).await?;
    let forecast = visit.ask(ShowForecast { until: window.until }).await?;
    let calendars = visit.calendars(forecast.runs.iter().flat_map(|run| &run.condition).collect()).await?;
    for coming in forecast::expand(&forecast, &calendars, window.since, window.until) {
        if coming.start <= window.until && coming.end >= window.since {
            groups.entry(coming.run.node.clone()).or_default().bars.push(coming_bar(
                visit,
                window,
                forecast.now,
                &coming,
            ));
        }
    }
    let is_empty = groups.values().all(|group| group.bars.is_empty() && group.blocks.is_empty());
    let unplaced = groups.remove(&None);
    let marks = marks(visit, window, &forecast);
    let content = html! {
        (parts::heading("Timeline", controls(visit, window)))
        @if is_empty {
            (parts::empty("No run falls into this window. To put one here:", &["quorun job submit -- sleep 60"]))
        }
        div.scroll { div.gantt {
            div.lane.scale { span {} svg { (scale(window, &marks)) } }
            div.lanes {
                svg.grid {
                    @for (time, class, _) in &marks {
                        line.(class) x1=(window.x(*time)) x2=(window.x(*time)) y1="0" y2="100%" {}
                    }
                }
                @for (node, group) in groups { (rows(window, node.as_deref().unwrap_or_default(), group)) }
                @if let Some(group) = unplaced { (rows(window, "Any node", group)) }
            }
        } }
        div.legend {
            @for (class, name) in [("good", "finished"), ("bad", "canceled"), ("busy", "active"), ("warn", "ready"), ("plain", "coming, with its usual length")] {
                span.key.(class) { (name) }
            }
        }
        @if let Some(time) = cut_at {
            p.muted { "Runs that ended before " (visit.time(time)) " are left out. Choose a narrower window for them." }
        }
        @if forecast.is_cut { p.muted { "More runs are active or coming than are drawn." } }
    };
    Ok(View::Live("Timeline".to_owned(), content))
}

fn controls(visit: &Visit, window: Window) -> Markup {
    let (width, names) = (window.width(), ZOOMS.map(|(width, _)| width.to_string()));
    let moved = |until: u64| visit.here().with("width", width).with("until", Time(until));
    html! {
        a.button href=(moved(window.until.0 - width.0 / 2)) { "Earlier" }
        a.button href=(visit.here().with("until", "")) { "Now" }
        a.button href=(moved(window.until.0 + width.0 / 2)) { "Later" }
        (parts::tabs(names.iter().map(|name| (&**name, visit.here().with("width", name), *name == width.to_string()))))
    }
}

/// Returns the time before which runs were left out.
async fn add_ended(
    visit: &Visit,
    window: Window,
    groups: &mut BTreeMap<Option<Name>, Group>,
) -> Result<Option<Time>, Refusal> {
    let mut listing = ListEnded { since: window.since, until: window.until, grain: window.grain(), from: None };
    let (mut single, mut cells) = (Vec::new(), BTreeMap::<_, EndedRuns>::new());
    for _ in 0..MOST_PAGES {
        let page = visit.ask(listing.clone()).await?;
        for row in page.rows {
            // A cell may be split between two pages.
            match cells.get_mut(&(row.node.clone(), row.ended.0 / listing.grain.0)) {
                Some(cell) if row.runs > 1 => {
                    (cell.runs, cell.canceled) = (cell.runs + row.runs, cell.canceled + row.canceled)
                }
                None if row.runs > 1 => _ = cells.insert((row.node.clone(), row.ended.0 / listing.grain.0), row),
                _ => single.push(row),
            }
        }
        listing.from = page.next;
        if listing.from.is_none() || single.len() >= MOST_BARS {
            break;
        }
    }
    for EndedRuns { node, started, ended, run, job, canceled, .. } in single {
        let (class, status) = if canceled > 0 { ("bad", RunStatus::Canceled) } else { ("good", RunStatus::Finished) };
        let title = format!(
            "{job}, run {run}: {status}, from {} for {}",
            visit.clock(started),
            parts::span(ended.since(started))
        );
        let link = visit.link("/run").with("id", run);
        groups.entry(Some(node)).or_default().bars.push(Bar {
            start: started,
            end: ended,
            reached: None,
            class,
            label: job.to_string(),
            title,
            link,
        });
    }
    for ((node, cell), EndedRuns { runs, canceled, ended, .. }) in cells {
        let (start, narrower) =
            (Time(cell * listing.grain.0), ZOOMS.into_iter().rfind(|(width, _)| 10 * width.0 <= window.width().0));
        let link = match narrower.or(Some(ZOOMS[0]).filter(|(width, _)| *width < window.width())) {
            Some((width, _)) => visit.here().with("width", width).with("until", ended.plus(Span(width.0 / 3))),
            None => visit.link("/runs"),
        };
        let title = format!("{} at {}, {canceled} canceled", count(runs, "short run"), visit.clock(start));
        let class = if canceled > 0 { "bad block" } else { "good block" };
        groups.entry(Some(node)).or_default().blocks.push(Bar {
            start,
            end: start.plus(listing.grain),
            reached: None,
            class,
            label: String::new(),
            title,
            link,
        });
    }
    Ok(listing.from.map(|cursor| cursor.ended))
}

fn coming_bar(visit: &Visit, window: Window, now: Time, Coming { run, start, end, is_band }: &Coming) -> Bar {
    let (class, reached) = match run.status {
        RunStatus::Active => ("busy coming", Some(now)),
        RunStatus::Ready => ("warn coming", None),
        _ => ("plain coming", None),
    };
    let when = match &run.condition {
        Some(condition) if *is_band => condition.to_string(),
        _ => format!("{} {}", if reached.is_some() { "since" } else { "expected at" }, visit.clock(*start)),
    };
    let length =
        run.length.map_or("with no history yet".to_owned(), |length| format!("usually for {}", parts::span(length)));
    let link = if run.condition.is_some() {
        visit.link("/job").with("name", &run.job)
    } else {
        visit.link("/run").with("id", run.run)
    };
    let end = if reached.is_some() { *end } else { start.plus(window.grain()).max(*end) };
    Bar {
        start: *start,
        end,
        reached,
        class,
        label: run.job.to_string(),
        title: format!("{}: {when}, {length}", run.job),
        link,
    }
}

/// Each bar takes the first lane that is free, so a node has as many as it had runs at once.
fn pack(mut bars: Vec<Bar>) -> Vec<Vec<Bar>> {
    let mut lanes = Vec::<Vec<Bar>>::new();
    bars.sort_by_key(|bar| bar.start);
    for bar in bars {
        match lanes.iter_mut().find(|lane| lane.last().is_none_or(|last| last.end <= bar.start)) {
            Some(lane) => lane.push(bar),
            None => lanes.push(vec![bar]),
        }
    }
    lanes
}

fn rows(window: Window, name: &str, group: Group) -> Markup {
    let mut lanes = pack(group.bars);
    let hidden: usize = lanes.iter().skip(MOST_LANES).map(Vec::len).sum();
    lanes.resize_with(lanes.len().max(group.work_processes.clamp(1, 4)).min(MOST_LANES), Vec::new);
    html! {
        div.group {
            @for (index, bars) in lanes.iter().enumerate() {
                div.lane {
                    span { b { @if index == 0 { (name) } } @if group.work_processes > 0 { (index + 1) } }
                    (lane(window, bars))
                }
            }
            @if !group.blocks.is_empty() { div.lane { span { b {} "short runs" } (lane(window, &group.blocks)) } }
            @if hidden > 0 { div.lane { span { b {} "and " (hidden) " more" } } }
        }
    }
}

/// In the bar if it fits there, or else behind it, or else cut short in it.
fn label_place(window: Window, bar: &Bar, next: Time) -> Option<(Time, Time)> {
    let needed = 0.8 + 0.68 * bar.label.chars().count() as f64;
    let places = [(bar.start, bar.end, needed), (bar.end, next, needed), (bar.start, bar.end, 4.0)];
    places.into_iter().find(|(from, to, least)| window.share(*from, *to) >= *least).map(|(from, to, _)| (from, to))
}

fn lane(window: Window, bars: &[Bar]) -> Markup {
    let width = |from, to| format!("{:.2}%", window.share(from, to).max(0.25));
    html! {
        svg {
            @for (index, bar) in bars.iter().enumerate() {
                @let (x, room) = (window.x(bar.start), bars.get(index + 1).map_or(window.until, |next| next.start));
                a.(bar.class) href=(bar.link) {
                    title { (printable(&bar.title)) }
                    rect x=(x) y="3" width=(width(bar.start, bar.end)) height="18" rx="3" {}
                    @if let Some(reached) = bar.reached {
                        rect.reached x=(x) y="3" width=(width(bar.start, reached)) height="18" rx="3" {}
                    }
                    @if let Some((from, to)) = label_place(window, bar, room) {
                        svg x=(window.x(from)) width=(width(from, to)) { text x="4" y="16" { (printable(&bar.label)) } }
                    }
                }
            }
        }
    }
}

/// The upright lines, each with its class and its text: ticks, switches of the mode, and now.
fn marks(visit: &Visit, window: Window, forecast: &Forecast) -> Vec<(Time, &'static str, String)> {
    let offset = 1000 * i64::from(visit.zone.1.zoned(window.since).offset().seconds());
    let first = window.since.0 + (-(window.since.0 as i64) - offset).rem_euclid(window.tick.0 as i64) as u64;
    let format = [(Span::days(1), "%a %d"), (Span::minutes(60), "%a %H:%M"), (Span::minutes(1), "%H:%M")]
        .into_iter()
        .find(|(least, _)| window.tick >= *least);
    let label = |time| visit.zone.1.zoned(time).strftime(format.map_or("%H:%M:%S", |(_, format)| format)).to_string();
    let mut marks: Vec<_> = (first..window.until.0)
        .step_by(window.tick.0 as usize)
        .map(|time| (Time(time), "tick", label(Time(time))))
        .collect();

    marks.extend(
        forecast
            .switches
            .iter()
            .map(|(time, mode)| (*time, "switch", format!("mode {}", mode.as_deref().unwrap_or("off")))),
    );
    if let Some((timetable, Ok(zone))) =
        forecast.timetable.as_ref().map(|it| (it, Zone::named(it.tz.as_deref().unwrap_or("UTC"))))
    {
        let coming = quorun_schedule::switches(timetable, &zone, forecast.now.max(window.since)).take(50);
        marks.extend(coming.map(|(time, mode)| (time, "switch", format!("mode {mode}"))));
    }
    marks.push((forecast.now, "now", String::new()));
    marks.retain(|(time, ..)| (window.since..window.until).contains(time));
    marks
}

fn scale(window: Window, marks: &[(Time, &str, String)]) -> Markup {
    html! {
        @for (time, class, text) in marks {
            text.(class) x=(window.x(*time)) dx="3" y=(if *class == "tick" { 30 } else { 13 }) { (text) }
        }
    }
}
