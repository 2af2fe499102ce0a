//! A table from encoded keys to live values, which knows what changed since it was last saved and
//! what is due by a given time. Saving costs what changed; expiring costs what expires.
//!
//! Once it has spilled, an entry is either here or in the cold store. So a key must be fetched before
//! it is looked for, and no [`Id`] may be held over the end of an epoch.

use std::sync::Arc;
use std::vec::IntoIter;

use hashbrown::HashTable;

use super::due::{DueIndex, FRESH, UNFILED, bucket_of};
use super::keys::Keys;
use super::{BySerde, Codec, Cold, Entry, NEVER};
use crate::chunk::{KeyRef, KeySpan, KeyedRows, Stamp};
use crate::error::Result;
use crate::record::{Data, Packed};

/// An entry's place in its table, valid until the entry is removed.
pub(crate) type Id = u32;

pub(super) struct Slot<V> {
    pub key: Packed,
    /// The low half of the key's hash.
    pub tag: u32,
    pub due: i64,
    /// Where the due index lists this entry, which is never after the bucket of `due`.
    pub filed: i64,
    /// Some version of this key is in a saved delta.
    pub saved: bool,
    /// The slot is on the `changed` list. The flag outlives the entry, as its place on the list does.
    pub changed: bool,
    /// What it adds to the table's `rows`.
    pub rows: u32,
    /// What it adds to the table's `heap`.
    pub heap: u32,
    pub value: Option<V>,
}

/// A table with fewer keys than this is in the cache anyway.
const CACHED_KEYS: usize = 2048;

/// How many rows' entries are brought into the cache at a time.
const AHEAD: usize = 32;

/// The hash that the index uses, which has a tag's bits at both ends.
#[inline]
fn spread(tag: u32) -> u64 {
    u64::from(tag) << 32 | u64::from(tag)
}

#[inline]
fn index(index: &mut HashTable<(u32, Id)>, tag: u32, id: Id) {
    index.insert_unique(spread(tag), (tag, id), |(tag, _)| spread(*tag));
}

pub(crate) struct StateMap<V> {
    /// Each entry's id, with enough of its hash that growing the index reads no slot.
    pub(super) index: HashTable<(u32, Id)>,
    pub(super) slots: Vec<Slot<V>>,
    pub(super) free: Vec<Id>,
    pub(super) changed: Vec<Id>,
    /// The tombstones of the next delta.
    pub(super) removed: Vec<u8>,
    pub(super) keys: Keys,
    pub(super) due: DueIndex,
    /// The greatest time that entries have been taken through since the last save.
    pub(super) mark: i64,
    /// Whether a saved entry has been dropped on the strength of `mark` alone.
    pub(super) mark_matters: bool,
    pub(super) rows: u64,
    /// About how much memory the entries have outside their slots.
    pub(super) heap: u64,
    pub(super) cold: Option<Box<dyn Cold>>,
    pub(super) codec: Arc<dyn Codec<V>>,
}

impl<V: Data> Default for StateMap<V> {
    fn default() -> Self {
        Self::with_codec(Arc::new(BySerde(|_| 1)))
    }
}

impl<V> StateMap<V> {
    pub fn with_codec(codec: Arc<dyn Codec<V>>) -> Self {
        Self {
            index: HashTable::new(),
            slots: Vec::new(),
            free: Vec::new(),
            changed: Vec::new(),
            removed: Vec::new(),
            keys: Keys::default(),
            due: DueIndex::default(),
            mark: i64::MIN,
            mark_matters: false,
            rows: 0,
            heap: 0,
            cold: None,
            codec,
        }
    }

    #[inline]
    pub fn find(&self, key: KeyRef<'_>) -> Option<Id> {
        let tag = key.hash as u32;
        let same = |&(other, id): &(u32, Id)| other == tag && key.is(self.key(id));
        self.index.find(spread(tag), same).map(|(_, id)| *id)
    }

    /// Brings the entries of a chunk's keys into memory.
    #[inline]
    pub fn fetch<T>(&mut self, chunk: &KeyedRows<T>) -> Result<()> {
        self.fetch_keys(chunk.rows.iter().filter_map(|(span, ..)| span.get(&chunk.keys)))
    }

