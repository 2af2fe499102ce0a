//! What process 0 and the other processes say to each other.

use std::collections::BTreeMap;
use std::sync::Arc;

use penstock_core::connector::engine::epoch;
use penstock_core::connector::{Offset, Split};
use penstock_core::error::Result;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Assignment, Report, Tick, TickEnd, Versions};
use crate::checkpoint::Ids;

/// The first message of a run.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RunIds {
    pub query_id: String,
    pub run_id: String,
    /// The newest commit when it started.
    pub committed: Option<u64>,
    /// See `SinkContext::published`. It is by the ids of the sinks.
    pub published: BTreeMap<String, u64>,
    pub stored: Ids,
}

#[derive(Serialize, Deserialize)]
pub(super) enum ToFollower {
    /// A delta for the worker of this index in its process.
    Load(usize, ByteBuf),
    /// The encoded chunks of a new version of a step's table.
    Table(usize, Vec<ByteBuf>),
    Orders(Vec<Order>),
    Notice(Notice),
}

/// A command for every worker.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    Survey,
    Open(SentTick),
    Close(TickEnd),
}

/// News for the handles of a follower's query.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Notice {
    Started,
    /// Sources and sinks that wait for a server may give up.
    Stopping,
    /// The follower's `process_all_available` request of this number has been met.
    Answered(u64),
}

/// What the handles of a follower's query want.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Ask {
    Stop,
    Drain,
    CatchUp(u64),
}

#[derive(Serialize, Deserialize)]
pub(super) enum ToLeader {
    Loaded,
    Ready(Report),
    Busy(u64),
    /// `writers` has a sink and a number for each writer that is still to be finished.
    Report {
        tick: u64,
        report: Report,
        deltas: Vec<ByteBuf>,
        writers: Vec<(usize, u64)>,
    },
    Finished(u64, Vec<String>),
    Ask(Ask),
}

#[derive(Serialize, Deserialize)]
pub(super) struct SentTick {
    numbers: [u64; 3],
    watermarks: Vec<i64>,
    previous: Vec<i64>,
    reads: Vec<SentRead>,
}

#[derive(Serialize, Deserialize)]
struct SentRead {
    id: u32,
    step: usize,
    split: (String, Offset, Option<u64>),
    worker: usize,
    fresh: bool,
    endless: bool,
}

impl SentTick {
    pub fn of(tick: &Tick) -> Self {
        let read = |&Assignment { id, step, ref split, worker, fresh, endless }| {
            let spec = split.spec().expect("any spec is an offset");
            let split = (split.partition().to_owned(), spec, split.bytes());
            SentRead { id, step, split, worker, fresh, endless }
        };
        Self {
            numbers: [tick.number, tick.epoch.number, tick.epoch.batch_id],
            watermarks: tick.watermarks.clone(),
            previous: tick.previous.clone(),
            reads: tick.reads.iter().map(read).collect(),
        }
    }

    pub fn with(self, tables: Versions) -> Result<Tick> {
        let Self { numbers: [number, commit, batch_id], watermarks, previous, reads } = self;
        let read =
            |SentRead { id, step, split: (partition, spec, bytes), worker, fresh, endless }| {
                let split = bytes.into_iter().fold(Split::new(partition, &spec)?, Split::sized);
                Ok(Assignment { id, step, split: Arc::new(split), worker, fresh, endless })
            };
        let reads = reads.into_iter().map(read).collect::<Result<_>>()?;
        Ok(Tick { number, epoch: epoch(commit, batch_id), watermarks, previous, tables, reads })
    }
}
