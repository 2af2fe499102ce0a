//! Debezium's JSON envelope, with or without its schema, as edits of a table.
//!
//! `envelope` makes an edit of a record. Its cells hold plain JSON, which `values` makes of Kafka
//! Connect's encodings, and `rows` reads those as any other JSON is read.

mod envelope;
#[cfg(test)]
mod fuzz_tests;
mod rows;
mod values;

pub(crate) use envelope::Envelopes;
pub(crate) use rows::RowDecoder;
pub(crate) use values::Encoding;
