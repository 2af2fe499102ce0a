//! Reads JSON by its schema: keys in another spelling, numbers and times in the stated forms, NaN,
//! and every digit of a decimal. serde_json finds the values, and a [`Scalar`] reads each.

use std::any::type_name;
use std::borrow::Cow;
use std::cell::RefCell;

use penstock_core::record::{Digits, Field, Schema, exact_decimal, schema_read_by};
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Error as _, Visitor};
use serde_json::value::RawValue;

use super::misread::Misread;
use super::numbers::{is_rounded, stood_in_for, with_stand_ins};
use super::object::{Entry, Indexes};
use crate::format::folders::FolderValue;
use crate::format::messages::{MAX_DEPTH, NOT_UTF8, TOO_DEEP, reworded};
use crate::format::micros::Micros;
use crate::format::scalar::{PLAIN, Scalar, is_typed_text, reads_timestamp, same_as, visit_whole};
use crate::format::spelling::Spelling;
use crate::format::times::millis;

/// A list of a row's values takes many times the memory of their text.
const MAX_VALUES: usize = 1 << 20;
/// Each number that [`decode`] tries out costs two more readings of its row.
const MAX_TRIALS: usize = 64;

type Outcome<T> = Result<T, Misread>;

/// What a decoder reads all its rows by.
pub(super) struct Rules {
    pub schema: Schema,
    pub spelling: Spelling,
    /// The values of the fields that a row has no key for.
    pub folders: Vec<FolderValue>,
    pub indexes: Indexes,
}

/// One reading of a value.
struct Reading<'a> {
    spelling: &'a Spelling,
    indexes: &'a Indexes,
    /// There are none unless the value is a row.
    folders: Option<&'a [FolderValue]>,
    /// The numbers that were rounded for a visitor that does not yet know their type.
    rounded: RefCell<Vec<&'a str>>,
    /// Numbers, by their address, and the text that such a visitor gets in their place.
    as_text: &'a [(*const u8, String)],
}

/// A value, which is known to be well-formed.
#[derive(Clone, Copy)]
pub(crate) struct Lenient<'a> {
    json: &'a str,
    schema: &'a Schema,
    depth: u8,
    reading: &'a Reading<'a>,
}

fn well_formed(text: &str) -> Outcome<&str> {
    let value = serde_json::from_str::<&RawValue>(text);
    let value = value.map_err(|error| Misread::custom(reworded(&error)))?;
    if memchr::memchr2_iter(b',', b':', text.as_bytes()).count() > MAX_VALUES {
        let why = format!("a row of over {MAX_VALUES} values is read only as plain JSON");
        return Err(Misread::custom(why));
    }
    Ok(value.get())
}

