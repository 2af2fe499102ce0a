//! Rows in memory, for tests and small results.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::connector::{
    BatchSink, Delivery, Description, Epoch, Simple, SimpleSource, Sink, SinkContext, Source,
};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::Data;
use penstock_core::shape::{AnyMode, AnyTrigger, OutputMode};

/// A description with a random location. After an edit of the query, nothing else would tell two
/// memory streams, or two memory sinks, apart.
fn unique_description() -> Description {
    Description::new("memory", "").at(uuid::Uuid::new_v4())
}

/// What the clones of a [`MemoryStream`] share.
struct Log<T> {
    rows: Vec<T>,
    /// The queries to wake when rows are added.
    readers: Vec<Waker>,
}

/// A source that is given its rows by hand. Its clones are the same source. It keeps every row, so
/// any number of queries can read it and restart on it.
///
/// ```
/// use penstock::prelude::*;
///
/// let (session, input, output) = (Session::new()?, MemoryStream::new(), MemorySink::new());
/// let numbers = session.read_stream().source(input.clone()).load::<i64>()?;
/// let query = numbers.write_stream().sink(output.clone()).start()?;
/// for n in [1, 2] {
///     input.add([n]);
///     query.process_all_available()?;
///     assert_eq!(output.take(), [n]);
/// }
/// # Ok::<(), BoxError>(())
/// ```
pub struct MemoryStream<T> {
    log: Arc<Mutex<Log<T>>>,
    source: Arc<dyn Source<T>>,
}

impl<T: Data> MemoryStream<T> {
    /// An empty stream.
    pub fn new() -> Self {
        let log = Arc::new(Mutex::new(Log { rows: Vec::new(), readers: Vec::new() }));
        let shared = log.clone();
        let source = Simple::new(unique_description(), move |cx| {
            Ok(LogReader { log: shared.clone(), waker: cx.waker().clone() })
        });
        Self { log, source: Arc::new(source) }
    }

    /// Appends rows, which reach a query in one batch.
    pub fn add(&self, rows: impl IntoIterator<Item = T>) {
        let mut rows = rows.into_iter().collect();
        let mut log = self.log.lock();
        log.rows.append(&mut rows);
        log.readers.drain(..).for_each(Waker::wake);
    }
}

delegate_source!([T: Data] MemoryStream<T>, T, source);

/// Reads a [`Log`] for one run. Its offset is the number of rows read.
struct LogReader<T> {
    log: Arc<Mutex<Log<T>>>,
    waker: Waker,
}

impl<T: Data> SimpleSource for LogReader<T> {
    type Row = T;
    type Offset = usize;

    fn latest_offset(&mut self) -> Result<Option<usize>> {
        let mut log = self.log.lock();
        if !log.readers.iter().any(|reader| reader.will_wake(&self.waker)) {
            log.readers.push(self.waker.clone());
        }
        Ok(Some(log.rows.len()).filter(|rows| *rows > 0))
    }

    fn get_batch(&mut self, start: Option<&usize>, end: &usize) -> Result<Vec<T>> {
        let start = start.copied().unwrap_or(0);
        let other = || {
            format!(
                "it has {end} rows, but the checkpoint has read {start} of another memory stream"
            )
        };
        let rows = self.log.lock().rows.get(start..*end).map(<[T]>::to_vec);
        rows.ok_or_else(|| Error::new(ErrorKind::Query, other()))
    }

    fn poll_after(&self) -> Option<Duration> {
        None
    }
}

/// The newest epoch that a sink has published. An epoch that comes again is skipped.
struct Marker {
    /// The query and the output that write the sink.
    owner: String,
    epoch: u64,
}

fn owner(cx: &SinkContext) -> String {
    format!("{}/{}", cx.query_id, cx.name)
}

/// What the clones of a [`MemorySink`] share.
struct SinkState<T> {
    description: Description,
    rows: Vec<T>,
    marker: Option<Marker>,
}

/// A sink that keeps its rows for you to read. Its clones are the same sink. It holds every row
/// that it is given, or in complete mode the last result, and a query can restart on it in any mode.
pub struct MemorySink<T>(Arc<Mutex<SinkState<T>>>);

impl<T: Data> MemorySink<T> {
    /// An empty sink.
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(SinkState {
            description: unique_description(),
            rows: Vec::new(),
            marker: None,
        })))
    }

    /// The committed rows.
    pub fn rows(&self) -> Vec<T> {
        self.0.lock().rows.clone()
    }

    /// Removes the rows and gives them.
    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().rows)
    }
}

impl<T: Data> Sink<T> for MemorySink<T> {
    type Modes = AnyMode;
    type Triggers = AnyTrigger;

    fn delivery(self) -> Result<Delivery<T>> {
        let description = self.0.lock().description.clone();
        Ok(Delivery::batches(description, self).checkpoint_optional())
    }
}

sink_of_changes!([T: Data] MemorySink<Change<T>>);

impl<T: Data> BatchSink<T> for MemorySink<T> {
    fn keeps_marker(&self) -> bool {
        true
    }

    fn open(&mut self, cx: &SinkContext) -> Result<Option<u64>> {
        match &self.0.lock().marker {
            Some(marker) if marker.owner != owner(cx) => Err(Error::new(
                ErrorKind::Query,
                "it holds the output of another query or sink: use a new one",
            )),
            marker => Ok(marker.as_ref().map(|marker| marker.epoch)),
        }
    }

    fn publish(
        &mut self,
        cx: &SinkContext,
        epoch: Epoch,
        rows: &mut dyn Iterator<Item = Result<T>>,
    ) -> Result<()> {
        let mut rows = rows.collect::<Result<Vec<_>>>()?;
        let mut state = self.0.lock();
        if state.marker.as_ref().is_none_or(|marker| marker.epoch < epoch.number) {
            if cx.mode == OutputMode::Complete {
                state.rows.clear();
            }
            state.rows.append(&mut rows);
            state.marker = Some(Marker { owner: owner(cx), epoch: epoch.number });
        }
        Ok(())
    }
}

impl<T> Clone for MemoryStream<T> {
    fn clone(&self) -> Self {
        Self { log: self.log.clone(), source: self.source.clone() }
    }
}

impl<T> Clone for MemorySink<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Data> Default for MemoryStream<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Data> Default for MemorySink<T> {
    fn default() -> Self {
        Self::new()
    }
}

opaque_debug!(MemoryStream<T>, MemorySink<T>);
