//! Chooses the columns that a row type needs, and makes rows of a batch of them.

use std::collections::HashMap;
use std::marker::PhantomData;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::Fields;
use penstock_core::connector::RowBuffer;
use penstock_core::error::Result;
use penstock_core::record::{Field, Record, Schema};
use serde::de::DeserializeOwned;

use super::column::{Cell, Named, Values, find};
use super::de::Value;
use super::in_order::InOrder;
use super::probe::Probe;
use crate::format::flaw::Flaw;
use crate::format::names::Columns;

/// What a row type, in one query, wants of any table.
#[derive(Clone)]
pub(crate) struct Decoder {
    schema: Schema,
    /// The names that serde takes, if it says.
    names: Option<&'static [&'static str]>,
    /// The columns that need not be read.
    unused: Vec<String>,
}

/// Where the values of a field come from.
enum Origin {
    /// Its place among the chosen columns.
    Column(usize),
    Unread,
    Folder(Option<String>),
}

/// What a row type wants of one table.
pub(crate) struct Selection {
    schema: Schema,
    /// The places in the table of the columns to read, in order.
    pub columns: Vec<usize>,
    /// The fields that the table lacks, if it also has columns that no field names.
    pub suspects: Vec<String>,
    parts: Vec<(Field, Origin)>,
    /// The place in `parts` of each of serde's fields, if those are all that it has.
    order: Option<Vec<usize>>,
}

impl Decoder {
    /// `is_used` takes the name of a Rust field.
    pub fn new<T: Record>(schema: Schema, is_used: impl Fn(&str) -> bool) -> Self {
        let (columns, is_struct) = (schema.columns(), matches!(schema, Schema::Struct(_)));
        let unused = T::plain_fields().iter().filter(|(field, _)| !is_used(field));
        let unused = unused.filter_map(|(_, name)| columns.iter().find(|each| each.name == *name));
        let unused =
            unused.filter(|column| Probe::of::<T>(std::slice::from_ref(column)).takes_blanks);
        let unused = unused.map(|column| column.name.clone()).collect();
        // A row that is given its schema at run time wants that and no more.
        let names = match T::schema() {
            Schema::Any if schema == Schema::Any => None,
            own if own == schema && is_struct => Probe::of::<T>(&[]).names,
            _ => Some(&[][..]),
        };
        Self { schema, names, unused }
    }

    /// `folders` has the values that the table's path gives, for fields that it has no column for.
    pub fn select(
        &self,
        table: &Fields,
        folders: &[(String, Option<String>)],
    ) -> Result<Selection> {
        let names: Vec<_> = table.iter().map(|field| field.name().as_str()).collect();
        let in_path: Vec<_> = folders.iter().map(|(name, _)| name.as_str()).collect();
        let own = if self.schema == Schema::Any { Vec::new() } else { self.schema.columns() };
        let (mut read_as, mut parts) = (vec![None; names.len()], Vec::new());
        let (mut absent, mut is_named) = (Vec::new(), vec![false; names.len()]);
        let (stored, in_path) = (Columns::new(&names, &own), Columns::new(&in_path, &own));
        for field in &own {
            let only = (is_single(&self.schema) && names.len() == 1).then_some(0);
            if let Some(at) = find(&stored, &field.name)?.or(only) {
                if std::mem::replace(&mut is_named[at], true) {
                    let flaw = Flaw::new("it could be either of two fields");
                    return Err(flaw.within(names[at]).into());
                } else if self.unused.contains(&field.name) {
                    parts.push((field.clone(), Origin::Unread));
                } else {
                    read_as[at] = Some(field.clone());
                }
            } else if let Some(at) = find(&in_path, &field.name)? {
                parts.push((field.clone(), Origin::Folder(folders[at].1.clone())));
            } else {
                absent.push(field.name.clone());
            }
        }
        // Serde may take a column that no field is named after: by an alias, or under `flatten`.
        let (mut columns, mut has_strays) = (Vec::new(), false);
        for (at, read_as) in read_as.into_iter().enumerate() {
            let is_taken = self.names.is_none_or(|taken| taken.contains(&names[at]));
            has_strays |= !is_named[at] && !is_taken;
            let by_serde =
                || (!is_named[at] && is_taken).then(|| Field::new(names[at], Schema::Any));
            if let Some(field) = read_as.or_else(by_serde) {
                parts.push((field, Origin::Column(columns.len())));
                columns.push(at);
            }
        }
        if self.schema == Schema::Any {
            let more = folders.iter().filter(|(name, _)| !names.contains(&name.as_str())).cloned();
            parts.extend(
                more.map(|(name, text)| (Field::new(name, Schema::Any), Origin::Folder(text))),
            );
        }
        let suspects = if has_strays { absent } else { Vec::new() };
        let order = self.order_of(&parts);
        Ok(Selection { schema: self.schema.clone(), columns, suspects, parts, order })
    }

