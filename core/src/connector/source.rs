use std::any::Any;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Description, Ledger, Reader};
use crate::error::{Error, ErrorKind, Result};
use crate::time::Timestamp;

/// A partitioned source of rows, not yet bound to a query.
///
/// Each run of a query makes one [`Planner`], which cuts the unread input into [`Split`]s, and the
/// workers open a [`Reader`] for each split. In a cluster only process 0 has a planner, so a split
/// must say all that its reader needs, or be [placed](Split::placed) with the planner. For a source that one thread can read, a
/// [`SimpleSource`](super::SimpleSource) is less work.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a source of `{T}` rows",
    note = "a source of files needs `#[derive(Record)]` on the row type"
)]
pub trait Source<T>: Send + Sync + 'static {
    /// What this source is.
    fn describe(&self) -> Description;

    /// Binds the source to a run. The planner is dropped however the run ends.
    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>>;

    /// Opens a split that the planner made.
    fn open(&self, split: &Split, cx: &ReadContext<'_>) -> Result<Box<dyn Reader<T>>>;

    /// Names the row at `position` of `split` for a person, as in `in/a.csv, line 3`.
    fn locate(&self, split: &Split, position: u64) -> String {
        format!("partition {}, row {position} of its batch", split.partition())
    }
}

/// Decides what a run reads next. It lives on the query's own thread.
pub trait Planner: Send {
    /// The next batch of about `cx.max_batch_bytes()` at most, or `None` if there is no new input.
    /// The planner's offset moves past the batch at once: if the batch fails, so does the run.
    fn plan(&mut self, ledger: &mut Ledger) -> Result<Option<Batch>>;

    /// Where the next batch will start. It is saved with each commit.
    fn offset(&self) -> Result<Offset>;

    /// Makes [`Planner::plan`] stop at the input that exists now.
    fn freeze(&mut self, ledger: &mut Ledger) -> Result<()>;

    /// Everything before `offset` is committed and will not be asked for again.
    fn committed(&mut self, offset: &Offset) -> Result<()> {
        let _ = offset;
        Ok(())
    }

    /// How soon to ask again after `plan` found nothing. `None` promises to use the context's waker.
    fn poll_after(&self) -> Option<Duration> {
        Some(Duration::from_millis(100))
    }

    /// How much input lies beyond [`Planner::offset`], as far as the source last saw, in a unit of
    /// its own such as records or bytes. It is asked after each batch, and must not wait.
    fn lag(&self) -> Option<u64> {
        None
    }

    /// Names input that exists and cannot be read yet, and says why, as in `in/a.gz is cut short`.
    /// It is asked after each `plan`, and must not wait. The query's status shows it, and a drain
    /// fails rather than leave that input behind.
    fn waiting_input(&self) -> Option<String> {
        None
    }

    /// Declares continuous reading: one endless split for each partition, from the current offset.
    /// It is asked again after each epoch, to notice new partitions. A source that gives `None`
    /// is read batch by batch under every trigger.
    fn partitions(&mut self) -> Result<Option<Vec<Split>>> {
        Ok(None)
    }

    /// The reader of an endless split has reached `position`, which [`Planner::offset`] now covers.
    fn reached(&mut self, partition: &str, position: &Offset) -> Result<()> {
        let _ = (partition, position);
        Ok(())
    }
}

/// What a source is read for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// A stream, which may be empty now and have rows later.
    Stream,
    /// A table that is collected, once.
    Table,
    /// A table that a stream is joined with. Each row that it lacks drops rows of that stream, so a
    /// source should fail with [`ErrorKind::Io`] if its input may be missing or half written.
    /// That refuses a start, and at a refresh leaves the last version in use.
    Lookup,
}

/// What a source is told when a run starts.
#[derive(Clone)]
pub struct SourceContext(SourceSetup);

opaque_debug!(SourceContext);

/// The parts of a [`SourceContext`], each of which is described at its method there.
#[derive(Clone)]
#[expect(missing_docs, reason = "the methods have them")]
pub struct SourceSetup {
    pub start: Option<Offset>,
    pub purpose: Purpose,
    pub written_folders: Vec<PathBuf>,
    pub waker: Waker,
    pub workers: usize,
    pub max_batch_bytes: u64,
    pub now: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    pub stopping: Arc<AtomicBool>,
    pub set_outage: Arc<dyn Fn(Option<String>) + Send + Sync>,
}

/// A [`SourceContext`].
pub fn source_context(setup: SourceSetup) -> SourceContext {
    SourceContext(setup)
}

impl SourceContext {
    /// The offset of the newest commit, or `None` on the query's first run.
    pub fn start<O: DeserializeOwned>(&self) -> Result<Option<O>> {
        self.0.start.as_ref().map(Offset::read).transpose()
    }

    /// What the source is read for.
    pub fn purpose(&self) -> Purpose {
        self.0.purpose
    }

    /// The folders of the query's outputs and of its checkpoint, which are no input.
    pub fn written_folders(&self) -> &[PathBuf] {
        &self.0.written_folders
    }

    /// Wake it when input arrives, and the query plans at once.
    pub fn waker(&self) -> &Waker {
        &self.0.waker
    }

    /// How many splits can be read at the same time.
    pub fn workers(&self) -> usize {
        self.0.workers
    }

    /// The size that a batch should keep to, unless the source has been given its own limit.
    pub fn max_batch_bytes(&self) -> u64 {
        self.0.max_batch_bytes
    }

    /// The time by the session's clock.
    pub fn now(&self) -> Timestamp {
        (self.0.now)()
    }

    /// Whether the query has been asked to stop, or has failed. A planner or reader that is waiting
    /// for a server may then give up with [`ErrorKind::Stopped`].
    pub fn is_stopping(&self) -> bool {
        self.0.stopping.load(Ordering::Relaxed)
    }

