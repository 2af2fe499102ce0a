//! Cuts the unread files into batches, and says how far those that are left let the watermark go.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use penstock_core::connector::{
    Backlog, Batch, Ledger, Offset, Planner, Purpose, SourceContext, Split,
};
use penstock_core::error::{Result, refused};
use penstock_core::record::Schema;
use penstock_core::time::Timestamp;

use super::super::builder::Delta;
use super::follower::{Follower, OnChange, Unread};
use super::reader::Piece;
use super::start::Position;
use crate::format::Role;
use crate::format::arrow::Decoder;
use crate::storage::{disk, side_by_side};

const PARTITION: &str = "delta";

/// The footers of so many files are fetched side by side.
const FOOTERS_AT_ONCE: usize = 64;

/// What a row group counts as at least, so that a batch has no more splits than is cheap.
const LEAST_BYTES: u64 = 4 << 10;

pub(super) struct TablePlanner {
    cx: SourceContext,
    follower: Follower,
    max_files: Option<usize>,
    /// A batch of changes ends only between versions, so that no result shows half of one.
    takes_whole_versions: bool,
    is_frozen: bool,
    unread: VecDeque<Unread>,
    /// How many rows of the first of them have been planned.
    planned_rows: u64,
    holds: Holds,
    /// Where the last batch has ended.
    position: Position,
}

impl TablePlanner {
    pub fn start(
        table: &Delta,
        record: (Schema, Decoder),
        on_change: OnChange,
        cx: &SourceContext,
    ) -> Result<Self> {
        table.check(Role::Source)?;
        let (location, is_stream) = (table.location()?, cx.purpose() == Purpose::Stream);
        if table.start.is_some() && !is_stream {
            return Err(refused(
                "a starting version or time is for a stream, and this is read as a table",
            ));
        }
        let is_own = |folder: &_| disk::resolved(folder) == disk::resolved(&table.path);
        if is_stream && cx.written_folders().iter().any(|folder| is_own(folder)) {
            return Err(refused(format!(
                "the query would read its own output in {}: write to another table",
                table.path.display()
            )));
        }
        let saved: Option<Position> = cx.start()?;
        let newest = location.require(saved.as_ref().map(|saved| &*saved.table))?;
        let takes_whole_versions = on_change == OnChange::Follow;
        let position = match saved {
            Some(saved) => saved,
            None => Position::first(table.start, takes_whole_versions, &newest, &location)?,
        };
        let (mut follower, files) = Follower::new(location, &newest, &position, record, on_change)?;
        let mut unread = VecDeque::from(files);
        if is_stream {
            follower.look(&mut unread)?;
        }
        let is_begun = |file: &Unread| {
            (file.version, file.is_snapshot) == (position.version, position.is_snapshot)
        };
        unread.retain(|file| !is_begun(file) || file.index >= position.files);
        if let Some(refusal) =
            follower.refusal.as_ref().filter(|_| follower.next == position.version)
        {
            return Err(refusal.clone());
        }
        Ok(Self {
            cx: cx.clone(),
            follower,
            max_files: table.max_files,
            takes_whole_versions,
            is_frozen: !is_stream,
            planned_rows: if unread.front().is_some_and(is_begun) { position.rows } else { 0 },
            unread,
            holds: Holds::default(),
            position,
        })
    }

    /// Takes a batch's row groups from the unread files.
    fn take(&mut self) -> Result<Vec<Split>> {
        let (mut splits, mut files, mut bytes, mut version) = (Vec::new(), 0, 0, None);
        let mut footers = VecDeque::new();
        let (max_files, max_bytes) = match self.max_files {
            Some(files) => (files, u64::MAX),
            None => (usize::MAX, self.cx.max_batch_bytes().max(1)),
        };
        while let Some(file) = self.unread.front() {
            let must_go_on = self.takes_whole_versions && version == Some(file.version);
            if !must_go_on && (files >= max_files || bytes >= max_bytes) {
                break;
            }
            if footers.is_empty() {
                // No more are fetched than have been used, as a batch may end at any of them.
                let next: Vec<_> =
                    self.unread.iter().take(files.clamp(1, FOOTERS_AT_ONCE)).collect();
                let location = &self.follower.location;
                footers = side_by_side(&next, |file| file.groups(location))?.into();
            }
            for (rows, size) in footers.pop_front().into_iter().flatten() {
                if rows.start < self.planned_rows {
                    continue;
                } else if bytes >= max_bytes && !self.takes_whole_versions {
                    return Ok(splits);
                }
                splits.push(split(file, Some(rows.start))?.sized(size));
                (bytes, self.planned_rows) = (bytes + size.max(LEAST_BYTES), rows.end);
            }
            (files, version, self.planned_rows) = (files + 1, Some(file.version), 0);
            self.unread.pop_front();
            self.holds.pop_front();
        }
        Ok(splits)
    }

