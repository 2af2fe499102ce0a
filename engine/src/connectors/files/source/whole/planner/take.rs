//! Plans one file. Its entry goes into the ledger with its splits, so both are committed or neither.

use penstock_core::connector::{Ledger, Purpose, Split};
use penstock_core::error::Result;

use super::super::ending::{self, History};
use super::super::entry::{Entry, Extent};
use super::super::large_file::LargeFile;
use super::super::parts::Cutter;
use super::super::waiting::{Cause, LONG_WAIT};
use super::super::{splits, starts, table};
use super::{FilePlanner, FilesRead, Taken, Unread};
use crate::connectors::files::input::{Content, Fingerprint, Piece, hash_ends};
use crate::connectors::files::names::twins;
use crate::storage::writers::Writers;
use crate::storage::{Handle, Stat};

/// So many planned files stay open until they are committed. Others are opened again by name.
const KEPT_OPEN: usize = 32;

/// More queued files than this are a backlog of many, in which a file of up to this size is small.
const FEW_FILES: usize = 100;
const SMALL_BYTES: u64 = 64 << 10;

impl FilePlanner {
    fn history(&self, name: &str, stat: Stat, file: &Handle, ledger: &Ledger) -> Result<History> {
        let mut grew = self.waiting.get(name).is_some_and(|waiting| {
            let was = &waiting.observation.stat;
            waiting.grew || waiting.cause != Cause::Settling && was.id == stat.id && *was != stat
        });
        let entry = ledger.get::<Entry>(name)?;
        // A writer that left out its last line break before is likely to do so again.
        if let Some(Entry { stat: was, .. }) = &entry
            && was.id == stat.id
            && (1..stat.len).contains(&was.len)
        {
            grew |= file.read_at(was.len - 1, 1)? == b"\n";
        }
        let has_namesake = entry.is_some() || twins(name).any(|twin| ledger.contains(&twin));
        Ok(History { observation: self.observation(name, stat), grew, has_namesake })
    }

    /// The splits of what can be read of a file now, which it records as read.
    pub(super) fn take(&mut self, listed: &Unread, ledger: &mut Ledger) -> Result<Vec<Split>> {
        let name = &*listed.name;
        let Some(file) = self.folder.listing.open(name)? else {
            table::check_absent(&self.folder, name)?;
            self.is_listing_stale = true;
            self.waiting.remove(name);
            return Ok(Vec::new());
        };
        let stat = file.stat()?;
        // The listed file may have been renamed, or copied and truncated.
        self.is_listing_stale |= !self.folder.is_lookup()
            && !file.is_object()
            && !stat.is_unchanged(&listed.stat)
            && (stat.id != listed.stat.id || stat.len < listed.stat.len);
        // Only a listing can tell where a file has come from that has taken the name since the last.
        let is_unlisted = stat.id != listed.stat.id && self.ids.contains(&stat.id);
        if (stat.len == 0 || is_unlisted) && !self.folder.is_lookup() {
            self.is_listing_stale = true;
            self.waiting.remove(name);
            return Ok(Vec::new());
        } else if !stat.is_unchanged(&listed.stat) {
            self.writers = Writers::default();
            if self.folder.options.settle_time.is_some() {
                self.hold(name, Cause::Settling, self.observation(name, stat), stat.len, false);
                return Ok(Vec::new());
            }
        } else if let Some(waiting) = self.waiting.get(name)
            && waiting.cause == Cause::Unfinished
            && waiting.observation.stat == stat
            && waiting.observation.still_for(&self.folder) < LONG_WAIT
            && !self.frozen
        {
            return Ok(Vec::new());
        }
        match self.take_open(listed, stat, &file, ledger) {
            // Whatever went wrong may have been the change itself, so the file gets another look.
            Err(_) if !file.is_object() && self.folder.listing.stat(name)? != Some(stat) => {
                self.hold(name, Cause::Changing, self.observation(name, stat), stat.len, false);
                Ok(Vec::new())
            }
            Ok(splits) if !splits.is_empty() && self.open.len() < KEPT_OPEN => {
                self.folder.caches.kept_open.offer(&file, stat.id);
                self.open.push_back((self.read.files, file));
                Ok(splits)
            }
            outcome => outcome,
        }
    }

