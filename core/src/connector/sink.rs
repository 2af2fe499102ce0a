//! The traits through which a sink takes rows, one for each kind of [`Delivery`](super::Delivery).

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::codec;
use crate::error::Result;
use crate::record::Data;
use crate::shape::OutputMode;
use crate::time::Timestamp;

/// The run that a sink belongs to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SinkContext {
    /// The query's id, which is the same in every run from one checkpoint.
    pub query_id: String,
    /// This run's random id.
    pub run_id: String,
    /// The sink's name within the query. It is the same in every run, even if outputs are reordered.
    pub name: String,
    /// The output mode.
    pub mode: OutputMode,
    /// The newest committed epoch when the run started, or `None` on a fresh checkpoint.
    pub committed: Option<u64>,
    /// An epoch with rows that earlier runs are known to have published, and the newest such. A
    /// marker that is behind it shows that the target has lost rows.
    pub published: Option<u64>,
    /// Whether [`BatchSink::settle`] has come before any rows that an earlier run has left to publish.
    /// The runs that wrote checkpoint format 1 never called it.
    #[doc(hidden)]
    pub was_settled: bool,
    stopping: Arc<AtomicBool>,
}

impl SinkContext {
    /// Whether the query has been asked to stop, or has failed. A sink that is waiting for its
    /// consumer may then give up with [`ErrorKind::Stopped`](crate::error::ErrorKind::Stopped).
    /// The next run hands it the rows again.
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }
}

/// A [`SinkContext`].
pub fn sink_context(
    query_id: String,
    run_id: String,
    name: String,
    mode: OutputMode,
    committed: Option<u64>,
    (published, was_settled): (Option<u64>, bool),
    stopping: Arc<AtomicBool>,
) -> SinkContext {
    SinkContext { query_id, run_id, name, mode, committed, published, was_settled, stopping }
}

/// The unit that commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Epoch {
    /// The number of its commit. It grows, with gaps where a run started. Markers hold this.
    pub number: u64,
    /// Spark's batch id, which counts batches from 0 without gaps.
    pub batch_id: u64,
}

/// An [`Epoch`].
pub fn epoch(number: u64, batch_id: u64) -> Epoch {
    Epoch { number, batch_id }
}

/// Writes one worker's rows of one epoch. It is made with the first of them, and is dropped
/// without [`Writer::finish`] if the epoch fails.
pub trait Writer<T>: Send {
    /// Writes some rows. A slow writer slows the sources.
    fn write(&mut self, rows: Vec<T>) -> Result<()>;

    /// What the query calls in place of [`Writer::write`]. A writer that cannot take every row
    /// leaves out those that it cannot, and gives their indexes in `rows` with what is wrong.
    /// They go to the query's bad-row policy.
    fn write_or_reject(&mut self, rows: Vec<T>) -> Result<Vec<(usize, String)>> {
        self.write(rows).map(|()| Vec::new())
    }

    /// Makes the rows durable. What it returns is saved in the commit, for [`StagedSink::publish`].
    fn finish(self: Box<Self>) -> Result<Vec<String>>;
}

/// A sink that gets rows before any commit. See [`Delivery::immediate`](super::Delivery::immediate).
pub trait ImmediateSink<T>: Send + Sync + 'static {
    /// A writer for one worker and epoch.
    fn writer(&self, cx: &SinkContext, epoch: Epoch, worker: usize) -> Result<Box<dyn Writer<T>>>;
}

/// A sink that keeps rows out of sight until they are committed. See
/// [`Delivery::staged`](super::Delivery::staged).
///
/// In a cluster, processes other than 0 call only [`StagedSink::is_claimed`], [`StagedSink::finds_probe`]
/// and [`StagedSink::writer`].
pub trait StagedSink<T>: Send + Sync + 'static {
    /// Refuses a target that belongs to another query, or that holds an epoch after
    /// `cx.committed`. It must write nothing.
    fn check(&self, cx: &SinkContext) -> Result<()>;

    /// Whether an earlier run of this very sink has claimed the target. It is asked when the sink's
    /// place has changed after a crash: what was staged is still there only if the target has moved.
    fn is_claimed(&self, cx: &SinkContext) -> Result<bool> {
        let _ = cx;
        Ok(false)
    }

    /// Claims the target, once every check of the query has passed.
    fn open(&self, cx: &SinkContext) -> Result<()>;

    /// A writer for one worker and epoch. What it stages must be named by the epoch and the run id.
    fn writer(&self, cx: &SinkContext, epoch: Epoch, worker: usize) -> Result<Box<dyn Writer<T>>>;

    /// Shows what the epoch's writers staged. It may be called again for the same epoch, by this
    /// run or a later one: what is no longer staged has been published.
    fn publish(&self, cx: &SinkContext, epoch: Epoch, staged: &[String]) -> Result<()>;

    /// For a sink whose `publish` may keep committed rows out of sight, durably, to gather more:
    /// shows those that are due at `now`, and gives when the next are. It is called after each
    /// commit, at the time that it gave, and with [`Timestamp::MAX`] when a run has recovered and
    /// when it ends cleanly.
    fn release(&self, cx: &SinkContext, now: Timestamp) -> Result<Option<Timestamp>> {
        let _ = (cx, now);
        Ok(None)
    }

    /// Whether those rows may stay out of sight from one run to the next. Only a drain then has
    /// [`release`](Self::release) called with [`Timestamp::MAX`].
    #[doc(hidden)]
    fn holds_across_runs(&self) -> bool {
        false
    }

    /// Deletes whatever failed runs left staged for epochs up to `through`.
    fn clean(&self, cx: &SinkContext, through: u64) -> Result<()>;

    /// In a cluster, once the target is claimed: leaves the run's id where rows are staged.
    fn leave_probe(&self, cx: &SinkContext) -> Result<()> {
        let _ = cx;
        Ok(())
    }

    /// Whether this process finds that id. If any does not, it would stage its rows where process 0
    /// cannot publish them, and the start is refused.
    fn finds_probe(&self, cx: &SinkContext) -> Result<bool> {
        let _ = cx;
        Ok(true)
    }
}

/// A sink that is handed each epoch's rows after the commit. See
/// [`Delivery::batches`](super::Delivery::batches).
pub trait BatchSink<T>: Send + 'static {
    /// Whether [`BatchSink::publish`] records the epoch's number in one transaction with its rows.
    fn keeps_marker(&self) -> bool {
        false
    }

    /// Prepares the sink, and gives its marker: the newest epoch that it has published.
    fn open(&mut self, cx: &SinkContext) -> Result<Option<u64>> {
        let _ = cx;
        Ok(None)
    }

    /// Every committed epoch has been published. It is called once, when a run has recovered and
    /// before it commits any rows.
    #[doc(hidden)]
    fn settle(&mut self, cx: &SinkContext) -> Result<()> {
        let _ = cx;
        Ok(())
    }

    /// Writes a committed epoch, whose rows are in source order within each partition. After a
    /// failure it is called again with the same rows.
    fn publish(
        &mut self,
        cx: &SinkContext,
        epoch: Epoch,
        rows: &mut dyn Iterator<Item = Result<T>>,
    ) -> Result<()>;

    /// What reads some of the rows that wait in the checkpoint.
    #[doc(hidden)]
    fn decoder(&self) -> fn(&[u8]) -> Result<Vec<T>>
    where
        T: Data,
    {
        codec::decode
    }
}
