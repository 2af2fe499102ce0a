//! Parquet and Arrow, against pyarrow and DuckDB.

mod batches;
mod damage;
mod reading;
mod rig;
mod rolling;
mod writing;
