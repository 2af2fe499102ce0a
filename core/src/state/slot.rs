//! An entry in memory.

use crate::record::Packed;

/// An entry's place in its table. It holds until the entry is removed or the epoch ends, when the
/// table may spill.
pub(crate) type Id = u32;

pub(super) struct Slot<V> {
    pub key: Packed,
    /// The low half of the key's hash.
    pub tag: u32,
    /// When the entry is due.
    pub due: i64,
    /// Where the due index lists this entry, which is never after the bucket of `due`.
    pub listed_in: i64,
    /// Some version of this key is in a saved delta, so its removal must be saved too.
    pub saved: bool,
    /// The slot is on the table's `changed` list. The flag outlives the entry, as its place on the
    /// list does.
    pub changed: bool,
    /// What it adds to the table's `rows`.
    pub rows: u32,
    /// What it adds to the table's `heap`.
    pub heap: u32,
    /// `None` while the slot is free.
    pub value: Option<V>,
}

impl<V> Slot<V> {
    /// Notes that the value was saved in `encoded` bytes, and has `rows` rows.
    pub fn note_saved(&mut self, encoded: usize, rows: usize) {
        // No type says what it has allocated. Full-width numbers, pointers and spare capacity make
        // that about three times its encoding.
        let heap = if std::mem::needs_drop::<V>() { 3 * encoded } else { 0 };
        let clamped = |n: usize| u32::try_from(n).unwrap_or(u32::MAX);
        (self.saved, self.rows, self.heap) = (true, clamped(rows), clamped(heap));
    }

    /// Loads the parts of the slot that a look-up reads. The result only keeps the loads from being
    /// optimized away.
    #[inline]
    pub fn load_into_cache(&self) -> usize {
        let flags = usize::from(self.changed) + usize::from(self.value.is_some());
        self.key.ends() as usize ^ self.due as usize ^ flags
    }
}
