//! Durations: short constructors, and their form in microseconds and in text.

use std::time::Duration;

/// `n` microseconds.
pub const fn micros(n: u64) -> Duration {
    Duration::from_micros(n)
}

/// `n` milliseconds.
pub const fn millis(n: u64) -> Duration {
    Duration::from_millis(n)
}

/// `n` seconds.
pub const fn secs(n: u64) -> Duration {
    Duration::from_secs(n)
}

/// `n` minutes.
pub const fn mins(n: u64) -> Duration {
    secs(n.saturating_mul(60))
}

/// `n` hours.
pub const fn hours(n: u64) -> Duration {
    mins(n.saturating_mul(60))
}

/// `n` days of 24 hours.
pub const fn days(n: u64) -> Duration {
    hours(n.saturating_mul(24))
}

/// Whole microseconds, up to about 292,000 years.
#[inline]
pub fn to_micros(duration: Duration) -> i64 {
    i64::try_from(duration.as_micros()).unwrap_or(i64::MAX)
}

const UNITS: [(i64, &str); 5] = [
    (86_400_000_000, "d"),
    (3_600_000_000, "h"),
    (60_000_000, "min"),
    (1_000_000, "s"),
    (1_000, "ms"),
];

/// Microseconds as a query would write them, such as `90s`.
pub fn show(micros: i64) -> String {
    match UNITS.iter().find(|(size, _)| micros % size == 0) {
        Some(_) if micros == 0 => "0s".to_owned(),
        Some((size, unit)) => format!("{}{unit}", micros / size),
        None => format!("{micros}us"),
    }
}

/// Undoes [`show`], whose text a checkpoint of format 1 holds.
pub fn read_shown(text: &str) -> Option<i64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let (size, _) = UNITS.into_iter().chain([(1, "us")]).find(|(_, name)| *name == unit)?;
    number.parse::<i64>().ok()?.checked_mul(size)
}

/// How far the right row of a join lies from the left one in time: a duration with a direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shift(pub(crate) i64);

impl Shift {
    /// The right row is this much before the left one.
    pub fn earlier(by: Duration) -> Self {
        Self(-to_micros(by))
    }

    /// The right row is this much after the left one.
    pub fn later(by: Duration) -> Self {
        Self(to_micros(by))
    }
}
