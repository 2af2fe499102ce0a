//! Hands an Avro value to serde. Where serde does not say which type it wants, the record's schema does.

use penstock_core::record::{Schema, schema_read_by};
use penstock_core::time::TIMESTAMP_NAME;
use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Visitor};

use super::bytes::Input;
use super::leaf::{Leaf, utf8};
use super::resolve::{Part, Resolved, Step, place_of_variant};
use super::schema::{Clock, Id, Kind, Logical, Type};
use crate::format::flaw::Flaw;
use crate::format::folders::FolderValue;
use crate::format::json;
use crate::format::micros::Micros;
use crate::format::scalar::{Scalar, is_typed_text, reads_timestamp, same_as};

impl Resolved {
    /// Reads a row, which must take all of `bytes`.
    pub fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, Flaw> {
        let mut input = Input::new(bytes);
        let row = self.read(&mut input)?;
        match input.rest.len() {
            0 => Ok(row),
            left => Err(Flaw::new(format_args!(
                "{left} bytes follow the Avro value, so it was written with another schema"
            ))),
        }
    }

    pub(super) fn read<T: DeserializeOwned>(&self, input: &mut Input<'_>) -> Result<T, Flaw> {
        self.give(input, 0, &self.folders, std::marker::PhantomData)
    }

    /// Reads a union's branch, and has `seed` read the value.
    #[inline]
    fn give<'de, S: DeserializeSeed<'de>>(
        &self,
        input: &mut Input<'_>,
        step: usize,
        folders: &[FolderValue],
        seed: S,
    ) -> Result<S::Value, Flaw> {
        let (mut step, mut branches) = (&self.steps[step], &[][..]);
        if let Kind::Union(ids) = &self.writer.types[step.id].kind {
            (step, branches) = (&self.steps[input.choose(&step.parts)?.step], ids);
        }
        let of = &self.writer.types[step.id];
        if of.logical == Some(Logical::Json) && *step.target.present() != Schema::String {
            let text = utf8(input.bytes()?)?;
            return json::read_value(text, &step.target, |json| seed.deserialize(json))
                .map_err(Flaw::new);
        }
        seed.deserialize(Datum { input, plan: self, step, of, branches, folders })
    }
}

/// A value that is no union.
struct Datum<'a, 'b> {
    input: &'a mut Input<'b>,
    plan: &'a Resolved,
    step: &'a Step,
    of: &'a Type,
    /// Those of the union that it was chosen from.
    branches: &'a [Id],
    /// There are none unless it is the row.
    folders: &'a [FolderValue],
}

impl Datum<'_, '_> {
    #[inline]
    fn read_as<'de, V: Visitor<'de>>(self, wanted: &Schema, visitor: V) -> Result<V::Value, Flaw> {
        if let Some(leaf) = Leaf::read(self.input, self.of)? {
            return leaf.visit(wanted, visitor);
        }
        let Self { input, plan, step, of, folders, .. } = self;
        match &of.kind {
            Kind::Enum(_) => visitor.visit_str(&input.choose(&step.parts)?.name),
            Kind::Record(_) => {
                let is_tuple = matches!(wanted, Schema::Tuple(_));
                Fields::visit(input, plan, &step.parts, folders, |fields| match is_tuple {
                    true => visitor.visit_seq(fields),
                    false => visitor.visit_map(fields),
                })
            }
            kind => input.nested(|input| {
                let mut items = Items { input, plan, step, left: Some(0) };
                let value = match kind {
                    Kind::Map(_) => visitor.visit_map(&mut items)?,
                    _ => visitor.visit_seq(&mut items)?,
                };
                if items.has_next()? { Err(Flaw::new("it has too many items")) } else { Ok(value) }
            }),
        }
    }
}

