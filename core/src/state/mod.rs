//! Keyed state: the table that every stateful step is built on, and the files of its changes.

mod delta;
mod due;
mod keys;
mod layer;
mod map;
mod merge;
mod saving;
mod table;
#[cfg(test)]
mod tests;

pub use delta::{Entry, Section, SectionWriter, sections};
pub use layer::{LayerWriter, rank};
pub(crate) use map::{Id, StateMap};
pub use merge::{Merge, Pieces};
pub(crate) use table::{BySerde, Codec};
pub use table::{Cold, NEVER, Table, Take};

/// What a stateful step's state means, by aspect. A checkpoint opens only if these still agree.
pub type Meaning = std::collections::BTreeMap<String, String>;
