//! The file source and sink.

pub mod rig;

mod basics;
mod changes;
mod consumed;
mod golden;
mod large;
mod many;
mod messy;
mod moving;
mod own_format;
mod property;
mod refusals;
mod rolling;
mod sink;
mod tables;
mod tail;
mod waiting;
