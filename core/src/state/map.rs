//! A table from encoded keys to live values, which knows what changed since it was last saved and
//! what is due by a given time. Saving costs what changed; expiring costs what expires.
//!
//! Once the table has spilled, an entry is either in memory or in the cold store, and never in
//! both. Every way to look for an entry brings it into memory first.

use std::sync::Arc;
use std::vec::IntoIter;

use super::due::{DueIndex, FRESH, UNLISTED, bucket_of};
use super::entry::{Entry, EntryKind, NEVER};
use super::index::Index;
use super::keys::Keys;
use super::prefetch::prefetch;
use super::slot::{Id, Slot};
use super::table::{BySerde, Codec, Cold, EachEntry};
use crate::chunk::{KeyRef, KeySpan, Stamp};
use crate::error::Result;
use crate::record::Data;

/// A table with fewer keys than this is in the processor's cache anyway.
const CACHED_KEYS: usize = 2048;

/// An entry is reached in three steps: its place in the index, its slot, and what its value points
/// to. Each is fetched this many rows before the next is, which is about how long a fetch takes.
const AHEAD: usize = 8;

const NOT_LIVE: &str = "the id is of a live entry";

pub(crate) struct StateMap<V> {
    pub(super) kind: EntryKind,
    pub(super) index: Index,
    /// The entries in memory, by id.
    pub(super) slots: Vec<Slot<V>>,
    /// The slots that hold no entry.
    pub(super) free: Vec<Id>,
    pub(super) keys: Keys,
    pub(super) due: DueIndex,
    expiry: Expiry,
    pub(super) unsaved: Unsaved,
    /// The rows of state in all entries, spilled ones too, as of when each was last saved.
    pub(super) rows: u64,
    /// About how much the values in memory had allocated, when each was last saved.
    pub(super) heap: u64,
    /// How many entries have been asked for and come back, since the table last spilled.
    pub(super) brought_back: usize,
    /// About how much memory an entry took, when the table last spilled.
    pub(super) spilled_entry_bytes: u64,
    /// Whether a [scan](StateMap::scan) is under way.
    pub(super) is_scanned: bool,
    pub(super) cold: Option<Box<dyn Cold>>,
    pub(super) codec: Arc<dyn Codec<V>>,
}

/// What the next delta must say.
pub(super) struct Unsaved {
    /// The slots that have been written to.
    pub changed: Vec<Id>,
    /// The tombstones, encoded.
    pub removed: Vec<u8>,
    /// The greatest time that entries have been expired through.
    pub expired_through: i64,
    /// Whether a saved entry has been removed with no tombstone, because that time covers it.
    pub has_expired: bool,
    /// About how much more the changed values have allocated. See [`Table::weigh_changes`](super::Table::weigh_changes).
    pub growth: u64,
}

/// How far [`StateMap::next_expired`] has come.
#[derive(Clone, Copy)]
enum Expiry {
    Done,
    InMemory { through: i64 },
    Spilled { through: i64 },
}

/// The rows of a chunk, whose entries are all in memory. See [`StateMap::look_up`].
pub(crate) struct LookUps<'k, T> {
    keys: &'k [u8],
    rows: IntoIter<(KeySpan, Stamp, T)>,
    /// The likely entries of the coming rows, by the number of rows that are left after each.
    guesses: [Id; AHEAD],
}

/// Some entries that are due. See [`StateMap::next_expired`].
#[derive(Default)]
pub(crate) struct Expired(IntoIter<Id>);

impl Expired {
    /// The next entry. `prefetch` is shown the values of later ones, to fetch what they point to.
    #[inline(always)]
    pub fn next<V>(&mut self, table: &StateMap<V>, prefetch: impl Fn(&V)) -> Option<Id> {
        let slot = |ahead| table.slots.get(*self.0.as_slice().get(ahead)? as usize);
        slot(2 * AHEAD).inspect(|slot| slot.prefetch());
        if let Some(Slot { tag, value: Some(value), .. }) = slot(AHEAD) {
            table.index.prefetch(*tag);
            prefetch(value);
        }
        self.0.next()
    }
}

