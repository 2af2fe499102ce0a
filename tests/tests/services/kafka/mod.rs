//! The Kafka source and sink.

mod access;
pub mod brokers;
mod by_name;
mod cluster;
mod debezium;
mod exactly_once;
mod faults;
mod formats;
mod golden;
pub mod kills;
mod limits;
mod loss;
mod registry;
mod replicas;
pub mod rig;
mod rows;
pub mod sales;
mod settings;
mod sink;
mod source;
mod splits;
mod transactions;
