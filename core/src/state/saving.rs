//! How a [`StateMap`]'s entries are written to the checkpoint and to the cold store, and loaded.

use super::delta::SectionWriter;
use super::entry::{Entry, rank};
use super::heap::room_of;
use super::map::{StateMap, Unsaved};
use super::slot::{Id, Slot, clamped};
use super::table::{Cold, EachEntry, Table};
use crate::error::Result;

/// How many of the changed values are weighed between two saves.
const SAMPLE: usize = 64;

/// How far [`StateMap::scan`] has come.
#[derive(Clone, Copy)]
pub(crate) enum Scan {
    Start,
    /// See [`Cold::scan`].
    Spilled(usize),
}

impl<V> StateMap<V> {
    /// Shows some of the entries, and gives where to go on from. The spilled ones stay on disk.
    /// What `show` changes is not saved.
    pub fn scan(
        &mut self,
        from: Scan,
        mut show: impl FnMut(&[u8], &mut V) -> Result<()>,
    ) -> Result<Option<Scan>> {
        let next = match (from, &self.cold) {
            (Scan::Spilled(from), Some(cold)) => {
                let next = cold.scan(from, &mut |Entry { key, value, .. }| {
                    show(key, &mut self.codec.decode(value.unwrap_or_default())?)
                })?;
                next.map(Scan::Spilled)
            }
            _ => {
                for Slot { key, value, heap, .. } in &mut self.slots {
                    let Some(value) = value else { continue };
                    show(self.keys.get(key), value)?;
                    // It may have read parts of itself back.
                    let grown = clamped(self.codec.heap(value)).saturating_sub(*heap);
                    (*heap, self.heap) = (*heap + grown, self.heap + u64::from(grown));
                }
                self.cold.is_some().then_some(Scan::Spilled(0))
            }
        };
        self.is_scanned = next.is_some();
        Ok(next)
    }

    /// Gives `take` these entries, encoded.
    fn encode_all(&self, ranked: &[(u64, Id)], take: EachEntry<'_>) -> Result<()> {
        let mut bytes = Vec::new();
        for some in ranked.chunks(64) {
            some.iter().for_each(|(_, id)| self.slots[*id as usize].prefetch());
            for &(_, id) in some {
                bytes.clear();
                self.codec.encode(self.get(id), &mut bytes)?;
                let (key, due) = (self.key(id), self.due(id));
                take(Entry { key, kind: self.kind, due, value: Some(&bytes) })?;
            }
        }
        Ok(())
    }
}

impl<V> Table for StateMap<V> {
    fn save(&mut self, name: &str, out: &mut Vec<u8>) -> Result<()> {
        let unsaved = &mut self.unsaved;
        unsaved.growth = 0;
        let has_expired = std::mem::take(&mut unsaved.has_expired);
        let expired_through = std::mem::replace(&mut unsaved.expired_through, i64::MIN);
        if unsaved.changed.is_empty() && unsaved.removed.is_empty() && !has_expired {
            return Ok(());
        }
        let expired_through = if has_expired { expired_through } else { i64::MIN };
        let mut section = SectionWriter::new(out, name, expired_through);
        let mut bytes = Vec::new();
        // The changes are forgotten here, before they are committed. That is safe because a commit
        // that fails ends the run.
        //
        // Values come before tombstones. A key that was removed and added again has both, and of
        // two entries for a key in one delta, the first counts.
        let mut changed = unsaved.changed.drain(..);
        while let Some(id) = changed.next() {
            changed.as_slice().get(8).inspect(|later| self.slots[**later as usize].prefetch());
            let slot = &mut self.slots[id as usize];
            slot.changed = false;
            let Some(value) = &slot.value else { continue };
            bytes.clear();
            self.codec.encode(value, &mut bytes)?;
            let key = self.keys.get(&slot.key);
            section.push(Entry { key, kind: self.kind, due: slot.due, value: Some(&bytes) });
            let (rows, heap) = (slot.rows, slot.heap);
            slot.note_saved(&*self.codec, bytes.len());
            self.rows = self.rows + u64::from(slot.rows) - u64::from(rows);
            self.heap = self.heap + u64::from(slot.heap) - u64::from(heap);
        }
        section.append(&mut unsaved.removed);
        Ok(())
    }

    fn load(&mut self, entry: Entry<'_>) -> Result<()> {
        let id = self.add_saved(entry)?;
        self.list_as_due(id, entry.due);
        self.rows += u64::from(self.slots[id as usize].rows);
        Ok(())
    }

    fn rows(&self) -> u64 {
        self.rows
    }

    fn next_due(&self) -> Option<i64> {
        self.cold.iter().filter_map(|cold| cold.next_due()).chain(self.due.earliest()).min()
    }

    fn weigh_changes(&mut self) {
        let changed = &self.unsaved.changed;
        let growth = |id: &Id| {
            let Slot { value, heap, .. } = &self.slots[*id as usize];
            value.as_ref().map_or(0, |value| self.codec.heap(value)).saturating_sub(*heap as usize)
        };
        // An odd step does not keep to one side of pages that are made in pairs.
        let step = (changed.len() / SAMPLE) | 1;
        self.unsaved.growth =
            (step * changed.iter().step_by(step).map(growth).sum::<usize>()) as u64;
    }

    fn memory(&self) -> u64 {
        let Unsaved { changed, removed, growth, .. } = &self.unsaved;
        let entries = self.index.allocation_size() + room_of(&self.slots) + self.keys.memory();
        let lists = room_of(&self.free) + room_of(changed) + room_of(removed) + self.due.memory();
        (entries + lists) as u64 + self.heap + growth
    }

    fn memory_brought_back(&self) -> u64 {
        let entries = self.index.len().max(self.brought_back).max(1);
        self.memory() / entries as u64 * self.brought_back as u64
    }

    fn cold(&self) -> Option<&dyn Cold> {
        self.cold.as_deref()
    }

    fn spill(&mut self, open: &dyn Fn() -> Box<dyn Cold>) -> Result<()> {
        assert!(self.unsaved.changed.is_empty(), "a table spills only what it has saved");
        if self.is_scanned || self.has_kept_due_entry() {
            return Ok(());
        }
        if !self.index.is_empty() {
            let with_rank = |id| (rank(self.kind.hash(self.key(id))), id);
            let mut ranked: Vec<_> = self.ids().map(with_rank).collect();
            ranked.sort_unstable_by_key(|(rank, _)| *rank);
            let mut cold = self.cold.take().unwrap_or_else(open);
            cold.store(ranked.len(), &mut |take| self.encode_all(&ranked, take))?;
            self.cold = Some(cold);
            self.spilled_entry_bytes = self.memory() / ranked.len() as u64;
        }
        // The room goes too, since another step may be the one that needs it next.
        (self.index, self.slots, self.free, self.keys, self.due) = Default::default();
        (self.unsaved.changed, self.unsaved.removed) = Default::default();
        (self.heap, self.brought_back) = (0, 0);
        Ok(())
    }
}
