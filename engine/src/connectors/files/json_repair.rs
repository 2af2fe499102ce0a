//! Reads a JSON row that spells its keys, numbers, times or missing values in a way of its own.

use std::fmt;

use penstock_core::record::{Field, Schema};
use penstock_core::time::is_unlikely_millis;
use serde::de::{self, Deserialize, DeserializeOwned, MapAccess, SeqAccess};
use serde_json::{Map, Value};

use super::input::NOT_UTF8;
use super::spelling::Spelling;
use crate::connectors::names::loosely;

/// A row is repaired as a tree, which takes many times the memory of its text.
const MAX_VALUES: usize = 1 << 20;

/// serde_json's message, for a text that is one row.
pub(super) fn reworded(error: &serde_json::Error) -> String {
    let message = error.to_string().replace(" at line 1 column ", " at column ");
    message.replace("recursion limit exceeded", "values are nested more than 127 deep")
}

/// The field that `key` names, exactly or else loosely.
pub(super) fn field_for<'a>(key: &str, fields: &'a [Field]) -> Option<&'a Field> {
    fields.iter().find(|field| field.name == key).or_else(|| {
        let key = loosely(key);
        fields.iter().find(|field| loosely(&field.name) == key)
    })
}

/// The row in `text`, or what is wrong with it and in which field.
pub(super) fn repaired<T: DeserializeOwned>(
    text: &[u8],
    schema: &Schema,
    spelling: &Spelling,
) -> Result<T, String> {
    let text = std::str::from_utf8(text).map_err(|_| format!("the row {NOT_UTF8}"))?;
    if memchr::memchr2_iter(b',', b':', text.as_bytes()).count() > MAX_VALUES {
        let row = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text));
        row.map(drop::<T>).map_err(placed)?;
        return Err(format!("a row of over {MAX_VALUES} values is read only as plain JSON"));
    }
    serde_path_to_error::deserialize(repaired_tree(text, schema, spelling)?).map_err(placed)
}

fn repaired_tree(text: &str, schema: &Schema, spelling: &Spelling) -> Result<Value, String> {
    let Tree(mut value) = serde_json::from_str(text).map_err(|error| reworded(&error))?;
    repair(&mut value, schema, spelling).map_err(|(path, why)| match path.is_empty() {
        true => why,
        false => format!("field `{}`: {why}", path.join(".")),
    })?;
    Ok(value)
}

fn placed(error: serde_path_to_error::Error<serde_json::Error>) -> String {
    match &*error.path().to_string() {
        "." | "?" => reworded(error.inner()),
        field => format!("field `{field}`: {}", reworded(error.inner())),
    }
}

/// The path to a value, and what is wrong with it.
type Flaw = (Vec<String>, String);

fn repair(value: &mut Value, schema: &Schema, spelling: &Spelling) -> Result<(), Flaw> {
    use Schema::*;
    let here = |why| (Vec::new(), why);
    let is_whole = matches!(schema, I8 | I16 | I32 | I64 | I128 | U8 | U16 | U32 | U64 | U128);
    match (&mut *value, schema) {
        // JSON has its own null, so a string stays a string wherever one could be meant.
        (Value::String(text), Optional(inner))
            if !matches!(**inner, String | Any | Enum(_))
                && spelling.is_null(text.trim().as_bytes()) =>
        {
            *value = Value::Null;
        }
        (_, Optional(inner)) => repair(value, inner, spelling)?,
        (Value::String(text), Timestamp) => {
            *value = spelling.time(text.trim()).map_err(here)?.to_string().into();
        }
        (Value::Number(number), Timestamp)
            if spelling.time_format.is_some()
                || number.as_i64().is_some_and(is_unlikely_millis) =>
        {
            *value = spelling.time(&number.to_string()).map_err(here)?.to_string().into();
        }
        (Value::String(text), _) if is_whole => {
            let number = spelling.whole_number(text).and_then(|digits| digits.parse().ok());
            let number = number.and_then(serde_json::Number::from_i128);
            *value =
                number.ok_or_else(|| here(spelling.not_a_number(text, "a whole number")))?.into();
        }
        (Value::Number(number), _) if is_whole && number.is_f64() => {
            let exact = |n: &f64| n.fract() == 0.0 && n.abs() < (1_u64 << 53) as f64;
            if let Some(whole) = number.as_f64().filter(exact) {
                *value = (whole as i64).into();
            }
        }
        (Value::String(text), F32 | F64) => {
            let number = spelling.number(text).and_then(|number| number.parse().ok());
            let number = number.and_then(serde_json::Number::from_f64);
            *value = number.ok_or_else(|| here(spelling.not_a_number(text, "a number")))?.into();
        }
        (Value::Array(items), List(schema)) => {
            items.iter_mut().try_for_each(|item| repair(item, schema, spelling))?;
        }
        (Value::Array(items), Tuple(schemas)) => {
            let mut items = items.iter_mut().zip(schemas);
            items.try_for_each(|(item, schema)| repair(item, schema, spelling))?;
        }
        (Value::Object(object), Map(_, schema)) => {
            object.values_mut().try_for_each(|item| repair(item, schema, spelling))?;
        }
        (Value::Object(object), Struct(fields) | Enum(fields)) => {
            repair_fields(object, fields, spelling)?;
        }
        _ => {}
    }
    Ok(())
}

fn repair_fields(
    object: &mut Map<String, Value>,
    fields: &[Field],
    spelling: &Spelling,
) -> Result<(), Flaw> {
    let absent: Vec<_> = fields.iter().filter(|field| !object.contains_key(&field.name)).collect();
    for field in absent {
        let keys = object.keys().filter(|key| field_for(key, fields) == Some(field));
        match &keys.cloned().collect::<Vec<_>>()[..] {
            [] => {}
            [key] => {
                let value = object.remove(key).unwrap_or_default();
                object.insert(field.name.clone(), value);
            }
            _ => return Err((Vec::new(), format!("more than one key is `{}`", field.name))),
        }
    }
    for Field { name, schema, .. } in fields {
        let Some(value) = object.get_mut(name) else { continue };
        repair(value, schema, spelling)
            .map_err(|(path, why)| ([vec![name.clone()], path].concat(), why))?;
    }
    Ok(())
}

/// A value in which no object has a key twice. `Value` alone would keep the last and say nothing.
struct Tree(Value);

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TreeVisitor).map(Self)
    }
}

struct TreeVisitor;

macro_rules! leaves {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> de::Visitor<'de> for TreeVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    leaves!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut array = Vec::new();
        while let Some(Tree(item)) = items.next_element()? {
            array.push(item);
        }
        Ok(Value::Array(array))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some((key, Tree(value))) = entries.next_entry::<String, _>()? {
            if object.contains_key(&key) {
                return Err(de::Error::custom(format_args!("duplicate field `{key}`")));
            }
            object.insert(key, value);
        }
        Ok(Value::Object(object))
    }
}
