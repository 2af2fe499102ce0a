//! The suite's sweep of faults alone, so that an optimized build for a long run does not take long.

#[path = "suite/checkpoints/faults.rs"]
mod faults;
#[path = "suite/checkpoints/sweep.rs"]
mod sweep;
