//! A row as a text for each column, for CSV files, the console and partition folders.
//! A nested value is written as JSON.

use std::fmt::{self, Write};

use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::Schema;
use serde::Serialize;
use serde::ser::{self, Error as _, Impossible};

use super::json;
use super::serializers::{Failure, columns, no_columns, refuse};

struct Cell {
    name: String,
    text: String,
    kind: Kind,
    /// It is written as JSON even if it is a string.
    is_json: bool,
    /// It is left missing, to save the work.
    is_skipped: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Missing,
    Text,
    /// A number, a truth value or JSON.
    Other,
}

/// The cells of one row after another, in the same memory.
pub(crate) struct Cells {
    cells: Vec<Cell>,
    /// The row is one value, whatever serde writes for it.
    single: bool,
    /// The columns are those of the first row, which is still to come.
    open: bool,
    /// The only columns to fill, unless all are.
    only: Option<Vec<String>>,
    /// The place of the cell that the next value goes to.
    next: usize,
}

impl Cells {
    pub fn new(schema: &Schema) -> Self {
        Self::only(schema, None)
    }

    /// Cells of which only those of these `columns` are filled.
    pub fn only(schema: &Schema, columns: Option<Vec<String>>) -> Self {
        let open = *schema == Schema::Any;
        let single = !matches!(schema, Schema::Struct(_) | Schema::Tuple(_) | Schema::Any);
        let mut cells = Self { cells: Vec::new(), single, open, only: columns, next: 0 };
        for column in schema.columns().into_iter().filter(|_| !open) {
            cells.add_column(column.name, *column.schema.present() == Schema::Json);
        }
        cells
    }

    fn add_column(&mut self, name: String, is_json: bool) {
        let is_skipped = self.only.as_ref().is_some_and(|only| !only.contains(&name));
        self.cells.push(Cell {
            name,
            text: String::new(),
            kind: Kind::Missing,
            is_json,
            is_skipped,
        });
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|cell| &*cell.name)
    }

    /// The cells of the last row, with `None` for a missing value.
    pub fn texts(&self) -> impl Iterator<Item = Option<&str>> {
        self.values().map(|value| value.map(|(text, _)| text))
    }

    /// The same, each with whether it is text, and not a number or a nested value.
    pub fn values(&self) -> impl Iterator<Item = Option<(&str, bool)>> {
        let cells = self.cells.iter();
        cells.map(|cell| {
            (cell.kind != Kind::Missing).then_some((&*cell.text, cell.kind == Kind::Text))
        })
    }

    /// Takes the next row. An error is the fault of that row alone.
    pub fn fill(&mut self, row: &impl Serialize) -> Result<()> {
        self.cells.iter_mut().for_each(|cell| cell.kind = Kind::Missing);
        self.next = 0;
        let filled = if self.single { self.put(row) } else { row.serialize(&mut *self) };
        // Half of an untyped row must not decide what the columns are.
        if self.open && filled.is_err() {
            self.cells.clear();
        } else {
            self.open = false;
        }
        filled.map_err(|error| {
            Error::new(ErrorKind::Data, format!("a row cannot be written as columns: {error}"))
        })
    }

    /// Makes the column `name` the next to be filled. Fields mostly come in order, so it is that already.
    fn seek(&mut self, name: &str) -> Result<(), Failure> {
        if self.cells.get(self.next).is_none_or(|cell| cell.name != name) {
            self.next =
                self.cells.iter().position(|cell| cell.name == name).unwrap_or(self.cells.len());
        }
        if self.next == self.cells.len() {
            if !self.open {
                return Err(Failure::custom(format_args!(
                    "`{name}` is not one of the table's columns: rows whose fields vary need JSON"
                )));
            }
            self.add_column(name.to_owned(), false);
        }
        Ok(())
    }

    fn put<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Failure> {
        let cell = self
            .cells
            .get_mut(self.next)
            .ok_or_else(|| Failure::custom("it has too many fields"))?;
        self.next += 1;
        if cell.is_skipped {
            return Ok(());
        }
        cell.text.clear();
        cell.kind = match value.serialize(Scalar(&mut cell.text)) {
            Ok(kind) if !(cell.is_json && kind == Kind::Text) => kind,
            _ => {
                cell.text = json::to_string(value)?;
                Kind::Other
            }
        };
        Ok(())
    }

    fn seek_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Failure> {
        let mut name = String::new();
        key.serialize(Scalar(&mut name)).map_err(|_| no_columns())?;
        self.seek(&name)
    }
}

