//! Gives ranges to a file whose text can only be had from its start, such as a compressed one.
//!
//! The planner keeps one decoder for the file from batch to batch, and each split brings along the
//! *excerpt* of the text that it needs. So the cost does not depend on the number of batches.

use std::io::{self, Cursor, Read};
use std::path::PathBuf;
use std::sync::Arc;

use penstock_core::error::Result;

use super::compression::Input;
use super::content::{Fingerprint, Method};
use super::line_counts::Line;
use crate::format::InputFile;
use crate::format::messages::{bad_data, cannot_read};

/// Every reader may look at so much of the start of the text, for a header.
const HEAD_BYTES: u64 = 1 << 20;

pub(in super::super) struct Excerpt {
    head: Arc<[u8]>,
    /// The offset in the text of `bytes[0]`.
    start: u64,
    bytes: Arc<[u8]>,
    /// The text has no more after it.
    pub is_last: bool,
}

impl Excerpt {
    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// The text from `offset` to the end of the excerpt, or else the start of the text.
    pub(super) fn text(&self, offset: u64) -> Input {
        let Some(within) = offset.checked_sub(self.start) else {
            assert_eq!(offset, 0, "a reader begins at its range or at the start of the file");
            let head = Cursor::new(self.head.clone());
            let is_all = (self.head.len() as u64) < HEAD_BYTES;
            return if is_all { Box::new(head) } else { Box::new(head.chain(BeyondHead)) };
        };
        let mut text = Cursor::new(self.bytes.clone());
        text.set_position(within);
        Box::new(text)
    }
}

/// Keeps a search for the header from taking the end of the head for the end of the file.
struct BeyondHead;

impl Read for BeyondHead {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(bad_data("its rows do not start within its first MiB"))
    }
}

/// Goes through the text of a file once.
pub(in super::super) struct Unpacker {
    path: PathBuf,
    input: Input,
    has_ended: bool,
    head: Arc<[u8]>,
    /// What has been decoded, from the offset `start` on. That is the byte before `reached`, by
    /// which a reader of lines knows that its range starts with one.
    bytes: Vec<u8>,
    start: u64,
    /// The text before this has been passed, and `crc` is its sum.
    pub reached: Line,
    crc: flate2::Crc,
}

impl Unpacker {
    pub fn open(file: &dyn InputFile) -> Result<Self> {
        let mut unpacker = Self {
            path: file.path().to_owned(),
            input: file.text(0)?,
            has_ended: false,
            head: Arc::default(),
            bytes: Vec::new(),
            start: 0,
            reached: Line::FIRST,
            crc: flate2::Crc::new(),
        };
        unpacker.decode_to(HEAD_BYTES)?;
        Ok(Self { head: unpacker.bytes.as_slice().into(), ..unpacker })
    }

    /// Decodes up to the offset `end` if the text goes so far, and gives that place in `bytes`.
    fn decode_to(&mut self, end: u64) -> Result<usize> {
        let lacking = end.saturating_sub(self.start + self.bytes.len() as u64);
        if lacking > 0 && !self.has_ended {
            let read = self.input.by_ref().take(lacking).read_to_end(&mut self.bytes);
            self.has_ended =
                (read.map_err(|error| cannot_read(&self.path, error))? as u64) < lacking;
        }
        Ok(self.bytes.len().min((end - self.start) as usize))
    }

    /// The next `len` bytes, or fewer where the text ends. It does not pass them.
    pub fn excerpt(&mut self, len: u64) -> Result<Arc<Excerpt>> {
        // The first excerpt stands in for the head.
        let least = if self.start == 0 { HEAD_BYTES } else { 0 };
        let end = self.decode_to(least.max(self.reached.offset + len))?;
        Ok(Arc::new(Excerpt {
            head: self.head.clone(),
            start: self.start,
            bytes: self.bytes[..end].into(),
            is_last: self.has_ended && end == self.bytes.len(),
        }))
    }

    /// Passes the text before `offset`, a little at a time.
    pub fn pass_to(&mut self, offset: u64) -> Result<()> {
        while self.reached.offset < offset {
            let end = self.decode_to(offset.min(self.reached.offset + 4 * HEAD_BYTES))?;
            let passed = &self.bytes[(self.reached.offset - self.start) as usize..end];
            if passed.is_empty() {
                return Err(cannot_read(
                    &self.path,
                    bad_data("it ends before what was read of it"),
                ));
            }
            self.crc.update(passed);
            self.reached.pass(passed);
            self.bytes.drain(..end - 1);
            self.start = self.reached.offset - 1;
        }
        Ok(())
    }

    /// That of the text that has been passed.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint { method: Method::Crc, len: self.reached.offset, hash: self.crc.sum().into() }
    }
}
