//! The types that a cell may be read as. What would change its value is refused.

use std::fmt;

use arrow_buffer::i256;
use penstock_core::record::Schema;
use penstock_core::time::{Timestamp, WrittenTime};

use super::column::{Cell, JULIAN_TIME, NANOS_A_DAY, Named};
use crate::format::decimals::scaled_text;
use crate::format::flaw::Flaw;

#[inline]
fn instant(nanos: i128) -> Option<Timestamp> {
    // Dividing 128 bits is slow, and the years from 1678 to 2261 need only 64.
    let near = i64::try_from(nanos).map(|nanos| nanos.div_euclid(1_000));
    near.or_else(|_| nanos.div_euclid(1_000).try_into()).ok().map(Timestamp::from_micros)
}

fn decimal_text(digits: &i256, scale: i8) -> String {
    scaled_text(&digits.to_string(), scale.into())
}

impl<'a> Cell<'a> {
    #[cold]
    pub fn is_not(self, expected: impl fmt::Display) -> Flaw {
        Flaw::new(format_args!("expected {expected}, found {self}"))
    }

    #[inline]
    pub fn is_missing(self) -> bool {
        matches!(self, Self::Null | Self::Absent | Self::Blank | Self::Folder(None))
    }

    /// The caller checks the range.
    #[inline]
    pub fn int(self) -> Result<i128, Flaw> {
        let whole = match self {
            Self::Int(n) => Some(n),
            Self::Blank => Some(0),
            // pandas keeps whole numbers as floats where some are missing.
            Self::Float(x) if x.fract() == 0.0 && x.abs() < 1e38 => Some(x as i128),
            Self::Decimal(digits, 0) => digits.to_i128(),
            Self::Decimal(digits, scale) => {
                let text = decimal_text(digits, scale);
                let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
                whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
            }
            _ => None,
        };
        whole.ok_or_else(|| self.is_not("a whole number"))
    }

    /// `narrow` asks for a number that an `f32` holds.
    #[inline]
    pub fn float(self, narrow: bool) -> Result<f64, Flaw> {
        let rounded = |x: f64| if narrow { f64::from(x as f32) } else { x };
        let x = match self {
            Self::Float(x) => Some(x),
            Self::Blank => Some(0.0),
            Self::Int(n) if rounded(n as f64) as i128 == n => Some(n as f64),
            Self::Int(_) => return Err(self.is_not("a number that a float holds exactly")),
            Self::Decimal(digits, scale) => decimal_text(digits, scale).parse().ok(),
            _ => None,
        };
        let x = x.filter(|x| rounded(*x).is_finite() == x.is_finite());
        x.ok_or_else(|| self.is_not(if narrow { "an f32" } else { "a number" }))
    }

    #[inline]
    pub fn bool(self) -> Result<bool, Flaw> {
        match self {
            Self::Bool(value) => Ok(value),
            Self::Blank => Ok(false),
            _ => Err(self.is_not("true or false")),
        }
    }

    #[inline]
    pub fn timestamp(self) -> Result<Timestamp, Flaw> {
        match self {
            Self::Instant(nanos) | Self::Date(nanos) => {
                instant(nanos).ok_or_else(|| self.is_not("a time within 292,000 years of 1970"))
            }
            Self::Text(text) => text.parse().map_err(Flaw::new),
            Self::Blank => Ok(Timestamp::EPOCH),
            Self::Int(_) => Err(Flaw::new(format_args!(
                "expected a time, found {self}, whose unit is unknown: read it as an `i64`, and \
                 convert that"
            ))),
            _ => Err(self.is_not("a time")),
        }
    }

