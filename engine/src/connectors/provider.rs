//! What a format implements to be found by its name.

use std::sync::Arc;

use penstock_core::connector::{Sink, Source};
use penstock_core::error::Result;
use penstock_core::plan::Output;
use penstock_core::record::Schema;
use penstock_core::row::Row;

use crate::options::Options;

/// Makes the sources of a format. See [`Session::register_source`](crate::Session::register_source).
pub trait SourceProvider: Send + Sync + 'static {
    /// The names of its options. Any other is refused before `source` is called.
    fn options(&self) -> &[&str];

    /// A source of rows with the columns of `schema`, which is [`Schema::Any`] if none was given.
    fn source(&self, options: &Options, schema: &Schema) -> Result<Arc<dyn Source<Row>>>;
}

/// Makes the sinks of a format. See [`Session::register_sink`](crate::Session::register_sink).
pub trait SinkProvider: Send + Sync + 'static {
    /// The names of its options. Any other is refused before `sink` is called.
    fn options(&self) -> &[&str];

    /// A sink for rows with the columns of `schema`, which is [`Schema::Any`] for a `DataFrame`.
    fn sink(&self, options: &Options, schema: &Schema) -> Result<DynSink>;
}

/// A sink of [`Row`]s whose modes and triggers are checked at `start`.
pub struct DynSink(pub(super) Output);

impl DynSink {
    /// Erases a sink's type.
    pub fn new(sink: impl Sink<Row>) -> Self {
        Self(Output::new(sink))
    }
}

opaque_debug!(DynSink);
