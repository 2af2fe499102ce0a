//! The decoder, and the readers of the records that it reads in their [derived](super::derived) form.

use std::any::TypeId;
use std::marker::PhantomData;

use bumpalo::Bump;
use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, Visitor};
use smallvec::SmallVec;

use super::failure::{Done, Failure};
use super::registry::{Registry, register_all};
use super::tag::{self, MAX_DEPTH, is_picked};
use super::{canonical, field};
use crate::codec::bytes::{Cursor, damaged};
use crate::error::Error;
use crate::record::{Schema, exact_decimal, is_derived_visitor, schema_read_by};
use crate::time::{TIMESTAMP_NAME, Timestamp};

/// What the decoder knows of a record, whatever holds it.
#[derive(Clone, Copy)]
pub(super) struct RecordType {
    /// Stands for the type, after its tag.
    pub id: [u8; 4],
    /// Whether its `Serialize` writes the derived form too.
    pub serializes_as_derived: bool,
    /// Reads its derived form, and gives what its `Serialize` writes.
    pub convert: fn(&mut Decoder<'_>) -> Result<Vec<u8>, Failure>,
}

/// Reads the values of one type that holds a record.
struct RecordReader {
    record: RecordType,
    read: Read,
}

/// Takes a pointer to an `Option` of the type that it is registered under, and fills it.
type Read = Box<dyn Fn(*mut (), &mut Decoder<'_>) -> Done + Send + Sync>;

static READERS: Registry<RecordReader> = Registry::new();

/// Has `read` read each value of `H`, which is or holds `record`.
#[expect(unsafe_code, reason = "serde's values need not be `'static`, so `Any` cannot cast them")]
pub(super) fn register_reader<H: 'static>(
    record: RecordType,
    read: fn(&mut Decoder<'_>) -> Result<H, Failure>,
) {
    let read: Read = Box::new(move |slot, input| {
        let held = read(input)?;
        // SAFETY: only `Readable::read` calls this, with a live, exclusive reference to an
        // `Option` of a type that has the id of `H`. `H` borrows nothing, so it is that type.
        unsafe { *slot.cast::<Option<H>>() = Some(held) };
        Ok(())
    });
    READERS.insert(TypeId::of::<H>(), RecordReader { record, read });
}

/// The place for a value whose type has turned out to hold a record.
struct Readable<'a> {
    /// Points to an `Option` of that type.
    slot: *mut (),
    /// The reader of that type.
    reader: &'static RecordReader,
    borrows: PhantomData<&'a mut ()>,
}

impl<'a> Readable<'a> {
    #[inline(always)]
    fn into<T>(slot: &'a mut Option<T>) -> Option<Self> {
        let reader = READERS.get(typeid::of::<T>())?;
        Some(Self { slot: std::ptr::from_mut(slot).cast(), reader, borrows: PhantomData })
    }

    fn read(self, input: &mut Decoder<'_>) -> Done {
        (self.reader.read)(self.slot, input)
    }
}

/// How a record is read where the bytes do not say that it is in its derived form.
#[derive(Clone, Copy, PartialEq)]
enum Unmarked {
    /// It had no serde attributes when it was written, so the two forms were the same.
    Derived,
    /// Its `Serialize` wrote it. That is the derived form too, unless attributes change the output.
    Serialized,
    /// By its `Deserialize`, whatever that does.
    BySerde,
}

/// The fields of a struct that must all be there, even those for which serde has a default.
#[derive(Clone, Copy, Default)]
struct Required {
    names: &'static [&'static str],
    /// The depth of that struct's fields.
    depth: u32,
    /// A bit for each name, as far as there are bits.
    found: u128,
}

