//! What a query says about itself: its `status` now, the `progress` of each batch, and the events
//! that a `listener` is told. `observers` passes each event to the `metrics`, the `web` monitor, the
//! application's listeners and the progress `bar`. Nothing here can change what a query does.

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
