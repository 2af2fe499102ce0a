//! Folders of files, to read and to write, in any [format](crate::format).
//!
//! `source` decides what to read and `sink` when to publish what is written. `input` opens what the
//! source has planned, for a format to read.

mod builder;
mod input;
mod names;
mod options;
mod sink;
mod source;

pub use builder::Files;
