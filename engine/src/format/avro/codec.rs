//! The format value, with its options.

use std::sync::Arc;

use penstock_core::error::{BoxError, Result, refused};
use penstock_core::record::{Record, Schema};

use super::derive::{name_of, schema_text};
use super::resolve::Resolved;
use super::schema::AvroSchema;
use crate::format::codec::{Decode, Decoder, Encode, Encoder, Frame, RowError};
use crate::format::context::FormatContext;
use crate::format::stored::Types;

/// A record as one Avro value, with nothing around it. It needs the cargo feature `avro`.
///
/// By itself it reads and writes with one schema: the record's own, or the one that it is given.
/// Through a `SchemaRegistry` it reads each message with its writer's. For container files, see
/// [`Files::avro`](crate::connectors::Files::avro).
///
/// ```
/// use penstock::format::{Avro, Decode, Encode};
/// use penstock::prelude::*;
///
/// #[derive(Clone, Serialize, Deserialize, Record)]
/// struct Sale { cents: i32, clerk: String }
///
/// #[derive(Clone, Serialize, Deserialize, Record)]
/// struct NewerSale { cents: i64, coupon: Option<String> }
///
/// let mut bytes = Vec::new();
/// Avro::new().encode(&Sale { cents: 250, clerk: "Kim".into() }, &mut bytes)?;
/// let older = Avro::new().schema(Avro::new().schema_of::<Sale>()?);
/// let sale: NewerSale = older.decode(&bytes)?;
/// assert_eq!((sale.cents, sale.coupon), (250, None));
/// # Ok::<(), BoxError>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Avro {
    schema: Option<String>,
    name: Option<String>,
    types: Types,
}

impl Avro {
    /// Avro, with the schema that comes from the record's type.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses this schema, given as its JSON, in place of the record's own.
    pub fn schema(self, json: impl Into<String>) -> Self {
        Self { schema: Some(json.into()), ..self }
    }

    /// Names the record, as in `com.example.Sale`, in place of its Rust type's name. A registry
    /// refuses a new version under another name.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// The type of a decimal `field`, such as `price` or `lines.price`, in place of `decimal(38, 18)`.
    pub fn decimal_type(mut self, field: impl Into<String>, digits: u8, places: u8) -> Self {
        self.types.decimals.insert(field.into(), (digits, places));
        self
    }

    /// The JSON of the schema that it writes a `T` with.
    pub fn schema_of<T: Record>(&self) -> Result<String> {
        let name = self.name.as_deref().unwrap_or(name_of::<T>());
        self.schema.clone().map_or_else(|| schema_text(&T::schema(), name, &self.types), Ok)
    }

    fn parsed<T: Record>(&self) -> Result<AvroSchema> {
        AvroSchema::parse([&*self.schema_of::<T>()?]).map_err(refused)
    }

    fn resolved<T: Record>(&self) -> Result<Resolved> {
        Resolved::new(Arc::new(self.parsed::<T>()?), &T::schema()).map_err(refused)
    }
}

impl<T: Record> Decode<T> for Avro {
    /// For many frames, a decoder is faster.
    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        Ok(self.resolved::<T>()?.decode(bytes)?)
    }

    fn decoder(self: Arc<Self>, _: &FormatContext<'_>) -> Result<impl Decoder<T> + use<T>> {
        self.resolved::<T>()
    }
}

impl<T: Record> Decoder<T> for Resolved {
    fn decode(&mut self, frame: Frame<'_>) -> Result<T, RowError> {
        Resolved::decode(self, frame.bytes()).map_err(RowError::bad)
    }
}

impl<T: Record> Encode<T> for Avro {
    /// For many rows, an encoder is faster.
    fn encode(&self, row: &T, out: &mut Vec<u8>) -> Result<(), BoxError> {
        Ok(AvroEncoder::new(self.parsed::<T>()?, &T::schema()).encode(row, out)?)
    }

    fn encoder(self: Arc<Self>, _: &FormatContext<'_>) -> Result<impl Encoder<T> + use<T>> {
        Ok(AvroEncoder::new(self.parsed::<T>()?, &T::schema()))
    }
}

pub(in crate::format) struct AvroEncoder {
    schema: AvroSchema,
    has_fields: bool,
}

impl AvroEncoder {
    pub fn new(schema: AvroSchema, rows: &Schema) -> Self {
        Self {
            schema,
            has_fields: matches!(rows, Schema::Struct(_) | Schema::Tuple(_) | Schema::Any),
        }
    }
}

impl<T: Record> Encoder<T> for AvroEncoder {
    fn encode(&mut self, row: &T, out: &mut Vec<u8>) -> Result<(), RowError> {
        let written = self.schema.encode(row, self.has_fields, out);
        written
            .map_err(|flaw| RowError::bad(format_args!("a row cannot be written as Avro: {flaw}")))
    }
}
