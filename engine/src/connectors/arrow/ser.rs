//! Adds a value to its column, and refuses one that is not of the column's type.

use penstock_core::time::{TIMESTAMP_NAME, Timestamp};
use serde::ser::{self, Serialize, Serializer};

use super::builder::{Builder, Values};
use super::flaw::Flaw;

type Done = Result<(), Flaw>;

/// Arrow counts the bytes of text and the items of lists in 32 bits.
const MAX_LEN: usize = i32::MAX as usize;

fn too_long() -> Flaw {
    Flaw::new("one batch cannot hold more than 2 GiB of text, or as many items of lists")
}

impl Builder {
    fn accepted(&mut self) -> Done {
        self.valid.append_non_null();
        Ok(())
    }

    fn push_int(&mut self, n: i128) -> Done {
        match &mut self.values {
            Values::Int(values, least, greatest) if (*least..=*greatest).contains(&n) => {
                values.push(n);
            }
            Values::Time(values, true) => values.push(n as i64),
            _ => return Err(self.refuse(n)),
        }
        self.accepted()
    }

    /// Sets all but one field of an enum's struct to null, and gives that one.
    fn variant(&mut self, name: &str) -> Result<&mut Self, Flaw> {
        let unknown = || Flaw::new(format_args!("it has no variant `{name}`"));
        let Values::Struct(fields) = &mut self.values else { return Err(unknown()) };
        self.valid.append_non_null();
        let mut chosen = None;
        for field in fields {
            if field.field.name() == name {
                chosen = Some(field);
            } else {
                field.push_null()?;
            }
        }
        chosen.ok_or_else(unknown)
    }

    fn open(&mut self) -> Result<Nested<'_>, Flaw> {
        match &self.values {
            Values::List(_, items) => Ok(Nested { first: items.len(), next: 0, of: self }),
            Values::Struct(_) => Ok(Nested { first: 0, next: 0, of: self }),
            _ => Err(self.refuse("a nested value")),
        }
    }
}

/// A list, a map or a struct whose parts are being written.
pub(super) struct Nested<'a> {
    of: &'a mut Builder,
    /// Where a list starts among the items.
    first: usize,
    /// The field of a struct that is expected next.
    next: usize,
}

impl Nested<'_> {
    fn seek(&mut self, name: &str) -> Done {
        let Values::Struct(fields) = &self.of.values else {
            return Err(self.of.refuse("a struct"));
        };
        let is_it = |field: &Builder| field.field.name() == name;
        if !fields.get(self.next).is_some_and(is_it) {
            let unknown =
                || Flaw::new("the schema does not have it: rows whose fields vary need JSON");
            self.next = fields.iter().position(is_it).ok_or_else(|| unknown().within(name))?;
        }
        Ok(())
    }

    fn put<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        let len = self.of.len();
        match &mut self.of.values {
            Values::List(_, items) => value.serialize(&mut **items),
            Values::Struct(fields) => {
                let field = fields.get_mut(self.next).filter(|field| field.len() == len);
                let field = field.ok_or_else(|| Flaw::new("it has more fields than its schema"))?;
                self.next += 1;
                value.serialize(&mut *field).map_err(|flaw| flaw.within(field.field.name()))
            }
            _ => unreachable!("only lists and structs are opened"),
        }
    }

    fn close(self) -> Done {
        let len = self.of.len();
        match &mut self.of.values {
            Values::List(_, items) if items.len() > MAX_LEN => return Err(too_long()),
            Values::List(lengths, items) => lengths.push(items.len() - self.first),
            Values::Struct(fields) => {
                for field in fields.iter_mut().filter(|field| field.len() == len) {
                    left_out(field).map_err(|flaw| flaw.within(field.field.name()))?;
                }
            }
            _ => unreachable!("only lists and structs are opened"),
        }
        self.of.accepted()
    }
}

/// Fills a field that serde has skipped, where there is no doubt of its value.
fn left_out(field: &mut Builder) -> Done {
    match field.values {
        _ if field.field.is_nullable() => field.push_null(),
        Values::List(..) => field.open()?.close(),
        _ => Err(Flaw::new(
            "serde left it out: make it an `Option`, or take away its `skip_serializing`",
        )),
    }
}

macro_rules! integers {
    ($($method:ident($type:ty))*) => {$(
        fn $method(self, n: $type) -> Done {
            self.push_int(n.into())
        }
    )*};
}

impl<'a> Serializer for &'a mut Builder {
    type Ok = ();
    type Error = Flaw;
    type SerializeSeq = Nested<'a>;
    type SerializeTuple = Nested<'a>;
    type SerializeTupleStruct = Nested<'a>;
    type SerializeTupleVariant = Nested<'a>;
    type SerializeMap = Nested<'a>;
    type SerializeStruct = Nested<'a>;
    type SerializeStructVariant = Nested<'a>;

