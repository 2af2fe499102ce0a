//! The table that a stream is joined with. It never changes once it is built, so it needs no
//! allocation for each key: keys lie end to end in one list, and rows in another.
//!
//! It is cut into shards by the hash of the keys. Building one then needs little room beside the
//! rest, and stays in the processor's cache.

use std::any::Any;
use std::sync::Arc;

use hashbrown::HashTable;

use crate::chunk::{Chunk, KeyRef, KeyedRows, Origin, Stamp};
use crate::codec::{Cursor, put_bytes, put_varint};

const SHARDS: usize = 256;
/// A table with fewer rows is one shard, whose few allocations stay in the nearest cache.
const SHARDED_ROWS: usize = 1 << 16;

const OWN_BYTES: &str = "a shard reads what it has written";

/// A shard's index reads the two ends of a hash, so this takes bits from between them.
#[inline]
fn shard_of(hash: u64) -> usize {
    (hash >> 40) as usize % SHARDS
}

/// Builds a table of keyed rows, which may come in any order.
pub trait TableBuilder: Send {
    /// Takes some of the rows.
    fn add(&mut self, chunk: Chunk);
    /// Gives the table.
    fn finish(self: Box<Self>) -> Arc<dyn Any + Send + Sync>;
}

pub(crate) struct LookupTable<R>(Box<[Shard<R>]>);

struct Shard<R> {
    index: HashTable<Place>,
    /// Each key, and after it the number of its rows.
    keys: Box<[u8]>,
    /// Those of one key lie together, in source order.
    rows: Box<[R]>,
}

/// Where a key and its first row lie in their shard.
struct Place {
    key: u32,
    first_row: u32,
}

impl<R: Send + Sync + 'static> LookupTable<R> {
    pub fn builder() -> Box<dyn TableBuilder> {
        let new = |_| Unsorted { keys: UnsortedKeys::default(), rows: Vec::<R>::new() };
        Box::new(Builder((0..SHARDS).map(new).collect()))
    }
}

impl<R> LookupTable<R> {
    /// The rows of a key.
    #[inline]
    pub fn get(&self, key: KeyRef<'_>) -> &[R] {
        let (shard, mut count) = (&self.0[shard_of(key.hash) & (self.0.len() - 1)], 0);
        let place = shard.index.find(key.hash, |place| {
            let mut entry = Cursor::new(&shard.keys[place.key as usize..]);
            let is_same = key.is(entry.bytes().expect(OWN_BYTES));
            count = entry.varint().expect(OWN_BYTES) as usize;
            is_same
        });
        place.map_or(&[], |place| &shard.rows[place.first_row as usize..][..count])
    }
}

struct Builder<R>(Vec<Unsorted<R>>);

/// A shard's rows, as they have come.
struct Unsorted<R> {
    keys: UnsortedKeys,
    rows: Vec<R>,
}

/// The key and the origin of each of those rows, and its time if that decides its order.
#[derive(Default)]
struct UnsortedKeys(Vec<u8>);

/// A shard without its rows.
struct SortedKeys {
    index: HashTable<Place>,
    keys: Vec<u8>,
    /// For each row of the shard, its place among the unsorted ones.
    order: Vec<usize>,
}

impl UnsortedKeys {
    #[inline]
    fn push(&mut self, key: &[u8], stamp: Stamp) {
        put_bytes(&mut self.0, key);
        self.0.extend_from_slice(&stamp.origin.0.to_ne_bytes());
        if stamp.order().made {
            self.0.extend_from_slice(&stamp.time.to_ne_bytes());
        }
    }

    fn sort(self) -> SortedKeys {
        let (mut input, mut rows) = (Cursor::new(&self.0), Vec::new());
        while !input.rest().is_empty() {
            let key = KeyRef::new(input.bytes().expect(OWN_BYTES));
            let origin = Origin(u64::from_ne_bytes(input.array().expect(OWN_BYTES)));
            let mut stamp = Stamp { time: 0, origin };
            if stamp.order().made {
                stamp.time = i64::from_ne_bytes(input.array().expect(OWN_BYTES));
            }
            rows.push((key.hash, key.bytes, stamp.order(), rows.len()));
        }
        rows.sort_unstable();
        let by_key = || rows.chunk_by(|(_, key, ..), (_, next, ..)| key == next);
        let (mut index, mut keys) = (HashTable::with_capacity(by_key().count()), Vec::new());
        let narrow = |at| u32::try_from(at).expect("a 256th of a table is under 4 GiB");
        let mut first_row = 0;
        for of_key in by_key() {
            let (hash, key, ..) = of_key[0];
            let place = Place { key: narrow(keys.len()), first_row: narrow(first_row) };
            index.insert_unique(hash, place, |_| unreachable!("the index has room for every key"));
            put_bytes(&mut keys, key);
            put_varint(&mut keys, of_key.len() as u64);
            first_row += of_key.len();
        }
        SortedKeys { index, keys, order: rows.iter().map(|(.., at)| *at).collect() }
    }
}

impl<R: Send + Sync + 'static> TableBuilder for Builder<R> {
    fn add(&mut self, chunk: Chunk) {
        let KeyedRows { keys, rows } = chunk.take::<KeyedRows<R>>();
        for (span, stamp, row) in rows {
            let Some(key) = span.get(&keys) else { continue };
            let shard = &mut self.0[shard_of(key.hash)];
            shard.keys.push(key.bytes, stamp);
            shard.rows.push(row);
        }
    }

    fn finish(mut self: Box<Self>) -> Arc<dyn Any + Send + Sync> {
        if self.0.iter().map(|shard| shard.rows.len()).sum::<usize>() < SHARDED_ROWS {
            for Unsorted { keys, rows } in self.0.split_off(1) {
                self.0[0].keys.0.extend(keys.0);
                self.0[0].rows.extend(rows);
            }
        }
        let build = |Unsorted { keys, rows }: Unsorted<R>| {
            let SortedKeys { index, keys, order } = keys.sort();
            let mut rows: Vec<_> = rows.into_iter().map(Some).collect();
            let rows = order.iter().map(|at| rows[*at].take().expect("a row has one place"));
            Shard { index, keys: keys.as_slice().into(), rows: rows.collect() }
        };
        Arc::new(LookupTable(self.0.into_iter().map(build).collect()))
    }
}
