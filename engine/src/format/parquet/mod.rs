//! Parquet files. A split of one is a row group, and its range counts rows and not bytes.

pub(crate) mod chunks;
mod files;
pub(crate) mod footer;
pub(crate) mod reader;
pub(crate) mod writer;

pub(super) use files::ParquetFiles;
