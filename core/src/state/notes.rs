//! What a step must still do for some keys when the batch ends.
//!
//! A step remembers that by the ids of the keys' entries. A spill within the batch ends those ids,
//! so the step first moves what it remembers here. Notes are a table, so that they count against
//! the budget and spill too. They are never in a checkpoint, since none outlasts its batch.

use super::entry::Entry;
use super::map::StateMap;
use super::table::{Cold, Table};
use crate::chunk::KeyRef;
use crate::error::Result;
use crate::record::Data;

/// Notes are handed over in pieces whose entries take about this much memory.
const PIECE_BYTES: u64 = 2 << 20;

/// What an entry is taken to need at least.
const SMALL_ENTRY: u64 = 512;

/// A key, and what has been noted of it.
pub(crate) type Note<V> = (Box<[u8]>, V);

pub(crate) struct Notes<V> {
    /// Every entry is due at 0, so that an expiry gives them all.
    table: StateMap<V>,
    /// The notes that have left `table`, and have not been handed over.
    leaving: Vec<Note<V>>,
    count: usize,
}

impl<V: Data> Default for Notes<V> {
    fn default() -> Self {
        Self { table: StateMap::default(), leaving: Vec::new(), count: 0 }
    }
}

impl<V: Data> Notes<V> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The notes, for bringing many of them into memory at once.
    pub fn entries(&mut self) -> &mut StateMap<V> {
        &mut self.table
    }

    /// Adds a note, unless the key has one: then `merge` gets that one and the new one.
    pub fn add(&mut self, key: &[u8], note: V, merge: impl FnOnce(&mut V, V)) -> Result<()> {
        let key = KeyRef::new(key);
        match self.table.find(key)? {
            Some(id) => merge(self.table.edit(id).1, note),
            None => {
                let id = self.table.insert(key, note);
                self.table.set_due(id, 0);
                self.count += 1;
            }
        }
        Ok(())
    }

    /// Removes a key's note, and gives it.
    pub fn take(&mut self, key: &[u8]) -> Result<Option<V>> {
        let found = self.table.find(KeyRef::new(key))?;
        self.count -= usize::from(found.is_some());
        Ok(found.map(|id| self.table.remove(id)))
    }

    /// Removes some notes and gives them, with their keys' entries in `entries` brought
    /// into memory. Once this has been called, nothing else may be until no note is left.
    pub fn take_some<E>(&mut self, entries: &mut StateMap<E>) -> Result<Vec<Note<V>>> {
        if self.leaving.is_empty() {
            self.table.start_expiry(0);
            for id in self.table.next_expired()?.unwrap_or_default() {
                self.leaving.push((self.table.key(id).into(), self.table.remove(id)));
            }
        }
        let count = PIECE_BYTES.div_ceil(entries.spilled_entry_bytes.max(SMALL_ENTRY)) as usize;
        let some = self.leaving.split_off(self.leaving.len().saturating_sub(count));
        self.count -= some.len();
        if self.count == 0 {
            *self = Self::default();
        }
        entries.bring_back(some.iter().map(|(key, _)| KeyRef::new(key))).map(|()| some)
    }
}

impl<V> Table for Notes<V> {
    fn save(&mut self, name: &str, _: &mut Vec<u8>) -> Result<()> {
        // A table spills only what it has saved.
        self.table.save(name, &mut Vec::new())
    }

    fn load(&mut self, _: Entry<'_>) -> Result<()> {
        Ok(())
    }

    fn rows(&self) -> u64 {
        0
    }

    fn next_due(&self) -> Option<i64> {
        None
    }

    fn weigh_changes(&mut self) {
        self.table.weigh_changes();
    }

    fn memory(&self) -> u64 {
        self.table.memory()
    }

    fn memory_brought_back(&self) -> u64 {
        0
    }

    fn cold(&self) -> Option<&dyn Cold> {
        self.table.cold()
    }

    fn spill(&mut self, open: &dyn Fn() -> Box<dyn Cold>) -> Result<()> {
        self.table.spill(open)
    }
}
