//! The file source. It reads each row once, and its ledger in the checkpoint says what has been read.
//!
//! A `listing` gives the files' names. One of two planners turns them into splits: `tail` follows
//! logs through rotation, and `whole` serves every other source.

mod folder;
mod holds;
mod leaving;
mod listing;
mod manifest;
mod own_output;
mod selection;
mod tail;
mod whole;

use std::sync::Arc;

use folder::Folder;
use listing::Listing;
use penstock_core::connector::{
    Description, Planner, ReadContext, Reader, Source, SourceContext, Split, TimeOrder,
};
use penstock_core::error::Result;
use penstock_core::record::{Record, Schema};

use super::builder::Files;
use super::input::Piece;
use crate::format::{FileFormat, FormatContext, Layout, ReadFiles, Role};
use crate::storage::disk;

impl<T: Record, F: ReadFiles<T>> Source<T> for Files<F> {
    fn describe(&self) -> Description {
        // A record with type parameters is stored by its fields once its schema has been asked for.
        T::schema();
        let order = if self.source.unordered { TimeOrder::None } else { TimeOrder::BySplit };
        let description = self.description().in_time_order(order);
        if self.source.removes_input() { description.consuming() } else { description }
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
                Layout::Text(_) => {
                    self.caches.line_counts.locate(&piece, piece.excerpt_at, position)
                }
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
            id: listing.is_on_disk().then(|| disk::folder_id(listing.root())).flatten(),
            listing,
            pattern: self.source.pattern(&self.path),
            options: self.source.clone(),
            format: self.format.clone(),
            caches: self.caches.clone(),
            schema,
            cx: cx.clone(),
        };
        whole::check_has_files(&folder)?;
        Ok(match self.source.tail {
            true => Box::new(tail::TailPlanner::new(folder)?),
            false => Box::new(whole::FilePlanner::new(folder)?),
        })
    }

    fn piece(&self, split: &Split) -> Result<Piece> {
        let mut piece = Piece::of_split(split)?;
        let bucket = self.remote.bucket(&self.path)?.map(|bucket| bucket as _);
        piece.path.connect(bucket, &self.caches.kept_open, piece.id);
        Ok(piece)
    }
}
