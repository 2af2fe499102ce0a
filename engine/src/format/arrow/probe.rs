//! Finds out from a type's `Deserialize` which columns it takes, and which it can do without.
//!
//! A field whose column is not read is given a blank: zero, `None`, an empty string or list. A type
//! may refuse that, as an address does, so it is tried first, and such a column is read after all.

use penstock_core::record::Field;
use serde::de::{DeserializeOwned, Deserializer, Visitor};

use super::de::blanks;
use crate::format::flaw::Flaw;

/// What a type did when it was offered a blank for each of some fields.
#[derive(Default)]
pub(super) struct Probe<'a> {
    fields: &'a [Field],
    /// The names that it takes, with their aliases, or `None` if it may take any.
    pub names: Option<&'static [&'static str]>,
    pub takes_blanks: bool,
}

impl<'a> Probe<'a> {
    pub fn of<T: DeserializeOwned>(fields: &'a [Field]) -> Self {
        let mut probe = Self { fields, ..Self::default() };
        // The other fields are missing, so the outcome says nothing.
        let _ = T::deserialize(&mut probe);
        probe
    }
}

impl<'de> Deserializer<'de> for &mut Probe<'_> {
    type Error = Flaw;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        let mut blanks = blanks(self.fields);
        let outcome = visitor.visit_map(&mut blanks);
        self.takes_blanks = blanks.is_taken();
        outcome
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        self.names = Some(names);
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
