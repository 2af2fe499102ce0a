//! What a reader can make a dataset of.

use std::any::Any;
use std::sync::Arc;

use penstock_core::connector::Source;
#[cfg(any(feature = "delta", feature = "kafka", feature = "postgres"))]
pub(super) use penstock_core::dataset::ChangingTable;
pub(super) use penstock_core::dataset::Dataset;
#[cfg(any(feature = "kafka", feature = "postgres"))]
pub(super) use penstock_core::dataset::from_edits;
#[cfg(feature = "delta")]
pub(super) use penstock_core::dataset::from_row_edits;
use penstock_core::dataset::from_source;
use penstock_core::error::Result;
use penstock_core::record::Data;

/// What a reader of shape `S` loads as rows `T` of shape `Out`. Every [`Source`] gives the reader's
/// own shape, and a table that is followed gives a stream whose rows change.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a source of `{T}` rows for this reader",
    note = "a table is followed with `read_stream()`, and its rows need `#[derive(Record)]`"
)]
pub trait Loads<T, S, Out> {
    #[doc(hidden)]
    #[track_caller]
    fn dataset(self, session: Arc<dyn Any + Send + Sync>) -> Result<Dataset<T, Out>>;
}

impl<T: Data, S, P: Source<T>> Loads<T, S, S> for P {
    fn dataset(self, session: Arc<dyn Any + Send + Sync>) -> Result<Dataset<T, S>> {
        Ok(from_source(Arc::new(self), session))
    }
}
