//! How a [`StateMap`]'s entries leave memory and come back: by the checkpoint, and by the cold store.

use super::map::Slot;
use super::{Cold, Entry, Id, SectionWriter, StateMap, Table, Take, rank};
use crate::chunk::KeyRef;
use crate::codec::hash_key;
use crate::error::Result;

impl<V> Slot<V> {
    /// Notes that the value was saved in `encoded` bytes, and has `rows` rows.
    fn weigh(&mut self, encoded: usize, rows: usize) {
        // No type says what it has allocated. Full-width numbers, pointers and spare capacity make
        // that about three times its encoding.
        let value = if std::mem::needs_drop::<V>() { 3 * encoded } else { 0 };
        let clamped = |n: usize| u32::try_from(n).unwrap_or(u32::MAX);
        (self.saved, self.rows, self.heap) = (true, clamped(rows), clamped(value));
    }
}

impl<V> StateMap<V> {
    /// Puts a saved entry in memory, but not in the due index.
    fn admit(&mut self, Entry { key, due, value }: Entry<'_>) -> Result<Id> {
        let bytes = value.unwrap_or_default();
        let value = self.codec.decode(bytes)?;
        let rows = self.codec.rows(&value);
        let id = self.place(KeyRef::new(key), value);
        let slot = &mut self.slots[id as usize];
        slot.due = due;
        slot.weigh(bytes.len(), rows);
        self.heap += u64::from(slot.heap);
        Ok(id)
    }

    /// Puts the entries that `ask` takes from the cold store in memory, but not in the due index.
    pub(super) fn recall(
        &mut self,
        ask: impl FnOnce(&mut dyn Cold, Take<'_>) -> Result<()>,
    ) -> Result<Vec<Id>> {
        let mut ids = Vec::new();
        let Some(mut cold) = self.cold.take() else { return Ok(ids) };
        let outcome = ask(&mut *cold, &mut |entry| self.admit(entry).map(|id| ids.push(id)));
        self.cold = Some(cold);
        outcome.map(|()| ids)
    }

    /// Shows some of the spilled entries. See [`Cold::scan`].
    pub fn scan_spilled(
        &self,
        from: usize,
        mut show: impl FnMut(&[u8], &V) -> Result<()>,
    ) -> Result<Option<usize>> {
        let Some(cold) = &self.cold else { return Ok(None) };
        cold.scan(from, &mut |Entry { key, value, .. }| {
            show(key, &self.codec.decode(value.unwrap_or_default())?)
        })
    }

    fn hand_over(&self, order: &[(u64, Id)], take: Take<'_>) -> Result<()> {
        let mut bytes = Vec::new();
        for some in order.chunks(64) {
            // The slots lie anywhere. Loaded together, their cache misses overlap.
            let slots = || some.iter().map(|(_, id)| &self.slots[*id as usize]);
            std::hint::black_box(slots().fold(0, |all, slot| {
                all ^ slot.key.bytes().map_or(0, <[u8]>::len) ^ slot.due as usize
            }));
            for Slot { key, due, value, .. } in slots() {
                bytes.clear();
                self.codec
                    .encode(value.as_ref().expect("the id is of a live entry"), &mut bytes)?;
                take(Entry { key: self.keys.get(key), due: *due, value: Some(&bytes) })?;
            }
        }
        Ok(())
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
                section.push(Entry {
                    key: self.keys.get(&slot.key),
                    due: slot.due,
                    value: Some(&bytes),
                });
                let (rows, heap) = (slot.rows, slot.heap);
                slot.weigh(bytes.len(), self.codec.rows(value));
                self.rows = self.rows + u64::from(slot.rows) - u64::from(rows);
                self.heap = self.heap + u64::from(slot.heap) - u64::from(heap);
            }
        }
        section.append(&mut self.removed);
        Ok(())
    }

    fn load(&mut self, entry: Entry<'_>) -> Result<()> {
        let id = self.admit(entry)?;
        self.file(id, entry.due);
        self.rows += u64::from(self.slots[id as usize].rows);
        Ok(())
    }

    fn rows(&self) -> u64 {
        self.rows
    }

    fn next_due(&self) -> Option<i64> {
        self.cold.iter().filter_map(|cold| cold.next_due()).chain(self.due.earliest()).min()
    }

    fn memory(&self) -> u64 {
        // The index is about half full, and the due index lists an id.
        let entry = size_of::<Slot<V>>() + 2 * size_of::<(u32, Id)>() + size_of::<Id>();
        (self.index.len() * entry + self.keys.bytes) as u64 + self.heap
    }

    fn cold(&self) -> Option<&dyn Cold> {
        self.cold.as_deref()
    }

    fn spill(&mut self, open: &dyn Fn() -> Box<dyn Cold>) -> Result<()> {
        assert!(self.changed.is_empty(), "a table spills only what it has saved");
        let ranked = |id| (rank(hash_key(self.key(id))), id);
        let mut order: Vec<_> = self.ids().map(ranked).collect();
        order.sort_unstable_by_key(|(rank, _)| *rank);
        let mut cold = self.cold.take().unwrap_or_else(open);
        cold.store(order.len(), &mut |take| self.hand_over(&order, take))?;
        (self.cold, self.heap, self.due) = (Some(cold), 0, Default::default());
        // Their room is kept for the entries to come, which saves the system clearing it again.
        self.index.clear();
        self.slots.clear();
        self.free.clear();
        self.keys = Default::default();
        Ok(())
    }
}
