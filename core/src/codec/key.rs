//! Keys, as bytes. Equal keys have equal bytes, so state never needs a key's type, and a borrowed
//! key is never copied into an owned one just to be looked up.

use std::borrow::Cow;
use std::sync::Arc;

use super::bytes::{Cursor, damaged, put_bytes, put_varint};
use super::value::{encode_key, encode_key_as_written};
use crate::error::Result;
use crate::record::{Data, Schema, Text};
use crate::time::Timestamp;

/// A value that rows can be grouped, joined or deduplicated by, owned or borrowed.
///
/// Integers, text, times, and options, tuples and lists of keys are keys. So is a
/// `#[derive(Record)]` type whose fields all are. Wrap anything else in [`AsKey`].
/// Only the derive implements this trait and [`OwnedKey`], because their bytes are part of the
/// checkpoint format.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a key",
    label = "rows cannot be grouped, joined or deduplicated by this",
    note = "a float is not a key, because rounding splits values that look equal: use a decimal, or an integer such as `(x * 100.0).round() as i64`",
    note = "the types of uuid, rust_decimal, chrono and jiff need the cargo feature of that name",
    note = "for your own type add `#[derive(Record)]`; wrap another crate's in `AsKey(..)`"
)]
pub trait Key {
    /// The form in which the key comes back out of state: `String` for `&str`.
    type Owned: OwnedKey;

    /// What the other side of a join must have: the key without `Option`, and any text as `String`.
    type Joined: OwnedKey;

    #[doc(hidden)]
    fn encode(&self, out: &mut KeyWriter);
}

