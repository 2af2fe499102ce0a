//! Searches the top of a file for its header.
//!
//! The record type is the evidence: the header is the row, and the delimiter the character, that
//! give the most of its fields' names.

use std::collections::HashSet;

use penstock_core::error::Result;
use penstock_core::record::Schema;

use super::options::Dialect;
use super::tokenizer::{Tokenizer, is_blank};
use crate::format::buffer::{Buffer, first_line};
use crate::format::input::InputFile;
use crate::format::names::loosely;

/// The header is looked for in this many rows, as long as they start within so many bytes.
const HEADER_ROWS: usize = 100;
const HEADER_BYTES: u64 = 256 << 10;

/// A row that has several of the names can lose only to one within this many lines below it.
const RIVAL_LINES: u64 = 8;

#[derive(Clone, Copy)]
pub(super) struct Position {
    pub offset: u64,
    pub line: u64,
}

/// A row near the top of a file, as one delimiter would have it.
pub(super) struct Candidate {
    pub delimiter: u8,
    pub text: Vec<u8>,
    /// Its cells, or what is wrong with its quotes.
    pub cells: Result<Vec<String>, String>,
    pub line: u64,
    /// Where the next row starts.
    pub next: Position,
}

impl Candidate {
    pub fn cells(&self) -> &[String] {
        self.cells.as_deref().unwrap_or_default()
    }
}

/// The rows near the top that are not blank.
pub(super) struct Candidates {
    buffer: Buffer,
    tokenizer: Tokenizer,
    line: u64,
    seen: usize,
}

impl Candidates {
    pub fn open(file: &dyn InputFile, dialect: Dialect, skip_lines: u64) -> Result<Self> {
        let (mut buffer, mut line) = (Buffer::open(file, 0)?, 1);
        while line <= skip_lines && buffer.take(first_line)?.is_some() {
            line += 1;
        }
        Ok(Self { buffer, tokenizer: Tokenizer::new(dialect), line, seen: 0 })
    }

    pub fn position(&self) -> Position {
        Position { offset: self.buffer.offset(), line: self.line }
    }

    pub fn next(&mut self) -> Result<Option<Candidate>> {
        while self.seen == 0 || self.seen < HEADER_ROWS && self.buffer.offset() <= HEADER_BYTES {
            let (tokenizer, line) = (&mut self.tokenizer, self.line);
            let record = self.buffer.take(|text, ended| tokenizer.split(text, ended))?;
            let Some((record, extent)) = record else { break };
            self.line += extent.lines;
            let (text, delimiter) = (record[..extent.len].to_vec(), tokenizer.dialect.delimiter);
            if !is_blank(&text, delimiter) {
                self.seen += 1;
                let name = |cell: &[u8]| String::from_utf8_lossy(cell).trim().to_owned();
                let cells = tokenizer
                    .flaw
                    .take()
                    .map_or_else(|| Ok(tokenizer.cells(&text).map(name).collect()), Err);
                return Ok(Some(Candidate { delimiter, text, cells, line, next: self.position() }));
            }
        }
        Ok(None)
    }
}

/// What a header is looked for by.
pub(super) struct Search<'a> {
    pub schema: &'a Schema,
    pub has_header: bool,
    /// How many of the fields have a value in a folder, and so need no column.
    pub folders: usize,
}

impl Search<'_> {
    /// The row, as one of `dialects` has it, with the most of the record's names. Where rows have no
    /// names it is the first row, by the first delimiter that gives it the right number of cells.
    pub fn best(
        &self,
        file: &dyn InputFile,
        first: Option<Candidate>,
        dialects: &[Dialect],
        skip_lines: u64,
    ) -> Result<Option<Candidate>> {
        let by_name = self.has_header && matches!(self.schema, Schema::Struct(_));
        let names: Vec<_> =
            self.schema.columns().iter().map(|field| loosely(&field.name)).collect();
        let full_score = if by_name { names.len() } else { 1 };
        let widths = [names.len(), names.len() - self.folders];
        let score_of = |row: &Candidate| match self.schema {
            _ if by_name => {
                let cells: HashSet<_> = row.cells().iter().map(|cell| loosely(cell)).collect();
                names.iter().filter(|name| cells.contains(*name)).count()
            }
            Schema::Any => usize::from(row.cells().len() > 1),
            _ => usize::from(widths.contains(&row.cells().len()) || names.len() == 1),
        };
        let mut best = first.map(|row| (score_of(&row), row));
        for &dialect in dialects {
            if best.as_ref().is_some_and(|(score, _)| *score == full_score) {
                break;
            }
            let mut rows = Candidates::open(file, dialect, skip_lines)?;
            // The wrong delimiter can make a row endless. If the fault is real, reading meets it too.
            while let Ok(Some(row)) = rows.next()
                && best
                    .as_ref()
                    .is_none_or(|(score, best)| *score <= 1 || row.line <= best.line + RIVAL_LINES)
            {
                let score = score_of(&row);
                if best.as_ref().is_none_or(|(best, _)| score > *best) {
                    best = Some((score, row));
                }
                if score == full_score || !by_name {
                    break;
                }
            }
        }
        Ok(best.map(|(_, row)| row))
    }
}
