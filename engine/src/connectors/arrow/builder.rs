//! Gathers rows as columns, and makes a batch of them. `ser` puts the values in.

use std::mem::take;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
    TimestampMicrosecondType, UInt8Type, UInt16Type, UInt32Type, UInt64Type,
};
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BooleanArray, ListArray, MapArray, NullArray, PrimitiveArray,
    RecordBatch, StructArray,
};
use arrow_buffer::{NullBuffer, NullBufferBuilder, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Field, FieldRef, SchemaRef};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::Schema;
use serde::Serialize;

use super::flaw::Flaw;
use super::types::{MAX_DIGITS, arrow_schema_of};

pub(in super::super) struct BatchBuilder {
    schema: SchemaRef,
    root: Builder,
    /// The row is one value, and not a struct or a tuple of columns.
    single: bool,
}

impl BatchBuilder {
    pub fn new(schema: &Schema) -> Result<Self> {
        let single = !matches!(schema, Schema::Struct(_) | Schema::Tuple(_));
        let schema = arrow_schema_of(schema)?;
        let root = Builder::new(&Field::new_struct("", schema.fields().clone(), false).into());
        Ok(Self { schema, root, single })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn rows(&self) -> usize {
        self.root.len()
    }

    /// About how much memory the rows take.
    pub fn bytes(&self) -> usize {
        self.root.bytes()
    }

    /// A row that fails leaves nothing behind.
    pub fn push(&mut self, row: &impl Serialize) -> Result<()> {
        let (rows, root) = (self.rows(), &mut self.root);
        let pushed = if self.single { (row,).serialize(root) } else { row.serialize(root) };
        Ok(pushed.inspect_err(|_| self.root.truncate(rows))?)
    }

    /// Takes the rows.
    pub fn finish(&mut self) -> Result<RecordBatch> {
        let batch = self.root.finish().and_then(|rows| {
            RecordBatch::try_new(self.schema.clone(), rows.as_struct().columns().to_vec())
        });
        batch.map_err(|error| Error::wrap(ErrorKind::Data, error))
    }
}

/// One column, or a part of a nested one.
pub(super) struct Builder {
    pub field: FieldRef,
    pub valid: NullBufferBuilder,
    pub values: Values,
}

pub(super) enum Values {
    Null,
    Bool(Vec<bool>),
    /// Whole numbers, and the least and the greatest that the type holds.
    Int(Vec<i128>, i128, i128),
    Float(Vec<f64>),
    /// Microseconds, and whether a `Timestamp` is being written. Another number has no known unit.
    Time(Vec<i64>, bool),
    /// The length of each text, and all of them.
    Text(Vec<usize>, String),
    /// The length of each list, and their items. A map's items are structs of a key and a value.
    List(Vec<usize>, Box<Builder>),
    Struct(Vec<Builder>),
}

impl Builder {
    fn new(field: &FieldRef) -> Self {
        let signed = |bits: u32| Values::Int(Vec::new(), -1 << (bits - 1), (1 << (bits - 1)) - 1);
        let unsigned = |bits: u32| Values::Int(Vec::new(), 0, (1 << bits) - 1);
        let values = match field.data_type() {
            DataType::Null => Values::Null,
            DataType::Boolean => Values::Bool(Vec::new()),
            DataType::Int8 => signed(8),
            DataType::Int16 => signed(16),
            DataType::Int32 => signed(32),
            DataType::Int64 => signed(64),
            DataType::UInt8 => unsigned(8),
            DataType::UInt16 => unsigned(16),
            DataType::UInt32 => unsigned(32),
            DataType::UInt64 => unsigned(64),
            DataType::Decimal128(..) => {
                let greatest = 10_i128.pow(MAX_DIGITS.into()) - 1;
                Values::Int(Vec::new(), -greatest, greatest)
            }
            DataType::Float32 | DataType::Float64 => Values::Float(Vec::new()),
            DataType::Timestamp(..) => Values::Time(Vec::new(), false),
            DataType::Utf8 => Values::Text(Vec::new(), String::new()),
            DataType::List(item) | DataType::Map(item, _) => {
                Values::List(Vec::new(), Box::new(Self::new(item)))
            }
            DataType::Struct(fields) => Values::Struct(fields.iter().map(Self::new).collect()),
            other => unreachable!("no record is written as {other}"),
        };
        Self { field: field.clone(), valid: NullBufferBuilder::new(0), values }
    }

    pub fn len(&self) -> usize {
        self.valid.len()
    }

    fn bytes(&self) -> usize {
        match &self.values {
            Values::Null | Values::Bool(_) => self.len(),
            Values::Int(..) => 16 * self.len(),
            Values::Float(_) | Values::Time(..) => 8 * self.len(),
            Values::Text(_, all) => 8 * self.len() + all.len(),
            Values::List(_, items) => 8 * self.len() + items.bytes(),
            Values::Struct(fields) => fields.iter().map(Self::bytes).sum(),
        }
    }

