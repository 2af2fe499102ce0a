//! Hands a cell to serde.
//!
//! Where serde does not say which type it wants, as under `flatten` or for a `Row`, the schema does.

use std::fmt::Display;
use std::ops::Range;

use penstock_core::record::{Field, Schema, schema_read_by};
use penstock_core::time::TIMESTAMP_NAME;
use serde::de::value::{MapAccessDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, IntoDeserializer, Visitor};

use super::column::{Cell, Named, entry_of};
use crate::format::flaw::Flaw;
use crate::format::json;
use crate::format::micros::Micros;
use crate::format::scalar::{Scalar, is_typed_text, same_as, visit_whole};

/// A cell, and what it is read as.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    pub cell: Cell<'a>,
    pub schema: &'a Schema,
}

impl<'a> Value<'a> {
    #[inline]
    pub fn of(part: &'a Named, row: usize) -> Self {
        Self { cell: part.column.cell(row), schema: &part.field.schema }
    }

    /// Hands it to serde. A folder's name and a cell of JSON have readers of their own.
    #[inline]
    pub fn give<'de, S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Flaw> {
        match (self.cell, self.schema.present()) {
            (Cell::Folder(None), Schema::Any) => {
                seed.deserialize(Self { cell: Cell::Null, ..self })
            }
            (Cell::Folder(text), _) => {
                seed.deserialize(Scalar::plain(text, self.schema)).map_err(Flaw::new)
            }
            (Cell::Json(_), Schema::String) => seed.deserialize(self),
            (Cell::Json(text), _) | (Cell::Text(text), Schema::Json) => {
                json::read_value(text, self.schema, |json| seed.deserialize(json))
                    .map_err(Flaw::new)
            }
            _ => seed.deserialize(self),
        }
    }

    fn typed_text<'de, V: Visitor<'de>>(
        self,
        schema: &Schema,
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        let text = self.cell.text_for(schema)?;
        Scalar::plain(Some(&text), schema).deserialize_any(visitor).map_err(Flaw::new)
    }

    /// The variant that an enum's struct has set, which is the only field that is not null.
    fn variant(self) -> Result<(&'a Field, Self), Flaw> {
        if let Cell::Struct(parts, row) = self.cell {
            let all = parts.iter().map(|part| (&part.field, Self::of(part, row)));
            let mut set = all.filter(|(_, value)| !matches!(value.cell, Cell::Null));
            if let (Some(only), None) = (set.next(), set.next()) {
                return Ok(only);
            }
        }
        Err(self.cell.is_not("exactly one variant"))
    }

    /// The type that it is read as if serde takes any.
    fn wanted(self) -> &'a Schema {
        match self.schema {
            Schema::Optional(_) if self.cell.is_missing() => &Schema::Unit,
            schema => match schema.present() {
                Schema::Any | Schema::Json => self.cell.natural_type(),
                schema => schema,
            },
        }
    }
}

