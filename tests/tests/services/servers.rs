//! Finding and controlling the servers that `services.sh` has started.

use std::process::Command;

/// One of the settings that the script exports.
pub fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run `tests/services.sh`"))
}

/// Runs `during` between two commands to `server`. The second is given after a panic too.
fn between<T>([first, second]: [&str; 2], server: &str, during: impl FnOnce() -> T) -> T {
    struct Finally<'a>(&'a str, &'a str);
    impl Drop for Finally<'_> {
        fn drop(&mut self) {
            control(self.0, self.1);
        }
    }
    control(first, server);
    let _finally = Finally(second, server);
    during()
}

/// Runs `during` while `server` is down, and starts it again with its data.
pub fn outage<T>(server: &str, during: impl FnOnce() -> T) -> T {
    between(["stop", "start"], server, during)
}

/// Runs `during` while `server` is up, for a server that is otherwise down.
#[cfg(feature = "postgres")]
pub fn running<T>(server: &str, during: impl FnOnce() -> T) -> T {
    between(["start", "stop"], server, during)
}

/// Runs `during` while `server` is frozen: its connections stay open, and nothing is answered.
#[cfg(feature = "kafka")]
pub fn paused<T>(server: &str, during: impl FnOnce() -> T) -> T {
    between(["pause", "resume"], server, during)
}

fn control(action: &str, server: &str) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/services.sh");
    let status = Command::new(script).args([&format!("--{action}"), server]).status();
    assert!(status.is_ok_and(|status| status.success()), "cannot {action} {server}");
}