    /// Says why the source's server cannot be reached, or with `None` that it can be again. The
    /// query's status shows it. Any thread may call this.
    pub fn set_outage(&self, cause: Option<String>) {
        (self.0.set_outage)(cause);
    }
}

/// What the readers of one source share in one run and process.
pub type ReadersShare = Mutex<Option<Arc<dyn Any + Send + Sync>>>;

/// What a source is told when it opens a split.
#[derive(Debug)]
pub struct ReadContext<'a> {
    fields: Option<Vec<&'a str>>,
    shared: &'a ReadersShare,
    stopping: &'a Arc<AtomicBool>,
}

/// A [`ReadContext`].
pub fn read_context<'a>(
    fields: Option<Vec<&'a str>>,
    shared: &'a ReadersShare,
    stopping: &'a Arc<AtomicBool>,
) -> ReadContext<'a> {
    ReadContext { fields, shared, stopping }
}

impl ReadContext<'_> {
    /// Whether the query may read the row type's field of this Rust name. A reader need not fill others.
    pub fn uses(&self, field: &str) -> bool {
        self.fields.as_ref().is_none_or(|fields| fields.contains(&field))
    }

    /// The one value, such as a connection, that this source's readers share in this process until
    /// the run ends. The first to ask makes it.
    pub fn shared<T: Any + Send + Sync>(&self, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut shared = self.shared.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let value = match &*shared {
            Some(value) => value.clone(),
            None => shared.insert(Arc::new(make()?)).clone(),
        };
        value
            .downcast()
            .map_err(|_| Error::new(ErrorKind::User, "a source shares values of two types"))
    }

    /// A function that says whether the query has been asked to stop. See [`SourceContext::is_stopping`].
    pub fn stopping(&self) -> impl Fn() -> bool + Send + Sync + use<> {
        let stopping = self.stopping.clone();
        move || stopping.load(Ordering::Relaxed)
    }
}

/// Which process of a cluster may read a split.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// Any. This is the default.
    Anywhere,
    /// The one that reads all the other splits of its partition in this run.
    WithPartition,
    /// Process 0, which has the planner.
    WithPlanner,
}

/// A position in a source, in a form of the source's own that serializes as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Offset(pub(super) serde_json::Value);

impl Offset {
    /// Wraps a source's own offset type.
    pub fn new(offset: &impl Serialize) -> Result<Self> {
        serde_json::to_value(offset).map(Self).map_err(|error| Error::wrap(ErrorKind::User, error))
    }

    /// Unwraps it.
    pub fn read<O: DeserializeOwned>(&self) -> Result<O> {
        O::deserialize(&self.0).map_err(|error| {
            Error::wrap(ErrorKind::Query, error).context(format_args!("the offset {self}"))
        })
    }
}

impl std::fmt::Display for Offset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// A source's share of a batch.
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch {
    /// What to read. The splits of one partition are in source order.
    pub splits: Vec<Split>,
    /// What is left unread after it.
    pub backlog: Backlog,
}

impl Batch {
    /// A batch that leaves `backlog` unread.
    pub fn new(splits: Vec<Split>, backlog: Backlog) -> Self {
        Self { splits, backlog }
    }
}

/// Input that exists and has not been read. It holds the watermark back.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backlog {
    /// Every partition has caught up.
    #[default]
    None,
    /// These partitions have more, roughly in time order. The watermark keeps to the slowest.
    Partitions(Vec<String>),
    /// There is more, in no order. The watermark stays where it is.
    Unordered,
}

/// A piece of one partition that one worker reads.
pub struct Split {
    partition: String,
    spec: Offset,
    bytes: Option<u64>,
    placement: Placement,
    rows: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Split {
    /// A split that [`Source::open`] finds by `spec`.
    pub fn new(partition: impl Into<String>, spec: &impl Serialize) -> Result<Self> {
        let spec = Offset::new(spec)?;
        Ok(Self {
            partition: partition.into(),
            spec,
            bytes: None,
            placement: Placement::Anywhere,
            rows: Mutex::new(None),
        })
    }

    /// Says that the split has about this many bytes, a few MiB at most. It is then read in one
    /// go, beside its neighbours. A split of unknown size is read bit by bit, and where order
    /// matters the rest of its partition waits for it.
    #[must_use]
    pub fn sized(self, bytes: u64) -> Self {
        Self { bytes: Some(bytes), ..self }
    }

    pub(super) fn of_rows<T: Send + 'static>(rows: Vec<T>, first: u64) -> Result<Self> {
        let bytes = (rows.len() * size_of::<T>().max(64)) as u64;
        Ok(Self {
            rows: Mutex::new(Some(Box::new(rows))),
            ..Self::new("0", &first)?.sized(bytes).placed(Placement::WithPlanner)
        })
    }

    pub(super) fn take_rows<T: 'static>(&self) -> Option<Vec<T>> {
        self.rows.lock().ok()?.take()?.downcast().ok().map(|rows| *rows)
    }

    /// Says where in a cluster it can be read.
    #[must_use]
    pub fn placed(self, placement: Placement) -> Self {
        Self { placement, ..self }
    }

    /// See [`Split::placed`].
    pub fn placement(&self) -> Placement {
        self.placement
    }

    /// The partition that it belongs to.
    pub fn partition(&self) -> &str {
        &self.partition
    }

    /// What [`Split::new`] was given.
    pub fn spec<S: DeserializeOwned>(&self) -> Result<S> {
        self.spec.read()
    }

    /// See [`Split::sized`].
    pub fn bytes(&self) -> Option<u64> {
        self.bytes
    }
}

impl std::fmt::Debug for Split {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Split({}, {})", self.partition, self.spec)
    }
}
