//! An array of any Arrow type, in a form that gives the value of a row cheaply.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{
    Array, ArrayRef, BinaryArray, BinaryViewArray, FixedSizeBinaryArray, LargeBinaryArray,
    LargeStringArray, OffsetSizeTrait, StringArray, StringViewArray,
};
use arrow_buffer::{BooleanBuffer, NullBuffer, ScalarBuffer, i256};
use arrow_schema::{DataType, Field as ArrowField, TimeUnit};
use penstock_core::record::{Field, Schema};

use super::cell::Cell;
use super::flaw::Flaw;
use crate::format::names::loosely;

/// The key and the value in the metadata of a field whose 16 bytes are a UUID.
pub(in super::super) const UUID: (&str, &str) = ("ARROW:extension:name", "arrow.uuid");

const NANOS_A_DAY: i128 = 86_400_000_000_000;

pub(super) struct Column {
    nulls: Option<NullBuffer>,
    values: Values,
}

/// A field of a struct, or a column of a batch.
pub(super) struct Named {
    /// The record's name for it, if it has one.
    pub name: String,
    pub schema: Schema,
    pub column: Column,
}

pub(super) enum Values {
    Null,
    /// It has not been read, since nothing uses it.
    Blank,
    /// The value that a partition folder gives to every row.
    Folder(Option<String>),
    Bool(BooleanBuffer),
    Int(ScalarBuffer<i64>),
    Unsigned(ScalarBuffer<u64>),
    Float(ScalarBuffer<f64>),
    Decimal(Vec<i256>, i8),
    /// Counts, the nanoseconds in their unit, and what they are.
    Time(ScalarBuffer<i64>, i128, fn(i128) -> Cell<'static>),
    Text(StringArray),
    LargeText(LargeStringArray),
    ViewText(StringViewArray),
    Bytes(BinaryArray),
    LargeBytes(LargeBinaryArray),
    ViewBytes(BinaryViewArray),
    FixedBytes(FixedSizeBinaryArray),
    Uuid(FixedSizeBinaryArray),
    List(Vec<Range<usize>>, Box<Column>),
    Map(Vec<Range<usize>>, Box<[Column; 2]>),
    Struct(Vec<Named>),
    Dictionary(Vec<usize>, Box<Column>),
    Unsupported(DataType),
}

impl From<Values> for Column {
    fn from(values: Values) -> Self {
        Self { nulls: None, values }
    }
}

/// The place among `names` of the one that stands for `field`: exactly, or else in another case or
/// spacing, unless it is the exact name of another of `fields`.
pub(super) fn find(names: &[&str], field: &str, fields: &[Field]) -> Result<Option<usize>, Flaw> {
    let (exact, loose) = (names.contains(&field), loosely(field));
    let is_free = |name: &str| fields.iter().all(|other| other.name != name);
    let mut found = (0..names.len()).filter(|at| match names[*at] {
        name if exact => name == field,
        name => !loose.is_empty() && loosely(name) == loose && is_free(name),
    });
    match (found.next(), found.next()) {
        (Some(one), Some(other)) => {
            let (one, other) = (names[one], names[other]);
            Err(Flaw::new(format_args!("both `{one}` and `{other}` could be it")).within(field))
        }
        (one, _) => Ok(one),
    }
}

fn widened<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &ArrayRef) -> ScalarBuffer<i64> {
    array.as_primitive::<T>().values().iter().map(|n| (*n).into()).collect()
}

fn decimals<T: ArrowPrimitiveType<Native: Into<i128>>>(array: &ArrayRef) -> Vec<i256> {
    array.as_primitive::<T>().values().iter().map(|n| i256::from_i128((*n).into())).collect()
}

/// The numbers of an array of times, which have 32 or 64 bits.
fn counts(array: &ArrayRef) -> ScalarBuffer<i64> {
    let data = array.to_data();
    let (buffer, offset, len) = (data.buffers()[0].clone(), data.offset(), data.len());
    match array.data_type().primitive_width() {
        Some(4) => {
            ScalarBuffer::<i32>::new(buffer, offset, len).iter().map(|n| i64::from(*n)).collect()
        }
        _ => ScalarBuffer::new(buffer, offset, len),
    }
}

