//! Instants and durations. Inside the engine both are `i64` microseconds.

mod duration;
mod timestamp;

pub use duration::{Shift, days, hours, micros, millis, mins, read_shown, secs, show, to_micros};
pub use timestamp::{ParseTimestampError, TIMESTAMP_NAME, Timestamp, is_unlikely_millis};
