//! The file source. What it has read is in its ledger.

mod aside;
mod departed;
mod drafts;
mod keys;
mod known;
mod listing;
mod log;
mod neighbours;
mod own;
mod readiness;
mod resemblance;
mod rotation;
mod seen;
mod splits;
mod table;
mod tail;
mod tidy;
mod whole;
mod writers;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use listing::Listing;
pub(super) use listing::natural;
use penstock_core::connector::{
    Backlog, Description, Planner, Purpose, ReadContext, Reader, Source, SourceContext, Split,
};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::{Record, Schema};
use penstock_core::time::days;

use super::builder::{Files, SourceCaches};
use super::fs;
use super::input::Piece;
use super::options::SourceOptions;
use crate::format::{FileFormat, FormatContext, Layout, ReadFiles, Role};

/// A folder is one partition.
const PARTITION: &str = "0";

/// How often one plan looks again for files that move while it looks.
const MAX_LOOKS: u32 = 100;

/// How soon a planner that waits for a file looks at it again.
const RETRY_AFTER: Duration = Duration::from_millis(10);

impl<T: Record, F: ReadFiles<T>> Source<T> for Files<F> {
    fn describe(&self) -> Description {
        // A record with type parameters is stored by its fields once its schema has been asked for.
        T::schema();
        if self.source.takes_away() { self.description().consuming() } else { self.description() }
    }

    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        let schema = self.schema.clone().unwrap_or_else(T::schema);
        self.check(Role::Source)?;
        self.format.check_readable(&FormatContext::new(&schema))?;
        self.planner_of(schema, cx)
    }

    fn open(&self, split: &Split, cx: &ReadContext<'_>) -> Result<Box<dyn Reader<T>>> {
        let schema = self.schema.clone().unwrap_or_else(T::schema);
        self.format
            .reader(Arc::new(self.piece(split)?), &FormatContext::new(&schema).reading::<T>(cx))
    }

    fn locate(&self, split: &Split, position: u64) -> String {
        let name = |piece: Piece| {
            let place = match self.format.layout() {
                Layout::Text(_) => self.caches.line_counts.locate(&piece, position),
                Layout::Binary(binary) => binary.locate(&piece, position),
            };
            format!("{}, {place}", piece.path.display())
        };
        self.piece(split).map_or_else(|error| error.to_string(), name)
    }
}

impl<F: FileFormat> Files<F> {
    fn planner_of(&self, schema: Schema, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        let listing = Listing::new(&self.path, &self.source, &self.remote, cx.written_folders())?;
        let folder = Folder {
            id: listing.bucket().is_none().then(|| fs::folder_id(&listing.root)).flatten(),
            listing,
            pattern: self.source.pattern(&self.path),
            options: self.source.clone(),
            format: self.format.clone(),
            caches: self.caches.clone(),
            schema,
            cx: cx.clone(),
        };
        table::check_has_files(&folder)?;
        Ok(match self.source.tail {
            true => Box::new(tail::TailPlanner::new(folder)?),
            false => Box::new(whole::FilePlanner::new(folder)?),
        })
    }

    fn piece(&self, split: &Split) -> Result<Piece> {
        let mut piece: Piece = split.spec()?;
        piece.path.reach_by(self.remote.bucket(&self.path)?);
        piece.path.reach_through(&self.caches.kept_open, piece.id);
        Ok(piece)
    }
}

/// What either planner works on.
struct Folder {
    /// The path as it was given, with the `glob`.
    pattern: PathBuf,
    options: SourceOptions,
    format: Arc<dyn FileFormat>,
    caches: Arc<SourceCaches>,
    listing: Listing,
    /// On a disk, it tells the folder from a copy of it and from another.
    id: Option<u64>,
    schema: Schema,
    cx: SourceContext,
}

impl Folder {
    fn path(&self, name: &str) -> PathBuf {
        self.listing.root.join(name)
    }

    fn tidies(&self) -> bool {
        self.options.takes_away() && self.cx.purpose() == Purpose::Stream
    }

    fn backlog(&self, has_more: bool) -> Backlog {
        match (has_more, self.options.unordered) {
            (false, _) => Backlog::None,
            (true, true) => Backlog::Unordered,
            (true, false) => Backlog::Partitions(vec![PARTITION.to_owned()]),
        }
    }

    /// Ends a run that would otherwise succeed without the files that it cannot catch.
    fn keeps_moving(&self) -> Error {
        let error = Error::new(ErrorKind::Io, "its files keep moving: start the query again");
        error.context(fs::cannot("read", &self.pattern))
    }

    fn forget_after(&self) -> Duration {
        self.options.forget_after.unwrap_or(days(1))
    }
}

fn split_of_range(piece: &Piece, Range { start, end }: Range<u64>) -> Result<Split> {
    let piece = Piece { range: Some((start, end)), ..piece.clone() };
    Ok(Split::new(PARTITION, &piece)?.sized(end - start))
}
