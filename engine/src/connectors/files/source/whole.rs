//! Plans the reading of each row of a folder's files once, without `tail`.
//!
//! A listing finds the files that are new or have changed. For each, `readiness` says whether its
//! end can be read yet, `known` how much of it has been read under any name, and `splits` cuts the
//! rest. The folder is listed only when no file of the last listing is left to read.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use penstock_core::connector::{Batch, Ledger, Offset, Planner, Purpose, Split};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::time::secs;
use serde::{Deserialize, Serialize};

use super::super::fs::{Handle, Stat, cannot};
use super::super::input::{Content, Piece, mark};
use super::known::{Known, twins};
use super::listing::{natural, pause_after};
use super::readiness::{self, Cause, History, LONG_WAIT, SHORT_WAIT, Sighting};
use super::seen::{Extent, Seen};
use super::tidy::Tidier;
use super::writers::Writers;
use super::{Folder, RETRY_AFTER, splits, table};
use crate::terminal::warn_of_loss;

/// In a folder of more files than this, those that have been read are looked at only so often.
const MANY_FILES: usize = 10_000;
const AUDIT_EVERY: Duration = secs(10);

/// The longest that a batch, or the end of a run, waits for files that keep changing.
const MAX_WAIT: Duration = secs(2);

/// So many planned files stay open until they are committed. Others are opened again by name.
const KEPT_OPEN: usize = 32;

#[derive(Default, Serialize, Deserialize)]
struct FilesRead {
    /// A file that grows counts each time.
    files: u64,
    last: Option<String>,
}

/// A file that a listing has found new or changed.
struct Listed {
    name: String,
    stat: Stat,
    /// About how much of it is unread.
    bytes: u64,
}

/// A file whose end cannot be read yet.
#[derive(Clone, Copy)]
struct Waiting {
    cause: Cause,
    sighting: Sighting,
    bytes: u64,
    grew: bool,
    was_open: bool,
    /// It had only just changed, so another look may soon find it ready.
    is_fresh: bool,
}

pub(super) struct FilePlanner {
    folder: Folder,
    read: FilesRead,
    known: Known,
    tidier: Tidier,
    unread: VecDeque<Listed>,
    unread_bytes: u64,
    waiting: HashMap<String, Waiting>,
    /// As of a moment after the listing of the files that are being taken.
    writers: Writers,
    /// When every file was last looked at, and the ids of those that have been read.
    audited: Option<Instant>,
    ids: HashSet<u64>,
    /// Each with the number with which it will be committed.
    open: VecDeque<(u64, Handle)>,
    frozen: bool,
    waiting_since: Option<Instant>,
    look_took: Duration,
}

impl FilePlanner {
    pub fn new(folder: Folder) -> Result<Self> {
        let read: FilesRead = folder.cx.start()?.unwrap_or_default();
        Ok(Self {
            known: Known::new(read.files),
            tidier: Tidier::new(read.files),
            folder,
            read,
            unread: VecDeque::new(),
            unread_bytes: 0,
            waiting: HashMap::new(),
            writers: Writers::default(),
            audited: None,
            ids: HashSet::new(),
            open: VecDeque::new(),
            frozen: false,
            waiting_since: None,
            look_took: Duration::ZERO,
        })
    }

    fn is_lookup(&self) -> bool {
        self.folder.cx.purpose() == Purpose::Lookup
    }

    fn forget_tidied(&mut self, ledger: &mut Ledger) {
        self.tidier.gone.drain(..).for_each(|name| self.known.forget(&name, ledger));
    }

