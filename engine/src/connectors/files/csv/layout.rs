//! Works out a file's delimiter, where its header is, and which column is which field.
//!
//! The record type is the evidence: the header is the row, and the delimiter the character, that
//! give the most of its fields' names.

use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::{Field, Schema};
use serde::de::IgnoredAny;

use super::super::Files;
use super::super::input::{Buffer, NOT_UTF8, Piece, end_of_line, shown};
use super::cell::Cell;
use super::record::{Spans, is_blank, lines_in, record_end};
use crate::format::names::loosely;

const DELIMITERS: [u8; 4] = *b",;\t|";

/// The header is looked for in this many rows, as long as they start within so many bytes.
const HEADER_ROWS: usize = 100;
const HEADER_BYTES: u64 = 256 << 10;

/// A row that has several of the names can lose only to one within this many lines below it.
const RIVAL_LINES: u64 = 8;

pub(in super::super) struct Layout {
    pub delimiter: u8,
    /// The file's columns, under the record's names where it has them.
    pub(super) columns: Vec<Field>,
    /// The header as it is written, if there is one.
    pub(super) header: Vec<u8>,
    /// The offset and the line at which the rows start.
    pub start: u64,
    pub(super) line: u64,
}

/// A row near the top of a file, as one delimiter would have it.
struct Top {
    delimiter: u8,
    text: Vec<u8>,
    /// There are none if it is badly quoted.
    cells: Vec<String>,
    line: u64,
    /// The offset and the line of what follows it.
    next: (u64, u64),
}

/// The rows near the top that are not blank.
struct Tops<'a> {
    piece: &'a Piece,
    buffer: Buffer,
    delimiter: u8,
    line: u64,
    seen: usize,
}

impl<'a> Tops<'a> {
    fn open(piece: &'a Piece, delimiter: u8, skip_lines: u64) -> Result<Self> {
        let mut buffer = Buffer::of(piece, 0)?;
        let mut line = 1;
        let one_line = |text: &[u8], ended: bool| match memchr::memchr2(b'\n', b'\r', text) {
            Some(at) => Some((end_of_line(text, at, ended)?, ())),
            None => ended.then_some((text.len(), ())),
        };
        while line <= skip_lines && buffer.take(one_line).map_err(|e| piece.failed(e))?.is_some() {
            line += 1;
        }
        Ok(Self { piece, buffer, delimiter, line, seen: 0 })
    }

    fn next(&mut self) -> Result<Option<Top>> {
        let (delimiter, mut spans) = (self.delimiter, Spans::default());
        loop {
            let (offset, line) = (self.buffer.offset(), self.line);
            if self.seen >= HEADER_ROWS || self.seen > 0 && offset > HEADER_BYTES {
                return Ok(None);
            }
            let record = self.buffer.take(|text, ended| record_end(text, delimiter, ended));
            let Some((record, extent)) = record.map_err(|error| self.piece.failed(error))? else {
                return Ok(None);
            };
            self.line += lines_in(record, extent);
            let (text, next) = (&record[..extent.len], (offset + record.len() as u64, self.line));
            if !is_blank(text, delimiter) {
                self.seen += 1;
                let name = |cell: &[u8]| String::from_utf8_lossy(cell).trim().to_owned();
                let split = spans.split(text, delimiter, extent.has_quotes);
                let cells =
                    split.map(|()| spans.cells(text).map(name).collect()).unwrap_or_default();
                return Ok(Some(Top { delimiter, text: text.to_vec(), cells, line, next }));
            }
        }
    }
}

fn has_content(row: &[u8]) -> bool {
    row.iter()
        .any(|byte| !byte.is_ascii_whitespace() && !DELIMITERS.contains(byte) && *byte != b'"')
}

/// The delimiter that a line such as `sep=;` names for Excel.
fn announced(text: &[u8]) -> Option<u8> {
    let (key, rest) = text.split_at_checked(4)?;
    let delimiter =
        *rest.first().filter(|c| c.is_ascii_punctuation() && **c != b'"' || **c == b'\t')?;
    (key.eq_ignore_ascii_case(b"sep=") && is_blank(rest, delimiter)).then_some(delimiter)
}