columns!(Cells);

/// Writes a plain value and says of what kind it is. It fails on a nested value.
struct Scalar<'a>(&'a mut String);

macro_rules! scalars {
    ($($method:ident($type:ty) $format:literal;)*) => {$(
        fn $method(self, value: $type) -> Result<Kind, fmt::Error> {
            write!(self.0, $format, value).map(|()| Kind::Other)
        }
    )*};
    ($($method:ident($type:ty);)*) => {$(
        fn $method(self, value: $type) -> Result<Kind, fmt::Error> {
            self.serialize_str(itoa::Buffer::new().format(value)).map(|_| Kind::Other)
        }
    )*};
}

macro_rules! floats {
    ($($method:ident($type:ty);)*) => {$(
        fn $method(self, value: $type) -> Result<Kind, fmt::Error> {
            match json::not_finite(value.into()) {
                Some(word) => self.0.write_str(word),
                None => write!(self.0, "{value:?}"),
            }
            .map(|()| Kind::Other)
        }
    )*};
}

impl ser::Serializer for Scalar<'_> {
    type Ok = Kind;
    type Error = fmt::Error;
    type SerializeSeq = Impossible<Kind, fmt::Error>;
    type SerializeTuple = Self::SerializeSeq;
    type SerializeTupleStruct = Self::SerializeSeq;
    type SerializeTupleVariant = Self::SerializeSeq;
    type SerializeMap = Self::SerializeSeq;
    type SerializeStruct = Self::SerializeSeq;
    type SerializeStructVariant = Self::SerializeSeq;

    scalars! {
        serialize_i8(i8); serialize_i16(i16); serialize_i32(i32); serialize_i64(i64); serialize_i128(i128);
        serialize_u8(u8); serialize_u16(u16); serialize_u32(u32); serialize_u64(u64); serialize_u128(u128);
    }

    scalars! {
        serialize_bool(bool) "{}";
    }

    floats! {
        serialize_f32(f32); serialize_f64(f64);
    }

    refuse! {
        fmt::Error;
        serialize_bytes(&[u8]) -> Kind;
        serialize_newtype_variant<T>(&'static str, u32, &'static str, &T) -> Kind;
        serialize_seq(Option<usize>) -> Self::SerializeSeq;
        serialize_tuple(usize) -> Self::SerializeSeq;
        serialize_map(Option<usize>) -> Self::SerializeSeq;
        serialize_struct(&'static str, usize) -> Self::SerializeSeq;
        serialize_tuple_struct(&'static str, usize) -> Self::SerializeSeq;
        serialize_tuple_variant(&'static str, u32, &'static str, usize) -> Self::SerializeSeq;
        serialize_struct_variant(&'static str, u32, &'static str, usize) -> Self::SerializeSeq;
    }

    fn serialize_char(self, letter: char) -> Result<Kind, fmt::Error> {
        self.collect_str(&letter)
    }

    fn serialize_str(self, text: &str) -> Result<Kind, fmt::Error> {
        self.0.push_str(text);
        Ok(Kind::Text)
    }

    fn collect_str<T: fmt::Display + ?Sized>(self, value: &T) -> Result<Kind, fmt::Error> {
        write!(self.0, "{value}").map(|()| Kind::Text)
    }

    fn serialize_none(self) -> Result<Kind, fmt::Error> {
        Ok(Kind::Missing)
    }

    fn serialize_unit(self) -> Result<Kind, fmt::Error> {
        Ok(Kind::Missing)
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result<Kind, fmt::Error> {
        Ok(Kind::Missing)
    }

    fn serialize_unit_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
    ) -> Result<Kind, fmt::Error> {
        self.serialize_str(variant)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Kind, fmt::Error> {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> Result<Kind, fmt::Error> {
        value.serialize(self)
    }
}
