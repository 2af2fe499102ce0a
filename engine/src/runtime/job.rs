//! What all threads of a run share. Nothing in it is replaced while the run lasts.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use penstock_core::connector::engine::{MakeChunkCheck, ReadersShare};
use penstock_core::connector::{AnyStagedSink, Description, SinkContext};
use penstock_core::error::{Context, Result, catch_panic};
use penstock_core::plan::Plan;
use penstock_core::time::Timestamp;

use super::leader_store::LeaderStore;
use crate::activity::{Activities, Callee, calling};
use crate::checkpoint::{Outbox, Share};
use crate::clock::SteadyClock;
use crate::config::Settings;
use crate::storage::Store;

/// A plan, with all that it takes to run it.
pub(crate) struct Job {
    pub plan: Arc<Plan>,
    pub settings: Settings,
    /// One for each sink of the plan. `collect` has none, and gets its rows in the reports.
    pub sinks: Vec<SinkBinding>,
    /// Where the checkpoint is, if it outlasts the process.
    pub checkpoint: Option<PathBuf>,
    /// The checkpoint. `collect` has none.
    pub store: Option<Arc<dyn Store>>,
    /// The same, if this is a follower that reaches it through the leader.
    pub leader_store: Option<Arc<LeaderStore>>,
    pub on_bad_row: OnBadRow,
    /// The share of the rows that may be bad, if that is limited.
    pub max_bad_share: Option<f64>,
    /// Set when the query is asked to stop, so that a connector that waits for a server gives up.
    pub stopping: Arc<AtomicBool>,
    pub activities: Arc<Activities>,
    /// Measures intervals. `settings.clock` tells the time of day, and may be set back.
    pub steady: SteadyClock,
    /// By step, what the readers of a source share within this process.
    pub shares: Vec<ReadersShare>,
}

impl Job {
    /// A job with no sinks and no checkpoint, which fails at its first bad row.
    pub fn new(plan: Arc<Plan>, settings: Settings) -> Self {
        Self {
            shares: plan.steps.iter().map(|_| ReadersShare::default()).collect(),
            steady: SteadyClock::starting_at(settings.clock.clone()),
            plan,
            settings,
            sinks: Vec::new(),
            checkpoint: None,
            store: None,
            leader_store: None,
            on_bad_row: OnBadRow::Fail,
            max_bad_share: None,
            stopping: Arc::default(),
            activities: Arc::default(),
        }
    }

    /// The folders of the outputs and of the checkpoint.
    pub fn written_folders(&self) -> Vec<PathBuf> {
        let outputs = self.sinks.iter().map(|sink| &sink.description.folder);
        outputs.chain([&self.checkpoint]).flatten().cloned().collect()
    }

    pub fn keeps_dead_letters(&self) -> bool {
        matches!(self.on_bad_row, OnBadRow::Keep(_))
    }

    /// Whether any sink's rows are staged in the checkpoint.
    pub fn has_outbox(&self) -> bool {
        self.sinks.iter().any(|sink| sink.outbox().is_some())
    }

    /// Whether rows wait for the end of their tick, at an exchange.
    pub fn buffers_rows(&self) -> bool {
        self.plan.steps.iter().any(|step| step.level > 0)
    }

    /// The index of this process in its cluster.
    pub fn process(&self) -> usize {
        self.settings.cluster.as_ref().map_or(0, |cluster| cluster.process)
    }

    /// The key groups of this process's workers.
    pub fn share(&self) -> Share {
        Share::of(self.process(), self.workers() / self.settings.workers)
    }

    /// The number of workers in all processes.
    pub fn workers(&self) -> usize {
        self.settings.all_workers()
    }

    /// Calls each sink in turn, until one fails.
    pub fn each_sink(&self, mut call: impl FnMut(&SinkBinding) -> Result<()>) -> Result<()> {
        self.sinks.iter().try_for_each(|sink| sink.call(|| call(sink)))
    }
}

/// A sink, bound to one run.
pub(crate) struct SinkBinding {
    /// Its place among the plan's sinks.
    pub index: usize,
    /// Its name for people. The name in `cx` is the id that the checkpoint knows it by.
    pub name: String,
    pub sink: Arc<dyn AnyStagedSink>,
    pub cx: SinkContext,
    pub description: Description,
    pub delivery: Delivery,
    /// One writer must get each partition's rows, in source order.
    pub in_order: bool,
    /// The sink's check of each row before it is written or staged, if it has one.
    pub check: Option<MakeChunkCheck>,
}

/// How a sink's rows get to their readers.
#[derive(Clone)]
pub(crate) enum Delivery {
    /// They are visible as soon as they are written, before the commit.
    Immediate,
    /// The sink stages them itself, and publishes them after the commit.
    Staged,
    /// They are staged in the checkpoint, and given to the sink after the commit.
    Outbox(Arc<Outbox>),
}

impl SinkBinding {
    /// Has the sink show the rows that it has kept back, unless they may wait for the next run.
    pub fn release_between_runs(&self, drained: bool, now: Timestamp) -> Result<()> {
        let now = if self.sink.holds_across_runs() && !drained { now } else { Timestamp::MAX };
        self.sink.release(&self.cx, now).map(drop)
    }

    pub fn is_immediate(&self) -> bool {
        matches!(self.delivery, Delivery::Immediate)
    }

    pub fn outbox(&self) -> Option<&Outbox> {
        match &self.delivery {
            Delivery::Outbox(outbox) => Some(outbox),
            Delivery::Immediate | Delivery::Staged => None,
        }
    }

    /// Names the sink in errors.
    pub fn label(&self) -> String {
        format!("sink `{}`, {}", self.name, self.description)
    }

    /// Runs a call into the sink. The status shows it if it is slow, and a panic becomes an error.
    pub fn call<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        calling(Callee::Sink(self.index), || catch_panic(call)).context(|| self.label())
    }
}

/// What becomes of a row that a source, a step or a sink refuses.
#[derive(Clone, Copy)]
pub(crate) enum OnBadRow {
    Fail,
    Skip,
    /// It is written to the dead-letter sink of this index.
    Keep(usize),
}
