//! A tick, as the query's thread describes it to the workers. Every worker gets the same description.

use std::sync::Arc;

use penstock_core::connector::{Epoch, Split};
use penstock_core::operator::Closing;
use penstock_core::plan::Loaded;
use penstock_core::time::Timestamp;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// What is known of a tick when it opens.
pub(crate) struct Tick {
    /// Counts the run's ticks from 0.
    pub number: u64,
    pub epoch: Epoch,
    pub watermarks: StepWatermarks,
    pub tables: LookupTables,
    /// What all workers read, so that any of them can name any row's origin.
    pub reads: Vec<Assignment>,
}

impl Tick {
    /// The assignment of the split with this id.
    pub fn read(&self, id: u32) -> Option<&Assignment> {
        self.reads.iter().find(|read| read.id == id)
    }

    /// The id and the hold of each split, in order of id.
    pub fn holds(&self) -> Vec<(u32, i64)> {
        let mut holds: Vec<_> = self.reads.iter().map(|read| (read.id, read.hold)).collect();
        holds.sort_unstable();
        holds
    }
}

/// The watermark of each step's input, in microseconds.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StepWatermarks {
    /// This batch's. State is evicted up to it.
    pub current: Vec<i64>,
    /// The previous batch's. Rows are late by this one.
    pub previous: Vec<i64>,
}

/// What is known of a tick only when it closes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct TickEnd {
    /// What the operators are told.
    pub closing: Closing,
    /// It is the last tick of its epoch, so the workers save their state and hand over their writers.
    pub ends_epoch: bool,
    /// When it was closed, by the steady clock.
    pub closed_at: Timestamp,
}

/// A split, and the worker that reads it.
#[derive(Clone)]
pub(crate) struct Assignment {
    /// Grows through the splits of one partition and epoch, and so puts rows in source order.
    pub id: u32,
    /// The source's step.
    pub step: usize,
    pub split: Arc<Split>,
    pub worker: usize,
    /// The worker is to open the split. Otherwise it goes on with it, unless it has already ended.
    pub is_new: bool,
    /// It never ends, and is read for as long as the tick is open.
    pub endless: bool,
    /// How far the rest of its source's unread input lets the watermark go. It is `i64::MIN` where
    /// that is not known, or no step needs it.
    pub hold: i64,
}

/// By step, the table that it looks rows up in, if it is a join with one.
pub(crate) type LookupTables = Arc<[Option<Arc<LookupTable>>]>;

/// One version of a table that a stream is joined with.
pub(crate) struct LookupTable {
    pub loaded: Loaded,
    /// Its chunks, if there are followers to send them to.
    pub encoded: Vec<ByteBuf>,
}
