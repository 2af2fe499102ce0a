//! Adds a value to its column, and refuses one that is not of the column's type.

use arrow_buffer::ArrowNativeType;
use arrow_schema::DataType;
use penstock_core::time::TIMESTAMP_NAME;
use serde::ser::{self, Serialize, Serializer};

use super::builder::Builder;
use super::text;
use crate::format::flaw::Flaw;
use crate::format::json;
use crate::format::stored::{FLOAT_FOR_DECIMAL, unscaled};

type Done = Result<(), Flaw>;

impl Builder {
    #[inline]
    fn push(&mut self, value: impl ArrowNativeType) -> Done {
        self.values.push(value);
        self.valid.append_non_null();
        Ok(())
    }

    #[inline]
    fn push_as<N: ArrowNativeType + TryFrom<i128>>(&mut self, n: i128) -> Done {
        self.push(N::try_from(n).map_err(|_| self.refuse(n))?)
    }

    fn push_int(&mut self, n: i128) -> Done {
        match self.field.data_type() {
            DataType::Int8 => self.push_as::<i8>(n),
            DataType::Int16 => self.push_as::<i16>(n),
            DataType::Int32 => self.push_as::<i32>(n),
            DataType::Int64 => self.push_as::<i64>(n),
            DataType::UInt8 => self.push_as::<u8>(n),
            DataType::UInt16 => self.push_as::<u16>(n),
            DataType::UInt32 => self.push_as::<u32>(n),
            DataType::UInt64 => self.push_as::<u64>(n),
            DataType::Binary if self.in_bytes => {
                self.values.push(u8::try_from(n).map_err(|_| self.refuse(n))?);
                Ok(())
            }
            DataType::Decimal128(digits, 0) if n.unsigned_abs() < 10_u128.pow((*digits).into()) => {
                self.push(n)
            }
            DataType::Decimal128(_, 1..) => self.serialize_str(&n.to_string()),
            DataType::Timestamp(..) if self.in_timestamp => self.push_as::<i64>(n),
            _ => Err(self.refuse(n)),
        }
    }

    /// Adds a value of any type.
    #[inline]
    fn add<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        if !self.is_json {
            return value.serialize(self);
        }
        match json::to_string(value).map_err(Flaw::new)? {
            json if json == "null" => self.push_null(),
            json => self.push_bytes(json.as_bytes()),
        }
    }

    fn push_bytes(&mut self, bytes: &[u8]) -> Done {
        self.push_end(self.values.len() + bytes.len())?;
        self.values.extend_from_slice(bytes);
        Ok(())
    }

    /// Adds a text or a list that ends at `end`. Arrow counts that in 32 bits.
    fn push_end(&mut self, end: usize) -> Done {
        let why = "one batch cannot hold more than 2 GiB of text, or as many items of lists";
        self.offsets.push(end.try_into().map_err(|_| Flaw::new(why))?);
        self.valid.append_non_null();
        Ok(())
    }

    /// Sets all but one field of an enum's struct to null, and gives that one.
    fn variant(&mut self, name: &str) -> Result<&mut Self, Flaw> {
        let at = self.children.iter().position(|child| child.field.name() == name);
        let at = at.filter(|_| self.is_struct());
        let at = at.ok_or_else(|| Flaw::new(format_args!("it has no variant `{name}`")))?;
        self.valid.append_non_null();
        let mut others = self.children.iter_mut().filter(|child| child.field.name() != name);
        others.try_for_each(Self::push_null)?;
        Ok(&mut self.children[at])
    }

    #[inline]
    fn open(&mut self) -> Result<Nested<'_>, Flaw> {
        self.in_bytes = !self.in_bytes && *self.field.data_type() == DataType::Binary;
        match self.children.is_empty() && !self.in_bytes {
            true => Err(self.refuse("a nested value")),
            false => Ok(Nested { of: self, next: 0 }),
        }
    }

    /// Fills a field that serde has skipped, where there is no doubt of its value.
    fn fill(&mut self) -> Done {
        if self.field.is_nullable() {
            self.push_null()
        } else if self.is_list() || *self.field.data_type() == DataType::Binary {
            self.open()?.close()
        } else {
            let why = "serde left it out: make it an `Option`, or take away its `skip_serializing`";
            Err(Flaw::new(why))
        }
    }
}

/// A list, a map or a struct whose parts are being written.
pub(super) struct Nested<'a> {
    of: &'a mut Builder,
    /// The field of a struct that is expected next.
    next: usize,
}

