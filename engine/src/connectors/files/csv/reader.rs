//! Reads the rows of a CSV file, or of a range of one.

use penstock_core::connector::{Read, Reader, RowBuffer};
use penstock_core::error::Result;
use penstock_core::record::{Field, Schema};
use serde::de::DeserializeOwned;

use super::super::input::{Buffer, Piece};
use super::super::spelling::Spelling;
use super::super::{Files, ROWS_A_CALL};
use super::layout::Layout;
use super::record::{Spans, is_blank, lines_in, record_end};
use super::row::Cells;
use crate::terminal::warn_of_loss;

pub(in super::super) struct CsvReader {
    piece: Piece,
    buffer: Buffer,
    line: u64,
    decoder: Decoder,
}

struct Decoder {
    layout: Layout,
    schema: Schema,
    spelling: Spelling,
    spans: Spans,
    wanted: Vec<usize>,
    /// `wanted` has been cut down to the columns that the row type does not ignore.
    narrowed: bool,
}

impl CsvReader {
    pub fn open(files: &Files, piece: Piece, schema: Schema) -> Result<Self> {
        let layout = Layout::detect(files, &piece, &schema)?;
        let start = piece.range.map(|(start, _)| start.max(layout.start));
        let mut buffer = Buffer::of(&piece, start.unwrap_or(0))?;
        while let left @ 1.. = layout.start.saturating_sub(buffer.offset()) {
            let skipped = buffer.take(|text, _| Some((text.len().min(left as usize), ())));
            if skipped.map_err(|error| piece.failed(error))?.is_none() {
                break;
            }
        }
        let (columns, spelling) = (&layout.columns, files.spelling.clone());
        let wanted = (0..columns.len()).filter(|at| !columns[*at].name.is_empty()).collect();
        if piece.range.is_none_or(|(start, _)| start == 0) && !layout.header.is_empty() {
            report_absent(&piece, &schema, columns);
        }
        let (mut line, spans) = (layout.line, Spans::default());
        while let offset = buffer.offset()
            && offset < piece.skip
        {
            let record = buffer.take(|text, ended| record_end(text, layout.delimiter, ended));
            let Some((record, extent)) = record.map_err(|error| piece.failed(error))? else {
                break;
            };
            piece.check_skipped(offset + extent.len as u64, line)?;
            line += lines_in(record, extent);
        }
        let decoder = Decoder { layout, schema, spelling, spans, wanted, narrowed: false };
        Ok(Self { piece, buffer, line, decoder })
    }
}

/// A misspelled column would otherwise read as missing values without a word.
fn report_absent(piece: &Piece, schema: &Schema, columns: &[Field]) {
    let Schema::Struct(fields) = schema else { return };
    let absent = fields.iter().filter(|field| !columns.contains(field));
    let absent: Vec<_> = absent.map(|field| &*field.name).collect();
    if !absent.is_empty() && columns.iter().any(|column| !fields.contains(column)) {
        let (path, absent) = (piece.path.display(), absent.join("`, `"));
        warn_of_loss(
            "a missing column",
            format_args!(
                "{path} has no column named `{absent}`, and has columns that no field names"
            ),
        );
    }
}

impl Decoder {
    /// The row in a record, or `None` if it is blank or repeats the header, as in files joined by `cat`.
    #[inline]
    fn row<T: DeserializeOwned>(&mut self, text: &[u8], quotes: bool) -> Result<Option<T>, String> {
        let Self { layout: Layout { delimiter, columns, header, .. }, spans, spelling, .. } = self;
        if is_blank(text, *delimiter) || text == *header && columns.len() > 1 {
            return Ok(None);
        }
        spans.split(text, *delimiter, quotes)?;
        let mut known = None;
        let row = if spans.len() == columns.len() {
            let cell = |at| spans.cell(text, at);
            let cells = Cells { columns, wanted: &self.wanted, spelling, cell };
            cells.read(&self.schema, &mut known).map_err(|error| error.to_string())
        } else {
            Err(miscounted(spans.len(), columns, *delimiter))
        };
        match row {
            Ok(row) => {
                // Had the type refused unknown columns, this row would have failed.
                if let Some(known) = known.filter(|_| !self.narrowed) {
                    self.narrowed = true;
                    if matches!(self.schema, Schema::Struct(_)) {
                        self.wanted.retain(|at| known.contains(&&*columns[*at].name));
                    }
                }
                Ok(Some(row))
            }
            Err(_) if spans.cells(text).all(<[u8]>::is_empty) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

#[cold]
fn miscounted(cells: usize, columns: &[Field], delimiter: u8) -> String {
    let advice = match columns.get(cells) {
        Some(column) => format!("the first missing is `{}`", column.name),
        None => format!("a cell that holds {:?} must be in quotes", delimiter as char),
    };
    format!("{cells} cells, where there are {} columns; {advice}", columns.len())
}

impl<T: DeserializeOwned> Reader<T> for CsvReader {
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read> {
        let delimiter = self.decoder.layout.delimiter;
        let end = self.piece.range.map_or(u64::MAX, |(_, end)| end);
        for _ in 0..ROWS_A_CALL {
            let offset = self.buffer.offset();
            if offset >= end {
                return Ok(Read::Done);
            }
            if out.is_full() {
                break;
            }
            let record = self.buffer.take(|text, ended| record_end(text, delimiter, ended));
            let Some((record, extent)) = record.map_err(|error| self.piece.failed(error))? else {
                return Ok(Read::Done);
            };
            let (position, text) = (self.piece.position(offset, self.line), &record[..extent.len]);
            self.line += lines_in(record, extent);
            match self.decoder.row(text, extent.has_quotes) {
                Ok(Some(row)) => out.push(position, record.len(), row),
                Ok(None) => {}
                Err(error) => out.reject(position, text.trim_ascii_end(), error),
            }
        }
        Ok(Read::More)
    }
}
