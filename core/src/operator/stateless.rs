//! Steps that turn each row into any number of others.

use std::marker::PhantomData;
use std::sync::Arc;

use super::{Operator, StepContext, Target};
use crate::chunk::{Chunk, KeySpan, KeyedRows, Origin, Rows, Stamp};
use crate::codec::{Key, KeyWriter};
use crate::connector::Rejected;
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::record::Data;

/// Takes the rows that one row gives. They inherit its event time and its origin.
pub struct Emitter<U> {
    stamp: Stamp,
    rows: Rows<U>,
}

opaque_debug!(Emitter<U>);

impl<U> Emitter<U> {
    /// One for a single row.
    pub(super) fn of(stamp: Stamp) -> Self {
        Self { stamp, rows: Vec::new() }
    }

    pub(super) fn into_rows(self) -> Rows<U> {
        self.rows
    }

    /// Adds a row.
    #[inline]
    pub fn push(&mut self, row: U) {
        self.rows.push((self.stamp, row));
    }
}

/// Takes the keyed values that one row gives. A key may borrow: it is encoded on the spot.
pub struct KeyedEmitter<K, V> {
    stamp: Stamp,
    keys: KeyWriter,
    rows: Vec<(KeySpan, Stamp, V)>,
    key: PhantomData<fn(K)>,
}

opaque_debug!(KeyedEmitter<K, V>);

impl<K, V> KeyedEmitter<K, V> {
    /// Adds `value` under `key`.
    #[inline]
    pub fn push<Q: Key<Owned = K>>(&mut self, key: Q, value: V) {
        self.with_key(key).push(value);
    }

    /// Encodes `key` now and takes the value later, which may then move what the key borrowed.
    #[inline]
    pub fn with_key<'a, Q: Key<Owned = K>>(&'a mut self, key: Q) -> KeyedSlot<'a, V> {
        let start = self.keys.bytes.len();
        key.encode(&mut self.keys);
        let span = if std::mem::take(&mut self.keys.saw_none) {
            KeySpan::NONE
        } else {
            KeySpan::written(&self.keys, start)
        };
        KeyedSlot { span, stamp: self.stamp, rows: &mut self.rows }
    }
}

/// A key that waits for its value. See [`KeyedEmitter::with_key`].
#[must_use = "nothing is emitted until `push` is called"]
pub struct KeyedSlot<'a, V> {
    span: KeySpan,
    stamp: Stamp,
    rows: &'a mut Vec<(KeySpan, Stamp, V)>,
}

opaque_debug!(KeyedSlot<'a, V>);

impl<V> KeyedSlot<'_, V> {
    /// Adds `value` under the key.
    #[inline]
    pub fn push(self, value: V) {
        self.rows.push((self.span, self.stamp, value));
    }
}

/// Accounts for a row whose outputs start at `before`. A row that fails leaves none of them.
#[inline]
fn settle<R, T: Data>(
    outcome: Result<(), BoxError>,
    rows: &mut Vec<R>,
    before: usize,
    (stamp, copy): (Stamp, Option<&(Stamp, T)>),
    cx: &mut StepContext,
) {
    match outcome {
        Ok(()) => cx.counts.filtered += u64::from(rows.len() == before),
        Err(error) => {
            rows.truncate(before);
            let text = copy.and_then(|(_, row)| serde_json::to_string(row).ok());
            reject_with(stamp.origin, error, text, cx);
        }
    }
}

/// The rows of a chunk, and a copy of them if their dead letters need one: a closure that fails
/// has taken its row.
fn rows_and_copies<T: Data>(chunk: Chunk, cx: &StepContext) -> (Rows<T>, Rows<T>) {
    let rows = chunk.take::<Rows<T>>();
    let copies = if cx.shows_bad_rows { rows.clone() } else { Vec::new() };
    (rows, copies)
}

#[cold]
pub(super) fn reject(origin: Origin, error: BoxError, cx: &mut StepContext) {
    reject_with(origin, error, None, cx);
}

#[cold]
pub(super) fn reject_with(
    origin: Origin,
    error: BoxError,
    text: Option<String>,
    cx: &mut StepContext,
) {
    let error = Error::wrap(ErrorKind::Data, error).to_string();
    cx.rejected.push(Rejected { origin, error, text });
}

/// Rows that change have no order but that of their origins, so those that one row gives get one each.
fn number<'a>(stamps: impl Iterator<Item = &'a mut Stamp>) {
    for (nth, stamp) in (0..).zip(stamps).filter(|(_, stamp)| stamp.origin.place().is_none()) {
        stamp.origin = Origin::made(stamp.origin.0.wrapping_add(nth));
    }
}

const NO_STAMP: Stamp = Stamp { time: Stamp::UNTIMED, origin: Origin(0) };

pub(crate) struct Transform<T, U, F> {
    pub each: Arc<F>,
    pub takes_changes: bool,
    pub types: PhantomData<fn(T) -> U>,
}

impl<T: Data, U: Clone + Send + 'static, F> Operator for Transform<T, U, F>
where
    F: Fn(T, &mut Emitter<U>) -> Result<(), BoxError>,
{
    fn push(&mut self, _: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        let mut out = Emitter { stamp: NO_STAMP, rows: Vec::with_capacity(chunk.len()) };
        let (rows, copies) = rows_and_copies::<T>(chunk, cx);
        for (at, (stamp, row)) in rows.into_iter().enumerate() {
            let before = out.rows.len();
            out.stamp = stamp;
            settle((self.each)(row, &mut out), &mut out.rows, before, (stamp, copies.get(at)), cx);
            if self.takes_changes {
                number(out.rows[before..].iter_mut().map(|(stamp, _)| stamp));
            }
        }
        cx.emit_rows(out.rows);
        Ok(())
    }
}

pub(crate) struct KeyBy<T, K, V, F> {
    pub find: Arc<F>,
    pub joining: bool,
    pub takes_changes: bool,
    pub types: PhantomData<fn(T) -> (K, V)>,
}

impl<T: Data, K, V: Clone + Send + 'static, F> Operator for KeyBy<T, K, V, F>
where
    F: Fn(T, &mut KeyedEmitter<K, V>) -> Result<(), BoxError>,
{
    fn push(&mut self, _: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        let bytes = Vec::with_capacity(chunk.len() * 16);
        let keys = KeyWriter {
            bytes,
            joining: self.joining,
            as_written: cx.keys_as_written,
            ..KeyWriter::default()
        };
        let rows = Vec::with_capacity(chunk.len());
        let mut out = KeyedEmitter { stamp: NO_STAMP, keys, rows, key: PhantomData };
        let (rows, copies) = rows_and_copies::<T>(chunk, cx);
        for (at, (stamp, row)) in rows.into_iter().enumerate() {
            let before = out.rows.len();
            out.stamp = stamp;
            settle((self.find)(row, &mut out), &mut out.rows, before, (stamp, copies.get(at)), cx);
            if self.takes_changes {
                number(out.rows[before..].iter_mut().map(|(_, stamp, _)| stamp));
            }
        }
        out.keys.error.map_or(Ok(()), Err)?;
        cx.emit(Target::Local, Chunk::keyed(KeyedRows::hashed(out.keys.bytes, out.rows)));
        Ok(())
    }
}
