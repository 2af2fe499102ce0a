//! Plans the reading of each row of a folder's files once, without `tail`.
//!
//! A listing finds the files that are new or have changed, and `take` plans each of them. The folder
//! is listed only when no file of the last listing is left to read. A run that is ending lists
//! again only if a file has moved since it was listed.

mod take;

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use penstock_core::connector::{Batch, Ledger, Offset, Planner, Purpose, Split};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::time::secs;
use serde::{Deserialize, Serialize};

use super::super::fs::{self, Handle, Stat, cannot};
use super::drafts::Drafts;
use super::known::Known;
use super::listing::{natural, pause_after};
use super::readiness::{Cause, LONG_WAIT, SHORT_WAIT, Sighting};
use super::seen::Seen;
use super::tidy::Tidier;
use super::writers::Writers;
use super::{Folder, MAX_LOOKS, RETRY_AFTER, table};
use crate::terminal::warn_of_loss;

/// In a folder of more files than this, those that have been read are looked at only so often.
const MANY_FILES: usize = 10_000;
const AUDIT_EVERY: Duration = secs(10);

/// The longest that a batch, or the end of a run, waits for files that keep changing.
const MAX_WAIT: Duration = secs(2);

/// The files of a listing that has no more to read than this are hashed whole.
const THOROUGH_BYTES: u64 = 64 << 20;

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
    /// It seems to be the rest of a file that has been read, and so is older than any new file.
    is_rest: bool,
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
    drafts: Drafts,
    unread: VecDeque<Listed>,
    unread_bytes: u64,
    /// The last listing found more than [`THOROUGH_BYTES`].
    is_backlog: bool,
    waiting: HashMap<String, Waiting>,
    /// As of a moment after the listing of the files that are being taken.
    writers: Writers,
    /// When every file was last looked at, and the ids of those that have been read.
    audited: Option<Instant>,
    ids: HashSet<u64>,
    /// Each with the number with which it will be committed.
    open: VecDeque<(u64, Handle)>,
    frozen: bool,
    /// A file has left the name under which it was listed, and may be under another.
    is_listing_stale: bool,
    waiting_since: Option<Instant>,
    has_reported_waiting: bool,
    look_took: Duration,
}

impl FilePlanner {
    pub fn new(folder: Folder) -> Result<Self> {
        let read: FilesRead = folder.cx.start()?.unwrap_or_default();
        Ok(Self {
            known: Known::new(read.files),
            tidier: Tidier::new(read.files),
            drafts: Drafts::new(),
            folder,
            read,
            unread: VecDeque::new(),
            unread_bytes: 0,
            is_backlog: false,
            waiting: HashMap::new(),
            writers: Writers::default(),
            audited: None,
            ids: HashSet::new(),
            open: VecDeque::new(),
            frozen: false,
            is_listing_stale: false,
            waiting_since: None,
            has_reported_waiting: false,
            look_took: Duration::ZERO,
        })
    }

    fn is_lookup(&self) -> bool {
        self.folder.cx.purpose() == Purpose::Lookup
    }

    fn must_list_again(&self) -> bool {
        self.is_listing_stale || self.tidier.has_left_aside
    }

    fn forget_tidied(&mut self, ledger: &mut Ledger) {
        self.tidier.gone.drain(..).for_each(|name| self.known.forget(&name, ledger));
    }

    fn list(&mut self, ledger: &mut Ledger) -> Result<()> {
        (self.is_listing_stale, self.tidier.has_left_aside) = (false, false);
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
        for file in &mut changed {
            file.is_rest |= self.known.may_be_renamed(&file.name, &file.stat);
        }
        self.queue(changed);
        Ok(())
    }

