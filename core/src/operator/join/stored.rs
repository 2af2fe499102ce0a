//! The rows that a join stores, and the form in which they are saved.

use serde::ser::SerializeTuple;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::codec::{OwnedKey, decode, decode_key};
use crate::error::Result;
use crate::operator::route::WindowedKey;
use crate::record::Data;
use crate::state::{Collection, Entry, Item, Visit};
use crate::time::Timestamp;

/// The table of each key's rows, or of their roots where they are many.
pub(super) const ROWS: &str = "rows";
/// The tables of the pages of each side.
pub(super) const LEFT: &str = "left";
pub(super) const RIGHT: &str = "right";

/// A row that waits for matches.
#[derive(Clone)]
pub(super) struct Stored<T> {
    pub time: i64,
    /// Whether it has had one.
    pub matched: bool,
    pub row: T,
}

/// One key's rows of one side, in order of time.
pub(super) type Rows<T> = Collection<Stored<T>>;

impl<T> Stored<T> {
    /// Notes a match. Only the first is a change that must be saved.
    #[inline]
    pub fn note_match(&mut self) -> Visit {
        if std::mem::replace(&mut self.matched, true) { Visit::Next } else { Visit::Changed }
    }
}

impl<T: Send + 'static> Item for Stored<T> {
    type SubKey = i64;

    #[inline]
    fn sub_key(&self) -> &i64 {
        &self.time
    }
}

/// It is saved as a tuple. The row is handed over as itself, and not inside a tuple of references,
/// so that the codec can see that it is a record.
impl<T: Serialize> Serialize for Stored<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut tuple = serializer.serialize_tuple(3)?;
        tuple.serialize_element(&self.time)?;
        tuple.serialize_element(&self.matched)?;
        tuple.serialize_element(&self.row)?;
        tuple.end()
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Stored<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (time, matched, row) = Deserialize::deserialize(deserializer)?;
        Ok(Self { time, matched, row })
    }
}

/// A key of a join, a row's time, and the row on its side.
pub type JoinRow<K, L, R> = (K, Timestamp, Option<L>, Option<R>);

/// The rows in an entry of one of a join's tables. `by_window` says that it joins within windows.
pub fn saved_join_rows<K: OwnedKey, L: Data, R: Data>(
    by_window: bool,
    table: &str,
    entry: Entry<'_>,
) -> Result<Vec<JoinRow<K, L, R>>> {
    let value = entry.value.unwrap_or_default();
    let (lefts, rights): (Rows<L>, Rows<R>) = match table {
        LEFT => (decode(value)?, Rows::default()),
        RIGHT => (Rows::default(), decode(value)?),
        _ => decode(value)?,
    };
    let key = match by_window {
        true => WindowedKey::read(entry.owner()).key.unwrap_or_default(),
        false => entry.owner(),
    };
    let lefts = lefts.into_own_items().map(|left| (left.time, Some(left.row), None));
    let rights = rights.into_own_items().map(|right| (right.time, None, Some(right.row)));
    let row =
        |(time, left, right)| Ok((decode_key(key)?, Timestamp::from_micros(time), left, right));
    lefts.chain(rights).map(row).collect()
}
