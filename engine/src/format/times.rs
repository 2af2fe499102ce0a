//! Reads times and dates from text, by the format and the zone that the user has stated.

use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{Offset, TimeZone};
use penstock_core::record::Digits;
use penstock_core::time::{Timestamp, WrittenTime, likelier_format};

use super::messages::shown;

const SEE_TIME_FORMAT: &str =
    "for another spelling, set the option `time_format`, such as `%d/%m/%Y` or `%m/%d/%Y %H:%M`";

/// Each unit since 1970, and how many of its places are nanoseconds.
const UNITS: [(&str, i32); 4] =
    [("epoch_seconds", 9), ("epoch_millis", 6), ("epoch_micros", 3), ("epoch_nanos", 0)];

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Times {
    /// A strftime pattern, or the name of a unit since 1970.
    pub format: Option<String>,
    /// The zone of times that have no offset, in place of UTC.
    pub zone: Option<String>,
}

fn zone_named(name: &str) -> Result<TimeZone, jiff::Error> {
    jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name)
}

fn places_of(format: &str) -> Option<i32> {
    UNITS.iter().find(|(unit, _)| *unit == format).map(|(_, places)| *places)
}

impl Times {
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.format.is_none() && self.zone.is_none()
    }

    /// Says what is wrong with the options, if anything.
    pub fn check(&self) -> Result<(), String> {
        if let Some((name, Err(error))) = self.zone.as_ref().map(|name| (name, zone_named(name))) {
            return Err(format!("the `time_zone` cannot be {name:?}: {error}"));
        }
        let Some(format) = self.format.as_ref().filter(|it| places_of(it).is_none()) else {
            return Ok(());
        };
        let sample = jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC);
        if format.contains('%') && jiff::fmt::strtime::format(format, &sample).is_ok() {
            return Ok(());
        }
        Err(format!(
            "the `time_format` cannot be {format:?}: give a strftime pattern such as \
             `%d/%m/%Y %H:%M`, or `epoch_seconds`, `epoch_millis`, `epoch_micros` or `epoch_nanos`"
        ))
    }

    #[inline]
    pub fn timestamp(&self, text: &str) -> Result<Timestamp, String> {
        // Eight digits are far more likely a date, 20130131, than the first day of 1970.
        match text.parse() {
            Ok(number) if self.format.is_none() && text.len() != 8 => millis(number),
            // Only a `Timestamp` reaches beyond the calendar, where it is written in microseconds.
            Err(_) if self.is_plain() || text.ends_with("us") => {
                text.parse().map_err(|error| format!("{error}; {SEE_TIME_FORMAT}"))
            }
            _ => self.instant(text).map(Timestamp::of_written),
        }
    }

    /// The time with its own offset, or else with that of the stated zone.
    pub fn instant(&self, text: &str) -> Result<WrittenTime, String> {
        let time = self.as_written(text)?;
        let (None, Some(name)) = (time.offset, &self.zone) else {
            return Ok(WrittenTime { offset: time.offset.or(Some(Offset::UTC)), ..time });
        };
        let zone = zone_named(name).map_err(|error| error.to_string())?;
        match zone.to_ambiguous_timestamp(time.local).offset() {
            jiff::tz::AmbiguousOffset::Unambiguous { offset } => {
                Ok(WrittenTime { offset: Some(offset), ..time })
            }
            _ => Err(format!(
                "the clocks of {name} skip or repeat {time}: write the time with its offset, or set \
                 the option `time_zone` to an offset such as `-05:00`"
            )),
        }
    }

    /// The text of a date. A file's one pattern is for its times, so a date may have just the start of it.
    pub fn date(&self, text: &str) -> Result<String, String> {
        let by_start = || {
            let format = self.format.as_deref()?;
            let clock =
                ["%H", "%I", "%T", "%R", "%k", "%l"].iter().filter_map(|it| format.find(it));
            by_pattern(format[..clock.min()?].trim_end_matches([' ', 'T', ',']), text).ok()
        };
        let in_iso = || WrittenTime::parse(text).filter(|_| text.get(4..5) == Some("-"));
        let is_in_units = self.format.as_deref().is_some_and(|it| places_of(it).is_some());
        let time = self.as_written(text).or_else(|why| {
            by_start()
                .or_else(|| in_iso().filter(|_| is_in_units || self.starts_as_iso()))
                .ok_or(why)
        });
        time?.as_date()
    }

    fn starts_as_iso(&self) -> bool {
        self.format.as_deref().is_some_and(|it| it.starts_with("%Y%m") || it.starts_with("%Y-%m"))
    }

    /// The time with an offset only if the text has one.
    pub fn as_written(&self, text: &str) -> Result<WrittenTime, String> {
        let Some(format) = &self.format else { return standard(text) };
        let stated = match places_of(format) {
            Some(places) => since_epoch(text, places),
            None => by_pattern(format, text),
        };
        stated.or_else(|why| {
            // Other columns may be in ISO 8601, unless the format could be mistaken for that.
            let other = !format.starts_with("%Y") && text.parse::<i128>().is_err();
            other.then(|| WrittenTime::parse(text)).flatten().ok_or_else(|| {
                format!(
                    "{} does not fit the `time_format` `{format}`: {why}",
                    shown(text.as_bytes())
                )
            })
        })
    }
}

