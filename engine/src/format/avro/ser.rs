//! Writes a value by an Avro schema, and refuses one that the schema would change.

use std::fmt::Display;

use penstock_core::time::{TIMESTAMP_NAME, WrittenTime};
use serde::ser::{self, Serialize, Serializer};
use serde_json::Value;

use super::bytes::{Input, put_bytes, put_long};
use super::derive::legal;
use super::resolve::unwrapped;
use super::schema::{AvroSchema, Clock, Id, Kind, Logical, Member, Type};
use crate::format::flaw::Flaw;
use crate::format::json;
use crate::format::names::loosely;
use crate::format::stored::{FLOAT_FOR_DECIMAL, unscaled};

type Done = Result<(), Flaw>;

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

fn is_null(of: &Type) -> bool {
    matches!(of.kind, Kind::Null)
}

/// Whether `avro` is how Avro may spell a name of serde's.
fn is_spelling(avro: &str, name: &str) -> bool {
    avro == legal(name) || loosely(avro) == loosely(name)
}

/// The place of a name among some of Avro's.
fn place_of<'a>(mut names: impl Iterator<Item = &'a str> + Clone, name: &str) -> Option<usize> {
    names.clone().position(|it| it == name).or_else(|| names.position(|it| is_spelling(it, name)))
}

struct Writer<'a> {
    schema: &'a AvroSchema,
    of: &'a Type,
    out: &'a mut Vec<u8>,
    expects: Expects,
}

#[derive(Clone, Copy, PartialEq)]
enum Expects {
    Anything,
    /// The body of a `Timestamp`.
    Micros,
    /// It refuses any other value.
    Struct,
}

impl<'a> Writer<'a> {
    /// Its type, or the first of its union's branches, that `fits`, with that branch's number.
    #[inline]
    fn find(&self, fits: impl Fn(&Type) -> bool) -> Option<(Option<usize>, &'a Type)> {
        let Kind::Union(branches) = &self.of.kind else {
            return fits(self.of).then_some((None, self.of));
        };
        let types = branches.iter().map(|id| &self.schema.types[*id]);
        types.enumerate().find(|(_, of)| fits(of)).map(|(at, of)| (Some(at), of))
    }

