//! Reads clean JSON Lines, fast.

use std::io::Read as _;

use penstock_core::connector::{Read, Reader, RowBuffer};
use penstock_core::error::Result;

use super::input::{MAX_ROW_BYTES, Piece, row_too_long};
use crate::format::{Decoder, Frame};

const BLOCK_BYTES: usize = 64 << 10;

/// Whole lines, checked for UTF-8 once for all of them.
enum Block {
    Text(String),
    Bytes(Vec<u8>),
}

impl Block {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}

pub(super) struct JsonReader<D> {
    piece: Piece,
    input: Box<dyn std::io::Read + Send>,
    decoder: D,
    block: Block,
    /// The start of the line after the block.
    partial: Vec<u8>,
    /// The offset of the block in the file, and of the next line in the block.
    offset: u64,
    next: usize,
    line: u64,
}

impl<D> JsonReader<D> {
    pub fn open(piece: Piece, decoder: D) -> Result<Self> {
        let start = piece.range.map_or(0, |(start, _)| start);
        let offset = start.saturating_sub(1);
        let (input, block) =
            (piece.open(offset)?, Block::Bytes(Vec::with_capacity(BLOCK_BYTES + 4096)));
        let mut reader =
            Self { piece, input, decoder, block, partial: Vec::new(), offset, next: 0, line: 0 };
        reader.refill()?;
        let bytes = reader.block.bytes();
        reader.next = match start {
            0 if bytes.starts_with("\u{feff}".as_bytes()) => 3,
            0 => 0,
            // The first line is the end of one that belongs to the range before.
            _ => memchr::memchr(b'\n', bytes).map_or(0, |end| end + 1),
        };
        Ok(reader)
    }

    /// Reads the next block, and says whether there is one.
    fn refill(&mut self) -> Result<bool> {
        let mut buffer = match std::mem::replace(&mut self.block, Block::Bytes(Vec::new())) {
            Block::Text(text) => text.into_bytes(),
            Block::Bytes(bytes) => bytes,
        };
        (self.offset, self.next) = (self.offset + buffer.len() as u64, 0);
        // The old bytes stay as room to read into, which saves clearing it.
        let mut len = self.partial.len();
        buffer.resize(buffer.len().max(len), 0);
        buffer[..len].copy_from_slice(&self.partial);
        let whole = loop {
            if len > MAX_ROW_BYTES {
                return Err(self.piece.failed(row_too_long()));
            }
            let left = self
                .piece
                .range
                .map_or(u64::MAX, |(_, end)| end.saturating_sub(self.offset + len as u64));
            buffer.resize(len + left.saturating_add(1024).min(BLOCK_BYTES as u64) as usize, 0);
            let read = match self.input.read(&mut buffer[len..]) {
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
                read => read.map_err(|error| self.piece.failed(error))?,
            };
            if read == 0 {
                buffer[len] = b'\n';
                len += usize::from(len > 0);
                break len;
            }
            len += read;
            if let Some(end) = memchr::memrchr(b'\n', &buffer[len - read..len]) {
                break len - read + end + 1;
            }
        };
        buffer[whole..len].clone_into(&mut self.partial);
        buffer.truncate(whole);
        self.block = String::from_utf8(buffer)
            .map_or_else(|error| Block::Bytes(error.into_bytes()), Block::Text);
        Ok(whole > 0)
    }
}

impl<T, D: Decoder<T>> Reader<T> for JsonReader<D> {
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read> {
        let (start, end) = self.piece.range.unwrap_or((0, u64::MAX));
        while !out.is_full() {
            let offset = self.offset + self.next as u64;
            if offset >= end || self.next == self.block.bytes().len() && !self.refill()? {
                return Ok(Read::Done);
            }
            self.line += 1;
            let position = if self.piece.range.is_some() { offset - start } else { self.line };
            if let Block::Text(text) = &self.block
                && let Some(len) = (self.decoder)
                    .decode_first_line(&text[self.next..], |row, len| out.push(position, len, row))
            {
                self.next += len;
                continue;
            }
            let lines = &self.block.bytes()[self.next..];
            let line =
                &lines[..memchr::memchr(b'\n', lines).expect("a block ends with a whole line")];
            self.next += line.len() + 1;
            match line.trim_ascii_end() {
                [] => {}
                text => match self.decoder.decode(Frame::new(text)) {
                    Ok(row) => out.push(position, line.len() + 1, row),
                    Err(error) => out.reject(position, text, error),
                },
            }
        }
        Ok(Read::More)
    }
}
