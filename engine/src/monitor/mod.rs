//! What a query says about itself.

mod bar;
mod listener;
mod metrics;
mod observers;
mod progress;
mod status;
#[cfg(feature = "monitor")]
mod web;

pub(crate) use listener::Listeners;
pub use listener::{ListenerId, QueryEvent, QueryInfo};
pub(crate) use observers::Observers;
pub use progress::{
    EventTimeProgress, Progress, SinkProgress, SourceProgress, StateProgress, StepProgress,
};
pub use status::{HoldReason, QueryState, Status, WatermarkHolder};
#[cfg(feature = "monitor")]
pub use web::MonitorServer;