    fn order_of(&self, parts: &[(Field, Origin)]) -> Option<Vec<usize>> {
        let (Schema::Struct(own), Some(names)) = (&self.schema, self.names) else { return None };
        // Serde lists aliases among the fields, and a name's place then says nothing.
        if parts.len() != own.len() || !own.iter().map(|field| &field.name).eq(names) {
            return None;
        }
        let places: HashMap<_, _> = parts.iter().map(|(field, _)| &field.name).zip(0..).collect();
        own.iter().map(|field| places.get(&field.name).copied()).collect()
    }

    /// Whether it takes a column of any name, as a `Row` or a flattened map does.
    #[cfg(feature = "delta")]
    pub fn takes_any_column(&self) -> bool {
        self.names.is_none()
    }

    /// The rows of a batch that has all its columns.
    pub fn rows(&self, batch: &RecordBatch) -> Result<Rows> {
        let selection = self.select(batch.schema_ref().fields(), &[])?;
        let places = selection.columns.iter();
        let fields = places.clone().map(|at| batch.schema_ref().fields()[*at].clone()).collect();
        let arrays: Vec<_> = places.map(|at| batch.column(*at).clone()).collect();
        selection.rows(&fields, &arrays, batch.num_rows())
    }
}

/// Whether a row is one value, and not a value for each column.
fn is_single(schema: &Schema) -> bool {
    !matches!(schema, Schema::Struct(_) | Schema::Tuple(_) | Schema::Any)
}

impl Selection {
    /// What the `nth` of the chosen columns is read as.
    #[cfg(feature = "delta")]
    pub fn read_as(&self, nth: usize) -> Option<&Schema> {
        let is_it = |origin: &Origin| matches!(origin, Origin::Column(at) if *at == nth);
        self.parts.iter().find(|(_, origin)| is_it(origin)).map(|(field, _)| &field.schema)
    }

    /// The rows of a batch that has the chosen columns alone.
    pub fn rows(&self, fields: &Fields, arrays: &[ArrayRef], len: usize) -> Result<Rows> {
        let part = |(field, origin): &(Field, Origin)| {
            let values = match origin {
                Origin::Column(at) => {
                    return Named::new(field.clone(), &fields[*at], &arrays[*at]);
                }
                Origin::Unread => Values::Unread,
                Origin::Folder(text) => Values::Folder(text.clone()),
            };
            Ok(Named { field: field.clone(), column: values.into() })
        };
        let parts: Vec<_> = self.parts.iter().map(part).collect::<Result<_, Flaw>>()?;
        let in_order = self.order.as_ref().map(|places| InOrder::new(&parts, places));
        let bytes = arrays.iter().map(|array| array.to_data().get_slice_memory_size().unwrap_or(0));
        let row_bytes = bytes.sum::<usize>() / len.max(1);
        Ok(Rows { schema: self.schema.clone(), parts, in_order, next: 0, len, row_bytes })
    }
}

/// The rows of one batch.
pub(crate) struct Rows {
    schema: Schema,
    parts: Vec<Named>,
    in_order: Option<InOrder>,
    /// The first row that has not been handed over.
    next: usize,
    len: usize,
    /// The mean size of a row.
    pub row_bytes: usize,
}

impl Rows {
    #[inline]
    pub fn get<T: DeserializeOwned>(&self, row: usize) -> Result<T, Flaw> {
        match &self.parts[..] {
            all if !is_single(&self.schema) => {
                T::deserialize(Value { cell: Cell::Struct(all, row), schema: &self.schema })
            }
            [one] => Value::of(one, row).give(PhantomData).map_err(|it| it.within(&one.field.name)),
            _ => Err(Flaw::new("there are several columns, and none of this name").within("value")),
        }
    }

    /// Hands over rows until `out` is full, and says whether any are left. `position` is that of the next.
    pub fn pour<T: DeserializeOwned>(
        &mut self,
        position: &mut u64,
        out: &mut RowBuffer<'_, T>,
    ) -> bool {
        while !out.is_full()
            && let Some(row) = self.next_row()
        {
            if let Some(value) = self.in_order.as_ref().and_then(|it| it.read(&self.parts, row)) {
                out.push(*position, self.row_bytes, value);
            } else if let Some(value) = self.get_or_reject(row, *position, out) {
                out.push(*position, self.row_bytes, value);
                self.in_order = None;
            }
            *position += 1;
        }
        self.next < self.len
    }

    /// The index of the first row that has not been handed over, which then counts as such.
    #[inline]
    pub fn next_row(&mut self) -> Option<usize> {
        (self.next < self.len).then(|| {
            self.next += 1;
            self.next - 1
        })
    }

    /// The row, unless it is a bad one, which is given to `out` as that at `position`.
    #[inline]
    pub fn get_or_reject<T: DeserializeOwned, U>(
        &self,
        row: usize,
        position: u64,
        out: &mut RowBuffer<'_, U>,
    ) -> Option<T> {
        let reject = |flaw| {
            out.reject(position, Cell::Struct(&self.parts, row).to_string().as_bytes(), flaw);
        };
        self.get(row).map_err(reject).ok()
    }
}
