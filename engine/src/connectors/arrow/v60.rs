//! Record batches of version 60 of the Arrow crates.
//!
//! ```
//! use penstock::connectors::arrow::v60::{from_batch, schema, to_batch};
//! use penstock::prelude::*;
//!
//! #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
//! struct Sale { shop: String, cents: Option<i64> }
//!
//! let sales = [Sale { shop: "north".into(), cents: None }];
//! let batch = to_batch(&sales)?;
//! assert_eq!(batch.schema(), schema::<Sale>()?);
//! assert_eq!(from_batch::<Sale>(&batch)?, sales);
//! # Ok::<(), penstock::Error>(())
//! ```

/// The crate of `RecordBatch` and the arrays, for a program that does not depend on it.
pub use arrow_array;
use arrow_array::RecordBatch;
/// The crate of Arrow's schemas and types.
pub use arrow_schema;
use arrow_schema::SchemaRef;
use penstock_core::connector::{BatchSink, Delivery, Description, Epoch, Sink, SinkContext};
use penstock_core::error::{BoxError, Context, Error, ErrorKind, Result};
use penstock_core::record::Record;
use penstock_core::shape::{AnyMode, MicroBatchOnly};

pub use super::source::Batches;
use crate::format::arrow::{BatchBuilder, Decoder, arrow_schema_of};
use crate::format::stored::Types;

/// A sink ends a record batch at either size.
const BATCH_ROWS: usize = 8 << 10;
const BATCH_BYTES: usize = 64 << 20;

/// The schema that rows of `T` are written with, as batches and in Parquet files. It fails if a
/// field has no fixed type.
pub fn schema<T: Record>() -> Result<SchemaRef> {
    arrow_schema_of(&T::schema(), &Types::default())
}

/// The rows as one batch, with the [`schema`] of `T`.
pub fn to_batch<'a, T: Record>(rows: impl IntoIterator<Item = &'a T>) -> Result<RecordBatch> {
    let mut builder = BatchBuilder::new(&T::schema(), &Types::default())?;
    for (number, row) in (1_u64..).zip(rows) {
        builder.push(row).context(|| format!("row {number}"))?;
    }
    builder.finish()
}

/// The rows of a batch, whose columns are found by name. It fails at the first value that does not
/// fit its field, with the row, counted from 1, and the column.
pub fn from_batch<T: Record>(batch: &RecordBatch) -> Result<Vec<T>> {
    let rows = Decoder::new::<T>(T::schema(), |_| true).rows(batch)?;
    (0..batch.num_rows()).map(|at| rows.get(at).context(|| format!("row {}", at + 1))).collect()
}

/// See [`foreach_batch`].
pub struct ForeachBatch<F>(F);

opaque_debug!(ForeachBatch<F>);

/// A sink that calls `each` with the rows and the id of every batch, after its commit. The rows are
/// in record batches of up to 8,192, and in none if there are no rows. If the call fails, the next
/// run makes it again with the same id and the same rows.
///
/// ```
/// use penstock::connectors::arrow::v60 as arrow;
/// use penstock::prelude::*;
///
/// let (session, input) = (Session::new()?, MemoryStream::new());
/// input.add([1_i64, 2, 3]);
/// let (send, receive) = std::sync::mpsc::channel();
/// let sink = arrow::foreach_batch(move |batches, _id| Ok(send.send(batches)?));
/// let writer = session.read_stream().source(input).load::<i64>()?.write_stream().sink(sink);
/// writer.trigger(Trigger::available_now()).start()?.await_termination()?;
/// assert_eq!(receive.recv()?[0].num_rows(), 3);
/// # Ok::<(), BoxError>(())
/// ```
pub fn foreach_batch<F>(each: F) -> ForeachBatch<F>
where
    F: FnMut(Vec<RecordBatch>, u64) -> Result<(), BoxError> + Send + 'static,
{
    ForeachBatch(each)
}

impl<T: Record, F> Sink<T> for ForeachBatch<F>
where
    F: FnMut(Vec<RecordBatch>, u64) -> Result<(), BoxError> + Send + 'static,
{
    type Modes = AnyMode;
    type Triggers = MicroBatchOnly;

    fn delivery(self) -> Result<Delivery<T>> {
        schema::<T>()?;
        Ok(Delivery::batches(Description::new("arrow", ""), Publisher(self.0))
            .checkpoint_optional())
    }
}

struct Publisher<F>(F);

impl<T: Record, F> BatchSink<T> for Publisher<F>
where
    F: FnMut(Vec<RecordBatch>, u64) -> Result<(), BoxError> + Send + 'static,
{
    fn publish(
        &mut self,
        _: &SinkContext,
        epoch: Epoch,
        rows: &mut dyn Iterator<Item = Result<T>>,
    ) -> Result<()> {
        let (mut builder, mut batches) =
            (BatchBuilder::new(&T::schema(), &Types::default())?, Vec::new());
        for row in rows {
            builder.push(&row?)?;
            if builder.rows() >= BATCH_ROWS || builder.bytes() >= BATCH_BYTES {
                batches.push(builder.finish()?);
            }
        }
        if builder.rows() > 0 {
            batches.push(builder.finish()?);
        }
        (self.0)(batches, epoch.batch_id).map_err(|error| Error::wrap(ErrorKind::User, error))
    }
}
