//! Writes a record as JSON, byte for byte as serde_json does but for one thing: a float that is not
//! finite is `"NaN"`, `"Infinity"` or `"-Infinity"`, as Spark has it, and not `null`.
//!
//! serde_json looks at each byte of each field's name in each row. Here the code for a field is
//! inlined into the record's, where the name is a constant, and text is checked many bytes at once.

use serde::Serialize;
use serde::ser::{self, Serializer};

use super::declined::{Attempt, Declined};
use super::digits::{put_signed, put_unsigned};
use super::scan::is_plain_text;

/// Appends `value`. Only serde_json can word an error, or write its own types.
#[inline(always)]
pub(super) fn write<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> serde_json::Result<()> {
    let start = out.len();
    value.serialize(Fast(out)).or_else(|Declined| by_serde_json(value, out, start))
}

/// The JSON of `value`.
pub(crate) fn to_string<T: Serialize + ?Sized>(value: &T) -> serde_json::Result<String> {
    let mut out = Vec::new();
    write(value, &mut out).map(|()| String::from_utf8(out).expect("JSON is UTF-8"))
}

/// The word for a float that is no number to JSON.
pub(crate) fn not_finite(float: f64) -> Option<&'static str> {
    match float {
        f64::INFINITY => Some("Infinity"),
        f64::NEG_INFINITY => Some("-Infinity"),
        _ => float.is_nan().then_some("NaN"),
    }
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

struct Fast<'a>(&'a mut Vec<u8>);

impl<'a> Fast<'a> {
    #[inline(always)]
    fn put(self, json: &str) -> Attempt<()> {
        self.0.extend_from_slice(json.as_bytes());
        Ok(())
    }

    fn by_serde_json<T: Serialize + ?Sized>(self, value: &T) -> Attempt<()> {
        serde_json::to_writer(self.0, value).map_err(|_| Declined)
    }

    #[inline(always)]
    fn open(self, opening: u8, closing: &'static str) -> Attempt<Parts<'a>> {
        Ok(Parts { out: self.0, before: opening, closing })
    }

    /// Writes the start of a variant that has a body.
    fn variant(self, name: &str) -> Attempt<Self> {
        self.0.push(b'{');
        Fast(self.0).serialize_str(name)?;
        self.0.push(b':');
        Ok(self)
    }
}

/// The compiler works this out for a constant.
#[inline(always)]
fn is_plain_name(name: &str) -> bool {
    !name.bytes().fold(false, |any, byte| any | (byte < b' ') | (byte == b'"') | (byte == b'\\'))
}

macro_rules! integers {
    ($put:ident: $($method:ident: $type:ty),*) => {$(
        #[inline(always)]
        fn $method(self, n: $type) -> Attempt<()> {
            $put(self.0, n.into());
            Ok(())
        }
    )*};
}

macro_rules! floats {
    ($($method:ident: $type:ty),*) => {$(
        fn $method(self, float: $type) -> Attempt<()> {
            match not_finite(float.into()) {
                Some(word) => self.serialize_str(word),
                None => self.by_serde_json(&float),
            }
        }
    )*};
}

impl<'a> Serializer for Fast<'a> {
    type Ok = ();
    type Error = Declined;
    type SerializeSeq = Parts<'a>;
    type SerializeTuple = Parts<'a>;
    type SerializeTupleStruct = Parts<'a>;
    type SerializeTupleVariant = Parts<'a>;
    type SerializeMap = Parts<'a>;
    type SerializeStruct = Parts<'a>;
    type SerializeStructVariant = Parts<'a>;

    integers!(put_signed: serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64);
    integers!(put_unsigned: serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);
    floats!(serialize_f32: f32, serialize_f64: f64);

    fn serialize_i128(self, n: i128) -> Attempt<()> {
        self.by_serde_json(&n)
    }

    fn serialize_u128(self, n: u128) -> Attempt<()> {
        self.by_serde_json(&n)
    }

    fn serialize_bool(self, value: bool) -> Attempt<()> {
        self.put(if value { "true" } else { "false" })
    }

    fn serialize_char(self, letter: char) -> Attempt<()> {
        self.by_serde_json(&letter)
    }

    fn serialize_str(self, text: &str) -> Attempt<()> {
        if !is_plain_text(text.as_bytes()) {
            return self.by_serde_json(text);
        }
        self.0.push(b'"');
        self.0.extend_from_slice(text.as_bytes());
        self.0.push(b'"');
        Ok(())
    }

