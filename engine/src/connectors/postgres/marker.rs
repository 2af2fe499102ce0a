//! The marker: a row for each query and sink, which holds the newest epoch that it has published.
//!
//! It moves in the transaction that writes the epoch's rows, and its lock is taken first. So of any
//! number of attempts at one epoch, by this run or another, one writes and the rest see that it has.

use penstock_core::connector::SinkContext;
use penstock_core::error::{Error, ErrorKind};
use tokio_postgres::types::Type;

use super::fault::{Attempt, Fault, refused};
use super::link::{Link, Parameter};
use super::name::TableName;
use super::table;

/// As a `regclass`, the target follows a rename or a restore, and a dropped table has no owner.
const COLUMNS: &str = "query_id text, sink text, target regclass NOT NULL, epoch bigint NOT NULL, \
     run_id text NOT NULL, published_at timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (query_id, sink)";

pub(super) struct Marker {
    table: TableName,
    target: String,
    shared: bool,
    /// The newest epoch that this run knows to be published.
    pub published: Option<u64>,
}

struct Stored {
    epoch: u64,
    run_id: String,
    has_target: bool,
}

impl Marker {
    /// Reads the marker, and refuses another query's table. It claims nothing: the id of a query
    /// with a fresh checkpoint is not saved yet, and is lost if the start fails.
    pub fn open(link: &Link, cx: &SinkContext, target: &TableName, shared: bool) -> Attempt<Self> {
        let name = TableName { schema: target.schema.clone(), table: "penstock_markers".into() };
        let table = table::ensure(link, &name, COLUMNS)?;
        let marker = Self { table, target: target.to_string(), shared, published: None };
        link.check(&marker.statement(), &marker.values(cx, &0))?;
        let stored = marker.read(link, cx, "")?;
        if !stored.as_ref().is_some_and(|stored| stored.has_target) {
            marker.check_owner(link, cx)?;
        }
        if let Some((stored, published)) = stored.as_ref().zip(cx.published)
            && stored.epoch < published
        {
            return Err(marker.lost(cx, published).into());
        }
        Ok(Self { published: stored.map(|stored| stored.epoch), ..marker })
    }

    /// Moves the marker to `epoch` within the caller's transaction, or gives `false` if that epoch
    /// has been published.
    pub fn advance(&self, link: &Link, cx: &SinkContext, epoch: u64) -> Attempt<bool> {
        let stored = self.read(link, cx, "FOR UPDATE")?;
        let newest = stored.as_ref().map(|stored| stored.epoch);
        self.check_history(cx, stored.as_ref())?;
        if newest >= Some(epoch) {
            return Ok(false);
        }
        if !stored.is_some_and(|stored| stored.has_target) {
            // Two queries that claim one table have no row in common to wait on.
            let lock = "SELECT pg_advisory_xact_lock(hashtext('penstock'), hashtext($1))";
            link.query(lock, &[(&self.target, Type::TEXT)])?;
            self.check_owner(link, cx)?;
        }
        match link.execute(&self.statement(), &self.values(cx, &epoch.cast_signed()))? {
            0 => Err(Fault::Passing("another attempt has just made the marker".to_owned())),
            _ => Ok(true),
        }
    }

    fn check_history(&self, cx: &SinkContext, stored: Option<&Stored>) -> Result<(), Error> {
        // Every epoch after the one that this run recovered from is its own.
        if let Some(Stored { epoch, run_id, .. }) = stored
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
                Err(self.lost(cx, published))
            }
            _ => Ok(()),
        }
    }

    fn lost(&self, cx: &SinkContext, published: u64) -> Error {
        let Self { table, target, .. } = self;
        let message = format!(
            "epoch {published} was published, but {table} no longer says so: the marker was deleted, or \
             the database has lost commits in a restore or a failover, and {target} may lack rows. Restore \
             them or, to go on without them, run `DELETE FROM {table} WHERE query_id = '{}' AND sink = '{}'`",
            cx.query_id, cx.name
        );
        Error::new(ErrorKind::Corrupt, message)
    }

    fn check_owner(&self, link: &Link, cx: &SinkContext) -> Attempt<()> {
        if self.shared {
            return Ok(());
        }
        let Self { table, target, .. } = self;
        let others = link.query(
            &format!("SELECT query_id FROM {table} WHERE target = $1::regclass AND query_id <> $2"),
            &[(target, Type::TEXT), (&cx.query_id, Type::TEXT)],
        )?;
        let Some(owner) = others.first().map(|row| row.get::<_, &str>(0)) else { return Ok(()) };
        Err(Fault::Lasting(refused(format!(
            "{target} holds the output of the query {owner}, and this checkpoint is another's, so \
             its rows could be repeated. Use that query's checkpoint; or call `shared()` if several \
             queries write this table; or, to start over, drop the table, or empty it and run \
             `DELETE FROM {table} WHERE target = '{}'::regclass`",
            target.replace('\'', "''")
        ))))
    }

    fn read(&self, link: &Link, cx: &SinkContext, lock: &str) -> Attempt<Option<Stored>> {
        let sql = format!(
            "SELECT epoch, run_id, target = $3::regclass FROM {} \
             WHERE query_id = $1 AND sink = $2 {lock}",
            self.table
        );
        let rows = link.query(&sql, &self.values(cx, &0)[..3])?;
        let Some(row) = rows.first() else { return Ok(None) };
        let epoch = row.try_get::<_, i64>(0)?.cast_unsigned();
        Ok(Some(Stored { epoch, run_id: row.try_get(1)?, has_target: row.try_get(2)? }))
    }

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
