//! Formats: how bytes become rows, and rows bytes. A format knows nothing of where the bytes rest,
//! so files, Kafka and sockets share them.
//!
//! | To have | Implement |
//! | --- | --- |
//! | A format of messages, or with [`Lines`] of files | [`Decode`] and [`Encode`] |
//! | One that keeps a cache or sees headers | Also a [`Decoder`] and an [`Encoder`] |
//! | Files that are not lines | [`FileFormat`], with [`ReadFiles`] and [`WriteFiles`] |

#[cfg(feature = "parquet")]
pub(crate) mod arrow;
#[cfg(feature = "avro")]
mod avro;
pub(crate) mod binary;
mod buffer;
mod built_in;
pub(crate) mod cells;
mod codec;
mod context;
mod csv;
#[cfg(feature = "kafka")]
pub(crate) mod debezium;
#[cfg(any(feature = "avro", feature = "kafka", feature = "parquet"))]
mod decimals;
mod file;
#[cfg(any(feature = "avro", feature = "parquet"))]
mod flaw;
mod folders;
#[cfg(test)]
mod fuzz_tests;
mod input;
pub(crate) mod json;
mod layout;
mod lines;
pub(crate) mod messages;
pub(crate) mod micros;
pub(crate) mod names;
#[cfg(feature = "parquet")]
pub(crate) mod parquet;
mod plain;
#[cfg(feature = "protobuf")]
mod protobuf;
#[cfg(feature = "schema-registry")]
mod registry;
pub(crate) mod scalar;
pub(crate) mod serializers;
mod spelling;
#[cfg(any(feature = "avro", feature = "parquet"))]
pub(crate) mod stored;
mod text;
mod times;
pub(crate) mod zstd;

#[cfg(feature = "avro")]
pub use avro::Avro;
pub use built_in::BuiltIn;
pub(crate) use built_in::Role;
pub use codec::{Decode, Decoder, Encode, Encoder, Frame, RowError};
pub use context::FormatContext;
pub use file::{FileFormat, FileWriter, ReadFiles, WriteFiles};
pub(crate) use input::BOM;
pub use input::InputFile;
pub use json::Json;
pub use layout::{BinaryLayout, Ending, FileSplit, Join, Layout};
pub(crate) use layout::{HeaderOnly, RANGE_BYTES, TextLayout};
pub use lines::Lines;
pub(crate) use lines::decode_into;
pub use plain::{Raw, Utf8};
#[cfg(feature = "protobuf")]
pub use protobuf::Protobuf;
#[cfg(feature = "schema-registry")]
pub use registry::{Registered, SchemaRegistry};
