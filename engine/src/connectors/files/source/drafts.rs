//! Finds a new file that is about to replace another, as the one that `sed -i` writes is.
//!
//! Its name tells nothing, but one of the two files starts with all of the other. Such a file waits
//! while it is open, and for a moment after. If it keeps its name, it is a delivery of its own.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use penstock_core::connector::Ledger;
use penstock_core::error::Result;
use penstock_core::time::{Timestamp, secs};
use twox_hash::XxHash3_64;

use super::super::fs::{self, Handle, Stat};
use super::super::input::mark;
use super::Folder;
use super::readiness::LONG_WAIT;
use super::writers::Writers;
use crate::format::Layout;

/// The time that a program gets between closing a draft and renaming it.
const RENAMED_WITHIN: Duration = Duration::from_millis(250);

/// A draft is written at least this fast. What takes longer is a log that starts like another.
const BYTES_A_SECOND: u64 = 1 << 20;

const HEAD_BYTES: u64 = 4 << 10;

/// No more files than this are tried for one start.
const TRIED: usize = 16;

/// The folder's files by how they start. It is filled only once a file may be a draft, so a backlog
/// of finished files costs nothing.
pub(super) struct Drafts {
    by_start: BTreeSet<(u64, String)>,
    starts: HashMap<String, Vec<u64>>,
    is_complete: bool,
    listed_at: Instant,
}

/// What a new file has turned out to be.
pub(super) enum Verdict {
    Delivery,
    OpenDraft,
    /// It no longer has its name, or has changed.
    Moved,
}

impl Drafts {
    pub fn new() -> Self {
        let (by_start, starts) = Default::default();
        Self { by_start, starts, is_complete: false, listed_at: Instant::now() }
    }

    pub fn note_changes<'a>(&mut self, names: impl Iterator<Item = &'a str>) {
        names.for_each(|name| self.remove(name));
        (self.is_complete, self.listed_at) = (false, Instant::now());
    }

    fn remove(&mut self, name: &str) {
        for start in self.starts.remove(name).into_iter().flatten() {
            self.by_start.remove(&(start, name.to_owned()));
        }
    }

    /// Judges a file of a new name, which may take a moment. `queued` are those still to be taken.
    pub fn judge<'a>(
        &mut self,
        folder: &Folder,
        (file, stat): (&Handle, Stat),
        queued: impl Iterator<Item = &'a str>,
        ledger: &'a Ledger,
        writers: &mut Writers,
    ) -> Result<Verdict> {
        let age = Timestamp::now().since(stat.modified);
        if file.is_object() || age >= LONG_WAIT {
            return Ok(Verdict::Delivery);
        }
        // A time in the future must not make each of many files wait.
        let pause = RENAMED_WITHIN.saturating_sub(age.max(self.listed_at.elapsed()));
        if pause.is_zero() && !writers.have_open(&file.path) {
            return Ok(Verdict::Delivery);
        }
        self.complete(folder, queued.chain(ledger.keys()));
        let Some(original) = self.original_of(folder, file, stat, ledger)? else {
            return Ok(Verdict::Delivery);
        };
        if writers.have_open(&file.path) {
            let now = Timestamp::now().max(folder.cx.now());
            let open_for = now.since(fs::born(&file.path).unwrap_or(stat.modified));
            let is_overdue =
                open_for >= LONG_WAIT + secs(1) * (original.len / BYTES_A_SECOND) as u32;
            return Ok(if is_overdue { Verdict::Delivery } else { Verdict::OpenDraft });
        }
        std::thread::sleep(pause);
        Ok(if fs::stat(&file.path)? == Some(stat) { Verdict::Delivery } else { Verdict::Moved })
    }

    fn complete<'a>(&mut self, folder: &Folder, names: impl Iterator<Item = &'a str>) {
        if std::mem::replace(&mut self.is_complete, true) {
            return;
        }
        let names: HashSet<_> = names.collect();
        let gone = self.starts.keys().filter(|name| !names.contains(name.as_str()));
        gone.cloned().collect::<Vec<_>>().iter().for_each(|name| self.remove(name));
        for name in names {
            if !self.starts.contains_key(name) {
                // A file that cannot be read now is no original, and is reported in its own turn.
                let head = open(folder, name).and_then(|file| file.read_at(0, HEAD_BYTES).ok());
                let starts = starts_of(folder, &head.unwrap_or_default());
                self.by_start.extend(starts.iter().map(|start| (*start, name.to_owned())));
                self.starts.insert(name.to_owned(), starts);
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
        let closing = if is_enclosed(folder, &head) { "\r\n]\r\n".len() as u64 } else { 0 };
        for start in starts_of(folder, &head) {
            let alike = self.by_start.range((start, String::new())..);
            for (_, name) in alike.take_while(|(other, _)| *other == start).take(TRIED) {
                let Some(other) = open(folder, name) else { continue };
                let found = other.stat()?;
                let len = found.len.min(stat.len).saturating_sub(closing);
                if found.id != stat.id
                    && (ledger.contains(name) || found.modified <= stat.modified)
                    && mark(&other, len)? == mark(file, len)?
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

fn is_enclosed(folder: &Folder, head: &[u8]) -> bool {
    matches!(folder.format.layout(), Layout::Text(text) if text.closing_byte(head, &folder.schema).is_some())
}

/// Hashes of all of a full `head`, which few files share, and of its first row, which even a
/// short draft has.
fn starts_of(folder: &Folder, head: &[u8]) -> Vec<u64> {
    let first_row = match folder.format.layout() {
        Layout::Text(text) => text.first_row_end(head, &folder.schema),
        Layout::Binary(_) => None,
    };
    let full = (head.len() as u64 == HEAD_BYTES).then_some(head.len());
    full.into_iter().chain(first_row).map(|len| XxHash3_64::oneshot(&head[..len])).collect()
}
