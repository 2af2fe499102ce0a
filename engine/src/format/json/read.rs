//! A fast path for JSON objects that hold records.
//!
//! It is a serde deserializer that *declines* whatever it is not sure of, and the caller then gives
//! the row to serde_json. So it has no errors of its own to word, and can only ever differ from
//! the slower ways by accepting a row. It reads plain strings and integers itself, and hands each other
//! value to serde_json.
//!
//! When an object has exactly the record's fields in their order, it is offered to serde as a
//! sequence. The derived code for that is a straight line, with each key a constant to compare.

use penstock_core::record::Schema;
use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Visitor};

use super::declined::{Attempt, Declined};
use super::keys::KeyMatcher;
use super::scan::Scanner;
use super::value::Value;
use crate::format::folders::FolderValue;

/// Decodes the rows of one reader, and learns how they are laid out.
pub(super) struct FastPath {
    columns: Vec<String>,
    /// Whether serde's list of the fields is `columns`, once it has been seen.
    same_fields: Option<bool>,
    /// Whether the last row that was read in order took every field. Serde lists aliases among the
    /// fields, and a key's place then says nothing.
    took_all_fields: bool,
    /// A bit for each column that is plain text and that the query does not use.
    unused: u64,
    /// How many rows to read by name before trying the order again.
    pub by_name_for: u32,
    keys: KeyMatcher,
    /// The values of the fields that a row has no key for.
    folders: Vec<FolderValue>,
}

impl FastPath {
    /// The fast path for rows that are structs. It leaves the `unused_text` columns empty.
    pub fn new(schema: &Schema, unused_text: &[&str], folders: &[FolderValue]) -> Option<Self> {
        let Schema::Struct(fields) = schema else { return None };
        let columns: Vec<_> = fields.iter().map(|field| field.name.clone()).collect();
        let unused = (0..64).zip(&columns).filter(|(_, name)| unused_text.contains(&name.as_str()));
        let needs_escapes =
            columns.iter().any(|name| name.contains(|c| c < ' ' || c == '"' || c == '\\'));
        Some(Self {
            same_fields: needs_escapes.then_some(false),
            unused: unused.fold(0, |bits, (at, _)| bits | 1 << at),
            took_all_fields: false,
            by_name_for: 0,
            keys: KeyMatcher::new(columns.clone()),
            folders: folders.to_vec(),
            columns,
        })
    }

    /// Gives `take` a record and the length of its text, and returns that length. A record is large,
    /// and this way it is moved only once. The record is all of `text`, or with `LINE` its first line.
    #[inline]
    pub fn decode<T: DeserializeOwned, const LINE: bool>(
        &mut self,
        text: &str,
        take: impl FnOnce(T, usize),
    ) -> Option<usize> {
        if self.by_name_for == 0 {
            let mut scanner = Scanner::new(text);
            if let Ok(row) = T::deserialize(InOrder::<LINE> { scanner: &mut scanner, path: self })
                && self.took_all_fields
                && let Ok(len) = scanner.end_of_record(LINE)
            {
                take(row, len);
                return Some(len);
            }
            self.by_name_for = 16;
        }
        self.by_name_for -= 1;
        by_name(text, self, LINE, take)
    }

    #[cold]
    fn compare_fields(&mut self, fields: &[&str]) -> bool {
        *self.same_fields.insert(self.columns == fields)
    }
}

#[inline(never)]
fn by_name<T: DeserializeOwned>(
    text: &str,
    FastPath { keys, folders, .. }: &mut FastPath,
    is_line: bool,
    take: impl FnOnce(T, usize),
) -> Option<usize> {
    let mut scanner = Scanner::new(text);
    let (scan, folders) = (&mut scanner, folders.iter().collect());
    let by_name = ByName { scanner: scan, keys, place: 0, has_a_field: false, folders };
    let row = T::deserialize(by_name).ok()?;
    scanner.end_of_record(is_line).ok().inspect(|len| take(row, *len))
}

