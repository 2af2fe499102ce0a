//! The entry point.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::dataset::{Dataset, from_source};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::{Data, Record};
use penstock_core::row::Row;
use penstock_core::shape::{Static, Stream};
use penstock_core::time::Timestamp;

use crate::clock::Clock;
use crate::cluster::Cluster;
use crate::config::{NoDataBatches, Settings};
use crate::connectors::{MemorySink, MemoryStream, Registry, SinkProvider, SourceProvider};
use crate::manager::StreamingQueryManager;
use crate::reader::DataStreamReader;
use crate::session_state::SessionState;

/// Makes datasets, and owns the queries that are started on them. Its clones are the same session,
/// and dropping the last of them stops its queries.
///
/// ```
/// use penstock::prelude::*;
///
/// let session = Session::new()?;
/// let doubled = session.table_of([1, 2]).map(|n| n * 2);
/// assert_eq!(doubled.collect()?, [2, 4]);
/// # Ok::<(), BoxError>(())
/// ```
#[derive(Clone)]
pub struct Session(Arc<Owner>);

/// Shared by the clones of a [`Session`] and by nothing else, so it is dropped with the last of them.
struct Owner(Arc<SessionState>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.manager.close();
    }
}

impl Session {
    /// A session with the default settings. See [`SessionBuilder`].
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// Starts a session with settings of your own.
    pub fn builder() -> SessionBuilder {
        SessionBuilder { settings: Settings::default(), workers: None }
    }

    fn with(settings: Settings, registry: Registry) -> Self {
        let (settings, registry, tables) = (settings.into(), registry.into(), Mutex::default());
        Self(Arc::new(Owner(Arc::new(SessionState {
            settings,
            registry,
            tables,
            manager: StreamingQueryManager::new(),
        }))))
    }

    fn state(&self) -> &Arc<SessionState> {
        &self.0.0
    }

    pub(crate) fn settings(&self) -> Settings {
        self.state().settings.lock().clone()
    }

    /// A session with a copy of this one's settings and formats, and with no queries, listeners or tables.
    pub fn new_session(&self) -> Self {
        Self::with(self.state().settings.lock().clone(), self.state().registry.lock().clone())
    }

    /// Changes the settings. A query keeps those that it started with.
    pub fn configure(&self, change: impl FnOnce(SessionBuilder) -> SessionBuilder) -> Result<()> {
        let settings = self.state().settings.lock().clone();
        let changed =
            change(SessionBuilder { workers: Some(settings.workers), settings }).checked()?;
        *self.state().settings.lock() = changed;
        Ok(())
    }

    /// Reads a source as a stream.
    pub fn read_stream(&self) -> DataStreamReader<Stream> {
        DataStreamReader::new(self.state().clone())
    }

    /// Reads a source as a table: the rows that it has when a query that uses it starts.
    pub fn read(&self) -> DataStreamReader<Static> {
        DataStreamReader::new(self.state().clone())
    }

    /// A table of the given rows.
    pub fn table_of<T: Data>(&self, rows: impl IntoIterator<Item = T>) -> Dataset<T, Static> {
        let source = MemoryStream::new();
        source.add(rows);
        from_source(Arc::new(source), self.state().clone())
    }

    /// What the query of this name has written to `format("memory")` so far.
    pub fn table<T: Record>(&self, query_name: &str) -> Result<Dataset<T, Static>> {
        let rows =
            self.state().tables.lock().get(query_name).map(MemorySink::rows).ok_or_else(|| {
                let message =
                    format!("no query called `{query_name}` has written to `format(\"memory\")`");
                Error::new(ErrorKind::Query, message)
            })?;
        Ok(self.table_of(rows.iter().map(Row::to_record).collect::<Result<Vec<T>>>()?))
    }

    /// The session's queries.
    pub fn streams(&self) -> &StreamingQueryManager {
        &self.state().manager
    }

