//! What a query says about itself.

mod listener;
mod progress;

pub(crate) use listener::Listeners;
pub use listener::{ListenerId, QueryEvent, QueryInfo};
pub use progress::{
    EventTimeProgress, Progress, QueryState, SinkProgress, SourceProgress, StateProgress, Status,
    StepProgress,
};