impl IntoIterator for Expired {
    type Item = Id;
    type IntoIter = IntoIter<Id>;

    fn into_iter(self) -> IntoIter<Id> {
        self.0
    }
}

/// A row, and its key's entry.
pub(crate) struct Found<T> {
    pub key: KeySpan,
    /// `None` if the table does not have the key.
    pub entry: Option<Id>,
    pub stamp: Stamp,
    pub value: T,
}

impl<T> LookUps<'_, T> {
    /// The next row. Its entry is looked for only now, since an earlier row may have added it.
    #[inline(always)]
    pub fn next<V>(&mut self, table: &StateMap<V>) -> Option<Found<T>> {
        self.next_prefetching(table, |_| ())
    }

    /// The same. `prefetch` is shown the values of later rows, to fetch what they point to.
    #[inline(always)]
    pub fn next_prefetching<V>(
        &mut self,
        table: &StateMap<V>,
        prefetch: impl Fn(&V),
    ) -> Option<Found<T>> {
        if table.index.len() >= CACHED_KEYS {
            let tag = |ahead| {
                self.rows.as_slice().get(ahead).map(|(key, ..): &(KeySpan, _, _)| key.hash as u32)
            };
            tag(3 * AHEAD).inspect(|tag| table.index.prefetch(*tag));
            let guess = tag(2 * AHEAD).and_then(|tag| table.index.find(tag, |_| true));
            guess.inspect(|id| table.slots[*id as usize].prefetch());
            let sooner = &mut self.guesses[self.rows.len() % AHEAD];
            let sooner =
                table.slots.get(std::mem::replace(sooner, guess.unwrap_or(Id::MAX)) as usize);
            sooner.and_then(|slot| slot.value.as_ref()).inspect(|value| prefetch(value));
        }
        let (key, stamp, value) = self.rows.next()?;
        let entry = key.get(self.keys).and_then(|key| table.find_in_memory(key));
        Some(Found { key, entry, stamp, value })
    }
}

impl<V: Data> Default for StateMap<V> {
    fn default() -> Self {
        Self::with_codec(Arc::new(BySerde::default()))
    }
}

impl<V> StateMap<V> {
    pub fn with_codec(codec: Arc<dyn Codec<V>>) -> Self {
        Self {
            kind: EntryKind::Value,
            index: Index::default(),
            slots: Vec::new(),
            free: Vec::new(),
            keys: Keys::default(),
            due: DueIndex::default(),
            expiry: Expiry::Done,
            unsaved: Unsaved {
                changed: Vec::new(),
                removed: Vec::new(),
                expired_through: i64::MIN,
                has_expired: false,
                growth: 0,
            },
            rows: 0,
            heap: 0,
            brought_back: 0,
            spilled_entry_bytes: 0,
            is_scanned: false,
            cold: None,
            codec,
        }
    }

    /// The entry of a key, wherever it is.
    #[inline]
    pub fn find(&mut self, key: KeyRef<'_>) -> Result<Option<Id>> {
        match self.find_in_memory(key) {
            None if self.cold.is_some() => Ok(self.fetch(&[key])?.pop()),
            found => Ok(found),
        }
    }

    /// Looks only in memory. Once the table has spilled, `None` does not show that the key is absent.
    #[inline(always)]
    pub fn find_in_memory(&self, key: KeyRef<'_>) -> Option<Id> {
        let tag = key.hash as u32;
        self.index.find(tag, |id| key.is(self.key(id)))
    }

    /// Whether `id`, which may be any number, is the entry of this key.
    #[inline]
    pub(super) fn is_entry_of(&self, id: Id, key: &[u8]) -> bool {
        self.slots.get(id as usize).is_some_and(|slot| slot.value.is_some()) && self.key(id) == key
    }

