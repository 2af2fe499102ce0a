//! A value that holds no others, and the types that it may be read as.

use std::borrow::Cow;

use penstock_core::record::Schema;
use penstock_core::time::{Timestamp, WrittenTime};
use serde::de::value::SeqDeserializer;
use serde::de::{Deserializer, Visitor};

use super::bytes::Input;
use super::schema::{Clock, Kind, Logical, NANOS_A_DAY, Type};
use crate::format::decimals::{scaled_text, whole_of};
use crate::format::flaw::Flaw;
use crate::format::messages::shown;
use crate::format::scalar::{Scalar, is_typed_text};

pub(super) enum Leaf<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Cow<'a, str>),
    Bytes(&'a [u8]),
    Decimal(String),
    /// A number of units, each of this many nanoseconds.
    Time(i64, Clock, i128),
}

pub(super) fn utf8(bytes: &[u8]) -> Result<&str, Flaw> {
    str::from_utf8(bytes).map_err(|_| Flaw::new(format_args!("{} is not UTF-8", shown(bytes))))
}

fn uuid_text(bytes: &[u8]) -> Result<String, Flaw> {
    uuid::Uuid::from_slice(bytes).map(|id| id.to_string()).map_err(Flaw::new)
}

fn decimal_text(bytes: &[u8], places: i32) -> Result<String, Flaw> {
    let whole = whole_of(bytes).ok_or_else(|| Flaw::new("a decimal has over 38 digits"))?;
    Ok(scaled_text(&whole.to_string(), places))
}

impl<'a> Leaf<'a> {
    /// `None` for a type that holds others, of which it reads nothing.
    #[inline]
    pub fn read(input: &mut Input<'a>, of: &Type) -> Result<Option<Self>, Flaw> {
        let bytes = match (&of.kind, of.logical) {
            (Kind::Bytes, _) => input.bytes()?,
            (Kind::Fixed(len), _) => input.take(*len)?,
            (kind, logical) => {
                return Ok(Some(match (kind, logical) {
                    (Kind::Null, _) => Self::Null,
                    (Kind::Boolean, _) => match input.array()? {
                        [byte @ (0 | 1)] => Self::Bool(byte == 1),
                        [byte] => return Err(Flaw::new(format_args!("{byte} is no boolean"))),
                    },
                    (_, Some(Logical::Time(clock, unit))) => Self::Time(input.long()?, clock, unit),
                    (Kind::Int | Kind::Long, _) => Self::Int(input.long()?),
                    (Kind::Float, _) => Self::Float(f32::from_le_bytes(input.array()?).into()),
                    (Kind::Double, _) => Self::Float(f64::from_le_bytes(input.array()?)),
                    (Kind::String, _) => Self::Text(utf8(input.bytes()?)?.into()),
                    _ => return Ok(None),
                }));
            }
        };
        Ok(Some(match of.logical {
            Some(Logical::Decimal { places, .. }) => Self::Decimal(decimal_text(bytes, places)?),
            Some(Logical::Uuid) => Self::Text(uuid_text(bytes)?.into()),
            _ => Self::Bytes(bytes),
        }))
    }

    /// Gives it to a visitor that wants a value of this type.
    #[inline]
    pub fn visit<'de, V: Visitor<'de>>(
        self,
        wanted: &Schema,
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        use Schema::*;
        let parsed = |text: &str, visitor| {
            Scalar::plain(Some(text), wanted).deserialize_any(visitor).map_err(Flaw::new)
        };
        let each_byte = |bytes: &[u8], visitor| {
            SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor)
        };
        match (self, wanted) {
            (Self::Null, _) => visitor.visit_unit(),
            (Self::Bool(value), _) => visitor.visit_bool(value),
            (Self::Int(n), Decimal) => parsed(&n.to_string(), visitor),
            (Self::Int(n), Timestamp | Date | LocalDateTime) => Err(unknown_unit(n)),
            (Self::Int(n), _) => visitor.visit_i64(n),
            (Self::Float(x), Decimal) => parsed(&format!("{x:?}"), visitor),
            (Self::Float(x), F32) if (x as f32).is_finite() != x.is_finite() => {
                Err(Flaw::new(format_args!("{x:?} is too large for an f32")))
            }
            (Self::Float(x), _) => visitor.visit_f64(x),
            (Self::Text(text), Bytes) => each_byte(text.as_bytes(), visitor),
            (Self::Text(text), _) if is_typed_text(wanted) => parsed(&text, visitor),
            (Self::Text(text), _) => visitor.visit_str(&text),
            (Self::Bytes(bytes), Uuid) => parsed(&uuid_text(bytes)?, visitor),
            (Self::Bytes(bytes), String | Enum(_)) => visitor.visit_str(utf8(bytes)?),
            (Self::Bytes(bytes), _) => each_byte(bytes, visitor),
            // `1.000` would be ambiguous as text.
            (Self::Decimal(text), I128) => parsed(&format!("{text}e0"), visitor),
            (Self::Decimal(text), _) => parsed(&text, visitor),
            (Self::Time(n, _, unit), I128) => match unit_of_visitor::<V>() {
                Some(own) => {
                    let n = (i128::from(n) * unit).div_euclid(own);
                    visitor.visit_i64(n.try_into().map_err(|_| out_of_range())?)
                }
                None => visitor.visit_i64(n),
            },
            (Self::Time(n, clock, unit), _) => {
                parsed(&time_text(i128::from(n) * unit, clock)?, visitor)
            }
        }
    }

    #[inline]
    pub fn timestamp(self) -> Result<Timestamp, Flaw> {
        match self {
            Self::Time(n, clock, unit) if clock != Clock::TimeOfDay => {
                let micros = (i128::from(n) * unit).div_euclid(1000).try_into();
                micros.map(Timestamp::from_micros).map_err(|_| out_of_range())
            }
            Self::Text(text) => text.parse().map_err(Flaw::new),
            Self::Int(n) => Err(unknown_unit(n)),
            Self::Null => Err(Flaw::new("expected a time, found null")),
            _ => Err(Flaw::new("expected a time")),
        }
    }
}

/// The nanoseconds in the unit of a field with `#[serde(with = "chrono::serde::ts_..")]`. It asks for
/// a bare number, so only its visitor's name tells the unit.
fn unit_of_visitor<V>() -> Option<i128> {
    let name = std::any::type_name::<V>().strip_prefix("chrono::")?;
    let units = [("NanoSeconds", 1), ("MicroSeconds", 1_000), ("MilliSeconds", 1_000_000)];
    let mut units = units.into_iter().chain([("Seconds", 1_000_000_000)]);
    units.find_map(|(unit, nanos)| name.contains(unit).then_some(nanos))
}

fn unknown_unit(number: i64) -> Flaw {
    Flaw::new(format_args!(
        "expected a time, found {number}, which has no logical type and so no unit: read it as an \
         `i64`, and convert that"
    ))
}

fn out_of_range() -> Flaw {
    Flaw::new("the time is out of range")
}

fn time_text(nanos: i128, clock: Clock) -> Result<String, Flaw> {
    let time = WrittenTime::utc(nanos).ok_or_else(out_of_range)?;
    match clock {
        Clock::Instant => Ok(time.to_string()),
        Clock::Local => Ok(time.local.to_string()),
        Clock::Date => Ok(time.local.date().to_string()),
        Clock::TimeOfDay if (0..NANOS_A_DAY).contains(&nanos) => Ok(time.local.time().to_string()),
        Clock::TimeOfDay => Err(out_of_range()),
    }
}
