//! How text spells missing values, numbers and times. What could mean two things is
//! refused, with the option that settles it.

use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::TimeZone;
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::time::Timestamp;

use super::messages::shown;

const NULL_WORDS: [&str; 5] = ["NA", "NULL", "null", "N/A", "n/a"];

pub(super) const SEE_TIME_FORMAT: &str =
    "for another spelling, set the option `time_format`, such as `%d/%m/%Y` or `%m/%d/%Y %H:%M`";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Spelling {
    /// The words for a missing value, in place of [`NULL_WORDS`].
    pub null_values: Option<Vec<String>>,
    /// The decimal point, and the character that groups digits.
    pub decimal: Option<char>,
    pub thousands: Option<char>,
    /// A strftime pattern, or the name of a unit since 1970.
    pub time_format: Option<String>,
    /// The zone of times that have no offset, in place of UTC.
    pub time_zone: Option<String>,
}

fn zone_named(name: &str) -> Result<TimeZone, jiff::Error> {
    jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name)
}

/// The microseconds in the unit that a `time_format` names.
fn epoch_unit(format: &str) -> Option<i64> {
    match format {
        "epoch_seconds" => Some(1_000_000),
        "epoch_millis" => Some(1_000),
        "epoch_micros" => Some(1),
        _ => None,
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

impl Spelling {
    /// With no option set.
    pub const PLAIN: Self = Self {
        null_values: None,
        decimal: None,
        thousands: None,
        time_format: None,
        time_zone: None,
    };

    /// Refuses options that cannot do what they say.
    pub fn check(&self) -> Result<()> {
        let refused = |message: String| Err(Error::new(ErrorKind::Query, message));
        if let Some((name, Err(error))) = self.time_zone.as_ref().map(|n| (n, zone_named(n))) {
            return refused(format!("the `time_zone` cannot be {name:?}: {error}"));
        }
        if let Some(format) = self.time_format.as_ref().filter(|f| epoch_unit(f).is_none()) {
            let sample = jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC);
            if !format.contains('%') || jiff::fmt::strtime::format(format, &sample).is_err() {
                return refused(format!(
                    "the `time_format` cannot be {format:?}: give a strftime pattern such as \
                     `%d/%m/%Y %H:%M`, or `epoch_seconds`, `epoch_millis` or `epoch_micros`"
                ));
            }
        }
        let unusable = |c: &char| c.is_alphanumeric() || "+-".contains(*c);
        if let Some(c) = self.decimal.into_iter().chain(self.thousands).find(unusable) {
            return refused(format!("{c:?} cannot separate the digits of a number"));
        }
        if self.decimal.is_some() && self.decimal == self.thousands {
            return refused("`decimal_separator` and `thousands_separator` must differ".to_owned());
        }
        Ok(())
    }

    #[inline]
    pub fn is_null(&self, text: &[u8]) -> bool {
        text.is_empty()
            || match &self.null_values {
                // Each of the usual words starts with an n, which rules out most text at once.
                None => text[0] | 0x20 == b'n' && NULL_WORDS.iter().any(|w| w.as_bytes() == text),
                Some(words) => words.iter().any(|word| word.as_bytes() == text),
            }
    }

    /// A word that reads as a missing value, if there is one.
    pub fn null_word(&self) -> Option<&str> {
        match &self.null_values {
            None => Some("NULL"),
            Some(words) => words.iter().map(String::as_str).find(|word| !word.is_empty()),
        }
    }

    #[inline]
    pub fn has_plain_numbers(&self) -> bool {
        self.decimal.is_none() && self.thousands.is_none()
    }

    #[inline]
    pub fn has_plain_times(&self) -> bool {
        self.time_format.is_none() && self.time_zone.is_none()
    }

    /// A number as Rust spells it, unless its separators are not the stated ones.
    pub fn number(&self, text: &str) -> Option<String> {
        let decimal = self.decimal.unwrap_or(if self.thousands == Some('.') { ',' } else { '.' });
        let text = text.trim();
        let (sign, text) = match text.strip_prefix(['-', '\u{2212}']) {
            Some(rest) => ("-", rest),
            None => ("", text.strip_prefix('+').unwrap_or(text)),
        };
        let (whole, fraction) = text.split_once(decimal).map_or((text, None), |p| (p.0, Some(p.1)));
        let groups: Vec<_> = match self.thousands {
            Some(space) if space.is_whitespace() => whole.splitn(16, char::is_whitespace).collect(),
            Some(separator) => whole.splitn(16, separator).collect(),
            None => vec![whole],
        };
        if let [first, middle @ .., last] = &groups[..] {
            // India groups by two, but for the last three.
            let regular = (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && middle.iter().all(|group| (2..=3).contains(&group.len()))
                && last.len() == 3;
            if !regular || !groups.iter().all(|group| is_digits(group)) {
                return None;
            }
        }
        let whole = groups.concat();
        match fraction {
            _ if whole.contains('.') || whole.starts_with(['+', '-']) => None,
            Some(fraction) => Some(format!("{sign}{whole}.{fraction}")),
            None => Some(format!("{sign}{whole}")),
        }
    }

    /// The digits of a number that is exactly whole, such as `12.0` or `1.2e1`.
    pub fn whole_number(&self, text: &str) -> Option<String> {
        let number = self.number(text)?;
        let (sign, number) = number.strip_prefix('-').map_or(("", &*number), |rest| ("-", rest));
        let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        // `1.000` is a thousand in much of the world.
        let grouped = mantissa == number && whole.len() <= 3 && whole != "0" && fraction.len() == 3;
        let digits = format!("{whole}{fraction}");
        if grouped && self.has_plain_numbers() || !is_digits(&digits) {
            return None;
        }
        let point = whole.len().saturating_add_signed(exponent.parse::<i8>().ok()?.into());
        let (kept, dropped) = digits.split_at(point.min(digits.len()));
        let zeros = "0".repeat(point - kept.len());
        dropped.bytes().all(|digit| digit == b'0').then(|| format!("{sign}0{kept}{zeros}"))
    }

    /// Why `text` is not `expected`, a kind of number, and what would make it one.
    pub fn not_a_number(&self, text: &str, expected: &str) -> String {
        let is_separator = |c: char| ",.'’".contains(c) || c.is_whitespace();
        let parts: Vec<_> =
            text.trim().trim_start_matches(['-', '+']).splitn(16, is_separator).collect();
        let plain_fraction = self.has_plain_numbers()
            && text.contains('.')
            && matches!(parts[..], [_, fraction] if fraction.len() != 3);
        let hint = if self.is_null(text.trim().as_bytes()) {
            "; an `Option` field takes missing values"
        } else if parts.len() > 1 && parts.iter().all(|part| is_digits(part)) && !plain_fraction {
            "; say what its separators mean with the options `thousands_separator` and `decimal_separator`"
        } else if !text.contains(char::is_numeric) {
            "; if that stands for a missing value, list it in the option `null_values`"
        } else {
            ""
        };
        format!("expected {expected}, found {}{hint}", shown(text.as_bytes()))
    }

    /// Reads a time by the stated format and zone.
    pub fn time(&self, text: &str) -> Result<Timestamp, String> {
        let found = || shown(text.as_bytes());
        let Some(format) = &self.time_format else { return self.standard_time(text) };
        let stated = match epoch_unit(format) {
            Some(unit) => since_epoch(text, unit).ok_or_else(|| "it is not a number".to_owned()),
            None => match BrokenDownTime::parse(format, text) {
                Ok(time) if time.offset().is_some() || time.timestamp().is_some() => {
                    time.to_timestamp().map(instant).map_err(|error| error.to_string())
                }
                Ok(time) if time.iana_time_zone().is_some() => time
                    .to_zoned_datetime()
                    .map(|time| instant(time.timestamp()))
                    .map_err(|e| e.to_string()),
                Ok(time) => match time.to_datetime() {
                    Ok(local) => return self.in_zone(local),
                    Err(error) => Err(error.to_string()),
                },
                Err(error) => Err(error.to_string()),
            },
        };
        stated.or_else(|why| {
            // Other columns may be in ISO 8601, unless the format could be mistaken for that.
            let other = !format.starts_with("%Y") && !is_digits(text);
            other.then(|| self.standard_time(text).ok()).flatten().ok_or_else(|| {
                format!("{} does not fit the `time_format` `{format}`: {why}", found())
            })
        })
    }

    /// Reads ISO 8601, or a number as milliseconds since 1970.
    fn standard_time(&self, text: &str) -> Result<Timestamp, String> {
        // Eight digits are far more likely a date, 20130131, than the first day of 1970.
        if let (Ok(millis), true) = (text.parse::<i64>(), text.len() != 8) {
            return match text.len() {
                10 | 14 => Err(format!(
                    "{text} is unlikely to be milliseconds since 1970: set the option `time_format` \
                     to `epoch_seconds`, `%Y%m%d%H%M%S` or `epoch_millis`"
                )),
                _ => millis.checked_mul(1_000).map(Timestamp::from_micros).ok_or_else(|| {
                    format!("{text} is too many milliseconds since 1970: {SEE_TIME_FORMAT}")
                }),
            };
        }
        let time: Timestamp =
            text.parse().map_err(|error| format!("{error}; {SEE_TIME_FORMAT}"))?;
        let has_offset = text.ends_with(|c: char| c.is_ascii_alphabetic())
            || text.get(10..).is_some_and(|time| time.contains(['+', '-', '[']));
        match jiff::Timestamp::from_microsecond(time.as_micros()) {
            Ok(as_utc) if !has_offset => self.in_zone(TimeZone::UTC.to_datetime(as_utc)),
            _ => Ok(time),
        }
    }

    fn in_zone(&self, local: jiff::civil::DateTime) -> Result<Timestamp, String> {
        let name = self.time_zone.as_deref();
        let zone = name.map_or(Ok(TimeZone::UTC), zone_named).map_err(|error| error.to_string())?;
        let time = zone.to_ambiguous_timestamp(local);
        if time.is_ambiguous() {
            return Err(format!(
                "the clocks of {} skip or repeat {local}: write the time with its offset, or set \
                 the option `time_zone` to an offset such as `-05:00`",
                name.unwrap_or_default()
            ));
        }
        time.unambiguous().map(instant).map_err(|error| error.to_string())
    }
}

fn instant(time: jiff::Timestamp) -> Timestamp {
    Timestamp::from_micros(time.as_nanosecond().div_euclid(1_000) as i64)
}

fn since_epoch(text: &str, unit: i64) -> Option<Timestamp> {
    let micros = match text.parse::<i64>() {
        Ok(count) => count.checked_mul(unit),
        Err(_) => {
            let micros = text.parse::<f64>().ok()? * unit as f64;
            (micros.abs() < 9e18).then(|| micros.round() as i64)
        }
    };
    micros.map(Timestamp::from_micros)
}
