//! The three brokers of Apache Kafka that `services.sh` has started, and Kafka's own tools.

use std::path::PathBuf;
use std::process::Command;

use crate::servers;

pub const BROKERS: [i32; 3] = [1, 2, 3];

/// A file in the brokers' folder.
pub fn path(name: &str) -> PathBuf {
    PathBuf::from(servers::setting("PENSTOCK_TEST_DIR")).join("kafka").join(name)
}

/// The bootstrap servers of `plain`, `tls` or `sasl`.
pub fn listener(name: &str) -> String {
    std::fs::read_to_string(path(name)).unwrap().trim().to_owned()
}

fn script(arguments: &[&str]) -> String {
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/kafka/kafka.sh"));
    let output =
        script.args(arguments).env("KAFKA_JVM", "-XX:TieredStopAtLevel=1").output().unwrap();
    assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs one of Kafka's tools, such as `AclCommand`, and gives what it prints.
pub fn tool(class: &str, options: &[&str]) -> String {
    script(&[&["tool", class, "--bootstrap-server", &listener("plain")], options].concat())
}

/// A broker that has been killed. Dropping this starts it again.
pub struct Killed(i32);

pub fn kill(broker: i32) -> Killed {
    script(&["kill", path("").to_str().unwrap(), &broker.to_string()]);
    Killed(broker)
}

impl Drop for Killed {
    fn drop(&mut self) {
        script(&["start", path("").to_str().unwrap(), &self.0.to_string()]);
    }
}
