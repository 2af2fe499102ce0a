//! Where a table's entries go when they do not fit in memory.
//!
//! Each spill writes a file of entries in order of hash. An entry is alive in one place only, so
//! taking it back sets a bit and writes nothing. The files have no names, so a crash leaves nothing
//! behind, and they are never synced, since a restart needs only the checkpoint.

mod changes;
mod file;
mod filter;
mod store;
#[cfg(test)]
mod tests;

pub(crate) use changes::SpilledChanges;
pub(crate) use store::SpillStore;
