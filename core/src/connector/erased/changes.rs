//! What the last step of a query must know of the rows that a sink takes as changes.

use std::any::Any;
use std::sync::Arc;

use crate::change::Change;
use crate::chunk::{Chunk, Rows, Stamp};
use crate::codec::derived::register;
use crate::codec::{Encoded, schema_if_record};
use crate::error::Result;
use crate::record::Data;

/// One worker's way to a row's key in its sink. The inner error says why the row is a bad one.
pub type SinkKey = Box<dyn FnMut(&dyn Any) -> Result<Result<Vec<u8>, String>>>;

/// Makes a [`SinkKey`] for each worker.
pub type MakeSinkKey = Arc<dyn Fn() -> Result<SinkKey> + Send + Sync>;

/// Gives a sink the whole result as of the last commit.
pub type Refill = Arc<dyn Fn(Vec<Encoded>) -> Result<()> + Send + Sync>;

type EachRow<'a> = &'a mut dyn FnMut(Stamp, &dyn Any, Encoded) -> Result<()>;

/// The rows of an output, without their type.
#[derive(Clone)]
pub struct ChangeRows {
    /// Shows each row of a chunk, as it is and encoded.
    pub(crate) each: fn(&Chunk, EachRow<'_>) -> Result<()>,
    /// Makes a chunk of [`Change`]s, which are deletions if the flag is set.
    pub(crate) changes: fn(Rows<Encoded>, bool) -> Result<Chunk>,
    /// Makes insertions of a chunk of rows.
    pub(crate) inserted: fn(Chunk) -> Chunk,
    /// A row as JSON, for an error.
    pub(crate) shown: fn(&Encoded) -> String,
    /// Their columns, if those are known.
    pub(crate) schema: String,
    /// What the sink keeps rows by, if it has one row for each key.
    pub(crate) key: Option<MakeSinkKey>,
    /// For a sink that is empty after a restart.
    pub refill: Option<Refill>,
}

impl ChangeRows {
    pub(crate) fn of<T: Data>(key: Option<MakeSinkKey>, refill: Option<Refill>) -> Self {
        register::<Change<T>>();
        Self {
            each: |chunk, each| {
                let mut rows = chunk.get::<Rows<T>>().iter();
                rows.try_for_each(|(stamp, row)| each(*stamp, row, Encoded::of(row)?))
            },
            changes: |rows, retracts| {
                let change = if retracts { Change::<T>::Delete } else { Change::Insert };
                let rows = rows.into_iter().map(|(stamp, row)| Ok((stamp, change(row.row()?))));
                rows.collect::<Result<_>>().map(Chunk::of)
            },
            inserted: |chunk| {
                let rows = chunk.take::<Rows<T>>().into_iter();
                Chunk::of(rows.map(|(stamp, row)| (stamp, Change::Insert(row))).collect())
            },
            shown: |row| {
                let json = row.row::<T>().ok().and_then(|row| serde_json::to_string(&row).ok());
                json.map_or("a row".to_owned(), |json| json.chars().take(300).collect())
            },
            schema: schema_if_record::<T>().map(|schema| schema.to_string()).unwrap_or_default(),
            key,
            refill,
        }
    }
}
