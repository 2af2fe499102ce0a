//! jiff's instants, dates and times of day. As keys they have the bytes of chrono's.

use jiff::ZonedDateTime;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;

use crate::error::{Error, ErrorKind};
use crate::time::{FromInstant, Timestamp, WrittenTime};

const NANOS: i128 = 1_000_000_000;

/// Whole seconds, and the nanoseconds after them.
fn split(nanos: i128) -> (i64, u32) {
    (nanos.div_euclid(NANOS) as i64, nanos.rem_euclid(NANOS) as u32)
}

fn joined((seconds, nanos): (i64, u32)) -> i128 {
    i128::from(seconds) * NANOS + i128::from(nanos)
}

value_type! {
    jiff::Timestamp: Timestamp, joined as Self, key Schema::Tuple(vec![Schema::Timestamp, Schema::U32]),
    |time| split(time.as_nanosecond()), |parts: (i64, u32)| Self::from_nanosecond(joined(parts)).ok()
}

// No column but one of text can keep its zone.
value_type! {
    ZonedDateTime: String, joined as jiff::Timestamp, key jiff::Timestamp::key_schema(),
    |time| time.timestamp(), |time: jiff::Timestamp| Some(time.to_zoned_datetime(TimeZone::UTC))
}

value_type! {
    DateTime: LocalDateTime, joined as Self, key Schema::LocalDateTime,
    |time| split(WrittenTime { local: *time, offset: None }.nanos()),
    |parts: (i64, u32)| WrittenTime::utc(joined(parts)).map(|time| time.local)
}

value_type! {
    Date: Date, joined as Self, key Schema::Date,
    |day| (day.year().into(), day.month(), day.day()),
    |(year, month, day): (i32, i8, i8)| year.try_into().ok().and_then(|year| Self::new(year, month, day).ok())
}

value_type! {
    Time: String, joined as Self, key Schema::Tuple(vec![Schema::U32, Schema::U32]),
    |time| (time.duration_since(Self::MIN).as_secs() as u32, time.subsec_nanosecond() as u32),
    |(seconds, nanos): (u32, u32)| Self::MIN.checked_add(std::time::Duration::new(seconds.into(), nanos)).ok()
}

#[diagnostic::do_not_recommend]
impl FromInstant<jiff::Timestamp> for Timestamp {
    #[inline]
    fn from_instant(instant: &jiff::Timestamp) -> Self {
        Self::from_nanos(instant.as_nanosecond())
    }
}

#[diagnostic::do_not_recommend]
impl FromInstant<ZonedDateTime> for Timestamp {
    #[inline]
    fn from_instant(instant: &ZonedDateTime) -> Self {
        instant.timestamp().into()
    }
}

/// Rounds down to microseconds.
impl From<jiff::Timestamp> for Timestamp {
    fn from(instant: jiff::Timestamp) -> Self {
        Self::from_instant(&instant)
    }
}

impl TryFrom<Timestamp> for jiff::Timestamp {
    type Error = Error;

    fn try_from(time: Timestamp) -> Result<Self, Error> {
        Self::from_microsecond(time.as_micros())
            .map_err(|error| Error::wrap(ErrorKind::Data, error))
    }
}
