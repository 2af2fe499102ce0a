//! An array of any Arrow type, in a form that gives the value of a row cheaply.
//!
//! Nothing is cast to the type of its field here. `cell` converts each value by itself, so one that
//! does not fit fails only its own row.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{ArrowPrimitiveType, Float16Type};
use arrow_array::{
    Array, ArrayRef, BinaryArray, BinaryViewArray, FixedSizeBinaryArray, LargeBinaryArray,
    LargeStringArray, OffsetSizeTrait, StringArray, StringViewArray,
};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, NullBuffer, ScalarBuffer, i256};
use arrow_schema::extension::{self, ExtensionType};
use arrow_schema::{DataType, Field as ArrowField, Fields, TimeUnit};
use penstock_core::record::{Field, Schema};

use crate::format::flaw::Flaw;
use crate::format::names::Columns;

/// The key in the metadata of a field whose early times are in the Julian calendar, as Spark 2 wrote them.
pub(crate) const JULIAN: &str = "penstock:julian";

pub(super) const JULIAN_TIME: &str = "an early date or time in the Julian calendar of Spark 2, which could \
    be days off: have Spark 3 rewrite the file, with its rebase modes set to CORRECTED";

/// 1582-10-15, from which on the calendars agree, and 1900-01-01, from which on the zones do too.
const FIRST_SURE_DATE: i128 = -141_427 * NANOS_A_DAY;
const FIRST_SURE_INSTANT: i128 = -25_567 * NANOS_A_DAY;

pub(super) const NANOS_A_DAY: i128 = 86_400_000_000_000;

type Half = <Float16Type as ArrowPrimitiveType>::Native;

