//! Operators and time.

#[macro_use]
mod model;
mod rig;

mod aggregates;
mod aggregators;
mod arrival_time;
mod arrivals;
mod as_of;
mod backlogs;
mod batching;
mod calls;
mod chains;
mod clauses;
mod clocks;
mod far_times;
mod first_state;
mod in_time_order;
mod joins;
mod keyed;
mod large_batches;
mod late_rows;
mod leaders;
mod outputs;
mod over;
mod records;
mod refresh;
mod status;
mod testing;
mod timers;
mod watermarks;
