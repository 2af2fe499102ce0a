//! Spark's columns, to and from records. The type of `key` and of `value` chooses its encoding.

use std::sync::Arc;

use penstock_core::connector::{
    Description, Planner, ReadContext, Reader, Source, SourceContext, Split,
};
use penstock_core::error::{BoxError, Result, refused};
use penstock_core::record::{Field, Record, Schema, Text};
use penstock_core::row::{Row, Value};

use crate::connectors::kafka::message::{Header, Message, Outgoing};
use crate::connectors::kafka::source::{RawRecord, RawSource, Subscription, ToRow};
use crate::format::{Decode, Decoder, Encode, FormatContext, Frame, Json, RowError, Utf8};

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Text,
    Bytes,
    Json,
}

impl Encoding {
    fn of(schema: &Schema) -> Self {
        match schema {
            Schema::Optional(inner) => Self::of(inner),
            Schema::String => Self::Text,
            Schema::Bytes => Self::Bytes,
            Schema::List(item) if **item == Schema::U8 => Self::Bytes,
            _ => Self::Json,
        }
    }
}

/// Decodes the column `key` or `value`.
enum ColumnDecoder {
    Text,
    Bytes,
    Json(Box<dyn Decoder<Value>>),
}

impl ColumnDecoder {
    fn new(schema: &Schema) -> Result<Self> {
        Ok(match Encoding::of(schema) {
            Encoding::Text => Self::Text,
            Encoding::Bytes => Self::Bytes,
            Encoding::Json => {
                let cx = FormatContext::new(schema);
                Self::Json(Box::new(Decode::<Value>::decoder(Arc::new(Json), &cx)?))
            }
        })
    }
}

impl Decoder<Value> for ColumnDecoder {
    fn decode(&mut self, frame: Frame<'_>) -> Result<Value, RowError> {
        match self {
            Self::Text => Utf8.decode(frame.bytes()).map(Value::Text).map_err(RowError::bad),
            Self::Bytes => Ok(byte_list(frame.bytes())),
            Self::Json(decoder) => decoder.decode(frame),
        }
    }
}

fn byte_list(bytes: &[u8]) -> Value {
    Value::List(bytes.iter().map(|byte| Value::Int((*byte).into())).collect())
}

pub(super) struct RowSource {
    raw: RawSource,
    /// The columns to fill.
    fields: Vec<Field>,
}

impl RowSource {
    pub fn new(subscription: Subscription, schema: &Schema, headers: bool) -> Result<Self> {
        let mut known = Message::<String, String>::schema().columns();
        let fields = if *schema == Schema::Any {
            known.retain(|column| headers || column.name != "headers");
            known.clone()
        } else {
            schema.columns()
        };
        if let Some(other) = fields.iter().find(|f| !known.iter().any(|known| known.name == f.name))
        {
            return Err(refused(format!(
                "Kafka has no column `{}`: its columns are key, value, topic, partition, offset, \
                 timestamp and headers; to read JSON values as `T`, load `Message<String, T>`",
                other.name
            )));
        }
        Ok(Self { raw: RawSource::new(subscription), fields })
    }
}

impl Source<Row> for RowSource {
    fn describe(&self) -> Description {
        self.raw.describe()
    }

    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        self.raw.planner(cx)
    }

    fn open(&self, split: &Split, cx: &ReadContext<'_>) -> Result<Box<dyn Reader<Row>>> {
        self.raw.open(split, RowDecoder::new(&self.fields)?, cx)
    }

    fn locate(&self, split: &Split, position: u64) -> String {
        RawSource::locate(split, position)
    }
}

/// Makes one reader's rows.
struct RowDecoder {
    fields: Vec<Field>,
    /// The struct of `fields`, which each row is made to conform to.
    schema: Schema,
    key: ColumnDecoder,
    value: ColumnDecoder,
}

