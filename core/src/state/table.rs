//! What a table and the engine ask of each other.

use super::entry::Entry;
use super::heap::heap_of;
use crate::chunk::KeyRef;
use crate::codec;
use crate::error::Result;
use crate::record::Data;

/// A table as the engine sees it.
pub trait Table {
    /// Appends the changes since the last call, if there are any, as a section called `name`.
    fn save(&mut self, name: &str, out: &mut Vec<u8>) -> Result<()>;
    /// Adds a saved entry, which has a value.
    fn load(&mut self, entry: Entry<'_>) -> Result<()>;
    /// How many groups, panes or stored rows it held when it was last saved.
    fn rows(&self) -> u64;
    /// No entry is due before this.
    fn next_due(&self) -> Option<i64>;
    /// Estimates, from a sample, how much the values have grown since they were last saved.
    fn weigh_changes(&mut self);
    /// About how many bytes it has allocated, with its values as they were last saved or weighed.
    fn memory(&self) -> u64;
    /// About how many of those are for entries that have been asked for since it last spilled them.
    fn memory_brought_back(&self) -> u64;
    /// Where its other entries are, once it has spilled.
    fn cold(&self) -> Option<&dyn Cold>;
    /// Moves every entry out of memory, to the store that `open` gave the first time. The table
    /// must have no unsaved changes. In the middle of a scan or an expiry that a spill would upset,
    /// it does nothing.
    fn spill(&mut self, open: &dyn Fn() -> Box<dyn Cold>) -> Result<()>;
}

/// A function that is given entries, one at a time. None of them is a tombstone.
pub type EachEntry<'a> = &'a mut dyn FnMut(Entry<'_>) -> Result<()>;

/// The *cold store*: the entries of a table that have been spilled out of memory. They are all in
/// the checkpoint too, so it need not be durable.
pub trait Cold: Send {
    /// Adds the `count` entries that `fill` gives, in order of [`rank`](super::rank). The store has
    /// none of their keys yet.
    fn store(
        &mut self,
        count: usize,
        fill: &mut dyn FnMut(EachEntry<'_>) -> Result<()>,
    ) -> Result<()>;
    /// Hands over, and forgets, the entries that it has of these keys, among which one may be twice.
    fn take(&mut self, keys: &[KeyRef<'_>], take: EachEntry<'_>) -> Result<()>;
    /// Hands over, and forgets, a few thousand of the entries that are due by `through`.
    fn take_due(&mut self, through: i64, take: EachEntry<'_>) -> Result<()>;
    /// Shows a few thousand entries, and gives where to go on from. The first call is from 0.
    fn scan(&self, from: usize, show: EachEntry<'_>) -> Result<Option<usize>>;
    /// When the next entry is due.
    fn next_due(&self) -> Option<i64>;
    /// The bytes of memory that it takes to find entries.
    fn memory(&self) -> u64;
    /// The bytes that it has on disk.
    fn disk(&self) -> u64;
}

/// How a table's values are saved.
pub(crate) trait Codec<V>: Send + Sync {
    fn encode(&self, value: &V, out: &mut Vec<u8>) -> Result<()>;
    fn decode(&self, bytes: &[u8]) -> Result<V>;
    /// How many rows of state a value counts as.
    fn rows(&self, value: &V) -> usize;
    /// About how many bytes it has allocated.
    fn heap(&self, value: &V) -> usize;
}

/// The codec of a serde type, with the functions that measure it.
pub(crate) struct BySerde<V> {
    pub rows: fn(&V) -> usize,
    pub heap: fn(&V) -> usize,
}

/// For a value that is one row.
impl<V: Data> Default for BySerde<V> {
    fn default() -> Self {
        Self { rows: |_| 1, heap: heap_of }
    }
}

impl<V: Data> Codec<V> for BySerde<V> {
    fn rows(&self, value: &V) -> usize {
        (self.rows)(value)
    }

    fn heap(&self, value: &V) -> usize {
        (self.heap)(value)
    }

    fn encode(&self, value: &V, out: &mut Vec<u8>) -> Result<()> {
        codec::encode(value, out)
    }

    fn decode(&self, bytes: &[u8]) -> Result<V> {
        codec::decode(bytes)
    }
}
