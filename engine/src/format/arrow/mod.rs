//! Rows to Arrow's arrays and back, for Parquet files and for record batches.
//!
//! A value that would change, or does not fit, is an error that names its column and leaves the
//! other rows of its batch alone. `serde_arrow` cannot promise that, and has no `i128`, no optional
//! enum and few of the conversions in `docs/parquet.md`, so the conversion is our own.
//!
//! A new type needs its Arrow type in `types` and an arm in `ser` to be written, and an arm in
//! `column` and one in `cell` to be read.

mod builder;
mod cell;
mod column;
mod de;
mod decoder;
mod in_order;
mod probe;
mod ser;
mod text;
mod types;

pub(crate) use builder::BatchBuilder;
pub(crate) use column::JULIAN;
#[cfg(feature = "delta")]
pub(crate) use column::{HOLDS_JSON, check_calendar, is_json};
pub(crate) use decoder::{Decoder, Rows, Selection};
pub(crate) use types::arrow_schema_of;
