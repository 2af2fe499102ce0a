//! The derived form of a record: what serde would write if the type had no serde attributes.
//!
//! A row may be any serde type, with records anywhere inside it, so no bound can say that a value
//! is a record. The derive therefore registers each record that has attributes under its type's id,
//! and the encoder and the decoder look up every value that serde hands them.
//!
//! Serde does not promise that those values are `'static`, which `Any` would need. So the two casts
//! here are `unsafe`. They are what makes a record come back equal from a tuple, a list, an
//! aggregate or a processor's state, and not only where it is the whole row.

use std::any::{TypeId, type_name};
use std::cmp::Reverse;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::sync::{Arc, Once, OnceLock};

use serde::{Deserializer, Serializer};

use super::de::Decoder;
use super::ser::Encoder;
use super::{Failure, encode_by_serde};
use crate::codec::hash_key;
use crate::record::Data;

type Done = Result<(), Failure>;

/// A record that has serde attributes. The derive implements it.
pub trait Derived: Data {
    /// Whether its `Serialize` writes each field as it is, so that [`Derived::read`] reads that too.
    const SERIALIZES_AS_DERIVED: bool;

    /// Whether each field has a way to be written. If not, the record is left to serde.
    fn is_possible() -> bool;

    /// Registers the records in those of its fields that its schema does not describe.
    fn register_fields();

    /// Writes the derived form.
    fn write<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error>;

    /// Reads it.
    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error>;
}

/// Registers a record that has no type parameters, and the records in it. Any other record is
/// registered when its schema is first asked for.
pub struct Root(pub fn());

inventory::collect!(Root);

#[inline]
pub(super) fn register_all() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| inventory::iter::<Root>.into_iter().for_each(|root| root.0()));
}

/// Has `R` stored in its derived form from now on.
pub fn register<R: Derived>() {
    if find(TypeId::of::<R>()).is_none() && R::is_possible() {
        register_in::<R, Box<R>>();
        register_in::<R, Arc<R>>();
        register_in::<R, Reverse<R>>();
        register_in::<R, R>();
        R::register_fields();
    }
}

/// A record, or a type that hands serde the record in it without a call of ours.
trait Holds<R>: 'static {
    fn around(record: R) -> Self;
    fn record(&self) -> &R;
}

macro_rules! holders {
    ($($holder:ty: $around:expr, |$held:ident| $record:expr;)*) => {$(
        impl<R: 'static> Holds<R> for $holder {
            fn around(record: R) -> Self {
                $around(record)
            }

            fn record(&self) -> &R {
                let $held = self;
                $record
            }
        }
    )*};
}

holders! {
    R: std::convert::identity, |held| held;
    Box<R>: Box::new, |held| held;
    Arc<R>: Arc::new, |held| held;
    Reverse<R>: Reverse, |held| &held.0;
}

fn register_in<R: Derived, H: Holds<R>>() {
    let record = RecordType {
        id: (hash_key(type_name::<R>().as_bytes()) as u32).to_le_bytes(),
        serializes_as_derived: R::SERIALIZES_AS_DERIVED,
        convert: |input| {
            let mut bytes = Vec::new();
            encode_by_serde(&R::read(input)?, &mut bytes)?;
            Ok(bytes)
        },
    };
    // Sequences and maps are written by reference, and an option reads its content unseen.
    insert(Entry::writing::<&H>(record, |held, out| R::write(H::record(held), out)));
    insert(Entry::reading::<Option<H>>(record, |input| Ok(Some(H::around(R::read(input)?)))));
    insert(Entry {
        write: Entry::writing::<H>(record, |held, out| R::write(H::record(held), out)).write,
        ..Entry::reading::<H>(record, |input| Ok(H::around(R::read(input)?)))
    });
}

