//! Plans the reading of files that are complete when they appear. The ledger has an entry for each
//! file that has been read, under its name.
//!
//! An entry goes when the source itself has taken its file away, or when listings that did show
//! other files have lacked it for `forget_after`. So a disk that is away for a while costs nothing.
//! The folder is listed only when no file of the last listing is left to read.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use penstock_core::connector::{Batch, Ledger, Offset, Planner, Split};
use penstock_core::error::Result;
use penstock_core::time::{Timestamp, secs};
use serde::{Deserialize, Serialize};

use super::super::format::{self, Format, RANGE_BYTES};
use super::super::fs::Stat;
use super::super::input::{MAGIC_BYTES, Piece, mark};
use super::listing::{natural, pause_after};
use super::{Folder, PARTITION, split_of_range, tidy};

/// The files that have been read are looked at for changes this often, and at the start of a run.
const AUDIT_EVERY: Duration = secs(10);

#[derive(Default, Serialize, Deserialize)]
struct FilesRead {
    files: u64,
    last: Option<String>,
}

/// A file as it was when it was read.
#[derive(Serialize, Deserialize)]
struct Seen {
    stat: Stat,
    mark: Option<u64>,
    /// How many files had been read with this one.
    number: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    missing_since: Option<Timestamp>,
}

pub(super) struct FilePlanner {
    folder: Folder,
    read: FilesRead,
    unread: VecDeque<(String, Stat)>,
    unread_bytes: u64,
    /// The files that have yet to settle, and since when they have been seen as they are.
    settling: HashMap<String, (Stat, Timestamp)>,
    /// A copy of the ledger's `missing_since`, from the first listing on.
    missing: HashMap<String, Timestamp>,
    /// The changes that have been reported.
    changed: HashMap<String, Stat>,
    /// The files to take away, by number, once that many are committed.
    to_tidy: VecDeque<(u64, String, Stat)>,
    committed: u64,
    /// The files that have been taken away, and that the ledger still has.
    tidied: Vec<String>,
    /// The ledger says that a file is missing which is back, and a later run must not believe it.
    needs_commit: bool,
    audited: Option<Timestamp>,
    frozen: bool,
    listing_took: Duration,
}

impl FilePlanner {
    pub fn new(folder: Folder) -> Result<Self> {
        let read: FilesRead = folder.cx.start()?.unwrap_or_default();
        let (unread, settling, missing, changed, to_tidy, tidied) = Default::default();
        Ok(Self {
            committed: read.files,
            folder,
            read,
            unread,
            unread_bytes: 0,
            settling,
            missing,
            changed,
            to_tidy,
            tidied,
            needs_commit: false,
            audited: None,
            frozen: false,
            listing_took: Duration::ZERO,
        })
    }

    fn tidies(&self) -> bool {
        self.folder.files.delete_when_read || self.folder.files.archive_to.is_some()
    }

    fn tidy(&mut self) -> Result<()> {
        let mut due = Vec::new();
        while let Some((_, name, stat)) = self.to_tidy.pop_front_if(|file| file.0 <= self.committed)
        {
            due.push((name, stat));
        }
        self.tidied.extend(tidy::take_away(&self.folder, due)?);
        Ok(())
    }

    fn forget_tidied(&mut self, ledger: &mut Ledger) {
        for name in self.tidied.drain(..) {
            ledger.remove(&name);
            self.missing.remove(&name);
        }
    }

