//! Gathers rows as columns, and makes a batch of them. `ser` puts the values in.
//!
//! A row that fails is taken out again, so it cannot spoil the others. Arrow's own builders, and
//! those of `serde_arrow`, cannot take a value back.

use std::mem::{replace, take};

use arrow_array::cast::AsArray;
use arrow_array::{RecordBatch, make_array};
use arrow_buffer::{BooleanBuffer, MutableBuffer, NullBufferBuilder};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType, Field, FieldRef, SchemaRef};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::Schema;
use serde::Serialize;

use super::column::is_json;
use super::types::arrow_schema_of;
use crate::format::flaw::Flaw;
use crate::format::stored::Types;

/// The rows of one record batch.
pub(crate) struct BatchBuilder {
    schema: SchemaRef,
    /// A struct of all the columns.
    root: Builder,
    /// The row is one value, and not a struct or a tuple of columns.
    single: bool,
}

impl BatchBuilder {
    pub fn new(schema: &Schema, types: &Types) -> Result<Self> {
        Ok(Self::with_columns(schema, arrow_schema_of(schema, types)?))
    }

    /// For rows of the schema `rows`, in columns that the caller has chosen. These have the names of
    /// the fields, and any others are left null.
    pub fn with_columns(rows: &Schema, schema: SchemaRef) -> Self {
        let single = !matches!(rows, Schema::Struct(_) | Schema::Tuple(_));
        let root = Builder::new(&Field::new_struct("", schema.fields().clone(), false).into());
        Self { schema, root, single }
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
            let columns = make_array(rows).as_struct().columns().to_vec();
            RecordBatch::try_new(self.schema.clone(), columns)
        });
        batch.map_err(|error| Error::wrap(ErrorKind::Data, error))
    }
}

/// One column, or a part of a nested one, in Arrow's layout.
pub(super) struct Builder {
    pub field: FieldRef,
    /// A bit for each value, which is set unless it is null.
    pub valid: NullBufferBuilder,
    /// The numbers, the bytes of the texts, or a byte for each `bool`.
    pub values: MutableBuffer,
    /// Where each text starts in `values`, or each list among its items, and where the last ends.
    pub offsets: Vec<i32>,
    /// The fields of a struct, or the items of a list. A map is a list of structs of two fields.
    pub children: Vec<Builder>,
    /// A `Timestamp` is being written. Any other number has no known unit, and so is no time.
    pub in_timestamp: bool,
    /// Bytes are being written, one number at a time.
    pub in_bytes: bool,
    /// Each value is written as the text of its JSON.
    pub is_json: bool,
}

impl Builder {
    fn new(field: &FieldRef) -> Self {
        let children = match field.data_type() {
            DataType::List(item) | DataType::Map(item, _) => vec![Self::new(item)],
            DataType::Struct(fields) => fields.iter().map(Self::new).collect(),
            _ => Vec::new(),
        };
        let (valid, values) = (NullBufferBuilder::new(0), MutableBuffer::new(0));
        Self {
            field: field.clone(),
            valid,
            values,
            offsets: vec![0],
            children,
            in_timestamp: false,
            in_bytes: false,
            is_json: is_json(field),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.valid.len()
    }

    #[inline]
    pub fn is_struct(&self) -> bool {
        matches!(self.field.data_type(), DataType::Struct(_))
    }

    #[inline]
    pub fn is_list(&self) -> bool {
        matches!(self.field.data_type(), DataType::List(_) | DataType::Map(..))
    }

    fn has_offsets(&self) -> bool {
        self.is_list() || matches!(self.field.data_type(), DataType::Utf8 | DataType::Binary)
    }

    /// The bytes that each value takes in `values`, unless it has offsets.
    fn width(&self) -> usize {
        match self.field.data_type() {
            DataType::Boolean => 1,
            DataType::FixedSizeBinary(width) => *width as usize,
            other => other.primitive_width().unwrap_or(0),
        }
    }

    fn bytes(&self) -> usize {
        let own = self.values.len() + size_of_val(&self.offsets[..]);
        own + self.children.iter().map(Self::bytes).sum::<usize>()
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
        if self.has_offsets() {
            self.offsets.push(self.offsets[self.len()]);
        } else {
            self.values.extend_zeros(self.width());
            self.children.iter_mut().for_each(Self::pad);
        }
        self.valid.append_null();
    }

    /// Keeps the first `len` values, and drops any part of one after them.
    #[cold]
    fn truncate(&mut self, len: usize) {
        self.valid.truncate(len);
        self.offsets.truncate(len + 1);
        (self.in_timestamp, self.in_bytes) = (false, false);
        let (bytes, items) = match self.has_offsets() {
            true => (self.offsets[len] as usize, self.offsets[len] as usize),
            false => (len * self.width(), len),
        };
        self.values.truncate(bytes);
        self.children.iter_mut().for_each(|child| child.truncate(items));
    }

    #[cold]
    pub fn refuse(&self, what: impl std::fmt::Display) -> Flaw {
        Flaw::new(format_args!("{what} cannot be written as {}", self.field.data_type()))
    }

    fn finish(&mut self) -> Result<ArrayData, ArrowError> {
        let data = ArrayData::builder(self.field.data_type().clone()).len(self.len());
        let nulls = self.valid.finish().filter(|_| !self.field.data_type().is_null());
        let (values, offsets) = (take(&mut self.values), replace(&mut self.offsets, vec![0]));
        let buffers = match self.field.data_type() {
            DataType::Null | DataType::Struct(_) => vec![],
            DataType::Boolean => {
                vec![BooleanBuffer::from_iter(values.iter().map(|byte| *byte != 0)).into_inner()]
            }
            DataType::Utf8 | DataType::Binary => vec![offsets.into(), values.into()],
            DataType::List(_) | DataType::Map(..) => vec![offsets.into()],
            _ => vec![values.into()],
        };
        let children = self.children.iter_mut().map(Self::finish).collect::<Result<_, _>>()?;
        data.nulls(nulls).buffers(buffers).child_data(children).build()
    }
}
