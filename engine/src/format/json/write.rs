//! Writes a record as JSON, byte for byte as serde_json does.
//!
//! serde_json looks at each byte of each field's name in each row. Here the code for a field is
//! inlined into the record's, where the name is a constant, and text is checked many bytes at once.

use serde::Serialize;
use serde::ser::{Impossible, SerializeStruct, Serializer};

use super::declined::{Attempt, Declined};
use crate::format::serializers::refuse;

/// Appends `row`.
#[inline]
pub(super) fn write<T: Serialize>(row: &T, out: &mut Vec<u8>) -> serde_json::Result<()> {
    let start = out.len();
    row.serialize(Fast(out)).or_else(|Declined| by_serde_json(row, out, start))
}

/// Writes `value` over what has been written from `start` on.
#[inline(never)]
fn by_serde_json<T>(value: &T, out: &mut Vec<u8>, start: usize) -> serde_json::Result<()>
where
    T: Serialize + ?Sized,
{
    out.truncate(start);
    serde_json::to_writer(out, value)
}

/// Writes structs, integers and text that needs no escapes, and declines the rest.
struct Fast<'a>(&'a mut Vec<u8>);

#[inline(always)]
fn is_plain(text: &str) -> bool {
    // With no early exit, this becomes vector instructions.
    !text.bytes().fold(false, |any, byte| any | (byte < b' ') | (byte == b'"') | (byte == b'\\'))
}

macro_rules! integers {
    ($($method:ident: $type:ty),*) => {$(
        #[inline(always)]
        fn $method(self, n: $type) -> Attempt<()> {
            self.0.extend_from_slice(itoa::Buffer::new().format(n).as_bytes());
            Ok(())
        }
    )*};
}

type Never = Impossible<(), Declined>;

impl<'a> Serializer for Fast<'a> {
    type Ok = ();
    type Error = Declined;
    type SerializeSeq = Never;
    type SerializeTuple = Never;
    type SerializeTupleStruct = Never;
    type SerializeTupleVariant = Never;
    type SerializeMap = Never;
    type SerializeStruct = Fields<'a>;
    type SerializeStructVariant = Never;

    integers!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64);
    integers!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);

    refuse! {
        Declined;
        serialize_bool(bool) -> ();
        serialize_f32(f32) -> ();
        serialize_f64(f64) -> ();
        serialize_char(char) -> ();
        serialize_bytes(&[u8]) -> ();
        serialize_none() -> ();
        serialize_unit() -> ();
        serialize_unit_struct(&'static str) -> ();
        serialize_unit_variant(&'static str, u32, &'static str) -> ();
        serialize_newtype_struct<T>(&'static str, &T) -> ();
        serialize_newtype_variant<T>(&'static str, u32, &'static str, &T) -> ();
        serialize_seq(Option<usize>) -> Never;
        serialize_tuple(usize) -> Never;
        serialize_tuple_struct(&'static str, usize) -> Never;
        serialize_tuple_variant(&'static str, u32, &'static str, usize) -> Never;
        serialize_map(Option<usize>) -> Never;
        serialize_struct_variant(&'static str, u32, &'static str, usize) -> Never;
    }

    #[inline(always)]
    fn serialize_str(self, text: &str) -> Attempt<()> {
        self.0.push(b'"');
        self.0.extend_from_slice(text.as_bytes());
        self.0.push(b'"');
        if is_plain(text) { Ok(()) } else { Err(Declined) }
    }

    #[inline(always)]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Attempt<()> {
        value.serialize(self)
    }

    #[inline(always)]
    fn serialize_struct(self, name: &'static str, _: usize) -> Attempt<Fields<'a>> {
        // serde_json's own types speak to it through such names.
        if name.starts_with('$') { Err(Declined) } else { Ok(Fields { out: self.0, before: b'{' }) }
    }

    fn serialize_i128(self, _: i128) -> Attempt<()> {
        Err(Declined)
    }

    fn serialize_u128(self, _: u128) -> Attempt<()> {
        Err(Declined)
    }

    fn collect_str<T: std::fmt::Display + ?Sized>(self, _: &T) -> Attempt<()> {
        Err(Declined)
    }
}

/// A struct that is being written, and what goes before its next field.
struct Fields<'a> {
    out: &'a mut Vec<u8>,
    before: u8,
}

impl SerializeStruct for Fields<'_> {
    type Ok = ();
    type Error = Declined;

    #[inline(always)]
    fn serialize_field<T>(&mut self, name: &'static str, value: &T) -> Attempt<()>
    where
        T: Serialize + ?Sized,
    {
        self.out.extend_from_slice(&[std::mem::replace(&mut self.before, b','), b'"']);
        self.out.extend_from_slice(name.as_bytes());
        self.out.extend_from_slice(b"\":");
        let start = self.out.len();
        if value.serialize(Fast(self.out)).is_err() {
            by_serde_json(value, self.out, start).map_err(|_| Declined)?;
        }
        if is_plain(name) { Ok(()) } else { Err(Declined) }
    }

    #[inline(always)]
    fn end(self) -> Attempt<()> {
        self.out.push(b'}');
        if self.before == b',' { Ok(()) } else { Err(Declined) }
    }
}
