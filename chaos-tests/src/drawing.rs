//! Draws the faults, and the sends and attempts of one queue, around a violation.

use maud::{DOCTYPE, html};

use crate::check::Violation;
use crate::history::{History, Moment};

const BEFORE: Moment = 12_000_000;
const AFTER: Moment = 3_000_000;
/// Of sends, and of attempts: those nearest to the violation.
const ROWS: usize = 40;

pub fn around(history: &History, violation: &Violation) -> String {
    let (start, end) = (violation.at.saturating_sub(BEFORE), violation.at + AFTER);
    let concerns = |queue| violation.queue.as_ref().is_none_or(|own| own == queue);
    let faults = history.faults.iter().map(|it| (it.from, it.to, "#d33", it.what.clone()));
    let sends = history.sent.iter().flat_map(|sent| {
        let own = sent.units.iter().filter(|(_, queues)| queues.iter().any(concerns));
        own.map(|(id, _)| (sent.asked, sent.answered, "#888", format!("send {id:?}: {:?}", sent.fate)))
    });
    let attempts = history.attempts.iter().filter(|it| it.places.iter().any(|place| concerns(&place.name))).map(|it| {
        let how = history
            .ends
            .get(&(it.unit, it.fence))
            .map_or("killed", |(_, is_done)| if *is_done { "done" } else { "not done" });
        let text = format!(
            "{:?}, sequence {}, attempt {}, fence {}, worker {}: {how}",
            it.unit, it.places[0].sequence, it.number, it.fence, it.worker
        );
        (it.began, history.end_of(it), "#26c", text)
    });
    let mut rows = Vec::new();
    for mut kind in [faults.collect::<Vec<_>>(), sends.collect(), attempts.collect()] {
        kind.retain(|(from, to, ..)| *from <= end && *to >= start);
        kind.sort_by_key(|(from, to, ..)| violation.at.clamp(*from, *to.max(from)).abs_diff(violation.at));
        rows.extend(kind.into_iter().take(ROWS));
    }
    rows.sort_by_key(|(from, ..)| *from);
    let x = |at: Moment| 800.0 * (at.clamp(start, end) - start) as f64 / (end - start) as f64;
    let page = html! {
        (DOCTYPE) meta charset="utf-8";
        h2 { (violation.promise) ": " (violation.text) }
        svg width="1500" height=(16 * rows.len() + 20) font-size="12" font-family="monospace" {
            line x1=(x(violation.at)) x2=(x(violation.at)) y2="100%" stroke="black" {}
            @for (index, (from, to, colour, text)) in rows.iter().enumerate() {
                rect x=(x(*from)) y=(16 * index) width=((x(*to) - x(*from)).max(2.0)) height="12" fill=(colour) {}
                text x="810" y=(16 * index + 10) { (format!("{:+9.3} s  {text}", (*from as f64 - violation.at as f64) / 1e6)) }
            }
        }
    };
    page.into_string()
}
