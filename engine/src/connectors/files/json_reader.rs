//! Reads JSON Lines.

use std::io::Read as _;

use penstock_core::connector::{Read, Reader, RowBuffer};
use penstock_core::error::Result;
use serde::de::DeserializeOwned;

use super::input::{MAX_ROW_BYTES, Piece, row_too_long};

const BLOCK_BYTES: usize = 128 << 10;

pub(super) struct JsonReader {
    piece: Piece,
    input: Box<dyn std::io::Read + Send>,
    buffer: Vec<u8>,
    /// `buffer[next..whole]` holds whole lines that have not been parsed.
    next: usize,
    whole: usize,
    /// The offset of the buffer in the file.
    offset: u64,
    line: u64,
    /// The first line belongs to the range before.
    skip_line: bool,
}

impl JsonReader {
    pub fn open(piece: Piece) -> Result<Self> {
        let start = piece.range.map_or(0, |(start, _)| start);
        let offset = start.saturating_sub(1);
        let (input, buffer) = (piece.open(offset)?, Vec::with_capacity(BLOCK_BYTES + 4096));
        Ok(Self { piece, input, buffer, next: 0, whole: 0, offset, line: 0, skip_line: start > 0 })
    }

    /// Reads on until the buffer has a whole line, and says whether it does.
    fn refill(&mut self) -> std::io::Result<bool> {
        self.buffer.drain(..self.next);
        self.offset += self.next as u64;
        (self.next, self.whole) = (0, 0);
        while self.whole == 0 {
            let before = self.buffer.len();
            if before > MAX_ROW_BYTES {
                return Err(row_too_long());
            }
            let left = self
                .piece
                .range
                .map_or(u64::MAX, |(_, end)| end.saturating_sub(self.offset + before as u64));
            let wanted = left.saturating_add(4096).min(BLOCK_BYTES as u64);
            if (&mut self.input).take(wanted).read_to_end(&mut self.buffer)? == 0 {
                if before == 0 {
                    return Ok(false);
                }
                self.buffer.push(b'\n');
            }
            self.whole =
                memchr::memrchr(b'\n', &self.buffer[before..]).map_or(0, |at| before + at + 1);
        }
        if self.offset == 0 && self.buffer.starts_with("\u{feff}".as_bytes()) {
            self.next = 3;
        }
        Ok(true)
    }
}

impl<T: DeserializeOwned> Reader<T> for JsonReader {
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read> {
        let (start, end) = self.piece.range.unwrap_or((0, u64::MAX));
        while !out.is_full() {
            if self.offset + self.next as u64 >= end
                || self.next == self.whole
                    && !self.refill().map_err(|error| self.piece.failed(error))?
            {
                return Ok(Read::Done);
            }
            let (rest, offset) =
                (&self.buffer[self.next..self.whole], self.offset + self.next as u64);
            let line =
                &rest[..memchr::memchr(b'\n', rest).expect("the buffer ends in a whole line")];
            self.next += line.len() + 1;
            self.line += 1;
            if std::mem::take(&mut self.skip_line) || line.trim_ascii().is_empty() {
                continue;
            }
            let position = if self.piece.range.is_some() { offset - start } else { self.line };
            match serde_json::from_slice(line) {
                Ok(row) => out.push(position, line.len() + 1, row),
                Err(error) => {
                    out.reject(position, line.trim_ascii_end(), explain::<T>(line, error))
                }
            }
        }
        Ok(Read::More)
    }
}

/// Parses a bad line again, to name the field.
#[cold]
fn explain<T: DeserializeOwned>(line: &[u8], error: serde_json::Error) -> String {
    let again =
        serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(line));
    let field =
        again.err().map(|error| error.path().to_string()).filter(|path| path != "." && path != "?");
    let message = error.to_string().replace(" at line 1 column ", " at column ");
    field.map_or(message.clone(), |field| format!("field `{field}`: {message}"))
}
