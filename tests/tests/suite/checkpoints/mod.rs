//! The commit protocol under faults, damage, edits, old formats, spilling, and reading a checkpoint.

mod damage;
mod edits;
mod faults;
mod golden;
mod leftovers;
mod reading;
mod spill;
mod sweep;