    /// Brings the entries of these keys into memory.
    #[inline]
    pub fn fetch_keys<'a>(&mut self, keys: impl IntoIterator<Item = KeyRef<'a>>) -> Result<()> {
        if self.cold.is_none() {
            return Ok(());
        }
        let absent: Vec<_> = keys.into_iter().filter(|key| self.find(*key).is_none()).collect();
        for id in self.recall(|cold, take| cold.take(&absent, take))? {
            self.file(id, self.due(id));
        }
        Ok(())
    }

    /// The next of a chunk's rows. Now and then it brings the entries of the rows to come into the cache.
    #[inline]
    pub fn next_row<T>(
        &self,
        rows: &mut IntoIter<(KeySpan, Stamp, T)>,
    ) -> Option<(KeySpan, Stamp, T)> {
        if rows.len().is_multiple_of(AHEAD) && self.index.len() >= CACHED_KEYS {
            self.warm(&mut rows.as_slice().iter().map(|(key, ..)| key.hash as u32));
        }
        rows.next()
    }

    /// The loads of these loops overlap, as those of a loop that does real work for each key do not.
    #[inline(never)]
    fn warm(&self, tags: &mut impl Iterator<Item = u32>) {
        let mut ids = [0; AHEAD];
        for (id, tag) in ids.iter_mut().zip(tags) {
            *id = self.index.find(spread(tag), |_| true).map_or(0, |(_, id)| *id);
        }
        let touch = |id: &Id| {
            let slot = &self.slots[*id as usize];
            slot.key.bytes().map_or(0, <[u8]>::len)
                ^ slot.due as usize
                ^ usize::from(slot.value.is_some())
        };
        std::hint::black_box(ids.iter().map(touch).fold(0, |all, one| all ^ one));
    }

    /// Adds a key that is not in the table.
    #[inline]
    pub fn insert(&mut self, key: KeyRef<'_>, value: V) -> Id {
        let id = self.place(key, value);
        self.touch(id);
        id
    }

    #[inline]
    pub(super) fn place(&mut self, key: KeyRef<'_>, value: V) -> Id {
        let mut slot = Slot {
            key: self.keys.add(key.bytes),
            tag: key.hash as u32,
            due: NEVER,
            filed: UNFILED,
            saved: false,
            changed: false,
            rows: 0,
            heap: 0,
            value: Some(value),
        };
        let id = if let Some(id) = self.free.pop() {
            slot.changed = self.slots[id as usize].changed;
            self.slots[id as usize] = slot;
            id
        } else {
            self.slots.push(slot);
            Id::try_from(self.slots.len() - 1).expect("a worker holds under 2^32 keys of a step")
        };
        index(&mut self.index, key.hash as u32, id);
        id
    }

    #[inline]
    pub fn find_or_insert(&mut self, key: KeyRef<'_>, new: impl FnOnce() -> V) -> Id {
        self.find(key).unwrap_or_else(|| self.insert(key, new()))
    }

    #[inline]
    fn touch(&mut self, id: Id) {
        if !std::mem::replace(&mut self.slots[id as usize].changed, true) {
            self.changed.push(id);
        }
    }

    #[inline]
    pub fn key(&self, id: Id) -> &[u8] {
        self.keys.get(&self.slots[id as usize].key)
    }

    #[inline]
    pub fn get(&self, id: Id) -> (&[u8], &V) {
        (self.key(id), self.slots[id as usize].value.as_ref().expect("the id is of a live entry"))
    }

    /// The entry, which will be saved.
    #[inline(always)]
    pub fn edit(&mut self, id: Id) -> (&[u8], &mut V) {
        self.touch(id);
        let slot = &mut self.slots[id as usize];
        (self.keys.get(&slot.key), slot.value.as_mut().expect("the id is of a live entry"))
    }

    #[inline]
    pub fn due(&self, id: Id) -> i64 {
        self.slots[id as usize].due
    }

    #[inline]
    pub fn set_due(&mut self, id: Id, due: i64) {
        self.touch(id);
        self.file(id, due);
    }

    /// An entry whose time moves on stays where it is filed, and is moved when that bucket comes up.
    #[inline]
    pub(super) fn file(&mut self, id: Id, due: i64) {
        let slot = &mut self.slots[id as usize];
        let (bucket, sooner) = (bucket_of(due), due < slot.due);
        slot.due = due;
        if due != NEVER && bucket < slot.filed {
            slot.filed = FRESH;
            self.due.file(FRESH, due, Some(id));
        } else if sooner && (slot.filed == FRESH || slot.filed == bucket) {
            self.due.file(slot.filed, due, None);
        }
    }

    pub fn remove(&mut self, id: Id) -> V {
        let hash = spread(self.slots[id as usize].tag);
        if let Ok(entry) = self.index.find_entry(hash, |(_, other)| *other == id) {
            entry.remove();
        }
        self.vacate(id)
    }

    /// Removes every entry that is due by `through`.
    pub fn remove_due(&mut self, through: i64) -> Result<()> {
        let due = self.take_due(through);
        self.remove_all(due);
        while let Some(due) = self.take_spilled_due(through)? {
            due.into_iter().for_each(|id| _ = self.remove(id));
        }
        Ok(())
    }

    fn remove_all(&mut self, due: Vec<Id>) {
        if due.len() * 4 <= self.slots.len() {
            return due.into_iter().for_each(|id| _ = self.remove(id));
        }
        // Indexing the rest again is quicker than finding each of so many. Slots are reused from
        // the end of the free list, and so in the order in which they lie in memory.
        due.into_iter().rev().for_each(|id| _ = self.vacate(id));
        self.index.clear();
        for (id, slot) in (0..).zip(&self.slots).filter(|(_, slot)| slot.value.is_some()) {
            index(&mut self.index, slot.tag, id);
        }
    }

    #[inline]
    fn vacate(&mut self, id: Id) -> V {
        let slot = &mut self.slots[id as usize];
        if slot.saved && (slot.changed || self.mark == i64::MIN || slot.due > self.mark) {
            Entry { key: self.keys.get(&slot.key), due: 0, value: None }.write(&mut self.removed);
        } else {
            self.mark_matters |= slot.saved;
        }
        self.keys.remove(&slot.key);
        slot.filed = UNFILED;
        self.rows -= u64::from(slot.rows);
        self.heap -= u64::from(slot.heap);
        self.free.push(id);
        slot.value.take().expect("the id is of a live entry")
    }

    /// The entries in memory that are due by `through`. The caller must remove each or give it a
    /// new due time, and then do the same with those of [`StateMap::take_spilled_due`].
    pub fn take_due(&mut self, through: i64) -> Vec<Id> {
        let (mut due, mut later) = (Vec::new(), Vec::new());
        if through == i64::MIN {
            return due;
        }
        // Entries that are never due have the greatest time, and no mark may cover them.
        let through = through.min(NEVER - 1);
        self.mark = self.mark.max(through);
        while let Some((bucket, ids)) = self.due.pop(through) {
            for id in ids {
                let slot = &mut self.slots[id as usize];
                if slot.filed == bucket {
                    slot.filed = UNFILED;
                    if slot.due <= through { &mut due } else { &mut later }.push(id);
                }
            }
        }
        for id in later {
            let slot = &mut self.slots[id as usize];
            if slot.due != NEVER {
                slot.filed = bucket_of(slot.due);
                self.due.file(slot.filed, slot.due, Some(id));
            }
        }
        due
    }

    /// Some more of the spilled entries that are due by `through`, until there are none.
    pub fn take_spilled_due(&mut self, through: i64) -> Result<Option<Vec<Id>>> {
        let (due, through) =
            (self.cold.as_ref().and_then(|cold| cold.next_due()), through.min(NEVER - 1));
        let any = through != i64::MIN && due.is_some_and(|due| due <= through);
        any.then(|| self.recall(|cold, take| cold.take_due(through, take))).transpose()
    }

    /// The entries in memory.
    pub fn ids(&self) -> impl Iterator<Item = Id> + '_ {
        (0..).zip(&self.slots).filter_map(|(id, slot)| slot.value.is_some().then_some(id))
    }
}
