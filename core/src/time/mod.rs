//! Instants and durations. Inside the engine both are `i64` microseconds.

mod boundaries;
mod duration;
mod future;
mod numbers;
mod quick;
mod seen;
mod timestamp;
mod written;

pub use boundaries::Boundaries;
pub use duration::{Shift, days, hours, micros, millis, mins, read_shown, secs, show, to_micros};
pub use future::thin_out;
pub use numbers::likelier_format;
pub use seen::SeenTimes;
pub use timestamp::{FromInstant, ParseTimestampError, TIMESTAMP_NAME, Timestamp};
pub use written::WrittenTime;