    pub fn push_null(&mut self) -> Result<(), Flaw> {
        if !self.field.is_nullable() {
            return Err(self.refuse("a missing value"));
        }
        self.pad();
        Ok(())
    }

    /// Adds a null. The fields of a null struct need one too, even those that are not nullable.
    fn pad(&mut self) {
        self.valid.append_null();
        match &mut self.values {
            Values::Null => {}
            Values::Bool(values) => values.push(false),
            Values::Int(values, ..) => values.push(0),
            Values::Float(values) => values.push(0.0),
            Values::Time(values, _) => values.push(0),
            Values::Text(lengths, _) | Values::List(lengths, _) => lengths.push(0),
            Values::Struct(fields) => fields.iter_mut().for_each(Self::pad),
        }
    }

    /// Keeps the first `len` values, and drops any part of one after them.
    #[cold]
    fn truncate(&mut self, len: usize) {
        self.valid.truncate(len);
        match &mut self.values {
            Values::Null => {}
            Values::Bool(values) => values.truncate(len),
            Values::Int(values, ..) => values.truncate(len),
            Values::Float(values) => values.truncate(len),
            Values::Time(values, in_timestamp) => {
                values.truncate(len);
                *in_timestamp = false;
            }
            Values::Text(lengths, all) => {
                lengths.truncate(len);
                all.truncate(lengths.iter().sum());
            }
            Values::List(lengths, items) => {
                lengths.truncate(len);
                items.truncate(lengths.iter().sum());
            }
            Values::Struct(fields) => fields.iter_mut().for_each(|field| field.truncate(len)),
        }
    }

    #[cold]
    pub fn refuse(&self, what: impl std::fmt::Display) -> Flaw {
        Flaw::new(format_args!("{what} cannot be written as {}", self.field.data_type()))
    }

    fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        let (len, nulls, data_type) = (self.len(), self.valid.finish(), self.field.data_type());
        Ok(match &mut self.values {
            Values::Null => Arc::new(NullArray::new(len)),
            Values::Bool(values) => Arc::new(BooleanArray::new(take(values).into(), nulls)),
            Values::Int(values, ..) => {
                // Each value was checked against the range of its type.
                macro_rules! narrowed {
                    ($type:ty) => {
                        array::<$type>(values.drain(..).map(|n| n as _), nulls, data_type)
                    };
                }
                match data_type {
                    DataType::Int8 => narrowed!(Int8Type),
                    DataType::Int16 => narrowed!(Int16Type),
                    DataType::Int32 => narrowed!(Int32Type),
                    DataType::Int64 => narrowed!(Int64Type),
                    DataType::UInt8 => narrowed!(UInt8Type),
                    DataType::UInt16 => narrowed!(UInt16Type),
                    DataType::UInt32 => narrowed!(UInt32Type),
                    DataType::UInt64 => narrowed!(UInt64Type),
                    _ => array::<Decimal128Type>(values.drain(..), nulls, data_type),
                }
            }
            Values::Float(values) if *data_type == DataType::Float32 => {
                array::<Float32Type>(values.drain(..).map(|x| x as f32), nulls, data_type)
            }
            Values::Float(values) => array::<Float64Type>(values.drain(..), nulls, data_type),
            Values::Time(values, _) => {
                array::<TimestampMicrosecondType>(values.drain(..), nulls, data_type)
            }
            Values::Text(lengths, all) => {
                let offsets = OffsetBuffer::from_lengths(lengths.drain(..));
                let bytes = take(all).into_bytes().into();
                Arc::new(arrow_array::StringArray::try_new(offsets, bytes, nulls)?)
            }
            Values::List(lengths, items) => {
                let offsets = OffsetBuffer::from_lengths(lengths.drain(..));
                let (field, items) = (items.field.clone(), items.finish()?);
                if matches!(data_type, DataType::Map(..)) {
                    let entries = items.as_struct().clone();
                    Arc::new(MapArray::try_new(field, offsets, entries, nulls, false)?)
                } else {
                    Arc::new(ListArray::try_new(field, offsets, items, nulls)?)
                }
            }
            Values::Struct(parts) => {
                let fields = parts.iter().map(|part| part.field.clone()).collect();
                let arrays = parts.iter_mut().map(Self::finish).collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new(fields, arrays, nulls)?)
            }
        })
    }
}

fn array<T: ArrowPrimitiveType>(
    values: impl Iterator<Item = T::Native>,
    nulls: Option<NullBuffer>,
    data_type: &DataType,
) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(values.collect(), nulls).with_data_type(data_type.clone()))
}
