//! A session's settings.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::time::{Boundaries, Timestamp};

use crate::clock::{Clock, SystemClock};
use crate::cluster::Cluster;
use crate::options::Options;

/// Each field is described at its method of `SessionBuilder`.
#[derive(Clone)]
pub(crate) struct Settings {
    pub workers: usize,
    pub cluster: Option<Cluster>,
    pub clock: Arc<dyn Clock>,
    pub max_batch_bytes: u64,
    pub state_memory: u64,
    pub spill_folder: PathBuf,
    pub initial_watermark: Timestamp,
    pub boundaries: Boundaries,
    pub no_data_batches: NoDataBatches,
    pub future_guard: Option<Duration>,
    pub serialize_exchanges: bool,
    pub progress_bar: bool,
    pub stop_on_signal: bool,
    pub formats: BTreeMap<String, Options>,
    /// No user sets it: see `Commit::keys_as_written`. The tables of joins inherit it from their query.
    pub keys_as_written: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            workers: std::thread::available_parallelism().map_or(1, usize::from),
            cluster: None,
            clock: Arc::new(SystemClock),
            max_batch_bytes: 64 << 20,
            state_memory: 1 << 30,
            spill_folder: std::env::temp_dir(),
            initial_watermark: Timestamp::MIN,
            boundaries: Boundaries::EXACT,
            no_data_batches: NoDataBatches::default(),
            future_guard: Some(Duration::ZERO),
            serialize_exchanges: false,
            progress_bar: false,
            stop_on_signal: false,
            formats: BTreeMap::new(),
            keys_as_written: false,
        }
    }
}

impl Settings {
    /// The latest time that may move a watermark, when the clock shows `now`.
    pub fn horizon(&self, now: Timestamp) -> i64 {
        self.future_guard.map_or(i64::MAX, |margin| (now + margin).as_micros())
    }

    /// Whether a large batch runs as if its input had come bit by bit.
    pub fn moves_watermarks_within_batches(&self) -> bool {
        self.boundaries.by_row_time && self.no_data_batches != NoDataBatches::Never
    }

    /// The workers of a query, in all processes.
    pub fn all_workers(&self) -> usize {
        self.workers * self.cluster.as_ref().map_or(1, |cluster| cluster.peers.len())
    }
}

/// When a micro-batch query acts on a watermark that its last batch has moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum NoDataBatches {
    /// With the next batch of input, and not before. It does not move within a large batch either.
    Never,
    /// With the next batch of input, or in a batch of its own if there is none. This is Spark's
    /// default, and Penstock's.
    #[default]
    WhenIdle,
    /// At once, before the batch commits. Results come a batch sooner and less state is saved, and
    /// a row is late by the same watermark whether or not the query has a backlog.
    Always,
}
