//! The continuous execution, of `Trigger::continuous` and `Trigger::real_time`: a tick is always
//! open, and rows flow as they come.
//!
//! A source is read by endless splits if it has them. Any other is *polled* for batches, as in the
//! micro-batch execution.
//!
//! `machine` makes every decision, and has no threads, clocks or I/O, so `tests` can drive it
//! through any order of events. `driver` carries its actions out on a [`Run`](super::run::Run).

mod driver;
mod machine;
#[cfg(test)]
mod tests;

pub(super) use driver::ContinuousExecution;
