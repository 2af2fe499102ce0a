//! Rows on the move. Code that touches a row is generic; everything that moves whole chunks is not.

use std::any::Any;

use crate::codec::{self, Cursor, KeyWriter, hash_key, put_bytes, put_signed, put_varint};
use crate::error::Result;
use crate::record::Data;
use crate::time::Boundaries;

/// About how many rows travel together.
pub const CHUNK_ROWS: usize = 1024;

/// Fewer of the wide rows travel together, so that a chunk stays in the cache from step to step.
pub(crate) const fn rows_per_chunk<T>() -> usize {
    match (48 << 10) / size_of::<(Stamp, T)>() {
        0..64 => 64,
        rows @ 64..CHUNK_ROWS => rows,
        _ => CHUNK_ROWS,
    }
}

/// Where a row came from: a split of its tick and a position in it, or a step that made it.
/// It names the row in errors, and orders the rows of a source partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin(pub(crate) u64);

impl Origin {
    /// The bit that is set for a row that a step has made.
    const MADE: u64 = 1 << 63;
    /// The bit that is set for a row of a table without a key. It means nothing in other rows.
    const KEYLESS: u64 = 1 << 62;
    /// The low bits hold the position, and those above them the split.
    const POSITION_BITS: u32 = 36;

    /// A row that was read at `position` of a split.
    #[inline]
    pub(crate) fn read(split: u32, position: u64) -> Self {
        Self(u64::from(split) << Self::POSITION_BITS | position & ((1 << Self::POSITION_BITS) - 1))
    }

    /// A row made from state. `rank` orders such rows of one time, whatever the worker count.
    #[inline]
    pub(crate) fn made(rank: u64) -> Self {
        Self(Self::MADE | rank)
    }

    /// A row of a changing table, by the hash of its key, or of the whole row if the table has none.
    #[inline]
    pub(crate) fn in_table(hash: u64, is_keyless: bool) -> Self {
        // The rows that `for` makes of it are numbered on from here, so one bit is left for the carry.
        Self::made(hash >> 3 | if is_keyless { Self::KEYLESS } else { 0 })
    }

    /// What [`Self::in_table`] was told.
    #[inline]
    pub(crate) fn is_keyless(self) -> bool {
        self.0 & Self::KEYLESS != 0
    }

    /// The split and the position in it, unless a step made the row.
    #[inline]
    pub fn place(self) -> Option<(u32, u64)> {
        let position = self.0 & ((1 << Self::POSITION_BITS) - 1);
        (self.0 < Self::MADE).then_some(((self.0 >> Self::POSITION_BITS) as u32, position))
    }
}

/// What travels beside each row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    /// Its event time in microseconds, or [`Stamp::UNTIMED`].
    pub time: i64,
    pub origin: Origin,
}

impl Stamp {
    /// The event time of a row that has none.
    pub const UNTIMED: i64 = i64::MIN;

    /// Where the row stands among the others.
    #[inline]
    pub fn order(self) -> RowOrder {
        let made = self.origin.place().is_none();
        RowOrder { made, time: if made { self.time } else { 0 }, origin: self.origin }
    }

    /// Whether the watermark has passed the row. Under Spark's boundaries a source's row at exactly the
    /// watermark is late. One that a window or a timer made there is not, since it could not have
    /// come sooner.
    #[inline]
    pub fn is_late(self, watermark: i64, boundaries: Boundaries) -> bool {
        self.time < watermark
            || self.time == watermark
                && boundaries.tie == 0
                && watermark != i64::MIN
                && self.origin.place().is_some()
    }
}

/// Sorts the rows of sources in source order, and after them the rows that steps have made, by time.
/// The fields are compared in the order in which they are declared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RowOrder {
    /// Whether a step made the row.
    pub made: bool,
    /// The event time of a made row. It is 0 for a source's row, whose origin alone decides.
    pub time: i64,
    pub origin: Origin,
}

/// What a [`Chunk`] holds between steps that have no key.
pub(crate) type Rows<T> = Vec<(Stamp, T)>;

