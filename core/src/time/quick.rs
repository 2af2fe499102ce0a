//! The commonest spelling of an instant, written and read with no formatter and no parser. Rows have
//! one or more each, and the general ways took a tenth of the time of a query that copies them.

use std::ops::Range;

use jiff::civil::{Date, Time};
use jiff::tz::Offset;

/// The longest text. The fraction ends at its last digit that is not zero.
pub(super) const LAYOUT: [u8; 27] = *b"0000-00-00T00:00:00.000000Z";

/// Where the digits of each part are, from the year to the microsecond.
const PARTS: [Range<usize>; 7] = [0..4, 5..7, 8..10, 11..13, 14..16, 17..19, 20..26];
const BETWEEN: usize = 10;
const POINT: usize = 19;

/// Fills in `text`, which is a [`LAYOUT`], unless the year has no four digits.
pub(super) fn write(micros: i64, text: &mut [u8; 27]) -> Option<&str> {
    let at = Offset::UTC.to_datetime(jiff::Timestamp::from_microsecond(micros).ok()?);
    let [month, day, hour, minute, second] =
        [at.month(), at.day(), at.hour(), at.minute(), at.second()].map(|part| part as u32);
    let (year, fraction) = (u32::try_from(at.year()).ok()?, at.subsec_nanosecond() as u32 / 1000);
    for (part, mut value) in
        PARTS.into_iter().zip([year, month, day, hour, minute, second, fraction])
    {
        for digit in text[part].iter_mut().rev() {
            (*digit, value) = (b'0' + (value % 10) as u8, value / 10);
        }
    }
    let last_digit = (POINT + 1..26).rfind(|at| text[*at] != b'0');
    let end = last_digit.map_or(POINT, |at| at + 1);
    text[end] = b'Z';
    str::from_utf8(&text[..=end]).ok()
}

/// The microseconds of such a text, which may have zeros at the end of its fraction. As databases
/// write it, it has a space for the `T`, and no `Z`.
pub(super) fn read(text: &str) -> Option<i64> {
    let (given, mut text) = (text.strip_suffix('Z').unwrap_or(text).as_bytes(), LAYOUT);
    if !(given.len() == POINT || (POINT + 2..LAYOUT.len()).contains(&given.len())) {
        return None;
    }
    text[..given.len()].copy_from_slice(given);
    if text[BETWEEN] == b' ' {
        text[BETWEEN] = b'T';
    }
    let fits = |(byte, place): (&u8, &u8)| {
        if *place == b'0' { byte.is_ascii_digit() } else { byte == place }
    };
    if !text.iter().zip(&LAYOUT).fold(true, |all, pair| all & fits(pair)) {
        return None;
    }
    let number =
        |part: Range<usize>| text[part].iter().fold(0, |n, digit| 10 * n + i32::from(digit - b'0'));
    let [year, month, day, hour, minute, second, fraction] = PARTS;
    let (year, small) = (number(year) as i16, |part| number(part) as i8);
    let date = Date::new(year, small(month), small(day)).ok()?;
    let time =
        Time::new(small(hour), small(minute), small(second), number(fraction) * 1000).ok()?;
    Some(Offset::UTC.to_timestamp(date.to_datetime(time)).ok()?.as_microsecond())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_general_ways_wherever_it_answers() {
        let (mut random, mut answered) = (fastrand::Rng::with_seed(1), 0);
        for round in 0..50_000 {
            let unit = 10_i64.pow(round % 8);
            let micros = random.i64(-63_000_000_000_000_000..253_000_000_000_000_000) / unit * unit;
            let general = jiff::Timestamp::from_microsecond(micros).unwrap().to_string();
            let Some(text) = write(micros, &mut LAYOUT.clone()).map(str::to_owned) else {
                continue;
            };
            assert_eq!((&text, read(&text)), (&general, Some(micros)));
            assert_eq!(read(&text.replace('T', " ").replace('Z', "")), Some(micros));
            answered += 1;

            let mut spoilt = text.into_bytes();
            let at = random.usize(..spoilt.len());
            spoilt[at] = random.choice(*b"0123456789-:.TZ +").unwrap();
            let spoilt = String::from_utf8(spoilt).unwrap();
            if let Some(micros) = read(&spoilt) {
                let zoned = format!("{}Z", spoilt.trim_end_matches('Z'));
                assert_eq!(zoned.parse::<jiff::Timestamp>().unwrap().as_microsecond(), micros);
            }
        }
        assert!(answered > 49_000);
    }
}
