//! Parquet files and Arrow batches.
