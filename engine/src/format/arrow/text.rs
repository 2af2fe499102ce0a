//! Turns the text in which serde writes a time into the number that its column stores.
//! What the column would round is refused.

use penstock_core::time::{Timestamp, WrittenTime};

use super::column::NANOS_A_DAY;
use crate::format::flaw::Flaw;

pub(super) fn micros(text: &str) -> Result<i64, Flaw> {
    match WrittenTime::parse(text) {
        Some(time) => time.whole_micros().map_err(Flaw::new),
        None => text.parse().map(Timestamp::as_micros).map_err(Flaw::new),
    }
}

pub(super) fn days(text: &str) -> Result<i32, Flaw> {
    let day = WrittenTime::parse(text).filter(|time| time.as_date().is_ok());
    let day =
        day.ok_or_else(|| Flaw::new(format_args!("{text:?} is no date of the years up to 9999")))?;
    Ok((day.nanos() / NANOS_A_DAY) as i32)
}
