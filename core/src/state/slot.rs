//! An entry in memory.

use super::prefetch::prefetch;
use super::table::Codec;
use crate::record::Packed;

/// An entry's place in its table. It holds until the entry is removed or the table spills.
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

#[inline]
pub(super) fn clamped(n: usize) -> u32 {
    u32::try_from(n).unwrap_or(u32::MAX)
}

impl<V> Slot<V> {
    /// Notes that the value has been saved, in `encoded` bytes.
    #[inline]
    pub fn note_saved(&mut self, codec: &dyn Codec<V>, encoded: usize) {
        let Some(value) = &self.value else { return };
        // A record is saved with the fields that serde skips, and those are not weighed.
        let least = encoded.saturating_sub(size_of::<V>());
        let heap = if std::mem::needs_drop::<V>() { codec.heap(value).max(least) } else { 0 };
        (self.saved, self.rows, self.heap) = (true, clamped(codec.rows(value)), clamped(heap));
    }

    /// Starts to fetch the parts of the slot that a look-up reads.
    #[inline(always)]
    pub fn prefetch(&self) {
        prefetch(&self.key);
        prefetch(self.key.last_word());
        prefetch(&self.changed);
        prefetch(&self.value);
    }
}
