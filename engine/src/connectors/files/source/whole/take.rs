//! Plans one file. `readiness` says whether its end can be read yet, `known` how much of it has
//! been read under any name, and `splits` cuts the rest.

use penstock_core::connector::{Ledger, Purpose, Split};
use penstock_core::error::Result;

use super::super::super::fs::{Handle, Stat};
use super::super::super::input::{Content, Fingerprint, Piece, mark};
use super::super::drafts::Verdict;
use super::super::known::Match;
use super::super::readiness::{self, Cause, History, LONG_WAIT};
use super::super::resemblance::twins;
use super::super::seen::{Extent, Seen};
use super::super::writers::Writers;
use super::super::{splits, table};
use super::{FilePlanner, FilesRead, Listed};

/// So many planned files stay open until they are committed. Others are opened again by name.
const KEPT_OPEN: usize = 32;

/// More queued files than this are a backlog of many, in which a file of up to this size is small.
const FEW_FILES: usize = 100;
const SMALL_BYTES: u64 = 64 << 10;

impl FilePlanner {
    fn history(&self, name: &str, stat: Stat, file: &Handle, ledger: &Ledger) -> Result<History> {
        let mut grew = self.waiting.get(name).is_some_and(|waiting| {
            let was = &waiting.sighting.stat;
            waiting.grew || waiting.cause != Cause::Settling && was.id == stat.id && *was != stat
        });
        let seen = ledger.get::<Seen>(name)?;
        // A writer that left out its last line break before is likely to do so again.
        if let Some(Seen { stat: was, .. }) = &seen
            && was.id == stat.id
            && (1..stat.len).contains(&was.len)
        {
            grew |= file.read_at(was.len - 1, 1)? == b"\n";
        }
        let has_namesake = seen.is_some() || twins(name).any(|twin| ledger.contains(&twin));
        Ok(History { sighting: self.sighting(name, stat), grew, has_namesake })
    }

