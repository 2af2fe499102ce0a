//! A map from types to values that every thread reads for every value that it writes or reads, and
//! that is added to only a few times in the life of a process.

use std::any::TypeId;
use std::hash::{Hash, Hasher};
use std::sync::{Once, OnceLock};

use crate::codec::hash_key;

/// Registers a record that has no type parameters, and the records in it. Any other record is
/// registered when its schema is first asked for.
pub struct Root(pub fn());

inventory::collect!(Root);

/// Runs every [`Root`] of the program, the first time that it is called.
#[inline]
pub(super) fn register_all() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| inventory::iter::<Root>.into_iter().for_each(|root| root.0()));
}

/// A hash table of lists that only grow, so a look-up takes no lock. For a type that is not there,
/// as most are not, it is usually one load, of an empty list.
pub(super) struct Registry<V> {
    lists: [List<V>; 1024],
}

type List<V> = OnceLock<Box<Entry<V>>>;

struct Entry<V> {
    key: TypeId,
    value: V,
    next: List<V>,
}

impl<V> Registry<V> {
    pub const fn new() -> Self {
        Self { lists: [const { OnceLock::new() }; _] }
    }

    /// The value that was inserted first under exactly this key.
    #[inline(always)]
    pub fn get(&self, key: TypeId) -> Option<&V> {
        #[inline(never)]
        fn search<V>(list: &List<V>, key: TypeId) -> Option<&V> {
            entries(list).find(|entry| entry.key == key).map(|entry| &entry.value)
        }
        let list = self.list_of(key);
        list.get().and_then(|_| search(list, key))
    }

    /// Adds a value. If two threads insert under one key, the later value is never found.
    pub fn insert(&self, key: TypeId, value: V) {
        let mut entry = Box::new(Entry { key, value, next: OnceLock::new() });
        let mut end = self.list_of(key);
        while let Err(refused) = end.set(entry) {
            (end, entry) = (&end.get().expect("it refused because it is set").next, refused);
        }
    }

    /// Every value, in no order.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.lists.iter().flat_map(entries).map(|entry| &entry.value)
    }

    #[inline(always)]
    fn list_of(&self, key: TypeId) -> &List<V> {
        let mut bits = Bits(0);
        key.hash(&mut bits);
        &self.lists[bits.finish() as usize % self.lists.len()]
    }
}

fn entries<V>(list: &List<V>) -> impl Iterator<Item = &Entry<V>> {
    std::iter::successors(list.get(), |entry| entry.next.get()).map(|entry| &**entry)
}

/// Takes a type's id as it is. That is a hash already, and the compiler folds this into a constant.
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
