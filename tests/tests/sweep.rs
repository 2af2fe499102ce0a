//! The sweep of faults alone, so that an optimized build for a long run does not take long.

#[path = "long/checkpoints/faults.rs"]
mod faults;
#[path = "long/checkpoints/sweep.rs"]
mod sweep;
