//! A query's life, from the reader to the last event, under each execution.

mod asynchronous;
mod backpressure;
mod continuous;
mod equivalence;
mod formats;
mod logging;
mod manager;
mod metrics;
mod misuse;
mod order;
mod query;
mod real_time;
mod rig;
#[cfg(unix)]
mod signals;
mod sinks;
mod sources;
mod steady;
mod stuck;
mod triggers;
mod warnings;