    /// Finds the entry of each of a chunk's rows, which is quicker than asking for each alone.
    #[inline]
    pub fn look_up<'k, T>(
        &mut self,
        keys: &'k [u8],
        rows: Vec<(KeySpan, Stamp, T)>,
    ) -> Result<LookUps<'k, T>> {
        self.bring_back(rows.iter().filter_map(|(key, ..)| key.get(keys)))?;
        rows.iter().take(3 * AHEAD).for_each(|(key, ..)| self.index.prefetch(key.hash as u32));
        Ok(LookUps { keys, rows: rows.into_iter(), guesses: [Id::MAX; AHEAD] })
    }

    /// Has the entries of these keys in memory.
    #[inline]
    pub fn bring_back<'k>(&mut self, keys: impl Iterator<Item = KeyRef<'k>>) -> Result<()> {
        if self.cold.is_some() {
            let absent: Vec<_> = keys.filter(|key| self.find_in_memory(*key).is_none()).collect();
            self.fetch(&absent)?;
        }
        Ok(())
    }

    /// Starts to fetch the entries of a chunk's keys, for a step that will find them one by one.
    /// `prefetch` is shown their values, to fetch what those point to.
    pub fn prefetch_all(&self, hashes: impl Iterator<Item = u64> + Clone, prefetch: impl Fn(&V)) {
        if self.index.len() >= CACHED_KEYS {
            hashes.clone().for_each(|hash| self.index.prefetch(hash as u32));
            let guesses = hashes.filter_map(|hash| self.index.find(hash as u32, |_| true));
            let slots = guesses.map(|id| &self.slots[id as usize]);
            slots.clone().for_each(Slot::prefetch);
            slots.filter_map(|slot| slot.value.as_ref()).for_each(prefetch);
        }
    }

    /// Moves the entries that the cold store has of these keys into memory.
    fn fetch(&mut self, keys: &[KeyRef<'_>]) -> Result<Vec<Id>> {
        let ids = self.take_from_cold(|cold, take| cold.take(keys, take))?;
        // An expiry that is past the entries in memory would miss one that has just joined them.
        if let Expiry::Spilled { through } = self.expiry {
            let is_missed = ids.iter().any(|id| self.due(*id) <= through);
            assert!(!is_missed, "no entry that is due is looked up while its table expires");
        }
        ids.iter().for_each(|id| self.list_as_due(*id, self.due(*id)));
        self.brought_back += ids.len();
        Ok(ids)
    }

    /// Puts the entries that `ask` takes from the cold store in memory, but not in the due index.
    fn take_from_cold(
        &mut self,
        ask: impl FnOnce(&mut dyn Cold, EachEntry<'_>) -> Result<()>,
    ) -> Result<Vec<Id>> {
        let mut ids = Vec::new();
        let Some(mut cold) = self.cold.take() else { return Ok(ids) };
        let outcome = ask(&mut *cold, &mut |entry| self.add_saved(entry).map(|id| ids.push(id)));
        self.cold = Some(cold);
        outcome.map(|()| ids)
    }

    /// Puts a saved entry in memory, but not in the due index.
    pub(super) fn add_saved(&mut self, entry: Entry<'_>) -> Result<Id> {
        let bytes = entry.value.unwrap_or_default();
        let value = self.codec.decode(bytes)?;
        let id = self.fill_slot(KeyRef { bytes: entry.key, hash: entry.hash() }, value);
        let slot = &mut self.slots[id as usize];
        slot.due = entry.due;
        slot.note_saved(&*self.codec, bytes.len());
        self.heap += u64::from(slot.heap);
        Ok(id)
    }

    /// Adds a key that has been looked for and not found.
    #[inline]
    pub fn insert(&mut self, key: KeyRef<'_>, value: V) -> Id {
        let id = self.fill_slot(key, value);
        self.note_changed(id);
        id
    }

    #[inline]
    fn fill_slot(&mut self, key: KeyRef<'_>, value: V) -> Id {
        let mut slot = Slot {
            key: self.keys.add(key.bytes),
            tag: key.hash as u32,
            due: NEVER,
            listed_in: UNLISTED,
            saved: false,
            changed: false,
            rows: 0,
            heap: 0,
            value: Some(value),
        };
        let id = if let Some(id) = self.free.pop() {
            // Free slots lie anywhere, and have long left the cache.
            let later = self.free.len().checked_sub(AHEAD).map(|at| self.free[at]);
            later.inspect(|id| self.slots[*id as usize].prefetch());
            slot.changed = self.slots[id as usize].changed;
            self.slots[id as usize] = slot;
            id
        } else {
            self.slots.push(slot);
            Id::try_from(self.slots.len() - 1).expect("a worker holds under 2^32 keys of a step")
        };
        self.index.insert(key.hash as u32, id);
        id
    }

    #[inline]
    fn note_changed(&mut self, id: Id) {
        if !std::mem::replace(&mut self.slots[id as usize].changed, true) {
            self.unsaved.changed.push(id);
        }
    }

    #[inline]
    pub fn key(&self, id: Id) -> &[u8] {
        self.keys.get(&self.slots[id as usize].key)
    }

    #[inline]
    pub fn get(&self, id: Id) -> &V {
        self.slots[id as usize].value.as_ref().expect(NOT_LIVE)
    }

    /// The entry's key and value. The value will be saved.
    #[inline(always)]
    pub fn edit(&mut self, id: Id) -> (&[u8], &mut V) {
        self.note_changed(id);
        self.edit_unsaved(id)
    }

    /// Like [`StateMap::edit`], but the value will not be saved. It is for reading a collection,
    /// and for a change that is followed by [`StateMap::set_due`] or [`StateMap::remove`].
    #[inline(always)]
    pub fn edit_unsaved(&mut self, id: Id) -> (&[u8], &mut V) {
        let slot = &mut self.slots[id as usize];
        (self.keys.get(&slot.key), slot.value.as_mut().expect(NOT_LIVE))
    }

    #[inline]
    pub fn due(&self, id: Id) -> i64 {
        self.slots[id as usize].due
    }

    /// Sets when the entry is due. It will be saved.
    #[inline]
    pub fn set_due(&mut self, id: Id, due: i64) {
        self.note_changed(id);
        self.list_as_due(id, due);
    }

    /// Has the entry be due at this time, unless it is due sooner.
    #[inline]
    pub fn set_due_by(&mut self, id: Id, due: i64) {
        if due < self.due(id) {
            self.set_due(id, due);
        }
    }

    /// Sets the due time in the slot and in the index. Lists are ordered: the fresh one, the buckets,
    /// and last the place of the unlisted. An entry must be on a list that is not after its bucket.
    /// So one whose time moves on can stay where it is, and is moved when that list comes up.
    #[inline]
    pub(super) fn list_as_due(&mut self, id: Id, due: i64) {
        let slot = &mut self.slots[id as usize];
        let (bucket, sooner) = (bucket_of(due), due < slot.due);
        slot.due = due;
        if due != NEVER && bucket < slot.listed_in {
            slot.listed_in = FRESH;
            self.due.add(FRESH, id, due);
        } else if sooner && (slot.listed_in == FRESH || slot.listed_in == bucket) {
            self.due.bring_forward(slot.listed_in, due);
        }
    }

    pub fn remove(&mut self, id: Id) -> V {
        self.index.remove(self.slots[id as usize].tag, id);
        self.free_slot(id)
    }

    /// Removes every entry that is due by `through`.
    pub fn remove_expired(&mut self, through: i64) -> Result<()> {
        self.start_expiry(through);
        while let Some(mut expired) = self.next_expired()? {
            while let Some(id) = expired.next(self, |_| ()) {
                self.remove(id);
            }
        }
        Ok(())
    }

    #[inline]
    fn free_slot(&mut self, id: Id) -> V {
        let (slot, unsaved) = (&mut self.slots[id as usize], &mut self.unsaved);
        // A delta's expiry time removes the entries of earlier deltas by their *saved* due times.
        // Only an entry that has not changed since is known to have that time still.
        let is_covered = !slot.changed
            && unsaved.expired_through != i64::MIN
            && slot.due <= unsaved.expired_through;
        if slot.saved && is_covered {
            unsaved.has_expired = true;
        } else if slot.saved {
            let key = self.keys.get(&slot.key);
            Entry { key, kind: self.kind, due: 0, value: None }.write(&mut unsaved.removed);
        }
        self.keys.remove(&slot.key);
        slot.listed_in = UNLISTED;
        self.rows -= u64::from(slot.rows);
        self.heap -= u64::from(slot.heap);
        self.free.push(id);
        slot.value.take().expect(NOT_LIVE)
    }

    /// Has [`StateMap::next_expired`] give the entries that are due by `through`.
    ///
    /// The next delta may say that *every* saved entry due by then is gone, whichever worker has
    /// it. So all workers must expire a table through the same time, and each must go through all
    /// its entries before it saves.
    pub fn start_expiry(&mut self, through: i64) {
        if through != i64::MIN {
            // The entries that are never due have the greatest time, which no expiry may cover.
            self.expiry = Expiry::InMemory { through: through.min(NEVER - 1) };
        }
    }

    /// Some more of those entries: first all that are in memory, and then the spilled ones, a few
    /// thousand at a time. The caller must remove each, or call [`StateMap::set_due`] for it.
    pub fn next_expired(&mut self) -> Result<Option<Expired>> {
        if let Expiry::InMemory { through } = self.expiry {
            self.expiry = Expiry::Spilled { through };
            let expired = self.take_due(through);
            if !expired.is_empty() {
                return Ok(Some(Expired(expired.into_iter())));
            }
        }
        let next_spilled = self.cold.as_ref().and_then(|cold| cold.next_due());
        if let Expiry::Spilled { through } = self.expiry
            && next_spilled.is_some_and(|due| due <= through)
        {
            let expired = self.take_from_cold(|cold, take| cold.take_due(through, take))?;
            return Ok(Some(Expired(expired.into_iter())));
        }
        self.expiry = Expiry::Done;
        Ok(None)
    }

    /// Whether an expiry under way has left an entry due, which it would give again from the cold store.
    pub(super) fn has_kept_due_entry(&self) -> bool {
        let Expiry::Spilled { through } = self.expiry else { return false };
        self.due.earliest().is_some_and(|due| due <= through)
    }

    /// Takes the entries that are due by `through` out of the due index.
    fn take_due(&mut self, through: i64) -> Vec<Id> {
        let (mut due, mut later) = (Vec::new(), Vec::new());
        self.unsaved.expired_through = self.unsaved.expired_through.max(through);
        while let Some((place, ids)) = self.due.pop(through) {
            for (at, &id) in ids.iter().enumerate() {
                ids.get(at + 2 * AHEAD).inspect(|id| prefetch(&self.slots[**id as usize].due));
                let slot = &mut self.slots[id as usize];
                if slot.listed_in != place {
                    continue;
                }
                slot.listed_in = UNLISTED;
                if slot.due <= through {
                    due.push(id);
                } else if slot.due != NEVER {
                    later.push((id, slot.due));
                }
            }
        }
        for (at, &(id, time)) in later.iter().enumerate() {
            later.get(at + 2 * AHEAD).inspect(|(id, _)| prefetch(&self.slots[*id as usize].due));
            self.slots[id as usize].listed_in = bucket_of(time);
            self.due.add(bucket_of(time), id, time);
        }
        due
    }

    /// The entries in memory.
    pub fn ids(&self) -> impl Iterator<Item = Id> + '_ {
        (0..).zip(&self.slots).filter_map(|(id, slot)| slot.value.is_some().then_some(id))
    }
}