impl RowDecoder {
    fn new(fields: &[Field]) -> Result<Self> {
        // The decoder of a column that the rows lack is never called.
        let decoder = |name| match fields.iter().find(|field| field.name == name) {
            Some(field) => ColumnDecoder::new(&field.schema),
            None => Ok(ColumnDecoder::Bytes),
        };
        let (key, value) = (decoder("key")?, decoder("value")?);
        Ok(Self { fields: fields.to_vec(), schema: Schema::Struct(fields.to_vec()), key, value })
    }
}

impl ToRow<Row> for RowDecoder {
    fn to_row(&mut self, record: &RawRecord<'_>) -> Result<Option<Row>, RowError> {
        let column = |Field { name, schema, .. }: &Field| {
            let value = match name.as_str() {
                "key" => record.decode_key(&mut self.key)?.unwrap_or_default(),
                "value" => match record.decode_value(&mut self.value)? {
                    Some(value) => value,
                    None if matches!(schema, Schema::Optional(_) | Schema::Any) => Value::Null,
                    None => {
                        return Err(RowError::bad("it is a tombstone, and `value` is no `Option`"));
                    }
                },
                "topic" => Value::Text(record.partition.topic.clone()),
                "partition" => Value::Int(record.partition.number.into()),
                "offset" => Value::Int(record.offset.into()),
                "timestamp" => Value::Timestamp(record.timestamp),
                _ => Value::List(record.headers()?.iter().map(header_row).collect()),
            };
            Ok((Text::from(name.as_str()), value))
        };
        let row: Row = self.fields.iter().map(column).collect::<Result<_, RowError>>()?;
        row.conform(&self.schema).map(Some).map_err(RowError::bad)
    }
}

fn header_row(Header { key, value }: &Header) -> Value {
    let value = value.as_deref().map_or(Value::Null, byte_list);
    Value::Row([("key", Value::Text(key.as_str().into())), ("value", value)].into_iter().collect())
}

const NO_VALUE: &str = "the `kafka` format writes the columns `value`, `key`, `headers` and \
    `partition`, and these rows have no `value`; the typed sink writes a whole row as JSON";

/// Makes a record of a row's columns. Other columns are ignored, as in Spark.
pub(super) fn row_encoder(
    schema: &Schema,
    reads_topic: bool,
) -> Result<impl Fn(&Row) -> Result<Outgoing, BoxError> + Send + Sync + use<>> {
    let columns = (*schema != Schema::Any).then(|| schema.columns());
    let encoding = |name| {
        let column = columns.iter().flatten().find(|column| column.name == name);
        column.map(|column| Encoding::of(&column.schema))
    };
    let (key, value) = (encoding("key"), encoding("value"));
    if columns.is_some() && value.is_none() {
        return Err(refused(NO_VALUE));
    }
    Ok(move |row: &Row| {
        let has = |name| row.value(name).is_some_and(|value| *value != Value::Null);
        Ok(Outgoing {
            key: row.value("key").map_or(Ok(None), |found| encoded(found, key))?,
            value: encoded(row.value("value").ok_or(NO_VALUE)?, value)?,
            headers: if has("headers") { row.get("headers")? } else { Vec::new() },
            partition: if has("partition") { Some(row.get("partition")?) } else { None },
            timestamp: None,
            topic: if reads_topic && has("topic") { Some(row.get("topic")?) } else { None },
        })
    })
}

/// Where the column's type is not known, text is text and a list of bytes is bytes.
fn encoded(value: &Value, encoding: Option<Encoding>) -> Result<Option<Vec<u8>>, BoxError> {
    let byte = |item: &Value| match item {
        Value::Int(n) => u8::try_from(*n).ok(),
        _ => None,
    };
    let plain = match value {
        Value::Null => return Ok(None),
        _ if encoding == Some(Encoding::Json) => None,
        Value::Text(text) => Some(text.as_bytes().to_vec()),
        Value::List(items) => items.iter().map(byte).collect(),
        _ => None,
    };
    if plain.is_some() {
        return Ok(plain);
    }
    let mut json = Vec::new();
    Json.encode(value, &mut json)?;
    Ok(Some(json))
}
