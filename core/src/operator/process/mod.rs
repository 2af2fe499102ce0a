//! Your own keyed state and timers.

mod ahead;
mod collections;
mod in_time_order;
mod kept;
mod processor;
mod run;
mod timers;

pub use collections::{ListState, MapState};
pub(crate) use in_time_order::InTimeOrder;
pub(super) use kept::saved_value;
pub use processor::{Context, Process, Timer};
pub(super) use run::KEYS;
pub(crate) use run::RunProcess;
pub use timers::{ClockTimers, EventTimers, FiresOn, NoTimers, Timers, UsesClock, UsesEventTime};
