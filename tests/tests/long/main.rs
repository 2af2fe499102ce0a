//! The tests that need no server and take long to build or to run. `cargo test` leaves them out
//! unless it is given `--test long`.

mod benchmarks;
mod checkpoints;
mod cluster;
mod conformance;
mod files;
#[path = "../suite/values/shapes.rs"]
#[allow(unused, reason = "the suite uses the rest")]
mod shapes;