macro_rules! read_as {
    ($($method:ident($($type:ty),*) $wanted:expr;)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $(_: $type,)* visitor: V) -> Result<V::Value, Flaw> {
            self.read_as(&$wanted, visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Datum<'_, '_> {
    type Error = Flaw;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        use Schema::*;
        let (plan, step) = (self.plan, self.step);
        if let Some(variant) = &step.variant {
            if plan.steps[variant.step].target == Unit {
                self.input.skip(&plan.writer, step.id)?;
                return visitor.visit_str(&variant.name);
            }
            let entry = std::slice::from_ref(variant);
            return Fields::visit(self.input, plan, entry, &[], |entry| visitor.visit_map(entry));
        }
        let own = schema_read_by::<V>().filter(|own| is_typed_text(own));
        match own.unwrap_or(step.target.present()) {
            I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64 | U128 => self.read_as(&I128, visitor),
            wanted => self.read_as(wanted, visitor),
        }
    }

    read_as! {
        deserialize_bool() Schema::Bool;
        deserialize_i128() Schema::I128;
        deserialize_f32() Schema::F32;
        deserialize_f64() Schema::F64;
        deserialize_seq() Schema::Bytes;
        deserialize_map() Schema::Any;
        deserialize_tuple(usize) Schema::Tuple(Vec::new());
        deserialize_tuple_struct(&'static str, usize) Schema::Tuple(Vec::new());
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        match schema_read_by::<V>().filter(|own| is_typed_text(own)) {
            Some(own) => self.read_as(own, visitor),
            None if *self.step.target.present() == Schema::Uuid => {
                self.read_as(&Schema::Uuid, visitor)
            }
            None => self.read_as(&Schema::String, visitor),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        if let Kind::Null = self.of.kind { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        // The value of a `Row` asks by this name too, and is a time if its column is one.
        let is_time = || match (self.step.target.present(), &self.of.kind) {
            (_, Kind::Null) => false,
            (Schema::Any, _) => matches!(self.of.logical, Some(Logical::Time(Clock::Instant, _))),
            (target, _) => *target == Schema::Timestamp,
        };
        if !(reads_timestamp::<V>(name) || name == TIMESTAMP_NAME && is_time()) {
            return visitor.visit_newtype_struct(self);
        }
        let leaf = Leaf::read(self.input, self.of)?.ok_or_else(|| Flaw::new("expected a time"))?;
        visitor.visit_newtype_struct(Micros::of(leaf.timestamp()?))
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        let Self { plan, step, of, branches, folders, .. } = self;
        match of.kind {
            Kind::Record(_) => {}
            Kind::Array(_) => return Err(Flaw::new("expected a record, found an array")),
            _ => return self.read_as(&Schema::Any, visitor),
        }
        let (parts, found) = (step.fields(names), &of.name);
        let is_known = |part: &Part| names.contains(&part.name.as_str());
        let is_foreign =
            !step.has_match && folders.len() < names.len() && !parts.iter().any(is_known);
        if found != name && branches.iter().any(|id| plan.writer.types[*id].name == name) {
            Err(Flaw::new(format_args!("it is the union's `{found}`, and not its `{name}`")))
        } else if is_foreign && !parts.is_empty() && step.target != Schema::Any {
            let names = names.join("`, `");
            Err(Flaw::new(format_args!("the record `{found}` has none of the fields `{names}`")))
        } else {
            Fields::visit(self.input, plan, &parts, folders, |fields| visitor.visit_map(fields))
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        let Self { input, plan, step, of, .. } = self;
        let known = |name: &str, symbols: &[String]| {
            place_of_variant(variants.iter().copied(), name, symbols).map(|at| variants[at])
        };
        let aliased =
            step.body.and_then(|step| Some(Part { name: known(&of.name, &[])?.into(), step }));
        match (step.variant.as_ref().or(aliased.as_ref()), &of.kind) {
            (Some(variant), _) => {
                Fields::visit(input, plan, std::slice::from_ref(variant), &[], |it| {
                    visitor.visit_enum(MapAccessDeserializer::new(it))
                })
            }
            (_, Kind::Enum(symbols)) => {
                let name = &input.choose(&step.parts)?.name;
                visitor.visit_enum(StrDeserializer::new(known(name, symbols).unwrap_or(name)))
            }
            (_, Kind::String) => visitor.visit_enum(StrDeserializer::new(utf8(input.bytes()?)?)),
            // No variant has its name, which serde says, unless there is a `#[serde(other)]`.
            _ => {
                input.skip(&plan.writer, step.id)?;
                visitor.visit_enum(StrDeserializer::new(&of.name))
            }
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        self.input.skip(&self.plan.writer, self.step.id)?;
        visitor.visit_unit()
    }

    same_as!(deserialize_i128: deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128());
    same_as!(deserialize_str: deserialize_string() deserialize_char() deserialize_identifier());
    same_as!(deserialize_seq: deserialize_bytes() deserialize_byte_buf());
    same_as!(deserialize_ignored_any: deserialize_unit() deserialize_unit_struct(&'static str));
}

/// A record's fields, and then the values of the folders that it has no field for.
struct Fields<'a, 'b> {
    input: &'a mut Input<'b>,
    plan: &'a Resolved,
    parts: &'a [Part],
    folders: &'a [FolderValue],
}

impl<'b> Fields<'_, 'b> {
    #[inline]
    fn visit<T>(
        input: &mut Input<'b>,
        plan: &Resolved,
        parts: &[Part],
        folders: &[FolderValue],
        visit: impl FnOnce(&mut Fields<'_, 'b>) -> Result<T, Flaw>,
    ) -> Result<T, Flaw> {
        input.count(parts.len())?;
        input.nested(|input| {
            let mut fields = Fields { input, plan, parts, folders };
            let value = visit(&mut fields)?;
            match fields.parts.first() {
                None => Ok(value),
                Some(part) => Err(Flaw::new("there is no item for it").within(&part.name)),
            }
        })
    }
}

impl<'de> de::MapAccess<'de> for Fields<'_, '_> {
    type Error = Flaw;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Flaw> {
        let name = self.parts.first().map(|part| &part.name);
        let name = name.or_else(|| self.folders.first().map(|folder| &folder.field.name));
        name.map(|name| seed.deserialize(StrDeserializer::new(name))).transpose()
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Flaw> {
        if let Some(Part { name, step }) = self.parts.split_off_first() {
            return self.plan.give(self.input, *step, &[], seed).map_err(|flaw| flaw.within(name));
        }
        let folder =
            self.folders.split_off_first().ok_or_else(|| Flaw::new("a value has no key"))?;
        seed.deserialize(folder.scalar()).map_err(|why| Flaw::new(why).within(&folder.field.name))
    }
}

impl<'de> de::SeqAccess<'de> for Fields<'_, '_> {
    type Error = Flaw;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Flaw> {
        (!self.parts.is_empty()).then(|| de::MapAccess::next_value_seed(self, seed)).transpose()
    }
}

/// The items of an array or a map. It gives no hint of their number, for which serde would allocate.
struct Items<'a, 'b> {
    input: &'a mut Input<'b>,
    plan: &'a Resolved,
    step: &'a Step,
    /// How many are left of this block, or `None` after the last.
    left: Option<usize>,
}

impl Items<'_, '_> {
    fn has_next(&mut self) -> Result<bool, Flaw> {
        if self.left == Some(0) {
            self.left = Some(self.input.block()?).filter(|count| *count > 0);
        }
        self.left = self.left.map(|left| left - 1);
        Ok(self.left.is_some())
    }

    fn item<'de, S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Flaw> {
        self.plan.give(self.input, self.step.parts[0].step, &[], seed)
    }
}

impl<'de> de::SeqAccess<'de> for Items<'_, '_> {
    type Error = Flaw;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Flaw> {
        self.has_next()?.then(|| self.item(seed)).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Items<'_, '_> {
    type Error = Flaw;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Flaw> {
        if !self.has_next()? {
            return Ok(None);
        }
        let schema = match self.step.target.present() {
            Schema::Map(key, _) => key,
            _ => &Schema::Any,
        };
        let key = Scalar::plain(Some(utf8(self.input.bytes()?)?), schema);
        seed.deserialize(key).map(Some).map_err(Flaw::new)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Flaw> {
        self.item(seed)
    }
}