    /// A `Timestamp` then gives its microseconds, while an address, say, stays text.
    fn is_human_readable(&self) -> bool {
        !matches!(self.values, Values::Time(_, true))
    }

    integers! {
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
    }

    fn serialize_u128(self, n: u128) -> Done {
        let n = n.try_into().map_err(|_| self.refuse(n))?;
        self.push_int(n)
    }

    fn serialize_bool(self, value: bool) -> Done {
        let Values::Bool(values) = &mut self.values else { return Err(self.refuse(value)) };
        values.push(value);
        self.accepted()
    }

    fn serialize_f32(self, x: f32) -> Done {
        self.serialize_f64(x.into())
    }

    fn serialize_f64(self, x: f64) -> Done {
        let Values::Float(values) = &mut self.values else { return Err(self.refuse(x)) };
        values.push(x);
        self.accepted()
    }

    fn serialize_char(self, letter: char) -> Done {
        self.serialize_str(letter.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, text: &str) -> Done {
        match &mut self.values {
            Values::Text(_, all) if all.len() + text.len() > MAX_LEN => {
                return Err(too_long());
            }
            Values::Text(lengths, all) => {
                lengths.push(text.len());
                all.push_str(text);
            }
            Values::Time(values, _) => {
                values.push(text.parse::<Timestamp>().map_err(Flaw::new)?.as_micros());
            }
            _ => return Err(self.refuse("text")),
        }
        self.accepted()
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Done {
        self.collect_seq(bytes)
    }

    fn serialize_none(self) -> Done {
        self.push_null()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Done {
        self.push_null()
    }

    fn serialize_unit_struct(self, _: &'static str) -> Done {
        self.push_null()
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Done {
        match self.values {
            Values::Struct(_) => self.variant(variant)?.serialize_bool(true),
            _ => self.serialize_str(variant),
        }
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Done {
        let mark = |builder: &mut Builder, on| {
            if let Values::Time(_, in_timestamp) = &mut builder.values {
                *in_timestamp = on;
            }
        };
        mark(self, name == TIMESTAMP_NAME);
        value.serialize(&mut *self)?;
        mark(self, false);
        Ok(())
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Done {
        let field = self.variant(variant)?;
        value.serialize(&mut *field).map_err(|flaw| flaw.within(variant))?;
        if field.valid.is_valid(field.len() - 1) {
            return Ok(());
        }
        let why = "a variant that holds nothing but a missing value could not be read back: give it a named field";
        Err(Flaw::new(why).within(variant))
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Nested<'a>, Flaw> {
        self.open()
    }

    fn serialize_tuple(self, _: usize) -> Result<Nested<'a>, Flaw> {
        self.open()
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<Nested<'a>, Flaw> {
        self.open()
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Nested<'a>, Flaw> {
        self.open()
    }

    fn serialize_struct(self, _: &'static str, _: usize) -> Result<Nested<'a>, Flaw> {
        self.open()
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Nested<'a>, Flaw> {
        self.variant(variant)?.open()
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Nested<'a>, Flaw> {
        self.variant(variant)?.open()
    }
}

macro_rules! nested {
    ($($trait:ident::$method:ident($($name:ident)?);)*) => {$(
        impl ser::$trait for Nested<'_> {
            type Ok = ();
            type Error = Flaw;

            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Done {
                $(self.seek($name)?;)?
                self.put(value)
            }

            fn end(self) -> Done {
                self.close()
            }
        }
    )*};
}

nested! {
    SerializeSeq::serialize_element();
    SerializeTuple::serialize_element();
    SerializeTupleStruct::serialize_field();
    SerializeTupleVariant::serialize_field();
    SerializeStruct::serialize_field(name);
    SerializeStructVariant::serialize_field(name);
}

impl Nested<'_> {
    /// The keys and the values of a map. Serde also writes a struct with flattened fields as a map.
    fn entries(&mut self) -> Option<(&mut arrow_buffer::NullBufferBuilder, &mut [Builder; 2])> {
        let Values::List(_, entries) = &mut self.of.values else { return None };
        let Values::Struct(parts) = &mut entries.values else { return None };
        Some((&mut entries.valid, parts.first_chunk_mut()?))
    }
}

impl ser::SerializeMap for Nested<'_> {
    type Ok = ();
    type Error = Flaw;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Done {
        if let Some((valid, [keys, _])) = self.entries() {
            valid.append_non_null();
            return key.serialize(keys);
        }
        match serde_json::to_value(key) {
            Ok(serde_json::Value::String(name)) => self.seek(&name),
            _ => Err(self.of.refuse("a map")),
        }
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        match self.entries() {
            Some((_, [_, values])) => value.serialize(values),
            None => self.put(value),
        }
    }

    fn end(self) -> Done {
        self.close()
    }
}