impl Layout {
    pub fn detect(files: &Files, piece: &Piece, schema: &Schema) -> Result<Self> {
        let (stated, mut skip) = (files.delimiter.map(|c| c as u8), files.skip_lines.unwrap_or(0));
        let mut tops = Tops::open(piece, stated.unwrap_or(b','), skip)?;
        let mut layout = Self {
            delimiter: tops.delimiter,
            columns: schema.columns(),
            header: Vec::new(),
            start: tops.buffer.offset(),
            line: tops.line,
        };
        let Some(first) = tops.next()? else { return Ok(layout) };
        let sep = announced(&first.text);
        if sep.is_some() {
            ((layout.start, layout.line), skip) = (first.next, first.line);
        }
        let delimiters = stated.or(sep).map_or(DELIMITERS.to_vec(), |only| vec![only]);
        layout.delimiter = delimiters[0];

        let by_name = files.has_header() && matches!(schema, Schema::Struct(_));
        let names: Vec<_> = layout.columns.iter().map(|field| loosely(&field.name)).collect();
        let (full, score) = (if by_name { names.len() } else { 1 }, |top: &Top| match schema {
            _ if by_name => {
                let cells: Vec<_> = top.cells.iter().map(|cell| loosely(cell)).collect();
                names.iter().filter(|name| cells.contains(name)).count()
            }
            Schema::Any => usize::from(top.cells.len() > 1),
            _ => usize::from(top.cells.len() == names.len() || names.len() == 1),
        });
        let mut best = sep.is_none().then(|| (score(&first), first));
        for delimiter in delimiters {
            if best.as_ref().is_some_and(|(score, _)| *score == full) {
                break;
            }
            let mut tops = Tops::open(piece, delimiter, skip)?;
            // The wrong delimiter can make a row endless. If the fault is real, reading meets it too.
            while let Ok(Some(top)) = tops.next() {
                if best
                    .as_ref()
                    .is_some_and(|(score, best)| *score > 1 && top.line > best.line + RIVAL_LINES)
                {
                    break;
                }
                let score = score(&top);
                if best.as_ref().is_none_or(|(best, _)| score > *best) {
                    best = Some((score, top));
                }
                if score == full || !by_name {
                    break;
                }
            }
        }
        let Some((_, top)) = best else { return Ok(layout) };
        layout.delimiter = top.delimiter;
        if files.has_header() {
            let at = |line, error| {
                Error::new(
                    ErrorKind::Data,
                    format!("{}, line {line}: {error}", piece.path.display()),
                )
            };
            layout.columns = columns(&top, schema).map_err(|error| at(top.line, error))?;
            if top.line > skip + 1
                && let Some(line) = layout.data_above(files, piece, skip, top.line)?
            {
                return Err(at(
                    line,
                    format!(
                        "this looks like a row of data, but the header is below it, on line {}: if it \
                     is not data, set the option `skip_lines` to {}",
                        top.line,
                        top.line - 1
                    ),
                ));
            }
            ((layout.start, layout.line), layout.header) = (top.next, top.text);
        }
        Ok(layout)
    }

    /// Whether a row with anything in it follows the header.
    pub fn has_rows(&self, piece: &Piece) -> Result<bool> {
        let mut tops = Tops::open(piece, self.delimiter, self.line - 1)?;
        while let Some(top) = tops.next()? {
            if has_content(&top.text) && top.text != self.header {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn has_header(&self) -> bool {
        has_content(&self.header)
    }

    /// Whether the header lacks a field that is no `Option`, or stops inside the name of any field.
    pub fn is_header_cut(&self, schema: &Schema) -> bool {
        let Schema::Struct(fields) = schema else { return false };
        let last = self.columns.last().filter(|column| !fields.contains(column));
        let last = last.map(|column| loosely(&column.name));
        fields.iter().filter(|field| !self.columns.contains(field)).any(|field| {
            !matches!(field.schema, Schema::Optional(_))
                || last.as_ref().is_some_and(|last| loosely(&field.name).starts_with(last))
        })
    }

    /// A line above the header that has a number or a time in each column of such, and so is no title.
    fn data_above(
        &self,
        files: &Files,
        piece: &Piece,
        skip: u64,
        header: u64,
    ) -> Result<Option<u64>> {
        let mut tops = Tops::open(piece, self.delimiter, skip)?;
        while let Some(top) = tops.next()?.filter(|top| top.line < header) {
            let cells =
                self.columns.iter().zip(&top.cells).map(|(Field { schema, .. }, text)| Cell {
                    bytes: text.as_bytes(),
                    quoted: false,
                    schema: if let Schema::Optional(schema) = schema { schema } else { schema },
                    spelling: &files.spelling,
                });
            let typed: Vec<_> =
                cells.filter(|cell| !cell.is_text() && !cell.bytes.is_empty()).collect();
            let fits = |cell: &Cell<'_>| match cell.schema {
                Schema::Timestamp => {
                    files.spelling.time(&String::from_utf8_lossy(cell.bytes)).is_ok()
                }
                _ => serde::Deserializer::deserialize_any(*cell, IgnoredAny).is_ok(),
            };
            if top.cells.len() == self.columns.len() && !typed.is_empty() && typed.iter().all(fits)
            {
                return Ok(Some(top.line));
            }
        }
        Ok(None)
    }
}

fn columns(header: &Top, schema: &Schema) -> Result<Vec<Field>, String> {
    let names = &header.cells;
    if names.is_empty() {
        Spans::default().split(&header.text, header.delimiter, true)?;
    }
    if std::str::from_utf8(&header.text).is_err() {
        return Err(format!("the header {NOT_UTF8}"));
    }
    let twice = |name: &str| format!("the header has more than one column for `{name}`");
    let mut columns: Vec<_> = names.iter().map(|name| Field::new(name, Schema::Any)).collect();
    let fields = match schema {
        Schema::Struct(fields) => fields,
        Schema::Any => {
            let mut seen = std::collections::HashSet::new();
            let repeated = names.iter().find(|name| !name.is_empty() && !seen.insert(*name));
            return repeated.map_or(Ok(columns), |name| Err(twice(name)));
        }
        _ => return Ok(schema.columns()),
    };
    let loose: Vec<_> = names.iter().map(|name| loosely(name)).collect();
    let mut found = false;
    for field in fields {
        let (exact, wanted) = (names.contains(&field.name), loosely(&field.name));
        let fits = |at: &usize| match exact {
            true => names[*at] == field.name,
            false => loose[*at] == wanted && fields.iter().all(|other| other.name != names[*at]),
        };
        match (0..names.len()).filter(fits).collect::<Vec<_>>()[..] {
            [] => {}
            [at] => (columns[at], found) = (field.clone(), true),
            _ => return Err(twice(&field.name)),
        }
    }
    if !found && !fields.is_empty() {
        let wanted: Vec<_> = fields.iter().map(|field| &*field.name).collect();
        return Err(format!(
            "the header has none of the columns {}, but reads {}: see the options `delimiter`, \
             `header`, `skip_lines` and `encoding`",
            wanted.join(", "),
            shown(&header.text)
        ));
    }
    Ok(columns)
}
