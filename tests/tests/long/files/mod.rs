//! The file source and sink.

pub mod rig;

mod basics;
mod changes;
mod consumed;
mod golden;
mod large;
mod letters;
mod many;
mod messy;
mod moving;
mod other_programs;
mod own_format;
mod property;
mod refusals;
mod rolling;
mod sink;
mod tables;
mod tail;
mod types;
mod waiting;
