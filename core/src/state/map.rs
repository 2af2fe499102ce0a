//! A table from encoded keys to live values, which knows what changed since it was last saved and
//! what is due by a given time. Saving costs what changed; expiring costs what expires.

use std::sync::Arc;

use hashbrown::HashTable;
use smallvec::SmallVec;

use super::due::{DueIndex, FRESH, UNFILED, bucket_of};
use super::{Entry, SectionWriter};
use crate::chunk::KeyRef;
use crate::codec;
use crate::error::Result;
use crate::record::Data;

/// The due time of an entry that never is.
pub const NEVER: i64 = i64::MAX;

/// A table as the engine sees it.
pub trait Table {
    /// Appends the changes since the last call, if there are any, as a section called `name`.
    fn save(&mut self, name: &str, out: &mut Vec<u8>) -> Result<()>;
    /// Adds a saved entry.
    fn load(&mut self, entry: Entry<'_>) -> Result<()>;
    /// How many groups, panes or stored rows it held when it was last saved.
    fn rows(&self) -> u64;
    /// No entry is due before this.
    fn next_due(&self) -> Option<i64>;
}

/// How a table's values are saved.
pub(crate) trait Codec<V>: Send + Sync {
    fn encode(&self, value: &V, out: &mut Vec<u8>) -> Result<()>;
    fn decode(&self, bytes: &[u8]) -> Result<V>;
    /// How many rows of state a value counts as.
    fn rows(&self, value: &V) -> usize;
}

/// The codec of a serde type, with the function that counts its rows.
pub(crate) struct BySerde<V>(pub fn(&V) -> usize);

impl<V: Data> Codec<V> for BySerde<V> {
    fn rows(&self, value: &V) -> usize {
        self.0(value)
    }

    fn encode(&self, value: &V, out: &mut Vec<u8>) -> Result<()> {
        codec::encode(value, out)
    }

