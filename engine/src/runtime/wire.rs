//! What the leader and its followers say to each other.

use std::collections::BTreeMap;
use std::sync::Arc;

use penstock_core::connector::engine::epoch;
use penstock_core::connector::{Offset, Split};
use penstock_core::error::Result;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::messages::{Notice, Request, Staged, StagingTask};
use super::report::{Report, StateSummary};
use super::tick::{Assignment, Holds, LookupTables, StepWatermarks, Tick, TickEnd};
use crate::checkpoint::{Ids, SavedState};

/// The first message of a run.
#[derive(Serialize, Deserialize)]
pub(crate) struct Opening {
    pub ids: RunIds,
    /// The number of the run's first commit.
    pub fence: u64,
    pub saved: SavedState,
}

/// What the leader has learnt from the checkpoint, and a follower needs to make the same job.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RunIds {
    pub query_id: String,
    pub run_id: String,
    /// The newest commit when it started.
    pub committed: Option<u64>,
    /// See `SinkContext::published`. It is by the ids of the sinks.
    pub published: BTreeMap<String, u64>,
    /// See `SinkContext::was_settled`.
    pub was_settled: bool,
    /// The ids that the checkpoint knows the plan's steps and sinks by.
    pub stored: Ids,
    /// See `Commit::keys_as_written`.
    pub keys_as_written: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) enum ToFollower {
    /// An encoded chunk of the next version of a step's table, or `None` after the last.
    TableChunk {
        step: usize,
        chunk: Option<ByteBuf>,
    },
    /// The ticks from here on use that version.
    UseTable {
        step: usize,
    },
    Commands(Vec<SentCommand>),
    Notice(Notice),
    Stage(StagingTask),
    Store(StoreAnswer),
}

/// A command for every worker.
#[derive(Serialize, Deserialize)]
pub(super) enum SentCommand {
    Open(SentTick),
    Close(TickEnd),
}

/// Most of these are the events of the same names.
#[derive(Serialize, Deserialize)]
pub(super) enum ToLeader {
    Ready(StateSummary),
    FirstRows {
        tick: u64,
    },
    Report {
        tick: u64,
        report: Box<Report>,
    },
    Staged(Staged),
    Store(StoreCall),
    /// The next version of a step's table is ready for use.
    TableBuilt {
        step: usize,
    },
    Request(Request),
}

/// A call of a [`LeaderStore`](super::LeaderStore).
#[derive(Serialize, Deserialize)]
pub(super) enum StoreCall {
    Put { path: String, bytes: ByteBuf },
    Get { path: String },
}

/// Each kind of call has its field.
#[derive(Serialize, Deserialize)]
pub(super) struct StoreAnswer {
    pub has_written: bool,
    pub bytes: Option<ByteBuf>,
}

/// A [`Tick`] without its tables, which are sent only when they change.
#[derive(Serialize, Deserialize)]
pub(super) struct SentTick {
    number: u64,
    epoch: u64,
    batch_id: u64,
    watermarks: StepWatermarks,
    reads: Vec<SentAssignment>,
}

/// An [`Assignment`], with its split taken apart.
#[derive(Serialize, Deserialize)]
struct SentAssignment {
    id: u32,
    step: usize,
    partition: String,
    spec: Offset,
    bytes: Option<u64>,
    worker: usize,
    is_new: bool,
    endless: bool,
    holds: Holds,
}

impl SentAssignment {
    fn of(read: &Assignment) -> Self {
        let &Assignment { id, step, ref split, worker, is_new, endless, holds } = read;
        let (partition, bytes) = (split.partition().to_owned(), split.bytes());
        let spec = split.spec().expect("any spec is an offset");
        Self { id, step, partition, spec, bytes, worker, is_new, endless, holds }
    }

    fn into_assignment(self) -> Result<Assignment> {
        let Self { id, step, partition, spec, bytes, worker, is_new, endless, holds } = self;
        let mut split = Split::new(partition, &spec)?;
        if let Some(bytes) = bytes {
            split = split.sized(bytes);
        }
        Ok(Assignment { id, step, split: Arc::new(split), worker, is_new, endless, holds })
    }
}

impl SentTick {
    pub fn of(tick: &Tick) -> Self {
        Self {
            number: tick.number,
            epoch: tick.epoch.number,
            batch_id: tick.epoch.batch_id,
            watermarks: tick.watermarks.clone(),
            reads: tick.reads.iter().map(SentAssignment::of).collect(),
        }
    }

    pub fn into_tick(self, tables: LookupTables) -> Result<Tick> {
        let reads = self.reads.into_iter().map(SentAssignment::into_assignment);
        Ok(Tick {
            number: self.number,
            epoch: epoch(self.epoch, self.batch_id),
            watermarks: self.watermarks,
            tables,
            reads: reads.collect::<Result<_>>()?,
        })
    }
}
