//! A leaf's rows as edits, and their cells as the user's type.
//!
//! A cell's form says how its text is read, so that a worker in any process can read it without the catalog.

use penstock_core::connector::edit::{Action, Cell, CellDecoder, Edit, Encoded};
use penstock_core::record::{Field, Record, Schema};
use tokio_postgres::types::Oid;

use super::pgoutput::RowChange;
use super::queue::Part;
use super::table::{Column, Table};
use super::tuple::Tuple;
use crate::connectors::postgres::source::decode::{self, Layout, decode};
use crate::connectors::postgres::types::Kind;

/// An array's form is its item's and this. Checkpoints hold these numbers.
const ARRAY: u8 = 8;

fn form_of(kind: &Kind) -> u8 {
    match kind {
        Kind::Bool => 0,
        Kind::Integer => 1,
        Kind::Float => 2,
        Kind::Timestamp | Kind::LocalTimestamp | Kind::Date => 3,
        Kind::Json => 4,
        Kind::Bytes => 5,
        Kind::TextOf(_) => 6,
        Kind::Text | Kind::Numeric(_) | Kind::Uuid | Kind::Enum(_) | Kind::Other => 7,
        // Only an array of one dimension can be read, whatever the type says.
        Kind::Array(item) => ARRAY + form_of(item) % ARRAY,
    }
}

fn kind_of(form: u8, schema: &Schema) -> Kind {
    match (form, schema.present()) {
        (0, _) => Kind::Bool,
        (1, _) => Kind::Integer,
        (2, _) => Kind::Float,
        (3, _) => Kind::Timestamp,
        (4, _) => Kind::Json,
        (5, _) => Kind::Bytes,
        (6, schema) => Kind::TextOf(schema.clone()),
        (7, _) => Kind::Text,
        (_, Schema::List(item)) => Kind::Array(Box::new(kind_of(form - ARRAY, item))),
        (_, schema) => Kind::Array(Box::new(kind_of(form - ARRAY, schema))),
    }
}

/// Where a column is in the tuples that come, and what is made of it.
struct Place {
    at: usize,
    form: u8,
    is_padded: bool,
}

/// Makes edits of a table's tuples. A key starts with its leaf, so that a leaf can be cleared alone.
pub(super) struct Editor {
    fields: Vec<Place>,
    key: Vec<Place>,
    /// Room to put a key or a row together.
    bytes: Vec<u8>,
}

pub(super) fn clear(leaf: Oid) -> Edit {
    Edit::new(leaf.to_be_bytes()[..].into(), Action::Clear)
}

/// Appends cells, and says whether any is unchanged.
fn write(places: &[Place], tuple: &Tuple, out: &mut Vec<u8>) -> bool {
    let mut has_unchanged = false;
    for place in places {
        let mut cell = tuple.cell(place.at, place.form);
        if let Cell::Value(_, text) = &mut cell {
            while let Some(rest) = text.strip_suffix(b" ").filter(|_| place.is_padded) {
                *text = rest;
            }
        }
        has_unchanged |= cell == Cell::Unchanged;
        cell.write(out);
    }
    has_unchanged
}

impl Editor {
    /// `find` gives a column's place in a tuple. There is no editor if it lacks one.
    pub fn new(table: &Table, find: impl Fn(&Column) -> Option<usize>) -> Option<Self> {
        let place = |column: &Column| {
            Some(Place {
                at: find(column)?,
                form: form_of(&column.kind),
                is_padded: column.is_padded,
            })
        };
        let places = |columns: &[Column]| columns.iter().map(place).collect::<Option<_>>();
        Some(Self { fields: places(&table.fields)?, key: places(&table.key)?, bytes: Vec::new() })
    }

    fn key(&mut self, leaf: Oid, tuple: &Tuple) -> Encoded {
        self.bytes.clear();
        self.bytes.extend_from_slice(&leaf.to_be_bytes());
        write(if self.key.is_empty() { &self.fields } else { &self.key }, tuple, &mut self.bytes);
        self.bytes[..].into()
    }

    /// The edit that makes `tuple` a row.
    pub fn insertion(&mut self, leaf: Oid, tuple: &Tuple) -> Edit {
        let key = self.key(leaf, tuple);
        self.bytes.clear();
        let has_unchanged = write(&self.fields, tuple, &mut self.bytes);
        let action = match self.bytes[..].into() {
            cells if self.key.is_empty() => Action::Add(cells),
            cells if has_unchanged => Action::Patch(cells),
            cells => Action::Put(cells),
        };
        Edit::new(key, action)
    }

    fn deletion(&mut self, leaf: Oid, tuple: &Tuple) -> Edit {
        let action = if self.key.is_empty() { Action::Remove } else { Action::Delete };
        Edit::new(self.key(leaf, tuple), action)
    }

    pub fn change(
        &mut self,
        leaf: Oid,
        change: RowChange,
        [old, new]: [&Tuple; 2],
        out: &mut Part,
    ) {
        match change {
            RowChange::Insert | RowChange::Update { has_old: false } => {
                out.push(self.insertion(leaf, new))
            }
            RowChange::Delete => out.push(self.deletion(leaf, old)),
            RowChange::Update { has_old: true } => {
                let (deletion, insertion) = (self.deletion(leaf, old), self.insertion(leaf, new));
                match insertion.action {
                    Action::Put(_) | Action::Patch(_) if deletion.key == insertion.key => {}
                    Action::Patch(_) => out.moves.push((out.edits.len(), deletion.key)),
                    _ => out.push(deletion),
                }
                out.push(insertion);
            }
        }
    }
}

pub(super) struct RowDecoder {
    /// The table, for messages.
    label: String,
    /// Each field's name, and how it reads each form.
    fields: Vec<(String, Vec<Kind>)>,
}

impl RowDecoder {
    pub fn new(label: String, fields: &[Field]) -> Self {
        let kinds =
            |field: &Field| (0..2 * ARRAY).map(|form| kind_of(form, &field.schema)).collect();
        Self {
            label,
            fields: fields.iter().map(|field| (field.name.clone(), kinds(field))).collect(),
        }
    }
}

impl<T: Record> CellDecoder<T> for RowDecoder {
    fn decode(&mut self, cells: &[u8]) -> Result<T, String> {
        let mut all = Vec::with_capacity(self.fields.len());
        for ((name, kinds), cell) in self.fields.iter().zip(Cell::all(cells)) {
            let (form, text) = match cell {
                // The server checks that what it sends is UTF-8.
                Cell::Value(form, text) => {
                    (form, Some(str::from_utf8(text).map_err(|it| it.to_string())?))
                }
                Cell::Null | Cell::Unchanged => (0, None),
            };
            all.push(decode::Cell { name, kind: &kinds[usize::from(form)], text });
        }
        decode(Layout::Named, &all).map_err(|why| format!("in {}, {why}", self.label))
    }

    fn show(&self, cells: &[u8]) -> String {
        let text = |cell| match cell {
            Cell::Value(_, text) => String::from_utf8_lossy(text),
            Cell::Null | Cell::Unchanged => "NULL".into(),
        };
        Vec::from_iter(Cell::all(cells).map(text)).join(", ")
    }
}
