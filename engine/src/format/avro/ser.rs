//! Follows serde through a row by an Avro schema, and puts a record's fields in the schema's order.

use penstock_core::time::TIMESTAMP_NAME;
use serde::ser::{self, Serialize, Serializer};
use serde_json::Value;

use super::bytes::{Input, put_bytes, put_long};
use super::resolve::unwrapped;
use super::schema::{AvroSchema, Id, Kind, Logical, Member, Type};
use super::writer::{Done, Expects, Writer, is_null, is_spelling};
use crate::format::flaw::Flaw;
use crate::format::json;

static BYTE: Type = Type { name: String::new(), kind: Kind::Int, logical: None };

impl AvroSchema {
    /// Appends a row. One that has no fields may go in a record whose only field is `value`.
    pub fn encode<T: Serialize>(&self, row: &T, has_fields: bool, out: &mut Vec<u8>) -> Done {
        self.put(unwrapped(self, self.root, has_fields), row, out)
    }

    #[inline]
    fn put<T: Serialize + ?Sized>(&self, id: Id, value: &T, out: &mut Vec<u8>) -> Done {
        let mut writer =
            Writer { schema: self, of: &self.types[id], out, expects: Expects::Anything };
        let is_json = |of: &Type| of.logical == Some(Logical::Json);
        if writer.find(is_json).is_none() {
            return value.serialize(writer);
        }
        match json::to_string(value).map_err(Flaw::new)? {
            json if json == "null" && writer.find(is_null).is_some() => writer.serialize_none(),
            json => {
                writer.select(&[&is_json], "JSON").map(|_| put_bytes(writer.out, json.as_bytes()))
            }
        }
    }
}

/// The place of a name among some of Avro's.
fn place_of<'a>(mut names: impl Iterator<Item = &'a str> + Clone, name: &str) -> Option<usize> {
    names.clone().position(|it| it == name).or_else(|| names.position(|it| is_spelling(it, name)))
}

impl<'a> Writer<'a> {
    /// Begins a value that holds others. A tuple or a struct prefers a record.
    fn open(
        mut self,
        len: Option<usize>,
        has_keys: bool,
        has_fields: bool,
    ) -> Result<Nested<'a>, Flaw> {
        let is_collection = |of: &Type| match of.kind {
            Kind::Map(_) => has_keys,
            Kind::Array(_) | Kind::Bytes | Kind::Fixed(_) => !has_keys && of.logical.is_none(),
            _ => false,
        };
        let is_record = |of: &Type| matches!(of.kind, Kind::Record(_)) && (has_keys || has_fields);
        let of = match has_fields {
            true => self.select(&[&is_record, &is_collection], "fields")?,
            false => self.select(&[&is_collection, &is_record], "a list or a map")?,
        };
        let announced =
            len.filter(|_| matches!(of.kind, Kind::Array(_) | Kind::Map(_))).unwrap_or(0);
        if announced > 0 {
            put_long(self.out, announced as i64);
        }
        Ok(Nested {
            writer: self,
            announced,
            next: 0,
            current: 0,
            early: Vec::new(),
            skipped: Vec::new(),
            bytes: Vec::new(),
        })
    }
}

macro_rules! integers {
    ($($method:ident($type:ty))*) => {$(
        fn $method(self, number: $type) -> Done {
            self.put_int(number.into())
        }
    )*};
}