    fn list(&mut self, ledger: &mut Ledger) -> Result<()> {
        self.forget_tidied(ledger);
        let (start, now, first) = (Instant::now(), self.folder.cx.now(), self.audited.is_none());
        let names = self.folder.listing.names()?;
        if first {
            for name in ledger.keys() {
                let since = ledger.get::<Seen>(name)?.and_then(|seen| seen.missing_since);
                self.missing.extend(since.map(|since| (name.to_owned(), since)));
            }
        }
        let audit = self.audited.is_none_or(|then| now.since(then) >= AUDIT_EVERY);
        self.audited = if audit { Some(now) } else { self.audited };
        self.note_missing(&names, ledger, now)?;

        let (mut unread, settling) = (Vec::new(), std::mem::take(&mut self.settling));
        for name in names {
            let known = ledger.contains(&name);
            if known && !audit && !self.tidies() && !self.missing.contains_key(&name) {
                continue;
            }
            let Some(stat) = self.folder.listing.stat(&name)? else { continue };
            // An empty file may be about to be written.
            if known && !self.is_another(&name, stat, ledger, first)? || stat.len == 0 {
                continue;
            }
            let since = settling.get(&name).filter(|(was, _)| stat.is_unchanged(was));
            let since = since.map_or(now, |(_, since)| *since);
            // A modification time in the future only makes the file wait until it has been seen to be still.
            match self.folder.files.settle_time {
                Some(time) if now.since(stat.modified.min(since)) < time => {
                    self.settling.insert(name, (stat, since));
                }
                _ => unread.push((name, stat)),
            }
        }
        unread.sort_by(|a, b| natural(&a.0, &b.0));
        self.unread_bytes = unread.iter().map(|(_, stat)| stat.len).sum();
        self.unread = unread.into();
        self.listing_took = start.elapsed();
        self.tidy()
    }

    fn note_missing(
        &mut self,
        names: &[String],
        ledger: &mut Ledger,
        now: Timestamp,
    ) -> Result<()> {
        // A disk that is not mounted looks like an empty folder.
        if names.is_empty() {
            return Ok(());
        }
        let listed: HashSet<_> = names.iter().map(String::as_str).collect();
        let is_due = |since: &Timestamp| now.since(*since) >= self.folder.forget_after();
        let absent = ledger.keys().filter(|name| !listed.contains(name));
        let absent = absent.filter(|name| self.missing.get(*name).is_none_or(is_due));
        for name in absent.map(str::to_owned).collect::<Vec<_>>() {
            if self.missing.remove(&name).is_some() {
                ledger.remove(&name);
                self.changed.remove(&name);
                continue;
            }
            // A file that only the pattern leaves out today must not be read again tomorrow.
            if self.folder.listing.stat(&name)?.is_none()
                && let Some(seen) = ledger.get::<Seen>(&name)?
            {
                ledger.insert(&name, &Seen { missing_since: Some(now), ..seen })?;
                self.missing.insert(name, now);
            }
        }
        Ok(())
    }

    /// Whether the file under a name that has been read is a new one. If it is the old one, it is
    /// checked for changes.
    fn is_another(
        &mut self,
        name: &str,
        stat: Stat,
        ledger: &mut Ledger,
        first: bool,
    ) -> Result<bool> {
        let Some(seen) = ledger.get::<Seen>(name)? else { return Ok(true) };
        let (path, was_missing) = (self.folder.path(name), self.missing.contains_key(name));
        let unchanged = stat.is_unchanged(&seen.stat);
        if !unchanged && (was_missing || self.changed.get(name) != Some(&stat)) {
            let Some(file) = self.folder.listing.open(name)? else { return Ok(false) };
            let goes_on = mark(&file, seen.stat.len)? == seen.mark;
            // Where files are taken away, a name is free again as soon as its file is committed.
            let is_free = was_missing || self.tidies() && stat.id != seen.stat.id;
            let delivered_again = self.tidies() && stat.len == seen.stat.len;
            if is_free && (!goes_on || delivered_again) {
                return Ok(true);
            }
            self.changed.insert(name.to_owned(), stat);
            tracing::warn!(
                "{} has changed since it was read, and is not read again: it had {} bytes and has {} \
                 now; give new rows a new name, or see `settle_time` and `tail`",
                path.display(),
                seen.stat.len,
                stat.len
            );
        }
        if unchanged && self.tidies() && (first || was_missing) {
            // The run that read it ended before it could take it away.
            let at = self.to_tidy.partition_point(|file| file.0 < seen.number);
            self.to_tidy.insert(at, (seen.number, name.to_owned(), stat));
        }
        if self.missing.remove(name).is_some() {
            ledger.insert(name, &Seen { missing_since: None, ..seen })?;
            self.needs_commit = true;
        }
        Ok(false)
    }

