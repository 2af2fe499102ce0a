//! Reads one CSV cell. A nested value is JSON, and any other is a [`Scalar`].

use penstock_core::record::Schema;
use serde::de::value::Error;
use serde::de::{Deserializer, Error as _, IgnoredAny, Visitor};

use crate::format::json::{self, Lenient, Misread};
use crate::format::messages::shown;
use crate::format::scalar::{Scalar, reads_timestamp};

#[derive(Clone, Copy)]
pub(super) struct Cell<'a>(pub Scalar<'a>);

impl Cell<'_> {
    fn json<T>(self, read: impl FnOnce(Lenient<'_>) -> Result<T, Misread>) -> Result<T, Error> {
        json::read_value(self.0.text()?, self.0.schema, read).map_err(|why| {
            Error::custom(format_args!("{why}, in the JSON {}", shown(self.0.bytes)))
        })
    }

    /// Whether it holds JSON, where serde does not say.
    fn is_json(self) -> bool {
        use Schema::*;
        let bytes = self.0.bytes;
        match self.0.schema {
            List(_) | Map(..) | Tuple(_) | Struct(_) | Json => true,
            Bytes => !self.is_spelled_bytes(),
            Enum(_) => bytes.starts_with(b"{"),
            Any if bytes.starts_with(b"{") || bytes.starts_with(b"[") => {
                serde_json::from_slice::<IgnoredAny>(bytes).is_ok()
            }
            _ => false,
        }
    }

    /// Whether it holds bytes, in some other form than a list of numbers.
    fn is_spelled_bytes(self) -> bool {
        let Scalar { bytes, schema, spelling, .. } = self.0;
        let is_list = || serde_json::from_slice::<Vec<u8>>(bytes).is_ok();
        *schema == Schema::Bytes && (spelling.binary_format.is_some() || !is_list())
    }
}

macro_rules! scalars {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Error> {
            self.0.$method($($argument,)* visitor)
        }
    )*};
}

macro_rules! nested {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Error> {
            match self.is_spelled_bytes() {
                true => self.0.deserialize_seq(visitor),
                false => self.json(|json| json.$method($($argument,)* visitor)),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Cell<'_> {
    type Error = Error;

    scalars! {
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_f32() deserialize_f64() deserialize_bool() deserialize_char() deserialize_str()
        deserialize_string() deserialize_identifier() deserialize_ignored_any() deserialize_unit()
        deserialize_unit_struct(name: &'static str)
    }

    nested! {
        deserialize_seq() deserialize_map() deserialize_bytes() deserialize_byte_buf()
        deserialize_tuple(len: usize) deserialize_tuple_struct(name: &'static str, len: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0.schema {
            // A tagged enum's variant may need the value, and would not take it as a `Some`.
            Schema::Optional(value) if !self.0.is_missing() => {
                Self(Scalar { schema: value.present(), ..self.0 }).deserialize_any(visitor)
            }
            Schema::Optional(_) => visitor.visit_none(),
            Schema::Json if self.0.is_missing() => visitor.visit_unit(),
            _ if self.is_json() => self.json(|json| json.deserialize_any(visitor)),
            _ => self.0.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0.is_missing() {
            true => visitor.visit_none(),
            false => visitor.visit_some(Self(Scalar { schema: self.0.schema.present(), ..self.0 })),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.0.bytes.trim_ascii().starts_with(b"{") {
            true => self.json(|json| json.deserialize_enum(name, variants, visitor)),
            false => self.0.deserialize_enum(name, variants, visitor),
        }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        match reads_timestamp::<V>(name) {
            true => self.0.deserialize_newtype_struct(name, visitor),
            false => visitor.visit_newtype_struct(self),
        }
    }
}