    fn list(&mut self, ledger: &mut Ledger) -> Result<()> {
        let names = self.folder.listing.names()?;
        self.known.note_listing(&self.folder, &names, ledger)?;
        let (is_first, is_small) = (self.audited.is_none(), names.len() <= MANY_FILES);
        let (at_rest, others): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| {
            ledger.contains(name)
                && !self.known.has_departed(name)
                && !self.waiting.contains_key(name)
        });
        let mut changed = self.changed(others, ledger, is_first)?;
        // A file that was renamed may have left its name to another, and its entry must be found.
        if is_small
            || self.frozen
            || self.audited.is_none_or(|then| then.elapsed() >= AUDIT_EVERY)
            || changed.iter().any(|file| self.ids.contains(&file.stat.id))
        {
            self.audited = Some(Instant::now());
            self.ids.clear();
            changed.append(&mut self.changed(at_rest, ledger, is_first)?);
        }
        let names: HashSet<_> = changed.iter().map(|file| &file.name).collect();
        self.waiting.retain(|name, _| names.contains(name));
        self.queue(changed);
        Ok(())
    }

    /// Those of `names` that are not as they were read.
    fn changed(&mut self, names: Vec<String>, ledger: &Ledger, first: bool) -> Result<Vec<Listed>> {
        let mut changed = Vec::new();
        for name in names {
            let Some(stat) = self.folder.listing.stat(&name)? else { continue };
            let mut bytes = stat.len;
            if let Some(seen) = ledger.get::<Seen>(&name)? {
                self.ids.insert(seen.stat.id);
                if self.known.has_departed(&name) {
                    // It is back, or another file has its name.
                } else if stat == seen.stat {
                    if first && self.folder.tidies() {
                        // The run that read it ended before it could take it away.
                        self.tidier.add(&self.folder, self.read.files, name, stat, false);
                    }
                    continue;
                } else if stat.id != seen.stat.id || stat.len < seen.stat.len {
                    self.known.note_departure(&self.folder, &name, &seen, true);
                } else {
                    bytes -= seen.stat.len;
                }
            }
            // An empty file may be about to be written.
            if stat.len > 0 || self.is_lookup() {
                changed.push(Listed { name, stat, bytes });
            }
        }
        Ok(changed)
    }

    fn queue(&mut self, mut files: Vec<Listed>) {
        if let Some(time) = self.folder.files.settle_time {
            files.retain(|file| {
                let sighting = self.sighting(&file.name, file.stat);
                // A time in the future only makes the file wait until it has been seen to be still.
                let since = file.stat.modified.min(sighting.since);
                let is_settled = self.folder.cx.now().since(since) >= time;
                if !is_settled {
                    self.hold(&file.name, Cause::Settling, sighting, file.bytes, false);
                }
                is_settled
            });
        }
        files.sort_by(|a, b| natural(&a.name, &b.name));
        self.unread_bytes = files.iter().map(|file| file.bytes).sum();
        (self.unread, self.writers) = (files.into(), Writers::default());
    }

    fn sighting(&self, name: &str, stat: Stat) -> Sighting {
        let earlier = self.waiting.get(name).map(|waiting| waiting.sighting);
        let earlier = earlier.filter(|earlier| earlier.stat == stat);
        earlier.unwrap_or_else(|| Sighting::new(&self.folder, stat))
    }

    fn hold(&mut self, name: &str, cause: Cause, sighting: Sighting, bytes: u64, grew: bool) {
        let was_open = cause == Cause::Open || self.waiting.get(name).is_some_and(|w| w.was_open);
        let is_fresh = match cause {
            Cause::Settling => false,
            Cause::Doubtful | Cause::Changing => true,
            // A run that goes on comes back to these in any case.
            _ => self.frozen && sighting.still_for(&self.folder) < SHORT_WAIT,
        };
        let waiting = Waiting { cause, sighting, bytes, grew, was_open, is_fresh };
        self.waiting.insert(name.to_owned(), waiting);
    }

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
    fn take(&mut self, listed: &Listed, ledger: &mut Ledger) -> Result<Vec<Split>> {
        let name = &*listed.name;
        let Some(file) = self.folder.listing.open(name)? else {
            if self.is_lookup() {
                let error = Error::new(ErrorKind::Io, "it went away while the table was read");
                return Err(error.context(cannot("read", &self.folder.path(name))));
            }
            self.waiting.remove(name);
            return Ok(Vec::new());
        };
        let stat = file.stat()?;
        if stat.len == 0 && !self.is_lookup() {
            self.waiting.remove(name);
            return Ok(Vec::new());
        } else if !stat.is_unchanged(&listed.stat) {
            self.writers = Writers::default();
            if self.folder.files.settle_time.is_some() {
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
                self.folder.files.kept_open.offer(&file, stat.id);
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
        let piece = Piece {
            path: file.place(),
            len: stat.len,
            version: mark(file, stat.len)?.unwrap_or(0),
            id: stat.id,
            exactly: (self.is_lookup() && !file.is_object()).then_some(stat),
            encoding: self.folder.files.encoding.clone(),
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
                content.fingerprint_to(len)?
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
        let (number, kept) = (self.count(name, &splits), !self.folder.tidies());
        let folder = self.folder.id;
        let seen = Seen { stat, mark, number, missing_since: None, content: own, folder, kept };
        self.known.record(&self.folder, name, &seen, found.as_ref(), ledger)?;
        self.ids.insert(stat.id);
        let was_open = self.waiting.remove(name).is_some_and(|waiting| waiting.was_open);
        if self.folder.tidies() {
            // A writer that was seen once would be seen again.
            let has_unseen_writer = history.grew && !was_open;
            self.tidier.add(&self.folder, number, name.to_owned(), stat, has_unseen_writer);
        }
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
            None if !history.has_namesake => 0,
            // Either all is read, or it is too early to tell whether the same rows are coming again.
            _ => return Ok(Vec::new()),
        };
        let finished = splits::of_finished_rows(folder, content, piece, from)?;
        let end = finished.as_ref().map_or(from, |(_, end)| *end);
        self.waiting.entry(name.to_owned()).and_modify(|waiting| waiting.bytes = stat.len - end);
        let Some((splits, _)) = finished else { return Ok(Vec::new()) };
        stat.len = end;
        let (mark, content) = (mark(content.file, end)?, content.fingerprint_to(end)?);
        let (number, folder) = (self.count(name, &splits), self.folder.id);
        let seen = Seen { stat, mark, number, missing_since: None, content, folder, kept: true };
        self.known.record(&self.folder, name, &seen, found.as_ref(), ledger)?;
        self.ids.insert(stat.id);
        Ok(splits)
    }

    /// Moves the offset past `splits`, and gives the number with which they will be committed.
    fn count(&mut self, name: &str, splits: &[Split]) -> u64 {
        if !splits.is_empty() {
            self.read = FilesRead { files: self.read.files + 1, last: Some(name.to_owned()) };
        }
        self.read.files
    }

    /// Takes files until a batch is full or none is left.
    fn take_batch(&mut self, ledger: &mut Ledger) -> Result<Vec<Split>> {
        let (mut splits, mut files, mut total) = (Vec::new(), 0, 0);
        while let Some(next) = self.unread.pop_front_if(|next| match self.folder.files.max_files {
            Some(max) => files < max,
            None => files == 0 || total + next.bytes <= self.folder.cx.max_batch_bytes(),
        }) {
            self.unread_bytes -= next.bytes;
            let mut more = self.take(&next, ledger)?;
            if !more.is_empty() {
                (files, total) = (files + 1, total + next.bytes);
                splits.append(&mut more);
            }
        }
        Ok(splits)
    }

    /// Waits a moment and queues the files that may be ready by then, unless there are none.
    fn retry(&mut self) -> Result<bool> {
        let fresh = self.waiting.iter().filter(|(_, waiting)| waiting.is_fresh);
        let fresh: Vec<_> = fresh.map(|(name, waiting)| (name.clone(), waiting.bytes)).collect();
        if fresh.is_empty()
            || self.waiting_since.get_or_insert_with(Instant::now).elapsed() >= MAX_WAIT
            || self.folder.cx.is_stopping()
        {
            return Ok(false);
        }
        std::thread::sleep(RETRY_AFTER.max(self.look_took.min(SHORT_WAIT)));
        if self.frozen {
            let mut files = Vec::new();
            for (name, bytes) in fresh {
                // One that has gone is queued too, so that `take` deals with that.
                let stat = self.folder.listing.stat(&name)?;
                let stat = stat.unwrap_or(self.waiting[&name].sighting.stat);
                files.push(Listed { name, stat, bytes });
            }
            self.queue(files);
        }
        Ok(true)
    }

    /// Says what a run that is ending leaves unread. A table cannot be had without it.
    fn report_waiting(&mut self) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        let order = |(a, one): &(&String, &Waiting), (b, other): &(&String, &Waiting)| {
            let is_asked_for = |waiting: &Waiting| waiting.cause == Cause::Settling;
            is_asked_for(one).cmp(&is_asked_for(other)).then_with(|| natural(a, b))
        };
        let Some((name, first)) = waiting.iter().min_by(order) else {
            let is_empty = self.is_lookup() && self.read.files == 0;
            return if is_empty { Err(table::no_files(&self.folder)) } else { Ok(()) };
        };
        let (path, cause) = (self.folder.path(name), first.cause.describe());
        let is_stream = self.folder.cx.purpose() == Purpose::Stream;
        if self.is_lookup() || !is_stream && first.cause != Cause::Settling {
            let error = Error::new(ErrorKind::Io, format!("it {cause}"));
            return Err(error.context(cannot("read", &path)));
        }
        let fate = if is_stream { "left for the next run" } else { "left out" };
        let (count, path) = (waiting.len(), path.display());
        warn_of_loss(
            "files that wait",
            format_args!("files with rows that are {fate}: {count}, such as {path}, which {cause}"),
        );
        Ok(())
    }
}