    /// Serves a read-only web page of the session's queries at `/`, their progress as JSON at
    /// `/progress`, and their metrics as Prometheus text at `/metrics`. It shows the queries that
    /// started before the call too, and needs neither a recorder nor an async runtime.
    ///
    /// `address` is a port, which is then on loopback, or `HOST:PORT`. The monitor has no password,
    /// and shows names, offsets and errors to whoever can reach it. It runs until
    /// [`stop`](crate::monitor::MonitorServer::stop) or the end of the session, whether or not the
    /// handle is kept.
    ///
    /// ```
    /// let session = penstock::Session::new()?;
    /// let monitor = session.serve_monitor(0)?;
    /// assert!(monitor.local_addr().ip().is_loopback());
    /// println!("see http://{}", monitor.local_addr());
    /// # Ok::<(), penstock::Error>(())
    /// ```
    #[cfg(feature = "monitor")]
    pub fn serve_monitor(&self, address: impl ToString) -> Result<crate::monitor::MonitorServer> {
        self.streams().observers.servers.serve(&address.to_string())
    }

    /// Whether this session has [`stop_on_signal`](SessionBuilder::stop_on_signal) and a signal has
    /// come. It tells a job that was interrupted from one that has finished.
    pub fn was_signalled(&self) -> bool {
        self.state().settings.lock().stop_on_signal && crate::signals::was_signalled()
    }

    /// Lets `read_stream().format(name)` find `provider`. It replaces any other of that name.
    pub fn register_source(&self, name: &str, provider: impl SourceProvider) {
        self.state().registry.lock().add_source(name, Arc::new(provider));
    }

    /// Lets `write_stream().format(name)` find `provider`. It replaces any other of that name.
    pub fn register_sink(&self, name: &str, provider: impl SinkProvider) {
        self.state().registry.lock().add_sink(name, Arc::new(provider));
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session").field("streams", self.streams()).finish_non_exhaustive()
    }
}

/// The settings of a [`Session`].
///
/// ```
/// let session = penstock::Session::builder().workers(4).future_guard(None).build()?;
/// # Ok::<(), penstock::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct SessionBuilder {
    settings: Settings,
    /// `None` leaves the number to the environment.
    workers: Option<usize>,
}

