//! Reads the rows of a CSV file, or of a range of one.

use std::ops::{Range, RangeInclusive};

use penstock_core::connector::{Read, Reader, RowBuffer};
use penstock_core::error::Result;
use penstock_core::record::{Field, Schema};
use serde::de::DeserializeOwned;

use super::header::Header;
use super::options::CsvFiles;
use super::row::RowCells;
use super::tokenizer::{SEE_ESCAPE, Tokenizer, is_blank};
use crate::format::buffer::{Buffer, ROWS_A_CALL};
use crate::format::input::InputFile;
use crate::format::messages::{shown, warn_of_absent_columns};
use crate::format::spelling::Spelling;

pub(super) struct CsvReader {
    buffer: Buffer,
    range: Option<Range<u64>>,
    /// The line of the next record, where there is no range.
    line: u64,
    /// The file is of a kind that often has no quoting, and the user has not said whether it has.
    quotes_are_in_doubt: bool,
    decoder: RecordDecoder,
}

struct RecordDecoder {
    header: Header,
    /// The file's columns, and then those of its folders.
    columns: Vec<Field>,
    /// How many cells a row may have. Unnamed columns at the end need none, and one may be spare.
    widths: RangeInclusive<usize>,
    /// Every value may be missing, so a row of empty cells is a row.
    keeps_empty_rows: bool,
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
        if range.as_ref().is_none_or(|range| range.start == 0) && !header.text.is_empty() {
            report_absent(file, schema, &header);
        }
        let (mut line, mut tokenizer) = (header.rows.line, Tokenizer::new(header.dialect));
        while let offset = buffer.offset()
            && offset < file.already_read()
            && let Some((_, extent)) = buffer.take(|text, ended| tokenizer.split(text, ended))?
        {
            file.check_skipped(offset + extent.len as u64, line)?;
            line += extent.lines;
        }
        let quotes_are_in_doubt =
            options.quote.is_none() && b"\t|".contains(&header.dialect.delimiter);
        let in_folders = header.folders.iter().map(|folder| &folder.field);
        let columns: Vec<_> = header.columns.iter().chain(in_folders).cloned().collect();
        let mut fields = header.columns.iter().filter(|it| it.schema != Schema::Any).peekable();
        let decoder = RecordDecoder {
            keeps_empty_rows: fields.peek().is_some() && fields.all(|it| is_optional(&it.schema)),
            wanted: (0..columns.len()).filter(|at| !columns[*at].name.is_empty()).collect(),
            widths: widths(&header, file)?,
            schema: schema.clone(),
            spelling: options.spelling.clone(),
            narrowed: false,
            columns,
            header,
            tokenizer,
        };
        Ok(Self { buffer, range, line, quotes_are_in_doubt, decoder })
    }
}

fn is_optional(schema: &Schema) -> bool {
    matches!(schema, Schema::Optional(_))
}

/// A last, empty cell could also be a real one, pushed out by a delimiter that lacks its quotes. So
/// it is spare only if the last column takes no empty cell, or if the first row has it too.
fn widths(header: &Header, file: &dyn InputFile) -> Result<RangeInclusive<usize>> {
    use Schema::*;
    let columns = &header.columns;
    let least = columns.iter().rposition(|column| !column.name.is_empty()).map_or(0, |at| at + 1);
    let needs_a_value = |it: &Field| !matches!(it.schema, Optional(_) | String | Any | Json | Unit);
    let has_spare =
        columns.last().is_some_and(needs_a_value) || header.has_trailing_delimiter(file)?;
    Ok(least..=columns.len() + usize::from(has_spare))
}

fn report_absent(file: &dyn InputFile, schema: &Schema, header: &Header) {
    let Schema::Struct(fields) = schema else { return };
    let absent = fields.iter().filter(|field| !header.has(field));
    let absent: Vec<_> = absent.map(|field| field.name.clone()).collect();
    let is_stray = |column: &Field| !column.name.is_empty() && !fields.contains(column);
    if !absent.is_empty() && header.columns.iter().any(is_stray) {
        warn_of_absent_columns(file.path(), &absent);
    }
}

impl RecordDecoder {
    /// The row in the record that was last split, or `None` if that is blank or repeats the header.
    #[inline]
    fn row<T: DeserializeOwned>(&mut self, text: &[u8]) -> Result<Option<T>, String> {
        let Self { header, tokenizer, spelling, columns, .. } = self;
        let (width, cells) = (header.columns.len(), tokenizer.len());
        let is_empty_row = self.keeps_empty_rows && cells == width;
        if is_blank(text, header.dialect.delimiter) && !is_empty_row
            || header.is_repeated(text, tokenizer)
        {
            return Ok(None);
        }
        tokenizer.flaw.take().map_or(Ok(()), Err)?;
        let mut known = None;
        let row = if self.widths.contains(&cells)
            && (cells <= width || tokenizer.cell(text, width) == (&[], false))
        {
            let (cell, folders) = (|at| tokenizer.cell(text, at), &header.folders[..]);
            let cells = RowCells { columns, wanted: &self.wanted, spelling, folders, cell };
            cells.read(&self.schema, &mut known).map_err(|error| error.to_string())
        } else {
            Err(miscounted(text, cells, header))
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
fn miscounted(text: &[u8], cells: usize, Header { columns, dialect, .. }: &Header) -> String {
    let advice = match columns.get(cells) {
        _ if dialect.escape.is_none() && text.windows(2).any(|it| it == b"\\\"") => {
            SEE_ESCAPE.into()
        }
        Some(column) => format!("the first missing is `{}`", column.name),
        None => format!("a cell that holds {:?} must be in quotes", dialect.delimiter as char),
    };
    format!("{cells} cells, where there are {} columns; {advice}", columns.len())
}

/// Whether each line of a record would be a row by itself, if its quotes were plain text.
#[cold]
fn could_be_rows(text: &[u8], Header { columns, dialect, .. }: &Header) -> bool {
    let cells = |line| memchr::memchr_iter(dialect.delimiter, line).count() + 1;
    let mut lines = text.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_empty());
    columns.len() > 1 && lines.all(|line| cells(line) == columns.len())
}

impl<T: DeserializeOwned> Reader<T> for CsvReader {
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read> {
        let Self { buffer, range, line, quotes_are_in_doubt, decoder } = self;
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
            if extent.lines > 1 && *quotes_are_in_doubt && could_be_rows(text, &decoder.header) {
                let why = format!(
                    "{} may be one row with line breaks in quotes, or {} rows whose quotes are plain \
                     text: set the option `quote`, to `\"` or to none",
                    shown(text),
                    extent.lines
                );
                return Err(buffer.damaged(&why));
            }
            match decoder.row(text) {
                Ok(Some(row)) => {
                    out.push(position, record.len(), row);
                    out.keep_original(position, text);
                }
                Ok(None) => {}
                Err(error) => out.reject(position, without_line_breaks(text), error),
            }
        }
        Ok(Read::More)
    }
}

/// A row whose quote is never closed runs to the end of its line or file.
fn without_line_breaks(text: &[u8]) -> &[u8] {
    &text[..text.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |at| at + 1)]
}