/// A whole plain value, or the start of one whose parts follow.
enum Start<'de> {
    Unit,
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    I128(i128),
    U128(u128),
    F32(f32),
    F64(f64),
    Bytes(&'de [u8]),
    Text(&'de str),
    /// The text of a value that is stored in another form.
    Spelled(String),
    None,
    Some,
    Seq,
    Map,
    Variant,
    /// With what [`Decoder::as_serde_wrote`] gives.
    Record(Option<Box<Decoder<'de>>>),
}

/// Reads one value.
pub(super) struct Decoder<'de> {
    input: Cursor<'de>,
    /// The names that have been read in full, in that order.
    names: SmallVec<[&'de str; 16]>,
    /// How many values are open around the next one.
    depth: u32,
    /// Whether a timestamp is being read by a type that wants its microseconds, and not its text.
    in_timestamp: bool,
    unmarked: Unmarked,
    /// Whether text gets its [canonical] spelling.
    pub(super) respells: bool,
    required: Required,
    /// The field that is being read, for errors.
    field: &'de str,
    /// Keeps the bytes that [`Decoder::as_serde_wrote`] makes, since a visitor may borrow from them.
    scratch: &'de Bump,
}

impl<'de> Decoder<'de> {
    /// A decoder of a value that was saved or sent, in this format or in format 1.
    #[inline]
    pub(super) fn stored(bytes: &'de [u8], scratch: &'de Bump) -> Self {
        register_all();
        let mut decoder = Self::by_serde(bytes, scratch);
        decoder.unmarked =
            if decoder.skip(tag::DERIVED) { Unmarked::Derived } else { Unmarked::Serialized };
        decoder
    }

    /// A decoder that leaves each record to its own `Deserialize`.
    #[inline]
    pub(super) fn by_serde(bytes: &'de [u8], scratch: &'de Bump) -> Self {
        Self {
            input: Cursor::new(bytes),
            names: SmallVec::new(),
            depth: 0,
            in_timestamp: false,
            unmarked: Unmarked::BySerde,
            respells: false,
            required: Required::default(),
            field: "",
            scratch,
        }
    }

    pub(super) fn rest(&self) -> &'de [u8] {
        self.input.rest()
    }

    #[cold]
    pub(super) fn located(&self, Failure(error): Failure) -> Error {
        match self.field {
            "" => error,
            field => error.context(format_args!("field `{field}`")),
        }
    }

    /// Reads a value whose type is still known, which is the chance to see that it is a record.
    #[inline(always)]
    pub(super) fn value<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Failure> {
        match self.record()? {
            Some(record) => Ok(record),
            None => seed.deserialize(self),
        }
    }

    /// The next value, if `T` is a record and the bytes are of its derived form.
    #[inline(always)]
    fn record<T>(&mut self) -> Result<Option<T>, Failure> {
        let mut slot = None;
        if let Some(record) = Readable::into(&mut slot) {
            self.read_record(record)?;
        }
        Ok(slot)
    }

    #[inline(never)]
    fn read_record(&mut self, record: Readable<'_>) -> Result<(), Failure> {
        if self.skip_record_tag()? {
            return record.read(self);
        }
        let may_fit = match self.unmarked {
            Unmarked::Derived => true,
            Unmarked::Serialized => record.reader.record.serializes_as_derived,
            Unmarked::BySerde => false,
        };
        let (input, names, depth, required) =
            (self.input.clone(), self.names.len(), self.depth, self.required);
        // A `Serialize` that was written by hand can have any shape. If the derived form does not
        // fit, go back and leave the slot empty, so that the caller tries the type's `Deserialize`.
        if may_fit && record.read(self).is_err() {
            self.names.truncate(names);
            (self.input, self.depth, self.required) = (input, depth, required);
        }
        Ok(())
    }

    fn skip_record_tag(&mut self) -> Result<bool, Failure> {
        Ok(self.skip(tag::RECORD) && self.input.array::<4>().map(|_| true)?)
    }

    /// For a record that is read by its own `Deserialize` after all, as it is inside a type that
    /// serde buffers: a decoder of what its `Serialize` writes. `None` if the program no longer has
    /// that record, whose fields then come next, under their own names.
    #[cold]
    fn as_serde_wrote(&mut self) -> Result<Option<Self>, Failure> {
        let id = self.input.array()?;
        let Some(reader) = READERS.values().find(|reader| reader.record.id == id) else {
            return Ok(None);
        };
        let bytes = (reader.record.convert)(self)?;
        Ok(Some(Self::by_serde(self.scratch.alloc_slice_copy(&bytes), self.scratch)))
    }

    /// Starts on the fields of a struct, and gives what was required of the struct around it.
    #[inline]
    fn require(&mut self, names: &'static [&'static str]) -> Required {
        std::mem::replace(&mut self.required, Required { names, depth: self.depth + 1, found: 0 })
    }

    #[inline]
    fn check_required(&mut self, outer: Required) -> Result<(), Failure> {
        let Required { names, found, .. } = std::mem::replace(&mut self.required, outer);
        let first_missing =
            names.get(found.trailing_ones() as usize).filter(|_| found != u128::MAX);
        first_missing.map_or(Ok(()), |name| Err(self.lacking(name)))
    }

    #[cold]
    fn lacking(&mut self, name: &str) -> Failure {
        self.field = "";
        de::Error::custom(format_args!("missing field `{name}`"))
    }

    /// Reads the tag that starts a sequence, whose items then come from [`de::SeqAccess`].
    pub(super) fn enter_sequence(&mut self) -> Result<(), Failure> {
        match self.skip(tag::SEQ) {
            true => Ok(()),
            false => Err(damaged("a part of a list is no list").into()),
        }
    }

    pub(super) fn is_at_end(&self) -> bool {
        self.next_is(tag::END)
    }

    #[inline]
    fn next_is(&self, tag: u8) -> bool {
        self.input.rest().first() == Some(&tag)
    }

    /// Reads the next tag if it is this one.
    #[inline(always)]
    fn skip(&mut self, tag: u8) -> bool {
        self.next_is(tag) && self.input.byte().is_ok()
    }

    /// Gives text to a visitor, in the spelling that its type needs.
    #[inline(always)]
    fn visit_text<V: Visitor<'de>>(&self, text: &'de str, visitor: V) -> Result<V::Value, Failure> {
        if !self.respells && self.unmarked != Unmarked::BySerde {
            return visitor.visit_borrowed_str(text);
        }
        match self.respelled(text, canonical::respelled::<V::Value>(), schema_read_by::<V>()) {
            Ok(Some(text)) => visitor.visit_str(&text),
            Ok(None) => visitor.visit_borrowed_str(text),
            Err(failure) => Err(failure),
        }
    }

    /// The text that a type needs, unless that is `text` itself.
    fn respelled(
        &self,
        text: &str,
        respell: Option<fn(&str) -> Option<String>>,
        schema: Option<&Schema>,
    ) -> Result<Option<String>, Failure> {
        if let Some(respell) = respell.filter(|_| self.respells) {
            Ok(respell(text))
        } else if schema == Some(&Schema::Decimal) && self.unmarked == Unmarked::BySerde {
            // A `Row` may hold more digits than a decimal does.
            Ok(Some(exact_decimal(text).map_err(<Failure as de::Error>::custom)?))
        } else {
            Ok(None)
        }
    }

    #[inline(never)]
    fn other<V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value, Failure> {
        self.deserialize_any(visitor)
    }

    #[inline]
    fn text(&mut self, tag: u8) -> Result<&'de str, Failure> {
        match tag {
            tag::STR => Ok(self.input.str()?),
            tag::NAME => {
                let name = self.input.str()?;
                self.names.push(name);
                Ok(name)
            }
            tag::SEEN_NAME => {
                let name = self.names.get(self.input.varint()? as usize);
                Ok(name.ok_or_else(|| damaged("an unknown name"))?)
            }
            _ => Err(de::Error::custom("the stored value is not of this type")),
        }
    }

    #[inline]
    fn descend(&mut self) -> Result<(), Failure> {
        if self.depth >= MAX_DEPTH {
            return Err(damaged("it is nested too deeply").into());
        }
        self.depth += 1;
        Ok(())
    }

    #[inline]
    fn expect_end(&mut self) -> Result<(), Failure> {
        match self.input.byte()? {
            tag::END => Ok(()),
            _ => Err(de::Error::custom("the stored value has more parts than this type")),
        }
    }

    /// Ends a value that `descend` began. With `has_end`, a tag closes it.
    #[inline]
    fn ascend(&mut self, has_end: bool) -> Result<(), Failure> {
        self.depth -= 1;
        if has_end { self.expect_end() } else { Ok(()) }
    }

    /// Gives a value whose parts have been read.
    #[inline]
    fn after<T>(&mut self, value: Result<T, Failure>, has_end: bool) -> Result<T, Failure> {
        if value.is_ok() {
            self.ascend(has_end)?;
        }
        value
    }

    /// Reads the start of any value. Keeping this apart from the visitor has it compiled once, and
    /// not for each type of every query.
    fn start(&mut self, schema: fn() -> Option<&'static Schema>) -> Result<Start<'de>, Failure> {
        Ok(match self.input.byte()? {
            tag::UNIT => Start::Unit,
            tag::FALSE => Start::Bool(false),
            tag::TRUE => Start::Bool(true),
            tag::SIGNED => Start::Signed(self.input.signed()?),
            tag::UNSIGNED => Start::Unsigned(self.input.varint()?),
            // A decimal takes no integer of this width.
            tag::I128 if schema() == Some(&Schema::Decimal) => self.spelled(i128::from_le_bytes)?,
            tag::I128 => Start::I128(i128::from_le_bytes(self.input.array()?)),
            tag::U128 => Start::U128(u128::from_le_bytes(self.input.array()?)),
            tag::F32 => Start::F32(f32::from_le_bytes(self.input.array()?)),
            tag::F64 => Start::F64(f64::from_le_bytes(self.input.array()?)),
            tag::BYTES => Start::Bytes(self.input.bytes()?),
            tag::NONE => Start::None,
            tag::SOME => self.descend().map(|()| Start::Some)?,
            tag::SEQ => self.descend().map(|()| Start::Seq)?,
            tag::MAP | tag::PICKED => self.descend().map(|()| Start::Map)?,
            tag::VARIANT => self.descend().map(|()| Start::Variant)?,
            tag::RECORD => Start::Record(self.as_serde_wrote()?.map(Box::new)),
            tag::TIMESTAMP if std::mem::take(&mut self.in_timestamp) => {
                Start::Signed(i64::from_le_bytes(self.input.array()?))
            }
            tag::TIMESTAMP => {
                self.spelled(|bytes| Timestamp::from_micros(i64::from_le_bytes(bytes)))?
            }
            tag => Start::Text(self.text(tag)?),
        })
    }

    fn spelled<const N: usize, T: ToString>(
        &mut self,
        read: fn([u8; N]) -> T,
    ) -> Result<Start<'de>, Failure> {
        Ok(Start::Spelled(read(self.input.array()?).to_string()))
    }

    #[inline(always)]
    fn item<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Failure> {
        if self.next_is(tag::END) { Ok(None) } else { self.value(seed).map(Some) }
    }
}

