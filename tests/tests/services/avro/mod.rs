//! Avro, Protobuf and the schema registry, apart from Kafka.

mod files;
pub mod mock;
mod names;
pub mod registry;
mod values;

use std::process::Command;

use crate::servers;

/// Runs `peers/confluent.py`, and fails if that does.
pub fn peer(arguments: &[&str]) {
    let mut python = Command::new(servers::setting("PENSTOCK_TEST_CONFLUENT"));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/peers/confluent.py");
    let output = python.args(["-B", script]).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
