//! What a query's thread and its workers say to each other.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use penstock_core::chunk::Chunk;
use penstock_core::connector::engine::ReadersShare;
use penstock_core::connector::{
    AnyStagedSink, AnyWriter, BadRow, Description, Epoch, Offset, SinkContext, Split,
};
use penstock_core::error::{Context, Error, Result, catch_panic};
use penstock_core::operator::{Closing, Counts};
use penstock_core::plan::{Loaded, Plan};
use penstock_core::time::Timestamp;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Ask, Notice};
use crate::activity::{Activities, Callee, calling};
use crate::checkpoint::Outbox;
use crate::clock::SteadyClock;
use crate::config::Settings;

/// What the workers of a run share.
pub(crate) struct Job {
    pub plan: Arc<Plan>,
    pub settings: Settings,
    /// By sink of the plan. The rows of a sink that has none are put in the reports.
    pub sinks: Vec<Option<SinkBinding>>,
    /// Where the checkpoint is, if it outlasts the process.
    pub checkpoint: Option<PathBuf>,
    pub on_bad_row: OnBadRow,
    pub stopping: Arc<AtomicBool>,
    pub activities: Arc<Activities>,
    /// Measures intervals, where `settings.clock` tells the time.
    pub steady: SteadyClock,
    /// By step.
    pub shares: Vec<ReadersShare>,
}

impl Job {
    pub fn new(
        plan: Arc<Plan>,
        settings: Settings,
        sinks: Vec<Option<SinkBinding>>,
        checkpoint: Option<PathBuf>,
        on_bad_row: OnBadRow,
        stopping: Arc<AtomicBool>,
        activities: Arc<Activities>,
    ) -> Arc<Self> {
        let shares = plan.steps.iter().map(|_| ReadersShare::default()).collect();
        let steady = SteadyClock::starting_at(settings.clock.clone());
        Arc::new(Self {
            plan,
            settings,
            sinks,
            checkpoint,
            on_bad_row,
            stopping,
            activities,
            steady,
            shares,
        })
    }

    /// The folders of the outputs and of the checkpoint.
    pub fn written_folders(&self) -> Vec<PathBuf> {
        let outputs = self.sinks.iter().flatten().map(|sink| &sink.description.folder);
        outputs.chain([&self.checkpoint]).flatten().cloned().collect()
    }

    /// Whether rows wait for the end of their tick: at an exchange, or on their way to process 0.
    pub fn buffers(&self) -> bool {
        self.plan.steps.iter().any(|step| step.level > 0)
            || self.workers() > self.settings.workers
                && self.sinks.iter().flatten().any(|sink| sink.outbox.is_some())
    }

    /// The index of this process in its cluster.
    pub fn process(&self) -> usize {
        self.settings.cluster.as_ref().map_or(0, |cluster| cluster.process)
    }

    /// The workers of all processes.
    pub fn workers(&self) -> usize {
        self.settings.all_workers()
    }
}

/// By step, the table that it looks rows up in.
pub(crate) type Versions = Arc<[Option<Arc<Version>>]>;

pub(crate) struct Version {
    pub table: Loaded,
    /// Its chunks, where other processes are to be sent them.
    pub encoded: Vec<ByteBuf>,
}

