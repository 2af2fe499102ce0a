//! Arrow's `RecordBatch`, in and out. It needs the cargo feature `parquet`.
//!
//! Each major version of the Arrow crates has types of its own, so all that names them is in a
//! module for that version. A release may add such a module, and leaves the others as they are.

mod builder;
mod cell;
mod column;
mod de;
mod decoder;
mod flaw;
mod probe;
mod ser;
mod source;
mod types;
pub mod v60;

pub(super) use builder::BatchBuilder;
pub(super) use column::UUID;
pub(super) use decoder::{Decoder, Rows, Selection};
pub(super) use types::arrow_schema_of;