fn nanos_in(unit: &TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

fn between<O: OffsetSizeTrait>(offsets: &[O]) -> Vec<Range<usize>> {
    offsets.windows(2).map(|ends| ends[0].as_usize()..ends[1].as_usize()).collect()
}

fn spans<O: OffsetSizeTrait>(starts: &[O], sizes: &[O]) -> Vec<Range<usize>> {
    let span = |(start, size): (&O, &O)| start.as_usize()..start.as_usize() + size.as_usize();
    starts.iter().zip(sizes).map(span).collect()
}

impl Column {
    /// `schema` is what the values will be read as. It gives the fields of structs their names.
    pub fn new(field: &ArrowField, array: &ArrayRef, mut schema: &Schema) -> Result<Self, Flaw> {
        while let Schema::Optional(value) = schema {
            schema = value;
        }
        let list = |ranges, field: &ArrowField, items: &ArrayRef| {
            let item = if let Schema::List(item) = schema { &**item } else { &Schema::Any };
            Self::new(field, items, item).map(|items| Values::List(ranges, Box::new(items)))
        };
        let values = match array.data_type() {
            DataType::Null => Values::Null,
            DataType::Boolean => Values::Bool(array.as_boolean().values().clone()),
            DataType::Int8 => Values::Int(widened::<Int8Type>(array)),
            DataType::Int16 => Values::Int(widened::<Int16Type>(array)),
            DataType::Int32 => Values::Int(widened::<Int32Type>(array)),
            DataType::UInt8 => Values::Int(widened::<UInt8Type>(array)),
            DataType::UInt16 => Values::Int(widened::<UInt16Type>(array)),
            DataType::UInt32 => Values::Int(widened::<UInt32Type>(array)),
            DataType::Int64 | DataType::Duration(_) => Values::Int(counts(array)),
            DataType::UInt64 => {
                Values::Unsigned(array.as_primitive::<UInt64Type>().values().clone())
            }
            DataType::Float16 => Values::Float(
                array.as_primitive::<Float16Type>().values().iter().map(|x| x.to_f64()).collect(),
            ),
            DataType::Float32 => Values::Float(
                array
                    .as_primitive::<Float32Type>()
                    .values()
                    .iter()
                    .map(|x| f64::from(*x))
                    .collect(),
            ),
            DataType::Float64 => {
                Values::Float(array.as_primitive::<Float64Type>().values().clone())
            }
            DataType::Decimal32(_, scale) => {
                Values::Decimal(decimals::<Decimal32Type>(array), *scale)
            }
            DataType::Decimal64(_, scale) => {
                Values::Decimal(decimals::<Decimal64Type>(array), *scale)
            }
            DataType::Decimal128(_, scale) => {
                Values::Decimal(decimals::<Decimal128Type>(array), *scale)
            }
            DataType::Decimal256(_, scale) => {
                Values::Decimal(array.as_primitive::<Decimal256Type>().values().to_vec(), *scale)
            }
            DataType::Timestamp(unit, _) => {
                Values::Time(counts(array), nanos_in(unit), Cell::Instant)
            }
            DataType::Date32 => Values::Time(counts(array), NANOS_A_DAY, Cell::Date),
            DataType::Date64 => Values::Time(counts(array), 1_000_000, Cell::Date),
            DataType::Time32(unit) | DataType::Time64(unit) => {
                Values::Time(counts(array), nanos_in(unit), Cell::Clock)
            }
            DataType::Utf8 => Values::Text(array.as_string().clone()),
            DataType::LargeUtf8 => Values::LargeText(array.as_string().clone()),
            DataType::Utf8View => Values::ViewText(array.as_string_view().clone()),
            DataType::Binary => Values::Bytes(array.as_binary().clone()),
            DataType::LargeBinary => Values::LargeBytes(array.as_binary().clone()),
            DataType::BinaryView => Values::ViewBytes(array.as_binary_view().clone()),
            DataType::FixedSizeBinary(16) if field.extension_type_name() == Some(UUID.1) => {
                Values::Uuid(array.as_fixed_size_binary().clone())
            }
            DataType::FixedSizeBinary(_) => {
                Values::FixedBytes(array.as_fixed_size_binary().clone())
            }
            DataType::List(item) => {
                let lists = array.as_list::<i32>();
                list(between(lists.value_offsets()), item, lists.values())?
            }
            DataType::LargeList(item) => {
                let lists = array.as_list::<i64>();
                list(between(lists.value_offsets()), item, lists.values())?
            }
            DataType::ListView(item) => {
                let lists = array.as_list_view::<i32>();
                list(spans(lists.value_offsets(), lists.value_sizes()), item, lists.values())?
            }
            DataType::LargeListView(item) => {
                let lists = array.as_list_view::<i64>();
                list(spans(lists.value_offsets(), lists.value_sizes()), item, lists.values())?
            }
            DataType::FixedSizeList(item, size) => {
                let size = *size as usize;
                let ranges = (0..array.len()).map(|at| at * size..(at + 1) * size).collect();
                list(ranges, item, array.as_fixed_size_list().values())?
            }
            DataType::Map(..) => {
                let (maps, [key, value]) = (array.as_map(), super::de::entry_of(schema));
                let fields = maps.entries().fields();
                let keys = Self::new(&fields[0], maps.keys(), key)?;
                let values = Self::new(&fields[1], maps.values(), value)?;
                Values::Map(between(maps.value_offsets()), Box::new([keys, values]))
            }
            DataType::Struct(fields) => {
                Values::Struct(Self::parts(fields, array.as_struct().columns(), schema)?)
            }
            DataType::Dictionary(..) => match array.as_any_dictionary() {
                coded if coded.values().is_empty() => Values::Null,
                coded => Values::Dictionary(
                    coded.normalized_keys(),
                    Box::new(Self::new(field, coded.values(), schema)?),
                ),
            },
            other => Values::Unsupported(other.clone()),
        };
        Ok(Self { nulls: array.nulls().cloned(), values })
    }

    fn parts(
        fields: &arrow_schema::Fields,
        arrays: &[ArrayRef],
        schema: &Schema,
    ) -> Result<Vec<Named>, Flaw> {
        let names: Vec<_> = fields.iter().map(|field| field.name().as_str()).collect();
        let own = match schema {
            Schema::Enum(variants) => variants.clone(),
            Schema::Struct(_) | Schema::Tuple(_) => schema.columns(),
            Schema::Map(_, value) => {
                names.iter().map(|name| Field::new(*name, (**value).clone())).collect()
            }
            _ => Vec::new(),
        };
        let mut read_as: Vec<_> = names.iter().map(|name| Field::new(*name, Schema::Any)).collect();
        for field in &own {
            if let Some(at) = find(&names, &field.name, &own)? {
                read_as[at] = field.clone();
            }
        }
        let parts = read_as.into_iter().zip(fields.iter().zip(arrays));
        parts.map(|(read_as, (field, array))| Named::new(read_as, field, array)).collect()
    }

    #[inline]
    pub fn cell(&self, row: usize) -> Cell<'_> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Cell::Null;
        }
        match &self.values {
            Values::Null => Cell::Null,
            Values::Blank => Cell::Blank,
            Values::Folder(text) => Cell::Folder(text.as_deref()),
            Values::Bool(values) => Cell::Bool(values.value(row)),
            Values::Int(values) => Cell::Int(values[row].into()),
            Values::Unsigned(values) => Cell::Int(values[row].into()),
            Values::Float(values) => Cell::Float(values[row]),
            Values::Decimal(values, scale) => Cell::Decimal(&values[row], *scale),
            Values::Time(counts, unit, cell) => cell(i128::from(counts[row]) * unit),
            Values::Text(array) => Cell::Text(array.value(row)),
            Values::LargeText(array) => Cell::Text(array.value(row)),
            Values::ViewText(array) => Cell::Text(array.value(row)),
            Values::Bytes(array) => Cell::Bytes(array.value(row)),
            Values::LargeBytes(array) => Cell::Bytes(array.value(row)),
            Values::ViewBytes(array) => Cell::Bytes(array.value(row)),
            Values::FixedBytes(array) => Cell::Bytes(array.value(row)),
            Values::Uuid(array) => Cell::Uuid(array.value(row)),
            Values::List(ranges, items) => Cell::List(items, &ranges[row]),
            Values::Map(ranges, entries) => Cell::Map(entries, &ranges[row]),
            Values::Struct(parts) => Cell::Struct(parts, row),
            Values::Dictionary(keys, values) => values.cell(keys[row]),
            Values::Unsupported(data_type) => Cell::Unsupported(data_type),
        }
    }
}

impl Named {
    pub fn new(read_as: Field, field: &ArrowField, array: &ArrayRef) -> Result<Self, Flaw> {
        let Field { name, schema, .. } = read_as;
        let column = Column::new(field, array, &schema).map_err(|flaw| flaw.within(&name))?;
        Ok(Self { name, schema, column })
    }
}
