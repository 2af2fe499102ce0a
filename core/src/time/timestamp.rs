//! An instant, and how it is written and read.

use std::fmt;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::duration::to_micros;
use super::numbers::likelier_format;
use super::quick;
use super::written::WrittenTime;
use crate::sealed::Sealed;

/// The newtype name under which a timestamp meets serde, so that our own formats can store it as a
/// number.
pub const TIMESTAMP_NAME: &str = "penstock::Timestamp";

/// An instant, in microseconds since 1970-01-01T00:00:00Z.
///
/// Text formats write it as RFC 3339 in UTC. They read ISO 8601, taking a time without an offset
/// as UTC, or a whole number of **milliseconds** since 1970. A number is refused that is far
/// more likely in another unit, or a date run together. Arithmetic saturates.
///
/// ```
/// use penstock::prelude::*;
///
/// let noon: Timestamp = "2013-01-01 07:00:00-05:00".parse()?;
/// assert_eq!((noon + mins(90)).to_string(), "2013-01-01T13:30:00Z");
/// # Ok::<(), penstock::BoxError>(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// Before every other instant.
    pub const MIN: Self = Self(i64::MIN);
    /// After every other instant.
    pub const MAX: Self = Self(i64::MAX);
    /// 1970-01-01T00:00:00Z.
    pub const EPOCH: Self = Self(0);

    /// The instant this many microseconds after 1970.
    pub const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    /// The instant this many milliseconds after 1970.
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis.saturating_mul(1_000))
    }

    /// The instant this many seconds after 1970.
    pub const fn from_secs(secs: i64) -> Self {
        Self(secs.saturating_mul(1_000_000))
    }

    /// Rounded down. Every calendar's times are within reach.
    pub(crate) fn from_nanos(nanos: i128) -> Self {
        Self(nanos.div_euclid(1_000) as i64)
    }

    #[doc(hidden)]
    pub fn of_written(time: WrittenTime) -> Self {
        Self::from_nanos(time.nanos())
    }

    /// Microseconds since 1970.
    pub const fn as_micros(self) -> i64 {
        self.0
    }

    /// Milliseconds since 1970, rounded down.
    pub const fn as_millis(self) -> i64 {
        self.0.div_euclid(1_000)
    }

    /// Seconds since 1970, rounded down.
    pub const fn as_secs(self) -> i64 {
        self.0.div_euclid(1_000_000)
    }

    /// The system's time.
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// The time from `earlier` to this instant, or zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(if self > earlier { self.0.abs_diff(earlier.0) } else { 0 })
    }
}

/// Makes an event time of an instant: a [`Timestamp`] or, with the cargo features of their names,
/// chrono's `DateTime` and jiff's `Timestamp` and `ZonedDateTime`. It is rounded down to microseconds.
// With the instant as a parameter, a lone impl lets `text.parse()?` be inferred as a `Timestamp`.
#[diagnostic::on_unimplemented(
    message = "`{I}` is not an instant",
    label = "this cannot be an event time",
    note = "chrono's and jiff's instants need the cargo feature `chrono` or `jiff` of `penstock`",
    note = "convert a number with `Timestamp::from_millis` or `from_secs`, and give a local time its zone"
)]
pub trait FromInstant<I>: Sealed {
    /// The same instant.
    fn from_instant(instant: &I) -> Timestamp;
}

impl Sealed for Timestamp {}

#[diagnostic::do_not_recommend]
impl FromInstant<Timestamp> for Timestamp {
    #[inline]
    fn from_instant(instant: &Timestamp) -> Timestamp {
        *instant
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        match time.duration_since(UNIX_EPOCH) {
            Ok(after) => Self::EPOCH + after,
            Err(before) => Self::EPOCH - before.duration(),
        }
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(to_micros(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(to_micros(duration)))
    }
}

impl AddAssign<Duration> for Timestamp {
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

impl SubAssign<Duration> for Timestamp {
    fn sub_assign(&mut self, duration: Duration) {
        *self = *self - duration;
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Ok(time) = jiff::Timestamp::from_microsecond(self.0) {
            return time.fmt(f);
        }
        match WrittenTime::utc(i128::from(self.0) * 1_000) {
            Some(time) => time.fmt(f),
            // The calendar ends at the years -9999 and 9999.
            None => write!(f, "{}us", self.0),
        }
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The text is not a [`Timestamp`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseTimestampError(String);

impl fmt::Display for ParseTimestampError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "expected a time such as 2013-01-31T10:00:00Z, found {:?}", self.0)
    }
}

impl std::error::Error for ParseTimestampError {}

impl FromStr for Timestamp {
    type Err = ParseTimestampError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(micros) = quick::read(text) {
            return Ok(Self(micros));
        } else if let Ok(time) = text.parse::<jiff::Timestamp>() {
            return Ok(Self::from_nanos(time.as_nanosecond()));
        }
        let time = WrittenTime::parse(text).map(Self::of_written);
        time.or_else(|| text.strip_suffix("us")?.parse().ok().map(Self))
            .ok_or_else(|| ParseTimestampError(text.to_owned()))
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Body(Timestamp);
        impl Serialize for Body {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                if !serializer.is_human_readable() {
                    return serializer.serialize_i64(self.0.0);
                }
                match quick::write(self.0.0, &mut quick::LAYOUT.clone()) {
                    Some(text) => serializer.serialize_str(text),
                    None => serializer.collect_str(&self.0),
                }
            }
        }
        serializer.serialize_newtype_struct(TIMESTAMP_NAME, &Body(*self))
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(TIMESTAMP_NAME, Visitor)
    }
}

