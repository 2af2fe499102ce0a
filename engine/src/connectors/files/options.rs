//! Which options apply to which format, their names, and the checks on their values.

use std::str::FromStr;
use std::time::Duration;

use penstock_core::error::{Result, refused};

use super::input::encoding_named;
use super::remote::Remote;
use super::spelling::Spelling;
use super::{Files, Format};
use crate::options::Options;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in super::super) enum Role {
    Source,
    Sink,
}

struct Setting {
    name: &'static str,
    /// The formats whose sources take it, and whose sinks do.
    formats: [&'static [Format]; 2],
    is_set: fn(&Files) -> bool,
}

const fn setting(
    name: &'static str,
    sources: &'static [Format],
    sinks: &'static [Format],
    is_set: fn(&Files) -> bool,
) -> Setting {
    Setting { name, formats: [sources, sinks], is_set }
}

const ALL: &[Format] = Format::ALL;
const LINES: &[Format] = &[Format::Csv, Format::Json, Format::Text];
const PARQUET: &[Format] = &[
    #[cfg(feature = "parquet")]
    Format::Parquet,
];
const CSV: &[Format] = &[Format::Csv];
const TYPED: &[Format] = &[Format::Csv, Format::Json];

const SETTINGS: &[Setting] = &[
    setting("path", ALL, ALL, |_| true),
    setting("glob", ALL, &[], |files| files.glob.is_some()),
    setting("recursive", ALL, &[], |files| files.recursive),
    setting("max_files_per_trigger", ALL, &[], |files| files.max_files.is_some()),
    setting("unordered", ALL, &[], |files| files.unordered),
    setting("settle_time", ALL, &[], |files| files.settle_time.is_some()),
    setting("forget_after", ALL, &[], |files| files.forget_after.is_some()),
    setting("tail", LINES, &[], |files| files.tail),
    setting("archive_to", ALL, &[], |files| files.archive_to.is_some()),
    setting("delete_when_read", ALL, &[], |files| files.delete_when_read),
    setting("encoding", LINES, &[], |files| files.encoding.is_some()),
    setting("header", CSV, CSV, |files| files.header.is_some()),
    setting("delimiter", CSV, CSV, |files| files.delimiter.is_some()),
    setting("skip_lines", CSV, &[], |files| files.skip_lines.is_some()),
    setting("null_values", TYPED, CSV, |files| files.spelling.null_values.is_some()),
    setting("decimal_separator", TYPED, &[], |files| files.spelling.decimal.is_some()),
    setting("thousands_separator", TYPED, &[], |files| files.spelling.thousands.is_some()),
    setting("time_format", TYPED, &[], |files| files.spelling.time_format.is_some()),
    setting("time_zone", TYPED, &[], |files| files.spelling.time_zone.is_some()),
    setting("roll_at_bytes", &[], ALL, |files| files.roll_at_bytes.is_some()),
    setting("roll_after", &[], ALL, |files| files.roll_after.is_some()),
    setting("escape_formulas", &[], CSV, |files| files.escape_formulas),
    setting("compression", &[], PARQUET, |files| files.compression.is_some()),
];

impl Setting {
    fn applies(&self, format: Format, role: Role) -> bool {
        self.formats[role as usize].contains(&format)
    }
}

/// A duration as a query writes it, such as `10s`.
struct Time(Duration);

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const UNITS: [(&str, u64); 5] =
            [("ms", 1), ("s", 1_000), ("min", 60_000), ("h", 3_600_000), ("d", 86_400_000)];
        let millis = UNITS.iter().find_map(|(unit, millis)| {
            text.strip_suffix(unit)?.trim().parse::<u64>().ok()?.checked_mul(*millis)
        });
        let time = millis.map(|millis| Self(Duration::from_millis(millis)));
        time.ok_or("expected a duration such as 500ms, 10s, 5min, 2h or 1d")
    }
}

