//! What a query says about itself.

mod listener;
mod progress;
mod status;

pub(crate) use listener::Listeners;
pub use listener::{ListenerId, QueryEvent, QueryInfo};
pub use progress::{
    EventTimeProgress, Progress, SinkProgress, SourceProgress, StateProgress, StepProgress,
};
pub use status::{HoldReason, QueryState, Status, WatermarkHolder};