/// Methods that do just what `deserialize_any` does, with the likely tag inlined in their caller.
macro_rules! expecting {
    ($($tag:ident: $($method:ident $parameters:tt),+ => |$this:ident, $visitor:ident| $read:expr;)*) => {
        $($(expecting!($tag, $method $parameters, $this, $visitor, $read);)+)*
    };
    ($tag:ident, $method:ident($($hint:ty),*), $this:ident, $visitor:ident, $read:expr) => {
        #[inline]
        fn $method<V: Visitor<'de>>(self, $(_: $hint,)* $visitor: V) -> Result<V::Value, Failure> {
            let $this = self;
            if $this.skip(tag::$tag) { $read } else { $this.other($visitor) }
        }
    };
}

impl<'de> Deserializer<'de> for &mut Decoder<'de> {
    type Error = Failure;

    fn is_human_readable(&self) -> bool {
        !self.in_timestamp
    }

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        let (value, has_end) = match self.start(schema_read_by::<V>)? {
            Start::Unit => return visitor.visit_unit(),
            Start::Bool(value) => return visitor.visit_bool(value),
            Start::Signed(value) => return visitor.visit_i64(value),
            Start::Unsigned(value) => return visitor.visit_u64(value),
            Start::I128(value) => return visitor.visit_i128(value),
            Start::U128(value) => return visitor.visit_u128(value),
            Start::F32(value) => return visitor.visit_f32(value),
            Start::F64(value) => return visitor.visit_f64(value),
            Start::Bytes(bytes) => return visitor.visit_borrowed_bytes(bytes),
            Start::Text(text) => return self.visit_text(text, visitor),
            Start::Spelled(text) => return visitor.visit_str(&text),
            Start::None => return visitor.visit_none(),
            Start::Record(Some(mut converted)) => return converted.other(visitor),
            Start::Record(None) => return self.other(visitor),
            Start::Some => (visitor.visit_some(&mut *self), false),
            Start::Seq => (visitor.visit_seq(&mut *self), true),
            Start::Map => (visitor.visit_map(&mut *self), true),
            Start::Variant => {
                (visitor.visit_map(Variant { decoder: self, name_is_read: false }), false)
            }
        };
        self.after(value, has_end)
    }

    /// A field that has become optional reads its old values as `Some`.
    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        if self.skip(tag::NONE) {
            return visitor.visit_none();
        }
        self.skip(tag::SOME);
        self.descend()?;
        let value = match self.record()? {
            Some(some) => Ok(some),
            None => visitor.visit_some(&mut *self),
        };
        self.after(value, false)
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Failure> {
        self.in_timestamp = name == TIMESTAMP_NAME && self.next_is(tag::TIMESTAMP);
        // Only as an item of a sequence is the content read with its type in sight.
        if name == field::NAME || self.next_is(tag::RECORD) && is_derived_visitor::<V>() {
            return visitor.visit_seq(self);
        }
        visitor.visit_newtype_struct(self)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Failure> {
        // Fields are picked by their Rust names, which are those of the derived form.
        if is_picked(name) {
            self.skip_record_tag()?;
        }
        let was_picked = self.skip(tag::PICKED);
        if !was_picked && !self.skip(tag::MAP) {
            return self.other(visitor);
        }
        // A field that was not picked had a value all the same, so no default can stand for it.
        let outer = self.require(if was_picked || is_picked(name) { fields } else { &[] });
        self.descend()?;
        let value = visitor.visit_map(&mut *self);
        if value.is_ok() {
            self.ascend(true)?;
            self.check_required(outer)?;
        }
        value
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        while self.skip_record_tag()? {}
        self.other(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Failure> {
        match self.input.byte()? {
            tag::RECORD => {
                let mut converted = self.as_serde_wrote()?;
                converted.as_mut().unwrap_or(self).deserialize_enum(name, variants, visitor)
            }
            tag::VARIANT => {
                self.descend()?;
                let variant = Variant { decoder: self, name_is_read: false };
                let value = visitor.visit_enum(MapAccessDeserializer::new(variant));
                self.after(value, false)
            }
            // A `Row` holds a variant with a body as a map of one entry.
            tag::MAP => {
                self.descend()?;
                let value = visitor.visit_enum(MapAccessDeserializer::new(&mut *self));
                self.after(value, true)
            }
            tag => visitor.visit_enum(BorrowedStrDeserializer::new(self.text(tag)?)),
        }
    }

    #[inline]
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        let name = match self.input.rest() {
            [tag::SEEN_NAME, index @ ..0x80, rest @ ..]
                if usize::from(*index) < self.names.len() =>
            {
                self.input = Cursor::new(rest);
                self.names[usize::from(*index)]
            }
            [tag @ (tag::NAME | tag::SEEN_NAME), rest @ ..] => {
                self.input = Cursor::new(rest);
                self.text(*tag)?
            }
            _ => return self.other(visitor),
        };
        self.field = name;
        let Required { names, depth, found } = &mut self.required;
        if !names.is_empty() && *depth == self.depth {
            let at = names.iter().position(|required| *required == name);
            *found |= at.map_or(0, |at| 1_u128.unbounded_shl(at as u32));
        }
        visitor.visit_borrowed_str(name)
    }

    expecting! {
        SIGNED: deserialize_i32(), deserialize_i64() => |this, v| v.visit_i64(this.input.signed()?);
        UNSIGNED: deserialize_u32(), deserialize_u64() => |this, v| v.visit_u64(this.input.varint()?);
        STR: deserialize_str(), deserialize_string()
            => |this, v| { let text = this.input.str()?; this.visit_text(text, v) };
        SEQ: deserialize_seq(), deserialize_tuple(usize), deserialize_tuple_struct(&'static str, usize)
            => |this, v| { this.descend()?; let items = v.visit_seq(&mut *this); this.after(items, true) };
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i128 u8 u16 u128 f32 f64 char bytes byte_buf unit unit_struct map
    }
}

impl<'de> de::SeqAccess<'de> for Decoder<'de> {
    type Error = Failure;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Failure> {
        self.item(seed)
    }
}

impl<'de> de::MapAccess<'de> for Decoder<'de> {
    type Error = Failure;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Failure> {
        self.field = "";
        self.item(seed)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Failure> {
        self.value(seed)
    }
}

/// A variant with a body, as a map of one entry.
struct Variant<'d, 'de> {
    decoder: &'d mut Decoder<'de>,
    name_is_read: bool,
}

impl<'de> de::MapAccess<'de> for Variant<'_, 'de> {
    type Error = Failure;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Failure> {
        if std::mem::replace(&mut self.name_is_read, true) {
            Ok(None)
        } else {
            self.decoder.item(seed)
        }
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Failure> {
        self.decoder.value(seed)
    }
}
