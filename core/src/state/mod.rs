//! Keyed state: the table that every stateful step is built on, and the files of its changes.

mod delta;
mod due;
mod map;
#[cfg(test)]
mod tests;

pub use delta::{Entry, Section, SectionWriter, merge, sections};
pub(crate) use map::{BySerde, Codec, Id, StateMap};
pub use map::{NEVER, Table};
