//! Reads one snapshot of a table or a query, as a single batch.
//!
//! `typed` has the source and its reader, which fetches rows through a `scan` and has `decode` make
//! the user's type of them. `renames` refuses a type that would silently miss a column.

pub(super) mod decode;
pub(super) mod renames;
mod scan;
mod typed;

pub(super) use typed::Relation;
pub use typed::TableSource;
