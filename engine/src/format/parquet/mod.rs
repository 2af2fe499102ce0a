//! Parquet files. A split of one is a row group, and its range counts rows and not bytes.

mod chunks;
mod files;
mod footer;
mod reader;
mod writer;

pub(super) use files::ParquetFiles;
