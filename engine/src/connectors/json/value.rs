//! The value of one field. It calls the visitor just as serde_json would.

use serde::de::{Deserializer, Visitor};
use serde_json::de::StrRead;

use super::scan::Scanner;
use super::{Attempt, Declined};

pub(super) struct Value<'a, 'de> {
    pub scanner: &'a mut Scanner<'de>,
    /// The field is plain text that nothing reads, so it is checked and left empty.
    pub unused: bool,
}

#[inline(never)]
fn by_serde_json<'de, T>(
    text: &'de str,
    read: impl FnOnce(&mut serde_json::Deserializer<StrRead<'de>>) -> serde_json::Result<T>,
) -> Attempt<T> {
    let mut json = serde_json::Deserializer::from_str(text);
    read(&mut json).and_then(|value| json.end().map(|()| value)).map_err(|_| Declined)
}

macro_rules! handed_on {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Attempt<V::Value> {
            by_serde_json(self.scanner.any_value()?, |json| json.$method($($argument,)* visitor))
        }
    )*};
}

macro_rules! integers {
    ($($method:ident),*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Attempt<V::Value> {
            match self.scanner.integer() {
                Some(n) if n < 0 => visitor.visit_i64(n),
                Some(n) => visitor.visit_u64(n as u64),
                None => by_serde_json(self.scanner.any_value()?, |json| json.$method(visitor)),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Value<'_, 'de> {
    type Error = Declined;

    integers!(deserialize_i8, deserialize_i16, deserialize_i32, deserialize_i64);
    integers!(deserialize_u8, deserialize_u16, deserialize_u32, deserialize_u64);

    handed_on! {
        deserialize_bool(); deserialize_char(); deserialize_i128(); deserialize_u128(); deserialize_f32(); deserialize_f64();
        deserialize_bytes(); deserialize_byte_buf(); deserialize_unit(); deserialize_seq(); deserialize_map();
        deserialize_identifier();
        deserialize_unit_struct(name: &'static str);
        deserialize_tuple(len: usize);
        deserialize_tuple_struct(name: &'static str, len: usize);
        deserialize_struct(name: &'static str, fields: &'static [&'static str]);
        deserialize_enum(name: &'static str, variants: &'static [&'static str]);
    }

    #[inline(always)]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Attempt<V::Value> {
        match self.scanner.integer() {
            Some(n) if n < 0 => visitor.visit_i64(n),
            Some(n) => visitor.visit_u64(n as u64),
            None => match self.scanner.plain_string() {
                Some(text) => visitor.visit_borrowed_str(text),
                None => {
                    by_serde_json(self.scanner.any_value()?, |json| json.deserialize_any(visitor))
                }
            },
        }
    }

    #[inline(always)]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Attempt<V::Value> {
        match self.scanner.plain_string() {
            Some(_) if self.unused => visitor.visit_borrowed_str(""),
            Some(text) => visitor.visit_borrowed_str(text),
            None => by_serde_json(self.scanner.any_value()?, |json| json.deserialize_str(visitor)),
        }
    }

    #[inline(always)]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Attempt<V::Value> {
        self.deserialize_str(visitor)
    }

    #[inline(always)]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Attempt<V::Value> {
        if self.scanner.literal("null") { visitor.visit_none() } else { visitor.visit_some(self) }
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

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Attempt<V::Value> {
        if self.scanner.plain_string().is_some() || self.scanner.integer().is_some() {
            return visitor.visit_unit();
        }
        by_serde_json(self.scanner.any_value()?, |json| json.deserialize_ignored_any(visitor))
    }
}
