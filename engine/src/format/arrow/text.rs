//! Turns the text in which serde writes a decimal or a time into the number that its column stores.
//! What the column would round is refused.

use penstock_core::record::Digits;
use penstock_core::time::{Timestamp, WrittenTime};

use super::column::NANOS_A_DAY;
use super::flaw::Flaw;

pub(super) fn decimal(text: &str, digits: u8, places: i8) -> Result<i128, Flaw> {
    let number = Digits::parse(text).and_then(|number| number.scaled(places.into()));
    number.filter(|number| number.unsigned_abs() < 10_u128.pow(digits.into())).ok_or_else(|| {
        Flaw::new(format_args!(
            "{text} does not fit decimal({digits}, {places}): round it, as with \
             `round_dp({places})`, or give the column another `decimal_type`"
        ))
    })
}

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
