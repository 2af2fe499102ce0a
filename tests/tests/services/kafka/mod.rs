//! The Kafka source and sink.

mod by_name;
mod cluster;
mod exactly_once;
mod faults;
mod formats;
mod golden;
pub mod kills;
mod loss;
pub mod rig;
mod rows;
pub mod sales;
mod settings;
mod sink;
mod source;
mod splits;
