//! A compact, self-describing encoding for state and exchanged rows.
//!
//! Any serde type must come back as it went in, and a struct that gained an optional field must
//! still load. Positional formats fail the second, and CBOR, MessagePack and JSON lose `Some(None)`.
//!
//! Each value is a tag byte and a body. A field or variant name is written in full once in a value,
//! and as an index after that. The format calls itself human-readable, because serde's buffering
//! for `flatten` and `untagged` always does, and both directions have to agree.
//!
//! Serde's attributes describe a program's input and output, and need not undo each other. So a
//! record that has any is stored in its [`derived`] form, and what is left to serde is [`check`]ed.

mod check;
mod de;
pub mod derived;
pub mod field;
mod named;
mod ser;
#[cfg(test)]
mod tests;

use std::fmt;

use bumpalo::Bump;
pub use check::renew_checks;
pub(crate) use named::decode_fields;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde::ser::{SerializeSeq, Serializer};

use super::Cursor;
use crate::error::{Error, ErrorKind, Result};
use crate::record::Data;

mod tag {
    pub const UNIT: u8 = 0;
    pub const FALSE: u8 = 1;
    pub const TRUE: u8 = 2;
    pub const SIGNED: u8 = 3;
    pub const UNSIGNED: u8 = 4;
    pub const I128: u8 = 5;
    pub const U128: u8 = 6;
    pub const F32: u8 = 7;
    pub const F64: u8 = 8;
    pub const STR: u8 = 9;
    pub const BYTES: u8 = 10;
    pub const NONE: u8 = 11;
    pub const SOME: u8 = 12;
    pub const SEQ: u8 = 13;
    pub const MAP: u8 = 14;
    pub const END: u8 = 15;
    pub const NAME: u8 = 16;
    pub const SEEN_NAME: u8 = 17;
    pub const VARIANT: u8 = 18;
    pub const TIMESTAMP: u8 = 19;
    /// Starts a value whose records are in their derived form. Format 1 has no such values.
    pub const DERIVED: u8 = 20;
    /// Four bytes that stand for a record's type, and then its derived form.
    pub const RECORD: u8 = 21;
    /// A `MAP` of the fields that a query has picked from a row.
    pub const PICKED: u8 = 22;
}

/// Whether this is the name of a struct in which `stream_query!` holds the fields that it has picked.
#[inline]
fn is_picked(name: &str) -> bool {
    name.starts_with("QueryFields") || name.starts_with("QueryRow")
}

/// Deeper values are refused on both sides, so that what was written can be read within the stack.
const MAX_DEPTH: u32 = 512;

/// Appends `value`, so that it comes back equal. It is an error if it is seen not to.
#[inline]
pub fn encode<T: Data>(value: &T, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    write_derived(value, out)?;
    check::some::<T>(&out[start..], |value, again| write_derived(value, again))
}

/// Like [`encode`] of a `Vec` of the `items`.
pub(crate) fn encode_all<'a, T: Data>(
    items: impl Iterator<Item = &'a T>,
    out: &mut Vec<u8>,
) -> Result<()> {
    let start = out.len();
    write_all(items, out)?;
    check::some::<Vec<T>>(&out[start..], |items, again| write_all(items.iter(), again))
}

fn write_all<'a, T: Data>(mut items: impl Iterator<Item = &'a T>, out: &mut Vec<u8>) -> Result<()> {
    derived::register_all();
    out.push(tag::DERIVED);
    let mut encoder = ser::Encoder::new(out, true);
    let written = encoder.serialize_seq(None).and_then(|mut list| {
        items.try_for_each(|item| list.serialize_element(item))?;
        list.end()
    });
    written.map_err(|failure| failure.0)
}

#[inline]
fn write_derived<T: Serialize>(value: &T, out: &mut Vec<u8>) -> Result<()> {
    derived::register_all();
    out.push(tag::DERIVED);
    ser::Encoder::new(out, true).value(value).map_err(|failure| failure.0)
}

/// Appends just what the value's `Serialize` writes.
#[inline]
pub fn encode_by_serde<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<()> {
    value.serialize(&mut ser::Encoder::new(out, false)).map_err(|failure| failure.0)
}

/// Like [`encode_by_serde`], and checked as [`encode`] is.
pub(super) fn encode_key<T: Data>(key: &T, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    encode_by_serde(key, out)?;
    check::some::<T>(&out[start..], |key, again| encode_by_serde(key, again))
}

/// Reads one value, which must fill `bytes`.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let mut input = Cursor::new(bytes);
    let value = decode_from(&mut input)?;
    match input.rest() {
        [] => Ok(value),
        _ => Err(super::bytes::damaged("bytes follow the value")),
    }
}

/// Reads the next value.
pub fn decode_from<T: DeserializeOwned>(input: &mut Cursor<'_>) -> Result<T> {
    let scratch = Bump::new();
    let mut decoder = de::Decoder::stored(input.rest(), &scratch);
    let value =
        decoder.value(std::marker::PhantomData).map_err(|failure| decoder.located(failure))?;
    input.take(input.rest().len() - decoder.rest().len())?;
    Ok(value)
}

/// Gives what [`encode_by_serde`] wrote to the type's own `Deserialize`, as a source would.
pub(crate) fn decode_by_serde<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    T::deserialize(&mut de::Decoder::by_serde(bytes, &Bump::new())).map_err(|failure| failure.0)
}

/// Keeps serde's error traits off the public error type.
#[derive(Debug)]
struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Failure {}

impl serde::ser::Error for Failure {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self(Error::new(ErrorKind::User, message))
    }
}

impl serde::de::Error for Failure {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self(Error::new(ErrorKind::Query, message))
    }
}
