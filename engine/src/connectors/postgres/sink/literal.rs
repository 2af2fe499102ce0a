//! Writes one value in the text form of its column's type.

use std::fmt::Write;

use penstock_core::record::Digits;
use penstock_core::time::{Timestamp, WrittenTime};
use serde::Serialize;
use serde::ser::{self, Error as _, Impossible};

use crate::connectors::postgres::time;
use crate::connectors::postgres::types::Kind;
use crate::format::json;
use crate::format::serializers::{Failure, refuse};

/// Appends the value's text, and says whether it has one: NULL has none.
pub(super) fn write<T: Serialize + ?Sized>(
    value: &T,
    kind: &Kind,
    out: &mut String,
) -> Result<bool, Failure> {
    if *kind != Kind::Json {
        return value.serialize(Literal { kind, out });
    }
    let json = json::to_string(value)?;
    let present = json != "null";
    out.extend(present.then_some(json));
    Ok(present)
}

struct Literal<'a> {
    kind: &'a Kind,
    out: &'a mut String,
}

impl Literal<'_> {
    fn put(self, text: &str) -> Result<bool, Failure> {
        self.out.push_str(text);
        Ok(true)
    }

    /// The server would round a number that has more `places` than its column.
    fn decimal(self, text: &str, places: i32) -> Result<bool, Failure> {
        match Digits::parse(text) {
            Some(number) if !number.fits_places(places) => Err(Failure::custom(format_args!(
                "{text} has more than the {places} decimal places of its column: round it, as with `round_dp`"
            ))),
            // An integer column takes no point.
            Some(number) if let Some(whole) = number.scaled(0).filter(|_| places == 0) => {
                self.put(&whole.to_string())
            }
            _ => self.put(text),
        }
    }

    /// The server reads what a `Timestamp` displays as, except before the year 1 or after 9999.
    fn timestamp(self, text: &str) -> Result<bool, Failure> {
        let places =
            text.split_once('.').map(|(_, rest)| rest.bytes().take_while(u8::is_ascii_digit));
        if places.is_some_and(|places| places.count() > 6)
            && let Some(time) = WrittenTime::parse(text)
        {
            time.whole_micros().map_err(Failure::custom)?;
        }
        let far = text.starts_with('-') || text.starts_with("0000") || text.ends_with("us");
        match far.then(|| text.parse::<Timestamp>()) {
            Some(Ok(far)) => self.put(&time::format(far)),
            _ => self.put(text),
        }
    }
}

macro_rules! integers {
    ($($method:ident($type:ty);)*) => {$(
        fn $method(self, value: $type) -> Result<bool, Failure> {
            self.put(itoa::Buffer::new().format(value))
        }
    )*};
}

macro_rules! floats {
    ($($method:ident($type:ty);)*) => {$(
        fn $method(self, value: $type) -> Result<bool, Failure> {
            if let Some(word) = json::not_finite(value.into()) {
                return self.put(word);
            }
            write!(self.out, "{value:?}").map(|()| true).map_err(Failure::custom)
        }
    )*};
}

const NESTED: &str = "a nested value needs a column of json or jsonb";

impl<'a> ser::Serializer for Literal<'a> {
    type Ok = bool;
    type Error = Failure;
    type SerializeSeq = Items<'a>;
    type SerializeTuple = Impossible<bool, Failure>;
    type SerializeTupleStruct = Self::SerializeTuple;
    type SerializeTupleVariant = Self::SerializeTuple;
    type SerializeMap = Self::SerializeTuple;
    type SerializeStruct = Self::SerializeTuple;
    type SerializeStructVariant = Self::SerializeTuple;

    integers! {
        serialize_i8(i8); serialize_i16(i16); serialize_i32(i32); serialize_i64(i64); serialize_i128(i128);
        serialize_u8(u8); serialize_u16(u16); serialize_u32(u32); serialize_u64(u64); serialize_u128(u128);
    }

    floats! {
        serialize_f32(f32); serialize_f64(f64);
    }

    refuse! {
        Failure::custom(NESTED);
        serialize_tuple(usize) -> Self::SerializeTuple;
        serialize_map(Option<usize>) -> Self::SerializeTuple;
        serialize_struct(&'static str, usize) -> Self::SerializeTuple;
        serialize_tuple_struct(&'static str, usize) -> Self::SerializeTuple;
        serialize_newtype_variant<T>(&'static str, u32, &'static str, &T) -> bool;
        serialize_tuple_variant(&'static str, u32, &'static str, usize) -> Self::SerializeTuple;
        serialize_struct_variant(&'static str, u32, &'static str, usize) -> Self::SerializeTuple;
    }

    fn serialize_bool(self, value: bool) -> Result<bool, Failure> {
        self.put(if value { "true" } else { "false" })
    }

    fn serialize_char(self, value: char) -> Result<bool, Failure> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, text: &str) -> Result<bool, Failure> {
        match self.kind {
            _ if text.contains('\0') => {
                Err(Failure::custom("Postgres cannot store a NUL character"))
            }
            Kind::Timestamp | Kind::LocalTimestamp => self.timestamp(text),
            Kind::Numeric(Some(places)) => self.decimal(text, *places),
            _ => self.put(text),
        }
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<bool, Failure> {
        self.collect_seq(bytes)
    }

    fn serialize_none(self) -> Result<bool, Failure> {
        Ok(false)
    }

    fn serialize_unit(self) -> Result<bool, Failure> {
        Ok(false)
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result<bool, Failure> {
        Ok(false)
    }

    fn serialize_unit_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
    ) -> Result<bool, Failure> {
        self.serialize_str(variant)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<bool, Failure> {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> Result<bool, Failure> {
        value.serialize(self)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Items<'a>, Failure> {
        let (kind, opening) = match self.kind {
            Kind::Array(item) => (Some(&**item), "{"),
            Kind::Bytes => (None, "\\x"),
            _ => return Err(Failure::custom(NESTED)),
        };
        self.out.push_str(opening);
        Ok(Items { kind, out: self.out, item: String::new(), separator: "" })
    }
}

struct Items<'a> {
    /// The kind of an array's items, or `None` for the bytes of a `bytea`.
    kind: Option<&'a Kind>,
    out: &'a mut String,
    item: String,
    separator: &'static str,
}

impl ser::SerializeSeq for Items<'_> {
    type Ok = bool;
    type Error = Failure;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Failure> {
        self.item.clear();
        let present = write(value, self.kind.unwrap_or(&Kind::Integer), &mut self.item)?;
        if self.kind.is_none() {
            let byte: u8 =
                self.item.parse().map_err(|_| Failure::custom("bytea takes only bytes"))?;
            return write!(self.out, "{byte:02x}").map_err(Failure::custom);
        }
        self.out.push_str(std::mem::replace(&mut self.separator, ","));
        if !present {
            self.out.push_str("NULL");
            return Ok(());
        }
        self.out.push('"');
        for c in self.item.chars() {
            self.out.extend(matches!(c, '"' | '\\').then_some('\\'));
            self.out.push(c);
        }
        self.out.push('"');
        Ok(())
    }

    fn end(self) -> Result<bool, Failure> {
        self.out.extend(self.kind.map(|_| '}'));
        Ok(true)
    }
}
