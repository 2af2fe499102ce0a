//! One version of an object in a bucket, and reading it as a stream.

use std::fmt::Debug;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use penstock_core::error::Result;
use penstock_core::time::Timestamp;
use serde::{Deserialize, Serialize};

/// The start of an object is read again and again, to tell its form, and so a bucket keeps it.
pub(super) const START_BYTES: u64 = 256 << 10;

/// A stream's first request covers a split of 1 MiB with its last row. Later ones grow to the
/// greater size.
const FIRST_BLOCK_BYTES: u64 = (1 << 20) + (128 << 10);
const MAX_BLOCK_BYTES: u64 = 8 << 20;

/// One version of an object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Object {
    pub len: u64,
    /// In whole seconds, since a listing may be more exact than a request for the one object.
    pub modified: Timestamp,
    pub etag: Option<String>,
}

pub(crate) trait ReadObject: Debug + Send + Sync {
    /// The bytes from `start` to `end`, or fewer where `object` ends. It fails if that version has
    /// been replaced.
    fn read_range(&self, url: &Path, object: &Object, start: u64, end: u64) -> Result<Vec<u8>>;
}

/// A range of an object, fetched a block at a time. No connection stays open between blocks.
pub(super) struct Blocks {
    bucket: Arc<dyn ReadObject>,
    url: PathBuf,
    object: Object,
    block: Cursor<Vec<u8>>,
    /// Where the next block starts, and its size.
    next: u64,
    size: u64,
    end: u64,
}

impl Blocks {
    pub fn new(
        bucket: Arc<dyn ReadObject>,
        url: &Path,
        object: &Object,
        start: u64,
        end: u64,
    ) -> Self {
        let (url, object, end) = (url.to_owned(), object.clone(), end.min(object.len));
        Self {
            bucket,
            url,
            object,
            block: Cursor::default(),
            next: start,
            size: FIRST_BLOCK_BYTES,
            end,
        }
    }
}

impl Read for Blocks {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.block.position() == self.block.get_ref().len() as u64 && self.next < self.end {
            let mut end = START_BYTES;
            if self.next >= START_BYTES {
                (end, self.size) = (self.next + self.size, MAX_BLOCK_BYTES.min(2 * self.size));
            }
            let end = end.min(self.end);
            let bytes = self.bucket.read_range(&self.url, &self.object, self.next, end);
            (self.block, self.next) = (Cursor::new(bytes.map_err(io::Error::other)?), end);
        }
        self.block.read(into)
    }
}