impl Nested<'_> {
    /// Makes the field `name` the next.
    fn seek(&mut self, name: &str) -> Done {
        let is_it = |child: &Builder| child.field.name() == name;
        if !self.of.is_struct() {
            return Err(self.of.refuse("a struct"));
        } else if !self.of.children.get(self.next).is_some_and(is_it) {
            let why = "the schema does not have it: rows whose fields vary need JSON";
            let at = self.of.children.iter().position(is_it);
            self.next = at.ok_or_else(|| Flaw::new(why).within(name))?;
        }
        Ok(())
    }

    /// Writes an item of a list, or the next field of a struct.
    fn put<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        if self.of.is_list() {
            return self.of.children[0].add(value);
        } else if self.of.in_bytes {
            return value.serialize(&mut *self.of);
        }
        // A field that is longer than its struct has its value of this row already.
        let len = self.of.len();
        let child = self.of.children.get_mut(self.next).filter(|child| child.len() == len);
        let child = child.ok_or_else(|| Flaw::new("it has more fields than its schema"))?;
        self.next += 1;
        child.add(value).map_err(|flaw| flaw.within(child.field.name()))
    }

    fn close(self) -> Done {
        if self.of.is_list() {
            return self.of.push_end(self.of.children[0].len());
        } else if std::mem::take(&mut self.of.in_bytes) {
            return self.of.push_end(self.of.values.len());
        }
        let len = self.of.len();
        for child in self.of.children.iter_mut().filter(|child| child.len() == len) {
            child.fill().map_err(|flaw| flaw.within(child.field.name()))?;
        }
        self.of.valid.append_non_null();
        Ok(())
    }

    /// The structs of a key and a value, if this is a map. Serde also writes a struct with
    /// flattened fields as a map.
    fn entries(&mut self) -> Option<&mut Builder> {
        let is_map = matches!(self.of.field.data_type(), DataType::Map(..));
        self.of.children.first_mut().filter(|_| is_map)
    }
}

macro_rules! integers {
    ($($method:ident($type:ty))*) => {$(
        fn $method(self, n: $type) -> Done {
            self.push_int(n.into())
        }
    )*};
}

/// The methods that start a nested value, and then those that start one in a variant.
macro_rules! opens {
    ($($method:ident($($type:ty),*))*; $($of_variant:ident)*) => {
        $(fn $method(self, $(_: $type),*) -> Result<Nested<'a>, Flaw> {
            self.open()
        })*
        $(fn $of_variant(self, _: &str, _: u32, name: &str, _: usize) -> Result<Nested<'a>, Flaw> {
            self.variant(name)?.open()
        })*
    };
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
        !self.in_timestamp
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
        match self.field.data_type() {
            DataType::Boolean => self.push(u8::from(value)),
            _ => Err(self.refuse(value)),
        }
    }

    fn serialize_f32(self, x: f32) -> Done {
        self.serialize_f64(x.into())
    }

    fn serialize_f64(self, x: f64) -> Done {
        match self.field.data_type() {
            DataType::Float32 => self.push(x as f32),
            DataType::Float64 => self.push(x),
            DataType::Decimal128(..) => Err(Flaw::new(FLOAT_FOR_DECIMAL)),
            _ => Err(self.refuse(x)),
        }
    }

    fn serialize_char(self, letter: char) -> Done {
        self.serialize_str(letter.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, text: &str) -> Done {
        match self.field.data_type() {
            DataType::Utf8 => self.push_bytes(text.as_bytes()),
            DataType::Decimal128(digits, places) => {
                self.push(unscaled(text, (*digits).into(), (*places).into())?)
            }
            DataType::Timestamp(..) => self.push(text::micros(text)?),
            DataType::Date32 => self.push(text::days(text)?),
            DataType::FixedSizeBinary(16) => {
                self.values
                    .extend_from_slice(uuid::Uuid::try_parse(text).map_err(Flaw::new)?.as_bytes());
                self.valid.append_non_null();
                Ok(())
            }
            _ => Err(self.refuse("text")),
        }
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
        match self.is_struct() {
            true => self.variant(variant)?.serialize_bool(true),
            false => self.serialize_str(variant),
        }
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &str, value: &T) -> Done {
        self.in_timestamp =
            name == TIMESTAMP_NAME && matches!(self.field.data_type(), DataType::Timestamp(..));
        value.serialize(&mut *self)?;
        self.in_timestamp = false;
        Ok(())
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Done {
        let field = self.variant(variant)?;
        field.add(value).map_err(|flaw| flaw.within(variant))?;
        if field.valid.is_valid(field.len() - 1) {
            return Ok(());
        }
        let why = "a variant that holds nothing but a missing value could not be read back: give it a named field";
        Err(Flaw::new(why).within(variant))
    }

    opens! {
        serialize_seq(Option<usize>) serialize_tuple(usize) serialize_map(Option<usize>)
        serialize_tuple_struct(&'static str, usize) serialize_struct(&'static str, usize);
        serialize_tuple_variant serialize_struct_variant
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

impl ser::SerializeMap for Nested<'_> {
    type Ok = ();
    type Error = Flaw;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Done {
        if let Some(entries) = self.entries() {
            entries.valid.append_non_null();
            return key.serialize(&mut entries.children[0]);
        }
        match serde_json::to_value(key) {
            Ok(serde_json::Value::String(name)) => self.seek(&name),
            _ => Err(self.of.refuse("a map")),
        }
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        match self.entries() {
            Some(entries) => entries.children[1].add(value),
            None => self.put(value),
        }
    }

    fn end(self) -> Done {
        self.close()
    }
}
