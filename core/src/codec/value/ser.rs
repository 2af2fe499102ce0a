//! The encoder, and the writers of the records that it writes in their [derived](super::derived)
//! form.

use std::any::{TypeId, type_name};
use std::marker::PhantomData;

use serde::ser::{self, Error as _, Serialize};
use smallvec::SmallVec;

use super::canonical;
use super::failure::{Done, Failure};
use super::registry::Registry;
use super::tag::{self, MAX_DEPTH, is_picked};
use crate::codec::{put_bytes, put_signed, put_varint};
use crate::time::TIMESTAMP_NAME;

/// Writes the values of one type that holds a record.
struct RecordWriter {
    /// Stands for the record's type, after its tag.
    id: [u8; 4],
    write: Write,
}

/// Takes a pointer to a value of the type that it is registered under.
type Write = Box<dyn Fn(*const (), &mut Encoder<'_>) -> Done + Send + Sync>;

static WRITERS: Registry<RecordWriter> = Registry::new();

/// Has `write` write each value of `H`, which is or holds the record that `id` stands for.
#[expect(unsafe_code, reason = "serde's values need not be `'static`, so `Any` cannot cast them")]
pub(super) fn register_writer<H: 'static>(id: [u8; 4], write: fn(&H, &mut Encoder<'_>) -> Done) {
    // SAFETY: only `Writable::write` calls this, with a live reference to a value whose type
    // has the id of `H`. That type can differ from `H` in lifetimes alone. A record has none,
    // and a reference to one is only borrowed again for the length of this call.
    let write: Write = Box::new(move |held, out| write(unsafe { &*held.cast() }, out));
    WRITERS.insert(TypeId::of::<H>(), RecordWriter { id, write });
}

pub(super) fn has_writer<H: 'static>() -> bool {
    WRITERS.get(TypeId::of::<H>()).is_some()
}

/// A value that has turned out to hold a record.
struct Writable<'a> {
    /// Points to the value.
    held: *const (),
    /// The writer of its type.
    writer: &'static RecordWriter,
    borrows: PhantomData<&'a ()>,
}

impl<'a> Writable<'a> {
    #[inline(always)]
    fn of<T: ?Sized>(value: &'a T) -> Option<Self> {
        let writer = WRITERS.get(typeid::of::<T>())?;
        Some(Self { held: std::ptr::from_ref(value).cast(), writer, borrows: PhantomData })
    }

    fn write(self, out: &mut Encoder<'_>) -> Done {
        out.tagged(tag::RECORD, &self.writer.id)?;
        (self.writer.write)(self.held, out)
    }
}

/// How an encoder writes records.
#[derive(Clone, Copy)]
pub(super) enum Form {
    /// In their derived form.
    Derived,
    /// By their own `Serialize`.
    BySerde,
    /// The same, with maps and sets in order. Names are always in full, so that parts can be moved.
    Key,
    /// The derived form, with hash maps and hash sets in order, so that a row has one spelling.
    Identity,
}

/// Writes one value.
pub(super) struct Encoder<'a> {
    out: &'a mut Vec<u8>,
    /// The names that have been written in full, in that order.
    names: SmallVec<[&'static str; 16]>,
    /// The place of the name after the last one, which is likely to come next.
    next_name: u8,
    /// How many values are open around the next one.
    depth: u32,
    /// Whether the next integer is the microseconds of a timestamp.
    in_timestamp: bool,
    form: Form,
    /// In a key, where each entry starts, for each map that is open.
    entries: Vec<Vec<usize>>,
    /// In a key, whether any text may have another spelling that is equal.
    pub(super) may_be_respelled: bool,
}

impl<'a> Encoder<'a> {
    #[inline]
    pub(super) fn new(out: &'a mut Vec<u8>, form: Form) -> Self {
        Self {
            out,
            names: SmallVec::new(),
            next_name: 0,
            depth: 0,
            in_timestamp: false,
            form,
            entries: Vec::new(),
            may_be_respelled: false,
        }
    }

    #[inline]
    fn is_key(&self) -> bool {
        matches!(self.form, Form::Key)
    }

    #[inline]
    fn is_derived(&self) -> bool {
        matches!(self.form, Form::Derived | Form::Identity)
    }

    /// Whether parts of the value may be moved, and so cannot refer to the names before them.
    #[inline]
    fn sorts_parts(&self) -> bool {
        matches!(self.form, Form::Key | Form::Identity)
    }

