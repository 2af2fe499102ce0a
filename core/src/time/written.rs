//! A date and a time of day as text has them, to the nanosecond and with or without an offset.
//!
//! It reaches to the end of 9999-12-31, which tables use for "never". jiff's instants stop a day short.

use std::fmt;
use std::str::FromStr;

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, ISOWeekDate, Time, Weekday};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

const EPOCH: DateTime = jiff::civil::datetime(1970, 1, 1, 0, 0, 0, 0);
const NANOS: i128 = 1_000_000_000;

/// What a clock shows, and how far that clock is from UTC if the text says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WrittenTime {
    /// The date and the time of day.
    pub local: DateTime,
    /// The offset.
    pub offset: Option<Offset>,
}

impl WrittenTime {
    /// Reads ISO 8601, and the spellings near it that cannot be misread.
    pub fn parse(text: &str) -> Option<Self> {
        Self::from_common(text).or_else(|| Self::from_rare(text.trim()))
    }

    /// The time in UTC that is this many nanoseconds after 1970, within the years -9999 to 9999.
    pub fn utc(nanos: i128) -> Option<Self> {
        let seconds = i64::try_from(nanos.div_euclid(NANOS)).ok()?;
        let since = SignedDuration::new(seconds, nanos.rem_euclid(NANOS) as i32);
        Some(Self { local: EPOCH.checked_add(since).ok()?, offset: Some(Offset::UTC) })
    }

    /// Nanoseconds since 1970. A time without an offset is taken as UTC.
    pub fn nanos(self) -> i128 {
        let offset = self.offset.map_or(0, Offset::seconds);
        self.local.duration_since(EPOCH).as_nanos() - i128::from(offset) * NANOS
    }

    /// Its microseconds since 1970, for a column that has no finer unit.
    pub fn whole_micros(self) -> Result<i64, String> {
        let nanos = self.nanos();
        (nanos % 1_000 == 0).then_some((nanos / 1_000) as i64).ok_or_else(|| {
            format!(
                "{self} has nanoseconds, and its column keeps microseconds: round it, as with \
                 `Timestamp::from(time)` or chrono's `trunc_subsecs(6)`"
            )
        })
    }

    /// The text of its date and time of day. Any offset but that of UTC would be lost.
    pub fn as_local(self) -> Result<String, String> {
        match self.offset {
            None | Some(Offset::UTC) => Ok(self.local.to_string()),
            _ => Err(format!("{self} has an offset, which its field cannot keep: read an instant")),
        }
    }

    /// The text of its date. Any time of day but midnight would be lost.
    pub fn as_date(self) -> Result<String, String> {
        let is_day = self.local.time() == Time::midnight() && self.as_local().is_ok();
        let date = is_day.then(|| self.local.date().to_string());
        date.ok_or_else(|| format!("expected a date, found the time {self}"))
    }

    fn from_common(text: &str) -> Option<Self> {
        let pieces = Pieces::parse(text).ok()?;
        let offset = pieces.to_numeric_offset();
        // A zone in brackets would be dropped, and not applied.
        if offset.is_none() && pieces.time_zone_annotation().is_some() {
            return None;
        }
        let local = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
        Some(Self { local, offset })
    }

    /// Week and ordinal dates, `2013/01/31`, `9:30`, `24:00`, `UTC` for `Z`, and what Go prints:
    /// an offset after a space, and then the name of its zone.
    #[cold]
    fn from_rare(text: &str) -> Option<Self> {
        let (date, time) = text.split_once(['T', 't', ' ']).unwrap_or((text, "00:00"));
        let (date, mut words) = (rare_date(date)?, time.split_whitespace());
        let clock = words.next()?;
        let offset = match (words.next(), words.next()) {
            (None, _) => "",
            (Some("UTC" | "GMT" | "Z"), None) if !clock.contains(['+', '-']) => "Z",
            (Some(offset), name) if offset.starts_with(['+', '-']) => {
                name.is_none_or(is_zone_name).then_some(offset)?
            }
            _ => return None,
        };
        // Go may add the reading of its monotonic clock.
        if !words.all(|word| word.starts_with("m=")) {
            return None;
        }
        let Some(rest) = clock.strip_prefix("24") else {
            let zero = if clock.find(':') == Some(1) { "0" } else { "" };
            return Self::from_common(&format!("{date}T{zero}{clock}{offset}"));
        };
        let is_midnight = rest.split(['+', '-', 'Z']).next()?.chars().all(|c| "0:.,".contains(c));
        let date = date.tomorrow().ok().filter(|_| is_midnight)?;
        Self::from_common(&format!("{date}T00{rest}{offset}"))
    }
}

/// Whether a word is like `CET`, or like `+03`, as zones without an abbreviation are called.
fn is_zone_name(word: &str) -> bool {
    word.len() >= 3 && word.starts_with(|c: char| c.is_ascii_uppercase() || "+-".contains(c))
}

/// A date that starts with a year of four digits, and so cannot be misread.
fn rare_date(text: &str) -> Option<Date> {
    fn number<T: FromStr>(text: &str) -> Option<T> {
        text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()))
    }
    let (year, rest) = text.split_at_checked(4)?;
    let year = number(year)?;
    if let Some(week) = rest.strip_prefix("-W").or_else(|| rest.strip_prefix('W')) {
        let (week, day) = week.split_at_checked(2)?;
        let day = Weekday::from_monday_one_offset(number(day.strip_prefix('-').unwrap_or(day))?);
        return Some(ISOWeekDate::new(year, number(week)?, day.ok()?).ok()?.date());
    }
    let separator = rest.chars().next().filter(|c| "-/".contains(*c))?;
    match rest[1..].split_once(separator) {
        Some((month, day)) => Date::new(year, number(month)?, number(day)?).ok(),
        None if separator == '-' && rest.len() == 4 => {
            Date::new(year, 1, 1).ok()?.with().day_of_year(number(&rest[1..])?).build().ok()
        }
        None => None,
    }
}

/// RFC 3339, or without an offset the same but for that.
impl fmt::Display for WrittenTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.offset.map(Offset::seconds) {
            None => write!(f, "{}", self.local),
            Some(0) => write!(f, "{}Z", self.local),
            Some(seconds) if seconds % 60 == 0 => {
                let (sign, minutes) = (if seconds < 0 { '-' } else { '+' }, seconds.abs() / 60);
                write!(f, "{}{sign}{:02}:{:02}", self.local, minutes / 60, minutes % 60)
            }
            // RFC 3339 has no seconds in an offset.
            Some(_) => Self::utc(self.nanos()).unwrap_or(Self { offset: None, ..*self }).fmt(f),
        }
    }
}