impl<'a> Serializer for Writer<'a> {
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
        self.expects != Expects::Micros
    }

    integers! {
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
    }

    fn serialize_u128(self, number: u128) -> Done {
        self.put_int(
            number.try_into().map_err(|_| Flaw::new(format_args!("{number} is too large")))?,
        )
    }

    fn serialize_bool(mut self, value: bool) -> Done {
        self.select(&[&|of| matches!(of.kind, Kind::Boolean)], "a boolean")?;
        self.out.push(value.into());
        Ok(())
    }

    fn serialize_f32(self, number: f32) -> Done {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Done {
        self.put_float(number)
    }

    fn serialize_char(self, letter: char) -> Done {
        self.serialize_str(letter.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, text: &str) -> Done {
        self.put_text(text, false)
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Done {
        self.collect_seq(bytes)
    }

    fn serialize_none(mut self) -> Done {
        self.select(&[&is_null], "a missing value").map(drop)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        match self.expects {
            Expects::Struct => Err(Flaw::new("expected a struct")),
            _ => value.serialize(self),
        }
    }

    fn serialize_unit(self) -> Done {
        match self.find(is_null) {
            Some(_) => self.serialize_none(),
            None => self.open(Some(0), true, true)?.close(),
        }
    }

    fn serialize_unit_struct(self, _: &'static str) -> Done {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Done {
        match self.find(|of| matches!(of.kind, Kind::Record(_)) && is_spelling(&of.name, variant)) {
            Some(_) => self.variant(variant)?.serialize_unit(),
            None => self.put_text(variant, true),
        }
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &str, value: &T) -> Done {
        let is_time = |of: &Type| matches!(of.logical, Some(Logical::Time(..)));
        let mut writer = self;
        if name == TIMESTAMP_NAME && writer.find(is_time).is_some() {
            writer.select(&[&is_time], "a time")?;
            writer.expects = Expects::Micros;
        }
        value.serialize(writer)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Done {
        let Self { schema, of, out, .. } = self.variant(variant)?;
        // A struct is the variant's record. Any other value is that record's field `value`.
        if let Kind::Record(members) = &of.kind
            && let [Member { name, id, .. }] = &members[..]
            && name == "value"
        {
            let start = out.len();
            if value.serialize(Writer { schema, of, out, expects: Expects::Struct }).is_ok() {
                return Ok(());
            }
            out.truncate(start);
            return schema.put(*id, value, out).map_err(|it| it.within(variant));
        }
        value
            .serialize(Self { schema, of, out, expects: Expects::Anything })
            .map_err(|it| it.within(variant))
    }

    fn serialize_seq(self, len: Option<usize>) -> Result<Nested<'a>, Flaw> {
        self.open(len, false, false)
    }

    fn serialize_tuple(self, len: usize) -> Result<Nested<'a>, Flaw> {
        self.open(Some(len), false, true)
    }

    fn serialize_tuple_struct(self, _: &str, len: usize) -> Result<Nested<'a>, Flaw> {
        self.serialize_tuple(len)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        name: &str,
        len: usize,
    ) -> Result<Nested<'a>, Flaw> {
        self.variant(name)?.serialize_tuple(len)
    }

    fn serialize_map(self, len: Option<usize>) -> Result<Nested<'a>, Flaw> {
        self.open(len, true, false)
    }

    fn serialize_struct(mut self, name: &str, len: usize) -> Result<Nested<'a>, Flaw> {
        self.expects = Expects::Anything;
        let is_record = |id: &&Id| matches!(self.schema.types[**id].kind, Kind::Record(_));
        if let Kind::Union(branches) = &self.of.kind
            && branches.iter().filter(is_record).count() > 1
        {
            self = self.variant(name)?;
        }
        self.open(Some(len), true, true)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        name: &str,
        len: usize,
    ) -> Result<Nested<'a>, Flaw> {
        self.variant(name)?.open(Some(len), true, true)
    }
}

/// An array, a map, bytes or a record whose parts are being written.
pub(super) struct Nested<'a> {
    writer: Writer<'a>,
    /// How many items of an array or a map are left of those that its count has announced.
    announced: usize,
    /// The first of a record's fields that has not been written, and the one whose value comes now.
    next: usize,
    current: usize,
    /// The fields that serde has given before their turn.
    early: Vec<(usize, Vec<u8>)>,
    skipped: Vec<&'static str>,
    bytes: Vec<u8>,
}

