//! The checkpoint: its files, and the order in which they are written and deleted.
//! `docs/checkpoints.md` gives the format and the rules.

mod commit;
mod compaction;
mod edits;
mod format_1;
mod frame;
mod identity;
mod layers;
mod log;
mod outbox;
mod outbox_order;
mod rewrite;

pub(crate) use commit::{Commit, SavedSink, SavedWatermark, SavedWatermarks};
pub(crate) use compaction::Compactor;
pub(crate) use edits::{Ids, Output, Resumption, refusal, resume};
pub(crate) use layers::{Layer, LayerStore, as_layer, merged, merged_with};
pub(crate) use log::Log;
pub(crate) use outbox::{Outbox, OutboxWriter};
pub(crate) use rewrite::{Rewrite, TableName};