    /// The splits of what can be read of a file now, which it records as read.
    pub(super) fn take(&mut self, listed: &Listed, ledger: &mut Ledger) -> Result<Vec<Split>> {
        let name = &*listed.name;
        let Some(file) = self.folder.listing.open(name)? else {
            table::check_absent(&self.folder, name)?;
            self.is_listing_stale = true;
            self.waiting.remove(name);
            return Ok(Vec::new());
        };
        let stat = file.stat()?;
        // The listed file may have been renamed, or copied and truncated.
        self.is_listing_stale |= !self.is_lookup()
            && !file.is_object()
            && !stat.is_unchanged(&listed.stat)
            && (stat.id != listed.stat.id || stat.len < listed.stat.len);
        // Only a listing can tell where a file has come from that has taken the name since the last.
        let is_unlisted = stat.id != listed.stat.id && self.ids.contains(&stat.id);
        if (stat.len == 0 || is_unlisted) && !self.is_lookup() {
            self.is_listing_stale = true;
            self.waiting.remove(name);
            return Ok(Vec::new());
        } else if !stat.is_unchanged(&listed.stat) {
            self.writers = Writers::default();
            if self.folder.options.settle_time.is_some() {
                self.hold(name, Cause::Settling, self.sighting(name, stat), stat.len, false);
                return Ok(Vec::new());
            }
        } else if let Some(waiting) = self.waiting.get(name)
            && waiting.cause == Cause::Unfinished
            && waiting.sighting.stat == stat
            && waiting.sighting.still_for(&self.folder) < LONG_WAIT
            && !self.frozen
        {
            return Ok(Vec::new());
        }
        match self.take_open(name, stat, &file, ledger) {
            // Whatever went wrong may have been the change itself, so the file gets another look.
            Err(_) if !file.is_object() && self.folder.listing.stat(name)? != Some(stat) => {
                self.hold(name, Cause::Changing, self.sighting(name, stat), stat.len, false);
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

    fn take_open(
        &mut self,
        name: &str,
        stat: Stat,
        file: &Handle,
        ledger: &mut Ledger,
    ) -> Result<Vec<Split>> {
        let history = self.history(name, stat, file, ledger)?;
        if !history.has_namesake && !self.known.may_be_renamed(name, &stat) {
            let (drafts, queued) = (&mut self.drafts, self.unread.iter().map(|file| &*file.name));
            let verdict =
                drafts.judge(&self.folder, (file, stat), queued, ledger, &mut self.writers)?;
            let cause = match verdict {
                Verdict::Delivery => None,
                Verdict::OpenDraft => Some(Cause::Open),
                Verdict::Moved => Some(Cause::Changing),
            };
            if let Some(cause) = cause {
                self.hold(name, cause, history.sighting, stat.len, history.grew);
                return Ok(Vec::new());
            }
        }
        let piece = Piece {
            path: file.place(),
            len: stat.len,
            version: mark(file, stat.len)?.unwrap_or(0),
            id: stat.id,
            exactly: (self.is_lookup() && !file.is_object()).then_some(stat),
            encoding: self.folder.options.encoding.clone(),
            ..Piece::default()
        };
        let content = &mut Content::new(file, stat.len)?;
        let (folder, writers) = (&self.folder, &mut self.writers);
        let cause =
            readiness::cause_to_wait(folder, content, &piece, &history, writers, self.frozen)?;
        let Some(cause) = cause else {
            return self.take_complete(name, content, piece, &history, ledger);
        };
        self.hold(name, cause, history.sighting, stat.len, history.grew);
        if self.is_lookup() || content.compression.is_some() {
            return Ok(Vec::new());
        }
        self.take_finished_rows(name, content, &piece, &history, ledger)
    }

    fn take_complete(
        &mut self,
        name: &str,
        content: &mut Content<'_>,
        piece: Piece,
        history: &History,
        ledger: &mut Ledger,
    ) -> Result<Vec<Split>> {
        let (folder, stat, mark) = (&self.folder, history.sighting.stat, Some(piece.version));
        let mut own = match content.len() {
            Some(len) => {
                let len = readiness::lasting_len(folder, content, &piece, len)?;
                // A file that grows in place would cost a pass each time, and a table is read once.
                let is_stream = folder.cx.purpose() == Purpose::Stream;
                content.fingerprint_to(len, is_stream && !self.is_backlog && !history.grew)?
            }
            None => content.fingerprint_packed()?,
        };
        let found = self.known.identify(folder, (name, &stat), own, content, ledger)?;
        let splits = match found.as_ref().map(|found| found.extent) {
            Some(Extent::All) => Vec::new(),
            Some(Extent::Upto(from)) => splits::of_rest(folder, content, piece, from)?,
            _ => splits::of_rest(folder, content, piece, 0)?,
        };
        // What was learned of the plain file is more than a large compressed one tells.
        if splits.is_empty() && content.len().is_none() {
            own = found.as_ref().and_then(|found| found.seen.content).or(own);
        }
        let start = self.start_of(content, own)?;
        let seen = Seen { start, ..self.entry(name, &splits, (stat, mark, own), true) };
        self.record(name, &seen, found.as_ref(), Some(history), ledger)?;
        Ok(splits)
    }

    fn take_finished_rows(
        &mut self,
        name: &str,
        content: &mut Content<'_>,
        piece: &Piece,
        history: &History,
        ledger: &mut Ledger,
    ) -> Result<Vec<Split>> {
        let (folder, mut stat) = (&self.folder, history.sighting.stat);
        let found = self.known.identify(folder, (name, &stat), None, content, ledger)?;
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
        let end = finished.as_ref().map_or(from, |(_, end)| *end);
        self.waiting.entry(name.to_owned()).and_modify(|waiting| waiting.bytes = stat.len - end);
        let Some((splits, _)) = finished else {
            // A file that was renamed may be replaced before it has another row, and lose its id.
            if let Some(found) = found.filter(|found| found.is_renaming(name, &stat)) {
                let seen = Seen { missing_since: None, ..found.seen };
                self.record(name, &seen, Some(&found), None, ledger)?;
            }
            return Ok(Vec::new());
        };
        let is_all = std::mem::replace(&mut stat.len, end) == end;
        let own = content.fingerprint_to(end, false)?;
        let (read, start) = ((stat, mark(content.file, end)?, own), self.start_of(content, own)?);
        let seen = Seen { start, ..self.entry(name, &splits, read, is_all) };
        self.record(name, &seen, found.as_ref(), is_all.then_some(history), ledger)?;
        Ok(splits)
    }

    /// See [`Seen::start`]. A table is never compared again, and in a bucket it would be a request.
    fn start_of(
        &self,
        content: &mut Content<'_>,
        read: Option<Fingerprint>,
    ) -> Result<Option<Fingerprint>> {
        // A small file can be found without it, so a backlog of such is spared the work.
        let is_spared =
            |read: &Fingerprint| read.len <= SMALL_BYTES && self.unread.len() > FEW_FILES;
        match read.filter(|read| !is_spared(read)) {
            Some(read)
                if self.folder.cx.purpose() == Purpose::Stream && !content.file.is_object() =>
            {
                content.fingerprint_start(read.len)
            }
            _ => Ok(None),
        }
    }

    /// Moves the offset past `splits`, and gives the entry for the file that they end.
    fn entry(
        &mut self,
        name: &str,
        splits: &[Split],
        (stat, mark, content): (Stat, Option<u64>, Option<Fingerprint>),
        is_all: bool,
    ) -> Seen {
        if !splits.is_empty() {
            self.read = FilesRead { files: self.read.files + 1, last: Some(name.to_owned()) };
        }
        let (number, folder) = (self.read.files, self.folder.id);
        let kept = !(is_all && self.folder.tidies());
        Seen { stat, mark, number, missing_since: None, content, start: None, folder, kept }
    }

    /// Puts an entry in the ledger. A file that has been read to its end comes with its history.
    fn record(
        &mut self,
        name: &str,
        seen: &Seen,
        from: Option<&Match>,
        finished: Option<&History>,
        ledger: &mut Ledger,
    ) -> Result<()> {
        self.known.record(&self.folder, name, seen, from, ledger)?;
        self.ids.insert(seen.stat.id);
        let Some(history) = finished else { return Ok(()) };
        let was_open = self.waiting.remove(name).is_some_and(|waiting| waiting.was_open);
        if self.folder.tidies() {
            // A writer that was seen once would be seen again.
            let is_unseen = history.grew && !was_open;
            self.tidier.add(&self.folder, seen.number, name.to_owned(), seen.stat, is_unseen);
        }
        Ok(())
    }
}