    /// Whether the items of the collection `I` are to be put in order.
    #[inline]
    fn must_sort<I>(&self) -> bool {
        let is = |end| type_name::<I>().split('<').next().is_some_and(|name| name.ends_with(end));
        self.sorts_parts()
            && (is("::HashSet") || is("::HashMap") || self.is_key() && is("::IndexSet"))
    }

    /// Writes a value whose type is still known, which is the chance to see that it is a record.
    #[inline]
    pub(super) fn value<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        match Writable::of(value) {
            Some(record) if self.is_derived() => self.record(record),
            _ => value.serialize(self),
        }
    }

    #[inline(never)]
    fn record(&mut self, record: Writable<'_>) -> Done {
        record.write(self)
    }

    #[inline]
    fn tagged(&mut self, tag: u8, body: &[u8]) -> Done {
        self.out.push(tag);
        self.out.extend_from_slice(body);
        Ok(())
    }

    /// A field's name is nearly always the very same constant, and in the same place as before.
    #[inline(always)]
    fn name(&mut self, name: &'static str) {
        let guess = if usize::from(self.next_name) < self.names.len() { self.next_name } else { 0 };
        let seen = self.names.get(usize::from(guess));
        if guess < 0x80 && seen.is_some_and(|seen| std::ptr::eq(*seen, name)) {
            self.next_name = guess + 1;
            self.out.extend_from_slice(&[tag::SEEN_NAME, guess]);
        } else {
            self.other_name(name);
        }
    }

    fn other_name(&mut self, name: &'static str) {
        let same = self.names.iter().position(|seen| std::ptr::eq(*seen, name));
        let index = same.or_else(|| self.names.iter().position(|seen| *seen == name));
        self.next_name = u8::try_from(index.unwrap_or(self.names.len()) + 1).unwrap_or(0);
        if let Some(index) = index {
            self.out.push(tag::SEEN_NAME);
            put_varint(self.out, index as u64);
        } else {
            self.names.extend((!self.sorts_parts()).then_some(name));
            self.out.push(tag::NAME);
            put_bytes(self.out, name.as_bytes());
        }
    }

    #[inline]
    fn open(&mut self, tag: u8) -> Result<&mut Self, Failure> {
        self.out.push(tag);
        Ok(self)
    }

    #[inline]
    fn variant(&mut self, name: &'static str) {
        self.out.push(tag::VARIANT);
        self.name(name);
    }

    #[inline]
    fn nested<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        // A variant is two levels to the decoder.
        if self.depth >= MAX_DEPTH / 2 - 1 {
            return Err(too_deep());
        }
        self.depth += 1;
        self.value(value)?;
        self.depth -= 1;
        Ok(())
    }
}

#[cold]
fn too_deep() -> Failure {
    Failure::custom("a value is nested too deeply to be stored")
}

macro_rules! widened {
    ($($method:ident: $type:ty => $wide:ident;)*) => {$(
        #[inline]
        fn $method(self, n: $type) -> Done {
            self.$wide(n.into())
        }
    )*};
}

