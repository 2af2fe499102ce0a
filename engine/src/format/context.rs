//! What a format is told about the rows of one reader or writer.

use std::fmt;
use std::sync::Arc;

use penstock_core::connector::ReadContext;
use penstock_core::record::{Record, Schema};

/// What a decoder, an encoder, or a file's reader or writer is made from.
#[derive(Clone, Debug)]
pub struct FormatContext<'a> {
    schema: &'a Schema,
    /// Knows the fields in use. Without it, all are.
    reading: Option<&'a ReadContext<'a>>,
    /// The columns of plain text that the query does not use, and that may thus be left empty.
    pub(super) unused_text: Vec<&'static str>,
    partition_columns: &'a [String],
    /// The topic whose messages the frames are of, and whether they are their keys.
    message: Option<(&'a str, bool)>,
    stopping: Stopping,
}

/// Says whether the query has been asked to stop.
#[derive(Clone)]
struct Stopping(Arc<dyn Fn() -> bool + Send + Sync>);

impl Default for Stopping {
    fn default() -> Self {
        Self(Arc::new(|| false))
    }
}

impl fmt::Debug for Stopping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0().fmt(f)
    }
}

impl<'a> FormatContext<'a> {
    /// For rows of this schema, with every field in use. It is [`Schema::Any`] for a type that is no record.
    pub fn new(schema: &'a Schema) -> Self {
        let (reading, unused_text, partition_columns, message, stopping) = Default::default();
        Self { schema, reading, unused_text, partition_columns, message, stopping }
    }

    /// Takes the fields in use from a source whose rows are `T`.
    #[must_use]
    pub(crate) fn reading<T: Record>(self, cx: &'a ReadContext<'a>) -> Self {
        let unused = T::plain_text_fields().into_iter().filter(|(field, _)| !cx.uses(field));
        let unused_text = unused.map(|(_, column)| column).collect();
        Self { reading: Some(cx), unused_text, ..self }.stopped_by(cx.stopping())
    }

    /// Says that the writer's file lies in folders that are named after these columns.
    #[must_use]
    pub(crate) fn partitioned_by(self, partition_columns: &'a [String]) -> Self {
        Self { partition_columns, ..self }
    }

    /// Says that the frames are the keys of this topic's messages.
    #[must_use]
    pub fn of_keys(self, topic: &'a str) -> Self {
        Self { message: Some((topic, true)), ..self }
    }

    /// Says that the frames are the values of this topic's messages.
    #[must_use]
    pub fn of_values(self, topic: &'a str) -> Self {
        Self { message: Some((topic, false)), ..self }
    }

    /// Has a format that waits for a server give up once this is true.
    #[must_use]
    pub(crate) fn stopped_by(self, is_stopping: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { stopping: Stopping(Arc::new(is_stopping)), ..self }
    }

    /// A function that says whether the query has been asked to stop.
    pub fn stopping(&self) -> Arc<dyn Fn() -> bool + Send + Sync> {
        self.stopping.0.clone()
    }

    /// The topic, where the frames are parts of messages.
    pub fn topic(&self) -> Option<&'a str> {
        self.message.map(|(topic, _)| topic)
    }

    /// Whether the frames are the keys of messages.
    pub fn is_key(&self) -> bool {
        self.message.is_some_and(|(_, is_key)| is_key)
    }

    /// The schema of the rows.
    pub fn schema(&self) -> &'a Schema {
        self.schema
    }

    /// Whether the query may read the field of this Rust name. A decoder need not fill others.
    pub fn uses(&self, field: &str) -> bool {
        self.reading.is_none_or(|cx| cx.uses(field))
    }

    /// The columns whose values are in the names of the file's folders.
    pub fn partition_columns(&self) -> &'a [String] {
        self.partition_columns
    }
}
