//! A compact, self-describing encoding for state and exchanged rows.
//!
//! Any serde type must come back as it went in, and a struct that gained an optional field must
//! still load. Positional formats fail the second, and CBOR, MessagePack and JSON lose `Some(None)`.
//!
//! Each value is a tag byte and a body. A field or variant name is written in full once in a value,
//! and as an index after that. The format calls itself human-readable, because serde's buffering
//! for `flatten` and `untagged` always does, and both directions have to agree.
//!
//! Serde's attributes describe a program's input and output, and need not undo each other. So a
//! record that has any is stored in its [`derived`] form, and what is left to serde is [`check`]ed.

mod canonical;
mod check;
mod de;
mod decode;
pub mod derived;
mod encode;
mod failure;
pub mod field;
mod named;
mod registry;
mod schemas;
mod ser;
mod tag;
#[cfg(test)]
mod tests;

pub use check::renew_checks;
pub(crate) use decode::decode_by_serde;
pub use decode::{decode, decode_from, is_of_format_1};
pub use encode::{encode, encode_by_serde};
pub(crate) use encode::{encode_all, encode_identity, encode_key, encode_key_as_written};
pub(crate) use named::decode_fields;
pub use schemas::schema_if_record;
