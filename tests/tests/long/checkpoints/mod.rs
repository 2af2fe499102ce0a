//! The commit protocol under faults, damage, edits, old formats, spilling, and reading a checkpoint.

mod damage;
mod early_spill;
mod edited_meanings;
mod edited_outputs;
mod edited_steps;
mod edits;
mod faults;
mod golden;
mod golden_queries;
mod large_keys;
mod leftovers;
mod project;
mod random_edits;
mod reading;
mod spill;
mod sweep;