pub(crate) struct SinkBinding {
    /// Its place and its name in the plan. The name in `cx` is its id.
    pub index: usize,
    pub name: String,
    pub sink: Arc<dyn AnyStagedSink>,
    pub cx: SinkContext,
    pub description: Description,
    /// The same sink, if its rows are staged in the checkpoint. Only process 0 writes there.
    pub outbox: Option<Arc<Outbox>>,
    pub immediate: bool,
    /// One writer must get each partition's rows, in source order.
    pub in_order: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum OnBadRow {
    Fail,
    Skip,
    /// Write it to the sink of this index.
    Keep(usize),
}

#[derive(Clone)]
pub(crate) enum Command {
    /// Before any tick: a delta of the worker's saved state. It is answered with [`Event::Loaded`].
    Load(Arc<Vec<u8>>),
    /// There is no more to load. It is answered with [`Event::Ready`].
    Survey,
    Open(Arc<Tick>),
    /// Ends the open tick, once its splits have been read.
    Close(TickEnd),
    Stop,
}

pub(crate) struct Tick {
    pub number: u64,
    pub epoch: Epoch,
    /// By step.
    pub watermarks: Vec<i64>,
    /// By step.
    pub previous: Vec<i64>,
    pub tables: Versions,
    /// What all workers read, so that any of them can name any row's origin.
    pub reads: Vec<Assignment>,
}

impl Tick {
    pub fn read(&self, id: u32) -> Option<&Assignment> {
        self.reads.iter().find(|read| read.id == id)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct TickEnd {
    pub closing: Closing,
    /// The epoch ends with this tick.
    pub seals: bool,
    /// When it was closed, by the steady clock.
    pub closed_at: Timestamp,
}

#[derive(Clone)]
pub(crate) struct Assignment {
    /// Grows through the splits of one partition and epoch.
    pub id: u32,
    pub step: usize,
    pub split: Arc<Split>,
    pub worker: usize,
    /// Whether to open the split, or to go on with it unless it has ended.
    pub fresh: bool,
    /// It never ends, and is read for as long as the tick is open.
    pub endless: bool,
}

pub(crate) enum Event {
    Loaded,
    Ready(Report),
    /// An endless split has given the first rows of this tick.
    Busy(u64),
    Report(u64, Report),
    Failed(Error),
    /// In process 0: what another process wants.
    Asked(usize, Ask),
    /// In the others: news from process 0, and the run's clean end, drained or not.
    Told(Notice),
    Ended(bool),
}

/// One worker's rows of one sink and epoch.
pub(crate) enum Staged {
    /// Still to be made durable, which the worker need not wait for.
    Writer(usize, Box<dyn AnyWriter>),
    Collected(Chunk),
}

/// What a step holds.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct StateSize {
    pub rows: u64,
    /// Bytes in memory, and on disk.
    pub memory: u64,
    pub spilled: u64,
    /// Nothing is due by the watermark before this.
    pub due: Option<i64>,
}

/// What happened in a tick, on one worker or on all.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Report {
    /// By step.
    pub counts: Vec<Counts>,
    /// By sink.
    pub written: Vec<u64>,
    /// By step.
    pub state: Vec<StateSize>,
    pub next_clock_timer: Option<i64>,
    /// A watermark step, a split, and a time of that split's.
    pub times: Vec<(usize, Option<u32>, i64)>,
    pub finished: Vec<u32>,
    /// Endless splits that had more to give.
    pub behind: Vec<u32>,
    /// The first of the bad rows that were skipped or kept.
    pub bad_row: Option<BadRow>,
    /// Encoded chunks of other processes for the outbox, each with its sink.
    pub gathered: Vec<(usize, ByteBuf)>,
    /// The rest is filled by a tick that seals its epoch.
    #[serde(skip)]
    pub deltas: Vec<Vec<u8>>,
    #[serde(skip)]
    pub staged: Vec<Staged>,
    pub positions: Vec<(u32, Offset)>,
}

pub(crate) fn earlier(a: Option<i64>, b: Option<i64>) -> Option<i64> {
    a.into_iter().chain(b).min()
}

impl Report {
    pub fn new(plan: &Plan) -> Self {
        Self {
            counts: vec![Counts::default(); plan.steps.len()],
            written: vec![0; plan.sinks.len()],
            state: vec![StateSize::default(); plan.steps.len()],
            ..Self::default()
        }
    }

    /// Adds another worker's report of the same tick.
    pub fn add(&mut self, mut other: Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(sum, counts)| *sum += counts);
        self.written.iter_mut().zip(other.written).for_each(|(sum, rows)| *sum += rows);
        for (sum, size) in self.state.iter_mut().zip(other.state) {
            (sum.rows, sum.due) = (sum.rows + size.rows, earlier(sum.due, size.due));
            (sum.memory, sum.spilled) = (sum.memory + size.memory, sum.spilled + size.spilled);
        }
        self.next_clock_timer = earlier(self.next_clock_timer, other.next_clock_timer);
        self.bad_row = self.bad_row.take().or(other.bad_row);
        self.times.append(&mut other.times);
        self.finished.append(&mut other.finished);
        self.behind.append(&mut other.behind);
        self.gathered.append(&mut other.gathered);
        self.deltas.append(&mut other.deltas);
        self.staged.append(&mut other.staged);
        self.positions.append(&mut other.positions);
    }

    /// Adds the report of a later tick, whose view of the state replaces this one's.
    pub fn extend(&mut self, mut later: Self) {
        self.state.fill(StateSize::default());
        self.next_clock_timer = None;
        later.times.clear();
        later.finished.clear();
        later.behind.clear();
        self.add(later);
    }
}

impl SinkBinding {
    /// Names the sink in errors.
    pub fn label(&self) -> String {
        format!("sink `{}`, {}", self.name, self.description)
    }

    /// Runs a call of the sink.
    pub fn call<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        calling(Callee::Sink(self.index), || catch_panic(call)).context(|| self.label())
    }
}
