//! Formats: how bytes become rows, and rows bytes. A format knows nothing of where the bytes rest.

#[cfg(feature = "parquet")]
pub(crate) mod arrow;
pub(crate) mod cells;
mod codec;
mod context;
pub(crate) mod json;
pub(crate) mod messages;
#[cfg(any(feature = "parquet", feature = "postgres"))]
pub(crate) mod micros;
pub(crate) mod names;
mod plain;
pub(crate) mod serializers;
pub(crate) mod spelling;

pub use codec::{Decode, Decoder, Encode, Encoder, Frame, RowError};
pub use context::FormatContext;
pub use json::Json;
pub use plain::{Raw, Utf8};
