//! Operators and time.

#[macro_use]
mod model;
mod rig;

mod aggregates;
mod aggregators;
mod arrivals;
mod backlogs;
mod batching;
mod chains;
mod clauses;
mod clocks;
mod far_times;
mod joins;
mod keyed;
mod large_batches;
mod late_rows;
mod leaders;
mod outputs;
mod records;
mod refresh;
mod status;
mod testing;
mod timers;
mod watermarks;
