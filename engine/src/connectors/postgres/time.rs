//! Instants in Postgres's text form. Its calendar reaches further than a `Timestamp`'s text does,
//! and tables do hold `9999-12-31`. So a date is moved by whole cycles of 400 years, after which
//! the calendar repeats, and only its year is put back.

use penstock_core::time::Timestamp;

const CYCLE_YEARS: i64 = 400;
const CYCLE_MICROS: i64 = 146_097 * 86_400 * 1_000_000;

pub(super) fn format(time: Timestamp) -> String {
    let micros = match time {
        Timestamp::MAX => return "infinity".to_owned(),
        Timestamp::MIN => return "-infinity".to_owned(),
        time => time.as_micros(),
    };
    let moved = Timestamp::from_micros(micros.rem_euclid(CYCLE_MICROS)).to_string();
    let (year, rest) = split_year(&moved).expect("a time of the years 1970 to 2370 has a year");
    match year + micros.div_euclid(CYCLE_MICROS) * CYCLE_YEARS {
        year @ 1.. => format!("{year:04}-{rest}"),
        // The year before 1 is 1 BC.
        year => format!("{:04}-{rest} BC", 1 - year),
    }
}

/// Reads a `date`, a `timestamp` or a `timestamptz` in the ISO style.
pub(super) fn parse(text: &str) -> Option<Timestamp> {
    let (year, rest) = match (text, text.strip_suffix(" BC")) {
        ("infinity", _) => return Some(Timestamp::MAX),
        ("-infinity", _) => return Some(Timestamp::MIN),
        (_, Some(early)) => split_year(early).map(|(year, rest)| (1 - year, rest))?,
        (_, None) => split_year(text)?,
    };
    let moved = 2000 + year.rem_euclid(CYCLE_YEARS);
    let time: Timestamp = format!("{moved}-{rest}").parse().ok()?;
    let cycles = (i128::from(year) - i128::from(moved)) / i128::from(CYCLE_YEARS);
    let micros = i128::from(time.as_micros()) + cycles * i128::from(CYCLE_MICROS);
    micros.try_into().ok().map(Timestamp::from_micros)
}

fn split_year(text: &str) -> Option<(i64, &str)> {
    let (year, rest) = text.split_once('-')?;
    Some((year.parse().ok()?, rest))
}
