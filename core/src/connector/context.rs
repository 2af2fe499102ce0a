//! What the engine tells a source: once for a run, and again for each split that it opens.

use std::any::Any;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;

use serde::de::DeserializeOwned;

use super::offset::Offset;
use super::split::Split;
use crate::error::{Error, ErrorKind, Result};
use crate::time::Timestamp;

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

type Peek = Arc<dyn Fn(&Split) -> Timestamp + Send + Sync>;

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
    pub is_one_batch: bool,
    pub now: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    pub stopping: Arc<AtomicBool>,
    pub set_outage: Arc<dyn Fn(Option<String>) + Send + Sync>,
    pub peek: Option<Peek>,
    pub shared: Arc<PlannersShare>,
}

/// What the planners of one run share, by its key.
pub type PlannersShare = Mutex<HashMap<String, Arc<dyn Any + Send + Sync>>>;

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
    #[doc(hidden)]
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

    /// Whether all the input is planned before any of it is read, as for a table and under
    /// `Trigger::once`. A small batch then saves no memory.
    #[doc(hidden)]
    pub fn is_one_batch(&self) -> bool {
        self.0.is_one_batch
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

    /// Whether anything in the query depends on the times of this source's unread rows.
    pub fn needs_peeks(&self) -> bool {
        self.0.peek.is_some()
    }

    /// How far the watermark may go while `split` is unread, which is found by opening it and running
    /// its first rows, or all of them under [`TimeOrder::None`](super::TimeOrder::None).
    /// Give the least for all unread input as [`Backlog::HeldAt`](super::Backlog::HeldAt).
    ///
    /// It is [`Timestamp::MAX`] if no row of the split reaches a watermark, and [`Timestamp::MIN`] if
    /// its times cannot be told. Any thread may call this during a `plan`.
    pub fn peek(&self, split: &Split) -> Timestamp {
        self.0.peek.as_ref().map_or(Timestamp::MAX, |peek| peek(split))
    }

    /// The one value of this `key` that the query's planners share, such as a connection to one
    /// server. The first to ask makes it.
    #[doc(hidden)]
    pub fn shared<T: Any + Send + Sync>(
        &self,
        key: &str,
        make: impl FnOnce() -> T,
    ) -> Result<Arc<T>> {
        let mut shared = self.0.shared.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let value = shared.entry(key.to_owned()).or_insert_with(|| Arc::new(make())).clone();
        value
            .downcast()
            .map_err(|_| Error::new(ErrorKind::User, "sources share values of two types"))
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
    /// The Rust names of the fields that the query reads, or `None` if it may read any.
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
    /// Whether the query may read the row type's field of this Rust name. A reader need not fill
    /// others.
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

    /// A function that says whether the query has been asked to stop. See
    /// [`SourceContext::is_stopping`].
    pub fn stopping(&self) -> impl Fn() -> bool + Send + Sync + use<> {
        let stopping = self.stopping.clone();
        move || stopping.load(Ordering::Relaxed)
    }
}
