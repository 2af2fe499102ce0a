//! Reads a piece of text as the type that serde asks for or, where it does not say, as its column's.
//!
//! This is the one set of rules for a CSV cell, a JSON string, a folder's name, and the text of a
//! Parquet or Postgres value. The types of other crates get their canonical text, and only if they
//! hold it exactly: by themselves they would round a decimal, or drop a date's time of day.

use std::str::FromStr;

use penstock_core::record::{Schema, exact_decimal, schema_read_by};
use penstock_core::time::{TIMESTAMP_NAME, Timestamp};
use serde::de::value::{Error, SeqDeserializer, StrDeserializer};
use serde::de::{Deserializer, Error as _, Visitor};

use super::binary;
use super::messages::{NOT_UTF8, shown};
use super::micros::Micros;
use super::spelling::Spelling;

pub(super) static PLAIN: Spelling = Spelling::PLAIN;

#[derive(Clone, Copy)]
pub(crate) struct Scalar<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) quoted: bool,
    /// The type of its column, for where serde does not say what it wants.
    pub(super) schema: &'a Schema,
    pub(super) spelling: &'a Spelling,
}

/// Whether values of this type are text to serde, and have a canonical form.
#[inline(always)]
pub(crate) fn is_typed_text(schema: &Schema) -> bool {
    use Schema::*;
    matches!(schema, Decimal | Uuid | Timestamp | Date | LocalDateTime)
}

/// Whether `V` reads a `Timestamp`. The value of a `Row` asks by the same name.
#[inline(always)]
pub(super) fn reads_timestamp<'de, V: Visitor<'de>>(name: &str) -> bool {
    name == TIMESTAMP_NAME && typeid::of::<V::Value>() == typeid::of::<Timestamp>()
}

impl<'a> Scalar<'a> {
    /// Text that no option applies to, or a missing value.
    pub fn plain(text: Option<&'a str>, schema: &'a Schema) -> Self {
        let bytes = text.unwrap_or_default().as_bytes();
        Self { bytes, quoted: text.is_some(), schema, spelling: &PLAIN }
    }

    #[inline]
    pub(super) fn text(&self) -> Result<&'a str, Error> {
        std::str::from_utf8(self.bytes)
            .map_err(|_| Error::custom(format_args!("{} {NOT_UTF8}", shown(self.bytes))))
    }

    /// Whether the column's values are words, so that `NA` could be one of them.
    pub(super) fn is_text(&self) -> bool {
        matches!(
            self.schema.present(),
            Schema::String | Schema::Any | Schema::Enum(_) | Schema::Bytes
        )
    }

    /// Quotes make text of a null word, but only where text could be meant: some programs quote every cell.
    #[inline]
    pub(super) fn is_missing(&self) -> bool {
        match self.is_text() {
            true => !self.quoted && self.spelling.is_null(self.bytes),
            false => self.spelling.is_null(self.bytes.trim_ascii()),
        }
    }

    #[inline]
    fn whole<T: FromStr + TryFrom<i64>>(&self, expected: &str) -> Result<T, Error> {
        let (sign, digits) =
            self.bytes.strip_prefix(b"-").map_or((1, self.bytes), |rest| (-1, rest));
        let add = |sum: i64, digit: &u8| {
            digit.is_ascii_digit().then(|| sum * 10 + i64::from(digit - b'0'))
        };
        // Up to 18 plain digits cannot overflow, and need no check for UTF-8.
        if (1..=18).contains(&digits.len())
            && let Some(Ok(number)) =
                digits.iter().try_fold(0, add).map(|sum| T::try_from(sign * sum))
        {
            return Ok(number);
        }
        let text = self.text()?;
        let respelled = || self.spelling.whole_number(text)?.parse().ok();
        text.parse().ok().or_else(respelled).ok_or_else(|| self.not_a_number(text, expected))
    }

    fn real<T: FromStr + Copy + Into<f64>>(&self, expected: &str) -> Result<T, Error> {
        let text = self.text()?;
        let plain = self.spelling.has_plain_numbers().then(|| text.parse().ok()).flatten();
        let overflows = |n: &T| (*n).into().is_infinite() && text.contains(char::is_numeric);
        let number = plain.or_else(|| self.spelling.number(text)?.parse().ok());
        number.filter(|n| !overflows(n)).ok_or_else(|| self.not_a_number(text, expected))
    }

    #[cold]
    fn not_a_number(&self, text: &str, expected: &str) -> Error {
        Error::custom(self.spelling.not_a_number(text, expected))
    }

    fn decimal(&self, text: &str) -> Result<String, String> {
        let number = self.spelling.number(text);
        let is_number = |number: &String| number.parse::<f64>().is_ok_and(f64::is_finite);
        let number = number.filter(is_number);
        exact_decimal(&number.ok_or_else(|| self.spelling.not_a_number(text, "a decimal"))?)
    }

    /// The canonical text of a value of `schema`, which [`is_typed_text`].
    fn canonical(&self, schema: &Schema) -> Result<String, Error> {
        let (text, times) = (self.text()?.trim(), &self.spelling.times);
        let canonical = match schema {
            Schema::Decimal => return self.decimal(text).map_err(Error::custom),
            Schema::Uuid => uuid::Uuid::try_parse(text)
                .map(|id| id.to_string())
                .map_err(|_| format!("expected a UUID, found {}", shown(self.bytes))),
            Schema::Date => times.date(text),
            Schema::LocalDateTime => times.as_written(text).and_then(|time| time.as_local()),
            _ if text.ends_with("us") => times.timestamp(text).map(|time| time.to_string()),
            _ => times.instant(text).map(|time| time.to_string()),
        };
        canonical.map_err(|why| self.not_a_value(why))
    }

    #[cold]
    fn not_a_value(&self, why: String) -> Error {
        let cause = why.split("; for another").next().filter(|_| self.is_missing());
        let hinted = cause.map(|cause| format!("{cause}; an `Option` field takes missing values"));
        Error::custom(hinted.unwrap_or(why))
    }
}

