//! Instants and lengths of time: whole milliseconds when stored, text where people read them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Refusal;

/// An instant on the wall clock, in milliseconds since 1970. As text it is RFC 3339.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

/// A length of time in milliseconds. As text it is `500ms`, `90s`, `15m`, `2h` or `7d`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub u64);

impl Time {
    /// The year 9000 begins. It leaves room to reckon with years before the calendar's library ends.
    pub const LAST: Self = Self(221_845_392_000_000);

    pub fn now() -> Self {
        Self::from(jiff::Timestamp::now())
    }

    /// Reads a time, or a duration as that long ago.
    pub fn or_ago(text: &str) -> Result<Self, Refusal> {
        text.parse().map(|ago: Span| Self(Self::now().0.saturating_sub(ago.0))).or_else(|_| text.parse())
    }

    pub fn plus(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }

    pub fn since(self, earlier: Time) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

impl From<jiff::Timestamp> for Time {
    fn from(time: jiff::Timestamp) -> Self {
        Self(time.as_millisecond().max(0).unsigned_abs())
    }
}

impl From<Time> for jiff::Timestamp {
    fn from(time: Time) -> Self {
        Self::from_millisecond(time.min(Time::LAST).0 as i64).unwrap_or(Self::MAX)
    }
}

impl FromStr for Time {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let invalid = |_| format!("{text:?} is not a time with an offset, such as 2027-03-01T22:00:00+01:00");
        let time = text.parse::<jiff::Timestamp>().map(Self::from).map_err(invalid).map_err(Refusal::invalid)?;
        Refusal::first_of([(time >= Self::LAST, "a time must be before the year 9000")]).map(|()| time)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.3}", jiff::Timestamp::from(*self))
    }
}

impl Span {
    pub const fn seconds(seconds: u64) -> Self {
        Self(seconds * 1000)
    }

    pub const fn minutes(minutes: u64) -> Self {
        Self::seconds(minutes * 60)
    }

    pub const fn days(days: u64) -> Self {
        Self::minutes(days * 24 * 60)
    }

    /// Without the milliseconds, once they no longer matter.
    pub fn rounded(self) -> Self {
        if self.0 < 1000 { self } else { Self(self.0 - self.0 % 1000) }
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Duration::from_millis(span.0)
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(duration.as_millis().try_into().unwrap_or(u64::MAX))
    }
}

impl FromStr for Span {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        // In lower case, `15M` is minutes. The library would take it for months.
        let invalid = |_| Refusal::invalid(format!("{text:?} is not a duration, such as 500ms, 90s, 15m, 2h or 7d"));
        humantime::parse_duration(&text.to_lowercase()).map(Self::from).map_err(invalid)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut rest = self.0;
        for (size, unit) in [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")] {
            if rest >= size {
                write!(f, "{}{unit}", rest / size)?;
                rest %= size;
            }
        }
        if self.0 == 0 { f.write_str("0s") } else { Ok(()) }
    }
}

macro_rules! text_or_milliseconds {
    ($($type:ident),*) => {$(
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                if serializer.is_human_readable() { serializer.collect_str(self) } else { self.0.serialize(serializer) }
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                if deserializer.is_human_readable() {
                    String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
                } else {
                    u64::deserialize(deserializer).map(Self)
                }
            }
        }
    )*};
}

text_or_milliseconds!(Time, Span);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_read_back_as_they_print() {
        for (text, ms) in [("500ms", 500), ("1m30s", 90_000), ("2h", 7_200_000), ("7d", 604_800_000), ("0s", 0)] {
            assert_eq!(text.parse(), Ok(Span(ms)));
            assert_eq!(Span(ms).to_string(), text);
        }
        assert_eq!("15M".parse(), Ok(Span::minutes(15)));
        assert!("15".parse::<Span>().is_err());
    }

    #[test]
    fn a_time_needs_its_offset() {
        assert_eq!("1970-01-01 01:00:01+01:00".parse(), Ok(Time(1000)));
        assert!("2027-03-01T22:00:00".parse::<Time>().is_err());
    }
}
