//! A table or a query as a source of one batch.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use penstock_core::connector::{
    Backlog, Batch, Description, Ledger, Offset, Planner, Read, ReadContext, Reader, RowBuffer,
    Source, SourceContext, Split,
};
use penstock_core::error::{Error, Result};
use penstock_core::record::{Record, Schema};
use tokio_postgres::SimpleQueryRow;

use super::decode::{Cell, Layout, decode};
use super::renames;
use super::scan::Scan;
use crate::connectors::postgres::failure::{Attempt, Backoff, Failure};
use crate::connectors::postgres::name::TableName;
use crate::connectors::postgres::server::Server;

#[derive(Clone, Debug)]
pub(in crate::connectors::postgres) enum Relation {
    Table(String),
    Query(String),
}

/// The rows of a table or a query, from [`Postgres::table`](crate::connectors::postgres::Postgres::table) or [`Postgres::query`](crate::connectors::postgres::Postgres::query).
///
/// Read it with `session.read()`, to look rows up in it or to collect it. Each read sees one
/// snapshot, and fetches only the row type's columns. A struct takes them by name, and a tuple or a
/// single value in order.
///
/// It does not follow changes. Under `read_stream()` the snapshot is the query's first batch, and
/// nothing comes after it, in that run or a later one.
///
/// ```no_run
/// use penstock::connectors::postgres::Postgres;
/// use penstock::prelude::*;
///
/// #[derive(Clone, Serialize, Deserialize, Record)]
/// struct Price { product: String, cents: i64 }
///
/// let (db, session) = (Postgres::new("postgres://app@localhost/shop")?, Session::new()?);
/// let prices = session.read().source(db.table("prices")).load::<Price>()?;
/// let sold = session.read().source(db.query("SELECT shop, count(*) FROM sales GROUP BY 1"));
/// let sold: Vec<(String, u64)> = sold.load()?.collect()?;
/// # Ok::<(), penstock::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct TableSource {
    server: Server,
    relation: Relation,
    /// The columns, where they are not the row type's own.
    schema: Option<Schema>,
    /// The server has answered before, so it is worth waiting for.
    was_reached: Arc<AtomicBool>,
}

impl TableSource {
    pub(in crate::connectors::postgres) fn new(server: Server, relation: Relation) -> Self {
        Self { server, relation, schema: None, was_reached: Arc::default() }
    }

    pub(in crate::connectors::postgres) fn with_schema(self, schema: Schema) -> Self {
        Self { schema: Some(schema), ..self }
    }

    /// A query's text is left out, since it may hold a secret.
    fn label(&self) -> String {
        match &self.relation {
            Relation::Table(name) => format!("{name} at {}", self.server.location()),
            Relation::Query(_) => format!("a query at {}", self.server.location()),
        }
    }

    fn select(&self) -> Result<String> {
        Ok(match &self.relation {
            Relation::Table(name) => format!("SELECT * FROM {}", TableName::parse(name)?),
            Relation::Query(sql) => sql.trim_end().trim_end_matches(';').to_owned(),
        })
    }
}

impl<T: Record> Source<T> for TableSource {
    fn describe(&self) -> Description {
        // A record with type parameters is stored by its fields once its schema has been asked for.
        T::schema();
        Description::new("postgres", self.label())
    }

    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        Ok(Box::new(OneBatch { planned: cx.start()?.unwrap_or(false) }))
    }

    fn open(&self, _: &Split, cx: &ReadContext<'_>) -> Result<Box<dyn Reader<T>>> {
        let own = T::schema();
        if matches!(own, Schema::Struct(_)) {
            renames::check::<T>()?;
        }
        let layout = match own {
            Schema::Struct(_) | Schema::Any => Layout::Named,
            Schema::Tuple(_) => Layout::Ordered,
            _ => Layout::Single,
        };
        let unused = T::plain_text_fields().into_iter().filter(|(field, _)| !cx.uses(field));
        Ok(Box::new(TableReader {
            source: self.clone(),
            select: self.select()?,
            schema: self.schema.clone().unwrap_or(own),
            unused: unused.map(|(_, column)| column).collect(),
            layout,
            scan: None,
            fetched: VecDeque::new(),
            position: 0,
            backoff: Backoff::new(self.server.retry_for),
            not_before: Instant::now(),
        }))
    }

    fn locate(&self, _: &Split, position: u64) -> String {
        format!("{}, row {}", self.label(), position + 1)
    }
}

