//! Plain text, in which a line is a row of one column.

use penstock_core::connector::{Read, Reader, RowBuffer};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::{Field, Schema};
use serde::de::DeserializeOwned;

use super::ROWS_A_CALL;
use super::csv::from_line;
use super::input::{Lines, Piece};
use super::spelling::Spelling;
use crate::format::cells::Cells;

/// Refuses rows that have other than one column, apart from those that name folders.
pub(super) fn check_columns(schema: &Schema, partition_by: &[String]) -> Result<()> {
    let mut names: Vec<_> = schema.columns().into_iter().map(|column| column.name).collect();
    names.retain(|name| !partition_by.contains(name));
    if names.len() == 1 {
        return Ok(());
    }
    let message = format!(
        "a line of text is one column, such as a `String`, but these rows have {}: {}",
        names.len(),
        names.join(", ")
    );
    Err(Error::new(ErrorKind::Query, message))
}

pub(super) struct TextReader {
    lines: Lines,
    schema: Schema,
    columns: Vec<Field>,
    spelling: Spelling,
}

impl TextReader {
    pub fn open(piece: Piece, schema: Schema) -> Result<Self> {
        let (columns, spelling) = (schema.columns(), Spelling::default());
        Ok(Self { lines: Lines::open(piece)?, schema, columns, spelling })
    }
}

impl<T: DeserializeOwned> Reader<T> for TextReader {
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read> {
        for _ in 0..ROWS_A_CALL {
            if out.is_full() {
                break;
            }
            let Some((position, line)) = self.lines.next()? else { return Ok(Read::Done) };
            match from_line(line, &self.schema, &self.columns, &self.spelling) {
                Ok(row) => out.push(position, line.len() + 1, row),
                Err(error) => out.reject(position, line, error),
            }
        }
        Ok(Read::More)
    }
}

/// The one cell that does not name a folder, if it can be a line.
pub(super) fn line_of<'a>(cells: &'a Cells, partition_by: &[String]) -> Result<&'a [u8]> {
    let mut lines = (cells.names().zip(cells.texts()))
        .filter(|(name, _)| !partition_by.iter().any(|column| column == name));
    let problem = match (lines.next(), lines.next()) {
        (Some((_, text)), None) => match text.unwrap_or_default().as_bytes() {
            text if memchr::memchr2(b'\n', b'\r', text).is_some() => {
                format!("the row {} has a line break", super::input::shown(text))
            }
            text => return Ok(text),
        },
        _ => "a row has other than one column".to_owned(),
    };
    let message = format!("{problem}, and so cannot be a line of text: write CSV or JSON");
    Err(Error::new(ErrorKind::Data, message))
}
