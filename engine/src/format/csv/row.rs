//! Offers the cells of a record to serde, as a map, a sequence or one value.

use std::marker::PhantomData;

use penstock_core::record::{Field, Schema};
use serde::de::value::{Error, MapAccessDeserializer, SeqAccessDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Error as _};

use super::cell::Cell;
use crate::format::folders::FolderValue;
use crate::format::scalar::Scalar;
use crate::format::spelling::Spelling;

/// The names of a struct's fields and their aliases, once serde has told them.
type Known = Option<&'static [&'static str]>;

pub(in crate::format) struct RowCells<'a, F> {
    pub columns: &'a [Field],
    /// The places of the columns that are still to be offered.
    pub wanted: &'a [usize],
    pub spelling: &'a Spelling,
    /// The values of the last columns, which the file does not have.
    pub folders: &'a [FolderValue],
    /// The text at a place, and whether it was quoted.
    pub cell: F,
}

impl<'de, F: Fn(usize) -> (&'de [u8], bool)> RowCells<'de, F> {
    #[inline]
    pub fn read<T: DeserializeOwned>(
        mut self,
        schema: &Schema,
        known: &mut Known,
    ) -> Result<T, Error> {
        match schema {
            Schema::Struct(_) | Schema::Any => {
                T::deserialize(Whole(MapAccessDeserializer::new(self), known))
            }
            Schema::Tuple(_) => T::deserialize(Whole(SeqAccessDeserializer::new(self), known)),
            _ => self.value(PhantomData),
        }
    }

    #[inline]
    fn value<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let at = *self.wanted.split_off_first().ok_or_else(|| Error::custom("too few cells"))?;
        let (Field { name, schema, .. }, spelling) = (&self.columns[at], self.spelling);
        let scalar = match (at + self.folders.len()).checked_sub(self.columns.len()) {
            Some(folder) => self.folders[folder].scalar(),
            None => {
                let (bytes, quoted) = (self.cell)(at);
                Scalar { bytes, quoted, schema, spelling }
            }
        };
        seed.deserialize(Cell(scalar)).map_err(|error| in_field(name, error))
    }
}

#[cold]
fn in_field(name: &str, error: Error) -> Error {
    Error::custom(format_args!("field `{name}`: {error}"))
}

impl<'de, F: Fn(usize) -> (&'de [u8], bool)> de::MapAccess<'de> for RowCells<'de, F> {
    type Error = Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let name = self.wanted.first().map(|at| &self.columns[*at].name);
        name.map(|name| seed.deserialize(StrDeserializer::new(name))).transpose()
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.value(seed)
    }
}

impl<'de, F: Fn(usize) -> (&'de [u8], bool)> de::SeqAccess<'de> for RowCells<'de, F> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        (!self.wanted.is_empty()).then(|| self.value(seed)).transpose()
    }
}

/// Lets a newtype around a record read as the record, and notes the fields that a struct asks for.
struct Whole<'a, D>(D, &'a mut Known);

impl<'de, D: de::Deserializer<'de>> de::Deserializer<'de> for Whole<'_, D> {
    type Error = D::Error;

    fn deserialize_any<V: de::Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_any(visitor)
    }

    #[inline]
    fn deserialize_struct<V: de::Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        *self.1 = Some(fields);
        self.0.deserialize_any(visitor)
    }

    fn deserialize_newtype_struct<V: de::Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
