//! Publishes each epoch in one transaction, and tries again on a new connection until it knows that
//! the transaction has committed. An attempt whose outcome is unknown is settled by the next, which
//! waits for its lock on the marker and then reads the marker.

use std::ops::Range;
use std::time::Instant;

use penstock_core::connector::{BatchSink, Epoch, SinkContext};
use penstock_core::error::{Error, ErrorKind, Result, refused};
use penstock_core::record::{Field, Record};
use penstock_core::shape::OutputMode;
use penstock_core::time::millis;

use super::encode::{Grid, Rows, Typed};
use super::marker::Marker;
use super::quarantine::Quarantine;
use super::row_groups::{self, RowGroup};
use super::statement::Statement;
use super::table::{self, Column};
use crate::connectors::postgres::connection::{Connection, stopped};
use crate::connectors::postgres::failure::{Attempt, Backoff, Failure};
use crate::connectors::postgres::name::TableName;
use crate::connectors::postgres::server::Server;
use crate::terminal::warn_of_loss;

/// The size of one statement, which bounds its time and what a rejected row makes us send again.
const STATEMENT_ROWS: usize = 32 * 1024;
const STATEMENT_BYTES: usize = 8 << 20;

/// Each setting ends with the transaction, since a pooler may hand the connection on.
/// - Under a stricter isolation, the marker that another attempt has moved could not be read.
/// - A deferred constraint would fail the commit, and not the statement that holds the row.
/// - A run that hangs must not keep the marker locked, nor wait for a lock in silence.
/// - The staged rows are deleted after the commit, which must therefore be on disk.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL IMMEDIATE; \
     SET LOCAL idle_in_transaction_session_timeout = '60s'; SET LOCAL lock_timeout = '20s'; \
     SELECT set_config('synchronous_commit', 'on', true) \
     WHERE current_setting('synchronous_commit') = 'off'";

/// A [`TableSink`](super::TableSink)'s settings, checked.
pub(super) struct Settings {
    pub server: Server,
    pub table: TableName,
    /// `None` where each row names its own columns.
    pub fields: Option<Vec<Field>>,
    pub key: Option<Vec<String>>,
    pub create: bool,
    pub shared: bool,
    pub quarantine: Option<TableName>,
}

/// What the checks at the start have found.
struct Target {
    table: TableName,
    columns: Vec<Column>,
    marker: Marker,
    quarantine: Option<Quarantine>,
}

pub(super) struct Publisher {
    settings: Settings,
    /// Kept between epochs, and dropped after any failure.
    connection: Option<Connection>,
    /// `None` until the engine opens the sink.
    target: Option<Target>,
}

impl Publisher {
    pub fn new(settings: Settings) -> Self {
        Self { settings, connection: None, target: None }
    }

    /// Connects, checks the target and gives the marker. It tries once, so that a wrong address shows
    /// at once and not after `retry_for`.
    pub fn start(&mut self, cx: &SinkContext) -> Result<Option<u64>> {
        let connection = Connection::open(&self.settings.server, Some(cx))?;
        connection.run(BEGIN)?;
        if !connection
            .query("SELECT WHERE current_setting('transaction_read_only')::boolean", &[])?
            .is_empty()
        {
            let place = self.settings.server.location();
            return Err(Error::new(
                ErrorKind::Io,
                format!("{place} is read-only, as a standby is"),
            ));
        }
        let target = Target::open(&connection, cx, &self.settings)?;
        connection.run("COMMIT")?;
        self.connection = Some(connection);
        Ok(self.target.insert(target).marker.published)
    }

    pub fn publish_rows(&mut self, cx: &SinkContext, epoch: Epoch, rows: &dyn Rows) -> Result<()> {
        if rows.count() == 0 {
            return Ok(());
        }
        let Self { settings, connection, target } = self;
        let target = target.as_mut().expect("a sink is opened before it publishes");
        let mut is_retry = false;
        let quarantined = transact(connection, &settings.server, cx, |connection| {
            // The table may have been altered since the last attempt.
            if std::mem::replace(&mut is_retry, true) {
                target.columns = target.current_columns(connection, settings)?;
            }
            match target.marker.advance(connection, cx, epoch.number)? {
                true => target.write(connection, cx, epoch, rows, settings),
                false => Ok(0),
            }
        })?;
        target.marker.published = Some(epoch.number);
        if let Some(quarantine) = target.quarantine.as_ref().filter(|_| quarantined > 0) {
            let (table, kept, batch) = (&target.table, &quarantine.table, epoch.batch_id);
            warn_of_loss(
                &format!("quarantined from {table}"),
                format_args!(
                    "{table} rejected {quarantined} rows of batch {batch}; they are in {kept}"
                ),
            );
        }
        Ok(())
    }
}

impl<T: Record> BatchSink<T> for Publisher {
    fn keeps_marker(&self) -> bool {
        true
    }

    fn open(&mut self, cx: &SinkContext) -> Result<Option<u64>> {
        self.start(cx)
    }

    fn publish(
        &mut self,
        cx: &SinkContext,
        epoch: Epoch,
        rows: &mut dyn Iterator<Item = Result<T>>,
    ) -> Result<()> {
        // The rows can be read only once, and a second attempt needs them again.
        self.publish_rows(cx, epoch, &Typed::new(rows.collect::<Result<Vec<T>>>()?, Vec::new()))
    }
}

