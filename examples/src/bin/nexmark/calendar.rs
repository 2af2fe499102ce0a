//! The days and minutes that queries group and file by, in UTC.

use chrono::{DateTime, NaiveDate, Timelike, Utc};
use penstock::Timestamp;

fn utc(time: Timestamp) -> DateTime<Utc> {
    DateTime::from_timestamp_millis(time.as_millis()).expect("the events are of this century")
}

pub(crate) fn day_of(time: Timestamp) -> NaiveDate {
    utc(time).date_naive()
}

pub(crate) fn hour_of(time: Timestamp) -> u32 {
    utc(time).hour()
}

/// Such as `23:55`.
pub(crate) fn minute_of(time: Timestamp) -> String {
    format!("{:02}:{:02}", hour_of(time), utc(time).minute())
}