    /// Adds the splits of a file, and records it as read, unless it has gone or is being written again.
    fn take(
        &mut self,
        name: String,
        listed: Stat,
        ledger: &mut Ledger,
        splits: &mut Vec<Split>,
    ) -> Result<()> {
        let files = &self.folder.files;
        let Some(file) = self.folder.listing.open(&name)? else { return Ok(()) };
        let stat = file.stat()?;
        if stat.len == 0 || files.settle_time.is_some() && !stat.is_unchanged(&listed) {
            return Ok(());
        }
        let number = self.read.files + 1;
        let seen = Seen { stat, mark: mark(&file, stat.len)?, number, missing_since: None };
        let (len, encoding, version) = (stat.len, files.encoding.clone(), seen.mark.unwrap_or(0));
        let mut piece = Piece { path: file.place(), len, version, encoding, ..Piece::default() };
        let own = format::own_pieces(files, &piece)?;
        let plain = own.is_none() && piece.is_plain(&file.read_at(0, MAGIC_BYTES)?);
        // Cutting CSV costs a pass over it, which only other workers can repay.
        let shared = plain
            && len > RANGE_BYTES
            && (files.format != Format::Csv || self.folder.cx.workers() > 1);
        let ranges =
            if shared { format::ranges(files, &mut piece, &self.folder.schema)? } else { None };
        match ranges {
            Some(ranges) => {
                for range in ranges {
                    splits.push(split_of_range(&piece, range)?);
                }
            }
            None if own.is_some() => {
                for (piece, bytes) in own.into_iter().flatten() {
                    splits
                        .push(bytes.into_iter().fold(Split::new(PARTITION, &piece)?, Split::sized));
                }
            }
            None if plain && len <= RANGE_BYTES => {
                splits.push(Split::new(PARTITION, &piece)?.sized(len))
            }
            None => splits.push(Split::new(PARTITION, &piece)?),
        }
        ledger.insert(&name, &seen)?;
        self.missing.remove(&name);
        self.changed.remove(&name);
        if self.tidies() {
            self.to_tidy.push_back((number, name.clone(), stat));
        }
        self.read = FilesRead { files: number, last: Some(name) };
        Ok(())
    }
}

impl Planner for FilePlanner {
    fn plan(&mut self, ledger: &mut Ledger) -> Result<Option<Batch>> {
        if self.unread.is_empty() && !self.frozen {
            self.list(ledger)?;
        }
        self.forget_tidied(ledger);
        let (mut splits, first, mut total) = (Vec::new(), self.read.files, 0);
        while let Some((name, stat)) = self.unread.pop_front_if(|(_, stat)| {
            let files = self.read.files - first;
            match self.folder.files.max_files {
                Some(max) => files < max as u64,
                None => files == 0 || total + stat.len <= self.folder.cx.max_batch_bytes(),
            }
        }) {
            (total, self.unread_bytes) = (total + stat.len, self.unread_bytes - stat.len);
            self.take(name, stat, ledger, &mut splits)?;
        }
        let backlog = self.folder.backlog(!self.unread.is_empty());
        let worthwhile = std::mem::take(&mut self.needs_commit) || !splits.is_empty();
        Ok(worthwhile.then(|| Batch::new(splits, backlog)))
    }

    fn offset(&self) -> Result<Offset> {
        Offset::new(&self.read)
    }

    fn freeze(&mut self, ledger: &mut Ledger) -> Result<()> {
        self.frozen = true;
        self.list(ledger)?;
        if let Some(name) = self.settling.keys().min_by(|a, b| natural(a, b)) {
            let (path, count) = (self.folder.path(name), self.settling.len());
            tracing::warn!(
                "files within their `settle_time` are left for the next run: {count}, such as {}",
                path.display()
            );
        }
        Ok(())
    }

    fn committed(&mut self, offset: &Offset) -> Result<()> {
        self.committed = offset.read::<FilesRead>()?.files;
        self.tidy()
    }

    fn poll_after(&self) -> Option<Duration> {
        Some(pause_after(self.listing_took))
    }

    fn lag(&self) -> Option<u64> {
        Some(self.unread_bytes + self.settling.values().map(|(stat, _)| stat.len).sum::<u64>())
    }
}
