//! chrono's instants, dates and times of day.

use chrono::{
    DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, TimeZone, Timelike, Utc,
};

use crate::error::{Error, ErrorKind};
use crate::time::{FromInstant, Timestamp};

value_type! {
    DateTime<Utc>: Timestamp, joined as Self, key Schema::Tuple(vec![Schema::Timestamp, Schema::U32]),
    |time| (time.timestamp(), time.timestamp_subsec_nanos()),
    |(seconds, nanos): (i64, u32)| Self::from_timestamp(seconds, nanos)
}

value_type! {
    DateTime<FixedOffset>: Timestamp, joined as DateTime<Utc>, key DateTime::<Utc>::key_schema(),
    |time| time.to_utc(), |time: DateTime<Utc>| Some(time.into())
}

value_type! {
    NaiveDateTime: LocalDateTime, joined as Self, key Schema::LocalDateTime,
    |time| time.and_utc(), |time: DateTime<Utc>| Some(time.naive_utc())
}

value_type! {
    NaiveDate: Date, joined as Self, key Schema::Date,
    |day| (day.year(), day.month() as u8, day.day() as u8),
    |(year, month, day): (i32, u8, u8)| Self::from_ymd_opt(year, month.into(), day.into())
}

value_type! {
    NaiveTime: String, joined as Self, key Schema::Tuple(vec![Schema::U32, Schema::U32]),
    |time| (time.num_seconds_from_midnight(), time.nanosecond()),
    |(seconds, nanos): (u32, u32)| Self::from_num_seconds_from_midnight_opt(seconds, nanos)
}

#[diagnostic::do_not_recommend]
impl<Zone: TimeZone> FromInstant<DateTime<Zone>> for Timestamp {
    #[inline]
    fn from_instant(instant: &DateTime<Zone>) -> Self {
        Self::from_micros(instant.timestamp_micros())
    }
}

/// Rounds down to microseconds.
impl<Zone: TimeZone> From<DateTime<Zone>> for Timestamp {
    fn from(instant: DateTime<Zone>) -> Self {
        Self::from_instant(&instant)
    }
}

impl TryFrom<Timestamp> for DateTime<Utc> {
    type Error = Error;

    fn try_from(time: Timestamp) -> Result<Self, Error> {
        let too_far = || Error::new(ErrorKind::Data, format!("{time} is beyond chrono's calendar"));
        Self::from_timestamp_micros(time.as_micros()).ok_or_else(too_far)
    }
}
