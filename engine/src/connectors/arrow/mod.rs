//! Arrow's `RecordBatch`, in and out. It needs the cargo feature `parquet`.
//!
//! Each major version of the Arrow crates has types of its own, so all that names them is in a
//! module for that version. A release may add such a module, and leaves the others as they are.

mod source;
pub mod v60;