/// Plans one split, once in the life of a checkpoint.
struct OneBatch {
    planned: bool,
}

impl Planner for OneBatch {
    fn plan(&mut self, _: &mut Ledger) -> Result<Option<Batch>> {
        if std::mem::replace(&mut self.planned, true) {
            return Ok(None);
        }
        Ok(Some(Batch::new(vec![Split::new("0", &())?], Backlog::None)))
    }

    fn offset(&self) -> Result<Offset> {
        Offset::new(&self.planned)
    }

    fn freeze(&mut self, _: &mut Ledger) -> Result<()> {
        Ok(())
    }

    fn poll_after(&self) -> Option<Duration> {
        None
    }
}

struct TableReader {
    source: TableSource,
    /// The `SELECT` whose rows are read.
    select: String,
    schema: Schema,
    /// Text columns that the query does not read, and that are not fetched.
    unused: Vec<&'static str>,
    layout: Layout,
    /// `None` before the first fetch, and after a failure.
    scan: Option<Scan>,
    /// Rows that have been fetched and not yet given.
    fetched: VecDeque<SimpleQueryRow>,
    /// How many rows have been given.
    position: u64,
    backoff: Backoff,
    /// When the next attempt may be made.
    not_before: Instant,
}

impl TableReader {
    fn fetch(&mut self) -> Attempt<()> {
        let open = || Scan::open(&self.source.server, &self.select, &self.schema, &self.unused);
        let scan = self.scan.take().map_or_else(open, Ok)?;
        self.fetched = scan.fetch()?.into();
        self.scan = Some(scan);
        self.source.was_reached.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Fetches rows, or gives how long to wait before the next attempt.
    fn refill(&mut self) -> Result<Option<Duration>> {
        if let Some(wait) = self.not_before.checked_duration_since(Instant::now()) {
            return Ok(Some(wait));
        }
        // OneBatch a row has been given, a new connection would go on in another snapshot.
        let may_retry = self.position == 0 && self.source.was_reached.load(Ordering::Relaxed);
        match self.fetch() {
            Ok(()) => Ok(None),
            Err(Failure::Transient(cause)) if may_retry => {
                let pause = self.backoff.pause(&cause)?;
                self.not_before = Instant::now() + pause;
                Ok(Some(pause))
            }
            Err(failure) => Err(failure.into()),
        }
    }
}

impl<T: Record> Reader<T> for TableReader {
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read> {
        if self.fetched.is_empty() {
            let refilled = self.refill();
            let with_label =
                |error: Error| error.context(format!("cannot read {}", self.source.label()));
            if let Some(wait) = refilled.map_err(with_label)? {
                return Ok(Read::Pending(Some(wait)));
            }
        }
        let Some(scan) = self.scan.as_ref().filter(|_| !self.fetched.is_empty()) else {
            return Ok(Read::Done);
        };
        while !out.is_full()
            && let Some(row) = self.fetched.pop_front()
        {
            let fields = scan.fields.iter().enumerate();
            let cells = fields.map(|(at, (name, kind))| Cell { name, kind, text: row.get(at) });
            let cells: Vec<_> = cells.collect();
            let texts = cells.iter().map(|cell| cell.text.unwrap_or("NULL"));
            match decode(self.layout, &cells) {
                Ok(record) => out.push(self.position, texts.map(str::len).sum(), record),
                Err(error) => {
                    out.reject(
                        self.position,
                        texts.collect::<Vec<_>>().join(", ").as_bytes(),
                        error,
                    );
                }
            }
            self.position += 1;
        }
        Ok(Read::More)
    }
}