impl Nested<'_> {
    /// An item that was not announced is a block of its own.
    fn count_item(&mut self) {
        match self.announced {
            0 => put_long(self.writer.out, 1),
            _ => self.announced -= 1,
        }
    }

    /// Makes the field or the key `name` the next.
    #[inline]
    fn seek(&mut self, name: &str) -> Done {
        match &self.writer.of.kind {
            Kind::Record(members)
                if members.get(self.current).is_some_and(|it| it.name == name) => {}
            Kind::Record(members) => {
                let at = place_of(members.iter().map(|member| member.name.as_str()), name);
                self.current =
                    at.ok_or_else(|| Flaw::new("the Avro schema does not have it").within(name))?;
            }
            _ => {
                self.count_item();
                put_bytes(self.writer.out, name.as_bytes());
            }
        }
        Ok(())
    }

    #[inline]
    fn put<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        let Writer { schema, of, .. } = self.writer;
        match &of.kind {
            Kind::Map(item) => schema.put(*item, value, self.writer.out),
            Kind::Array(item) => {
                self.count_item();
                schema.put(*item, value, self.writer.out)
            }
            Kind::Record(members) => {
                let at = self.current;
                let is_new = at >= self.next && self.early.iter().all(|(other, _)| *other != at);
                let member = members.get(at).filter(|_| is_new);
                let member =
                    member.ok_or_else(|| Flaw::new("it has more fields than its schema"))?;
                self.current += 1;
                let out = if at == self.next {
                    self.next += 1;
                    &mut *self.writer.out
                } else {
                    &mut self.early.push_mut((at, Vec::new())).1
                };
                schema.put(member.id, value, out).map_err(|flaw| flaw.within(&member.name))
            }
            _ => {
                let start = self.bytes.len();
                value.serialize(Writer {
                    schema,
                    of: &BYTE,
                    out: &mut self.bytes,
                    expects: Expects::Anything,
                })?;
                let byte = Input::new(&self.bytes[start..]).long()?.try_into();
                self.bytes.truncate(start);
                self.bytes.push(byte.map_err(|_| Flaw::new("an item is no byte"))?);
                Ok(())
            }
        }
    }

    fn close(self) -> Done {
        let Writer { schema, of, .. } = self.writer;
        match &of.kind {
            Kind::Array(_) | Kind::Map(_) if self.announced == 0 => self.writer.put_long(0),
            Kind::Array(_) | Kind::Map(_) => {
                Err(Flaw::new("serde gave fewer items than it announced"))
            }
            Kind::Record(members) => {
                members.iter().enumerate().skip(self.next).try_for_each(|(at, member)| {
                    let out = &mut *self.writer.out;
                    match self.early.iter().find(|(other, _)| *other == at) {
                        Some((_, bytes)) => out.extend_from_slice(bytes),
                        None => {
                            let is_it = |name: &&str| {
                                member.name == *name || is_spelling(&member.name, name)
                            };
                            fill(schema, member, self.skipped.iter().any(is_it), out)
                                .map_err(|flaw| flaw.within(&member.name))?
                        }
                    }
                    Ok(())
                })
            }
            _ => self.writer.put_bytes(&self.bytes),
        }
    }
}

/// Writes a field that the row lacks as its default, and one that serde has skipped as null or empty.
/// Where that cannot be, it does the other.
fn fill(schema: &AvroSchema, member: &Member, is_skipped: bool, out: &mut Vec<u8>) -> Done {
    let writer = Writer { schema, of: &schema.types[member.id], out, expects: Expects::Anything };
    let prefers_empty = is_skipped || member.default.is_none();
    match (&writer.of.kind, writer.of.logical, &member.default) {
        _ if prefers_empty && writer.find(is_null).is_some() => writer.serialize_none(),
        (Kind::Array(_) | Kind::Map(_) | Kind::Bytes, None, _) if prefers_empty => {
            writer.put_long(0)
        }
        (Kind::String, None, _) if is_skipped => writer.put_long(0),
        (.., Some(default)) => put_default(writer, default),
        (.., None) => Err(Flaw::new("the row has no value for it, and it cannot be null")),
    }
}

fn put_default(mut writer: Writer<'_>, default: &Value) -> Done {
    let is_bytes = |of: &Type| matches!(of.kind, Kind::Bytes | Kind::Fixed(_));
    let is_text = |of: &Type| matches!(of.kind, Kind::String | Kind::Enum(_));
    let is_float = |of: &Type| matches!(of.kind, Kind::Float);
    match (default, default.as_f64()) {
        // Each character stands for a byte.
        (Value::String(text), _) if writer.find(is_text).is_none() => {
            writer.select(&[&is_bytes], "its default")?;
            writer.put_bytes(&Vec::from_iter(text.chars().map(|letter| letter as u8)))
        }
        (_, Some(number)) if writer.find(is_float).is_some() => writer.serialize_f32(number as f32),
        _ => default.serialize(writer),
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

            $(fn skip_field(&mut self, $name: &'static str) -> Done {
                self.skipped.push($name);
                Ok(())
            })?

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

impl ser::SerializeMap for Nested<'_> {
    type Ok = ();
    type Error = Flaw;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Done {
        match serde_json::to_value(key).map_err(Flaw::new)? {
            Value::String(name) => self.seek(&name),
            key if key.is_number() || key.is_boolean() => self.seek(&key.to_string()),
            _ => Err(Flaw::new("the keys of an Avro map are text")),
        }
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        self.put(value)
    }

    fn end(self) -> Done {
        self.close()
    }
}