    /// Those of `names` that are not as they were read.
    fn changed(&mut self, names: Vec<String>, ledger: &Ledger, first: bool) -> Result<Vec<Listed>> {
        let mut changed = Vec::new();
        for name in names {
            let (stat, seen) = (self.folder.listing.stat(&name)?, ledger.get::<Seen>(&name)?);
            let Some(stat) = stat else {
                let path = self.folder.path(&name);
                // A pipe or the like is no file, but has not gone either.
                if !fs::exists(&path) {
                    table::check_absent(&self.folder, &name)?;
                    self.is_listing_stale |= !fs::is_link(&path);
                }
                seen.inspect(|seen| self.known.note_departure(&self.folder, &name, seen, true));
                continue;
            };
            let (mut bytes, mut is_rest) = (stat.len, false);
            if let Some(seen) = seen {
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
                    (bytes, is_rest) = (bytes - seen.stat.len, true);
                }
            }
            // An empty file may be about to be written.
            if stat.len > 0 || self.is_lookup() {
                changed.push(Listed { name, stat, bytes, is_rest });
            }
        }
        Ok(changed)
    }

    fn queue(&mut self, mut files: Vec<Listed>) {
        self.drafts.note_changes(files.iter().map(|file| &*file.name));
        if let Some(time) = self.folder.options.settle_time {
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
        files.sort_by(|a, b| b.is_rest.cmp(&a.is_rest).then_with(|| natural(&a.name, &b.name)));
        self.unread_bytes = files.iter().map(|file| file.bytes).sum();
        self.is_backlog = self.unread_bytes > THOROUGH_BYTES;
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

    /// Takes files until a batch is full or none is left.
    fn take_batch(&mut self, ledger: &mut Ledger) -> Result<Vec<Split>> {
        let (mut splits, mut files, mut total) = (Vec::new(), 0, 0);
        while let Some(next) =
            self.unread.pop_front_if(|next| match self.folder.options.max_files {
                Some(max) => files < max,
                None => files == 0 || total + next.bytes <= self.folder.cx.max_batch_bytes(),
            })
        {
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
            || self.has_reported_waiting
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
                files.push(Listed { name, stat, bytes, is_rest: false });
            }
            self.queue(files);
        }
        Ok(true)
    }

    /// Says what a run that is ending leaves unread. A table cannot be had without it.
    fn report_waiting(&self) -> Result<()> {
        let Some((name, first)) = first_of(self.waiting.iter()) else {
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
        let (count, path) = (self.waiting.len(), path.display());
        warn_of_loss(
            "files that wait",
            format_args!("files with rows that are {fate}: {count}, such as {path}, which {cause}"),
        );
        Ok(())
    }
}

/// The waiting file to name. One that the user has asked to wait comes last.
fn first_of<'a>(
    files: impl Iterator<Item = (&'a String, &'a Waiting)>,
) -> Option<(&'a String, &'a Waiting)> {
    let is_asked_for = |waiting: &Waiting| waiting.cause == Cause::Settling;
    files.min_by(|(a, one), (b, other)| {
        is_asked_for(one).cmp(&is_asked_for(other)).then_with(|| natural(a, b))
    })
}

impl Planner for FilePlanner {
    fn plan(&mut self, ledger: &mut Ledger) -> Result<Option<Batch>> {
        if !self.frozen {
            self.waiting_since = None;
        }
        let mut looks = 0;
        let splits = loop {
            let started = Instant::now();
            self.forget_tidied(ledger);
            let lists = self.unread.is_empty() && (!self.frozen || self.must_list_again());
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
            if self.must_list_again() && !self.folder.cx.is_stopping() {
                looks += 1;
                match looks < MAX_LOOKS {
                    true => std::thread::sleep(RETRY_AFTER),
                    false if self.frozen => return Err(self.folder.keeps_moving()),
                    false => break splits,
                }
                continue;
            }
            // What was left of an earlier listing has given nothing, which says nothing of now.
            if (lists || self.frozen) && !self.retry()? {
                break splits;
            }
        };
        self.forget_tidied(ledger);
        if self.frozen && splits.is_empty() && !self.has_reported_waiting {
            self.has_reported_waiting = true;
            self.report_waiting()?;
        }
        let backlog = self.folder.backlog(!self.unread.is_empty() || self.is_listing_stale);
        let worthwhile = std::mem::take(&mut self.known.needs_commit) || !splits.is_empty();
        Ok(worthwhile.then(|| Batch::new(splits, backlog)))
    }

    fn offset(&self) -> Result<Offset> {
        Offset::new(&self.read)
    }

    fn freeze(&mut self, ledger: &mut Ledger) -> Result<()> {
        (self.frozen, self.waiting_since, self.has_reported_waiting) = (true, None, false);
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

    fn waiting_input(&self) -> Option<String> {
        let unread = || self.waiting.iter().filter(|(_, waiting)| waiting.bytes > 0);
        let (name, first) = first_of(unread())?;
        let (path, cause) = (self.folder.path(name), first.cause.describe());
        Some(match unread().count() {
            1 => format!("{} {cause}", path.display()),
            count => format!("{} {cause} (one of {count} files that wait)", path.display()),
        })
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
