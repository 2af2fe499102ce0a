//! JSON, with one set of rules wherever a row comes from.
//!
//! A row is tried three ways, each slower and more lenient than the last: by the fast path
//! (`read`), by serde_json, and by `lenient`, which knows the row's schema. Only the last words an
//! error, so the first two may decline whatever they are not sure of.

mod absent;
mod codec;
mod declined;
mod decoder;
mod digits;
mod files;
mod keys;
mod lenient;
mod misread;
mod numbers;
mod object;
mod probe;
mod read;
mod scan;
#[cfg(test)]
mod tests;
mod value;
mod values;
mod write;

pub use codec::Json;
pub(super) use files::JsonFiles;
pub(crate) use lenient::{Lenient, read_value};
pub(crate) use misread::Misread;
pub(crate) use write::{not_finite, to_string};