    fn decode(&self, bytes: &[u8]) -> Result<V> {
        codec::decode(bytes)
    }
}

/// An entry's place in its table, valid until the entry is removed.
pub(crate) type Id = u32;

struct Slot<V> {
    key: SmallVec<[u8; 40]>,
    hash: u64,
    due: i64,
    /// Where the due index lists this entry, which is never after the bucket of `due`.
    filed: i64,
    /// Some version of this key is in a saved delta.
    saved: bool,
    /// The slot is on the `changed` list. The flag outlives the entry, as its place on the list does.
    changed: bool,
    /// What it adds to the table's `rows`.
    rows: u32,
    value: Option<V>,
}

/// The hash that the index uses, which has a tag's bits at both ends.
#[inline]
fn spread(tag: u32) -> u64 {
    u64::from(tag) << 32 | u64::from(tag)
}

#[inline]
fn index(index: &mut HashTable<(u32, Id)>, hash: u64, id: Id) {
    index.insert_unique(spread(hash as u32), (hash as u32, id), |(tag, _)| spread(*tag));
}

pub(crate) struct StateMap<V> {
    /// Each entry's id, with enough of its hash that growing the index reads no slot.
    index: HashTable<(u32, Id)>,
    slots: Vec<Slot<V>>,
    free: Vec<Id>,
    changed: Vec<Id>,
    removed: Vec<SmallVec<[u8; 40]>>,
    due: DueIndex,
    /// The greatest time that entries have been taken through since the last save.
    mark: i64,
    /// Whether a saved entry has been dropped on the strength of `mark` alone.
    mark_matters: bool,
    rows: u64,
    codec: Arc<dyn Codec<V>>,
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
            due: DueIndex::default(),
            mark: i64::MIN,
            mark_matters: false,
            rows: 0,
            codec,
        }
    }

    #[inline]
    pub fn find(&self, key: KeyRef<'_>) -> Option<Id> {
        let tag = key.hash as u32;
        let same = |&(other, id): &(u32, Id)| other == tag && key.is(&self.slots[id as usize].key);
        self.index.find(spread(tag), same).map(|(_, id)| *id)
    }

    /// Brings the entries of these keys into the cache. The loads of this loop overlap, as those of
    /// a loop that does real work for each key do not.
    #[inline]
    pub fn warm(&self, hashes: impl Iterator<Item = u64>) {
        const CACHED_KEYS: usize = 4096;
        if self.index.len() < CACHED_KEYS {
            return;
        }
        let candidate =
            |hash: u64| self.index.find(spread(hash as u32), |_| true).map(|(_, id)| *id);
        let ids: Vec<_> = hashes.filter_map(candidate).collect();
        let touch = |id: Id| {
            let slot = &self.slots[id as usize];
            slot.key.len() + usize::from(slot.changed) + usize::from(slot.value.is_some())
        };
        std::hint::black_box(ids.into_iter().map(touch).sum::<usize>());
    }

    /// Adds a key that is not in the table.
    #[inline]
    pub fn insert(&mut self, key: KeyRef<'_>, value: V) -> Id {
        let id = self.place(key, value);
        self.touch(id);
        id
    }

    #[inline]
    fn place(&mut self, key: KeyRef<'_>, value: V) -> Id {
        let mut slot = Slot {
            key: SmallVec::from_slice(key.bytes),
            hash: key.hash,
            due: NEVER,
            filed: UNFILED,
            saved: false,
            changed: false,
            rows: 0,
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
        index(&mut self.index, key.hash, id);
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
    pub fn get(&self, id: Id) -> (KeyRef<'_>, &V) {
        let slot = &self.slots[id as usize];
        let value = slot.value.as_ref().expect("the id is of a live entry");
        (KeyRef { bytes: &slot.key, hash: slot.hash }, value)
    }

    /// The entry, which will be saved.
    #[inline]
    pub fn edit(&mut self, id: Id) -> (KeyRef<'_>, &mut V) {
        self.touch(id);
        let slot = &mut self.slots[id as usize];
        let value = slot.value.as_mut().expect("the id is of a live entry");
        (KeyRef { bytes: &slot.key, hash: slot.hash }, value)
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
    fn file(&mut self, id: Id, due: i64) {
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
        let hash = spread(self.slots[id as usize].hash as u32);
        if let Ok(entry) = self.index.find_entry(hash, |(_, other)| *other == id) {
            entry.remove();
        }
        self.vacate(id)
    }

    /// Removes every entry that is due by `through`.
    pub fn remove_due(&mut self, through: i64) {
        let due = self.take_due(through);
        if due.len() * 4 <= self.slots.len() {
            return due.into_iter().for_each(|id| _ = self.remove(id));
        }
        // Indexing the rest again is quicker than finding each of so many. Slots are reused from
        // the end of the free list, and so in the order in which they lie in memory.
        due.into_iter().rev().for_each(|id| _ = self.vacate(id));
        self.index.clear();
        for (id, slot) in (0..).zip(&self.slots).filter(|(_, slot)| slot.value.is_some()) {
            index(&mut self.index, slot.hash, id);
        }
    }

    #[inline]
    fn vacate(&mut self, id: Id) -> V {
        let slot = &mut self.slots[id as usize];
        if slot.saved && (slot.changed || self.mark == i64::MIN || slot.due > self.mark) {
            self.removed.push(std::mem::take(&mut slot.key));
        } else {
            self.mark_matters |= slot.saved;
        }
        slot.filed = UNFILED;
        self.rows -= u64::from(slot.rows);
        self.free.push(id);
        slot.value.take().expect("the id is of a live entry")
    }

    /// The entries due by `through`. The caller must remove each or give it a new due time.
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

    pub fn ids(&self) -> impl Iterator<Item = Id> + '_ {
        (0..).zip(&self.slots).filter_map(|(id, slot)| slot.value.is_some().then_some(id))
    }
}

impl<V> Table for StateMap<V> {
    fn save(&mut self, name: &str, out: &mut Vec<u8>) -> Result<()> {
        let mark = std::mem::replace(&mut self.mark, i64::MIN);
        let mark = if std::mem::take(&mut self.mark_matters) { mark } else { i64::MIN };
        if self.changed.is_empty() && self.removed.is_empty() && mark == i64::MIN {
            return Ok(());
        }
        let mut section = SectionWriter::new(out, name, mark);
        let mut bytes = Vec::new();
        // Values come before tombstones: of two entries for a key in one delta, the first counts.
        for id in self.changed.drain(..) {
            let slot = &mut self.slots[id as usize];
            slot.changed = false;
            if let Some(value) = &slot.value {
                bytes.clear();
                self.codec.encode(value, &mut bytes)?;
                section.push(Entry { key: &slot.key, due: slot.due, value: Some(&bytes) });
                let rows = self.codec.rows(value) as u32;
                self.rows = self.rows + u64::from(rows) - u64::from(slot.rows);
                (slot.saved, slot.rows) = (true, rows);
            }
        }
        self.removed
            .drain(..)
            .for_each(|key| section.push(Entry { key: &key, due: 0, value: None }));
        Ok(())
    }

    fn load(&mut self, entry: Entry<'_>) -> Result<()> {
        if let Some(bytes) = entry.value {
            let value = self.codec.decode(bytes)?;
            let rows = self.codec.rows(&value) as u32;
            let id = self.place(KeyRef::new(entry.key), value);
            let slot = &mut self.slots[id as usize];
            (slot.saved, slot.rows) = (true, rows);
            self.rows += u64::from(rows);
            self.file(id, entry.due);
        }
        Ok(())
    }

    fn rows(&self) -> u64 {
        self.rows
    }

    fn next_due(&self) -> Option<i64> {
        self.due.earliest()
    }
}