/// Has `read` read the JSON in a cell of another format.
pub(crate) fn read_value<T>(
    text: &str,
    schema: &Schema,
    read: impl FnOnce(Lenient<'_>) -> Outcome<T>,
) -> Outcome<T> {
    let (text, indexes, rounded) = (with_stand_ins(text), &Indexes::default(), RefCell::default());
    let reading = &Reading { spelling: &PLAIN, indexes, folders: None, rounded, as_text: &[] };
    read(Lenient { json: well_formed(&text)?, schema, depth: 0, reading })
}

/// The row in `text`, or what is wrong with it and in which field.
///
/// Inside an enum with `tag` or `untagged`, serde takes a value before it knows its type. Where the
/// schema does not know that either, a long number may be meant for a float or for a decimal. It is
/// a decimal if the row takes its digits as text, and takes no other text there.
pub(super) fn decode<T: DeserializeOwned>(text: &[u8], rules: &Rules) -> Outcome<T> {
    let text =
        str::from_utf8(text).map_err(|_| Misread::custom(format_args!("the row {NOT_UTF8}")))?;
    if text.is_empty() {
        return Err(Misread::custom("it is empty, which is neither JSON nor a tombstone"));
    }
    let (Rules { schema, spelling, folders, indexes }, text) = (rules, with_stand_ins(text));
    let json = well_formed(&text)?;
    let read = |as_text: &[(*const u8, String)]| {
        let (folders, rounded) = (Some(&folders[..]), RefCell::default());
        let reading = &Reading { spelling, indexes, folders, rounded, as_text };
        let row = T::deserialize(Lenient { json, schema, depth: 0, reading });
        let owned = |number: &&str| (number.as_ptr(), (*number).to_owned());
        (row, Vec::from_iter(reading.rounded.borrow().iter().map(owned)))
    };
    let (row, rounded) = read(&[]);
    let mut decimals = Vec::new();
    for (place, number) in rounded.iter().take(MAX_TRIALS) {
        let takes = |text: &str| read(&[(*place, text.to_owned())]).0.is_ok();
        if takes(number) && !takes("?") {
            decimals.push((*place, exact_decimal(number).map_err(Misread::custom)?));
        }
    }
    if decimals.is_empty() {
        row
    } else if rounded.len() > MAX_TRIALS {
        Err(Misread::custom(format_args!(
            "its enum has over {MAX_TRIALS} long decimals: put them in quotes"
        )))
    } else {
        read(&decimals).0
    }
}

impl<'a> Lenient<'a> {
    fn first(self) -> u8 {
        self.json.as_bytes()[0]
    }

    fn is_number(self) -> bool {
        matches!(self.first(), b'-' | b'0'..=b'9') && stood_in_for(self.json).is_none()
    }

    fn string(self) -> Outcome<Cow<'a, str>> {
        Ok(match &self.json[1..self.json.len() - 1] {
            plain if !plain.contains('\\') => plain.into(),
            _ => serde_json::from_str::<String>(self.json)?.into(),
        })
    }

    /// Has `read` read a string or a number. The stated separators are not for a number.
    fn scalar<T>(self, read: impl FnOnce(Scalar<'_>) -> Result<T, de::value::Error>) -> Outcome<T> {
        let (schema, spelling) = (self.schema, self.reading.spelling);
        if self.is_number() {
            let spelling = &Spelling { times: spelling.times.clone(), ..Spelling::PLAIN };
            return Ok(read(Scalar {
                bytes: self.json.as_bytes(),
                quoted: true,
                schema,
                spelling,
            })?);
        }
        Ok(read(Scalar { bytes: self.string()?.as_bytes(), quoted: true, schema, spelling })?)
    }

    /// Unlike a cell of eight digits, a JSON number is never taken for a date where a time is wanted.
    fn as_millis(self) -> Option<i64> {
        self.json.parse().ok().filter(|_| self.reading.spelling.times.format.is_none())
    }

    fn inner(self, json: &'a str, schema: &'a Schema) -> Outcome<Self> {
        match self.depth {
            MAX_DEPTH => Err(Misread::custom(TOO_DEEP)),
            depth => Ok(Self { json, schema, depth: depth + 1, ..self }),
        }
    }

    /// Gives the value as what JSON says that it is.
    fn natural<'de, V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        match self.first() {
            b'n' => visitor.visit_unit(),
            b't' | b'f' => visitor.visit_bool(self.first() == b't'),
            b'"' => visitor.visit_str(&self.string()?),
            b'[' => {
                let mut items = self.items()?;
                let list = visitor.visit_seq(&mut items)?;
                match items.left.len() {
                    0 => Ok(list),
                    more => {
                        Err(Misread::custom(format_args!("the array has {more} items too many")))
                    }
                }
            }
            b'{' => visitor.visit_map(self.fields()?),
            _ => self.number(visitor),
        }
    }

    fn number<'de, V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        if let Some(float) = stood_in_for(self.json) {
            return match schema_read_by::<V>() {
                Some(Schema::Json) => {
                    Err(Misread::custom(format_args!("a JSON value cannot be {float}")))
                }
                _ => visitor.visit_f64(float),
            };
        }
        let number = serde_json::from_str::<serde_json::Number>(self.json)?;
        let float = match (number.as_u64(), number.as_i64(), number.as_f64()) {
            (Some(whole), ..) => return visitor.visit_u64(whole),
            (_, Some(whole), _) => return visitor.visit_i64(whole),
            (.., float) => float.ok_or_else(|| Misread::custom("number out of range"))?,
        };
        if type_name::<V::Value>().contains("::Content") && is_rounded(self.json, float) {
            let Reading { rounded, as_text, .. } = self.reading;
            match as_text.iter().find(|(place, _)| *place == self.json.as_ptr()) {
                Some((_, text)) => return visitor.visit_str(text),
                None => rounded.borrow_mut().push(self.json),
            }
        }
        visitor.visit_f64(float)
    }

    fn whole<'de, V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        // A larger number with a point or an exponent has been through a float.
        let respelled =
            || Digits::parse(self.json)?.scaled(0).filter(|it| it.unsigned_abs() < 1 << 53);
        match (self.json.parse().ok().or_else(respelled), self.json.parse()) {
            (Some(number), _) => visit_whole(number, visitor),
            (_, Ok(number)) => visitor.visit_u128(number),
            _ => self.natural(visitor),
        }
    }

    fn items(self) -> Outcome<Items<'a>> {
        let items: Vec<&RawValue> = serde_json::from_str(self.json)?;
        Ok(Items { of: self.inner(self.json, self.schema)?, left: items.into_iter().enumerate() })
    }

    fn fields(self) -> Outcome<Fields<'a>> {
        let fields: &[Field] = match self.schema.present() {
            Schema::Struct(fields) | Schema::Enum(fields) => fields,
            _ => &[],
        };
        let entries = self.reading.indexes.entries(self.json, fields)?;
        let folders = self.reading.folders.filter(|_| self.depth == 0).unwrap_or_default().iter();
        let lacks = |it: &&FolderValue| entries.iter().all(|entry| entry.name != it.field.name);
        let folders = folders.filter(lacks).collect();
        Ok(Fields {
            of: self.inner(self.json, self.schema)?,
            entries: entries.into_iter(),
            next: None,
            folders,
        })
    }
}

