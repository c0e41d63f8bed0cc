//! Between instants and the wall clocks of a time zone.

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use quorun_api::{Date, Moment, Refusal, Time};

/// The step between two different times.
pub(crate) const TICK: SignedDuration = SignedDuration::from_millis(1);

#[derive(Debug, Clone)]
pub struct Zone(pub(crate) TimeZone);

impl Zone {
    pub fn named(name: &str) -> Result<Self, Refusal> {
        if name.eq_ignore_ascii_case("UTC") {
            return Ok(Self(TimeZone::UTC));
        }
        let known = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown());
        known
            .map(Self)
            .ok_or_else(|| Refusal::invalid(format!("{name:?} is not an IANA time zone, such as Europe/Berlin")))
    }

    /// A time that the clock skips is the instant of the jump. One that it repeats is the first.
    pub(crate) fn resolve(&self, time: DateTime) -> Timestamp {
        let ambiguous = self.0.to_ambiguous_timestamp(time);
        let earlier = ambiguous.earlier().unwrap_or(Timestamp::MAX);
        let jump = matches!(ambiguous.offset(), AmbiguousOffset::Gap { .. }).then(|| self.0.following(earlier).next());
        jump.flatten().map_or(earlier, |jump| jump.timestamp())
    }

    pub fn instant(&self, moment: Moment) -> Time {
        match moment {
            Moment::Instant(time) => time,
            Moment::Local(time) => self.resolve(time).into(),
        }
    }

    pub(crate) fn local(&self, time: Timestamp) -> DateTime {
        self.0.to_datetime(time)
    }

    pub fn date(&self, time: Time) -> Date {
        Date(self.local(time.into()).date())
    }

    pub(crate) fn start_of(&self, day: Date) -> Timestamp {
        self.resolve(day.0.into())
    }

    pub fn zoned(&self, time: Time) -> jiff::ZonedDateTime {
        Timestamp::from(time).to_zoned_datetime(self.0.clone())
    }

    /// In RFC 3339, with the zone's offset.
    pub fn show(&self, time: Time) -> String {
        let time = Timestamp::from(time);
        time.display_with_offset(self.0.to_offset(time)).to_string()
    }
}