impl Planner for FilePlanner {
    fn plan(&mut self, ledger: &mut Ledger) -> Result<Option<Batch>> {
        if !self.frozen {
            self.waiting_since = None;
        }
        let splits = loop {
            let started = Instant::now();
            self.forget_tidied(ledger);
            let lists = self.unread.is_empty() && !self.frozen;
            if lists {
                self.list(ledger)?;
                self.look_took = started.elapsed();
            }
            let splits = self.take_batch(ledger)?;
            self.tidier.take_away(&self.folder, LONG_WAIT)?;
            if !splits.is_empty() {
                break splits;
            }
            self.look_took = started.elapsed();
            // What was left of an earlier listing has given nothing, which says nothing of now.
            if (lists || self.frozen) && !self.retry()? {
                break splits;
            }
        };
        self.forget_tidied(ledger);
        if self.frozen && splits.is_empty() {
            self.report_waiting()?;
        }
        let backlog = self.folder.backlog(!self.unread.is_empty());
        let worthwhile = std::mem::take(&mut self.known.needs_commit) || !splits.is_empty();
        Ok(worthwhile.then(|| Batch::new(splits, backlog)))
    }

    fn offset(&self) -> Result<Offset> {
        Offset::new(&self.read)
    }

    fn freeze(&mut self, ledger: &mut Ledger) -> Result<()> {
        (self.frozen, self.waiting_since) = (true, None);
        self.forget_tidied(ledger);
        self.list(ledger)
    }

    fn committed(&mut self, offset: &Offset) -> Result<()> {
        let committed = offset.read::<FilesRead>()?.files;
        self.open.retain(|(number, _)| *number > committed);
        self.tidier.committed = committed;
        self.tidier.take_away(&self.folder, LONG_WAIT)
    }

    fn poll_after(&self) -> Option<Duration> {
        Some(pause_after(self.look_took))
    }

    fn lag(&self) -> Option<u64> {
        Some(self.unread_bytes + self.waiting.values().map(|waiting| waiting.bytes).sum::<u64>())
    }
}

impl Drop for FilePlanner {
    /// A planner hears of the end of its run in no other way.
    fn drop(&mut self) {
        if let Err(error) = self.tidier.finish(&self.folder) {
            tracing::warn!("{error}; the next run will try again");
        }
    }
}
