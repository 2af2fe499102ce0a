//! A source of Debezium's records, as a table that changes.

use std::any::Any;
use std::sync::Arc;

use penstock_core::connector::edit::Edit;
use penstock_core::connector::{
    Description, Planner, ReadContext, Reader, Source, SourceContext, Split, TimeOrder,
};
use penstock_core::error::{Result, refused};
use penstock_core::record::{Field, Record, Schema};
use penstock_core::shape::Stream;

use super::offsets::OffsetRange;
use super::raw::RawSource;
use super::record::{RawRecord, ToRow};
use crate::connectors::loads::{ChangingTable, Dataset, Loads, from_edits};
use crate::format::RowError;
use crate::format::debezium::{Encoding, Envelopes, RowDecoder};

/// The rows of a table as they change, from the JSON records that Debezium writes to Kafka.
/// [`KafkaSource::debezium`](super::KafkaSource::debezium) makes it.
///
/// The row type is a struct, whose fields take the columns of their names. Where records come without
/// their schema, the methods say what it would have said.
///
/// ```
/// use penstock::connectors::kafka::Kafka;
/// use penstock::prelude::*;
///
/// #[derive(Clone, Serialize, Deserialize, Record)]
/// struct Sale { shop: String, price: f64, at: Timestamp }
///
/// let topic = Kafka::new("localhost:9092").subscribe(["shop.public.sales"]);
/// let source = topic.debezium().decimal("price", 2).millis("at");
/// let sales = Session::new()?.read_stream().source(source).load::<Sale>()?;
/// # Ok::<(), penstock::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Debezium {
    raw: RawSource,
    stated: Vec<(String, Encoding)>,
}

opaque_debug!(Debezium);

impl Debezium {
    pub(super) fn new(raw: RawSource) -> Self {
        Self { raw, stated: Vec::new() }
    }

    fn stating(mut self, column: &str, encoding: Encoding) -> Self {
        self.stated.push((column.to_owned(), encoding));
        self
    }

    /// Says that a column is a `numeric` with this many places, in Debezium's default encoding.
    pub fn decimal(self, column: &str, places: i32) -> Self {
        self.stating(column, Encoding::Decimal(places))
    }

    /// Says that a column counts milliseconds, as a `timestamp(0)` to `timestamp(3)` does.
    pub fn millis(self, column: &str) -> Self {
        self.stating(column, Encoding::MILLIS)
    }

    /// Says that a column counts microseconds, as any other `timestamp` does.
    pub fn micros(self, column: &str) -> Self {
        self.stating(column, Encoding::MICROS)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Record> Loads<T, Stream, ChangingTable> for Debezium {
    fn dataset(self, session: Arc<dyn Any + Send + Sync>) -> Result<Dataset<T, ChangingTable>> {
        let label = self.raw.describe().to_string();
        let Schema::Struct(fields) = T::schema() else {
            return Err(refused(format!("the rows of {label} must be a struct with named fields")));
        };
        let mut encodings = vec![Encoding::Unknown; fields.len()];
        for (column, encoding) in self.stated {
            let at = fields.iter().position(|field| field.name == column);
            let at =
                at.ok_or_else(|| refused(format!("the rows of {label} have no field `{column}`")))?;
            encodings[at] = encoding;
        }
        let source = Arc::new(TopicEdits { raw: self.raw, fields, encodings });
        Ok(from_edits(source, move || Ok(Box::new(RowDecoder::new(label.clone())?)), session))
    }
}

struct TopicEdits {
    raw: RawSource,
    fields: Vec<Field>,
    encodings: Vec<Encoding>,
}

impl Source<Edit> for TopicEdits {
    fn describe(&self) -> Description {
        Description::new("debezium", self.raw.describe().detail).in_time_order(TimeOrder::None)
    }

    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        self.raw.planner(cx)
    }

    fn open(&self, split: &Split, cx: &ReadContext<'_>) -> Result<Box<dyn Reader<Edit>>> {
        let OffsetRange { partition, is_whole_topic, .. } = split.spec()?;
        let (fields, encodings) = (self.fields.clone(), self.encodings.clone());
        self.raw.open(
            split,
            Envelopes::new(fields, encodings, &partition.topic, is_whole_topic),
            cx,
        )
    }

    fn locate(&self, split: &Split, position: u64) -> String {
        RawSource::locate(split, position)
    }
}

impl ToRow<Edit> for Envelopes {
    fn to_row(&mut self, record: &RawRecord<'_>) -> Result<Option<Edit>, RowError> {
        self.edit(record.key, record.value)
    }
}
