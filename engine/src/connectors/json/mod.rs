//! A fast path for JSON objects that hold records.
//!
//! It is a serde deserializer that *declines* whatever it is not sure of, and the caller then gives
//! the line to serde_json. So it has no errors of its own to word, and can only ever differ from
//! serde_json by accepting a line. It reads plain strings and integers itself, and hands each other
//! value to serde_json.
//!
//! When an object has exactly the record's fields in their order, it is offered to serde as a
//! sequence. The derived code for that is a straight line, with each key a constant to compare.

mod keys;
mod scan;
#[cfg(test)]
mod tests;
mod value;
mod write;

use std::fmt;

pub(super) use keys::KeyWatch;
use penstock_core::record::{Record, Schema};
use scan::Scanner;
use serde::de::value::BorrowedStrDeserializer;
use serde::de::{self, DeserializeSeed, Visitor};
pub(super) use write::write_line;

#[derive(Debug)]
struct Declined;

type Attempt<T> = Result<T, Declined>;

impl fmt::Display for Declined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("left to serde_json")
    }
}

impl std::error::Error for Declined {}

impl de::Error for Declined {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self
    }
}

/// Decodes the lines of one file, and learns how they are laid out.
pub(super) struct LineDecoder {
    columns: Vec<String>,
    /// Whether serde's list of the fields is `columns`, once it has been seen. Aliases, for one, add to it.
    same_fields: Option<bool>,
    /// A bit for each column that is plain text and that the query does not use.
    unused: u64,
    /// How many lines to read by name before trying the order again.
    by_name_for: u32,
    keys: KeyWatch,
}

impl LineDecoder {
    /// A decoder for `T`, if that is a struct. `is_used` takes the name of a Rust field.
    pub fn new<T: Record>(is_used: impl Fn(&str) -> bool) -> Option<Self> {
        Self::of(&T::schema(), T::plain_text_fields(), &is_used)
    }

    fn of(
        schema: &Schema,
        texts: Vec<(&str, &str)>,
        is_used: &dyn Fn(&str) -> bool,
    ) -> Option<Self> {
        let Schema::Struct(fields) = schema else { return None };
        let columns: Vec<_> = fields.iter().map(|field| field.name.clone()).collect();
        let unused = texts.into_iter().filter(|(field, _)| !is_used(field));
        let unused = unused
            .filter_map(|(_, column)| columns.iter().take(64).position(|name| name == column));
        let unused = unused.fold(0, |bits, at| bits | 1 << at);
        let needs_escapes =
            columns.iter().any(|name| name.contains(|c| c < ' ' || c == '"' || c == '\\'));
        Some(Self {
            columns,
            same_fields: needs_escapes.then_some(false),
            unused,
            by_name_for: 0,
            keys: KeyWatch::new(schema),
        })
    }

    /// Gives `take` the record on the line at the start of `text` and the length of that line with
    /// its `\n`, and returns that length. A record is large, and this way it is moved only once.
    #[inline]
    pub fn decode<T: Record>(&mut self, text: &str, take: impl FnOnce(T, usize)) -> Option<usize> {
        if self.by_name_for == 0 {
            let mut scanner = Scanner::new(text);
            if let Ok(row) = T::deserialize(InOrder { scanner: &mut scanner, decoder: self })
                && let Ok(len) = scanner.end_of_record()
            {
                take(row, len);
                return Some(len);
            }
            self.by_name_for = 16;
        }
        self.by_name_for -= 1;
        by_name(text, &mut self.keys, take)
    }

    #[cold]
    fn compare_fields(&mut self, fields: &[&str]) -> bool {
        *self.same_fields.insert(self.columns == fields)
    }
}

#[inline(never)]
fn by_name<T: Record>(
    text: &str,
    keys: &mut KeyWatch,
    take: impl FnOnce(T, usize),
) -> Option<usize> {
    let mut scanner = Scanner::new(text);
    let row = T::deserialize(ByName { scanner: &mut scanner, keys, place: 0 }).ok()?;
    scanner.end_of_record().ok().inspect(|len| take(row, *len))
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

struct InOrder<'a, 'de> {
    scanner: &'a mut Scanner<'de>,
    decoder: &'a mut LineDecoder,
}

impl<'de> de::Deserializer<'de> for InOrder<'_, 'de> {
    only_structs!();

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Attempt<V::Value> {
        let Self { scanner, decoder } = self;
        if !decoder.same_fields.unwrap_or_else(|| decoder.compare_fields(fields)) {
            return Err(Declined);
        }
        // A scanner of its own can stay in registers.
        let mut own = scanner.clone();
        let row = visitor.visit_seq(Fields {
            scanner: &mut own,
            fields,
            next: 0,
            unused: decoder.unused,
        });
        *scanner = own;
        row
    }
}

struct Fields<'a, 'de> {
    scanner: &'a mut Scanner<'de>,
    fields: &'static [&'static str],
    next: usize,
    unused: u64,
}

impl<'de> Fields<'_, 'de> {
    #[inline(always)]
    fn next_value(&mut self) -> Attempt<value::Value<'de>> {
        let at = self.next;
        self.next += 1;
        self.scanner
            .key(if at == 0 { b'{' } else { b',' }, self.fields.get(at).ok_or(Declined)?)?;
        self.scanner.value(at < 64 && self.unused >> at & 1 == 1)
    }
}

impl<'de> de::SeqAccess<'de> for Fields<'_, 'de> {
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

struct ByName<'a, 'de> {
    scanner: &'a mut Scanner<'de>,
    keys: &'a mut KeyWatch,
    place: usize,
}

impl<'de> de::Deserializer<'de> for ByName<'_, 'de> {
    only_structs!();

    fn deserialize_struct<V: Visitor<'de>>(
        mut self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Attempt<V::Value> {
        self.scanner.expect(b'{')?;
        visitor.visit_map(&mut self)
    }
}

impl<'de> de::MapAccess<'de> for ByName<'_, 'de> {
    type Error = Declined;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Attempt<Option<S::Value>> {
        if self.scanner.peek() == b'}' {
            return Ok(None);
        }
        if self.place > 0 {
            self.scanner.expect(b',')?;
        }
        let key = self.scanner.plain_string().ok_or(Declined)?;
        if self.keys.suspects_key(self.place, key) {
            return Err(Declined);
        }
        self.place += 1;
        self.scanner.expect(b':')?;
        seed.deserialize(BorrowedStrDeserializer::new(key)).map(Some)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Attempt<S::Value> {
        seed.deserialize(self.scanner.value(false)?)
    }
}
