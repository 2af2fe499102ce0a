//! One connection, with blocking calls that can be given up.

use std::cell::Cell;
use std::pin::pin;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use penstock_core::connector::SinkContext;
use penstock_core::error::{Error, ErrorKind};
use penstock_core::time::{millis, secs};
use postgres_native_tls::MakeTlsConnector;
use tokio::task::JoinHandle;
use tokio_postgres::config::{Host, SslMode as Negotiation};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row, SimpleQueryMessage, SimpleQueryRow};

use super::failure::{Attempt, Failure};
use super::server::Server;
use super::tls::SslMode;
use crate::io::on_network;

/// A query that is stopping still publishes its last batch, unless a statement takes this long.
const STOPPING_GRACE: Duration = Duration::from_secs(5);

/// A value of a statement, with its type, so that the statement need not be prepared.
pub(super) type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

/// Whether a call that has taken this long is to end, because its query is stopping.
type IsGivenUp = Box<dyn Fn(Duration) -> bool + Send + Sync>;

pub(super) struct Connection {
    client: Client,
    /// The task that does the I/O, on the network runtime.
    driver: JoinHandle<()>,
    /// How long one statement may take.
    limit: Duration,
    is_given_up: IsGivenUp,
    /// A call was given up before its answer came.
    abandoned: Cell<bool>,
}

/// The error of a wait that ended because the query is stopping.
pub(super) fn stopped() -> Error {
    Error::new(ErrorKind::Stopped, "the query stopped while it waited for Postgres")
}

/// Waits for `call` until `limit` has passed or it is given up.
fn wait_for<T>(
    call: impl Future<Output = T>,
    limit: Duration,
    is_given_up: &IsGivenUp,
) -> Attempt<T> {
    let started = Instant::now();
    on_network(async {
        let mut call = pin!(call);
        loop {
            if let Ok(answer) = tokio::time::timeout(millis(100), &mut call).await {
                return Ok(answer);
            }
            if is_given_up(started.elapsed()) {
                return Err(stopped().into());
            }
            if started.elapsed() > limit {
                return Err(Failure::Transient(format!("the server gave no answer in {limit:?}")));
            }
        }
    })?
}

impl Connection {
    /// Connects, for a sink if `sink` is given. A sink's statements are of a bounded size, and so
    /// have a time limit. A source's have none.
    pub fn open(server: &Server, sink: Option<&SinkContext>) -> Attempt<Self> {
        let limit = sink.map_or(Duration::MAX, |_| server.retry_for.max(secs(60)));
        let sink = sink.cloned();
        let is_given_up = move |took| {
            took > STOPPING_GRACE && sink.as_ref().is_some_and(SinkContext::is_stopping)
        };
        Self::connect(server, limit, Box::new(is_given_up)).map_err(|it| it.of_connecting(server))
    }

