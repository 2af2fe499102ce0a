//! Takes whole rows from a stream of text, in bounded memory and without copying them.

use std::io::{self, Read};
use std::ops::Range;

use penstock_core::error::Result;

use super::{BOM, Input, MAX_ROW_BYTES, Piece, row_too_long};

pub(in super::super) struct Buffer {
    input: Input,
    bytes: Vec<u8>,
    /// What has been read and not taken.
    unread: Range<usize>,
    /// The offset in the text of `bytes[0]`.
    base: u64,
    ended: bool,
}

impl Buffer {
    /// A buffer for `input`, which starts at `offset` of its text, and is read `block` bytes at a time.
    pub fn new(input: Input, offset: u64, block: usize) -> io::Result<Self> {
        let bytes = vec![0; block.max(BOM.len())];
        let mut buffer = Self { input, bytes, unread: 0..0, base: offset, ended: false };
        buffer.fill()?;
        if offset == 0 && buffer.unread().starts_with(BOM) {
            buffer.unread.start = BOM.len();
        }
        Ok(buffer)
    }

    pub fn of(piece: &Piece, offset: u64) -> Result<Self> {
        let block = piece.len.saturating_sub(offset).clamp(4 << 10, 64 << 10);
        Self::new(piece.open(offset)?, offset, block as usize).map_err(|error| piece.failed(error))
    }

    /// The offset of the next row.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.base + self.unread.start as u64
    }

    /// Takes the next row. `find` is given what is unread and whether that is all there is, and
    /// gives the row's length if the row ends there. `None` is the end of the text.
    #[inline]
    pub fn take<X>(
        &mut self,
        mut find: impl FnMut(&[u8], bool) -> Option<(usize, X)>,
    ) -> io::Result<Option<(&[u8], X)>> {
        loop {
            if !self.unread.is_empty()
                && let Some((len, found)) = find(self.unread(), self.ended)
            {
                let start = self.unread.start;
                self.unread.start += len;
                return Ok(Some((&self.bytes[start..start + len], found)));
            }
            if self.ended {
                return Ok(None);
            }
            self.fill()?;
        }
    }

    #[inline]
    fn unread(&self) -> &[u8] {
        &self.bytes[self.unread.clone()]
    }

    fn fill(&mut self) -> io::Result<()> {
        let kept = self.unread.len();
        if kept > MAX_ROW_BYTES {
            return Err(row_too_long());
        }
        self.bytes.copy_within(self.unread.clone(), 0);
        (self.base, self.unread) = (self.offset(), 0..kept);
        // A long row is searched again from its start after each fill, and doubling keeps that linear.
        if kept > self.bytes.len() / 2 {
            let len = (self.bytes.len() * 2).min(MAX_ROW_BYTES + 3);
            self.bytes.reserve_exact(len - self.bytes.len());
            self.bytes.resize(len, 0);
        }
        while !self.ended && self.unread.end < self.bytes.len() {
            match self.input.read(&mut self.bytes[self.unread.end..]) {
                Ok(0) => self.ended = true,
                Ok(len) => self.unread.end += len,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Where the line break at `text[at]` ends. A last CR may be half of a CRLF.
#[inline]
pub(in super::super) fn end_of_line(text: &[u8], at: usize, ended: bool) -> Option<usize> {
    match (text[at], text.get(at + 1)) {
        (b'\r', Some(b'\n')) => Some(at + 2),
        (b'\r', None) if !ended => None,
        _ => Some(at + 1),
    }
}

/// Whether a line of `text` ends in CR alone.
pub(in super::super) fn has_lone_cr(text: &[u8]) -> bool {
    memchr::memchr_iter(b'\r', text).any(|at| text.get(at + 1).is_some_and(|next| *next != b'\n'))
}

/// The lines of a piece, which may end in LF, CRLF or CR.
pub(in super::super) struct Lines {
    piece: Piece,
    buffer: Buffer,
    line: u64,
    /// Ranges meet after an LF, since that is what the next one looks for.
    after_lf: bool,
}

impl Lines {
    pub fn open(piece: Piece) -> Result<Self> {
        let start = piece.range.map_or(0, |(start, _)| start);
        let mut buffer = Buffer::of(&piece, start.saturating_sub(1))?;
        if start > 0 {
            // The first line is the end of one that belongs to the range before.
            let rest_of_line = |text: &[u8], ended: bool| {
                let end = memchr::memchr(b'\n', text).map(|at| at + 1);
                Some((end.or(ended.then_some(text.len()))?, ()))
            };
            buffer.take(rest_of_line).map_err(|error| piece.failed(error))?;
        }
        let mut lines = Self { piece, buffer, line: 0, after_lf: true };
        while let offset = lines.buffer.offset()
            && offset < lines.piece.skip
            && let Some((line, text)) = lines.next()?
        {
            let end = offset + text.len() as u64;
            lines.piece.check_skipped(end, line)?;
        }
        Ok(lines)
    }

    /// The position of the next line, and the line without its break.
    #[inline]
    pub fn next(&mut self) -> Result<Option<(u64, &[u8])>> {
        let offset = self.buffer.offset();
        if self.after_lf && self.piece.range.is_some_and(|(_, end)| offset >= end) {
            return Ok(None);
        }
        let line = self.buffer.take(|text, ended| match memchr::memchr2(b'\n', b'\r', text) {
            Some(at) => Some((end_of_line(text, at, ended)?, at)),
            None => ended.then_some((text.len(), text.len())),
        });
        Ok(line.map_err(|error| self.piece.failed(error))?.map(|(line, len)| {
            (self.line, self.after_lf) = (self.line + 1, line.ends_with(b"\n"));
            (self.piece.position(offset, self.line), &line[..len])
        }))
    }
}
