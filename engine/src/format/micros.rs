//! A time from a format that has a type for it.

use std::marker::PhantomData;

use penstock_core::time::Timestamp;
use serde::de::{Deserializer, Error, Visitor};

/// The body of a `Timestamp`, which takes microseconds only from a format that is not text. That is
/// also how an untyped `Row` tells a time from text.
pub(crate) struct Micros<E>(i64, PhantomData<E>);

impl<E> Micros<E> {
    #[inline]
    pub fn of(time: Timestamp) -> Self {
        Self(time.as_micros(), PhantomData)
    }
}

impl<'de, E: Error> Deserializer<'de> for Micros<E> {
    type Error = E;

    fn is_human_readable(&self) -> bool {
        false
    }

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        visitor.visit_i64(self.0)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}
