//! Tells a count of milliseconds from the other numbers that stand for times.

/// The `time_format` in which `number` is a far likelier time than it is as milliseconds since 1970.
#[inline]
pub fn likelier_format(number: i64) -> Option<&'static str> {
    // Thirteen digits are the years from 2001 to 2286.
    if (1_000_000_000_000..10_000_000_000_000).contains(&number) { None } else { by_digits(number) }
}

fn by_digits(number: i64) -> Option<&'static str> {
    /// The last two days of 9999, which stand for "never".
    const END_OF_TIME: std::ops::Range<i64> = 253_402_128_000_000..253_402_300_800_000;
    match number.unsigned_abs().checked_ilog10()? + 1 {
        8 if is_date(number) => Some("%Y%m%d"),
        9 | 10 => Some("epoch_seconds"),
        12 if is_date(number / 10_000) && number / 100 % 100 < 24 && number % 100 < 60 => {
            Some("%Y%m%d%H%M")
        }
        14 if is_date(number / 1_000_000) => Some("%Y%m%d%H%M%S"),
        // Before 1970, 14 digits reach back to the year 1.
        14 if number > 0 => Some("epoch_micros"),
        15..=17 if !END_OF_TIME.contains(&number) => Some("epoch_micros"),
        18.. => Some("epoch_nanos"),
        _ => None,
    }
}

/// Whether a number is a date of these times, run together as 20130131 is.
fn is_date(number: i64) -> bool {
    let (year, month, day) = (number / 10_000, number / 100 % 100, number % 100);
    (1900..=2100).contains(&year) && (1..=12).contains(&month) && (1..=31).contains(&day)
}
