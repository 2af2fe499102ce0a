//! Reads one CSV cell as the type that serde asks for or, where it does not say, as its column's.

use std::str::FromStr;

use penstock_core::record::Schema;
use serde::de::value::{BorrowedStrDeserializer, Error};
use serde::de::{Deserializer, Error as _, Visitor};

pub(super) struct Cell<'a> {
    pub bytes: &'a [u8],
    pub schema: &'a Schema,
}

impl<'a> Cell<'a> {
    fn text(&self) -> Result<&'a str, Error> {
        let shown = || String::from_utf8_lossy(self.bytes);
        std::str::from_utf8(self.bytes)
            .map_err(|_| Error::custom(format_args!("{:?} is not UTF-8", shown())))
    }

    fn is_missing(&self) -> bool {
        matches!(self.bytes.trim_ascii(), b"" | b"NA" | b"NULL")
    }

    fn parse<T: FromStr>(&self, expected: &str) -> Result<T, Error> {
        let text = self.text()?;
        text.trim().parse().map_err(|_| {
            let hint =
                if self.is_missing() { "; an `Option` field takes missing values" } else { "" };
            Error::custom(format_args!("expected {expected}, found {text:?}{hint}"))
        })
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
            Error::custom(format_args!(
                "{error}, in the JSON {:?}",
                String::from_utf8_lossy(self.bytes)
            ))
        })
    }
}

macro_rules! parsed {
    ($($method:ident, $visit:ident, $expected:literal;)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(self.parse($expected)?)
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
            // Eight digits are far more likely a date, 20130131, than the first day of 1970.
            Timestamp => match self.text()?.trim() {
                text if text.len() != 8 && text.parse::<i64>().is_ok() => {
                    self.deserialize_i64(visitor)
                }
                text => visitor.visit_borrowed_str(text),
            },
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
        match &*self.text()?.trim().to_ascii_lowercase() {
            "true" | "1" => visitor.visit_bool(true),
            "false" | "0" => visitor.visit_bool(false),
            _ => visitor.visit_bool(self.parse("true or false")?),
        }
    }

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
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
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