    /// Goes on with the type that the earliest of `tests` takes, and writes its branch's number.
    #[inline]
    fn select(
        &mut self,
        tests: &[&dyn Fn(&Type) -> bool],
        what: impl Display,
    ) -> Result<&'a Type, Flaw> {
        let found = tests.iter().find_map(|test| self.find(test));
        let (branch, of) = found.filter(|_| self.expects != Expects::Struct).ok_or_else(|| {
            Flaw::new(format_args!("the schema's `{}` does not take {what}", self.of.name))
        })?;
        branch.into_iter().for_each(|at| put_long(self.out, at as i64));
        self.of = of;
        Ok(of)
    }

    fn put_int(mut self, number: i128) -> Done {
        let of = self.select(
            &[
                &|of| matches!((&of.kind, of.logical), (Kind::Long, None)),
                &|of| matches!((&of.kind, of.logical), (Kind::Int, None)),
                &|of| matches!(of.kind, Kind::Long),
                &|of| matches!(of.kind, Kind::Int | Kind::Double),
                &|of| matches!(of.logical, Some(Logical::Decimal { .. })),
            ],
            "a whole number",
        )?;
        match (&of.kind, of.logical) {
            (_, Some(Logical::Time(_, unit))) if self.expects == Expects::Micros => {
                self.put_time(number * 1000, unit)
            }
            (Kind::Long, _) if let Ok(number) = i64::try_from(number) => self.put_long(number),
            (Kind::Int, _) if let Ok(number) = i32::try_from(number) => {
                self.put_long(number.into())
            }
            (Kind::Double, _) if number as f64 as i128 == number => {
                self.serialize_f64(number as f64)
            }
            (Kind::Bytes | Kind::Fixed(_), _) => self.serialize_str(&number.to_string()),
            _ => Err(Flaw::new(format_args!("{number} does not fit an Avro {}", of.name))),
        }
    }

    fn put_long(self, number: i64) -> Done {
        put_long(self.out, number);
        Ok(())
    }

    fn put_time(self, nanos: i128, unit: i128) -> Done {
        if nanos % unit != 0 {
            return Err(Flaw::new("the time is finer than its Avro type's unit: round it"));
        }
        Self { expects: Expects::Anything, ..self }.put_int(nanos / unit)
    }

    fn put_bytes(self, bytes: &[u8]) -> Done {
        match self.of.kind {
            Kind::Fixed(len) if len == bytes.len() => self.out.extend_from_slice(bytes),
            Kind::Fixed(len) => return Err(Flaw::new(format_args!("it does not fit {len} bytes"))),
            _ => put_bytes(self.out, bytes),
        }
        Ok(())
    }

    fn put_decimal(self, number: i128) -> Done {
        let needed = (136 - (number ^ (number >> 127)).leading_zeros() as usize) / 8;
        let len = if let Kind::Fixed(len) = self.of.kind { len.max(needed) } else { needed };
        let mut bytes = vec![(number >> 127) as u8; len.saturating_sub(16).min(1024)];
        bytes.extend_from_slice(&number.to_be_bytes()[16 - len.min(16)..]);
        self.put_bytes(&bytes)
    }

    fn put_text(mut self, text: &str, is_variant: bool) -> Done {
        let tests: [&dyn Fn(&Type) -> bool; 2] = [&|of| matches!(of.kind, Kind::String), &|of| {
            of.logical.is_some() || matches!(of.kind, Kind::Enum(_) | Kind::Bytes)
        }];
        let of = self.select(&tests, "text")?;
        match (&of.kind, of.logical) {
            (Kind::Enum(symbols), _) => {
                // `MB` is not the `Mb` of a schema that tells such names apart.
                let has_one_case = |it: &str| {
                    !(it.contains(char::is_lowercase) && it.contains(char::is_uppercase))
                };
                let is_alike = |it: &String| {
                    *it == legal(text) || is_variant && has_one_case(it) && is_spelling(it, text)
                };
                let exact = symbols.iter().position(|it| it == text);
                match exact.or_else(|| symbols.iter().position(is_alike)) {
                    Some(at) => self.put_long(at as i64),
                    None => Err(Flaw::new(format_args!("the enum `{}` has no {text:?}", of.name))),
                }
            }
            (_, Some(Logical::Decimal { digits, places })) => {
                self.put_decimal(unscaled(text, digits, places)?)
            }
            (Kind::Fixed(_), _) => {
                self.put_bytes(uuid::Uuid::try_parse(text).map_err(Flaw::new)?.as_bytes())
            }
            (_, Some(Logical::Time(clock, unit))) => {
                let time = match clock {
                    Clock::TimeOfDay => WrittenTime::parse(&format!("1970-01-01T{text}")),
                    _ => WrittenTime::parse(text),
                };
                let time = time.ok_or_else(|| Flaw::new(format_args!("{text:?} is no time")))?;
                self.put_time(time.nanos(), unit)
            }
            _ => self.put_bytes(text.as_bytes()),
        }
    }

    /// Goes on with the branch that has a variant's or a struct's name.
    fn variant(mut self, name: &str) -> Result<Self, Flaw> {
        let is_record = |of: &Type| matches!(of.kind, Kind::Record(_));
        let tests: [&dyn Fn(&Type) -> bool; 4] = [
            &|of| is_record(of) && of.name == name,
            &|of| is_record(of) && is_spelling(&of.name, name),
            &|of| of.name == name,
            &|of| is_spelling(&of.name, name),
        ];
        self.select(&tests, format_args!("`{name}`"))?;
        Ok(self)
    }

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

    fn serialize_f64(mut self, number: f64) -> Done {
        let is_narrow = f64::from(number as f32) == number || number.is_nan();
        let tests: [&dyn Fn(&Type) -> bool; 3] = [
            &|of| matches!(of.kind, Kind::Double),
            &|of| matches!(of.kind, Kind::Float) && is_narrow,
            &|of| matches!(of.logical, Some(Logical::Decimal { .. })),
        ];
        match self.select(&tests, "all the digits of this number")?.kind {
            Kind::Double => self.out.extend(number.to_le_bytes()),
            Kind::Float => self.out.extend((number as f32).to_le_bytes()),
            _ => return Err(Flaw::new(FLOAT_FOR_DECIMAL)),
        }
        Ok(())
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
