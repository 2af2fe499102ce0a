//! A file as a format sees it.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use penstock_core::error::Result;

use super::messages::{bad_data, cannot_read};
use crate::sealed::Sealed;

/// The byte-order mark of UTF-8.
pub(crate) const BOM: &[u8] = "\u{feff}".as_bytes();

/// One version of a file, and the part of it to read. The source supplies it, wherever the file is,
/// and fails rather than give the bytes of another version.
pub trait InputFile: Sealed + Send + Sync {
    /// Its path or URL.
    fn path(&self) -> &Path;

    /// How many bytes it is stored in. What has been added since it was planned is left alone.
    fn size(&self) -> u64;

    /// Tells it from other files that have had its path and size, for a cache.
    fn version(&self) -> u64;

    /// The part to read, as the format's [`Layout`](super::Layout) gave it, or `None` for all of it.
    fn range(&self) -> Option<Range<u64>>;

    /// Whether its range is one of [`TextLayout::next_ranges`](super::TextLayout::next_ranges).
    #[doc(hidden)]
    fn is_piecewise(&self) -> bool;

    /// How many bytes of its text were read before it grew, where no range can say so.
    #[doc(hidden)]
    fn already_read(&self) -> u64;

    /// The `len` stored bytes at `offset`, or fewer where the file ends.
    fn read_at(&self, offset: u64, len: u64) -> Result<Vec<u8>>;

    /// The stored bytes from `offset` on.
    fn bytes(&self, offset: u64) -> Result<Box<dyn Read + Send>>;

    /// The text from `offset` on, decompressed and as UTF-8. `offset` may be other than 0 only in a
    /// file that is stored that way, or from the byte before a range on.
    fn text(&self, offset: u64) -> Result<Box<dyn Read + Send>>;
}

impl dyn InputFile + '_ {
    /// The first `len` bytes of the text, without a byte-order mark, and whether they are all of it.
    pub(crate) fn head(&self, len: usize) -> Result<(Vec<u8>, bool)> {
        let mut head = Vec::with_capacity(len.min(self.size() as usize));
        let read = self.text(0)?.take(len as u64).read_to_end(&mut head);
        let whole = read.map_err(|error| cannot_read(self.path(), error))? < len;
        head.drain(..if head.starts_with(BOM) { BOM.len() } else { 0 });
        Ok((head, whole))
    }

    /// Refuses to skip the row on `line`, if its text goes on to an `end` beyond what was read of it.
    pub(super) fn check_skipped(&self, end: u64, line: u64) -> Result<()> {
        if end <= self.already_read() {
            return Ok(());
        }
        let error = bad_data(format_args!(
            "the row on line {line} was read when the file seemed complete, and the file has grown \
             since, so that row was cut short. To go on, put the rows from that line on in a file \
             of another name, below the header if there is one, and remove this file. For files \
             that are written in pieces, see `settle_time` and `tail`"
        ));
        Err(cannot_read(self.path(), error))
    }
}
