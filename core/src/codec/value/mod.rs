//! A compact, self-describing encoding for state and exchanged rows.
//!
//! Any serde type must come back as it went in, and a struct that gained an optional field must
//! still load. Positional formats fail the second, and CBOR, MessagePack and JSON lose `Some(None)`.
//!
//! Each value is a tag byte and a body. A field or variant name is written in full once in a value,
//! and as an index after that. The format calls itself human-readable, because serde's buffering
//! for `flatten` and `untagged` always does, and both directions have to agree.

mod de;
mod ser;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Cursor;
use crate::error::{Error, ErrorKind, Result};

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
}

/// Deeper values are refused on both sides, so that what was written can be read within the stack.
const MAX_DEPTH: u32 = 512;

/// Appends the encoding of `value`.
#[inline]
pub fn encode<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<()> {
    value.serialize(&mut ser::Encoder::new(out)).map_err(|failure| failure.0)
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
    T::deserialize(&mut de::Decoder::new(input)).map_err(|failure| failure.0)
}

/// Reads a struct of the given fields, each a value of its own.
pub(crate) fn decode_fields<T: DeserializeOwned>(fields: &[(&str, &[u8])]) -> Result<T> {
    let mut inputs: Vec<_> = fields.iter().map(|(_, bytes)| Cursor::new(bytes)).collect();
    let mut values: Vec<_> = inputs.iter_mut().map(de::Decoder::new).collect();
    let named = fields.iter().map(|(name, _)| *name).zip(&mut values);
    T::deserialize(serde::de::value::MapDeserializer::new(named)).map_err(|failure| failure.0)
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
