//! Reads one CSV cell as the type that serde asks for or, where it does not say, as its column's.

use std::str::FromStr;

use penstock_core::record::Schema;
use penstock_core::time::{TIMESTAMP_NAME, is_unlikely_millis};
use serde::de::value::{BorrowedStrDeserializer, Error};
use serde::de::{Deserializer, Error as _, Visitor};

use crate::format::messages::{NOT_UTF8, reworded, shown};
use crate::format::spelling::{SEE_TIME_FORMAT, Spelling};

#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    pub bytes: &'a [u8],
    pub quoted: bool,
    /// The type of its column, for where serde does not say what it wants.
    pub schema: &'a Schema,
    pub spelling: &'a Spelling,
}

impl<'a> Cell<'a> {
    #[inline]
    fn text(&self) -> Result<&'a str, Error> {
        std::str::from_utf8(self.bytes)
            .map_err(|_| Error::custom(format_args!("{} {NOT_UTF8}", shown(self.bytes))))
    }

    /// Whether the column's values are words, so that `NA` could be one of them.
    pub fn is_text(&self) -> bool {
        let schema = match self.schema {
            Schema::Optional(schema) => schema,
            schema => schema,
        };
        matches!(schema, Schema::String | Schema::Any | Schema::Enum(_))
    }

    /// Quotes make text of a null word, but only where text could be meant: some programs quote every cell.
    #[inline]
    fn is_missing(&self) -> bool {
        !(self.quoted && self.is_text()) && self.spelling.is_null(self.bytes.trim_ascii())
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

    fn time<V: Visitor<'a>>(&self, visitor: V) -> Result<V::Value, Error> {
        let text = self.text()?.trim();
        if self.spelling.has_plain_times() && text.parse::<i64>().is_err() {
            return visitor.visit_borrowed_str(text).map_err(|error: Error| {
                let missing = self.spelling.is_null(text.as_bytes());
                let hint = if missing {
                    "an `Option` field takes missing values"
                } else {
                    SEE_TIME_FORMAT
                };
                Error::custom(format_args!("{error}; {hint}"))
            });
        }
        // A `Timestamp` takes milliseconds or text, and only text is safe for any time.
        match self.spelling.time(text).map_err(Error::custom)? {
            time if time.as_micros() % 1_000 == 0 && !is_unlikely_millis(time.as_millis()) => {
                visitor.visit_i64(time.as_millis())
            }
            time => visitor.visit_str(&time.to_string()),
        }
    }

    fn json<T>(
        &self,
        read: impl FnOnce(
            &mut serde_json::Deserializer<serde_json::de::SliceRead<'a>>,
        ) -> serde_json::Result<T>,
    ) -> Result<T, Error> {
        let mut json = serde_json::Deserializer::from_slice(self.bytes);
        let value = read(&mut json).and_then(|value| json.end().map(|()| value));
        value.map_err(|error| {
            Error::custom(format_args!("{}, in the JSON {}", reworded(&error), shown(self.bytes)))
        })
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

macro_rules! nested {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Error> {
            self.json(|json| json.$method($($argument,)* visitor))
        }
    )*};
}

macro_rules! same_as {
    ($target:ident: $($method:ident),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Cell<'de> {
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

    nested! {
        deserialize_seq();
        deserialize_map();
        deserialize_tuple(len: usize);
        deserialize_tuple_struct(name: &'static str, len: usize);
        deserialize_struct(name: &'static str, fields: &'static [&'static str]);
    }

    same_as!(deserialize_str: deserialize_string, deserialize_char, deserialize_identifier);
    same_as!(deserialize_seq: deserialize_bytes, deserialize_byte_buf);
    same_as!(deserialize_ignored_any: deserialize_unit);

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        use Schema::*;
        match self.schema {
            Optional(_) => self.deserialize_option(visitor),
            Unit => visitor.visit_unit(),
            Bool => self.deserialize_bool(visitor),
            I8 | I16 | I32 | I64 => self.deserialize_i64(visitor),
            U8 | U16 | U32 | U64 => self.deserialize_u64(visitor),
            I128 => self.deserialize_i128(visitor),
            U128 => self.deserialize_u128(visitor),
            F32 | F64 => self.deserialize_f64(visitor),
            Timestamp => self.time(visitor),
            Enum(_) if !self.bytes.starts_with(b"{") => self.deserialize_str(visitor),
            List(_) | Map(..) | Tuple(_) | Struct(_) | Enum(_) => {
                self.json(|json| json.deserialize_any(visitor))
            }
            Any if self.bytes.starts_with(b"{") || self.bytes.starts_with(b"[") => {
                match self.json(|json| json.deserialize_ignored_any(serde::de::IgnoredAny)) {
                    Ok(_) => self.json(|json| json.deserialize_any(visitor)),
                    Err(_) => self.deserialize_str(visitor),
                }
            }
            _ => self.deserialize_str(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_borrowed_str(self.text()?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let is = |words: [&str; 2]| {
            words.iter().any(|word| self.bytes.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
        };
        match (is(["true", "1"]), is(["false", "0"])) {
            (false, false) => Err(Error::custom(format_args!(
                "expected true or false, found {}",
                shown(self.bytes)
            ))),
            (value, _) => visitor.visit_bool(value),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.schema {
            _ if self.is_missing() => visitor.visit_none(),
            Schema::Optional(schema) => visitor.visit_some(Self { schema, ..self }),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.text()?.trim() {
            text if text.starts_with('{') => {
                self.json(|json| json.deserialize_enum(name, variants, visitor))
            }
            text => visitor.visit_enum(BorrowedStrDeserializer::new(text)),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        // A column that is found by a serde alias has no schema.
        static TIME: Schema = Schema::Timestamp;
        let schema = if name == TIMESTAMP_NAME { &TIME } else { self.schema };
        visitor.visit_newtype_struct(Self { schema, ..self })
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }
}