/// Implements methods that read a string as a [`Scalar`], and any other value by `$otherwise`.
macro_rules! or_quoted {
    ($otherwise:ident: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
            match self.first() {
                b'"' => self.scalar(|text| text.$method(visitor)),
                _ => self.$otherwise(visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Lenient<'_> {
    type Error = Misread;

    or_quoted!(whole: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128);
    or_quoted!(natural: deserialize_bool deserialize_f32 deserialize_f64 deserialize_seq);
    same_as!(deserialize_str: deserialize_string());
    same_as!(natural: deserialize_char() deserialize_identifier() deserialize_map() deserialize_unit()
        deserialize_bytes() deserialize_byte_buf() deserialize_unit_struct(&'static str)
        deserialize_tuple(usize) deserialize_tuple_struct(&'static str, usize));

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        use Schema::*;
        let schema = schema_read_by::<V>().unwrap_or(self.schema);
        let this = Self { schema: schema.present(), ..self };
        match (schema, self.first()) {
            (Optional(_), b'"')
                if self.scalar(|text| Ok(text.is_missing()))? && *this.schema != Json =>
            {
                visitor.visit_unit()
            }
            (Optional(_), _) => this.deserialize_any(visitor),
            (String | Any | Json | Enum(_), _) => self.natural(visitor),
            (_, b'"') => this.scalar(|text| text.deserialize_any(visitor)),
            (Timestamp, _) if let Some(number) = self.as_millis() => {
                visitor.visit_str(&millis(number).map_err(Misread::custom)?.to_string())
            }
            (I8 | I16 | I32 | I64 | I128 | U8 | U16 | U32 | U64 | U128, _) => self.whole(visitor),
            _ if self.is_number() && (is_typed_text(schema) || matches!(schema, F32 | F64)) => {
                this.scalar(|text| text.deserialize_any(visitor))
            }
            _ => self.natural(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        if schema_read_by::<V>().is_some() {
            self.deserialize_any(visitor)
        } else {
            self.natural(visitor)
        }
    }

    /// JSON has its own null, so a string stays a string wherever one could be meant.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        let this = Self { schema: self.schema.present(), ..self };
        let may_be_a_word = self.first() == b'"' && *this.schema != Schema::Json;
        match self.first() == b'n' || may_be_a_word && self.scalar(|text| Ok(text.is_missing()))? {
            true => visitor.visit_none(),
            false => visitor.visit_some(this),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Outcome<V::Value> {
        // serde_json's own types speak to it through such names.
        if name.starts_with('$') {
            let mut json = serde_json::Deserializer::from_reader(self.json.as_bytes());
            return Ok(json.deserialize_newtype_struct(name, visitor)?);
        }
        match self.as_millis() {
            _ if !reads_timestamp::<V>(name) || !self.is_number() && self.first() != b'"' => {
                visitor.visit_newtype_struct(self)
            }
            Some(number) => {
                visitor.visit_newtype_struct(Micros::of(millis(number).map_err(Misread::custom)?))
            }
            None => self.scalar(|text| text.deserialize_newtype_struct(name, visitor)),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Outcome<V::Value> {
        if self.first() != b'{' {
            return self.natural(visitor);
        }
        let fields = self.fields()?;
        let keys = fields.entries.as_slice().iter().map(|entry| entry.name.as_str());
        let is_row = self.depth == 0 && self.reading.folders.is_some();
        let is_foreign = is_row
            && keys.len() > 0
            && fields.folders.len() < names.len()
            && !keys.clone().any(|key| names.contains(&key));
        let found = is_foreign.then(|| Vec::from_iter(keys.take(20)).join("`, `"));
        let row = visitor.visit_map(fields)?;
        found.map_or(Ok(row), |found| {
            let names = names.join("`, `");
            Err(Misread::custom(format_args!(
                "it has none of the keys `{names}`, but has `{found}`"
            )))
        })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Outcome<V::Value> {
        match self.first() {
            b'"' => visitor.visit_enum(de::value::CowStrDeserializer::new(self.string()?)),
            b'{' => match self.fields()? {
                one if one.entries.len() == 1 => {
                    visitor.visit_enum(MapAccessDeserializer::new(one))
                }
                _ => Err(Misread::custom("expected an object whose one key names a variant")),
            },
            _ => self.natural(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        visitor.visit_unit()
    }
}

struct Items<'a> {
    of: Lenient<'a>,
    left: std::iter::Enumerate<std::vec::IntoIter<&'a RawValue>>,
}

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Misread;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Outcome<Option<S::Value>> {
        let Some((at, json)) = self.left.next() else { return Ok(None) };
        let schema = match self.of.schema.present() {
            Schema::List(item) => Some(&**item),
            Schema::Tuple(items) => items.get(at),
            _ => None,
        };
        let item = Lenient { json: json.get(), schema: schema.unwrap_or(&Schema::Any), ..self.of };
        seed.deserialize(item).map(Some).map_err(|why| why.within(format_args!("[{at}]")))
    }
}

/// An object's entries, and then the values of the folders that it has no key for.
struct Fields<'a> {
    of: Lenient<'a>,
    entries: std::vec::IntoIter<Entry<'a>>,
    /// The entry whose key was read last.
    next: Option<Entry<'a>>,
    folders: Vec<&'a FolderValue>,
}

impl<'a> Fields<'a> {
    /// The schemas of the keys and the values that no field names.
    fn others(&self) -> [&'a Schema; 2] {
        match self.of.schema.present() {
            Schema::Map(key, value) => [key, value],
            _ => [&Schema::Any; 2],
        }
    }
}

impl<'de> de::MapAccess<'de> for Fields<'_> {
    type Error = Misread;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Outcome<Option<S::Value>> {
        self.next = self.entries.next();
        let name = self.next.as_ref().map(|entry| &entry.name);
        let name = name.or(self.folders.last().map(|folder| &folder.field.name));
        let key = name.map(|name| Scalar::plain(Some(name), self.others()[0]));
        Ok(key.map(|key| seed.deserialize(key)).transpose()?)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Outcome<S::Value> {
        let (name, value) = if let Some(Entry { name, field, json }) = &self.next {
            let schema = field.map_or(self.others()[1], |field| &field.schema);
            (name, seed.deserialize(Lenient { json, schema, ..self.of }))
        } else {
            let folder = self.folders.pop().ok_or_else(|| Misread::custom("a value has no key"))?;
            (&folder.field.name, seed.deserialize(folder.scalar()).map_err(Misread::from))
        };
        value.map_err(|why| why.within(format_args!(".{name}")))
    }
}
