use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::check::{MakeChunkCheck, erase_check};
use super::erased::{Immediate, erase_batches, erase_staged};
use super::{AnyDelivery, Description};
use crate::error::Result;
use crate::record::Data;
use crate::rules::{SinkModes, SinkTriggers};
use crate::shape::OutputMode;
use crate::time::Timestamp;

/// Where a query's rows go.
///
/// ```
/// use penstock::connector::{
///     AnyTrigger, AppendOnly, BatchSink, Delivery, Description, Epoch, Sink, SinkContext,
/// };
/// use penstock::prelude::*;
///
/// struct Lines(std::sync::mpsc::Sender<String>);
///
/// impl Sink<u64> for Lines {
///     type Modes = AppendOnly;
///     type Triggers = AnyTrigger;
///
///     fn delivery(self) -> penstock::Result<Delivery<u64>> {
///         Ok(Delivery::batches(Description::new("lines", ""), self).checkpoint_optional())
///     }
/// }
///
/// impl BatchSink<u64> for Lines {
///     fn publish(
///         &mut self,
///         _: &SinkContext,
///         epoch: Epoch,
///         rows: &mut dyn Iterator<Item = penstock::Result<u64>>,
///     ) -> penstock::Result<()> {
///         for row in rows {
///             let _ = self.0.send(format!("batch {}: {}", epoch.batch_id, row?));
///         }
///         Ok(())
///     }
/// }
///
/// let (session, input) = (Session::new()?, MemoryStream::new());
/// let (send, lines) = std::sync::mpsc::channel();
/// input.add([7_u64]);
/// let writer = session.read_stream().source(input).load()?.write_stream().sink(Lines(send));
/// writer.start()?.process_all_available()?;
/// assert_eq!(lines.try_recv()?, "batch 0: 7");
/// # Ok::<(), BoxError>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a sink for `{T}` rows",
    note = "file and console sinks need `#[derive(Record)]` on the row type"
)]
pub trait Sink<T>: Send + 'static {
    /// The output modes that it takes: `AppendOnly`, `AppendOrUpdate` or `AnyMode`.
    type Modes: SinkModes;
    /// The triggers that it runs under: `MicroBatchOnly` or `AnyTrigger`.
    type Triggers: SinkTriggers;

    /// How rows reach it.
    fn delivery(self) -> Result<Delivery<T>>;
}

/// One of the three ways in which rows reach a sink, which decides the end-to-end guarantee.
pub struct Delivery<T> {
    description: Description,
    erased: AnyDelivery,
    needs_checkpoint: bool,
    in_order: bool,
    check: Option<MakeChunkCheck>,
    rows: PhantomData<fn(T)>,
}

opaque_debug!(Delivery<T>);

impl<T: Data> Delivery<T> {
    /// The sink stages rows durably and out of sight, and shows them after the commit: exactly once.
    pub fn staged(description: Description, sink: impl StagedSink<T>) -> Self {
        Self::new(description, AnyDelivery::Staged(erase_staged(Arc::new(sink))))
    }

    /// The checkpoint stages the rows, and the sink is handed each epoch's after the commit.
    /// That is exactly once if the sink keeps a marker.
    pub fn batches(description: Description, sink: impl BatchSink<T>) -> Self {
        Self::new(description, erase_batches(Box::new(sink)))
    }

    /// The sink gets rows as they come, before any commit: at least once, at the lowest latency.
    pub fn immediate(description: Description, sink: impl ImmediateSink<T>) -> Self {
        Self::new(description, AnyDelivery::Immediate(erase_staged(Arc::new(Immediate(sink)))))
    }

    fn new(description: Description, erased: AnyDelivery) -> Self {
        Self {
            description,
            erased,
            needs_checkpoint: true,
            in_order: false,
            check: None,
            rows: PhantomData,
        }
    }

    /// Lets a query start without a checkpoint location. It then gets a temporary one.
    #[must_use]
    pub fn checkpoint_optional(self) -> Self {
        Self { needs_checkpoint: false, ..self }
    }

    /// Has one worker at a time read each source partition, so that one writer gets its rows, in
    /// source order. It is for an immediate sink where a key's last row wins. A sink that is handed
    /// batches gets source order without it.
    #[must_use]
    pub fn in_source_order(self) -> Self {
        Self { in_order: true, ..self }
    }

    /// Checks each row before the commit. It is for a sink that is handed batches, where a row that
    /// it cannot write would already be committed, and would fail every run.
    ///
    /// Each worker calls `make_check` once in a run, with its first rows. The check gives what is wrong
    /// with a row, which then goes to the query's bad-row policy, or `None`. An error fails the query.
    #[must_use]
    pub fn check_rows<C>(self, make_check: impl Fn() -> Result<C> + Send + Sync + 'static) -> Self
    where
        C: FnMut(&T) -> Result<Option<String>> + Send + 'static,
    {
        Self { check: Some(Arc::new(move || make_check().map(erase_check))), ..self }
    }
}

/// A [`Delivery`] without its row type.
pub struct ErasedDelivery {
    /// What the sink is.
    pub description: Description,
    /// The sink.
    pub sink: AnyDelivery,
    /// See [`Delivery::checkpoint_optional`].
    pub needs_checkpoint: bool,
    /// See [`Delivery::in_source_order`].
    pub in_order: bool,
    /// See [`Delivery::check_rows`].
    pub check: Option<MakeChunkCheck>,
}

/// An [`ErasedDelivery`].
pub fn erase<T>(delivery: Delivery<T>) -> ErasedDelivery {
    let Delivery { description, erased: sink, needs_checkpoint, in_order, check, .. } = delivery;
    ErasedDelivery { description, sink, needs_checkpoint, in_order, check }
}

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
    published: Option<u64>,
    stopping: Arc<AtomicBool>,
) -> SinkContext {
    SinkContext { query_id, run_id, name, mode, committed, published, stopping }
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

/// See [`Delivery::immediate`].
pub trait ImmediateSink<T>: Send + Sync + 'static {
    /// A writer for one worker and epoch.
    fn writer(&self, cx: &SinkContext, epoch: Epoch, worker: usize) -> Result<Box<dyn Writer<T>>>;
}

/// See [`Delivery::staged`]. In a cluster, processes other than 0 call only [`StagedSink::writer`].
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
    /// commit, at the time that it gave, and with [`Timestamp::MAX`] when a run has recovered and when it ends cleanly.
    fn release(&self, cx: &SinkContext, now: Timestamp) -> Result<Option<Timestamp>> {
        let _ = (cx, now);
        Ok(None)
    }

    /// Deletes whatever failed runs left staged for epochs up to `through`.
    fn clean(&self, cx: &SinkContext, through: u64) -> Result<()>;
}

/// See [`Delivery::batches`].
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

    /// Writes a committed epoch, whose rows are in source order within each partition. After a failure it is called again with the same rows.
    fn publish(
        &mut self,
        cx: &SinkContext,
        epoch: Epoch,
        rows: &mut dyn Iterator<Item = Result<T>>,
    ) -> Result<()>;
}
