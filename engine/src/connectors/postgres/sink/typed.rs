//! The sink that a user builds, and the checks of its settings that need no server.

use std::marker::PhantomData;

use penstock_core::change::Change;
use penstock_core::connector::{ChangeSink, Delivery, Description, ErasedChanges, Sink};
use penstock_core::error::{Result, refused};
use penstock_core::record::{Record, Schema};
use penstock_core::rules::SinkModes;
use penstock_core::shape::{AnyTrigger, AppendOrUpdate};

use super::changes::{self, ChangePublisher};
use super::publisher::{Publisher, Settings};
use crate::connectors::postgres::name::{TableName, quoted_list};
use crate::connectors::postgres::server::Server;

/// Writes a query's rows to a table exactly once. [`Postgres::append`](crate::connectors::postgres::Postgres::append) and [`Postgres::upsert`](crate::connectors::postgres::Postgres::upsert)
/// make one, and `Modes` is the output modes that it takes.
///
/// Each batch is one transaction, which also moves the sink's row in the table `penstock_markers`,
/// beside the target. Fields go to the columns of the same name, which are checked at `start`.
///
/// ```no_run
/// use penstock::connectors::postgres::Postgres;
/// use penstock::prelude::*;
///
/// let db = Postgres::new("postgres://app@localhost/shop")?;
/// let words = Session::new()?.read_stream().source(MemoryStream::<String>::new()).load()?;
/// stream_query! { from word in words; group by word; aggregate n = count(); select { word, n }; }
///     .write_stream()
///     .output_mode(Update)
///     .sink(db.upsert("counts", ["word"]).create_table())
///     .checkpoint_location("checkpoint/")
///     .start()?;
/// # Ok::<(), penstock::Error>(())
/// ```
///
/// A sink that appends cannot replace a count, so the same query does not compile with one:
///
/// ```compile_fail,E0277
/// # use penstock::connectors::postgres::Postgres;
/// # use penstock::prelude::*;
/// # let db = Postgres::new("postgres://app@localhost/shop")?;
/// # let words = Session::new()?.read_stream().source(MemoryStream::<String>::new()).load()?;
/// stream_query! { from word in words; group by word; aggregate n = count(); select { word, n }; }
///     .write_stream()
///     .output_mode(Update)
///     .sink(db.append("counts").create_table())
///     .checkpoint_location("checkpoint/")
///     .start()?;
/// # Ok::<(), penstock::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct TableSink<Modes> {
    server: Server,
    table: String,
    /// The key of an upsert, or `None` to append.
    key: Option<Vec<String>>,
    create: bool,
    shared: bool,
    quarantine: Option<String>,
    /// The columns, where they are not the row type's own.
    schema: Option<Schema>,
    modes: PhantomData<fn() -> Modes>,
}

impl<Modes> TableSink<Modes> {
    pub(in crate::connectors::postgres) fn new(
        server: Server,
        table: String,
        key: Option<Vec<String>>,
    ) -> Self {
        let (create, shared, quarantine, schema, modes) = Default::default();
        Self { server, table, key, create, shared, quarantine, schema, modes }
    }

    pub(in crate::connectors::postgres) fn with_schema(self, schema: Schema) -> Self {
        Self { schema: Some(schema), ..self }
    }

    /// Creates the table and its key from the row type, unless it exists. A table is never altered.
    pub fn create_table(self) -> Self {
        Self { create: true, ..self }
    }

    /// Agrees to write a table that other queries write, or have written. Without this the query is
    /// refused, since a lost checkpoint would look the same and repeat every row.
    pub fn shared(self) -> Self {
        Self { shared: true, ..self }
    }

    /// Keeps each row that the table rejects in the table `name`, with the cause, and goes on.
    /// That table is created if need be. By default such a row fails the query.
    pub fn quarantine(self, name: impl Into<String>) -> Self {
        Self { quarantine: Some(name.into()), ..self }
    }

    fn description(&self) -> Description {
        Description::new("postgres", format!("{} at {}", self.table, self.server.location()))
    }

    fn of_changes<T: Record>(self) -> Result<Delivery<Change<T>>> {
        let (description, key) = (self.description(), self.key.clone().unwrap_or_default());
        let publisher = ChangePublisher(Publisher::new(self.settings(T::schema())?));
        Ok(Delivery::batches(description, publisher)
            .keyed_by_bytes(move || Ok(changes::key_of(&key))))
    }

    fn settings(self, own: Schema) -> Result<Settings> {
        let Self { server, key, create, shared, .. } = self;
        let schema = self.schema.unwrap_or(own);
        let fields = (schema != Schema::Any).then(|| schema.columns());
        let names: Option<Vec<_>> =
            fields.as_ref().map(|fields| fields.iter().map(|field| &field.name).collect());
        if names.as_ref().is_some_and(Vec::is_empty) {
            return Err(refused("the rows have no fields to write"));
        }
        if key.as_ref().is_some_and(Vec::is_empty) {
            return Err(refused("an upsert needs at least one key column"));
        }
        let parts = key.as_deref().unwrap_or_default();
        for (at, part) in parts.iter().enumerate() {
            if parts[..at].contains(part) {
                return Err(refused(format!("the key names `{part}` twice")));
            }
            if let Some(names) = names.as_ref().filter(|names| !names.contains(&part)) {
                let names = quoted_list(names);
                return Err(refused(format!("the key `{part}` is not among the fields {names}")));
            }
        }
        let table = TableName::parse(&self.table)?;
        let quarantine = self.quarantine.as_deref().map(TableName::parse).transpose()?;
        Ok(Settings { server, table, fields, key, create, shared, quarantine })
    }
}

// A derive would ask for `Modes: Clone`.
impl<Modes> Clone for TableSink<Modes> {
    fn clone(&self) -> Self {
        let fresh = Self::new(self.server.clone(), self.table.clone(), self.key.clone());
        let (quarantine, schema) = (self.quarantine.clone(), self.schema.clone());
        Self { create: self.create, shared: self.shared, quarantine, schema, ..fresh }
    }
}

impl<T: Record, Modes: SinkModes> Sink<T> for TableSink<Modes> {
    type Modes = Modes;
    type Triggers = AnyTrigger;

    fn delivery(self) -> Result<Delivery<T>> {
        Ok(Delivery::batches(self.description(), Publisher::new(self.settings(T::schema())?)))
    }

    fn by_key(&self) -> Option<ErasedChanges> {
        self.key.is_some().then(|| self.clone().of_changes::<T>().into())
    }
}

impl<T: Record> ChangeSink<T> for TableSink<AppendOrUpdate> {
    type Triggers = AnyTrigger;

    fn change_delivery(self) -> Result<Delivery<Change<T>>> {
        self.of_changes()
    }
}
