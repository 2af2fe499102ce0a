//! Takes whole rows from the text of a file, in bounded memory and without copying them.

use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;

use penstock_core::error::{Error, Result};

use super::input::{BOM, InputFile};
use super::messages::{bad_data, cannot_read};

/// No row may take more of a file than this, so that a file of another sort is refused in bounded memory.
const MAX_ROW_BYTES: usize = 64 << 20;

/// A reader returns after this many rows even if all were blank, so that its query can be stopped.
pub(super) const ROWS_A_CALL: usize = 16 << 10;

pub(super) struct Buffer {
    path: PathBuf,
    input: Box<dyn Read + Send>,
    bytes: Vec<u8>,
    /// What has been read and not taken.
    unread: Range<usize>,
    /// The offset in the text of `bytes[0]`.
    base: u64,
    /// Little is read ahead of this offset, since what follows is another reader's.
    range_end: u64,
    /// The input has no more.
    ended: bool,
}

impl Buffer {
    /// A buffer for the text from `offset` on. It leaves out a byte-order mark.
    pub fn open(file: &dyn InputFile, offset: u64) -> Result<Self> {
        Self::with_block(file, offset, 64 << 10, file.range().map_or(u64::MAX, |range| range.end))
    }

    /// The same, reading about `block` bytes at a time.
    pub fn with_block(
        file: &dyn InputFile,
        offset: u64,
        block: u64,
        range_end: u64,
    ) -> Result<Self> {
        let block = file.size().saturating_sub(offset).min(block).max(4 << 10);
        let mut buffer = Self {
            path: file.path().to_owned(),
            input: file.text(offset)?,
            bytes: vec![0; block as usize],
            unread: 0..0,
            base: offset,
            range_end,
            ended: false,
        };
        buffer.fill()?;
        if offset == 0 && buffer.unread().starts_with(BOM) {
            buffer.unread.start = BOM.len();
        }
        Ok(buffer)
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
    ) -> Result<Option<(&[u8], X)>> {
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

    /// Undoes the taking of the last `len` bytes.
    pub fn put_back(&mut self, len: usize) {
        self.unread.start -= len;
    }

    /// An error that blames the file's data.
    pub fn damaged(&self, why: &str) -> Error {
        cannot_read(&self.path, bad_data(why))
    }

    #[inline]
    fn unread(&self) -> &[u8] {
        &self.bytes[self.unread.clone()]
    }

    fn fill(&mut self) -> Result<()> {
        let kept = self.unread.len();
        if kept > MAX_ROW_BYTES {
            return Err(self.damaged(
                "a row is longer than 64 MiB, or a quote or bracket is opened and never closed; for \
                 CSV, see the options `quote` and `escape`",
            ));
        }
        self.bytes.copy_within(self.unread.clone(), 0);
        (self.base, self.unread) = (self.offset(), 0..kept);
        // A long row is searched again from its start after each fill, and doubling keeps that linear.
        if kept > self.bytes.len() / 2 {
            let len = (self.bytes.len() * 2).min(MAX_ROW_BYTES + 3);
            self.bytes.reserve_exact(len - self.bytes.len());
            self.bytes.resize(len, 0);
        }
        let wanted = self.range_end.saturating_sub(self.base).max(2 * kept as u64);
        let end = wanted.saturating_add(1024).min(self.bytes.len() as u64) as usize;
        while !self.ended && self.unread.end < end {
            match self.input.read(&mut self.bytes[self.unread.end..end]) {
                Ok(0) => self.ended = true,
                Ok(len) => self.unread.end += len,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(cannot_read(&self.path, error)),
            }
        }
        Ok(())
    }
}

/// Where the line break at `text[at]` ends. A last CR may be half of a CRLF.
#[inline]
pub(super) fn end_of_break(text: &[u8], at: usize, ended: bool) -> Option<usize> {
    match (text[at], text.get(at + 1)) {
        (b'\r', Some(b'\n')) => Some(at + 2),
        (b'\r', None) if !ended => None,
        _ => Some(at + 1),
    }
}

/// The length of the first line with its break, which is LF, CRLF or CR, and the length without.
#[inline]
pub(super) fn first_line(text: &[u8], ended: bool) -> Option<(usize, usize)> {
    match memchr::memchr2(b'\n', b'\r', text) {
        Some(at) => Some((end_of_break(text, at, ended)?, at)),
        None => ended.then_some((text.len(), text.len())),
    }
}

/// How many line breaks `text` has.
pub(super) fn count_breaks(text: &[u8]) -> u64 {
    let breaks = memchr::memchr2_iter(b'\n', b'\r', text);
    breaks.filter(|at| !text[*at..].starts_with(b"\r\n")).count() as u64
}
