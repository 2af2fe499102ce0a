//! Operators, time and files.

#[macro_use]
mod model;
mod rig;

mod aggregates;
mod aggregators;
mod chains;
mod clauses;
mod files;
mod joins;
mod keyed;
mod late_rows;
mod outputs;
mod records;
mod refresh;
mod timers;
mod watermarks;
