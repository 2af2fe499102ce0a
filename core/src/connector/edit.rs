//! What a source says of a table that changes. It names a row by a key, and need not know what the row was.
//!
//! A row is a list of cells, one for each field, which stay as the source wrote them until the row is
//! emitted. So an edit can leave a cell out, and a row that its type cannot hold still replaces the one before it.

use serde::{Deserialize, Serialize};

pub use crate::codec::Encoded;
use crate::codec::{Cursor, decode, put_bytes};
use crate::error::Result;
use crate::record::Data;
use crate::time::Timestamp;

/// One change of a table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edit {
    /// The row that it is of.
    pub key: Encoded,
    /// What becomes of that row.
    pub action: Action,
    /// When that was committed, if the source knows.
    pub committed: Option<Timestamp>,
}

impl Edit {
    /// One whose time is not known.
    pub fn new(key: Encoded, action: Action) -> Self {
        Self { key, action, committed: None }
    }

    /// Adds a copy of a whole row to a table without a key, or removes one.
    pub fn of_row<T: Data>(row: &T, is_added: bool) -> Result<Self> {
        let row = Encoded::of(row)?;
        Ok(Self::new(row.clone(), if is_added { Action::Add(row) } else { Action::Remove }))
    }
}

/// What an [`Edit`] does. A table without a key uses a row's cells as one, and counts its copies.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    /// These cells are now the row.
    Put(Encoded),
    /// The same, but some are [`Cell::Unchanged`].
    Patch(Encoded),
    /// The row is gone, if there was one.
    Delete,
    /// There is one more copy of this row.
    Add(Encoded),
    /// There is one fewer. That may be said before the copy is added.
    Remove,
    /// There is one more copy of a row, in place of one of another key.
    Replace {
        /// The new row.
        row: Encoded,
        /// The old row's key.
        removed: Encoded,
    },
    /// Every row whose key starts with the edit's is gone.
    Clear,
}

/// The value of one field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    /// It has none.
    Null,
    /// It is what it was.
    Unchanged,
    /// Its bytes, after a number up to 253 by which the source knows how to read them.
    Value(u8, &'a [u8]),
}

impl<'a> Cell<'a> {
    /// Appends it to a row.
    #[inline]
    pub fn write(self, row: &mut Vec<u8>) {
        match self {
            Self::Null => row.push(0),
            Self::Unchanged => row.push(1),
            Self::Value(form, bytes) => {
                row.push(form + 2);
                put_bytes(row, bytes);
            }
        }
    }

    /// The cells of a row.
    #[inline]
    pub fn all(row: &'a [u8]) -> impl Iterator<Item = Self> {
        let mut row = Cursor::new(row);
        std::iter::from_fn(move || {
            Some(match row.byte().ok()? {
                0 => Self::Null,
                1 => Self::Unchanged,
                form => Self::Value(form - 2, row.bytes().ok()?),
            })
        })
    }
}

/// Makes rows of cells. Each worker has its own.
pub trait CellDecoder<T> {
    /// The row, or why it is a bad one.
    fn decode(&mut self, cells: &[u8]) -> Result<T, String>;

    /// The cells as text, for a bad row.
    fn show(&self, cells: &[u8]) -> String;
}

/// The decoder for the edits of [`Edit::of_row`].
pub(crate) struct WholeRows;

impl<T: Data> CellDecoder<T> for WholeRows {
    fn decode(&mut self, row: &[u8]) -> Result<T, String> {
        decode(row).map_err(|error| error.to_string())
    }

    fn show(&self, row: &[u8]) -> String {
        row.escape_ascii().to_string()
    }
}
