//! Publishes each epoch in one transaction, and tries again on a new connection until it knows that
//! the transaction has committed. An attempt whose outcome is unknown is settled by the next, which
//! waits for its lock on the marker and then reads the marker.

use std::time::Instant;

use penstock_core::connector::{BatchSink, Epoch, SinkContext};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::{Field, Record};
use penstock_core::time::millis;

use super::Postgres;
use super::encode::{Grid, Rows, Typed};
use super::fault::{Attempt, Backoff, Fault, refused};
use super::link::{Link, stopped};
use super::marker::Marker;
use super::name::TableName;
use super::quarantine::Quarantine;
use super::runs::{self, Run};
use super::table::{self, Column};
use super::write::Writer;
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

pub(super) struct Settings {
    pub server: Postgres,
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
    link: Option<Link>,
    target: Option<Target>,
}

impl Publisher {
    pub fn new(settings: Settings) -> Self {
        Self { settings, link: None, target: None }
    }

    /// It tries once, since a wrong address should not take the whole patience to show.
    fn start(&mut self, cx: &SinkContext) -> Result<Option<u64>> {
        let link = Link::open(&self.settings.server, Some(cx))?;
        link.run(BEGIN)?;
        if !link
            .query("SELECT WHERE current_setting('transaction_read_only')::boolean", &[])?
            .is_empty()
        {
            let place = self.settings.server.place();
            return Err(Error::new(
                ErrorKind::Io,
                format!("{place} is read-only, as a standby is"),
            ));
        }
        let target = Target::open(&link, cx, &self.settings)?;
        link.run("COMMIT")?;
        self.link = Some(link);
        Ok(self.target.insert(target).marker.published)
    }

    fn publish_rows(&mut self, cx: &SinkContext, epoch: Epoch, rows: &dyn Rows) -> Result<()> {
        if rows.count() == 0 {
            return Ok(());
        }
        let Self { settings, link, target } = self;
        let target = target.as_mut().expect("a sink is opened before it publishes");
        let mut is_retry = false;
        let quarantined = transact(link, &settings.server, cx, |link| {
            if std::mem::replace(&mut is_retry, true) {
                target.columns = target.current_columns(link, settings)?;
            }
            match target.marker.advance(link, cx, epoch.number)? {
                true => target.write(link, cx, epoch, rows, settings),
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
        self.publish_rows(cx, epoch, &Typed::new(rows.collect::<Result<Vec<T>>>()?))
    }
}

/// Commits `work`, on as many connections as it takes. After any failure the connection is
/// dropped, which rolls its transaction back.
fn transact<R>(
    kept: &mut Option<Link>,
    server: &Postgres,
    cx: &SinkContext,
    mut work: impl FnMut(&Link) -> Attempt<R>,
) -> Result<R> {
    let mut backoff = Backoff::new(server.patience);
    loop {
        let link = kept.take().map_or_else(|| Link::open(server, Some(cx)), Ok);
        let attempt = link.and_then(|link| {
            link.run(BEGIN)?;
            let done = work(&link)?;
            link.run("COMMIT")?;
            *kept = Some(link);
            Ok(done)
        });
        let pause = match attempt {
            Err(Fault::Passing(cause)) => backoff.pause(&cause)?,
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
    fn open(link: &Link, cx: &SinkContext, settings: &Settings) -> Attempt<Self> {
        let (name, fields, key) =
            (&settings.table, settings.fields.as_deref(), settings.key.as_deref());
        let missing = |advice| refused(format!("there is no table {name}: {advice}")).into();
        let table = match (table::find(link, name)?, fields) {
            (Some(table), _) => table,
            (None, Some(fields)) if settings.create => {
                table::ensure(link, name, &table::definition(fields, key)?)?
            }
            (None, Some(_)) => return Err(missing("create it, or call `create_table()`")),
            (None, None) => {
                return Err(missing("create it, since these rows have no fixed columns"));
            }
        };
        let columns = table::check(link, &table, fields, key)?;
        Writer::new(&table, &columns, key).check(link)?;
        let marker = Marker::open(link, cx, &table, settings.shared)?;
        let quarantine = settings.quarantine.as_ref();
        let quarantine =
            quarantine.map(|name| Quarantine::open(link, cx, name, &table)).transpose()?;
        Ok(Self { table, columns, marker, quarantine })
    }

    fn current_columns(&self, link: &Link, settings: &Settings) -> Attempt<Vec<Column>> {
        table::check(link, &self.table, settings.fields.as_deref(), settings.key.as_deref())
    }

    /// Writes the rows, and gives the number that went to the quarantine.
    fn write(
        &self,
        link: &Link,
        cx: &SinkContext,
        epoch: Epoch,
        rows: &dyn Rows,
        settings: &Settings,
    ) -> Attempt<usize> {
        let runs = match settings.fields {
            Some(_) => vec![Run { rows: 0..rows.count(), columns: self.columns.clone() }],
            None => runs::split(rows, &self.columns, settings.key.as_deref()),
        };
        let write = |run| self.write_run(link, cx, epoch, rows, run, settings);
        let quarantined = runs.iter().map(write).sum::<Attempt<usize>>()?;
        // A partition may have been added since the start. Those that got rows are locked by now.
        table::check_durable(link, &self.table)?;
        Ok(quarantined)
    }

    fn write_run(
        &self,
        link: &Link,
        cx: &SinkContext,
        epoch: Epoch,
        rows: &dyn Rows,
        run: &Run,
        settings: &Settings,
    ) -> Attempt<usize> {
        let writer = Writer::new(&self.table, &run.columns, settings.key.as_deref());
        let (mut grid, mut next, mut quarantined) = (Grid::new(&run.columns), run.rows.start, 0);
        let mut unchecked = true;
        while next < run.rows.end {
            let mut rejected = Vec::new();
            let mut reject = |at: usize, cause: String| {
                // The row may fit a column that has been widened since it was last looked at.
                if std::mem::take(&mut unchecked)
                    && self.current_columns(link, settings)? != self.columns
                {
                    return Err(Fault::Passing(format!("{} has been altered", self.table)));
                }
                if self.quarantine.is_none() {
                    return Err(self.rejection(epoch, at, &cause, &rows.json(at)).into());
                }
                rejected.push((cause, rows.json(at)));
                Ok(())
            };
            let end = run.rows.end.min(next + STATEMENT_ROWS);
            while next < end && grid.bytes() < STATEMENT_BYTES {
                rows.encode(next, &mut grid).or_else(|cause| reject(next, cause))?;
                next += 1;
            }
            writer.write(link, &grid, &mut reject)?;
            grid.clear();
            if let Some(quarantine) = self.quarantine.as_ref().filter(|_| !rejected.is_empty()) {
                quarantine.keep(link, cx, epoch, &rejected)?;
                quarantined += rejected.len();
            }
        }
        Ok(quarantined)
    }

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
