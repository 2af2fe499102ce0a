//! A tick's changes, added up by key and row.

use std::cmp::Ordering;

use crate::chunk::{Chunk, KeyRef, KeySpan, KeyedRows, Stamp};
use crate::codec::Encoded;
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
pub(super) struct Incoming(KeyedRows<Delta>);

impl Incoming {
    pub fn add(
        &mut self,
        port: usize,
        KeyedRows { keys, rows }: KeyedRows<Encoded>,
        retracts: bool,
    ) {
        let weight = if retracts { -1 } else { 1 };
        for (key, stamp, row) in rows {
            self.0.push(key.get(&keys), stamp, Delta { port, row, weight });
        }
    }

    /// Adds the tick's changes up, and has their keys' entries of `table` in memory. Rows of different
    /// times are different rows only `by_time`.
    pub fn take<V>(&mut self, table: &mut StateMap<V>, by_time: bool) -> Result<NetChanges> {
        let KeyedRows { keys, mut rows } = std::mem::take(&mut self.0);
        let compare = |a: &Keyed, b: &Keyed| {
            let time = |(_, stamp, _): &Keyed| if by_time { stamp.time } else { 0 };
            compare_keys(a.0, b.0, &keys)
                .then_with(|| (a.2.port, time(a), &a.2.row).cmp(&(b.2.port, time(b), &b.2.row)))
        };
        rows.sort_unstable_by(compare);
        rows.dedup_by(|next, kept| {
            let is_same = compare(next, kept).is_eq();
            if is_same {
                kept.2.weight += next.2.weight;
                kept.1.time = kept.1.time.max(next.1.time);
            }
            is_same
        });
        rows.retain(|(.., delta)| delta.weight != 0);
        let changes = NetChanges(KeyedRows { keys, rows });
        table.bring_back(changes.by_key().filter_map(|(key, _)| key))?;
        Ok(changes)
    }
}

fn compare_keys(a: KeySpan, b: KeySpan, keys: &[u8]) -> Ordering {
    let bytes = |key: KeySpan| key.get(keys).map(|key| key.bytes);
    a.hash.cmp(&b.hash).then_with(|| bytes(a).cmp(&bytes(b)))
}

/// A tick's changes, none of which cancel out.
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
