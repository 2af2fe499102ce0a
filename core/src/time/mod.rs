//! Instants and durations. Inside the engine both are `i64` microseconds.

mod boundaries;
mod duration;
mod future;
mod seen;
mod timestamp;

pub use boundaries::Boundaries;
pub use duration::{Shift, days, hours, micros, millis, mins, read_shown, secs, show, to_micros};
pub use future::thin_out;
pub use seen::SeenTimes;
pub use timestamp::{ParseTimestampError, TIMESTAMP_NAME, Timestamp, is_unlikely_millis};
