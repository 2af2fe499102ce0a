//! Offers a row as a sequence, where a batch has a column for each field of a record.
//!
//! The derived code for that is a straight line, with no names to match. The commonest columns give
//! their values directly, just as [`Value`] would, and every other cell is left to that.

use penstock_core::record::schema_read_by;
use penstock_core::time::{TIMESTAMP_NAME, Timestamp};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Visitor};

use super::column::{Named, Plain};
use super::de::Value;
use crate::format::flaw::Flaw;
use crate::format::micros::Micros;

/// For each field in order, the place of its column and that column's plain form.
pub(super) struct InOrder(Vec<(usize, Option<Plain>)>);

impl InOrder {
    pub fn new(parts: &[Named], places: &[usize]) -> Self {
        Self(places.iter().map(|at| (*at, parts[*at].plain())).collect())
    }

    /// `None` leaves the row to the general way, which can word an error.
    #[inline(always)]
    pub fn read<T: DeserializeOwned>(&self, parts: &[Named], row: usize) -> Option<T> {
        T::deserialize(Record(Fields { left: &self.0, parts, row })).ok()
    }
}

struct Fields<'a> {
    left: &'a [(usize, Option<Plain>)],
    parts: &'a [Named],
    row: usize,
}

#[inline(never)]
fn in_general<'de, S: DeserializeSeed<'de>>(
    part: &Named,
    row: usize,
    seed: S,
) -> Result<S::Value, Flaw> {
    Value::of(part, row).give(seed)
}

impl<'de> de::SeqAccess<'de> for Fields<'_> {
    type Error = Flaw;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Flaw> {
        let Some((at, plain)) = self.left.split_off_first() else { return Ok(None) };
        let (part, row) = (&self.parts[*at], self.row);
        match plain {
            Some(plain) => seed.deserialize(Direct { plain, part, row }).map(Some),
            None => in_general(part, row, seed).map(Some),
        }
    }

    #[inline(always)]
    fn next_element<T: de::Deserialize<'de>>(&mut self) -> Result<Option<T>, Flaw> {
        self.next_element_seed(std::marker::PhantomData)
    }
}

/// Reads structs alone.
struct Record<'a>(Fields<'a>);

impl<'de> Deserializer<'de> for Record<'_> {
    type Error = Flaw;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Flaw> {
        Err(Flaw::new("it is no struct"))
    }

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        visitor.visit_seq(self.0)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// A cell of a plain column.
struct Direct<'a> {
    plain: &'a Plain,
    part: &'a Named,
    row: usize,
}

impl<'a> Direct<'a> {
    #[cold]
    fn general(self) -> Value<'a> {
        Value::of(self.part, self.row)
    }
}

macro_rules! integers {
    ($($method:ident)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
            match self.plain {
                Plain::Ints(values) => visitor.visit_i64(values[self.row]),
                Plain::Blank => visitor.visit_i64(0),
                _ => self.general().$method(visitor),
            }
        }
    )*};
}

macro_rules! texts {
    ($($method:ident)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
            match (self.plain, schema_read_by::<V>()) {
                (Plain::Text(values), None) => visitor.visit_str(values.value(self.row)),
                (Plain::Blank, None) => visitor.visit_str(""),
                _ => self.general().$method(visitor),
            }
        }
    )*};
}

macro_rules! others {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Flaw> {
            Value::of(self.part, self.row).$method($($argument,)* visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Direct<'_> {
    type Error = Flaw;

    integers!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    integers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    texts!(deserialize_str deserialize_string);
    others! {
        deserialize_any() deserialize_bool() deserialize_i128() deserialize_u128() deserialize_f32()
        deserialize_f64() deserialize_char() deserialize_bytes() deserialize_byte_buf()
        deserialize_option() deserialize_unit() deserialize_seq() deserialize_map()
        deserialize_identifier() deserialize_ignored_any() deserialize_unit_struct(name: &'static str)
        deserialize_tuple(len: usize) deserialize_tuple_struct(name: &'static str, len: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    #[inline(always)]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        match self.plain {
            Plain::Micros(values) if name == TIMESTAMP_NAME => {
                visitor.visit_newtype_struct(Micros::of(Timestamp::from_micros(values[self.row])))
            }
            _ => self.general().deserialize_newtype_struct(name, visitor),
        }
    }
}