impl SessionBuilder {
    /// The number of worker threads of each query in this process. The default is `PENSTOCK_WORKERS` from the
    /// environment, or else the number of cores.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers: Some(workers), ..self }
    }

    /// Runs each query together with other processes. The default is the cluster that
    /// `PENSTOCK_PEERS`, `PENSTOCK_PROCESS` and `PENSTOCK_SECRET` describe, or else none.
    pub fn cluster(mut self, cluster: Cluster) -> Self {
        self.settings.cluster = Some(cluster);
        self
    }

    /// The clock of triggers, timers and idle watermarks.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.settings.clock = Arc::new(clock);
        self
    }

    /// How much of a source's backlog one batch takes, unless the source has a limit of its own.
    /// The default is 64 MiB. A batch always takes whole files.
    pub fn max_batch_bytes(mut self, bytes: u64) -> Self {
        self.settings.max_batch_bytes = bytes;
        self
    }

    /// How much memory the state of each query may take before it spills to disk. The default is
    /// 1 GiB. It holds within a batch too. Rows on their way and the tables of joins come on top.
    pub fn state_memory(mut self, bytes: u64) -> Self {
        self.settings.state_memory = bytes;
        self
    }

    /// Where state spills to. The default is the system's temporary folder, which is of no use if
    /// that is itself in memory. Nothing stays there after a run, however it ends.
    pub fn spill_folder(mut self, folder: impl Into<std::path::PathBuf>) -> Self {
        self.settings.spill_folder = folder.into();
        self
    }

    /// Where watermarks start. The default is before every time; Spark's is [`Timestamp::EPOCH`].
    pub fn initial_watermark(mut self, time: Timestamp) -> Self {
        self.settings.initial_watermark = time;
        self
    }

    /// Draws the lines of event time where Spark does, to compare the two. A row at the watermark is
    /// then late, and timers and `distinct .. within` go by the watermark at the end of a batch, so
    /// results depend on where batches end.
    pub fn spark_boundaries(mut self) -> Self {
        self.settings.boundaries = penstock_core::time::Boundaries::SPARK;
        self
    }

    /// When a watermark that a batch has moved takes effect.
    pub fn no_data_batches(mut self, when: NoDataBatches) -> Self {
        self.settings.no_data_batches = when;
        self
    }

    /// A row dated more than this far ahead of the clock is processed at once, but moves the
    /// watermark only when the clock has caught up. The default is zero; `None` turns the guard off.
    pub fn future_guard(mut self, ahead: Option<Duration>) -> Self {
        self.settings.future_guard = ahead;
        self
    }

    /// Encodes every row that passes between steps on different workers, as if they were on
    /// different machines. It is slower, and shows whether your types survive serde.
    pub fn serialize_exchanges(mut self, serialize: bool) -> Self {
        self.settings.serialize_exchanges = serialize;
        self
    }

    /// Shows a bar on standard error while a query works through a backlog, if that is a terminal.
    /// It follows the lag that the sources report after each batch. The default is off.
    pub fn progress_bar(mut self, show: bool) -> Self {
        self.settings.progress_bar = show;
        self
    }

    /// Has SIGINT and SIGTERM [`stop`](crate::StreamingQuery::stop) the session's queries, after
    /// which no more will start. A second signal ends the process at once, and so does one that
    /// comes while no such query runs. The default is off.
    ///
    /// Leave it off in a program that handles these signals itself, and call `stop` from there.
    ///
    /// ```
    /// let session = penstock::Session::builder().stop_on_signal(true).build()?;
    /// // Start a query and await its termination. Then:
    /// if session.was_signalled() {
    ///     eprintln!("interrupted: run it again to carry on");
    /// }
    /// # Ok::<(), penstock::Error>(())
    /// ```
    pub fn stop_on_signal(mut self, stop: bool) -> Self {
        self.settings.stop_on_signal = stop;
        self
    }

    /// A default for an option of `format`, which a reader's or writer's own `option` overrides.
    pub fn format_option(mut self, format: &str, name: &str, value: impl ToString) -> Self {
        self.settings
            .formats
            .entry(format.to_lowercase())
            .or_default()
            .set(name, value.to_string());
        self
    }

    /// Makes the session.
    pub fn build(self) -> Result<Session> {
        Ok(Session::with(self.checked()?, Registry::new()))
    }

    /// Makes a session that is in no cluster, whatever the environment says.
    pub(crate) fn build_alone(self) -> Result<Session> {
        Ok(Session::with(Settings { cluster: None, ..self.checked()? }, Registry::new()))
    }

    /// The settings, completed from the environment and checked.
    fn checked(self) -> Result<Settings> {
        let wrong = |what: String| {
            Error::new(ErrorKind::Query, format!("{what}: it must be from 1 to 4096"))
        };
        let in_range = |workers: &usize| (1..=penstock_core::codec::KEY_GROUPS).contains(workers);
        let from_environment = std::env::var_os("PENSTOCK_WORKERS").filter(|text| !text.is_empty());
        let workers = match (self.workers, from_environment) {
            (Some(given), _) => Some(given)
                .filter(in_range)
                .ok_or_else(|| wrong(format!("the worker count is {given}")))?,
            (None, Some(text)) => (text.to_string_lossy().trim().parse().ok().filter(in_range))
                .ok_or_else(|| wrong(format!("PENSTOCK_WORKERS is {text:?}")))?,
            (None, None) => self.settings.workers,
        };
        let cluster = match self.settings.cluster.clone() {
            None => Cluster::from_variables(|name| std::env::var(name).ok())?,
            given => given,
        };
        cluster.iter().try_for_each(Cluster::check)?;
        let settings = Settings { workers, cluster, ..self.settings };
        match settings.all_workers() {
            all if in_range(&all) => Ok(settings),
            all => Err(wrong(format!("the cluster's worker count is {all}"))),
        }
    }
}

impl std::fmt::Debug for SessionBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SessionBuilder").field("workers", &self.workers).finish_non_exhaustive()
    }
}