macro_rules! parsed {
    ($parse:ident: $($method:ident, $visit:ident, $expected:literal;)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(self.$parse($expected)?)
        }
    )*};
}

/// Implements the listed methods of a deserializer by another of its methods.
macro_rules! same_as {
    ($target:ident: $($method:ident($($type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $(_: $type,)* visitor: V) -> Result<V::Value, Self::Error> {
            self.$target(visitor)
        }
    )*};
}
pub(super) use same_as;

/// Gives an integer in the narrowest of the widths that every visitor of integers takes.
pub(super) fn visit_whole<'de, V: Visitor<'de>, E: serde::de::Error>(
    number: i128,
    visitor: V,
) -> Result<V::Value, E> {
    match (i64::try_from(number), u64::try_from(number)) {
        (Ok(number), _) => visitor.visit_i64(number),
        (_, Ok(number)) => visitor.visit_u64(number),
        _ => visitor.visit_i128(number),
    }
}

impl<'de> Deserializer<'de> for Scalar<'_> {
    type Error = Error;

    parsed! {
        whole:
        deserialize_i8, visit_i8, "a whole number (i8)";
        deserialize_i16, visit_i16, "a whole number (i16)";
        deserialize_i32, visit_i32, "a whole number (i32)";
        deserialize_i64, visit_i64, "a whole number (i64)";
        deserialize_i128, visit_i128, "a whole number (i128)";
        deserialize_u8, visit_u8, "a whole number (u8)";
        deserialize_u16, visit_u16, "a whole number (u16)";
        deserialize_u32, visit_u32, "a whole number (u32)";
        deserialize_u64, visit_u64, "a whole number (u64)";
        deserialize_u128, visit_u128, "a whole number (u128)";
    }

    parsed! {
        real:
        deserialize_f32, visit_f32, "a number";
        deserialize_f64, visit_f64, "a number";
    }

    same_as!(deserialize_str: deserialize_string() deserialize_char() deserialize_identifier() deserialize_map()
        deserialize_tuple_struct(&'static str, usize) deserialize_struct(&'static str, &'static [&'static str]));
    same_as!(deserialize_seq: deserialize_bytes() deserialize_byte_buf() deserialize_tuple(usize));
    same_as!(deserialize_ignored_any: deserialize_unit() deserialize_unit_struct(&'static str));

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        use Schema::*;
        match schema_read_by::<V>().filter(|own| is_typed_text(own)).unwrap_or(self.schema) {
            Optional(_) if self.is_missing() => visitor.visit_none(),
            Optional(value) => Self { schema: value, ..self }.deserialize_any(visitor),
            Unit => visitor.visit_unit(),
            Bool => self.deserialize_bool(visitor),
            I8 | I16 | I32 | I64 => self.deserialize_i64(visitor),
            U8 | U16 | U32 | U64 => self.deserialize_u64(visitor),
            U128 if self.whole::<i128>("").is_err() => self.deserialize_u128(visitor),
            I128 | U128 => visit_whole(self.whole("a whole number (i128)")?, visitor),
            F32 => self.deserialize_f32(visitor),
            F64 => self.deserialize_f64(visitor),
            Bytes => self.deserialize_seq(visitor),
            schema if is_typed_text(schema) => visitor.visit_str(&self.canonical(schema)?),
            _ => visitor.visit_str(self.text()?),
        }
    }

    /// A function of the user's may parse the text in its own way, so the schema has no say here.
    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match schema_read_by::<V>().filter(|own| is_typed_text(own)) {
            Some(schema) => visitor.visit_str(&self.canonical(schema)?),
            None => visitor.visit_str(self.text()?),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if *self.schema.present() != Schema::Bytes {
            return visitor.visit_str(self.text()?);
        }
        let bytes = binary::decode(self.bytes, self.spelling.binary_format.as_deref());
        SeqDeserializer::new(bytes.map_err(Error::custom)?.into_iter()).deserialize_any(visitor)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let is = |words: [&str; 3]| {
            words.iter().any(|word| self.bytes.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
        };
        match (is(["true", "t", "1"]), is(["false", "f", "0"])) {
            (false, false) => Err(Error::custom(format_args!(
                "expected true or false, found {}",
                shown(self.bytes)
            ))),
            (value, _) => visitor.visit_bool(value),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.is_missing() {
            true => visitor.visit_none(),
            false => visitor.visit_some(Self { schema: self.schema.present(), ..self }),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(StrDeserializer::new(self.text()?.trim()))
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        if !reads_timestamp::<V>(name) {
            return visitor.visit_newtype_struct(self);
        }
        let time = self.spelling.times.timestamp(self.text()?.trim());
        visitor.visit_newtype_struct(Micros::of(time.map_err(|why| self.not_a_value(why))?))
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }
}
