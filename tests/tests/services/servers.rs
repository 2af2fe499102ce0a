//! Finding and controlling the servers that `services.sh` has started.

use std::process::Command;

/// One of the settings that the script exports.
pub fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run `tests/services.sh`"))
}

/// Runs `during` while `server` is down, and starts it again with its data, also after a panic.
pub fn outage<T>(server: &str, during: impl FnOnce() -> T) -> T {
    struct Restart<'a>(&'a str);
    impl Drop for Restart<'_> {
        fn drop(&mut self) {
            control("start", self.0);
        }
    }
    control("stop", server);
    let _restart = Restart(server);
    during()
}

/// Runs `during` while `server` is frozen: its connections stay open, and nothing is answered.
#[cfg(feature = "kafka")]
pub fn paused<T>(server: &str, during: impl FnOnce() -> T) -> T {
    struct Resume<'a>(&'a str);
    impl Drop for Resume<'_> {
        fn drop(&mut self) {
            control("resume", self.0);
        }
    }
    control("pause", server);
    let _resume = Resume(server);
    during()
}

fn control(action: &str, server: &str) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/services.sh");
    let status = Command::new(script).args([&format!("--{action}"), server]).status();
    assert!(status.is_ok_and(|status| status.success()), "cannot {action} {server}");
}
