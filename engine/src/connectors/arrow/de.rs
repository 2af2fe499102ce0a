//! Hands a cell to serde.
//!
//! Where serde does not say which type it wants, as under `flatten` or for a `Row`, the schema does.

use std::ops::Range;

use penstock_core::record::Schema;
use penstock_core::time::TIMESTAMP_NAME;
use serde::de::value::{SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, Visitor};

use super::cell::Cell;
use super::column::{Column, Named};
use super::flaw::Flaw;
use super::variant::Variant;
use crate::format::micros::Micros;

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    pub cell: Cell<'a>,
    pub schema: &'a Schema,
}

pub(super) fn entry_of(schema: &Schema) -> [&Schema; 2] {
    if let Schema::Map(key, value) = schema { [key, value] } else { [&Schema::Any; 2] }
}

impl<'a> Value<'a> {
    pub fn of(part: &'a Named, row: usize) -> Self {
        Self { cell: part.column.cell(row), schema: &part.schema }
    }

    /// The schema of a value that is there.
    fn present(self) -> &'a Schema {
        let mut schema = self.schema;
        while let Schema::Optional(value) = schema {
            schema = value;
        }
        schema
    }

    fn is_missing(self) -> bool {
        matches!(self.cell, Cell::Null | Cell::Blank | Cell::Folder(None))
    }

    /// The type that it is read as if serde takes any.
    fn wanted(self) -> &'a Schema {
        match self.schema {
            Schema::Optional(_) if self.is_missing() => &Schema::Unit,
            _ => match self.present() {
                Schema::Any => self.cell.natural_type(),
                schema => schema,
            },
        }
    }
}