impl<'de> Deserializer<'de> for Value<'_> {
    type Error = Flaw;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        use Schema::*;
        let own = schema_read_by::<V>().filter(|own| is_typed_text(own));
        match (own.unwrap_or(self.wanted()), self.cell) {
            (Unit, _) => self.deserialize_unit(visitor),
            (Bool, _) => self.deserialize_bool(visitor),
            (I8 | I16 | I32 | I64 | I128 | U8 | U16 | U32 | U64 | U128, _) => {
                self.deserialize_i128(visitor)
            }
            (F32, _) => self.deserialize_f32(visitor),
            (F64, _) => self.deserialize_f64(visitor),
            (Timestamp, Cell::Blank) => visitor.visit_string(self.cell.timestamp()?.to_string()),
            (schema, _) if is_typed_text(schema) => self.typed_text(schema, visitor),
            (String, _) | (Enum(_), Cell::Text(_) | Cell::Bytes(_)) => {
                visitor.visit_str(&self.cell.text()?)
            }
            (Enum(_), Cell::Struct(..)) => match self.variant()? {
                (field, _) if field.schema == Unit => visitor.visit_str(&field.name),
                (field, value) => visitor.visit_map(one_entry(field, value)),
            },
            (List(_) | Tuple(_) | Bytes, _) | (_, Cell::List(..)) => self.deserialize_seq(visitor),
            (Any, Cell::Bytes(bytes)) => visitor.visit_bytes(bytes),
            (_, Cell::Unsupported(_) | Cell::Julian) => Err(Flaw::new(self.cell)),
            _ => self.deserialize_map(visitor),
        }
    }

    #[inline]
    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_bool(self.cell.bool()?)
    }

    #[inline]
    fn deserialize_i128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visit_whole(self.cell.int()?, visitor)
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
        match schema_read_by::<V>() {
            Some(_) => self.deserialize_any(visitor),
            None => visitor.visit_str(&self.cell.text()?),
        }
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
        if self.cell.is_missing() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        match (self.cell, self.schema) {
            (Cell::Bool(true), Schema::Bool) => visitor.visit_unit(),
            (cell, _) if cell.is_missing() => visitor.visit_unit(),
            (cell, _) => Err(cell.is_not("null")),
        }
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
        match (self.cell, self.schema.present()) {
            (Cell::List(items, rows), schema) => {
                let schema = |at: usize| match schema {
                    Schema::List(item) => item,
                    Schema::Tuple(items) => items.get(at).unwrap_or(&Schema::Any),
                    _ => &Schema::Any,
                };
                let item = |at| Value { cell: items.cell(rows.start + at), schema: schema(at) };
                let mut items = Parts::new(0..rows.len(), |at: usize| at.to_string(), item);
                let list = visitor.visit_seq(&mut items)?;
                if items.left.is_empty() { Ok(list) } else { Err(self.cell.is_not("fewer items")) }
            }
            // The items of a tuple are the fields `_1`, `_2` and so on.
            (Cell::Struct(parts, row), Schema::Tuple(items)) => {
                let number = |part: &Named| part.field.name.strip_prefix('_')?.parse().ok();
                let item = |at| match parts.iter().find(|part| number(part) == Some(at)) {
                    Some(part) => Value::of(part, row),
                    None => Value { cell: Cell::Absent, schema: &Schema::Any },
                };
                visitor.visit_seq(Parts::new(1..items.len() + 1, |at| format!("_{at}"), item))
            }
            (Cell::Bytes(bytes) | Cell::Uuid(bytes), _) => {
                SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor)
            }
            (Cell::Text(text), Schema::Bytes) => {
                SeqDeserializer::new(text.bytes()).deserialize_any(visitor)
            }
            (Cell::Blank, _) => visitor.visit_seq(SeqDeserializer::new(std::iter::empty::<u8>())),
            (cell, _) => Err(cell.is_not("a list")),
        }
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        match (self.cell, self.schema.present()) {
            (Cell::Struct(parts, row), _) => {
                let name = |at: usize| parts[at].field.name.as_str();
                let value = |at: usize| Value::of(&parts[at], row);
                visitor.visit_map(Parts::new(0..parts.len(), name, value))
            }
            (Cell::Map([keys, values], rows), schema) => {
                let [of_keys, of_values] = entry_of(schema);
                let key = |at| Value { cell: keys.cell(at), schema: of_keys };
                let value = |at| Value { cell: values.cell(at), schema: of_values };
                visitor.visit_map(Parts::new(rows.clone(), key, value))
            }
            (Cell::Blank, Schema::Struct(fields)) => visitor.visit_map(blanks(fields)),
            (Cell::Blank, _) => visitor.visit_map(blanks(&[])),
            (cell, _) => Err(cell.is_not("a struct or a map")),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        match (self.cell, names) {
            (Cell::Struct(..), _) => {
                let (field, mut value) = self.variant()?;
                // A variant that holds nothing is stored as `true`, which then counts as a unit.
                if let Cell::Bool(true) = value.cell {
                    value.schema = &Schema::Bool;
                }
                visitor.visit_enum(MapAccessDeserializer::new(one_entry(field, value)))
            }
            (Cell::Blank, [first, ..]) => visitor.visit_enum(StrDeserializer::new(first)),
            (cell, _) => visitor.visit_enum(StrDeserializer::new(&cell.text()?)),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_unit()
    }

    same_as!(deserialize_i128: deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128());
    same_as!(deserialize_str: deserialize_string() deserialize_char() deserialize_identifier());
    same_as!(deserialize_bytes: deserialize_byte_buf());
    same_as!(deserialize_unit: deserialize_unit_struct(&'static str));
    same_as!(deserialize_seq: deserialize_tuple(usize) deserialize_tuple_struct(&'static str, usize));
    same_as!(deserialize_map: deserialize_struct(&'static str, &'static [&'static str]));
}

/// The parts of a nested value, by their numbers. A flaw in one is named after its key.
pub(super) struct Parts<K, V> {
    left: Range<usize>,
    key: K,
    value: V,
    has_failed: bool,
}

impl<K, V> Parts<K, V> {
    #[inline]
    fn new(left: Range<usize>, key: K, value: V) -> Self {
        Self { left, key, value, has_failed: false }
    }

    /// Whether serde has taken every value of a map.
    pub fn is_taken(&self) -> bool {
        self.left.is_empty() && !self.has_failed
    }
}

/// A struct with a blank for each of `fields`.
pub(super) fn blanks<'a>(
    fields: &'a [Field],
) -> Parts<impl Fn(usize) -> &'a str, impl Fn(usize) -> Value<'a>> {
    let blank = |at: usize| Value { cell: Cell::Blank, schema: &fields[at].schema };
    Parts::new(0..fields.len(), |at: usize| fields[at].name.as_str(), blank)
}

fn one_entry<'de>(field: &Field, value: Value<'_>) -> impl de::MapAccess<'de, Error = Flaw> {
    Parts::new(0..1, |_| field.name.as_str(), move |_| value)
}

/// A value can be the key of a map, as the name of a field can.
impl IntoDeserializer<'_, Flaw> for Value<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl Display for Value<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.cell.fmt(f)
    }
}

impl<'de, 'a, K: Fn(usize) -> String, V: Fn(usize) -> Value<'a>> de::SeqAccess<'de>
    for Parts<K, V>
{
    type Error = Flaw;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Flaw> {
        let Some(at) = self.left.next() else { return Ok(None) };
        (self.value)(at).give(seed).map(Some).map_err(|flaw| flaw.within(&(self.key)(at)))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left.len())
    }
}

impl<'de, 'a, K, N, V> de::MapAccess<'de> for Parts<K, V>
where
    K: Fn(usize) -> N,
    N: IntoDeserializer<'de, Flaw> + Display,
    V: Fn(usize) -> Value<'a>,
{
    type Error = Flaw;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Flaw> {
        let key = self.left.clone().next().map(&self.key);
        key.map(|key| seed.deserialize(key.into_deserializer())).transpose()
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Flaw> {
        let at = self.left.next().ok_or_else(|| Flaw::new("a value has no key"))?;
        (self.value)(at).give(seed).map_err(|flaw| {
            self.has_failed = true;
            flaw.within(&(self.key)(at).to_string())
        })
    }
}