/// Implements a deserializer that reads structs alone.
macro_rules! only_structs {
    () => {
        type Error = Declined;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Attempt<V::Value> {
            Err(Declined)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
            unit unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    };
}

/// Offers an object as a sequence. `LINE` gives each caller a copy of its own, which is then inlined.
struct InOrder<'a, 'de, const LINE: bool> {
    scanner: &'a mut Scanner<'de>,
    path: &'a mut FastPath,
}

impl<'de, const LINE: bool> de::Deserializer<'de> for InOrder<'_, 'de, LINE> {
    only_structs!();

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Attempt<V::Value> {
        let Self { scanner, path } = self;
        if !path.same_fields.unwrap_or_else(|| path.compare_fields(fields)) {
            return Err(Declined);
        }
        // A scanner of its own can stay in registers.
        let (mut own, mut next, unused) = (scanner.clone(), 0, path.unused);
        let row = visitor.visit_seq(Fields::<LINE> {
            scanner: &mut own,
            fields,
            next: &mut next,
            unused,
        });
        // The caller checks that, since a choice of results here would copy the row.
        (*scanner, path.took_all_fields) = (own, next == fields.len());
        row
    }
}

struct Fields<'a, 'de, const LINE: bool> {
    scanner: &'a mut Scanner<'de>,
    fields: &'static [&'static str],
    next: &'a mut usize,
    unused: u64,
}

impl<'de, const LINE: bool> Fields<'_, 'de, LINE> {
    #[inline(always)]
    fn next_value(&mut self) -> Attempt<Value<'de>> {
        let at = *self.next;
        *self.next += 1;
        self.scanner
            .key(if at == 0 { b'{' } else { b',' }, self.fields.get(at).ok_or(Declined)?)?;
        self.scanner.value(at < 64 && self.unused >> at & 1 == 1)
    }
}

impl<'de, const LINE: bool> de::SeqAccess<'de> for Fields<'_, 'de, LINE> {
    type Error = Declined;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Attempt<Option<S::Value>> {
        seed.deserialize(self.next_value()?).map(Some)
    }

    #[inline(always)]
    fn next_element<T: de::Deserialize<'de>>(&mut self) -> Attempt<Option<T>> {
        T::deserialize(self.next_value()?).map(Some)
    }
}

/// Offers an object as a map, with each respelled key under its field's name.
struct ByName<'a, 'de> {
    scanner: &'a mut Scanner<'de>,
    keys: &'a mut KeyMatcher,
    /// How many keys have been read.
    place: usize,
    /// Whether one of them names a field.
    has_a_field: bool,
    /// Those that the row has had no key for. They follow its last.
    folders: Vec<&'a FolderValue>,
}

impl<'de> de::Deserializer<'de> for ByName<'_, 'de> {
    only_structs!();

    fn deserialize_struct<V: Visitor<'de>>(
        mut self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Attempt<V::Value> {
        self.keys.exact = fields;
        self.scanner.expect(b'{')?;
        visitor.visit_map(&mut self)
    }
}

impl<'de> de::MapAccess<'de> for ByName<'_, 'de> {
    type Error = Declined;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Attempt<Option<S::Value>> {
        if self.scanner.peek() == b'}' {
            let name = self.folders.last().map(|it| StrDeserializer::new(&it.field.name));
            let name = name.map(|name| seed.deserialize(name)).transpose();
            return if self.has_a_field { name } else { Err(Declined) };
        }
        if self.place > 0 {
            self.scanner.expect(b',')?;
        }
        let key = self.scanner.plain_string().ok_or(Declined)?;
        let exact = self.keys.exact;
        let name = self.keys.respelled(self.place, key).unwrap_or(key);
        self.has_a_field = self.has_a_field || exact.contains(&name);
        if !self.folders.is_empty() {
            self.folders.retain(|folder| folder.field.name != name);
        }
        self.place += 1;
        self.scanner.expect(b':')?;
        if self.scanner.peek() == b'}' {
            return Err(Declined);
        }
        seed.deserialize(StrDeserializer::new(name)).map(Some)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Attempt<S::Value> {
        if self.scanner.peek() == b'}' {
            let folder = self.folders.pop().ok_or(Declined)?;
            return seed.deserialize(folder.scalar()).map_err(|_| Declined);
        }
        seed.deserialize(self.scanner.value(false)?)
    }
}
