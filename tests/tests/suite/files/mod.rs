//! The file source and sink.

pub mod rig;

mod basics;
mod consumed;
mod messy;
mod refusals;
mod rolling;
mod sink;
mod tail;
