//! The checkpoint: its files, and the order in which they are written and deleted.
//! `docs/checkpoint-format.md` gives the format and the rules.

mod commit;
mod compaction;
mod edits;
mod format_1;
mod frame;
mod identity;
mod index;
mod keeper;
mod layers;
mod log;
mod outbox;
mod outbox_order;
mod probe;
mod rewrite;
mod share;

pub(crate) use commit::{Commit, SavedSink, SavedWatermark, SavedWatermarks, WatermarkIdentity};
pub(crate) use edits::{Ids, Output, Resumption, refusal, resume};
pub(crate) use keeper::{Keeper, SavedState};
pub(crate) use layers::{Layer, Part, parts};
pub(crate) use log::Log;
pub(crate) use outbox::Outbox;
pub(crate) use probe::Probe;
pub(crate) use rewrite::{Rewrite, TableName};
pub(crate) use share::{LEDGER, Share};
