//! Delta Lake, beside the `deltalake` package and Spark.

#[cfg(feature = "s3")]
mod bucket;
mod changes;
mod golden;
mod kills;
mod reading;
mod rig;
mod spark;
mod time;
mod types;
mod writing;
