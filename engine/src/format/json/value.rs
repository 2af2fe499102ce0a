//! The value of one field. It calls the visitor just as serde_json would.
//!
//! The value is scanned before serde is asked what it wants, so that these methods are small enough
//! to be inlined into the code for a record, and the scanner can stay in registers.

use penstock_core::record::{Schema, schema_read_by};
use serde::de::{Deserializer, Visitor};
use serde_json::de::SliceRead;
use serde_json::value::RawValue;

use super::declined::{Attempt, Declined};
use crate::format::scalar::Scalar;

#[derive(Clone, Copy)]
pub(super) enum Token<'de> {
    Integer(u64),
    /// A string that has no escapes.
    Text(&'de str),
    Other,
}

pub(super) struct Value<'de> {
    pub token: Token<'de>,
    /// The value as it is written.
    pub json: &'de [u8],
}

#[inline(never)]
fn by_serde_json<'de, T>(
    json: &'de [u8],
    read: impl FnOnce(&mut serde_json::Deserializer<SliceRead<'de>>) -> serde_json::Result<T>,
) -> Attempt<T> {
    let mut json = serde_json::Deserializer::from_slice(json);
    read(&mut json).and_then(|value| json.end().map(|()| value)).map_err(|_| Declined)
}

/// Whether `V`, which has called `method`, reads a type that would round what it cannot hold.
#[inline(always)]
fn is_exacting<'de, V: Visitor<'de>>(method: &str) -> bool {
    matches!(method, "deserialize_any" | "deserialize_str")
        && matches!(
            schema_read_by::<V>(),
            Some(Schema::Decimal | Schema::Date | Schema::LocalDateTime)
        )
}

impl<'de> Value<'de> {
    fn exactly<V: Visitor<'de>>(self, visitor: V) -> Attempt<V::Value> {
        let text = match self.token {
            Token::Text(text) => text,
            _ => serde_json::from_slice::<&RawValue>(self.json).map_err(|_| Declined)?.get(),
        };
        Scalar::plain(Some(text), &Schema::Any).deserialize_str(visitor).map_err(|_| Declined)
    }
}

/// Implements methods that visit the listed tokens themselves, and hand any other to serde_json.
macro_rules! methods {
    ($($method:ident),* => $tokens:tt) => {$(methods!(@one $method() $tokens);)*};
    (@one $method:ident($($argument:ident: $type:ty),*) [$($token:ident: $visit:ident),*]) => {
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Attempt<V::Value> {
            if is_exacting::<V>(stringify!($method)) {
                return self.exactly(visitor);
            }
            $(if let Token::$token(value) = self.token {
                return visitor.$visit(value);
            })*
            by_serde_json(self.json, |json| json.$method($($argument,)* visitor))
        }
    };
}

impl<'de> Deserializer<'de> for Value<'de> {
    type Error = Declined;

    methods!(deserialize_any => [Integer: visit_u64, Text: visit_borrowed_str]);
    methods!(deserialize_str, deserialize_string, deserialize_char => [Text: visit_borrowed_str]);
    methods!(deserialize_i8, deserialize_i16, deserialize_i32, deserialize_i64 => [Integer: visit_u64]);
    methods!(deserialize_u8, deserialize_u16, deserialize_u32, deserialize_u64 => [Integer: visit_u64]);
    methods!(deserialize_bool, deserialize_i128, deserialize_u128, deserialize_f32, deserialize_f64 => []);
    methods!(deserialize_bytes, deserialize_byte_buf, deserialize_unit, deserialize_identifier => []);
    methods!(deserialize_seq, deserialize_map => []);
    methods!(@one deserialize_unit_struct(name: &'static str) []);
    methods!(@one deserialize_tuple(len: usize) []);
    methods!(@one deserialize_tuple_struct(name: &'static str, len: usize) []);
    methods!(@one deserialize_struct(name: &'static str, fields: &'static [&'static str]) []);
    methods!(@one deserialize_enum(name: &'static str, variants: &'static [&'static str]) []);

    #[inline(always)]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Attempt<V::Value> {
        if self.json == b"null" { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    #[inline(always)]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Attempt<V::Value> {
        // serde_json's own types speak to it through such names.
        if name.starts_with('$') { Err(Declined) } else { visitor.visit_newtype_struct(self) }
    }

    #[inline(always)]
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Attempt<V::Value> {
        match self.token {
            // serde_json has found the end of a string, an array or an object, and so has checked it.
            Token::Other
                if !matches!(
                    self.json,
                    [b'"' | b'[' | b'{', ..] | b"true" | b"false" | b"null"
                ) =>
            {
                by_serde_json(self.json, |json| json.deserialize_ignored_any(visitor))
            }
            _ => visitor.visit_unit(),
        }
    }
}