#[cold]
fn unlikely<E: de::Error>(number: i64, format: &str) -> E {
    E::custom(format_args!(
        "{number} is unlikely to be milliseconds since 1970, and looks like `{format}`: read it as \
         an `i64`, and convert that, as with `Timestamp::from_secs` or `from_millis`"
    ))
}

struct Visitor;

impl<'de> de::Visitor<'de> for Visitor {
    type Value = Timestamp;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a time such as 2013-01-31T10:00:00Z, or milliseconds since 1970")
    }

    #[inline(always)]
    fn visit_newtype_struct<D: Deserializer<'de>>(self, body: D) -> Result<Timestamp, D::Error> {
        if body.is_human_readable() {
            body.deserialize_any(self)
        } else {
            i64::deserialize(body).map(Timestamp)
        }
    }

    #[inline]
    fn visit_i64<E: de::Error>(self, millis: i64) -> Result<Timestamp, E> {
        if let Some(format) = likelier_format(millis) {
            return Err(unlikely(millis, format));
        }
        let micros = millis.checked_mul(1_000);
        micros.map(Timestamp).ok_or_else(|| E::invalid_value(de::Unexpected::Signed(millis), &self))
    }

    #[inline]
    fn visit_u64<E: de::Error>(self, millis: u64) -> Result<Timestamp, E> {
        match i64::try_from(millis) {
            Ok(millis) => self.visit_i64(millis),
            Err(_) => Err(E::invalid_value(de::Unexpected::Unsigned(millis), &self)),
        }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Timestamp, E> {
        text.parse().map_err(E::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_instant_agree() {
        let expected = Timestamp::from_secs(1_357_034_400);
        for text in [
            "2013-01-01T10:00:00Z",
            "2013-01-01 10:00:00",
            "2013-01-01T05:00-05:00",
            "20130101T100000Z",
            "2013-01-01t10:00:00,000z",
            "2013-01-01 11:00:00 +0100",
            "2013-01-01 10:00:00 UTC",
            "2013-W01-2T10:00Z",
            "2013W012T10",
            "2013-001T10:00",
            "2012-12-31T24:00-10:00",
            "2013/1/1 10:00",
            " 2013-01-01T10:00Z ",
            "2013-01-01 9:00:00 -0100",
            "2013-01-01 11:00:00 +0100 CET",
            "2013-01-01 10:00:00 +0000 UTC m=+0.25",
        ] {
            assert_eq!(text.parse(), Ok(expected), "{text}");
        }
        assert_eq!(serde_json::from_str::<Timestamp>("1357034400000").unwrap(), expected);
    }

    #[test]
    fn ambiguous_text_is_refused() {
        for text in [
            "01/02/2013",
            "",
            "2013-01-01T10:00:00[America/New_York]",
            "2013-13-01",
            "2013-01",
            "2013-01-01 10:00 PM",
            "2013-01-01 10:00 EST",
            "2013-01-01T24:30",
            "2013-01-01 10:00 +0100 PM",
        ] {
            assert!(text.parse::<Timestamp>().is_err(), "{text}");
        }
    }

    #[test]
    fn every_instant_survives_text() {
        for micros in [i64::MIN, -1, 0, 1, 1_357_034_400_000_001, 253_402_300_799_999_999, i64::MAX]
        {
            let time = Timestamp::from_micros(micros);
            assert_eq!(time.to_string().parse(), Ok(time));
        }
    }
}
