//! Reads a JSON row that spells its keys, numbers, times or missing values in a way of its own. It
//! rewrites the row's text by the schema, and copies what needs no repair digit for digit.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use penstock_core::record::{Field, Schema};
use penstock_core::time::is_unlikely_millis;
use serde::Deserializer as _;
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::format::messages::{NOT_UTF8, reworded};
use crate::format::names::NameIndex;
use crate::format::spelling::Spelling;

/// A list of a row's values takes many times the memory of their text.
const MAX_VALUES: usize = 1 << 20;

/// The names of each struct in one schema, by the address of its fields.
pub(super) type Indexes = HashMap<usize, NameIndex>;

/// The row in `text`, or what is wrong with it and in which field.
pub(super) fn decode<T: DeserializeOwned>(
    text: &[u8],
    schema: &Schema,
    spelling: &Spelling,
    indexes: &mut Indexes,
) -> Result<T, String> {
    let text = repaired(text, schema, spelling, indexes)?;
    serde_json::from_slice(&text).or_else(|_| {
        // Keeping track of the field is slow, so only a bad row pays for it.
        let mut json = serde_json::Deserializer::from_slice(&text);
        serde_path_to_error::deserialize(&mut json).map_err(with_field)
    })
}

/// The message with the field in place of the column, which is one of the repaired text.
fn with_field(error: serde_path_to_error::Error<serde_json::Error>) -> String {
    let (field, cause) = (error.path().to_string(), error.inner());
    let message = reworded(cause);
    let place = message.rfind(" at line ").filter(|_| cause.line() > 1);
    let message = &message[..place.or(message.rfind(" at column ")).unwrap_or(message.len())];
    match &*field {
        "." | "?" => message.to_owned(),
        _ => format!("field `{}`: {message}", &field[..field.floor_char_boundary(200)]),
    }
}

fn repaired(
    text: &[u8],
    schema: &Schema,
    spelling: &Spelling,
    indexes: &mut Indexes,
) -> Result<Vec<u8>, String> {
    let text = str::from_utf8(text).map_err(|_| format!("the row {NOT_UTF8}"))?;
    if text.is_empty() {
        return Err("it is empty, which is neither JSON nor a tombstone".to_owned());
    }
    let row = serde_json::from_str(text).map_err(|error| reworded(&error))?;
    if memchr::memchr2_iter(b',', b':', text.as_bytes()).count() > MAX_VALUES {
        return Err(format!("a row of over {MAX_VALUES} values is read only as plain JSON"));
    }
    let mut repair =
        Repair { spelling, indexes, path: Vec::new(), out: Vec::with_capacity(text.len()) };
    match repair.value(row, schema) {
        Ok(()) => Ok(repair.out),
        Err(why) if repair.path.is_empty() => Err(why),
        Err(why) => Err(format!("field `{}`: {why}", repair.path.join("."))),
    }
}

struct Repair<'a> {
    spelling: &'a Spelling,
    indexes: &'a mut Indexes,
    /// The fields that lead to the value in hand. An error leaves it as it is.
    path: Vec<&'a str>,
    out: Vec<u8>,
}

impl<'a> Repair<'a> {
    fn value(&mut self, value: &RawValue, schema: &'a Schema) -> Result<(), String> {
        match (value.get().as_bytes()[0], schema) {
            (b'[' | b'{', Schema::Optional(inner)) => self.value(value, inner),
            (b'[', Schema::List(item)) => self.array(value, |_| item),
            (b'[', Schema::Tuple(items)) => {
                self.array(value, |at| items.get(at).unwrap_or(&Schema::Any))
            }
            (b'{', Schema::Map(_, item)) => self.object(value, &[], item),
            (b'{', Schema::Struct(fields) | Schema::Enum(fields)) => {
                self.object(value, fields, &Schema::Any)
            }
            (first, _) => {
                let respelled = match (first, schema) {
                    (_, Schema::String | Schema::Any) => None,
                    (b'"', _) => self.string(&parse::<String>(value)?, schema)?,
                    (b'-' | b'0'..=b'9', _) => self.number(value.get(), schema)?,
                    _ => None,
                };
                self.out.extend(respelled.as_deref().unwrap_or(value.get()).as_bytes());
                Ok(())
            }
        }
    }