impl Files {
    /// The names of the formats of files.
    pub(in super::super) fn formats() -> impl Iterator<Item = &'static str> {
        Format::ALL.iter().map(|format| format.name())
    }

    /// The files of the format `name`. `resolve` is given the names of its options.
    pub(in super::super) fn by_name(
        name: &str,
        role: Role,
        resolve: impl FnOnce(&[&str]) -> Result<Options>,
    ) -> Result<Self> {
        let format = Format::ALL.iter().find(|format| format.name() == name);
        let format = *format.ok_or_else(|| refused(format!("`{name}` is no format of files")))?;
        let known = SETTINGS.iter().filter(|setting| setting.applies(format, role));
        let known = known.map(|setting| setting.name).chain(Remote::OPTIONS.iter().copied());
        let options = resolve(&known.collect::<Vec<_>>())?;
        let flag = |name| options.get(name).map(Option::unwrap_or_default);
        let time = |name| options.get(name).map(|time| time.map(|Time(time)| time));
        let words = |list: String| list.split(',').map(|word| word.trim().to_owned()).collect();
        Ok(Self {
            glob: options.get("glob")?,
            recursive: flag("recursive")?,
            max_files: options.get("max_files_per_trigger")?,
            unordered: flag("unordered")?,
            settle_time: time("settle_time")?,
            forget_after: time("forget_after")?,
            tail: flag("tail")?,
            archive_to: options.get("archive_to")?,
            delete_when_read: flag("delete_when_read")?,
            encoding: options.get("encoding")?,
            header: options.get("header")?,
            delimiter: match options.get::<String>("delimiter")?.as_deref() {
                Some("\\t") => Some('\t'),
                _ => options.get("delimiter")?,
            },
            skip_lines: options.get("skip_lines")?,
            spelling: Spelling {
                null_values: options.get("null_values")?.map(words),
                decimal: options.get("decimal_separator")?,
                thousands: options.get("thousands_separator")?,
                time_format: options.get("time_format")?,
                time_zone: options.get("time_zone")?,
            },
            roll_at_bytes: options.get("roll_at_bytes")?,
            roll_after: time("roll_after")?,
            escape_formulas: flag("escape_formulas")?,
            compression: options.get("compression")?,
            remote: Remote::of(&options)?,
            ..Self::new(format, options.require("path")?)
        })
    }

    /// Refuses options that cannot do what they say.
    pub(super) fn check(&self, role: Role) -> Result<()> {
        let set: Vec<_> = SETTINGS.iter().filter(|setting| (setting.is_set)(self)).collect();
        let stray = set.iter().find(|setting| !setting.applies(self.format, role));
        let partitions = role == Role::Source && !self.partition_by.is_empty();
        if let Some(name) = stray.map(|stray| stray.name).or(partitions.then_some("partition_by")) {
            let verb = if role == Role::Source { "reading" } else { "writing" };
            return Err(refused(format!(
                "`{name}` does not apply to {verb} {}",
                self.format.name()
            )));
        }
        let is_set = |name: &str| set.iter().any(|setting| setting.name == name);
        for (one, other) in [
            ("archive_to", "delete_when_read"),
            ("tail", "archive_to"),
            ("tail", "delete_when_read"),
            ("tail", "max_files_per_trigger"),
            ("tail", "encoding"),
        ] {
            if is_set(one) && is_set(other) {
                return Err(refused(format!("`{one}` and `{other}` cannot be used together")));
            }
        }
        for (name, is_zero) in [
            ("max_files_per_trigger", self.max_files == Some(0)),
            ("roll_at_bytes", self.roll_at_bytes == Some(0)),
        ] {
            if is_zero {
                return Err(refused(format!("`{name}` must be at least 1")));
            }
        }
        if let Some(bad) = self.delimiter.filter(|c| !c.is_ascii() || "\"\r\n".contains(*c)) {
            return Err(refused(format!(
                "{bad:?} cannot be the delimiter: it must be ASCII, and no quote or line break"
            )));
        }
        self.encoding.as_deref().map(encoding_named).transpose()?;
        #[cfg(feature = "parquet")]
        super::parquet::codec_named(self.compression.as_deref())?;
        self.spelling.check()
    }
}
