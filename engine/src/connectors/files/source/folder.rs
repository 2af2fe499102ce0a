//! What both planners work on.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::connector::{Backlog, Purpose, SourceContext, Split};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::Schema;
use penstock_core::time::{Timestamp, days};

use super::super::builder::SourceCaches;
use super::super::input::Piece;
use super::super::options::SourceOptions;
use super::listing::Listing;
use crate::format::{FileFormat, Layout};
use crate::storage::cannot;

/// A folder is one partition.
pub(super) const PARTITION: &str = "0";

/// How often one plan looks again for files that move while it looks.
pub(super) const MAX_LOOKS: u32 = 100;

/// How soon a planner that waits for a file looks at it again.
pub(super) const RETRY_AFTER: Duration = Duration::from_millis(10);

/// However small a batch is, a file of this size is not read in parts.
const MIN_PART_BYTES: u64 = 16 << 10;

/// How soon to list again. Watching a large folder takes at most half a percent of a core, unless
/// a listing takes over 25 ms.
pub(super) fn pause_after(listing_took: Duration) -> Duration {
    (listing_took * 200).clamp(Duration::from_millis(100), Duration::from_secs(5))
}

pub(super) struct Folder {
    /// The path as it was given, with the `glob`.
    pub pattern: PathBuf,
    pub options: SourceOptions,
    pub format: Arc<dyn FileFormat>,
    pub caches: Arc<SourceCaches>,
    pub listing: Listing,
    /// On a disk, it tells the folder from a copy of it and from another.
    pub id: Option<u64>,
    pub schema: Schema,
    pub cx: SourceContext,
}

impl Folder {
    pub fn path(&self, name: &str) -> PathBuf {
        self.listing.root().join(name)
    }

    /// Whether files are archived or deleted once they are read. A table never does that.
    pub fn removes_input(&self) -> bool {
        self.options.removes_input() && self.cx.purpose() == Purpose::Stream
    }

    /// Whether the files are the table of a join, which must be whole.
    pub fn is_lookup(&self) -> bool {
        self.cx.purpose() == Purpose::Lookup
    }

    /// Whether it is worth finding the [holds](super::holds) of unread files.
    pub fn needs_holds(&self) -> bool {
        self.cx.needs_peeks() && !self.options.unordered
    }

    /// The most that a batch may take of one file, if there is a limit.
    pub fn max_part_bytes(&self) -> Option<u64> {
        let is_limited = self.options.max_files.is_none() && !self.cx.is_one_batch();
        is_limited.then(|| self.cx.max_batch_bytes().max(MIN_PART_BYTES))
    }

    /// The backlog of unread files with this least hold, if there are any. After files have moved,
    /// there may be others that nothing is known of.
    pub fn backlog(&self, hold: Option<Timestamp>, have_moved: bool) -> Backlog {
        match hold {
            _ if have_moved => Backlog::Unordered,
            Some(hold) => Backlog::HeldAt(hold),
            None => Backlog::None,
        }
    }

    /// Whether a byte follows all the rows of a file that starts with `head`, as a bracket ends an array.
    pub fn has_enclosed_rows(&self, head: &[u8]) -> bool {
        matches!(self.format.layout(), Layout::Text(text) if text.closing_byte(head, &self.schema).is_some())
    }

    /// Ends a run that would otherwise succeed without the files that it cannot catch.
    pub fn keeps_moving(&self) -> Error {
        let error = Error::new(ErrorKind::Io, "its files keep moving: start the query again");
        error.context(cannot("read", &self.pattern))
    }

    pub fn forget_after(&self) -> Duration {
        self.options.forget_after.unwrap_or(days(1))
    }
}

pub(super) fn split_of_range(piece: &Piece, Range { start, end }: Range<u64>) -> Result<Split> {
    let piece = Piece { range: Some((start, end)), ..piece.clone() };
    Ok(Split::new(PARTITION, &piece)?.sized(end - start))
}