    /// As [`Self::take`], once the file is open and is the one that was listed.
    fn take_open(
        &mut self,
        listed: &Unread,
        stat: Stat,
        file: &Handle,
        ledger: &mut Ledger,
    ) -> Result<Vec<Split>> {
        let name = &*listed.name;
        let history = self.history(name, stat, file, ledger)?;
        if !history.has_namesake && !self.matcher.may_be_renamed(name, &stat) {
            let (queued, writers) = (self.unread.iter().map(|file| &*file.name), &mut self.writers);
            let read = &self.matcher.by_start;
            let cause =
                self.rewrites.cause_to_wait(&self.folder, file, stat, queued, read, writers)?;
            if let Some(cause) = cause {
                self.hold(name, cause, history.observation, stat.len, history.grew);
                return Ok(Vec::new());
            }
        }
        let piece = Piece {
            exactly: (self.folder.is_lookup() && !file.is_object()).then_some(stat),
            encoding: self.folder.options.encoding.clone(),
            ..Piece::of(file, stat)?
        };
        let content = &mut Content::new(file, stat.len)?;
        let (folder, writers) = (&self.folder, &mut self.writers);
        let cause = ending::cause_to_wait(folder, content, &piece, &history, writers, self.frozen)?;
        let Some(cause) = cause else {
            return self.take_complete(listed, content, piece, &history, ledger);
        };
        self.hold(name, cause, history.observation, stat.len, history.grew);
        if self.folder.is_lookup() || content.compression.is_some() {
            return Ok(Vec::new());
        }
        self.take_finished_rows(name, content, &piece, &history, ledger)
    }

    /// Plans all that is unread of a file, or its first part. If it turns out not to fit into this
    /// batch, it is queued again.
    fn take_complete(
        &mut self,
        listed: &Unread,
        content: &mut Content<'_>,
        piece: Piece,
        history: &History,
        ledger: &mut Ledger,
    ) -> Result<Vec<Split>> {
        let (folder, stat, ends) = (&self.folder, history.observation.stat, Some(piece.version));
        let name = &*listed.name;
        let mut fingerprint = match content.len() {
            Some(len) => {
                let len = ending::lasting_len(folder, content, &piece, len)?;
                // A file that grows in place would cost a pass each time, and a table is read once.
                let is_stream = folder.cx.purpose() == Purpose::Stream;
                content.fingerprint_to(len, is_stream && !self.is_backlog && !history.grew)?
            }
            None => content.fingerprint_packed()?,
        };
        let found = self.matcher.identify(folder, name, &stat, fingerprint, content, ledger)?;
        if found.is_none() && self.matcher.is_partly_read(name) {
            let sequel = "have the new file read from its start";
            return self.give_up(name, "was replaced", sequel, ledger).map(|()| Vec::new());
        }
        let (key, most) = (found.as_ref().map(|found| &*found.key), folder.max_part_bytes());
        let size = match most {
            Some(most) => self.unread_size(content, &piece, found.as_ref(), most)?,
            None => listed.size,
        };
        if !self.has_room(size) {
            self.unread_bytes += listed.bytes;
            self.unread.push_front(Unread { size, ..listed.clone() });
            return Ok(Vec::new());
        } else if most.is_some_and(|most| size > most)
            && let Some(cutter) = self.cutter(content, &piece, found.as_ref())?
        {
            let entry = self.entry(content, stat, ends, fingerprint, true)?;
            return self.take_part(
                LargeFile::new(name, cutter, entry, Some(*history)),
                key,
                ledger,
            );
        }
        let read = found.as_ref().map_or(Extent::Upto(0), |found| found.extent);
        let splits = splits::of_rest(&self.folder, content, piece, read)?;
        // What was learned of the plain file is more than a large compressed one tells.
        if splits.is_empty() && content.len().is_none() {
            fingerprint = found.as_ref().and_then(|found| found.entry.content).or(fingerprint);
        }
        let entry = self.entry(content, stat, ends, fingerprint, true)?;
        let entry = Entry { number: self.advance(name, &splits, size), ..entry };
        self.record(name, &entry, key, Some(history), ledger)?;
        Ok(splits)
    }