    /// The JSON that a string stands for, unless it is meant as a string.
    fn string(&self, text: &str, schema: &Schema) -> Result<Option<String>, String> {
        let spelling = self.spelling;
        Ok(Some(match schema {
            // JSON has its own null, so a string stays a string wherever one could be meant.
            Schema::Optional(inner) => match **inner {
                Schema::String | Schema::Any | Schema::Enum(_) => return Ok(None),
                _ if spelling.is_null(text.trim().as_bytes()) => "null".to_owned(),
                _ => return self.string(text, inner),
            },
            Schema::Timestamp => format!("\"{}\"", spelling.time(text.trim())?),
            Schema::F32 | Schema::F64 => {
                let number = spelling.number(text).and_then(|number| number.parse().ok());
                let number = number.and_then(serde_json::Number::from_f64);
                number.ok_or_else(|| spelling.not_a_number(text, "a number"))?.to_string()
            }
            _ if is_whole(schema) => {
                let number = spelling.whole_number(text).and_then(|n| n.parse::<i128>().ok());
                number.ok_or_else(|| spelling.not_a_number(text, "a whole number"))?.to_string()
            }
            _ => return Ok(None),
        }))
    }

    /// The JSON that a number stands for, if serde would refuse or misread it.
    fn number(&self, text: &str, schema: &Schema) -> Result<Option<String>, String> {
        let is_exact = |n: &f64| n.fract() == 0.0 && n.abs() < (1_u64 << 53) as f64;
        Ok(match schema {
            Schema::Optional(inner) => self.number(text, inner)?,
            Schema::Timestamp
                if self.spelling.time_format.is_some()
                    || text.parse().is_ok_and(is_unlikely_millis) =>
            {
                Some(format!("\"{}\"", self.spelling.time(text)?))
            }
            _ if is_whole(schema) => {
                text.parse().ok().filter(is_exact).map(|n| (n as i64).to_string())
            }
            _ => None,
        })
    }

    fn array(
        &mut self,
        array: &RawValue,
        schema_at: impl Fn(usize) -> &'a Schema,
    ) -> Result<(), String> {
        self.out.push(b'[');
        for (at, item) in parse::<Vec<&RawValue>>(array)?.into_iter().enumerate() {
            self.out.extend((at > 0).then_some(b','));
            self.value(item, schema_at(at))?;
        }
        self.out.push(b']');
        Ok(())
    }

    /// The field that has the name `key`, or else another spelling of it. The key is number `at` of its object.
    fn field_of(&mut self, key: &str, at: usize, fields: &'a [Field]) -> Option<&'a Field> {
        if fields.is_empty() || fields.get(at).is_some_and(|field| field.name == key) {
            return fields.get(at);
        }
        let index = || NameIndex::new(fields.iter().map(|field| &*field.name));
        let index = self.indexes.entry(fields.as_ptr().addr()).or_insert_with(index);
        let mut alike = index.alike(key).map(|at| &fields[at]);
        alike.clone().find(|field| field.name == key).or(alike.next())
    }

    /// `others` is the schema of the values whose keys name none of the `fields`.
    fn object(
        &mut self,
        object: &RawValue,
        fields: &'a [Field],
        others: &'a Schema,
    ) -> Result<(), String> {
        let entries = object.deserialize_map(Entries).map_err(|error| reworded(&error))?;
        let (mut keys, mut respelled) = (BTreeSet::new(), BTreeSet::new());
        // Serde ignores a key that is none of a struct's fields, however often it comes.
        let counts = |key: &str| fields.is_empty() || fields.iter().any(|field| field.name == key);
        if let Some((key, _)) = entries.iter().find(|(key, _)| !keys.insert(key) && counts(key)) {
            return Err(format!("duplicate field `{key}`"));
        }
        self.out.push(b'{');
        for (at, (key, value)) in entries.iter().enumerate() {
            let field = self.field_of(key, at, fields);
            let field = field.filter(|field| field.name == *key || !keys.contains(&field.name));
            let name = field.map_or(key, |field| &field.name);
            if name != key && !respelled.insert(name) {
                return Err(format!("more than one key is `{name}`"));
            }
            self.out.extend((at > 0).then_some(b','));
            serde_json::to_writer(&mut self.out, name).expect("a vector takes any string");
            self.out.push(b':');
            let depth = self.path.len();
            self.path.extend(field.map(|field| &*field.name));
            self.value(value, field.map_or(others, |field| &field.schema))?;
            self.path.truncate(depth);
        }
        self.out.push(b'}');
        Ok(())
    }
}

fn is_whole(schema: &Schema) -> bool {
    use Schema::*;
    matches!(schema, I8 | I16 | I32 | I64 | I128 | U8 | U16 | U32 | U64 | U128)
}

fn parse<'a, T: serde::Deserialize<'a>>(value: &'a RawValue) -> Result<T, String> {
    serde_json::from_str(value.get()).map_err(|error| reworded(&error))
}

/// Lists an object's entries. A map would keep the last of two equal keys, and say nothing.
struct Entries;

impl<'de> Visitor<'de> for Entries {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect()
    }
}