/// One value of a column.
#[derive(Clone, Copy)]
pub(super) enum Cell<'a> {
    Null,
    /// An item of a tuple that has no column.
    Absent,
    /// Whatever is cheapest of the type that is asked for.
    Blank,
    /// The text of a partition folder, which has no type of its own.
    Folder(Option<&'a str>),
    Bool(bool),
    Int(i128),
    Float(f64),
    /// The digits, and how many of them follow the point.
    Decimal(&'a i256, i8),
    /// Nanoseconds since 1970.
    Instant(i128),
    /// Nanoseconds from 1970 to the start of the day.
    Date(i128),
    /// Nanoseconds since midnight.
    Clock(i128),
    /// A time that a writer with another calendar may have meant otherwise.
    Julian,
    Text(&'a str),
    Json(&'a str),
    Bytes(&'a [u8]),
    Uuid(&'a [u8]),
    /// The items, and which of them are in this list.
    List(&'a Column, &'a Range<usize>),
    /// The keys, the values, and which of them are in this map.
    Map(&'a [Column; 2], &'a Range<usize>),
    /// The fields, and the row.
    Struct(&'a [Named], usize),
    Unsupported(&'a DataType),
}

/// A column of a batch, or a part of a nested one.
pub(super) struct Column {
    nulls: Option<NullBuffer>,
    values: Values,
}

/// A field of a struct, or a column of a batch.
pub(super) struct Named {
    /// The record's name for it, if it has one, and what it is read as.
    pub field: Field,
    pub column: Column,
}

pub(super) enum Values {
    Null,
    /// It has not been read, since nothing uses it.
    Unread,
    /// The value that a partition folder gives to every row.
    Folder(Option<String>),
    Bool(BooleanBuffer),
    Int(ScalarBuffer<i64>),
    Unsigned(ScalarBuffer<u64>),
    Float(ScalarBuffer<f64>),
    Decimal(ScalarBuffer<i256>, i8),
    /// Counts, the nanoseconds in their unit, and what they are.
    Time(ScalarBuffer<i64>, i128, fn(i128) -> Cell<'static>),
    Text(StringArray),
    Json(StringArray),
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

/// A column with no null, whose values a field takes as they are.
pub(super) enum Plain {
    Ints(ScalarBuffer<i64>),
    Micros(ScalarBuffer<i64>),
    Text(StringArray),
    Blank,
}

impl From<Values> for Column {
    fn from(values: Values) -> Self {
        Self { nulls: None, values }
    }
}

/// The place of the column that stands for `field`.
pub(super) fn find(columns: &Columns<'_>, field: &str) -> Result<Option<usize>, Flaw> {
    columns.find(field).map_err(|[one, other]| {
        Flaw::new(format_args!("both `{one}` and `{other}` could be it")).within(field)
    })
}

/// The numbers of an array, each in a wider type.
fn widened<N: ArrowNativeType + Into<W>, W: ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<W> {
    numbers::<N>(array).iter().map(|n| (*n).into()).collect()
}

fn numbers<N: ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<N> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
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

/// The mark of a column whose text is JSON, in a table that has no such type. The items of a list and
/// the values of a map can have no mark there, and go by their column's.
pub(crate) const HOLDS_JSON: &str = "penstock.json";

pub(crate) fn is_json(field: &ArrowField) -> bool {
    field.extension_type_name() == Some(extension::Json::NAME)
        || field.metadata().contains_key(HOLDS_JSON)
}

/// The field of a list's items or a map's values.
fn part_of(whole: &ArrowField, part: &ArrowField) -> ArrowField {
    let mut part = part.clone();
    if let Some(mark) = whole.metadata().get(HOLDS_JSON) {
        part.metadata_mut().insert(HOLDS_JSON.to_owned(), mark.clone());
    }
    part
}

/// Refuses an array that has an early time of the Julian calendar, for a caller that cannot keep
/// the marks on its fields.
#[cfg(feature = "delta")]
pub(crate) fn check_calendar(field: &ArrowField, array: &ArrayRef) -> Result<(), Flaw> {
    let parts = match field.data_type() {
        DataType::Struct(parts) => &parts[..],
        DataType::List(part) | DataType::Map(part, _) => std::slice::from_ref(part),
        _ if field.metadata().contains_key(JULIAN) => {
            let column = Column::new(field, array, &Schema::Any)?;
            let is_julian = (0..array.len()).any(|row| matches!(column.cell(row), Cell::Julian));
            return if is_julian { Err(Flaw::new(JULIAN_TIME)) } else { Ok(()) };
        }
        _ => return Ok(()),
    };
    parts.iter().zip(array.to_data().child_data()).try_for_each(|(part, values)| {
        let checked = check_calendar(part, &arrow_array::make_array(values.clone()));
        checked.map_err(|flaw| flaw.within(part.name()))
    })
}

/// The schemas of the keys and the values of a map.
pub(super) fn entry_of(schema: &Schema) -> [&Schema; 2] {
    if let Schema::Map(key, value) = schema { [key, value] } else { [&Schema::Any; 2] }
}

/// What each of a struct's `stored` fields is read as, if the struct is read as `schema`.
fn read_as(stored: &Fields, schema: &Schema) -> Result<Vec<Field>, Flaw> {
    let names: Vec<_> = stored.iter().map(|field| field.name().as_str()).collect();
    let own = match schema {
        Schema::Enum(variants) => variants.clone(),
        Schema::Struct(_) | Schema::Tuple(_) => schema.columns(),
        _ => Vec::new(),
    };
    let other = |name: &&str| Field::new(*name, entry_of(schema)[1].clone());
    let mut fields: Vec<_> = names.iter().map(other).collect();
    let columns = Columns::new(&names, &own);
    for field in &own {
        if let Some(at) = find(&columns, &field.name)? {
            fields[at] = field.clone();
        }
    }
    Ok(fields)
}

impl Column {
    /// `schema` is what the values will be read as. It gives the fields of structs their names.
    pub fn new(field: &ArrowField, array: &ArrayRef, schema: &Schema) -> Result<Self, Flaw> {
        use DataType::*;
        let schema = schema.present();
        let list = |ranges, part: &ArrowField, items: &ArrayRef| {
            let item = if let Schema::List(item) = schema { &**item } else { &Schema::Any };
            Self::new(&part_of(field, part), items, item)
                .map(|items| Values::List(ranges, Box::new(items)))
        };
        let values = match array.data_type() {
            Null => Values::Null,
            Boolean => Values::Bool(array.as_boolean().values().clone()),
            Int8 => Values::Int(widened::<i8, _>(array)),
            Int16 => Values::Int(widened::<i16, _>(array)),
            Int32 => Values::Int(widened::<i32, _>(array)),
            UInt8 => Values::Int(widened::<u8, _>(array)),
            UInt16 => Values::Int(widened::<u16, _>(array)),
            UInt32 => Values::Int(widened::<u32, _>(array)),
            Int64 | Duration(_) => Values::Int(numbers(array)),
            UInt64 => Values::Unsigned(numbers(array)),
            Float16 => Values::Float(widened::<Half, _>(array)),
            Float32 => Values::Float(widened::<f32, _>(array)),
            Float64 => Values::Float(numbers(array)),
            Decimal32(_, scale) => Values::Decimal(widened::<i32, _>(array), *scale),
            Decimal64(_, scale) => Values::Decimal(widened::<i64, _>(array), *scale),
            Decimal128(_, scale) => Values::Decimal(widened::<i128, _>(array), *scale),
            Decimal256(_, scale) => Values::Decimal(numbers(array), *scale),
            Timestamp(unit, _) if field.metadata().contains_key(JULIAN) => {
                let cell = |nanos| {
                    if nanos < FIRST_SURE_INSTANT { Cell::Julian } else { Cell::Instant(nanos) }
                };
                Values::Time(numbers(array), nanos_in(unit), cell)
            }
            Date32 if field.metadata().contains_key(JULIAN) => {
                let cell =
                    |nanos| if nanos < FIRST_SURE_DATE { Cell::Julian } else { Cell::Date(nanos) };
                Values::Time(widened::<i32, _>(array), NANOS_A_DAY, cell)
            }
            Timestamp(unit, _) => Values::Time(numbers(array), nanos_in(unit), Cell::Instant),
            Date32 => Values::Time(widened::<i32, _>(array), NANOS_A_DAY, Cell::Date),
            Date64 => Values::Time(numbers(array), nanos_in(&TimeUnit::Millisecond), Cell::Date),
            Time32(unit) => Values::Time(widened::<i32, _>(array), nanos_in(unit), Cell::Clock),
            Time64(unit) => Values::Time(numbers(array), nanos_in(unit), Cell::Clock),
            Utf8 if is_json(field) => Values::Json(array.as_string().clone()),
            Utf8 => Values::Text(array.as_string().clone()),
            LargeUtf8 => Values::LargeText(array.as_string().clone()),
            Utf8View => Values::ViewText(array.as_string_view().clone()),
            Binary => Values::Bytes(array.as_binary().clone()),
            LargeBinary => Values::LargeBytes(array.as_binary().clone()),
            BinaryView => Values::ViewBytes(array.as_binary_view().clone()),
            FixedSizeBinary(16) if field.extension_type_name() == Some(extension::Uuid::NAME) => {
                Values::Uuid(array.as_fixed_size_binary().clone())
            }
            FixedSizeBinary(_) => Values::FixedBytes(array.as_fixed_size_binary().clone()),
            List(item) => {
                let lists = array.as_list::<i32>();
                list(between(lists.value_offsets()), item, lists.values())?
            }
            LargeList(item) => {
                let lists = array.as_list::<i64>();
                list(between(lists.value_offsets()), item, lists.values())?
            }
            ListView(item) => {
                let lists = array.as_list_view::<i32>();
                list(spans(lists.value_offsets(), lists.value_sizes()), item, lists.values())?
            }
            LargeListView(item) => {
                let lists = array.as_list_view::<i64>();
                list(spans(lists.value_offsets(), lists.value_sizes()), item, lists.values())?
            }
            FixedSizeList(item, size) => {
                let size = *size as usize;
                let ranges = (0..array.len()).map(|at| at * size..(at + 1) * size).collect();
                list(ranges, item, array.as_fixed_size_list().values())?
            }
            Map(..) => {
                let (maps, [key, value]) = (array.as_map(), entry_of(schema));
                let fields = maps.entries().fields();
                let keys = Self::new(&fields[0], maps.keys(), key)?;
                let values = Self::new(&part_of(field, &fields[1]), maps.values(), value)?;
                Values::Map(between(maps.value_offsets()), Box::new([keys, values]))
            }
            Struct(fields) => {
                let parts = read_as(fields, schema)?.into_iter();
                let parts = parts.zip(fields.iter().zip(array.as_struct().columns()));
                let parts = parts.map(|(field, (stored, array))| Named::new(field, stored, array));
                Values::Struct(parts.collect::<Result<_, _>>()?)
            }
            Dictionary(..) => match array.as_any_dictionary() {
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

    #[inline]
    pub fn cell(&self, row: usize) -> Cell<'_> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Cell::Null;
        }
        match &self.values {
            Values::Null => Cell::Null,
            Values::Unread => Cell::Blank,
            Values::Folder(text) => Cell::Folder(text.as_deref()),
            Values::Bool(values) => Cell::Bool(values.value(row)),
            Values::Int(values) => Cell::Int(values[row].into()),
            Values::Unsigned(values) => Cell::Int(values[row].into()),
            Values::Float(values) => Cell::Float(values[row]),
            Values::Decimal(values, scale) => Cell::Decimal(&values[row], *scale),
            Values::Time(counts, unit, cell) => cell(i128::from(counts[row]) * unit),
            Values::Text(array) => Cell::Text(array.value(row)),
            Values::Json(array) => Cell::Json(array.value(row)),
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
    /// Its plain form, if it has one.
    pub fn plain(&self) -> Option<Plain> {
        if self.column.nulls.as_ref().is_some_and(|nulls| nulls.null_count() > 0) {
            return None;
        }
        match (&self.column.values, &self.field.schema) {
            (Values::Unread, _) => Some(Plain::Blank),
            (Values::Int(values), _) => Some(Plain::Ints(values.clone())),
            (Values::Text(values), Schema::String) => Some(Plain::Text(values.clone())),
            (Values::Time(counts, unit, cell), Schema::Timestamp) if unit % 1_000 == 0 => {
                // Only early times can be of another calendar.
                let earliest = cell(i128::from(*counts.iter().min()?) * unit);
                let factor = i64::try_from(unit / 1_000).ok()?;
                let micros = || counts.iter().map(|count| count.checked_mul(factor)).collect();
                let micros = if factor == 1 { Some(counts.clone()) } else { micros() };
                micros.filter(|_| matches!(earliest, Cell::Instant(_))).map(Plain::Micros)
            }
            _ => None,
        }
    }

    /// `array`, which is `stored` so, to be read as `field`.
    pub fn new(field: Field, stored: &ArrowField, array: &ArrayRef) -> Result<Self, Flaw> {
        let column = Column::new(stored, array, &field.schema);
        Ok(Self { column: column.map_err(|flaw| flaw.within(&field.name))?, field })
    }
}