    /// Plans those rows of a file that is being written which have their line breaks.
    fn take_finished_rows(
        &mut self,
        name: &str,
        content: &mut Content<'_>,
        piece: &Piece,
        history: &History,
        ledger: &mut Ledger,
    ) -> Result<Vec<Split>> {
        let (folder, mut stat) = (&self.folder, history.observation.stat);
        let found = self.matcher.identify(folder, name, &stat, None, content, ledger)?;
        let from = match found.as_ref().map(|found| found.extent) {
            Some(Extent::Upto(from)) => from,
            Some(Extent::All) => {
                self.waiting.entry(name.to_owned()).and_modify(|waiting| waiting.bytes = 0);
                return Ok(Vec::new());
            }
            None if !history.has_namesake => 0,
            // It is too early to tell whether the same rows are coming again.
            _ => return Ok(Vec::new()),
        };
        let finished = splits::of_finished_rows(folder, content, piece, from)?;
        let end = finished.as_ref().map_or(from, |(_, piece)| piece.len);
        self.waiting.entry(name.to_owned()).and_modify(|waiting| waiting.bytes = stat.len - end);
        let Some((splits, piece)) = finished else {
            // A file that was renamed may be replaced before it has another row, and lose its id.
            if let Some(found) = found.filter(|found| found.is_renaming(name, &stat)) {
                let entry = Entry { missing_since: None, ..found.entry };
                self.record(name, &entry, Some(&found.key), None, ledger)?;
            }
            return Ok(Vec::new());
        };
        let is_all = std::mem::replace(&mut stat.len, end) == end;
        let fingerprint = content.fingerprint_to(end, false)?;
        let entry =
            self.entry(content, stat, hash_ends(content.file, end)?, fingerprint, is_all)?;
        let (key, finished) = (found.as_ref().map(|found| &*found.key), is_all.then_some(history));
        if self.folder.max_part_bytes().is_some_and(|most| end - from > most)
            && let Some(cutter) = Cutter::open(&self.folder, content, &piece, from)?
        {
            return self.take_part(
                LargeFile::new(name, cutter, entry, finished.copied()),
                key,
                ledger,
            );
        }
        let entry = Entry { number: self.advance(name, &splits, end - from), ..entry };
        self.record(name, &entry, key, finished, ledger)?;
        Ok(splits)
    }

    /// Moves the offset past the splits of a file, if it has any, and gives its count of files.
    pub(super) fn advance(&mut self, name: &str, splits: &[Split], bytes: u64) -> u64 {
        if !splits.is_empty() {
            self.taken = Taken {
                files: self.taken.files + 1,
                bytes: self.taken.bytes.saturating_add(bytes),
            };
            self.read = FilesRead { files: self.read.files + 1, last: Some(name.to_owned()) };
        }
        self.read.files
    }

    /// The entry for a file of which `stat.len` bytes have been planned, which `is_all` or not.
    fn entry(
        &self,
        file: &mut Content<'_>,
        stat: Stat,
        ends: Option<u64>,
        content: Option<Fingerprint>,
        is_all: bool,
    ) -> Result<Entry> {
        // The fingerprint of the start is left out where it would not pay. A table is never compared
        // again, in a bucket it is a request, and a small file of a backlog can be found without it.
        let pays = |read: &Fingerprint| {
            self.folder.cx.purpose() == Purpose::Stream
                && !file.file.is_object()
                && (read.len > SMALL_BYTES || self.unread.len() <= FEW_FILES)
        };
        let start =
            content.filter(pays).map_or(Ok(None), |read| file.fingerprint_start(read.len))?;
        let (number, folder) = (self.read.files, self.folder.id);
        let kept = !(is_all && self.folder.removes_input());
        let head = (!file.file.is_object()).then(|| file.file.read_at(0, starts::HEAD_BYTES));
        let starts = head.transpose()?.map(|head| starts::of_head(&self.folder, &head));
        let (missing_since, partly) = (None, None);
        Ok(Entry {
            stat,
            ends,
            number,
            missing_since,
            content,
            start,
            folder,
            kept,
            starts,
            partly,
        })
    }

    /// Puts an entry in the ledger. A file that has been read to its end comes with its history.
    pub(super) fn record(
        &mut self,
        name: &str,
        entry: &Entry,
        from: Option<&str>,
        finished: Option<&History>,
        ledger: &mut Ledger,
    ) -> Result<()> {
        self.matcher.record(&self.folder, name, entry, from, ledger)?;
        self.ids.insert(entry.stat.id);
        let Some(history) = finished else { return Ok(()) };
        let was_open = self.waiting.remove(name).is_some_and(|waiting| waiting.was_open);
        if self.folder.removes_input() {
            // A writer that was seen once would be seen again.
            let is_unseen = history.grew && !was_open;
            self.cleaner.add(&self.folder, entry.number, name.to_owned(), entry.stat, is_unseen);
        }
        Ok(())
    }
}
