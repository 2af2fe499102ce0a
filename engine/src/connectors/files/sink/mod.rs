//! The file sink. A file appears whole and once, after its commit.
//!
//! Each worker hands its `rows` to the format, and a `writer` stages the files. The commit names
//! them, and the `target` then publishes them: on a `disk` by renaming, and in a `bucket` by
//! completing an upload. Publishing is safe to repeat, so a restart finishes what a crash has left.

mod bucket;
mod disk;
mod join;
mod output;
mod partition;
mod roll_log;
mod rolling;
mod rows;
mod spool;
mod staged;
mod target;
mod uploads;
mod writer;
