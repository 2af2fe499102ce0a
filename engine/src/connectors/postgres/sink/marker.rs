//! The marker: a row for each query and sink, which holds the newest epoch that it has published.
//!
//! It moves in the transaction that writes the epoch's rows, and its lock is taken first. So of any
//! number of attempts at one epoch, by this run or another, one writes and the rest see that it has.

use penstock_core::connector::SinkContext;
use penstock_core::error::{Error, ErrorKind, refused};
use penstock_core::shape::OutputMode;
use tokio_postgres::types::Type;

use super::table;
use crate::connectors::postgres::connection::{Connection, Parameter};
use crate::connectors::postgres::failure::{Attempt, Failure};
use crate::connectors::postgres::name::TableName;

/// As a `regclass`, the target follows a rename or a restore, and a dropped table has no owner.
const COLUMNS: &str = "query_id text, sink text, target regclass NOT NULL, epoch bigint NOT NULL, \
     run_id text NOT NULL, published_at timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (query_id, sink)";

pub(super) struct Marker {
    /// The table of markers.
    table: TableName,
    /// The table that the rows go to, as SQL.
    target: String,
    /// Other queries may write the target too.
    shared: bool,
    /// The newest epoch that this run knows to be published.
    pub published: Option<u64>,
}

/// This sink's row, as it was read.
struct MarkerRow {
    epoch: u64,
    run_id: String,
    /// It names the table that the sink writes now.
    is_for_target: bool,
}

impl Marker {
    /// Reads the marker, and refuses another query's table. It claims nothing: the id of a query
    /// with a fresh checkpoint is not saved yet, and is lost if the start fails.
    pub fn open(
        connection: &Connection,
        cx: &SinkContext,
        target: &TableName,
        shared: bool,
    ) -> Attempt<Self> {
        let name = TableName { schema: target.schema.clone(), table: "penstock_markers".into() };
        let table = table::ensure(connection, &name, COLUMNS)?;
        let marker = Self { table, target: target.to_string(), shared, published: None };
        connection.check(&marker.statement(), &marker.values(cx, &0))?;
        let stored = marker.read(connection, cx, "")?;
        if !stored.as_ref().is_some_and(|stored| stored.is_for_target) {
            marker.check_owner(connection, cx)?;
            if cx.mode == OutputMode::Changes && cx.published.is_some() {
                return Err(Failure::Permanent(refused(format!(
                    "{target} is not the table that this query's changes have gone to, so it would lack the \
                     rows so far. Restore that table with {}, or use a new checkpoint location",
                    marker.table
                ))));
            }
        }
        if let Some((stored, published)) = stored.as_ref().zip(cx.published)
            && stored.epoch < published
        {
            return Err(marker.lost_commits(cx, published).into());
        }
        Ok(Self { published: stored.map(|stored| stored.epoch), ..marker })
    }

    /// Moves the marker to `epoch` within the caller's transaction, or gives `false` if that epoch
    /// has been published.
    pub fn advance(&self, connection: &Connection, cx: &SinkContext, epoch: u64) -> Attempt<bool> {
        let stored = self.read(connection, cx, "FOR UPDATE")?;
        let newest = stored.as_ref().map(|stored| stored.epoch);
        self.check_history(cx, stored.as_ref())?;
        if newest >= Some(epoch) {
            return Ok(false);
        }
        if !stored.is_some_and(|stored| stored.is_for_target) {
            // Two queries that claim one table have no row in common to wait on.
            let lock = "SELECT pg_advisory_xact_lock(hashtext('penstock'), hashtext($1))";
            connection.query(lock, &[(&self.target, Type::TEXT)])?;
            self.check_owner(connection, cx)?;
        }
        match connection.execute(&self.statement(), &self.values(cx, &epoch.cast_signed()))? {
            0 => Err(Failure::Transient("another attempt has just made the marker".to_owned())),
            _ => Ok(true),
        }
    }

