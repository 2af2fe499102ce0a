//! Writes CSV that reads back as the same rows: it quotes whatever the reader would tidy or skip.

use penstock_core::record::Schema;
use serde::Serialize;

use super::options::{CsvFiles, Dialect};
use crate::format::cells::Cells;
use crate::format::codec::RowError;
use crate::format::file::FileWriter;
use crate::format::input::BOM;

pub(super) struct CsvWriter {
    options: CsvFiles,
    dialect: Dialect,
    /// A reader takes a row of empty cells for a row, and so do other programs.
    can_leave_all_empty: bool,
    cells: Cells,
    /// It is written with the first row, since an untyped row brings its columns with it.
    header: Option<Vec<u8>>,
}

impl<T: Serialize> FileWriter<T> for CsvWriter {
    fn write(&mut self, row: &T, out: &mut Vec<u8>) -> Result<(), RowError> {
        self.cells.fill(row).map_err(RowError::bad)?;
        self.write_cells(out);
        Ok(())
    }

    fn header(&self) -> &[u8] {
        self.header.as_deref().unwrap_or_default()
    }
}

/// Whether a spreadsheet would run `text`.
fn is_formula(text: &str) -> bool {
    text.starts_with(['\t', '\r'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}

impl CsvWriter {
    pub fn new(options: &CsvFiles, schema: &Schema) -> Self {
        let delimiter = options.delimiter.map_or(b',', |delimiter| delimiter as u8);
        let columns = schema.columns();
        let can_leave_all_empty =
            columns.len() > 1 && columns.iter().all(|it| matches!(it.schema, Schema::Optional(_)));
        let (dialect, options) = (options.dialect(delimiter), options.clone());
        Self { options, dialect, can_leave_all_empty, cells: Cells::new(schema), header: None }
    }

    fn write_cells(&mut self, out: &mut Vec<u8>) {
        if self.header.is_none() {
            let start = out.len();
            if self.options.has_header() {
                self.record(self.cells.names().map(|name| Some((name, true))), false, out);
            }
            self.header = Some(out[start..].to_vec());
        }
        let start = out.len();
        if !self.can_leave_all_empty && self.cells.values().all(|value| value.is_none()) {
            // A row of empty cells would be skipped.
            out.extend_from_slice(self.options.spelling.null_word().unwrap_or("\"\"").as_bytes());
        }
        self.record(self.cells.values(), false, out);
        // So would one that repeats the header.
        if Some(&out[start..]) == self.header.as_deref() {
            out.truncate(start);
            self.record(self.cells.values(), true, out);
        }
    }

    fn record<'a>(
        &self,
        values: impl Iterator<Item = Option<(&'a str, bool)>>,
        quote_all: bool,
        out: &mut Vec<u8>,
    ) {
        let (delimiter, quote) = (self.dialect.delimiter, self.quote());
        for (at, value) in values.enumerate() {
            out.extend((at > 0).then_some(delimiter));
            let Some((text, is_text)) = value else { continue };
            let formula = is_text && self.options.escape_formulas && is_formula(text);
            if !(quote_all || formula || self.needs_quotes(text.as_bytes())) {
                out.extend_from_slice(text.as_bytes());
                continue;
            }
            out.push(quote);
            let text = if formula { &format!("'{text}") } else { text };
            let start = out.len();
            out.resize(start + 2 * text.len(), 0);
            let text = match self.dialect.escape.map(char::from) {
                // The library escapes only quotes.
                Some(escape) => &text.replace(escape, &format!("{escape}{escape}")),
                None => text,
            };
            let (escape, doubles) =
                (self.dialect.escape.unwrap_or(quote), self.dialect.escape.is_none());
            let (_, _, len) =
                csv_core::quote(text.as_bytes(), &mut out[start..], quote, escape, doubles);
            out.truncate(start + len);
            out.push(quote);
        }
        out.push(b'\n');
    }

    fn quote(&self) -> u8 {
        self.dialect.quote.expect("a sink without a quote has been refused")
    }

    fn needs_quotes(&self, text: &[u8]) -> bool {
        let special = [self.dialect.delimiter, self.quote(), b'\r', b'\n'];
        text.iter().any(|byte| special.contains(byte))
            || text.trim_ascii().len() < text.len()
            || self.options.spelling.is_null(text)
            || text.starts_with(BOM)
            || text.get(..4).is_some_and(|start| start.eq_ignore_ascii_case(b"sep="))
    }
}
