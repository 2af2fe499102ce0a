//! The rows that a processor is not given yet, because unread input has rows that are earlier.
//!
//! A backlog is read file by file, or a long stretch of each partition at a time. Live, the same rows
//! would have come mixed, and none more than the watermark's delay before an earlier one. So a row
//! that is too far ahead waits here, in the state, until no unread row can be that far before it.
//!
//! A key's rows wait in the order in which they came, except that a row goes before all that are more
//! than the delay after it. Input that keeps its watermark's promise thus keeps its order.

use std::sync::Arc;

use serde::ser::SerializeTuple;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::chunk::{CHUNK_ROWS, KeyRef, Origin, Stamp};
use crate::error::Result;
use crate::operator::NamedTable;
use crate::record::Data;
use crate::state::{BySerde, Collection, Id, Item, Items, NEVER, Pages, StateMap};

/// A row that waits.
#[derive(Clone)]
pub(super) struct Waiting<T> {
    /// Its time, or that of the latest row which it stays behind.
    pub turn: i64,
    pub time: i64,
    /// Its epoch and its origin, which means nothing in a later epoch. It is not saved.
    pub read: Option<(u64, Origin)>,
    pub row: T,
}

impl<T: Send + 'static> Item for Waiting<T> {
    type SubKey = i64;

    fn sub_key(&self) -> &i64 {
        &self.turn
    }
}

/// It is saved as a tuple, in which the codec can see that the row is a record.
impl<T: Serialize> Serialize for Waiting<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut tuple = serializer.serialize_tuple(3)?;
        tuple.serialize_element(&self.turn)?;
        tuple.serialize_element(&self.time)?;
        tuple.serialize_element(&self.row)?;
        tuple.end()
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Waiting<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (turn, time, row) = Deserialize::deserialize(deserializer)?;
        Ok(Self { turn, time, read: None, row })
    }
}

/// Each key's waiting rows. A key is due at the watermark that its first row's turn would give.
pub(super) struct RowsAhead<T: Data> {
    delay: i64,
    pub keys: StateMap<Collection<Waiting<T>>>,
    pages: Pages<Collection<Waiting<T>>>,
}

impl<T: Data> RowsAhead<T> {
    pub fn new(delay: i64) -> Self {
        let codec = Arc::new(BySerde { rows: Collection::len, heap: Collection::heap });
        Self { delay, keys: StateMap::with_codec(codec.clone()), pages: Pages::new(codec) }
    }

    fn rows(&mut self, id: Id) -> Items<'_, Waiting<T>> {
        let (key, root) = self.keys.edit(id);
        Items { key, root, pages: &mut self.pages }
    }

    /// Adds a row that was read in `epoch`. One from after the `horizon` goes behind the others, and
    /// does not wait for its own time.
    pub fn add(
        &mut self,
        key: KeyRef<'_>,
        (stamp, row): (Stamp, T),
        epoch: u64,
        horizon: i64,
    ) -> Result<()> {
        let found = self.keys.find(key)?;
        let id = found.unwrap_or_else(|| self.keys.insert(key, Collection::default()));
        let Stamp { time, origin } = stamp;
        let latest = time.saturating_add(self.delay);
        let turn = match self.rows(id).last_before(|turn| *turn <= latest)? {
            Some(behind) if time > horizon || behind > time => behind,
            _ => time,
        };
        self.keys.set_due_by(id, due(turn, self.delay));
        self.rows(id).insert(Waiting { turn, time, read: Some((epoch, origin)), row })
    }

    /// Takes a key's next rows that are due by `through`, a chunk at most. Once it gives none, the
    /// key has its new due time or is gone.
    pub fn take_due(&mut self, id: Id, through: i64) -> Result<Vec<Waiting<T>>> {
        let (delay, mut places, mut taken) = (self.delay, 0..CHUNK_ROWS, Vec::new());
        let wanted = |row: &Waiting<T>| due(row.turn, delay) <= through && places.next().is_some();
        let mut rows = self.rows(id);
        rows.remove_while(
            |_| false,
            wanted,
            |row| {
                taken.push(row);
                Ok(())
            },
        )?;
        if taken.is_empty() {
            match rows.first(|_| false, |row| due(row.turn, delay))? {
                Some(next) => self.keys.set_due(id, next),
                None => drop(self.keys.remove(id)),
            }
        }
        Ok(taken)
    }

    pub fn tables(&mut self) -> [NamedTable<'_>; 2] {
        [
            NamedTable::new("ahead", &mut self.keys),
            NamedTable::new("ahead-pages", self.pages.table()),
        ]
    }
}

fn due(turn: i64, delay: i64) -> i64 {
    turn.saturating_sub(delay).min(NEVER - 1)
}