/// A [`Key`] that borrows nothing.
pub trait OwnedKey: Sized + 'static {
    #[doc(hidden)]
    fn decode(input: &mut Cursor<'_>) -> Result<Self>;

    #[doc(hidden)]
    fn key_schema() -> Schema;

    /// Adds the names under which the variants of its enums are written.
    #[doc(hidden)]
    fn variants(_names: &mut Vec<&'static str>) {}
}

/// Reads a whole key.
pub fn decode_key<K: OwnedKey>(bytes: &[u8]) -> Result<K> {
    K::decode(&mut Cursor::new(bytes))
}

/// Collects the bytes of keys.
#[derive(Debug, Default)]
pub struct KeyWriter {
    /// The keys so far, one after another.
    pub(crate) bytes: Vec<u8>,
    /// For a join, `Some(x)` is written as `x`, and `None` sets `saw_none`.
    pub(crate) joining: bool,
    /// Whether the join key that is being written has a `None` in it, and so matches no other.
    pub(crate) saw_none: bool,
    /// The state has keys of format 1, which did not make an [`AsKey`] canonical.
    pub(crate) as_written: bool,
    /// Why an [`AsKey`] could not be written. [`Key::encode`] returns nothing, so callers look here.
    pub(crate) error: Option<crate::error::Error>,
}

impl KeyWriter {
    /// Writes a part that equals only itself, in joins too: a `None` inside it is a value.
    #[inline]
    pub fn exact(&mut self, write: impl FnOnce(&mut Self)) {
        let joining = std::mem::replace(&mut self.joining, false);
        write(self);
        self.joining = joining;
    }

    pub(crate) fn bytes_of(key: &(impl Key + ?Sized)) -> Result<Vec<u8>> {
        let mut writer = Self::default();
        key.encode(&mut writer);
        writer.error.map_or(Ok(writer.bytes), Err)
    }
}

/// Implements both traits for a type that is its own owned form.
macro_rules! owned {
    ($type:ty as $joined:ty, $schema:expr, |$this:ident, $out:ident| $encode:expr, |$input:ident| $decode:expr) => {
        #[diagnostic::do_not_recommend]
        impl Key for $type {
            type Owned = Self;
            type Joined = $joined;

            #[inline]
            fn encode(&self, $out: &mut KeyWriter) {
                let $this = self;
                $encode
            }
        }

        impl OwnedKey for $type {
            #[inline]
            fn decode($input: &mut Cursor<'_>) -> Result<Self> {
                $decode
            }

            fn key_schema() -> Schema {
                $schema
            }
        }
    };
}

macro_rules! integers {
    ($($type:ty, $stored:ty, $schema:ident;)*) => {$(
        owned!(
            $type as Self,
            Schema::$schema,
            |n, out| out.bytes.extend_from_slice(&(*n as $stored).to_le_bytes()),
            |input| Ok(<$stored>::from_le_bytes(input.array()?) as Self)
        );
    )*};
}

integers! {
    i8, i8, I8; i16, i16, I16; i32, i32, I32; i64, i64, I64; i128, i128, I128; isize, i64, I64;
    u8, u8, U8; u16, u16, U16; u32, u32, U32; u64, u64, U64; u128, u128, U128; usize, u64, U64;
}

macro_rules! strings {
    ($($type:ty),*) => {$(
        owned!($type as String, Schema::String, |text, out| put_bytes(&mut out.bytes, text.as_bytes()), |input| Ok(input.str()?.into()));
    )*};
}

strings!(String, Text, Box<str>, Arc<str>);

macro_rules! displayed {
    ($($type:ty),*) => {$(
        owned!(
            $type as Self,
            Schema::String,
            |value, out| value.to_string().encode(out),
            |input| input.str()?.parse().map_err(|_| damaged("a key does not parse"))
        );
    )*};
}

displayed!(char, std::net::IpAddr, std::net::Ipv4Addr, std::net::Ipv6Addr);

owned!(() as Self, Schema::Unit, |_unit, _out| (), |_input| Ok(()));
owned!(bool as Self, Schema::Bool, |b, out| out.bytes.push((*b).into()), |input| Ok(input
    .byte()?
    != 0));
owned!(Timestamp as Self, Schema::Timestamp, |time, out| time.as_micros().encode(out), |input| {
    i64::decode(input).map(Self::from_micros)
});

#[diagnostic::do_not_recommend]
impl Key for str {
    type Owned = String;
    type Joined = String;

    #[inline]
    fn encode(&self, out: &mut KeyWriter) {
        put_bytes(&mut out.bytes, self.as_bytes());
    }
}

macro_rules! borrowed {
    ($([$($generics:tt)*] $type:ty => $target:ty;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Key for $type {
            type Owned = <$target as Key>::Owned;
            type Joined = <$target as Key>::Joined;

            #[inline]
            fn encode(&self, out: &mut KeyWriter) {
                <$target>::encode(self, out);
            }
        }
    )*};
}

borrowed! {
    [T: Key + ?Sized] &T => T;
    [] Cow<'_, str> => str;
    [T: Key] Vec<T> => [T];
    [T: Key, const N: usize] [T; N] => [T];
}

#[diagnostic::do_not_recommend]
impl<T: Key> Key for [T] {
    type Owned = Vec<T::Owned>;
    type Joined = Vec<T::Owned>;

    fn encode(&self, out: &mut KeyWriter) {
        put_varint(&mut out.bytes, self.len() as u64);
        out.exact(|out| self.iter().for_each(|item| item.encode(out)));
    }
}

impl<T: OwnedKey> OwnedKey for Vec<T> {
    fn decode(input: &mut Cursor<'_>) -> Result<Self> {
        (0..input.varint()?).map(|_| T::decode(input)).collect()
    }

    fn key_schema() -> Schema {
        Schema::list(T::key_schema())
    }

    fn variants(names: &mut Vec<&'static str>) {
        T::variants(names);
    }
}

#[diagnostic::do_not_recommend]
impl<T: Key> Key for Option<T> {
    type Owned = Option<T::Owned>;
    type Joined = T::Joined;

    #[inline]
    fn encode(&self, out: &mut KeyWriter) {
        if out.joining {
            out.saw_none |= self.is_none();
        } else {
            out.bytes.push(self.is_some().into());
        }
        if let Some(key) = self {
            key.encode(out);
        }
    }
}

impl<T: OwnedKey> OwnedKey for Option<T> {
    fn decode(input: &mut Cursor<'_>) -> Result<Self> {
        bool::decode(input)?.then(|| T::decode(input)).transpose()
    }

    fn key_schema() -> Schema {
        Schema::optional(T::key_schema())
    }

    fn variants(names: &mut Vec<&'static str>) {
        T::variants(names);
    }
}

macro_rules! tuple {
    ($($name:ident)+) => {
        #[diagnostic::do_not_recommend]
        impl<$($name: Key),+> Key for ($($name,)+) {
            type Owned = ($($name::Owned,)+);
            type Joined = ($($name::Joined,)+);

            #[inline]
            #[allow(non_snake_case)]
            fn encode(&self, out: &mut KeyWriter) {
                let ($($name,)+) = self;
                $($name.encode(out);)+
            }
        }

        impl<$($name: OwnedKey),+> OwnedKey for ($($name,)+) {
            fn decode(input: &mut Cursor<'_>) -> Result<Self> {
                Ok(($($name::decode(input)?,)+))
            }

            fn key_schema() -> Schema {
                Schema::Tuple(vec![$($name::key_schema()),+])
            }

            fn variants(names: &mut Vec<&'static str>) {
                $($name::variants(names);)+
            }
        }
    };
}

for_tuples!(tuple);

/// Makes a key, or an aggregator's argument, of any serde type, such as `AsKey(file.path)`.
///
/// Two values are the same key when serde writes them alike, apart from what `Eq` ignores in the
/// common types: the order of a map or a set, a decimal's trailing zeros, an instant's offset or zone,
/// a path's spare slashes and the sign of zero. The key comes back without those. An `Eq` that is
/// written by hand is not consulted, so key by what it compares, such as `name.to_lowercase()`.
///
/// ```
/// use penstock::prelude::*;
///
/// let paths = Session::new()?.table_of(["a", "b", "a"].map(std::path::PathBuf::from));
/// let distinct = paths.group_by(|path| AsKey(path.clone())).distinct();
/// assert_eq!(distinct.collect()?.len(), 2);
/// # Ok::<(), BoxError>(())
/// ```
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
#[serde(transparent)]
pub struct AsKey<T>(pub T);

#[diagnostic::do_not_recommend]
impl<T: Data> Key for AsKey<T> {
    type Owned = Self;
    type Joined = Self;

    fn encode(&self, out: &mut KeyWriter) {
        let encode = if out.as_written { encode_key_as_written } else { encode_key };
        if let Err(error) = encode(&self.0, &mut out.bytes) {
            out.error = Some(error);
        }
    }
}

impl<T: Data> OwnedKey for AsKey<T> {
    fn decode(input: &mut Cursor<'_>) -> Result<Self> {
        super::decode_from(input).map(Self)
    }

    fn key_schema() -> Schema {
        Schema::Any
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn borrowed_keys_come_back_owned() {
        let bytes = KeyWriter::bytes_of(&("é", Some(-3_i32), [None, Some(true)])).unwrap();
        let key: (String, Option<i32>, Vec<Option<bool>>) = decode_key(&bytes).unwrap();
        assert_eq!(key, ("é".to_owned(), Some(-3), vec![None, Some(true)]));
    }

    #[test]
    fn parts_do_not_run_together() {
        let bytes = |key| KeyWriter::bytes_of(&key).unwrap();
        assert_ne!(bytes(("ab", "c")), bytes(("a", "bc")));
    }
}
