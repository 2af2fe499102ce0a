//! Running a query: its life cycle on its own thread, and the two executions.

mod batch;
mod commit;
mod continuous;
mod control;
mod dealer;
mod definition;
mod delay;
mod follow;
mod gather;
mod lifecycle;
mod lock;
mod micro_batch;
mod prepare;
mod progress;
mod recovery;
mod restore;
mod run;
mod sources;
mod tables;
mod ticks;
mod watermarks;

pub(crate) use batch::collect;
pub(crate) use control::Control;
pub(crate) use definition::QuerySpec;
pub(crate) use lifecycle::StreamExecution;
pub(crate) use recovery::check_resumable;
