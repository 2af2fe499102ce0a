//! Where checkpoints are kept: a folder, memory, or with the feature `s3` a bucket.

// Checkpoints and the file connector both list, read and write through `Volume`, which a disk and
// a bucket implement. What only one of them can do is in `disk` and in `Bucket`. A `Store` is the
// little that a checkpoint needs, below one root.

mod access;
mod bucket;
pub(crate) mod disk;
mod handle;
mod local;
mod memory;
mod object;
#[cfg(feature = "s3")]
mod s3;
mod stat;
mod store;
mod volume;
mod watch;
pub(crate) mod writers;

pub(crate) use access::{Access, at};
pub(crate) use bucket::{Bucket, Upload, is_url, side_by_side};
pub(crate) use disk::Disk;
pub(crate) use handle::{Handle, KeptOpen, Place, cannot};
pub use local::LocalStore;
pub use memory::MemoryStore;
pub(crate) use object::Object;
#[cfg(feature = "s3")]
pub use s3::S3;
pub(crate) use stat::Stat;
pub use store::Store;
pub(crate) use volume::{Found, Kind, Volume};
pub(crate) use watch::Watch;