/// Rows of some type, known to the steps on both sides and to nothing in between.
pub struct Chunk {
    /// A [`Rows`] or a [`KeyedRows`].
    rows: Box<dyn Any + Send>,
    len: usize,
    /// Whether its rows are taken back. The sign is of the chunk, so that rows carry none.
    pub retracts: bool,
    /// Clones `rows`, whose type only this function knows.
    duplicate: fn(&Chunk) -> Chunk,
}

impl Chunk {
    fn new<C: Clone + Send + 'static>(rows: C, len: usize) -> Self {
        let duplicate = |chunk: &Chunk| Self::new(chunk.get::<C>().clone(), chunk.len);
        Self { rows: Box::new(rows), len, retracts: false, duplicate }
    }

    pub(crate) fn of<T: Clone + Send + 'static>(rows: Rows<T>) -> Self {
        let len = rows.len();
        Self::new(rows, len)
    }

    pub(crate) fn keyed<V: Clone + Send + 'static>(rows: KeyedRows<V>) -> Self {
        let len = rows.rows.len();
        Self::new(rows, len)
    }

    pub(crate) fn signed(self, retracts: bool) -> Self {
        Self { retracts, ..self }
    }

    pub(crate) fn get<C: 'static>(&self) -> &C {
        self.rows.downcast_ref().expect("a plan joins only steps of one row type")
    }

    pub(crate) fn take<C: 'static>(self) -> C {
        *self.rows.downcast().expect("a plan joins only steps of one row type")
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl Clone for Chunk {
    fn clone(&self) -> Self {
        (self.duplicate)(self).signed(self.retracts)
    }
}

/// The rows of a finished batch run, in a fixed order whatever the worker count.
pub fn in_order<T: 'static>(chunks: Vec<Chunk>) -> Vec<T> {
    let mut rows: Rows<T> = chunks.into_iter().flat_map(Chunk::take::<Rows<T>>).collect();
    rows.sort_by_key(|(stamp, _)| stamp.order());
    rows.into_iter().map(|(_, row)| row).collect()
}

/// An encoded key and its hash.
#[derive(Clone, Copy, Debug)]
pub struct KeyRef<'a> {
    /// The key.
    pub bytes: &'a [u8],
    /// Its [`hash_key`].
    pub hash: u64,
}

impl<'a> KeyRef<'a> {
    /// Hashes a key.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, hash: hash_key(bytes) }
    }

    /// Whether it has these bytes. The commonest key, one integer, needs no call of `memcmp`.
    #[inline]
    pub fn is(self, other: &[u8]) -> bool {
        match (<[u8; 8]>::try_from(self.bytes), <[u8; 8]>::try_from(other)) {
            (Ok(own), Ok(other)) => own == other,
            _ => self.bytes == other,
        }
    }
}

/// Where a row's key lies in its chunk.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KeySpan {
    pub hash: u64,
    start: u32,
    end: u32,
}

impl KeySpan {
    /// A join key with a `None` in it, which equals nothing.
    pub const NONE: Self = Self { hash: 0, start: u32::MAX, end: u32::MAX };

    /// The key that `writer` has written since `start`, still to be [hashed](KeyedRows::hashed).
    #[inline]
    pub fn written(writer: &KeyWriter, start: usize) -> Self {
        Self::at(0, start, writer.bytes.len())
    }

    #[inline]
    fn at(hash: u64, start: usize, end: usize) -> Self {
        let end = u32::try_from(end).expect("the keys of one chunk fit in 4 GiB");
        Self { hash, start: start as u32, end }
    }

    /// The key, or `None` for [`KeySpan::NONE`].
    #[inline]
    pub fn get(self, keys: &[u8]) -> Option<KeyRef<'_>> {
        let bytes = keys.get(self.start as usize..self.end as usize)?;
        Some(KeyRef { bytes, hash: self.hash })
    }

    /// The key, where it cannot be [`KeySpan::NONE`].
    #[inline]
    pub fn of(self, keys: &[u8]) -> KeyRef<'_> {
        self.get(keys).expect("only joins have keys that equal nothing")
    }
}