    /// Connects for statements that have no time limit, and are given up as soon as `is_stopping`.
    pub fn open_until(
        server: &Server,
        is_stopping: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Attempt<Self> {
        let connected = Self::connect(server, Duration::MAX, Box::new(move |_| is_stopping()));
        connected.map_err(|failure| failure.of_connecting(server))
    }

    fn connect(server: &Server, limit: Duration, is_given_up: IsGivenUp) -> Attempt<Self> {
        let hosts = server.config.get_hosts();
        // As in libpq, a Unix socket needs no TLS in any mode.
        let over_tcp = hosts.iter().any(|host| matches!(host, Host::Tcp(_)))
            || !server.config.get_hostaddrs().is_empty();
        let mode = if over_tcp { server.tls.mode()? } else { SslMode::Disable };
        let tls = MakeTlsConnector::new(server.tls.connector(mode)?);
        let connect = async |negotiation| {
            let mut config = server.config.clone();
            config.ssl_mode(negotiation).connect(tls.clone()).await
        };
        let negotiate = async {
            let (client, socket) = match mode {
                SslMode::Disable => connect(Negotiation::Disable).await?,
                SslMode::Prefer => match connect(Negotiation::Prefer).await {
                    Err(error) if may_be_due_to_tls(&error) => {
                        // If plain text is not allowed either, the first error says more.
                        let better_error = |plain| if has_no_rule(&plain) { error } else { plain };
                        connect(Negotiation::Disable).await.map_err(better_error)?
                    }
                    connected => connected?,
                },
                _ => connect(Negotiation::Require).await?,
            };
            // A failure of the connection reaches the caller through the client.
            let driver = tokio::spawn(async { drop(socket.await) });
            Ok::<_, tokio_postgres::Error>((client, driver))
        };
        // The client's own timeout is for each host's socket, and leaves out the handshake.
        let per_host = server.config.get_connect_timeout().copied().unwrap_or(Duration::MAX);
        let (client, driver) =
            wait_for(negotiate, per_host.saturating_mul(hosts.len() as u32 + 1), &is_given_up)??;
        Ok(Self { client, driver, limit, is_given_up, abandoned: Cell::new(false) })
    }

    fn wait<T>(&self, call: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Attempt<T> {
        Ok(self.wait_or_abandon(call)??)
    }

    fn wait_or_abandon<T>(&self, call: impl Future<Output = T>) -> Attempt<T> {
        wait_for(call, self.limit, &self.is_given_up).inspect_err(|_| self.abandoned.set(true))
    }

    /// Runs statements that take no values.
    pub fn run(&self, sql: &str) -> Attempt<()> {
        self.wait(self.client.batch_execute(sql))
    }

    /// Runs one statement, and gives the number of rows that it changed.
    pub fn execute(&self, sql: &str, values: &[Parameter<'_>]) -> Attempt<u64> {
        self.wait(self.client.execute_typed(sql, values))
    }

    /// Has the server check a statement's names, types and privileges, without running it.
    pub fn check(&self, sql: &str, values: &[Parameter<'_>]) -> Attempt<()> {
        self.query(&format!("EXPLAIN {sql}"), values).map(drop)
    }

    /// Runs one statement, and gives its rows.
    pub fn query(&self, sql: &str, values: &[Parameter<'_>]) -> Attempt<Vec<Row>> {
        self.wait(self.client.query_typed(sql, values))
    }

    /// The rows of a statement, with each value in its text form.
    pub fn query_texts(&self, sql: &str) -> Attempt<Vec<SimpleQueryRow>> {
        let rows = self.wait(self.client.simple_query(sql))?.into_iter();
        let row = |message| match message {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        };
        Ok(rows.filter_map(row).collect())
    }

    /// Runs a query, and gives the names of its columns.
    pub fn column_names(&self, sql: &str) -> Attempt<Vec<String>> {
        let mut names = Vec::new();
        for message in self.wait(self.client.simple_query(sql))? {
            if let SimpleQueryMessage::RowDescription(columns) = message {
                names.extend(columns.iter().map(|column| column.name().to_owned()));
            }
        }
        Ok(names)
    }

    /// Runs a statement that writes the query's rows, which are in `values`.
    pub fn insert(&self, sql: &str, values: &[Parameter<'_>]) -> Attempt<()> {
        self.wait_or_abandon(self.client.execute_typed(sql, values))?
            .map(drop)
            .map_err(Failure::of_rows)
    }

    /// Runs a `COPY .. FROM STDIN` with these rows.
    pub fn copy(&self, sql: &str, data: Bytes) -> Attempt<()> {
        let copied = self.wait_or_abandon(async {
            let mut sink = pin!(self.client.copy_in::<_, Bytes>(sql).await?);
            sink.send(data).await?;
            sink.finish().await.map(drop)
        });
        copied?.map_err(Failure::of_rows)
    }

    /// Runs a `COPY .. TO STDOUT`, and gives `take` each row as it comes.
    pub fn copy_out(&self, sql: &str, mut take: impl FnMut(&[u8]) -> Attempt<()>) -> Attempt<()> {
        let mut rows = pin!(self.wait(self.client.copy_out(sql))?.ready_chunks(1024));
        // If `take` fails, the rest would otherwise be fetched and thrown away.
        self.abandoned.set(true);
        while let Some(rows) = self.wait_or_abandon(rows.next())? {
            rows.into_iter().try_for_each(|row| take(&row?))?;
        }
        self.abandoned.set(false);
        Ok(())
    }
}

/// The handshake failed, or `pg_hba.conf` has no line for an encrypted connection.
fn may_be_due_to_tls(error: &tokio_postgres::Error) -> bool {
    std::error::Error::source(error).is_some_and(|cause| cause.is::<native_tls::Error>())
        || has_no_rule(error)
}

fn has_no_rule(error: &tokio_postgres::Error) -> bool {
    error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
}

impl Drop for Connection {
    /// The connection ends by itself once it has every answer, which an abandoned call may never get.
    fn drop(&mut self) {
        if self.abandoned.get() {
            self.driver.abort();
        }
    }
}