    /// Fails if another run has moved the marker, or if the marker has gone back.
    fn check_history(&self, cx: &SinkContext, stored: Option<&MarkerRow>) -> Result<(), Error> {
        // Every epoch after the one that this run recovered from is its own.
        if let Some(MarkerRow { epoch, run_id, .. }) = stored
            && *run_id != cx.run_id
            && Some(*epoch) > cx.committed
        {
            let message = format!(
                "run {run_id} has published epoch {epoch} to {}: it has taken over this query's \
                 checkpoint, or runs from a copy of it",
                self.target
            );
            return Err(Error::new(ErrorKind::Fenced, message));
        }
        match self.published {
            Some(published) if stored.is_none_or(|stored| stored.epoch < published) => {
                Err(self.lost_commits(cx, published))
            }
            _ => Ok(()),
        }
    }

    fn lost_commits(&self, cx: &SinkContext, published: u64) -> Error {
        let Self { table, target, .. } = self;
        let otherwise = match cx.mode {
            OutputMode::Changes => "or use a new checkpoint location and a new table".to_owned(),
            _ => format!(
                "or, to go on without them, run `DELETE FROM {table} WHERE query_id = '{}' AND sink = '{}'`",
                cx.query_id, cx.name
            ),
        };
        let message = format!(
            "epoch {published} was published, but {table} no longer says so: the marker was deleted, or \
             the database has lost commits in a restore or a failover, and {target} may lack rows. Restore \
             them {otherwise}"
        );
        Error::new(ErrorKind::Corrupt, message)
    }

    /// Refuses a target that has another query's marker, unless it is shared.
    fn check_owner(&self, connection: &Connection, cx: &SinkContext) -> Attempt<()> {
        if self.shared {
            return Ok(());
        }
        let Self { table, target, .. } = self;
        let others = connection.query(
            &format!("SELECT query_id FROM {table} WHERE target = $1::regclass AND query_id <> $2"),
            &[(target, Type::TEXT), (&cx.query_id, Type::TEXT)],
        )?;
        let Some(owner) = others.first().map(|row| row.get::<_, &str>(0)) else { return Ok(()) };
        Err(Failure::Permanent(refused(format!(
            "{target} holds the output of the query {owner}, and this checkpoint is another's, so \
             its rows could be repeated. Use that query's checkpoint; or call `shared()` if several \
             queries write this table; or, to start over, drop the table, or empty it and run \
             `DELETE FROM {table} WHERE target = '{}'::regclass`",
            target.replace('\'', "''")
        ))))
    }

    fn read(
        &self,
        connection: &Connection,
        cx: &SinkContext,
        lock: &str,
    ) -> Attempt<Option<MarkerRow>> {
        let sql = format!(
            "SELECT epoch, run_id, target = $3::regclass FROM {} \
             WHERE query_id = $1 AND sink = $2 {lock}",
            self.table
        );
        let rows = connection.query(&sql, &self.values(cx, &0)[..3])?;
        let Some(row) = rows.first() else { return Ok(None) };
        let epoch = row.try_get::<_, i64>(0)?.cast_unsigned();
        Ok(Some(MarkerRow { epoch, run_id: row.try_get(1)?, is_for_target: row.try_get(2)? }))
    }

    /// Moves the marker forward, and never back.
    fn statement(&self) -> String {
        format!(
            "INSERT INTO {} AS marker (query_id, sink, target, epoch, run_id) \
             VALUES ($1, $2, $3::regclass, $4, $5) ON CONFLICT (query_id, sink) DO UPDATE \
             SET target = excluded.target, epoch = $4, run_id = $5, published_at = now() \
             WHERE marker.epoch < $4",
            self.table
        )
    }

    fn values<'a>(&'a self, cx: &'a SinkContext, epoch: &'a i64) -> [Parameter<'a>; 5] {
        [
            (&cx.query_id, Type::TEXT),
            (&cx.name, Type::TEXT),
            (&self.target, Type::TEXT),
            (epoch, Type::INT8),
            (&cx.run_id, Type::TEXT),
        ]
    }
}