/// Reads a record's derived form, and gives what its `Serialize` writes.
type Convert = fn(&mut Decoder<'_>) -> Result<Vec<u8>, Failure>;

#[derive(Clone, Copy)]
struct RecordType {
    id: [u8; 4],
    serializes_as_derived: bool,
    convert: Convert,
}

type Write = Box<dyn Fn(*const (), &mut Encoder<'_>) -> Done + Send + Sync>;
type Read = Box<dyn Fn(*mut (), &mut Decoder<'_>) -> Done + Send + Sync>;

/// What to do with the values of a type that holds one record.
struct Entry {
    holder: TypeId,
    record: RecordType,
    /// Takes a pointer to a value of the holder's type.
    write: Option<Write>,
    /// Takes a pointer to an `Option` of the holder's type, and fills it.
    read: Option<Read>,
    next: OnceLock<Box<Entry>>,
}

#[expect(unsafe_code, reason = "see the top of the module")]
impl Entry {
    fn writing<H: 'static>(record: RecordType, write: fn(&H, &mut Encoder<'_>) -> Done) -> Self {
        // SAFETY: only `Writable::write` calls this, with a live reference to a value whose type
        // has the id of `H`. That type can differ from `H` in lifetimes alone. A record has none,
        // and a reference to one is only borrowed again for the length of this call.
        let write: Write = Box::new(move |held, out| write(unsafe { &*held.cast() }, out));
        Self {
            holder: TypeId::of::<H>(),
            record,
            write: Some(write),
            read: None,
            next: OnceLock::new(),
        }
    }

    fn reading<H: 'static>(
        record: RecordType,
        read: fn(&mut Decoder<'_>) -> Result<H, Failure>,
    ) -> Self {
        let read: Read = Box::new(move |slot, input| {
            let held = read(input)?;
            // SAFETY: only `Readable::read` calls this, with a live, exclusive reference to an
            // `Option` of a type that has the id of `H`. `H` borrows nothing, so it is that type.
            unsafe { *slot.cast::<Option<H>>() = Some(held) };
            Ok(())
        });
        Self {
            holder: TypeId::of::<H>(),
            record,
            write: None,
            read: Some(read),
            next: OnceLock::new(),
        }
    }
}

/// Lists that only grow, so a look-up takes no lock. For most types it is one load, of an empty list.
static ENTRIES: [OnceLock<Box<Entry>>; 1024] = [const { OnceLock::new() }; 1024];

#[inline(always)]
fn list_of(holder: TypeId) -> &'static OnceLock<Box<Entry>> {
    /// A type's id is a hash already, and the compiler folds this into a constant.
    struct Bits(u64);
    impl Hasher for Bits {
        fn write(&mut self, bytes: &[u8]) {
            self.0 = hash_key(bytes);
        }

        #[inline(always)]
        fn write_u64(&mut self, bits: u64) {
            self.0 = bits;
        }

        #[inline(always)]
        fn finish(&self) -> u64 {
            self.0
        }
    }
    let mut bits = Bits(0);
    holder.hash(&mut bits);
    &ENTRIES[bits.finish() as usize % ENTRIES.len()]
}

fn entries(list: &'static OnceLock<Box<Entry>>) -> impl Iterator<Item = &'static Entry> {
    std::iter::successors(list.get(), |entry| entry.next.get()).map(|entry| &**entry)
}

#[inline(always)]
fn find(holder: TypeId) -> Option<&'static Entry> {
    #[inline(never)]
    fn search(list: &'static OnceLock<Box<Entry>>, holder: TypeId) -> Option<&'static Entry> {
        entries(list).find(|entry| entry.holder == holder)
    }
    let list = list_of(holder);
    list.get().and_then(|_| search(list, holder))
}

fn insert(entry: Entry) {
    let (mut end, mut entry) = (list_of(entry.holder), Box::new(entry));
    while let Err(refused) = end.set(entry) {
        (end, entry) = (&end.get().expect("it refused because it is set").next, refused);
    }
}

/// The conversion for the record whose tag has this id.
pub(super) fn converter(id: [u8; 4]) -> Option<Convert> {
    let mut records = ENTRIES.iter().flat_map(entries).map(|entry| entry.record);
    records.find(|record| record.id == id).map(|record| record.convert)
}

/// A value that has turned out to hold a record.
pub(super) struct Writable<'a> {
    held: *const (),
    id: [u8; 4],
    write: &'static Write,
    borrows: PhantomData<&'a ()>,
}

impl<'a> Writable<'a> {
    #[inline(always)]
    pub fn of<T: ?Sized>(value: &'a T) -> Option<Self> {
        let Entry { record, write, .. } = find(typeid::of::<T>())?;
        let held = std::ptr::from_ref(value).cast();
        Some(Self { held, id: record.id, write: write.as_ref()?, borrows: PhantomData })
    }

    pub fn id(&self) -> [u8; 4] {
        self.id
    }

    pub fn write(self, out: &mut Encoder<'_>) -> Done {
        (self.write)(self.held, out)
    }
}

/// The place for a value whose type has turned out to hold a record.
pub(super) struct Readable<'a> {
    slot: *mut (),
    record: &'static RecordType,
    read: &'static Read,
    borrows: PhantomData<&'a mut ()>,
}

impl<'a> Readable<'a> {
    #[inline(always)]
    pub fn into<T>(slot: &'a mut Option<T>) -> Option<Self> {
        let Entry { record, read, .. } = find(typeid::of::<T>())?;
        let slot = std::ptr::from_mut(slot).cast();
        Some(Self { slot, record, read: read.as_ref()?, borrows: PhantomData })
    }

    pub fn serializes_as_derived(&self) -> bool {
        self.record.serializes_as_derived
    }

    pub fn read(self, input: &mut Decoder<'_>) -> Done {
        (self.read)(self.slot, input)
    }
}