    fn collect_str<T: std::fmt::Display + ?Sized>(self, value: &T) -> Attempt<()> {
        serde_json::Serializer::new(self.0).collect_str(value).map_err(|_| Declined)
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Attempt<()> {
        self.by_serde_json(bytes)
    }

    fn serialize_none(self) -> Attempt<()> {
        self.put("null")
    }

    #[inline(always)]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Attempt<()> {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Attempt<()> {
        self.put("null")
    }

    fn serialize_unit_struct(self, _: &'static str) -> Attempt<()> {
        self.put("null")
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Attempt<()> {
        self.serialize_str(variant)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> Attempt<()> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Attempt<()> {
        let body = self.variant(variant)?;
        write(value, body.0).map_err(|_| Declined)?;
        body.put("}")
    }

    fn serialize_seq(self, _: Option<usize>) -> Attempt<Parts<'a>> {
        self.open(b'[', "]")
    }

    fn serialize_tuple(self, _: usize) -> Attempt<Parts<'a>> {
        self.open(b'[', "]")
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Attempt<Parts<'a>> {
        self.open(b'[', "]")
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Attempt<Parts<'a>> {
        self.variant(variant)?.open(b'[', "]}")
    }

    fn serialize_map(self, _: Option<usize>) -> Attempt<Parts<'a>> {
        self.open(b'{', "}")
    }

    #[inline(always)]
    fn serialize_struct(self, name: &'static str, _: usize) -> Attempt<Parts<'a>> {
        // serde_json's own types speak to it through such names.
        if name.starts_with('$') { Err(Declined) } else { self.open(b'{', "}") }
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Attempt<Parts<'a>> {
        self.variant(variant)?.open(b'{', "}}")
    }
}

/// An array or an object that is being written.
struct Parts<'a> {
    out: &'a mut Vec<u8>,
    /// What goes before its next part: its opening bracket, or a comma.
    before: u8,
    closing: &'static str,
}

impl Parts<'_> {
    #[inline(always)]
    fn begin_part(&mut self) {
        self.out.push(std::mem::replace(&mut self.before, b','));
    }

    #[inline(always)]
    fn item<T: Serialize + ?Sized>(&mut self, value: &T) -> Attempt<()> {
        self.begin_part();
        write(value, self.out).map_err(|_| Declined)
    }

    #[inline(always)]
    fn field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Attempt<()> {
        if is_plain_name(name) {
            self.out.extend_from_slice(&[std::mem::replace(&mut self.before, b','), b'"']);
            self.out.extend_from_slice(name.as_bytes());
            self.out.extend_from_slice(b"\":");
        } else {
            self.item(name)?;
            self.out.push(b':');
        }
        write(value, self.out).map_err(|_| Declined)
    }

    #[inline(always)]
    fn close(self) -> Attempt<()> {
        self.out.extend((self.before != b',').then_some(self.before));
        Fast(self.out).put(self.closing)
    }
}

macro_rules! parts {
    ($($trait:ident::$method:ident($($name:ident)?) => $put:ident;)*) => {$(
        impl ser::$trait for Parts<'_> {
            type Ok = ();
            type Error = Declined;

            #[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Attempt<()> {
                self.$put($($name,)? value)
            }

            #[inline(always)]
            fn end(self) -> Attempt<()> {
                self.close()
            }
        }
    )*};
}

parts! {
    SerializeSeq::serialize_element() => item;
    SerializeTuple::serialize_element() => item;
    SerializeTupleStruct::serialize_field() => item;
    SerializeTupleVariant::serialize_field() => item;
    SerializeStruct::serialize_field(name) => field;
    SerializeStructVariant::serialize_field(name) => field;
}

impl ser::SerializeMap for Parts<'_> {
    type Ok = ();
    type Error = Declined;

    /// A key that is a number or a truth value is put in quotes.
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Attempt<()> {
        self.begin_part();
        let start = self.out.len();
        key.serialize(Fast(self.out))?;
        match self.out[start] {
            b'"' => {}
            b'[' | b'{' | b'n' => return Err(Declined),
            _ => {
                self.out.insert(start, b'"');
                self.out.push(b'"');
            }
        }
        self.out.push(b':');
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Attempt<()> {
        write(value, self.out).map_err(|_| Declined)
    }

    fn end(self) -> Attempt<()> {
        self.close()
    }
}
