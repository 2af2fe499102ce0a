//! Finds a *temporary copy*: a new file that is about to replace another, as `sed -i` writes one.
//!
//! Its name tells nothing, but one of the two files starts with all of the other. Such a file waits
//! while it is open, and for a moment after. If it keeps its name, it is input of its own.

use std::time::{Duration, Instant};

use penstock_core::error::Result;
use penstock_core::time::{Timestamp, secs};

use super::super::folder::Folder;
use super::starts::{self, HEAD_BYTES, StartIndex};
use super::waiting::{Cause, LONG_WAIT};
use crate::connectors::files::input::hash_ends;
use crate::storage::writers::Writers;
use crate::storage::{Handle, Stat, disk};

/// The time that a program gets between closing a copy and renaming it.
const RENAMED_WITHIN: Duration = Duration::from_millis(250);

/// A temporary copy is written at least this fast. What takes longer is a log that starts like another.
const BYTES_A_SECOND: u64 = 1 << 20;

pub(super) struct Rewrites {
    /// The files of the last listing that were still to be planned when one first seemed to be a
    /// temporary copy. So a backlog of finished files costs nothing.
    queued: Option<StartIndex>,
    listed_at: Instant,
}

impl Rewrites {
    /// For a listing that has just been made.
    pub fn new() -> Self {
        Self { queued: None, listed_at: Instant::now() }
    }

    /// Why a file of a new name must wait, which may take a moment to tell. `queued` are the files
    /// that are still to be planned, and `read` those that have been.
    pub fn cause_to_wait<'a>(
        &mut self,
        folder: &Folder,
        file: &Handle,
        stat: Stat,
        queued: impl Iterator<Item = &'a str>,
        read: &StartIndex,
        writers: &mut Writers,
    ) -> Result<Option<Cause>> {
        let age = Timestamp::now().since(stat.modified);
        if file.is_object() || age >= LONG_WAIT {
            return Ok(None);
        }
        // A time in the future must not make each of many files wait.
        let pause = RENAMED_WITHIN.saturating_sub(age.max(self.listed_at.elapsed()));
        if pause.is_zero() && !writers.have_open(&file.path) {
            return Ok(None);
        }
        self.queued.get_or_insert_with(|| {
            let mut index = StartIndex::default();
            queued.for_each(|name| index.insert(name, &starts::of_name(folder, name)));
            index
        });
        let Some(original) = self.original_of(folder, file, stat, read)? else {
            return Ok(None);
        };
        if writers.have_open(&file.path) {
            let now = Timestamp::now().max(folder.cx.now());
            let open_for = now.since(disk::born(&file.path).unwrap_or(stat.modified));
            let is_overdue =
                open_for >= LONG_WAIT + secs(1) * (original.len / BYTES_A_SECOND) as u32;
            return Ok((!is_overdue).then_some(Cause::Open));
        }
        std::thread::sleep(pause);
        Ok((disk::stat(&file.path)? != Some(stat)).then_some(Cause::Changing))
    }

    /// A file that has been read or is no newer, and is equal to this one as far as the shorter goes.
    fn original_of(
        &self,
        folder: &Folder,
        file: &Handle,
        stat: Stat,
        read: &StartIndex,
    ) -> Result<Option<Stat>> {
        let head = file.read_at(0, HEAD_BYTES)?;
        // A longer array differs from a shorter one in the bracket that closes that.
        let closing = if folder.has_enclosed_rows(&head) { "\r\n]\r\n".len() as u64 } else { 0 };
        for start in starts::of_head(folder, &head) {
            let queued = self.queued.iter().flat_map(|queued| queued.find(start));
            let read = read.find(start).map(|name| (name, true));
            for (name, is_read) in read.chain(queued.map(|name| (name, false))) {
                let Ok(Some(other)) = Handle::open(&folder.path(name)) else { continue };
                let found = other.stat()?;
                let len = found.len.min(stat.len).saturating_sub(closing);
                if found.id != stat.id
                    && (is_read || found.modified <= stat.modified)
                    && hash_ends(&other, len)? == hash_ends(file, len)?
                {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }
}