    /// A compaction or a clustering leaves a file's rows in any order, so its first rows say nothing
    /// of the rest. A peek therefore reads all of each unread file, once.
    fn backlog(&mut self) -> Result<Backlog> {
        if self.unread.is_empty() && self.follower.refusal.is_none() {
            return Ok(Backlog::None);
        } else if self.follower.refusal.is_some()
            || !self.cx.needs_peeks()
            || self.cx.is_one_batch()
        {
            return Ok(Backlog::Unordered);
        }
        let new: Vec<_> = self.unread.range(self.holds.by_file.len()..).collect();
        let peek = |file: &&Unread| match self.cx.is_stopping() {
            true => Ok(Timestamp::MIN),
            false => Ok(self.cx.peek(&split(file, None)?)),
        };
        side_by_side(&new, peek)?.into_iter().for_each(|hold| self.holds.push_back(hold));
        Ok(Backlog::HeldAt(self.holds.least()))
    }

    fn next_position(&self) -> Position {
        let (table, rows) = (self.position.table.clone(), self.planned_rows);
        match self.unread.front() {
            Some(&Unread { version, is_snapshot, index, .. }) => {
                Position { table, version, is_snapshot, files: index, rows }
            }
            None => {
                Position { table, version: self.follower.next, is_snapshot: false, files: 0, rows }
            }
        }
    }
}

fn split(unread: &Unread, first_row: Option<u64>) -> Result<Split> {
    Split::new(PARTITION, &Piece { unread: unread.clone(), first_row })
}

impl Planner for TablePlanner {
    fn plan(&mut self, _: &mut Ledger) -> Result<Option<Batch>> {
        if !self.is_frozen {
            self.follower.look(&mut self.unread)?;
        }
        // A commit without rows makes a batch too, or the checkpoint would fall behind the log's retention.
        if self.unread.is_empty() && self.next_position() == self.position {
            return self.follower.refusal.clone().map_or(Ok(None), Err);
        }
        let splits = self.take()?;
        self.position = self.next_position();
        Ok(Some(Batch::new(splits, self.backlog()?)))
    }

    fn offset(&self) -> Result<Offset> {
        Offset::new(&self.position)
    }

    fn freeze(&mut self, _: &mut Ledger) -> Result<()> {
        if !std::mem::replace(&mut self.is_frozen, true) {
            self.follower.look(&mut self.unread)?;
        }
        Ok(())
    }

    fn poll_after(&self) -> Option<Duration> {
        Some(Duration::from_millis(if self.follower.location.bucket.is_some() { 500 } else { 100 }))
    }

    /// In files.
    fn lag_unit(&self) -> Option<&'static str> {
        Some("files")
    }

    fn lag(&self) -> Option<u64> {
        Some(self.unread.len() as u64)
    }
}

/// How far each of the first unread files lets the watermark go.
#[derive(Default)]
struct Holds {
    by_file: VecDeque<Timestamp>,
    /// How many files have each.
    counts: BTreeMap<Timestamp, usize>,
}

impl Holds {
    fn push_back(&mut self, hold: Timestamp) {
        self.by_file.push_back(hold);
        *self.counts.entry(hold).or_default() += 1;
    }

    fn pop_front(&mut self) {
        let Some(hold) = self.by_file.pop_front() else { return };
        let others = self.counts.remove(&hold).map_or(0, |count| count - 1);
        self.counts.extend((others > 0).then_some((hold, others)));
    }

    fn least(&self) -> Timestamp {
        self.counts.keys().next().copied().unwrap_or(Timestamp::MAX)
    }
}
