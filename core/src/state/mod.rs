//! Keyed state: what every stateful step keeps, and the form in which it is saved.
//!
//! A step's state is a few *tables*. A table maps encoded keys to values, and each key belongs to
//! one worker: some bits of its hash are its *key group*, and each worker has a range of those.
//!
//! Where a key holds many items, such as the rows of a join or a processor's timers,
//! its value has a `Collection` of them, in order of a sub-key. A small collection lies in the
//! value itself. A large one is a tree of *pages*, each an entry of its own, so that one more item
//! costs the logarithm of their number to find, to save and to read back from disk.
//!
//! An entry can be *due* at some time, as a window is at its end. Times are in microseconds. A table finds the entries that
//! are due without looking at the others.
//!
//! | File | Job |
//! | --- | --- |
//! | `map`, with `slot`, `keys` and `due` | A table in memory: finding, changing and expiring entries |
//! | `collection`, `pair`, `items`, `pages` | The ordered items of one key, what can be done to them, and where their pages lie |
//! | `table`, `saving` | What the engine asks of a table: to save its changes, to load, and to *spill* to disk |
//! | `heap`, `notes` | What a value has allocated, and what a step remembers over a spill within a batch |
//! | `entry`, `delta`, `layer`, `merge` | The bytes: an entry, a table's changes, an epoch's in order, and several read as one |
//!
//! At the end of an epoch each table writes what has changed as a *delta*. The engine sorts the
//! workers' deltas into a *layer*, and a checkpoint's state is its layers, oldest first. On a
//! restart, a [`Merge`] of them gives each entry that is still alive, to be loaded by its worker.

mod collection;
mod delta;
mod due;
mod entry;
mod heap;
mod index;
mod items;
mod keys;
mod layer;
mod map;
mod merge;
mod notes;
mod pages;
mod pair;
mod prefetch;
mod saving;
mod slot;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use collection::{Child, Collection, Item};
pub use delta::{Section, SectionWriter, sections};
pub use entry::{Entry, EntryKind, NEVER, rank};
pub(crate) use heap::{allocation, heap_of, room_of};
pub(crate) use items::{Items, Visit};
pub use layer::LayerWriter;
pub(crate) use map::{Found, StateMap};
pub use merge::{Merge, MergedTable, Pieces};
pub(crate) use notes::Notes;
pub(crate) use pages::{PageNumber, Pages};
pub(crate) use pair::At;
pub(crate) use prefetch::prefetch;
pub(crate) use saving::Scan;
pub(crate) use slot::Id;
pub(crate) use table::{BySerde, Codec};
pub use table::{Cold, EachEntry, Table};
