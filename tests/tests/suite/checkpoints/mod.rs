//! The commit protocol under faults, damaged checkpoints, and edited queries.

mod damage;
mod edits;
mod faults;
mod sweep;
