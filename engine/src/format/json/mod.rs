//! JSON, with one set of rules wherever a row comes from.
//!
//! A row is tried three ways, each slower and more lenient than the last: by the fast path
//! (`read`), by serde_json, and by serde_json after `repair` has respelled it. Only the last words
//! an error, so the first two may decline whatever they are not sure of.

mod codec;
mod declined;
mod files;
mod keys;
mod probe;
mod read;
mod repair;
mod scan;
#[cfg(test)]
mod tests;
mod value;
mod values;
mod write;

pub use codec::Json;
pub(super) use files::JsonFiles;
