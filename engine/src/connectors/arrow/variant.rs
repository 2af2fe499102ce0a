//! Reads an enum from a struct with a field for each variant, of which one is not null.

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer, Visitor};

use super::cell::Cell;
use super::de::Value;
use super::flaw::Flaw;

pub(super) struct Variant<'a>(pub &'a str, pub Value<'a>);

impl<'a> Variant<'a> {
    pub fn of(Value { cell, .. }: Value<'a>) -> Result<Self, Flaw> {
        if let Cell::Struct(parts, row) = cell {
            let all = parts.iter().map(|part| Self(&part.name, Value::of(part, row)));
            let mut set = all.filter(|Self(_, value)| !matches!(value.cell, Cell::Null));
            if let (Some(only), None) = (set.next(), set.next()) {
                return Ok(only);
            }
        }
        Err(cell.is_not("exactly one variant"))
    }
}

impl<'de> de::EnumAccess<'de> for Variant<'_> {
    type Error = Flaw;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Flaw> {
        Ok((seed.deserialize(StrDeserializer::<Flaw>::new(self.0))?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_> {
    type Error = Flaw;

    fn unit_variant(self) -> Result<(), Flaw> {
        match self.1.cell {
            Cell::Bool(true) => Ok(()),
            cell => Err(cell.is_not("true").within(self.0)),
        }
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Flaw> {
        seed.deserialize(self.1).map_err(|flaw| flaw.within(self.0))
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Flaw> {
        self.1.deserialize_seq(visitor).map_err(|flaw| flaw.within(self.0))
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        self.1.deserialize_map(visitor).map_err(|flaw| flaw.within(self.0))
    }
}