impl ser::Serializer for &mut Encoder<'_> {
    type Ok = ();
    type Error = Failure;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    widened! {
        serialize_i8: i8 => serialize_i64;
        serialize_i16: i16 => serialize_i64;
        serialize_i32: i32 => serialize_i64;
        serialize_u8: u8 => serialize_u64;
        serialize_u16: u16 => serialize_u64;
        serialize_u32: u32 => serialize_u64;
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        !self.in_timestamp
    }

    #[inline]
    fn serialize_bool(self, value: bool) -> Done {
        self.tagged(if value { tag::TRUE } else { tag::FALSE }, &[])
    }

    #[inline]
    fn serialize_i64(self, n: i64) -> Done {
        if std::mem::take(&mut self.in_timestamp) {
            return self.tagged(tag::TIMESTAMP, &n.to_le_bytes());
        }
        self.out.push(tag::SIGNED);
        put_signed(self.out, n);
        Ok(())
    }

    #[inline]
    fn serialize_u64(self, n: u64) -> Done {
        self.out.push(tag::UNSIGNED);
        put_varint(self.out, n);
        Ok(())
    }

    #[inline]
    fn serialize_i128(self, n: i128) -> Done {
        match i64::try_from(n) {
            Ok(n) => self.serialize_i64(n),
            Err(_) => self.tagged(tag::I128, &n.to_le_bytes()),
        }
    }

    fn serialize_u128(self, n: u128) -> Done {
        match u64::try_from(n) {
            Ok(n) => self.serialize_u64(n),
            Err(_) => self.tagged(tag::U128, &n.to_le_bytes()),
        }
    }

    fn serialize_f32(self, x: f32) -> Done {
        // Adding zero makes -0.0 the zero that it equals.
        self.tagged(tag::F32, &if self.is_key() { x + 0.0 } else { x }.to_le_bytes())
    }

    #[inline]
    fn serialize_f64(self, x: f64) -> Done {
        self.tagged(tag::F64, &if self.is_key() { x + 0.0 } else { x }.to_le_bytes())
    }

    fn serialize_char(self, c: char) -> Done {
        self.serialize_str(c.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Done {
        if self.is_key() {
            self.may_be_respelled |= canonical::may_be_respelled(text);
        }
        self.out.push(tag::STR);
        put_bytes(self.out, text.as_bytes());
        Ok(())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Done {
        self.out.push(tag::BYTES);
        put_bytes(self.out, bytes);
        Ok(())
    }

    #[inline]
    fn serialize_none(self) -> Done {
        self.tagged(tag::NONE, &[])
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        self.open(tag::SOME)?.nested(value)
    }

    #[inline]
    fn serialize_unit(self) -> Done {
        self.tagged(tag::UNIT, &[])
    }

    fn serialize_unit_struct(self, _: &'static str) -> Done {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Done {
        self.name(variant);
        Ok(())
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Done {
        self.in_timestamp = name == TIMESTAMP_NAME;
        self.value(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Done {
        self.variant(variant);
        self.nested(value)
    }

    #[inline]
    fn serialize_seq(self, _: Option<usize>) -> Result<Self, Failure> {
        self.open(tag::SEQ)
    }

    #[inline]
    fn serialize_tuple(self, _: usize) -> Result<Self, Failure> {
        self.open(tag::SEQ)
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<Self, Failure> {
        self.open(tag::SEQ)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Self, Failure> {
        self.variant(variant);
        self.open(tag::SEQ)
    }

    #[inline]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Done {
        let is_unordered = self.must_sort::<I>();
        let mut starts = Vec::new();
        self.out.push(tag::SEQ);
        for item in items {
            starts.extend(is_unordered.then_some(self.out.len()));
            self.nested(&item)?;
        }
        canonical::sort_parts(self.out, &starts);
        self.tagged(tag::END, &[])
    }

    fn collect_map<K: Serialize, V: Serialize, I: IntoIterator<Item = (K, V)>>(
        self,
        entries: I,
    ) -> Done {
        let (is_unordered, mut starts) = (self.is_key() || self.must_sort::<I>(), Vec::new());
        self.out.push(tag::MAP);
        for (key, value) in entries {
            starts.extend(is_unordered.then_some(self.out.len()));
            self.nested(&key)?;
            self.nested(&value)?;
        }
        canonical::sort_parts(self.out, &starts);
        self.tagged(tag::END, &[])
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self, Failure> {
        if self.is_key() {
            self.entries.push(Vec::new());
        }
        self.open(tag::MAP)
    }

    #[inline]
    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Self, Failure> {
        self.open(if is_picked(name) && self.is_derived() { tag::PICKED } else { tag::MAP })
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Self, Failure> {
        self.variant(variant);
        self.open(tag::MAP)
    }
}

macro_rules! compound {
    ($trait:ident: $($method:ident($($name:ident)?)),+) => {
        impl ser::$trait for &mut Encoder<'_> {
            type Ok = ();
            type Error = Failure;

            $(#[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Done {
                $(self.name($name);)?
                self.nested(value)
            })+

            #[inline]
            fn end(self) -> Done {
                self.tagged(tag::END, &[])
            }
        }
    };
}

compound!(SerializeSeq: serialize_element());
compound!(SerializeTuple: serialize_element());
compound!(SerializeTupleStruct: serialize_field());
compound!(SerializeTupleVariant: serialize_field());
compound!(SerializeStruct: serialize_field(name));
compound!(SerializeStructVariant: serialize_field(name));

impl ser::SerializeMap for &mut Encoder<'_> {
    type Ok = ();
    type Error = Failure;

    #[inline]
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Done {
        if let Some(starts) = self.entries.last_mut() {
            starts.push(self.out.len());
        }
        self.nested(key)
    }

    #[inline]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        self.nested(value)
    }

    #[inline]
    fn end(self) -> Done {
        if let Some(starts) = self.entries.pop() {
            canonical::sort_parts(self.out, &starts);
        }
        self.tagged(tag::END, &[])
    }
}
