//! What a format is told about the rows of one reader or writer.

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
}

impl<'a> FormatContext<'a> {
    /// For rows of this schema, with every field in use. It is [`Schema::Any`] for a type that is no record.
    pub fn new(schema: &'a Schema) -> Self {
        Self { schema, reading: None, unused_text: Vec::new(), partition_columns: &[] }
    }

    /// Takes the fields in use from a source whose rows are `T`.
    #[must_use]
    pub fn reading<T: Record>(self, cx: &'a ReadContext<'a>) -> Self {
        let unused = T::plain_text_fields().into_iter().filter(|(field, _)| !cx.uses(field));
        Self { reading: Some(cx), unused_text: unused.map(|(_, column)| column).collect(), ..self }
    }

    /// Says that the writer's file lies in folders that are named after these columns.
    #[must_use]
    pub fn partitioned_by(self, partition_columns: &'a [String]) -> Self {
        Self { partition_columns, ..self }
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