/// Commits `work`, on as many connections as it takes. After any failure the connection is
/// dropped, which rolls its transaction back.
fn transact<R>(
    kept: &mut Option<Connection>,
    server: &Server,
    cx: &SinkContext,
    mut work: impl FnMut(&Connection) -> Attempt<R>,
) -> Result<R> {
    let mut backoff = Backoff::new(server.retry_for);
    loop {
        let connection = kept.take().map_or_else(|| Connection::open(server, Some(cx)), Ok);
        let attempt = connection.and_then(|connection| {
            connection.run(BEGIN)?;
            let done = work(&connection)?;
            connection.run("COMMIT")?;
            *kept = Some(connection);
            Ok(done)
        });
        let pause = match attempt {
            Err(Failure::Transient(cause)) => backoff.pause(&cause)?,
            settled => return Ok(settled?),
        };
        let paused = Instant::now();
        while paused.elapsed() < pause {
            if cx.is_stopping() {
                return Err(stopped());
            }
            std::thread::sleep(millis(20));
        }
    }
}

impl Target {
    fn open(connection: &Connection, cx: &SinkContext, settings: &Settings) -> Attempt<Self> {
        let (name, fields, key) =
            (&settings.table, settings.fields.as_deref(), settings.key.as_deref());
        let missing = |advice| refused(format!("there is no table {name}: {advice}")).into();
        let table = match (table::find(connection, name)?, fields) {
            (Some(table), _) => table,
            (None, Some(fields)) if settings.create => {
                table::ensure(connection, name, &table::definition(fields, key)?)?
            }
            (None, Some(_)) => return Err(missing("create it, or call `create_table()`")),
            (None, None) => {
                return Err(missing("create it, since these rows have no fixed columns"));
            }
        };
        let columns = table::check(connection, &table, fields, key)?;
        Statement::new(&table, &columns, key).check(connection)?;
        if let Some(key) = key.filter(|_| cx.mode == OutputMode::Changes) {
            Statement::delete(&table, &columns, key).check(connection)?;
        }
        let marker = Marker::open(connection, cx, &table, settings.shared)?;
        let quarantine = settings.quarantine.as_ref();
        let quarantine =
            quarantine.map(|name| Quarantine::open(connection, cx, name, &table)).transpose()?;
        Ok(Self { table, columns, marker, quarantine })
    }

    fn current_columns(
        &self,
        connection: &Connection,
        settings: &Settings,
    ) -> Attempt<Vec<Column>> {
        table::check(connection, &self.table, settings.fields.as_deref(), settings.key.as_deref())
    }

    /// Writes the rows, and gives the number that went to the quarantine.
    fn write(
        &self,
        connection: &Connection,
        cx: &SinkContext,
        epoch: Epoch,
        rows: &dyn Rows,
        settings: &Settings,
    ) -> Attempt<usize> {
        let groups_of =
            |run: Range<usize>| match settings.fields.is_some() || rows.is_deleted(run.start) {
                true => vec![RowGroup { rows: run, columns: self.columns.clone() }],
                false => row_groups::split(rows, run, &self.columns, settings.key.as_deref()),
            };
        let groups = Vec::from_iter(row_groups::by_sign(rows).flat_map(groups_of));
        let write = |group| self.write_group(connection, cx, epoch, rows, group, settings);
        let quarantined = groups.iter().map(write).sum::<Attempt<usize>>()?;
        // A partition may have been added since the start. Those that got rows are locked by now.
        table::check_durable(connection, &self.table)?;
        Ok(quarantined)
    }

    fn write_group(
        &self,
        connection: &Connection,
        cx: &SinkContext,
        epoch: Epoch,
        rows: &dyn Rows,
        group: &RowGroup,
        settings: &Settings,
    ) -> Attempt<usize> {
        let (key, mut grid) = (settings.key.as_deref(), Grid::new(&group.columns));
        grid.only = key.filter(|_| rows.is_deleted(group.rows.start));
        let statement = match grid.only {
            Some(key) => Statement::delete(&self.table, &group.columns, key),
            None => Statement::new(&self.table, &group.columns, key),
        };
        let (mut next, mut quarantined) = (group.rows.start, 0);
        let mut unchecked = true;
        while next < group.rows.end {
            let mut rejected = Vec::new();
            let mut reject = |at: usize, cause: String| {
                // The row may fit a column that has been widened since it was last looked at.
                if std::mem::take(&mut unchecked)
                    && self.current_columns(connection, settings)? != self.columns
                {
                    return Err(Failure::Transient(format!("{} has been altered", self.table)));
                }
                if self.quarantine.is_none() {
                    return Err(self.rejection(epoch, at, &cause, &rows.json(at)).into());
                }
                rejected.push((cause, rows.json(at)));
                Ok(())
            };
            let end = group.rows.end.min(next + STATEMENT_ROWS);
            while next < end && grid.bytes() < STATEMENT_BYTES {
                rows.encode(next, &mut grid).or_else(|cause| reject(next, cause))?;
                next += 1;
            }
            statement.write(connection, &grid, &mut reject)?;
            grid.clear();
            if let Some(quarantine) = self.quarantine.as_ref().filter(|_| !rejected.is_empty()) {
                quarantine.keep(connection, cx, epoch, &rejected)?;
                quarantined += rejected.len();
            }
        }
        Ok(quarantined)
    }

    /// The error for a rejected row, when there is no quarantine.
    fn rejection(&self, epoch: Epoch, at: usize, cause: &str, json: &str) -> Error {
        let shown = &json[..json.floor_char_boundary(300)];
        let message = format!(
            "{} rejects row {} of batch {}: {cause}; the row {}: {shown}. The batch is kept in the \
             checkpoint: change the table, or call `quarantine(..)`, and start the query again",
            self.table,
            at + 1,
            epoch.batch_id,
            if shown.len() < json.len() { "starts" } else { "is" },
        );
        Error::new(ErrorKind::Data, message)
    }
}