macro_rules! forward {
    ($target:ident: $($method:ident($($type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $(_: $type,)* visitor: V) -> Result<V::Value, Flaw> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Value<'_> {
    type Error = Flaw;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        use Schema::*;
        match (self.wanted(), self.cell) {
            (Unit, _) => self.deserialize_unit(visitor),
            (Bool, _) => self.deserialize_bool(visitor),
            (I8 | I16 | I32 | I64 | I128 | U8 | U16 | U32 | U64 | U128, _) => {
                self.deserialize_i128(visitor)
            }
            (F32, _) => self.deserialize_f32(visitor),
            (F64, _) => self.deserialize_f64(visitor),
            (Timestamp, cell) => visitor.visit_string(cell.timestamp()?.to_string()),
            (String, _) | (Enum(_), Cell::Text(_) | Cell::Folder(_) | Cell::Bytes(_)) => {
                self.deserialize_str(visitor)
            }
            (Enum(_), Cell::Struct(..)) => match Variant::of(self)? {
                Variant(name, value) if *value.schema == Unit => visitor.visit_str(name),
                Variant(name, value) => visitor.visit_map(OneEntry(Some(name), value)),
            },
            (List(_) | Tuple(_), _) | (_, Cell::List(..)) => self.deserialize_seq(visitor),
            (Any, Cell::Bytes(bytes)) => visitor.visit_bytes(bytes),
            (_, Cell::Unsupported(_)) => Err(Flaw::new(self.cell)),
            _ => self.deserialize_map(visitor),
        }
    }

    #[inline]
    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_bool(self.cell.bool()?)
    }

    #[inline]
    fn deserialize_i128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        let n = self.cell.int()?;
        match (i64::try_from(n), u64::try_from(n)) {
            (Ok(n), _) => visitor.visit_i64(n),
            (_, Ok(n)) => visitor.visit_u64(n),
            _ => visitor.visit_i128(n),
        }
    }

    #[inline]
    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_f32(self.cell.float(true)? as f32)
    }

    #[inline]
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_f64(self.cell.float(false)?)
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_str(&self.cell.text()?)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        match self.cell {
            Cell::Bytes(bytes) | Cell::Uuid(bytes) => visitor.visit_bytes(bytes),
            Cell::Text(text) => visitor.visit_bytes(text.as_bytes()),
            _ => self.deserialize_seq(visitor),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        if self.is_missing() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        if self.is_missing() { visitor.visit_unit() } else { Err(self.cell.is_not("null")) }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        // The value of a `Row` asks by this name too, so the name alone does not make it a time.
        if name == TIMESTAMP_NAME && matches!(self.wanted(), Schema::Timestamp) {
            return visitor.visit_newtype_struct(Micros::of(self.cell.timestamp()?));
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        let schema = self.present();
        match (self.cell, schema) {
            (Cell::List(items, range), _) => {
                let mut items = Items { items, left: range.clone(), start: range.start, schema };
                let value = visitor.visit_seq(&mut items)?;
                if items.left.is_empty() { Ok(value) } else { Err(self.cell.is_not("fewer items")) }
            }
            (Cell::Struct(parts, row), Schema::Tuple(items)) => {
                visitor.visit_seq(Numbered { parts, row, left: 0..items.len() })
            }
            (Cell::Bytes(bytes) | Cell::Uuid(bytes), _) => {
                SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor)
            }
            (Cell::Blank, _) => visitor.visit_seq(Numbered { parts: &[], row: 0, left: 0..0 }),
            (cell, _) => Err(cell.is_not("a list")),
        }
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        match self.cell {
            Cell::Struct(parts, row) => visitor.visit_map(Parts { parts, row, next: 0 }),
            Cell::Map(columns, range) => {
                let schemas = entry_of(self.present());
                visitor.visit_map(Entries { columns, schemas, left: range.clone() })
            }
            Cell::Blank => visitor.visit_map(super::blank::Fields::of(self.present())),
            cell => Err(cell.is_not("a struct or a map")),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        match (self.cell, names) {
            (Cell::Struct(..), _) => visitor.visit_enum(Variant::of(self)?),
            (Cell::Blank, [first, ..]) => visitor.visit_enum(StrDeserializer::new(first)),
            (cell, _) => visitor.visit_enum(StrDeserializer::new(&cell.text()?)),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_unit()
    }

    forward!(deserialize_i128: deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128());
    forward!(deserialize_str: deserialize_string() deserialize_char() deserialize_identifier());
    forward!(deserialize_bytes: deserialize_byte_buf());
    forward!(deserialize_unit: deserialize_unit_struct(&'static str));
    forward!(deserialize_seq: deserialize_tuple(usize) deserialize_tuple_struct(&'static str, usize));
    forward!(deserialize_map: deserialize_struct(&'static str, &'static [&'static str]));
}

struct Items<'a> {
    items: &'a Column,
    start: usize,
    left: Range<usize>,
    /// That of the list or tuple.
    schema: &'a Schema,
}

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Flaw;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Flaw> {
        let Some(at) = self.left.next() else { return Ok(None) };
        let schema = match self.schema {
            Schema::List(item) => &**item,
            Schema::Tuple(items) => items.get(at - self.start).unwrap_or(&Schema::Any),
            _ => &Schema::Any,
        };
        let item = seed.deserialize(Value { cell: self.items.cell(at), schema });
        item.map(Some).map_err(|flaw| flaw.within(&(at - self.start).to_string()))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left.len())
    }
}

/// The items of a tuple, which are the fields `_1`, `_2` and so on.
struct Numbered<'a> {
    parts: &'a [Named],
    row: usize,
    left: Range<usize>,
}

impl<'de> de::SeqAccess<'de> for Numbered<'_> {
    type Error = Flaw;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Flaw> {
        let Some(at) = self.left.next() else { return Ok(None) };
        let is_it = |part: &&Named| part.name.strip_prefix('_').map(str::parse) == Some(Ok(at + 1));
        let item = match self.parts.iter().find(is_it) {
            Some(part) => seed.deserialize(Value::of(part, self.row)),
            None => seed
                .deserialize(Value { cell: Cell::Null, schema: &Schema::Any })
                .map_err(|_| Flaw::new("it is missing, and its field is no `Option`")),
        };
        item.map(Some).map_err(|flaw| flaw.within(&format!("_{}", at + 1)))
    }
}

struct Parts<'a> {
    parts: &'a [Named],
    row: usize,
    next: usize,
}

impl<'de> de::MapAccess<'de> for Parts<'_> {
    type Error = Flaw;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Flaw> {
        let part = self.parts.get(self.next);
        part.map(|part| seed.deserialize(StrDeserializer::new(&part.name))).transpose()
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Flaw> {
        let part = &self.parts[self.next];
        self.next += 1;
        seed.deserialize(Value::of(part, self.row)).map_err(|flaw| flaw.within(&part.name))
    }
}

struct Entries<'a> {
    columns: &'a [Column; 2],
    schemas: [&'a Schema; 2],
    left: Range<usize>,
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Flaw;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Flaw> {
        let key = |at| Value { cell: self.columns[0].cell(at), schema: self.schemas[0] };
        self.left.clone().next().map(|at| seed.deserialize(key(at))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Flaw> {
        let ([keys, values], at) = (self.columns, self.left.start);
        self.left.start += 1;
        let value = seed.deserialize(Value { cell: values.cell(at), schema: self.schemas[1] });
        value.map_err(|flaw| flaw.within(&keys.cell(at).to_string()))
    }
}

/// A map of one name and its value.
struct OneEntry<'a>(Option<&'a str>, Value<'a>);

impl<'de> de::MapAccess<'de> for OneEntry<'_> {
    type Error = Flaw;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Flaw> {
        self.0.take().map(|name| seed.deserialize(StrDeserializer::new(name))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Flaw> {
        seed.deserialize(self.1)
    }
}
