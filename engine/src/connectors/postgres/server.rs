//! Where the server is, and how to reach it.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use penstock_core::error::Result;
use penstock_core::shape::{AppendOnly, AppendOrUpdate};
use penstock_core::time::{mins, secs};
use tokio_postgres::Config;
use tokio_postgres::config::Host;

use super::source::Relation;
use super::tls::{SslMode, Tls};
use super::{TableSink, TableSource, url};

/// A Postgres database, from which sinks and tables are made. Each of them opens a connection of
/// its own when a query starts. Its `Debug` form, plans and errors never hold the password.
///
/// A table is named as `sales` or `billing.sales`. Names keep their case, and need quotes only
/// around a part that holds a dot or a quote: `"v1.2".sales`.
///
/// ```
/// use penstock::connectors::postgres::{Postgres, SslMode};
///
/// let db = Postgres::new("postgres://app@db.example.com/shop")?
///     .password("hunter2")
///     .ssl_mode(SslMode::VerifyFull)
///     .root_certificate("certs/root.pem");
/// assert_eq!(format!("{db:?}"), r#"Postgres("db.example.com:5432/shop")"#);
/// # Ok::<(), penstock::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Postgres {
    pub(super) config: Config,
    pub(super) tls: Tls,
    pub(super) patience: Duration,
}

impl Postgres {
    /// Takes either of libpq's forms: `postgres://user:password@host:5432/database?sslmode=require`
    /// or `host=.. user=.. dbname=..`. It does not connect, and reads no `PG*` variables.
    pub fn new(connection: &str) -> Result<Self> {
        let (mut config, tls) = url::parse(connection)?;
        if config.get_application_name().is_none() {
            config.application_name("penstock");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(secs(10));
        }
        // The system's defaults take hours to notice a server that has vanished.
        if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
            config.keepalives_idle(secs(30));
        }
        if config.get_keepalives_interval().is_none() {
            config.keepalives_interval(secs(5));
        }
        if config.get_tcp_user_timeout().is_none() {
            config.tcp_user_timeout(mins(1));
        }
        Ok(Self { config, tls, patience: mins(5) })
    }

    /// Sets the password, which then needs no escaping.
    pub fn password(mut self, password: impl AsRef<str>) -> Self {
        self.config.password(password.as_ref());
        self
    }

    /// Sets libpq's `sslmode`.
    pub fn ssl_mode(mut self, mode: SslMode) -> Self {
        self.tls.mode = Some(mode);
        self
    }

    /// Sets libpq's `sslrootcert`: a PEM file of the only authorities to trust.
    pub fn root_certificate(mut self, file: impl Into<PathBuf>) -> Self {
        self.tls.root = Some(file.into());
        self
    }

    /// How long to keep trying after the server has gone away, before the query fails. The default
    /// is five minutes. A server that cannot be reached when the query starts is an error at once.
    pub fn retry_for(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// A sink that adds each row to `table`, by `COPY`. It takes append mode.
    pub fn append(&self, table: impl Into<String>) -> TableSink<AppendOnly> {
        TableSink::new(self.clone(), table.into(), None)
    }

    /// A sink that inserts each row into `table`, or updates the row that has the same values in
    /// the `key` columns. It takes update and append mode.
    pub fn upsert(
        &self,
        table: impl Into<String>,
        key: impl IntoIterator<Item: Into<String>>,
    ) -> TableSink<AppendOrUpdate> {
        TableSink::new(self.clone(), table.into(), Some(key.into_iter().map(Into::into).collect()))
    }

    /// The rows of a table or a view.
    pub fn table(&self, name: impl Into<String>) -> TableSource {
        TableSource::new(self.clone(), Relation::Table(name.into()))
    }

    /// The rows of one `SELECT`, which runs in a read-only transaction.
    pub fn query(&self, sql: impl Into<String>) -> TableSource {
        TableSource::new(self.clone(), Relation::Query(sql.into()))
    }

    /// The hosts and the database, for people.
    pub(super) fn place(&self) -> String {
        let ports = self.config.get_ports();
        let hosts = self.config.get_hosts().iter().enumerate().map(|(at, host)| {
            let port = ports.get(at).or(ports.first()).unwrap_or(&5432);
            match host {
                Host::Tcp(host) if host.contains(':') => format!("[{host}]:{port}"),
                Host::Tcp(host) => format!("{host}:{port}"),
                #[cfg(unix)]
                Host::Unix(folder) => format!("{}:{port}", folder.display()),
            }
        });
        let database = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        format!("{}/{database}", hosts.collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Postgres").field(&self.place()).finish()
    }
}
