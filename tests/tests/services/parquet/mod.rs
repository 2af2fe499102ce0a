//! Parquet and Arrow, against pyarrow and DuckDB.

mod batches;
mod damage;
mod peers;
mod reading;
mod rig;
mod rolling;
mod types;
mod writing;
