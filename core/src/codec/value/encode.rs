//! The functions that write a value.

use serde::Serialize;
use serde::ser::{SerializeSeq, Serializer};

use super::decode::decode_respelled;
use super::registry::register_all;
use super::ser::{Encoder, Form};
use super::{check, tag};
use crate::error::Result;
use crate::record::Data;

/// Appends `value`, so that it comes back equal. A sample of values is read back, and it is an error
/// if one of those has changed.
#[inline]
pub fn encode<T: Data>(value: &T, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    write_derived(value, out)?;
    check::sample::<T>(&out[start..], |value, again| write_derived(value, again))
}

/// Like [`encode`], in the one spelling that a value has however it came to be.
pub(crate) fn encode_identity<T: Data>(value: &T, out: &mut Vec<u8>) -> Result<()> {
    fn write<T: Data>(value: &T, out: &mut Vec<u8>) -> Result<()> {
        register_all();
        out.push(tag::DERIVED);
        Encoder::new(out, Form::Identity).value(value).map_err(|failure| failure.0)
    }
    let start = out.len();
    write(value, out)?;
    check::sample::<T>(&out[start..], write)
}

/// Like [`encode`] of a `Vec` of the `items`.
pub(crate) fn encode_all<'a, T: Data>(
    items: impl Iterator<Item = &'a T>,
    out: &mut Vec<u8>,
) -> Result<()> {
    let start = out.len();
    write_all(items, out)?;
    check::sample::<Vec<T>>(&out[start..], |items, again| write_all(items.iter(), again))
}

fn write_all<'a, T: Data>(mut items: impl Iterator<Item = &'a T>, out: &mut Vec<u8>) -> Result<()> {
    register_all();
    out.push(tag::DERIVED);
    let mut encoder = Encoder::new(out, Form::Derived);
    let written = encoder.serialize_seq(None).and_then(|mut list| {
        items.try_for_each(|item| list.serialize_element(item))?;
        list.end()
    });
    written.map_err(|failure| failure.0)
}

#[inline]
fn write_derived<T: Serialize>(value: &T, out: &mut Vec<u8>) -> Result<()> {
    register_all();
    out.push(tag::DERIVED);
    Encoder::new(out, Form::Derived).value(value).map_err(|failure| failure.0)
}

/// Appends just what the value's `Serialize` writes.
#[inline]
pub fn encode_by_serde<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<()> {
    value.serialize(&mut Encoder::new(out, Form::BySerde)).map_err(|failure| failure.0)
}

/// Appends what the key's `Serialize` writes, in its [canonical](super::canonical) form. It is
/// checked as [`encode`] is.
pub(crate) fn encode_key<T: Data>(key: &T, out: &mut Vec<u8>) -> Result<()> {
    fn write<T: Data>(key: &T, out: &mut Vec<u8>) -> Result<bool> {
        let mut encoder = Encoder::new(out, Form::Key);
        key.serialize(&mut encoder).map(|()| encoder.may_be_respelled).map_err(|failure| failure.0)
    }
    let start = out.len();
    let may_be_respelled = write(key, out)?;
    check::sample::<T>(&out[start..], |key, again| write(key, again).map(drop))?;
    if may_be_respelled {
        let key: T = decode_respelled(&out[start..])?;
        out.truncate(start);
        write(&key, out)?;
    }
    Ok(())
}

/// The same, in the form that format 1 has: just as the key's `Serialize` writes it.
pub(crate) fn encode_key_as_written<T: Data>(key: &T, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    encode_by_serde(key, out)?;
    check::sample::<T>(&out[start..], |key, again| encode_by_serde(key, again))
}
