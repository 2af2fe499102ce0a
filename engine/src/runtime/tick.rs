//! A tick, as the query's thread describes it to the workers. Every worker gets the same description.

use std::sync::Arc;

use penstock_core::connector::{Epoch, Split};
use penstock_core::operator::Closing;
use penstock_core::plan::Loaded;
use penstock_core::time::Timestamp;
use serde::{Deserialize, Serialize};

use crate::io::spawn;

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

    /// The id of each split, in order, and the hold of the input after it.
    pub fn holds(&self) -> Vec<(u32, i64)> {
        let mut holds: Vec<_> = self.reads.iter().map(|read| (read.id, read.holds.later)).collect();
        holds.sort_unstable();
        holds
    }
}

/// The watermark of each step's input, in microseconds.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StepWatermarks {
    /// State is evicted up to this one.
    pub current: Vec<i64>,
    /// That of the last eviction. Rows are late by this one.
    pub previous: Vec<i64>,
    /// See `StepContext::hold_after_batch`.
    pub holds: Vec<i64>,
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

impl TickEnd {
    /// The end of an earlier tick of the batch that ends with this one.
    pub fn within_batch(self, evicts: bool) -> Self {
        let closing =
            Closing { evicts, ends_batch: false, applies_changes: evicts, ..self.closing };
        Self { closing, ends_epoch: false, ..self }
    }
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
    pub holds: Holds,
}

/// How far unread input lets the watermark go. Each is `i64::MIN` where nobody has found that out.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Holds {
    /// A split itself.
    pub own: i64,
    /// The rest of its source's input, but for what is known to follow it in order of time.
    pub later: i64,
}

impl Holds {
    pub const UNKNOWN: Self = Self { own: i64::MIN, later: i64::MIN };
}

/// By step, the table that it looks rows up in, if it is a join with one.
pub(crate) type LookupTables = Arc<[Option<Arc<LookupTable>>]>;

/// One version of a table that a stream is joined with.
pub(crate) struct LookupTable {
    pub loaded: Loaded,
    pub rows: usize,
}

/// Freeing more rows than this can take long enough to show in a stream's latency.
const MANY_ROWS: usize = 50_000;

impl Drop for LookupTable {
    fn drop(&mut self) {
        if self.rows > MANY_ROWS {
            let loaded = std::mem::replace(&mut self.loaded, Arc::new(()));
            // If no thread can be started, the rows are freed here after all.
            let _ = spawn("free-table".into(), move || drop(loaded));
        }
    }
}
