//! The source that a user builds.

use std::any::Any;
use std::sync::Arc;

use penstock_core::connector::edit::Edit;
use penstock_core::connector::{
    Description, Planner, Read, ReadContext, Reader, RowBuffer, Source, SourceContext, Split,
    TimeOrder,
};
use penstock_core::error::{Result, refused};
use penstock_core::record::{Record, Schema};
use penstock_core::shape::Stream;

use super::planner::{Edits, TablePlanner};
use super::rows::RowDecoder;
use super::table::Wanted;
use crate::connectors::loads::{ChangingTable, Dataset, Loads, from_edits};
use crate::connectors::postgres::name::TableName;
use crate::connectors::postgres::server::Server;
use crate::connectors::postgres::source::renames;

/// The rows of a table as they change, from [`Postgres::changes`](crate::connectors::postgres::Postgres::changes).
///
/// It gives the table's rows, and then follows the server's log. Each commit of the query has whole
/// transactions, of all the tables that it follows in that database. The row type is a struct, whose
/// fields take the columns of their names. The query needs changes mode and a checkpoint location.
///
/// ```no_run
/// use penstock::connectors::postgres::Postgres;
/// use penstock::prelude::*;
///
/// #[derive(Clone, Serialize, Deserialize, Record)]
/// struct Sale { shop: String, cents: i64 }
///
/// let (db, session) = (Postgres::new("postgres://app@localhost/shop")?, Session::new()?);
/// let takings = View::new(|(shop, _): &(String, i64)| shop.clone());
/// let query = stream_query! {
///     from s in session.read_stream().source(db.changes("sales")).load::<Sale>()?;
///     group by s.shop;
///     aggregate cents = sum(s.cents);
///     select (shop, cents);
///     into takings.clone();
///     mode Changes;
///     checkpoint "checkpoint/";
/// }
/// .start()?;
/// # Ok::<(), penstock::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct TableChanges {
    server: Server,
    table: String,
}

impl TableChanges {
    pub(in crate::connectors::postgres) fn new(server: Server, table: String) -> Self {
        Self { server, table }
    }
}

#[diagnostic::do_not_recommend]
impl<T: Record> Loads<T, Stream, ChangingTable> for TableChanges {
    fn dataset(self, session: Arc<dyn Any + Send + Sync>) -> Result<Dataset<T, ChangingTable>> {
        let label = format!("{} at {}", self.table, self.server.location());
        let fields = match T::schema() {
            Schema::Struct(fields) if !fields.is_empty() => fields,
            other => {
                return Err(refused(format!(
                    "cannot follow {label} as `{other}`: its rows must be a struct with named fields"
                )));
            }
        };
        renames::check::<T>()?;
        let wanted = Wanted { name: TableName::parse(&self.table)?, fields: fields.clone() };
        let source = Arc::new(TableEdits { server: self.server, wanted, label: label.clone() });
        Ok(from_edits(
            source,
            move || Ok(Box::new(RowDecoder::new(label.clone(), &fields))),
            session,
        ))
    }
}

struct TableEdits {
    server: Server,
    wanted: Wanted,
    label: String,
}

impl Source<Edit> for TableEdits {
    fn describe(&self) -> Description {
        Description::new("postgres-changes", &self.label).consuming().in_time_order(TimeOrder::None)
    }

    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        Ok(Box::new(TablePlanner::start(&self.server, &self.wanted, cx)?))
    }

    fn open(&self, split: &Split, _: &ReadContext<'_>) -> Result<Box<dyn Reader<Edit>>> {
        let edits = split.attachment::<Edits>().expect("a split is read where it was planned");
        let edits = std::mem::take(&mut *edits.lock());
        let bytes = split.bytes().unwrap_or(0) as usize / edits.len().max(1);
        Ok(Box::new(EditReader { edits: edits.into_iter().enumerate(), bytes }))
    }

    fn locate(&self, _: &Split, _: u64) -> String {
        format!("a change of {}", self.label)
    }
}

struct EditReader {
    edits: std::iter::Enumerate<std::vec::IntoIter<Edit>>,
    /// The mean size of one.
    bytes: usize,
}

impl Reader<Edit> for EditReader {
    fn read(&mut self, out: &mut RowBuffer<'_, Edit>) -> Result<Read> {
        while !out.is_full() {
            let Some((at, edit)) = self.edits.next() else { return Ok(Read::Done) };
            out.push(at as u64, self.bytes, edit);
        }
        Ok(Read::More)
    }
}
