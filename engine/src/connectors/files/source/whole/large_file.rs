//! A file that takes several batches, between one and the next.

use std::collections::VecDeque;

use penstock_core::error::Result;
use penstock_core::time::Timestamp;

use super::super::folder::Folder;
use super::ending::History;
use super::entry::{Entry, Partly};
use super::parts::{Cutter, Part};

pub(super) struct LargeFile {
    pub name: String,
    pub cutter: Cutter,
    /// Its entry for when all parts have been planned, and its history if those are all of it.
    entry: Entry,
    pub finished: Option<History>,
    /// See [`Cutter::holds`]. They are found with the first part.
    holds: Option<VecDeque<Timestamp>>,
}

impl LargeFile {
    pub fn new(name: &str, cutter: Cutter, entry: Entry, finished: Option<History>) -> Self {
        Self { name: name.to_owned(), cutter, entry, finished, holds: None }
    }

    /// The next part, and the entry to commit with it.
    pub fn next_part(&mut self, folder: &Folder) -> Result<(Part, Entry)> {
        let budget = folder.max_part_bytes().unwrap_or(u64::MAX);
        let (part, entry) = (self.cutter.next(folder, budget)?, self.entry.clone());
        if part.is_last {
            return Ok((part, entry));
        }
        if let Some(holds) = &mut self.holds {
            holds.pop_front();
        } else if folder.needs_holds() {
            self.holds = Some(self.cutter.holds(folder, budget)?);
        }
        let read = self.cutter.fingerprint()?;
        let partly = Partly { cut: read.is_none().then_some(self.cutter.at), is_reported: false };
        let content = read.or(entry.content);
        Ok((part, Entry { content, kept: true, partly: Some(partly), ..entry }))
    }

    /// How far its unread parts let the watermark go.
    pub fn hold(&self) -> Timestamp {
        self.holds.iter().flatten().next().copied().unwrap_or(Timestamp::MIN)
    }

    /// Its unread bytes. Of a compressed or binary file, all count until the last has been read.
    pub fn lag(&self) -> u64 {
        self.entry.stat.len.saturating_sub(self.cutter.stored_offset().unwrap_or(0))
    }
}
