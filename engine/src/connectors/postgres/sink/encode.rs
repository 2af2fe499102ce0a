//! Turns rows into a text for each column.

use std::ops::Range;

use penstock_core::record::{Record, Schema};
use serde::Serialize;
use serde::ser::Error as _;

use super::literal;
use super::table::Column;
use crate::connectors::postgres::types::Kind;
use crate::format::serializers::{Failure, columns};

/// The rows of an epoch without their type, so that only the encoding is compiled for each one.
pub(super) trait Rows {
    fn count(&self) -> usize;

    /// Adds the row at `at` to `grid`, or says why it cannot be written.
    fn encode(&self, at: usize, grid: &mut Grid<'_>) -> Result<(), String>;

    fn json(&self, at: usize) -> String;

    /// Whether the row at `at` is to be deleted.
    fn is_deleted(&self, at: usize) -> bool;
}

/// An epoch's rows of one type.
pub(super) struct Typed<T> {
    rows: Vec<T>,
    /// By row, as far as any is.
    deleted: Vec<bool>,
    /// A row is one value, whatever serde writes for it.
    single: bool,
}

impl<T: Record> Typed<T> {
    pub fn new(rows: Vec<T>, deleted: Vec<bool>) -> Self {
        let single = !matches!(T::schema(), Schema::Struct(_) | Schema::Tuple(_) | Schema::Any);
        Self { rows, deleted, single }
    }
}

impl<T: Record> Rows for Typed<T> {
    fn count(&self) -> usize {
        self.rows.len()
    }

    fn encode(&self, at: usize, grid: &mut Grid<'_>) -> Result<(), String> {
        let (row, start) = (&self.rows[at], grid.cells.len());
        grid.cells.resize(start + grid.columns.len(), None);
        grid.next = 0;
        match if self.single { grid.put(row) } else { row.serialize(&mut *grid) } {
            Ok(()) => {
                grid.origins.push(at);
                Ok(())
            }
            Err(error) => {
                grid.cells.truncate(start);
                Err(error.to_string())
            }
        }
    }

    fn is_deleted(&self, at: usize) -> bool {
        self.deleted.get(at) == Some(&true)
    }

    fn json(&self, at: usize) -> String {
        let json = crate::format::json::to_string(&self.rows[at]);
        json.unwrap_or_else(|error| {
            serde_json::json!({ "not JSON": error.to_string() }).to_string()
        })
    }
}

/// Encoded rows. A column that a row leaves out is NULL.
pub(super) struct Grid<'a> {
    columns: &'a [Column],
    /// The text of all cells, one after another.
    text: String,
    /// Where each cell is in `text`, row by row. `None` is NULL.
    cells: Vec<Option<Range<usize>>>,
    /// The place of each row in its epoch.
    pub origins: Vec<usize>,
    /// Whether any row has had a field for each column.
    pub named: Vec<bool>,
    /// The only columns that need a value, unless all do.
    pub only: Option<&'a [String]>,
    /// The column that the next value goes to.
    next: usize,
}

impl<'a> Grid<'a> {
    pub fn new(columns: &'a [Column]) -> Self {
        let (text, cells, origins) = Default::default();
        Self {
            columns,
            text,
            cells,
            origins,
            named: vec![false; columns.len()],
            only: None,
            next: 0,
        }
    }

    pub fn clear(&mut self) {
        self.text.clear();
        self.cells.clear();
        self.origins.clear();
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    pub fn cell(&self, row: usize, column: usize) -> Option<&str> {
        self.cells[row * self.columns.len() + column].clone().map(|range| &self.text[range])
    }

    /// Makes the column of this name the next.
    fn seek(&mut self, name: &str) -> Result<(), Failure> {
        if self.columns.get(self.next).is_none_or(|column| column.name != name) {
            let found = self.columns.iter().position(|column| column.name == name);
            self.next = found.ok_or_else(|| {
                Failure::custom(format_args!("`{name}` is not one of the columns that are written"))
            })?;
        }
        Ok(())
    }

    /// Writes a value to the next column of the last row.
    fn put<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Failure> {
        let column = self.columns.get(self.next);
        let column = column.ok_or_else(|| Failure::custom("it has more fields than columns"))?;
        let start = self.text.len();
        let is_needed = self.only.is_none_or(|only| only.contains(&column.name));
        let present = is_needed
            && literal::write(value, &column.kind, &mut self.text).map_err(|error| {
                Failure::custom(format_args!("column `{}`: {error}", column.name))
            })?;
        let cell = self.cells.len() - self.columns.len() + self.next;
        self.cells[cell] = present.then_some(start..self.text.len());
        self.named[self.next] = true;
        self.next += 1;
        Ok(())
    }

    fn seek_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Failure> {
        let mut name = String::new();
        literal::write(key, &Kind::Text, &mut name)?;
        self.seek(&name)
    }
}

columns!(Grid<'_>);
