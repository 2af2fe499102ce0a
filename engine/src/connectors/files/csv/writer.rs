//! Writes CSV that reads back as the same rows: it quotes whatever the reader would tidy or skip.

use super::super::Files;
use super::super::spelling::Spelling;
use crate::format::cells::Cells;

pub(in super::super) struct CsvWriter {
    delimiter: u8,
    escape_formulas: bool,
    spelling: Spelling,
}

/// Whether a spreadsheet would run `text`.
fn is_formula(text: &str) -> bool {
    text.starts_with(['\t', '\r'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}

impl CsvWriter {
    pub fn new(files: &Files) -> Self {
        Self {
            delimiter: files.delimiter.map_or(b',', |delimiter| delimiter as u8),
            escape_formulas: files.escape_formulas,
            spelling: files.spelling.clone(),
        }
    }

    pub fn header(&self, cells: &Cells, out: &mut Vec<u8>) {
        self.record(cells.names().map(|name| Some((name, true))), false, out);
    }

    pub fn row(&self, cells: &Cells, header: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        if cells.values().all(|value| value.is_none()) {
            // A row of empty cells would be skipped.
            out.extend_from_slice(self.spelling.null_word().unwrap_or("\"\"").as_bytes());
        }
        self.record(cells.values(), false, out);
        if out[start..] == *header {
            out.truncate(start);
            self.record(cells.values(), true, out);
        }
    }

    fn record<'a>(
        &self,
        values: impl Iterator<Item = Option<(&'a str, bool)>>,
        quote_all: bool,
        out: &mut Vec<u8>,
    ) {
        for (at, value) in values.enumerate() {
            out.extend((at > 0).then_some(self.delimiter));
            let Some((text, is_text)) = value else { continue };
            let formula = is_text && self.escape_formulas && is_formula(text);
            if !(quote_all || formula || self.needs_quotes(text.as_bytes())) {
                out.extend_from_slice(text.as_bytes());
                continue;
            }
            out.extend_from_slice(if formula { b"\"'" } else { b"\"" });
            for part in text.split_inclusive('"') {
                out.extend_from_slice(part.as_bytes());
                out.extend(part.ends_with('"').then_some(b'"'));
            }
            out.push(b'"');
        }
        out.push(b'\n');
    }

    fn needs_quotes(&self, text: &[u8]) -> bool {
        text.iter().any(|&byte| byte == self.delimiter || matches!(byte, b'"' | b'\r' | b'\n'))
            || text.trim_ascii().len() < text.len()
            || self.spelling.is_null(text)
            || text.starts_with(super::super::input::BOM)
            || text.get(..4).is_some_and(|start| start.eq_ignore_ascii_case(b"sep="))
    }
}