    /// The text of a value that is text, or that Rust has no type for.
    #[inline]
    pub fn text(self) -> Result<std::borrow::Cow<'a, str>, Flaw> {
        match self {
            Self::Text(text) | Self::Json(text) => Ok(text.into()),
            Self::Blank => Ok("".into()),
            Self::Bytes(bytes) => {
                str::from_utf8(bytes).map(Into::into).map_err(|_| self.is_not("UTF-8 text"))
            }
            _ => self.spelled().map(Into::into).ok_or_else(|| self.is_not("text")),
        }
    }

    /// The text from which a decimal, a UUID, a time or a date is read.
    pub fn text_for(self, schema: &Schema) -> Result<std::borrow::Cow<'a, str>, Flaw> {
        match (self, schema) {
            (Self::Int(_) | Self::Float(_), Schema::Decimal) => Ok(self.to_string().into()),
            (Self::Bytes(bytes), Schema::Uuid) if bytes.len() == 16 => Self::Uuid(bytes).text(),
            (Self::Int(_), Schema::Timestamp) => Ok(self.timestamp()?.to_string().into()),
            (Self::Text(_) | Self::Bytes(_) | Self::Blank, _)
            | (Self::Decimal(..), Schema::Decimal)
            | (Self::Uuid(_), Schema::Uuid)
            | (
                Self::Instant(_) | Self::Date(_),
                Schema::Timestamp | Schema::Date | Schema::LocalDateTime,
            ) => self.text(),
            _ => Err(self.is_not(format_args!("a {schema}"))),
        }
    }

    fn spelled(self) -> Option<String> {
        match self {
            Self::Decimal(digits, scale) => Some(decimal_text(digits, scale)),
            Self::Instant(nanos) => match WrittenTime::utc(nanos) {
                Some(time) => Some(time.to_string()),
                None => instant(nanos).map(|time| time.to_string()),
            },
            Self::Date(nanos) => WrittenTime::utc(nanos).map(|time| time.local.date().to_string()),
            Self::Clock(nanos @ 0..NANOS_A_DAY) => {
                let since = jiff::SignedDuration::from_nanos(nanos as i64);
                Some((jiff::civil::Time::midnight() + since).to_string())
            }
            Self::Uuid(bytes) => uuid::Uuid::from_slice(bytes).ok().map(|id| id.to_string()),
            _ => None,
        }
    }

    /// The type that it is read as where no record says.
    pub fn natural_type(self) -> &'static Schema {
        match self {
            Self::Bool(_) => &Schema::Bool,
            Self::Int(_) => &Schema::I128,
            Self::Decimal(digits, 0) if digits.to_i128().is_some() => &Schema::I128,
            Self::Float(_) => &Schema::F64,
            Self::Instant(_) => &Schema::Timestamp,
            Self::Text(_) | Self::Uuid(_) => &Schema::String,
            Self::Decimal(..) | Self::Date(_) | Self::Clock(_) => &Schema::String,
            _ if self.is_missing() => &Schema::Unit,
            _ => &Schema::Any,
        }
    }
}

/// For messages and dead letters. Long values are cut short.
impl fmt::Display for Cell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const ITEMS: usize = 20;
        const LETTERS: usize = 200;
        let joined = |rows: std::ops::Range<usize>, text: &dyn Fn(usize) -> String| {
            let more = (rows.len() > ITEMS).then(|| "...".to_owned());
            rows.take(ITEMS).map(text).chain(more).collect::<Vec<_>>().join(", ")
        };
        let cut = |len| if len > LETTERS { "..." } else { "" };
        match *self {
            Self::Null | Self::Folder(None) => f.write_str("null"),
            Self::Absent => f.write_str("that the column is missing"),
            Self::Blank => f.write_str("(not read)"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(n) => write!(f, "{n}"),
            Self::Float(x) => write!(f, "{x:?}"),
            Self::Julian => f.write_str(JULIAN_TIME),
            Self::Text(text) | Self::Json(text) | Self::Folder(Some(text)) => {
                write!(f, "{:?}{}", &text[..text.floor_char_boundary(LETTERS)], cut(text.len()))
            }
            Self::Bytes(bytes) => {
                let start = bytes[..bytes.len().min(LETTERS)].escape_ascii();
                write!(f, "b\"{start}\"{}", cut(bytes.len()))
            }
            Self::List(items, rows) => {
                write!(f, "[{}]", joined(rows.clone(), &|at| items.cell(at).to_string()))
            }
            Self::Map([keys, values], rows) => {
                let entry = |at| format!("{}: {}", keys.cell(at), values.cell(at));
                write!(f, "{{{}}}", joined(rows.clone(), &entry))
            }
            Self::Struct(parts, row) => {
                let text = |it: &Named| format!("{}: {}", it.field.name, it.column.cell(row));
                write!(f, "{{{}}}", parts.iter().map(text).collect::<Vec<_>>().join(", "))
            }
            Self::Unsupported(data_type) => {
                write!(f, "a value of {data_type}, which cannot be read")
            }
            Self::Instant(nanos) | Self::Date(nanos) | Self::Clock(nanos) => {
                f.write_str(&self.spelled().unwrap_or_else(|| format!("{nanos}ns")))
            }
            Self::Decimal(..) | Self::Uuid(_) => f.write_str(&self.spelled().unwrap_or_default()),
        }
    }
}
