//! Reads the rows of a CSV file, or of a range of one.

use std::ops::Range;

use penstock_core::connector::{Read, Reader, RowBuffer};
use penstock_core::error::Result;
use penstock_core::record::{Field, Schema};
use serde::de::DeserializeOwned;

use super::header::Header;
use super::options::CsvFiles;
use super::row::RowCells;
use super::tokenizer::{Tokenizer, is_blank};
use crate::format::buffer::{Buffer, ROWS_A_CALL};
use crate::format::input::InputFile;
use crate::format::messages::warn_of_absent_columns;
use crate::format::spelling::Spelling;

pub(super) struct CsvReader {
    buffer: Buffer,
    range: Option<Range<u64>>,
    /// The line of the next record, where there is no range.
    line: u64,
    decoder: RecordDecoder,
}

struct RecordDecoder {
    header: Header,
    schema: Schema,
    spelling: Spelling,
    tokenizer: Tokenizer,
    /// The places of the columns to offer to serde.
    wanted: Vec<usize>,
    /// `wanted` has been cut down to the columns that the row type does not ignore.
    narrowed: bool,
}

impl CsvReader {
    pub fn open(options: &CsvFiles, file: &dyn InputFile, schema: &Schema) -> Result<Self> {
        let (header, range) = (Header::detect(options, file, schema)?, file.range());
        let start = range.as_ref().map_or(0, |range| range.start.max(header.rows.offset));
        let mut buffer = Buffer::open(file, start)?;
        while let left @ 1.. = header.rows.offset.saturating_sub(buffer.offset())
            && buffer.take(|text, _| Some((text.len().min(left as usize), ())))?.is_some()
        {}
        let columns = &header.columns;
        let wanted = (0..columns.len()).filter(|at| !columns[*at].name.is_empty()).collect();
        if range.as_ref().is_none_or(|range| range.start == 0) && !header.text.is_empty() {
            report_absent(file, schema, columns);
        }
        let (mut line, mut tokenizer) = (header.rows.line, Tokenizer::new(header.delimiter));
        while let offset = buffer.offset()
            && offset < file.already_read()
            && let Some((_, extent)) = buffer.take(|text, ended| tokenizer.split(text, ended))?
        {
            file.check_skipped(offset + extent.len as u64, line)?;
            line += extent.lines;
        }
        let (schema, spelling) = (schema.clone(), options.spelling.clone());
        let decoder =
            RecordDecoder { header, schema, spelling, tokenizer, wanted, narrowed: false };
        Ok(Self { buffer, range, line, decoder })
    }
}

fn report_absent(file: &dyn InputFile, schema: &Schema, columns: &[Field]) {
    let Schema::Struct(fields) = schema else { return };
    let absent = fields.iter().filter(|field| !columns.contains(field));
    let absent: Vec<_> = absent.map(|field| field.name.clone()).collect();
    if !absent.is_empty() && columns.iter().any(|column| !fields.contains(column)) {
        warn_of_absent_columns(file.path(), &absent);
    }
}

impl RecordDecoder {
    /// The row in the record that was last split, or `None` if that is blank or repeats the header.
    #[inline]
    fn row<T: DeserializeOwned>(&mut self, text: &[u8]) -> Result<Option<T>, String> {
        let Self { header, tokenizer, spelling, .. } = self;
        let columns = &header.columns;
        if is_blank(text, header.delimiter) || header.is_repeated(text, tokenizer) {
            return Ok(None);
        }
        tokenizer.flaw.take().map_or(Ok(()), Err)?;
        let mut known = None;
        let row = if tokenizer.len() == columns.len() {
            let cell = |at| tokenizer.cell(text, at);
            let cells = RowCells { columns, wanted: &self.wanted, spelling, cell };
            cells.read(&self.schema, &mut known).map_err(|error| error.to_string())
        } else {
            Err(miscounted(tokenizer.len(), columns, header.delimiter))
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
            Err(_) if tokenizer.cells(text).all(<[u8]>::is_empty) => Ok(None),
            Err(_) if header.is_like(text, tokenizer) => Ok(None),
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
        let Self { buffer, range, line, decoder } = self;
        let end = range.as_ref().map_or(u64::MAX, |range| range.end);
        for _ in 0..ROWS_A_CALL {
            let offset = buffer.offset();
            if offset >= end {
                return Ok(Read::Done);
            }
            if out.is_full() {
                break;
            }
            let record = buffer.take(|text, ended| decoder.tokenizer.split(text, ended))?;
            let Some((record, extent)) = record else { return Ok(Read::Done) };
            let position = range.as_ref().map_or(*line, |range| offset - range.start);
            let text = &record[..extent.len];
            *line += extent.lines;
            match decoder.row(text) {
                Ok(Some(row)) => out.push(position, record.len(), row),
                Ok(None) => {}
                Err(error) => out.reject(position, text.trim_ascii_end(), error),
            }
        }
        Ok(Read::More)
    }
}
