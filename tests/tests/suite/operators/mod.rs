//! Operators and time.

#[macro_use]
mod model;
mod rig;

mod aggregates;
mod aggregators;
mod batching;
mod chains;
mod clauses;
mod clocks;
mod far_times;
mod joins;
mod keyed;
mod late_rows;
mod outputs;
mod records;
mod refresh;
mod status;
mod testing;
mod timers;
mod watermarks;
