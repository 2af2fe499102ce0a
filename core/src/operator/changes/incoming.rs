//! The changes that a step has yet to act on, added up by key and row.

use std::cmp::Ordering;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::chunk::{Chunk, KeyRef, KeySpan, KeyedRows, Stamp};
use crate::codec::{Encoded, hash_key};
use crate::error::{Error, ErrorKind, Result};
use crate::record::Data;
use crate::state::StateMap;

/// Encodes the values of a keyed chunk.
pub(crate) type EncodeKeyed = fn(Chunk) -> Result<KeyedRows<Encoded>>;

pub(crate) fn encode_keyed<V: Data>(chunk: Chunk) -> Result<KeyedRows<Encoded>> {
    let KeyedRows { keys, rows } = chunk.take::<KeyedRows<V>>();
    let rows = rows.iter().map(|(key, stamp, value)| Ok((*key, *stamp, Encoded::of(value)?)));
    Ok(KeyedRows { rows: rows.collect::<Result<_>>()?, keys })
}

/// The error for a deletion that matches nothing.
#[cold]
pub(super) fn no_such_row() -> Error {
    Error::new(
        ErrorKind::User,
        "it was told to take back a row that it never had. Every clause before it must give the same \
         answer for a row each time, so none may read a clock, a random number, the order of a \
         `HashMap` or a value that has changed since an earlier run. Such a value can be computed before the first step whose rows change",
    )
}

/// A count of copies after a change.
pub(super) fn changed_count(count: u64, weight: i64) -> Result<u64> {
    count.checked_add_signed(weight).ok_or_else(no_such_row)
}

/// Some copies of a row that come or, with a negative weight, go.
#[derive(Clone)]
pub(super) struct Delta {
    pub port: usize,
    pub row: Encoded,
    pub weight: i64,
}

/// A delta, with its key and the stamp of one of its copies.
pub(super) type Keyed = (KeySpan, Stamp, Delta);

#[derive(Default)]
pub(super) struct Incoming {
    /// Whether rows of different times are different rows.
    by_time: bool,
    deltas: KeyedRows<Delta>,
    /// The hash of each delta's key, time and row, and its place.
    index: HashTable<(u64, usize)>,
}

impl Incoming {
    pub fn new(by_time: bool) -> Self {
        Self { by_time, ..Self::default() }
    }

    pub fn add(
        &mut self,
        port: usize,
        KeyedRows { keys, rows }: KeyedRows<Encoded>,
        retracts: bool,
    ) {
        let (weight, Self { by_time, deltas, index }) = (if retracts { -1 } else { 1 }, self);
        let time = |stamp: &Stamp| if *by_time { stamp.time } else { 0 };
        for (span, stamp, row) in rows {
            let (key, mixed_time) = (span.get(&keys), hash_key(&time(&stamp).to_le_bytes()));
            let hash = hash_key(&row) ^ span.hash.rotate_left(21) ^ mixed_time.rotate_left(42);
            let is_same = |&(other, at): &(u64, usize)| {
                let (known_key, known_stamp, known) = &deltas.rows[at];
                other == hash
                    && (known.port, time(known_stamp), &known.row) == (port, time(&stamp), &row)
                    && known_key.get(&deltas.keys).map(|it| it.bytes) == key.map(|it| it.bytes)
            };
            match index.entry(hash, is_same, |(hash, _)| *hash) {
                Entry::Occupied(place) => {
                    let (_, known_stamp, known) = &mut deltas.rows[place.get().1];
                    known.weight += weight;
                    known_stamp.time = known_stamp.time.max(stamp.time);
                }
                Entry::Vacant(place) => {
                    place.insert((hash, deltas.rows.len()));
                    deltas.push(key, stamp, Delta { port, row, weight });
                }
            }
        }
    }

    /// Gives the changes so far, and has their keys' entries of `table` in memory.
    pub fn take<V>(&mut self, table: &mut StateMap<V>) -> Result<NetChanges> {
        let Self { by_time, deltas: KeyedRows { keys, mut rows }, .. } =
            std::mem::replace(self, Self::new(self.by_time));
        rows.retain(|(.., delta)| delta.weight != 0);
        rows.sort_unstable_by(|a, b| {
            let time = |(_, stamp, _): &Keyed| if by_time { stamp.time } else { 0 };
            compare_keys(a.0, b.0, &keys)
                .then_with(|| (a.2.port, time(a), &a.2.row).cmp(&(b.2.port, time(b), &b.2.row)))
        });
        let changes = NetChanges(KeyedRows { keys, rows });
        table.bring_back(changes.by_key().filter_map(|(key, _)| key))?;
        Ok(changes)
    }
}

fn compare_keys(a: KeySpan, b: KeySpan, keys: &[u8]) -> Ordering {
    a.hash.cmp(&b.hash).then_with(|| match (a.get(keys), b.get(keys)) {
        (Some(a), Some(b)) if a.is(b.bytes) => Ordering::Equal,
        (a, b) => a.map(|key| key.bytes).cmp(&b.map(|key| key.bytes)),
    })
}

/// Changes, none of which cancel out.
pub(super) struct NetChanges(KeyedRows<Delta>);

impl NetChanges {
    /// Each key with its changes, in order of port, time and row. Join keys that equal nothing are `None`.
    pub fn by_key(&self) -> impl Iterator<Item = (Option<KeyRef<'_>>, &[Keyed])> {
        let KeyedRows { keys, rows } = &self.0;
        let of_keys = rows.chunk_by(|a, b| compare_keys(a.0, b.0, keys).is_eq());
        of_keys.map(|changes| (changes[0].0.get(keys), changes))
    }

    /// The same, where every row has a key.
    pub fn by_some_key(&self) -> impl Iterator<Item = (KeyRef<'_>, &[Keyed])> {
        self.by_key().filter_map(|(key, changes)| Some((key?, changes)))
    }
}

/// Sorts rows, adds up the weights of equal ones, and drops those that cancel out.
pub(super) fn net<T: Ord>(rows: &mut Vec<(T, i64)>) {
    rows.sort_unstable();
    rows.dedup_by(|next, kept| {
        let is_same = next.0 == kept.0;
        kept.1 += if is_same { next.1 } else { 0 };
        is_same
    });
    rows.retain(|(_, weight)| *weight != 0);
}
