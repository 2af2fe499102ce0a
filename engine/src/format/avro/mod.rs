//! Avro: single values for messages, and container files.
//!
//! The conversion is our own, because it needs both schemas. The crates for Avro give serde a time as
//! a bare number, whatever its unit, and set their limits on memory for the whole process.
//!
//! | File | Holds |
//! | --- | --- |
//! | `schema`, `derive` | A schema, parsed from its JSON, and the JSON for a record's type |
//! | `bytes` | Avro's numbers and lengths, and the limits on what a value may claim to hold |
//! | `resolve`, `de`, `leaf` | Reading: which field is which, nested values, and plain ones |
//! | `ser`, `writer` | Writing, by any schema that fits the row: nested values, and plain ones |
//! | `codec` | [`Avro`], for messages |
//! | `container`, `files` | The blocks of a file, and the file format |

mod bytes;
mod codec;
mod container;
mod de;
mod derive;
mod files;
#[cfg(test)]
mod fuzz_tests;
mod leaf;
mod resolve;
mod schema;
mod ser;
mod writer;

pub use codec::Avro;
pub(super) use files::AvroFiles;
#[cfg(feature = "schema-registry")]
pub(super) use {bytes::put_bytes, codec::AvroEncoder, resolve::Resolved, schema::AvroSchema};
