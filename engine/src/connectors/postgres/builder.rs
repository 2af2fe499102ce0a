//! Where a user starts: the server's settings, and the sinks and sources that are made from them.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use penstock_core::error::Result;
use penstock_core::shape::{AppendOnly, AppendOrUpdate};

use super::changes::{TableChanges, drop_slot};
use super::server::Server;
use super::sink::TableSink;
use super::source::{Relation, TableSource};
use super::tls::SslMode;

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
    server: Server,
}

impl Postgres {
    /// Takes either of libpq's forms: `postgres://user:password@host:5432/database?sslmode=require`
    /// or `host=.. user=.. dbname=..`. It does not connect, and reads no `PG*` variables.
    pub fn new(connection: &str) -> Result<Self> {
        Ok(Self { server: Server::parse(connection)? })
    }

    /// Sets the password, which then needs no escaping.
    pub fn password(mut self, password: impl AsRef<str>) -> Self {
        self.server.config.password(password.as_ref());
        self
    }

    /// Sets libpq's `sslmode`.
    pub fn ssl_mode(mut self, mode: SslMode) -> Self {
        self.server.tls.mode = Some(mode);
        self
    }

    /// Sets libpq's `sslrootcert`: a PEM file of the only authorities to trust.
    pub fn root_certificate(mut self, file: impl Into<PathBuf>) -> Self {
        self.server.tls.root = Some(file.into());
        self
    }

    /// How long to keep trying after the server has gone away, before the query fails. The default
    /// is five minutes. A server that cannot be reached when the query starts is an error at once.
    pub fn retry_for(mut self, limit: Duration) -> Self {
        self.server.retry_for = limit;
        self
    }

    /// A sink that adds each row to `table`, by `COPY`. It takes append mode.
    pub fn append(&self, table: impl Into<String>) -> TableSink<AppendOnly> {
        TableSink::new(self.server.clone(), table.into(), None)
    }

    /// A sink that inserts each row into `table`, or updates the row that has the same values in
    /// the `key` columns. It takes append, update and changes mode, and in the last two deletes the
    /// rows that leave the result.
    pub fn upsert(
        &self,
        table: impl Into<String>,
        key: impl IntoIterator<Item: Into<String>>,
    ) -> TableSink<AppendOrUpdate> {
        TableSink::new(
            self.server.clone(),
            table.into(),
            Some(key.into_iter().map(Into::into).collect()),
        )
    }

    /// The rows of a table or a view.
    pub fn table(&self, name: impl Into<String>) -> TableSource {
        TableSource::new(self.server.clone(), Relation::Table(name.into()))
    }

    /// The rows of one `SELECT`, which runs in a read-only transaction.
    pub fn query(&self, sql: impl Into<String>) -> TableSource {
        TableSource::new(self.server.clone(), Relation::Query(sql.into()))
    }

    /// The rows of a table as they change. A query that reads them makes a replication slot, which
    /// keeps the server's log for it until [`Postgres::drop_slot`] is called.
    pub fn changes(&self, table: impl Into<String>) -> TableChanges {
        TableChanges::new(self.server.clone(), table.into())
    }

    /// Drops the slot of a query that is not to run again. Its name is in the offsets of that query's
    /// progress, and in `pg_replication_slots`. The publications go with the database's last such slot.
    pub fn drop_slot(&self, slot: &str) -> Result<()> {
        Ok(drop_slot(&self.server, slot)?)
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.server.fmt(f)
    }
}
