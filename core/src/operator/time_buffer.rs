//! Holds each key's rows until the watermark has passed them, and then gives them in order of time.
//!
//! Rows of one time are given together, in the order of their arrival. A row at the watermark may still
//! come, so a row waits until the watermark is past it. It is then no earlier than the watermark of the
//! eviction before, and so is late for no later step.

use std::sync::Arc;

use super::route::InOrder;
use super::{Closing, NamedTable, StepContext};
use crate::chunk::{CHUNK_ROWS, Chunk, KeyRef, Origin, Stamp};
use crate::error::Result;
use crate::record::Data;
use crate::state::{At, BySerde, Collection, Found, Id, Items, NEVER, Pages, StateMap};

/// A row at its time.
pub(super) type Timed<T> = At<i64, T>;

/// The watermark that is past `time`.
#[inline]
pub(super) fn past(time: i64) -> i64 {
    time.saturating_add(1).min(NEVER - 1)
}

/// The stamp of the `nth` row that a key has at a time. It keeps those in order for later steps.
#[inline]
pub(super) fn released(key: KeyRef<'_>, time: i64, nth: u32) -> Stamp {
    Stamp { time, origin: Origin::made(key.hash.wrapping_add(nth.into())) }
}

/// How many of `rows` have the first one's time.
#[inline]
pub(super) fn ties<T>(rows: &[Timed<T>]) -> usize {
    rows.iter().take_while(|row| row.place == rows[0].place).count()
}

pub(super) struct TimeBuffer<T: Data> {
    arriving: InOrder<T>,
    /// A key is due when the watermark is past its first row.
    keys: StateMap<Collection<Timed<T>>>,
    pages: Pages<Collection<Timed<T>>>,
}

impl<T: Data> TimeBuffer<T> {
    pub fn new() -> Self {
        let codec = Arc::new(BySerde { rows: Collection::len, heap: Collection::heap });
        Self {
            arriving: InOrder::default(),
            keys: StateMap::with_codec(codec.clone()),
            pages: Pages::new(codec),
        }
    }

    pub fn push(&mut self, chunk: Chunk) {
        self.arriving.push(chunk);
    }

    fn rows(&mut self, id: Id) -> Items<'_, Timed<T>> {
        let (key, root) = self.keys.edit(id);
        Items { key, root, pages: &mut self.pages }
    }

    /// Stores the tick's rows.
    pub fn close(&mut self, closing: &Closing, cx: &StepContext) -> Result<()> {
        for chunk in self.arriving.take() {
            let mut rows = self.keys.look_up(&chunk.keys, chunk.rows)?;
            while let Some(Found { key, entry, stamp, value }) = rows.next(&self.keys) {
                let key = key.of(&chunk.keys);
                let id = entry.unwrap_or_else(|| self.keys.insert(key, Collection::default()));
                self.keys.set_due_by(id, past(stamp.time));
                self.rows(id).insert(At { place: stamp.time, value })?;
            }
        }
        if closing.evicts {
            self.keys.start_expiry(cx.watermark);
        }
        Ok(())
    }

    /// Some more of the keys that have rows to give. The caller must [`take`](Self::take) all of those.
    pub fn next_due(&mut self) -> Result<Option<Vec<Id>>> {
        Ok(self.keys.next_expired()?.map(Vec::from_iter))
    }

    pub fn key(&self, id: Id) -> KeyRef<'_> {
        KeyRef::new(self.keys.key(id))
    }

    /// Gives `each` the rows of a key that the watermark is past: about a chunk at a time, and all of one
    /// time at once. It must leave `rows` empty.
    pub fn take(
        &mut self,
        id: Id,
        watermark: i64,
        rows: &mut Vec<Timed<T>>,
        mut each: impl FnMut(KeyRef<'_>, &mut Vec<Timed<T>>) -> Result<()>,
    ) -> Result<()> {
        loop {
            let (mut count, mut last, mut next) = (0, i64::MIN, None);
            let wanted = |&At { place: time, .. }: &Timed<T>| {
                let is_wanted = past(time) <= watermark && (count < CHUNK_ROWS || time == last);
                (count, last, next) = (count + 1, time, (!is_wanted).then_some(past(time)));
                is_wanted
            };
            self.rows(id).remove_while(
                |_| false,
                wanted,
                |row| {
                    rows.push(row);
                    Ok(())
                },
            )?;
            if !rows.is_empty() {
                each(self.key(id), rows)?;
            }
            match next {
                Some(due) if due <= watermark => continue,
                Some(due) => self.keys.set_due(id, due),
                None => drop(self.keys.remove(id)),
            }
            return Ok(());
        }
    }

    pub fn tables(&mut self) -> [NamedTable<'_>; 2] {
        [
            NamedTable::new("waiting", &mut self.keys),
            NamedTable::new("waiting-pages", self.pages.table()),
        ]
    }
}
