//! Finds out from a type's `Deserialize` which columns it takes, and which it can do without.
//!
//! A field whose column is not read is given a blank: zero, `None`, an empty string or list. A type
//! may refuse that, as an address does, so it is tried first, and such a column is read after all.

use penstock_core::record::{Field, Schema};
use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Visitor};

use super::cell::Cell;
use super::de::Value;
use super::flaw::Flaw;

/// A blank for each field of a struct.
pub(super) struct Fields<'a> {
    left: &'a [Field],
}

impl<'a> Fields<'a> {
    pub fn of(schema: &'a Schema) -> Self {
        Self { left: if let Schema::Struct(fields) = schema { fields } else { &[] } }
    }
}

impl<'de> de::MapAccess<'de> for Fields<'_> {
    type Error = Flaw;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Flaw> {
        let field = self.left.first();
        field.map(|field| seed.deserialize(StrDeserializer::new(&field.name))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Flaw> {
        let field = self.left.split_off_first().ok_or_else(|| Flaw::new("a value has no key"))?;
        let value = seed.deserialize(Value { cell: Cell::Blank, schema: &field.schema });
        value.inspect_err(|_| self.left = std::slice::from_ref(field))
    }
}

struct Probe<'a> {
    fields: Fields<'a>,
    names: Option<&'static [&'static str]>,
}

/// Offers `T` a blank for each of `fields`.
fn probe<T: DeserializeOwned>(fields: &[Field]) -> Probe<'_> {
    let mut probe = Probe { fields: Fields { left: fields }, names: None };
    // The other fields are missing, so the outcome says nothing.
    let _ = T::deserialize(&mut probe);
    probe
}

/// The names that `T` takes, with their aliases, or `None` if it may take any.
pub(super) fn names<T: DeserializeOwned>() -> Option<&'static [&'static str]> {
    probe::<T>(&[]).names
}

pub(super) fn is_accepted<T: DeserializeOwned>(field: &Field) -> bool {
    probe::<T>(std::slice::from_ref(field)).fields.left.is_empty()
}

impl<'de> Deserializer<'de> for &mut Probe<'_> {
    type Error = Flaw;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_map(&mut self.fields)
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
