//! The checkpoint: its files, and the order in which they are written and deleted.
//! `docs/checkpoints.md` gives the format and the rules.

mod commit;
mod compaction;
mod edits;
mod frame;
mod layers;
mod log;
mod outbox;
mod outbox_order;

pub(crate) use commit::{Commit, SavedMark, SavedSink, SavedWatermarks};
pub(crate) use compaction::Compactor;
pub(crate) use edits::{Identity, Ids, Output, Resumption, Rewrite, refusal, resume};
pub(crate) use layers::{Layer, merged, step_of};
pub(crate) use log::Log;
pub(crate) use outbox::{Outbox, OutboxWriter};
