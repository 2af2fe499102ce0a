//! Finds the schema of a type that has serde's traits but is no record, so that it is read by the
//! same rules. It leads `Deserialize` down one path of fields at a time, and sees what that asks for.
//! What cannot be told this way, such as an enum or a flattened struct, is [`Schema::Any`].

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, iter};

use parking_lot::Mutex;
use penstock_core::record::{Schema, schema_read_by};
use penstock_core::time::TIMESTAMP_NAME;
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};

/// Bounds a type that holds itself by way of newtypes alone.
const MAX_DEPTH: usize = 16;

/// What a type's `Deserialize` shows of it.
pub(super) struct Probed {
    pub schema: Schema,
    /// For a struct, the names that it takes, with their aliases.
    pub names: &'static [&'static str],
    /// It is a struct that needs none of its keys.
    pub needs_no_key: bool,
}

/// A type is probed once, since that takes long for a wide one.
pub(super) fn probed<T: DeserializeOwned>() -> Arc<Probed> {
    static KNOWN: Mutex<BTreeMap<TypeId, Arc<Probed>>> = Mutex::new(BTreeMap::new());
    if let Some(known) = KNOWN.lock().get(&typeid::of::<T>()) {
        return known.clone();
    }
    let ask = |path: &[&str]| T::deserialize(Probe(path)).err();
    let names = if let Some(Asked::Struct(_, names)) = ask(&[]) { names } else { &[] };
    let needs_no_key = !names.is_empty() && serde_json::from_slice::<T>(b"{}").is_ok();
    let probed = Arc::new(Probed { schema: explore(&ask, &[], &[]), names, needs_no_key });
    KNOWN.lock().entry(typeid::of::<T>()).or_insert(probed).clone()
}

/// The schema at `path`, which has a field's name for each struct and any word for each other level.
fn explore(ask: &dyn Fn(&[&str]) -> Option<Asked>, path: &[&str], outer: &[&str]) -> Schema {
    let below = |step, outer| explore(ask, &[path, &[step]].concat(), outer);
    match ask(path).filter(|_| path.len() < MAX_DEPTH) {
        Some(Asked::Leaf(schema)) => schema,
        Some(Asked::Optional) => Schema::optional(below("", outer)),
        Some(Asked::List) => match below("", outer) {
            Schema::U8 => Schema::Bytes,
            item => Schema::list(item),
        },
        Some(Asked::Map) => Schema::Map(Schema::String.into(), below("", outer).into()),
        Some(Asked::Struct(name, fields)) if !outer.contains(&name) => {
            let outer = [outer, &[name]].concat();
            Schema::record(fields.iter().map(|field| (*field, below(field, &outer))))
        }
        _ => Schema::Any,
    }
}

/// What the type asked for at the end of a path. It comes back as the error, so no value is made up.
#[derive(Debug)]
enum Asked {
    Leaf(Schema),
    Optional,
    List,
    Map,
    Struct(&'static str, &'static [&'static str]),
}

impl fmt::Display for Asked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for Asked {}

impl de::Error for Asked {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::Leaf(Schema::Any)
    }
}

/// The rest of a path.
struct Probe<'a>(&'a [&'a str]);

impl<'a> Probe<'a> {
    /// The next step and the rest, or at the end of the path the answer.
    fn step(self, asked: Asked) -> Result<(&'a str, Self), Asked> {
        self.0.split_first().map(|(step, rest)| (*step, Self(rest))).ok_or(asked)
    }
}

impl IntoDeserializer<'_, Asked> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! leaves {
    ($($method:ident $schema:ident),*) => {$(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Asked> {
            let is_number = !matches!(Schema::$schema, Schema::String | Schema::Any);
            let own = schema_read_by::<V>().filter(|_| !is_number);
            Err(Asked::Leaf(own.cloned().unwrap_or(Schema::$schema)))
        }
    )*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Asked;

    leaves! {
        deserialize_i8 I8, deserialize_i16 I16, deserialize_i32 I32, deserialize_i64 I64,
        deserialize_u8 U8, deserialize_u16 U16, deserialize_u32 U32, deserialize_u64 U64,
        deserialize_i128 I128, deserialize_u128 U128, deserialize_f32 F32, deserialize_f64 F64,
        deserialize_bool Bool, deserialize_str String, deserialize_string String, deserialize_any Any
    }

    serde::forward_to_deserialize_any! {
        char bytes byte_buf unit unit_struct tuple tuple_struct enum identifier ignored_any
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Asked> {
        visitor.visit_some(self.step(Asked::Optional)?.1)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Asked> {
        visitor.visit_seq(SeqDeserializer::new(iter::once(self.step(Asked::List)?.1)))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Asked> {
        visitor.visit_map(MapDeserializer::new(iter::once(self.step(Asked::Map)?)))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Asked> {
        visitor.visit_map(MapDeserializer::new(iter::once(self.step(Asked::Struct(name, fields))?)))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Asked> {
        match name {
            TIMESTAMP_NAME => Err(Asked::Leaf(Schema::Timestamp)),
            _ => visitor.visit_newtype_struct(self),
        }
    }
}
