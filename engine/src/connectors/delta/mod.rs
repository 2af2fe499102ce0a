//! Delta Lake tables, to append to, to follow and to join. It needs the cargo feature `delta`.
//!
//! The log's protocol is that of `delta_kernel`. It reaches the table through Penstock's own storage,
//! and so has the same syncs, retries and S3 settings as a checkpoint.

mod builder;
mod data_file;
mod engine;
mod errors;
mod location;
mod log;
mod sink;
mod source;

pub use builder::{Delta, DeltaChanges};
