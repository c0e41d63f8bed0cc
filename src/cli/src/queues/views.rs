//! How queues, and what is done to them, are shown to people.

use quorun_api::{ErrorGroup, OnExhausted, Pattern, QueueInfo, Registration, Span, StopInfo, Swept, gist, quoted};

use crate::output::{self, Column, brief, count, joined, optional};

const GROUPS_ON_A_SCREEN: usize = 15;

pub const REGISTRATIONS: &[Column<Registration>] = &[
    ("PATTERN", |registration| registration.pattern.to_string()),
    ("MODE", |registration| registration.mode.to_string()),
    ("MAXTIME", |registration| registration.maxtime().to_string()),
    ("ATTEMPTS", |registration| registration.attempts().to_string()),
    ("PAUSE", |registration| registration.pause().to_string()),
    ("TIMEOUT", |registration| registration.timeout().to_string()),
    ("LOST AFTER", |registration| registration.lost_after().to_string()),
    ("ALSO", |registration| {
        let options = [
            registration.group.as_ref().map(|group| format!("group {group}")),
            registration.user.as_ref().map(|user| format!("user {user}")),
            registration.max_active.map(|most| format!("max-active {most}")),
            registration.rate.map(|rate| format!("rate {rate}")),
            registration.batch.map(|batch| format!("batch {batch}")),
            (registration.on_exhausted == OnExhausted::Park).then(|| "on-exhausted park".to_owned()),
        ];
        joined(options.into_iter().flatten(), ", ")
    }),
];

pub const DESTINATION: Column<QueueInfo> = ("DESTINATION", |queue| optional(&queue.destination));

pub const QUEUES: &[Column<QueueInfo>] = &[
    ("QUEUE", |queue| queue.name.to_string()),
    ("STATUS", |queue| queue.status.to_string()),
    ("DEPTH", |queue| queue.depth.to_string()),
    ("AGE", |queue| optional(&queue.age.map(Span::rounded))),
    ("DRAINS IN", |queue| optional(&queue.drains_in.map(Span::rounded))),
    ("WHY", |queue| brief(&gist(queue.error.as_ref().unwrap_or(&queue.reason)))),
];

pub const QUEUE: &[Column<QueueInfo>] = &[
    ("queue", |queue| queue.name.to_string()),
    ("destination", DESTINATION.1),
    ("status", |queue| queue.status.to_string()),
    ("why", |queue| format!("it {}", queue.reason)),
    ("depth", |queue| queue.depth.to_string()),
    ("stops", |queue| optional(&(queue.stops > 0).then_some(queue.stops))),
    ("rate", |queue| optional(&queue.rate.map(|rate| format!("{rate:.1} units a second")))),
    ("drains in", |queue| optional(&queue.drains_in.map(Span::rounded))),
    ("first TID", |queue| optional(&queue.first_tid)),
    ("function", |queue| optional(&queue.first_function)),
    ("age", |queue| optional(&queue.age.map(Span::rounded))),
    ("attempts", |queue| optional(&(queue.attempts > 0).then_some(queue.attempts))),
    ("error", |queue| optional(&queue.error)),
];

pub const STOPS: &[Column<StopInfo>] = &[
    ("PATTERN", |stop| stop.pattern.to_string()),
    ("USER", |stop| stop.user.to_string()),
    ("SINCE", |stop| stop.time.to_string()),
    ("DRAINS", |stop| if stop.drain { "yes" } else { "no" }.to_owned()),
    ("REASON", |stop| optional(&stop.reason)),
];

pub const TALLIES: &[Column<quorun_api::Tally>] = &[
    ("REGISTRATION", |tally| optional(&tally.registration)),
    ("STATUS", |tally| tally.status.to_string()),
    ("QUEUES", |tally| tally.queues.to_string()),
    ("UNITS", |tally| tally.units.to_string()),
    ("OLDEST", |tally| tally.oldest.to_string()),
    ("IN", |tally| tally.oldest_queue.to_string()),
];

const ERRORS: &[Column<ErrorGroup>] = &[
    ("QUEUES", |group| group.queues.to_string()),
    ("UNITS", |group| group.units.to_string()),
    ("STATUS", |group| group.status.to_string()),
    ("FUNCTION", |group| optional(&group.function)),
    ("EXAMPLE", |group| group.example.to_string()),
    ("ERROR", |group| brief(&gist(&group.error))),
];

pub fn errors(groups: &[ErrorGroup], pattern: &Pattern, to: &str) -> String {
    let Some(largest) = groups.first() else { return "No queue has an error.".to_owned() };
    let (shown, rest) = groups.split_at(groups.len().min(GROUPS_ON_A_SCREEN));
    let mut text = output::table(shown, ERRORS);
    if !rest.is_empty() {
        let queues = count(rest.iter().map(|group| group.queues).sum(), "queue");
        text += &format!("\nand {} in {queues}; --json has them all", count(rest.len() as u64, "more cause"));
    }
    let (example, pattern) = (quoted(&largest.example), quoted(pattern));
    format!(
        "{text}\n\n  the whole error: quorun queue show {example}{to}\n  once it is mended: quorun queue retry {pattern}{to} [--error TEXT]"
    )
}

pub fn swept(swept: &Swept, verb: &str, noun: &str, dry_run: bool) -> String {
    let mut text = format!("{}{verb} {}", if dry_run { "would have " } else { "" }, count(swept.changed, noun));
    if swept.lifted > 0 {
        text += &format!(", and took off {}", count(swept.lifted, "stop"));
    }
    if let Some(reason) = &swept.skipped_because {
        text += &format!("\nskipped {}; the first because {reason}", swept.skipped);
    }
    if !swept.stops.is_empty() {
        text += &format!("\nThese stops stay:\n{}", output::table(&swept.stops, STOPS));
    }
    text
}
