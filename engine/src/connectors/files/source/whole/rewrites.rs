//! Finds a *temporary copy*: a new file that is about to replace another, as `sed -i` writes one.
//!
//! Its name tells nothing, but one of the two files starts with all of the other. Such a file waits
//! while it is open, and for a moment after. If it keeps its name, it is input of its own.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use penstock_core::connector::Ledger;
use penstock_core::error::Result;
use penstock_core::time::{Timestamp, secs};
use twox_hash::XxHash3_64;

use super::super::folder::Folder;
use super::index::NameIndex;
use super::waiting::{Cause, LONG_WAIT};
use crate::connectors::files::input::hash_ends;
use crate::format::Layout;
use crate::storage::writers::Writers;
use crate::storage::{Handle, Stat, disk};

/// The time that a program gets between closing a copy and renaming it.
const RENAMED_WITHIN: Duration = Duration::from_millis(250);

/// A temporary copy is written at least this fast. What takes longer is a log that starts like another.
const BYTES_A_SECOND: u64 = 1 << 20;

const HEAD_BYTES: u64 = 4 << 10;

/// The folder's files by how they start. It is filled only once a file may be a temporary copy, so a
/// backlog of finished files costs nothing.
pub(super) struct Rewrites {
    by_start: NameIndex,
    /// The index has all the files of the last listing.
    is_complete: bool,
    listed_at: Instant,
}

impl Rewrites {
    pub fn new() -> Self {
        Self { by_start: NameIndex::default(), is_complete: false, listed_at: Instant::now() }
    }

    pub fn note_changes<'a>(&mut self, names: impl Iterator<Item = &'a str>) {
        names.for_each(|name| self.by_start.remove(name));
        (self.is_complete, self.listed_at) = (false, Instant::now());
    }

    /// Why a file of a new name must wait, which may take a moment to tell. `queued` are the files
    /// that are still to be planned.
    pub fn cause_to_wait<'a>(
        &mut self,
        folder: &Folder,
        file: &Handle,
        stat: Stat,
        queued: impl Iterator<Item = &'a str>,
        ledger: &'a Ledger,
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
        self.complete(folder, queued.chain(ledger.keys()));
        let Some(original) = self.original_of(folder, file, stat, ledger)? else {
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

    /// Brings the index up to date, once for each listing.
    fn complete<'a>(&mut self, folder: &Folder, names: impl Iterator<Item = &'a str>) {
        if std::mem::replace(&mut self.is_complete, true) {
            return;
        }
        let names: HashSet<_> = names.collect();
        self.by_start.retain(|name| names.contains(name));
        for name in names {
            if !self.by_start.contains(name) {
                // A file that cannot be read now is no original, and is reported in its own turn.
                let head = open(folder, name).and_then(|file| file.read_at(0, HEAD_BYTES).ok());
                self.by_start.insert(name, starts_of(folder, &head.unwrap_or_default()));
            }
        }
    }

    /// A file that has been read or is no newer, and is equal to this one as far as the shorter goes.
    fn original_of(
        &self,
        folder: &Folder,
        file: &Handle,
        stat: Stat,
        ledger: &Ledger,
    ) -> Result<Option<Stat>> {
        let head = file.read_at(0, HEAD_BYTES)?;
        // A longer array differs from a shorter one in the bracket that closes that.
        let closing = if folder.has_enclosed_rows(&head) { "\r\n]\r\n".len() as u64 } else { 0 };
        for start in starts_of(folder, &head) {
            for name in self.by_start.find(start) {
                let Some(other) = open(folder, name) else { continue };
                let found = other.stat()?;
                let len = found.len.min(stat.len).saturating_sub(closing);
                if found.id != stat.id
                    && (ledger.contains(name) || found.modified <= stat.modified)
                    && hash_ends(&other, len)? == hash_ends(file, len)?
                {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }
}

fn open(folder: &Folder, name: &str) -> Option<Handle> {
    Handle::open(&folder.path(name)).ok().flatten()
}

/// Hashes of all of a full `head`, which few files share, and of its first row, which even a
/// short copy has.
fn starts_of(folder: &Folder, head: &[u8]) -> Vec<u64> {
    let first_row = match folder.format.layout() {
        Layout::Text(text) => text.first_row_end(head, &folder.schema),
        Layout::Binary(_) => None,
    };
    let full = (head.len() as u64 == HEAD_BYTES).then_some(head.len());
    full.into_iter().chain(first_row).map(|len| XxHash3_64::oneshot(&head[..len])).collect()
}
