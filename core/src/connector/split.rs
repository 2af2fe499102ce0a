//! What a planner hands out: batches, and the splits that they are made of.

use std::any::Any;
use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::offset::Offset;
use crate::error::Result;
use crate::time::Timestamp;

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

/// A source's share of a batch.
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch {
    /// What to read. The splits of one partition are in source order.
    pub splits: Vec<Split>,
    /// What is left unread after it.
    pub backlog: Backlog,
    /// See [`Batch::ending_inside`].
    #[doc(hidden)]
    pub ends_inside: bool,
}

impl Batch {
    /// A batch that leaves `backlog` unread.
    pub fn new(splits: Vec<Split>, backlog: Backlog) -> Self {
        Self { splits, backlog, ends_inside: false }
    }

    /// Says that the batch ends inside something that came as a whole, such as a file. If its rows
    /// have turned out not to be in order of time, the watermark waits until the rest is read.
    #[must_use]
    #[doc(hidden)]
    pub fn ending_inside(self) -> Self {
        Self { ends_inside: true, ..self }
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
    /// There is more, and the watermark may go no further than this. See [`SourceContext::peek`](super::SourceContext::peek).
    HeldAt(Timestamp),
    /// There is more, in no order. The watermark stays where it is.
    Unordered,
}

/// A piece of one partition that one worker reads.
pub struct Split {
    partition: String,
    /// The source's own account of what to read, as JSON.
    spec: Offset,
    /// About how large it is, if the source has said.
    bytes: Option<u64>,
    placement: Placement,
    /// The rows of a split that brings them along, until its reader takes them.
    rows: Mutex<Option<Box<dyn Any + Send>>>,
    attachment: Option<Arc<dyn Any + Send + Sync>>,
}

impl Split {
    /// A split that [`Source::open`](super::Source::open) finds by `spec`.
    pub fn new(partition: impl Into<String>, spec: &impl Serialize) -> Result<Self> {
        let spec = Offset::new(spec)?;
        Ok(Self {
            partition: partition.into(),
            spec,
            bytes: None,
            placement: Placement::Anywhere,
            rows: Mutex::new(None),
            attachment: None,
        })
    }

    /// Says that the split has about this many bytes, a few MiB at most. It is then read in one
    /// go, beside its neighbours. A split of unknown size is read bit by bit, and where order
    /// matters the rest of its partition waits for it.
    #[must_use]
    pub fn sized(self, bytes: u64) -> Self {
        Self { bytes: Some(bytes), ..self }
    }

    /// A split that brings its rows along, of which the first is row `first` of the batch. They are
    /// not sent between processes, so it is read where it was planned.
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

    /// Has it keep something for its readers, such as input that the planner has had to fetch. That
    /// is not sent between processes, so the split is read where it was planned.
    #[must_use]
    #[doc(hidden)]
    pub fn attach<T: Any + Send + Sync>(self, value: Arc<T>) -> Self {
        Self { attachment: Some(value), ..self }.placed(Placement::WithPlanner)
    }

    /// What [`Split::attach`] was given, in the process that planned it.
    #[doc(hidden)]
    pub fn attachment<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.attachment.clone()?.downcast().ok()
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