/// Rows with encoded keys, which share one buffer.
#[derive(Clone, Debug)]
pub(crate) struct KeyedRows<V> {
    /// The bytes of all keys, which each [`KeySpan`] points into.
    pub keys: Vec<u8>,
    pub rows: Vec<(KeySpan, Stamp, V)>,
}

impl<V> Default for KeyedRows<V> {
    fn default() -> Self {
        Self { keys: Vec::new(), rows: Vec::new() }
    }
}

impl<V> KeyedRows<V> {
    /// Hashes the keys, all at once. Hashing each key just after writing it is slower, because the
    /// processor stalls when it loads bytes whose store has not finished.
    pub fn hashed(keys: Vec<u8>, mut rows: Vec<(KeySpan, Stamp, V)>) -> Self {
        for (span, ..) in &mut rows {
            span.hash = span.get(&keys).map_or(0, |key| hash_key(key.bytes));
        }
        Self { keys, rows }
    }

    #[inline(always)]
    pub fn push(&mut self, key: Option<KeyRef<'_>>, stamp: Stamp, value: V) {
        let span = key.map_or(KeySpan::NONE, |key| {
            let start = self.keys.len();
            match <[u8; 8]>::try_from(key.bytes) {
                Ok(word) => self.keys.extend_from_slice(&word),
                Err(_) => self.keys.extend_from_slice(key.bytes),
            }
            KeySpan::at(key.hash, start, self.keys.len())
        });
        self.rows.push((span, stamp, value));
    }
}

/// How the chunks of one edge are written when they leave the process. Errors are the user's
/// `Serialize` or `Deserialize` failing.
#[derive(Clone, Copy)]
pub struct Wire {
    /// Appends a chunk's bytes.
    pub encode: fn(&Chunk, &mut Vec<u8>) -> Result<()>,
    /// Reads a whole chunk.
    pub decode: fn(&[u8]) -> Result<Chunk>,
}

impl Wire {
    pub(crate) fn keyed<V: Data>() -> Self {
        Self { encode: encode_keyed::<V>, decode: decode_keyed::<V> }
    }
}

fn encode_keyed<V: Data>(chunk: &Chunk, out: &mut Vec<u8>) -> Result<()> {
    let KeyedRows { keys, rows } = chunk.get::<KeyedRows<V>>();
    out.push(chunk.retracts.into());
    // One value for all rows, so that each field name is written once.
    codec::encode_all(rows.iter().map(|(_, _, value)| value), out)?;
    // Neighbouring rows have similar stamps, so each is written as its difference from the last.
    let (mut time, mut origin) = (0, 0);
    for (span, stamp, _) in rows {
        let key = span.get(keys);
        out.push(key.is_some().into());
        put_bytes(out, key.map_or(&[], |key| key.bytes));
        put_signed(out, stamp.time.wrapping_sub(std::mem::replace(&mut time, stamp.time)));
        put_varint(
            out,
            stamp.origin.0.wrapping_sub(std::mem::replace(&mut origin, stamp.origin.0)),
        );
    }
    Ok(())
}

fn decode_keyed<V: Data>(bytes: &[u8]) -> Result<Chunk> {
    let mut input = Cursor::new(bytes);
    let retracts = input.byte()? != 0;
    let values = codec::decode_from::<Vec<V>>(&mut input)?;
    let keys = Vec::with_capacity(input.rest().len());
    let mut rows = KeyedRows { keys, rows: Vec::with_capacity(values.len()) };
    let (mut time, mut origin) = (0_i64, 0_u64);
    for value in values {
        let (present, key) = (input.byte()? != 0, input.bytes()?);
        time = time.wrapping_add(input.signed()?);
        origin = origin.wrapping_add(input.varint()?);
        let stamp = Stamp { time, origin: Origin(origin) };
        rows.push(present.then(|| KeyRef::new(key)), stamp, value);
    }
    Ok(Chunk::keyed(rows).signed(retracts))
}

/// A chunk of rows that have no event time and come from no split.
pub fn unstamped<T: Data>(rows: Vec<T>) -> Chunk {
    let stamp = Stamp { time: Stamp::UNTIMED, origin: Origin::made(0) };
    Chunk::of(rows.into_iter().map(|row| (stamp, row)).collect())
}