/// A number as milliseconds since 1970, unless it is far more likely something else.
#[inline]
pub(super) fn millis(number: i64) -> Result<Timestamp, String> {
    match likelier_format(number) {
        None => Ok(Timestamp::from_millis(number)),
        Some(format) => Err(format!(
            "{number} is unlikely to be milliseconds since 1970: set the option `time_format` to \
             `{format}`, or to `epoch_millis` if it is"
        )),
    }
}

/// Reads ISO 8601, or a number as milliseconds since 1970.
fn standard(text: &str) -> Result<WrittenTime, String> {
    let time = match text.parse() {
        Ok(number) if text.len() != 8 => {
            WrittenTime::utc(i128::from(millis(number)?.as_micros()) * 1_000)
        }
        _ => WrittenTime::parse(text),
    };
    let found = || shown(text.as_bytes());
    time.ok_or_else(|| {
        format!(
            "expected a time such as 2013-01-31T10:00:00Z, found {}; {SEE_TIME_FORMAT}",
            found()
        )
    })
}

fn since_epoch(text: &str, places: i32) -> Result<WrittenTime, String> {
    let number = Digits::parse(text).ok_or("it is not a number")?;
    // A float that has been printed in full has places beyond the nanoseconds.
    let nanos = (0..20).find_map(|more| {
        Some(number.scaled(places + more)?.div_euclid(10_i128.pow(more.unsigned_abs())))
    });
    nanos.and_then(WrittenTime::utc).ok_or_else(|| {
        let whole = text.split('.').next().and_then(|whole| whole.parse().ok());
        let likely = whole.and_then(likelier_format).unwrap_or("epoch_millis");
        format!("it would be beyond the year 9999, so its unit is another, such as `{likely}`")
    })
}

fn by_pattern(format: &str, text: &str) -> Result<WrittenTime, String> {
    if format.contains("%Z") {
        let in_utc = |name| by_pattern(&format.replace("%Z", name), text).ok();
        let time = ["UTC", "GMT"].into_iter().find_map(in_utc).ok_or(
            "`%Z` reads only `UTC` and `GMT`, since other abbreviations stand for several zones: put \
             the abbreviation itself in the pattern, and set the option `time_zone`",
        )?;
        return Ok(WrittenTime { offset: time.offset.or(Some(Offset::UTC)), ..time });
    }
    let parts = BrokenDownTime::parse(format, text).map_err(|error| error.to_string())?;
    if let Some(year @ 0..1000) = parts.year().filter(|year| !text.contains(&format!("{year:04}")))
    {
        return Err(format!("its year would be {year}: `%Y` takes four digits, and `%y` two"));
    }
    let time = if let Some(seconds) = parts.timestamp() {
        let fraction = i128::from(parts.subsec_nanosecond().unwrap_or(0));
        let fraction = if text.starts_with('-') { -fraction } else { fraction };
        let nanos = i128::from(seconds.as_second()) * 1_000_000_000 + fraction;
        return WrittenTime::utc(nanos).ok_or_else(|| "it is beyond the year 9999".to_owned());
    } else if parts.offset().is_none() && parts.iana_time_zone().is_some() {
        let zoned = parts.to_zoned_datetime();
        zoned.map(|time| WrittenTime { local: time.datetime(), offset: Some(time.offset()) })
    } else {
        parts.to_datetime().map(|local| WrittenTime { local, offset: parts.offset() })
    };
    time.map_err(|error| error.to_string())
}
