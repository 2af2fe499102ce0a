//! Lists the folder, and makes batches of its files.
//!
//! `list` finds the files that are new or have changed, and `take` plans each of them, or `large` if
//! it needs several batches. The folder is listed only when no file of the last listing is left to
//! read. A run that is ending lists again only if a file has moved since it was listed.

mod large;
mod list;
mod take;

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use penstock_core::connector::{Batch, Ledger, Offset, Planner, Split};
use penstock_core::error::{Error, Result};
use penstock_core::time::{Timestamp, secs};
use serde::{Deserialize, Serialize};

use super::super::folder::{Folder, MAX_LOOKS, RETRY_AFTER, pause_after};
use super::super::holds;
use super::cleanup::Cleaner;
use super::large_file::LargeFile;
use super::matcher::Matcher;
use super::rewrites::Rewrites;
use super::table;
use super::waiting::{self, Cause, LONG_WAIT, Observation, SHORT_WAIT, Waiting, WaitingFiles};
use crate::connectors::files::names::natural;
use crate::storage::writers::Writers;
use crate::storage::{Handle, Stat, Watch, side_by_side};

/// A split takes more memory than a tiny file has bytes, so a batch has no more files than this.
const MAX_FILES: usize = 10_000;

/// The longest that a batch, or the end of a run, waits for files that keep changing.
const MAX_WAIT: Duration = secs(2);

/// The files of a listing that has no more to read than this are hashed whole.
const THOROUGH_BYTES: u64 = 64 << 20;

/// A batch peeks at this many unread files, or at so many for each of its splits if that is more. So
/// a very long backlog starts to flow at once, and its watermark a few batches later.
const MIN_PEEKS: usize = 4096;
const PEEKS_A_SPLIT: usize = 16;

/// The source's offset.
#[derive(Default, Serialize, Deserialize)]
struct FilesRead {
    /// A file counts each time that some of it is planned.
    files: u64,
    last: Option<String>,
}

/// A file that a listing has found new or changed.
#[derive(Clone)]
struct Unread {
    name: String,
    stat: Stat,
    /// About how much of it is unread.
    bytes: u64,
    /// The same, but decompressed once the file has been opened.
    size: u64,
    /// It seems to be the rest of a file that has been read, and so is older than any new file.
    is_rest: bool,
    /// The least hold of this file and all those queued after it, once they have been peeked at.
    hold: Timestamp,
}

/// What the batch that is being planned has so far.
#[derive(Clone, Copy, Default)]
struct Taken {
    files: usize,
    /// Decompressed.
    bytes: u64,
}

pub(in super::super::super) struct FilePlanner {
    folder: Folder,
    read: FilesRead,
    matcher: Matcher,
    cleaner: Cleaner,
    rewrites: Rewrites,
    /// What the last listing found and has not been planned yet.
    unread: VecDeque<Unread>,
    unread_bytes: u64,
    /// The file that the last batch ended inside. It comes before those.
    large: Option<LargeFile>,
    /// The error that the run ends with, once the offset that is committed has reached its number.
    loss: Option<(u64, Error)>,
    taken: Taken,
    /// The most times its size that a file which does not state its length has unpacked to.
    expansion: Option<u64>,
    /// How many of those files, counted from the last, have been peeked at.
    peeked: usize,
    /// The last listing found more than [`THOROUGH_BYTES`].
    is_backlog: bool,
    waiting: WaitingFiles,
    /// As of a moment after the listing of the files that are being taken.
    writers: Writers,
    /// When to look at every file again, once that has been done.
    next_audit: Option<Instant>,
    /// The ids of the files that have been read.
    ids: HashSet<u64>,
    watch: Option<Watch>,
    /// The folder is on a disk, and this run has not yet tried to watch it.
    may_watch: bool,
    /// Planned files that stay open until the offset that is committed has reached their numbers.
    open: VecDeque<(u64, Handle)>,
    /// The run is ending, and reads only what was there when it began to.
    frozen: bool,
    /// A file has left the name under which it was listed, and may be under another.
    is_listing_stale: bool,
    /// Since when this batch, or the end of the run, has waited for files that keep changing.
    waiting_since: Option<Instant>,
    has_reported_waiting: bool,
    /// How long the last look at the folder took, which says how soon to look again.
    look_took: Duration,
}

impl FilePlanner {
    pub fn new(folder: Folder) -> Result<Self> {
        let read: FilesRead = folder.cx.start()?.unwrap_or_default();
        Ok(Self {
            matcher: Matcher::new(read.files),
            cleaner: Cleaner::new(read.files),
            rewrites: Rewrites::new(),
            may_watch: folder.listing.is_on_disk(),
            folder,
            read,
            unread: VecDeque::new(),
            unread_bytes: 0,
            large: None,
            loss: None,
            taken: Taken::default(),
            expansion: None,
            peeked: 0,
            is_backlog: false,
            waiting: WaitingFiles::new(),
            writers: Writers::default(),
            next_audit: None,
            watch: None,
            ids: HashSet::new(),
            open: VecDeque::new(),
            frozen: false,
            is_listing_stale: false,
            waiting_since: None,
            has_reported_waiting: false,
            look_took: Duration::ZERO,
        })
    }

    fn must_list_again(&self) -> bool {
        self.is_listing_stale || self.cleaner.has_left_behind
    }

    fn forget_removed(&mut self, ledger: &mut Ledger) -> Result<()> {
        self.cleaner.gone.drain(..).try_for_each(|name| self.matcher.forget(&name, ledger))
    }

    /// Whether all that the last listing found has been planned, or waits.
    fn is_exhausted(&self) -> bool {
        self.unread.is_empty() && self.large.is_none()
    }

    /// Whether the batch that is being planned can take one more file of this size.
    fn has_room(&self, size: u64) -> bool {
        let Taken { files, bytes } = self.taken;
        match self.folder.options.max_files {
            Some(max) => files < max,
            None if files == 0 => true,
            None => {
                files < MAX_FILES && bytes.saturating_add(size) <= self.folder.cx.max_batch_bytes()
            }
        }
    }

    /// Makes `files` the unread ones, in the order to read them, but for those that must settle.
    fn queue(&mut self, mut files: Vec<Unread>) {
        self.rewrites = Rewrites::new();
        if let Some(time) = self.folder.options.settle_time {
            files.retain(|file| {
                let observation = self.observation(&file.name, file.stat);
                // A time in the future only makes the file wait until it has been seen to be still.
                let since = file.stat.modified.min(observation.since);
                let is_settled = self.folder.cx.now().since(since) >= time;
                if !is_settled {
                    self.hold(&file.name, Cause::Settling, observation, file.bytes, false);
                }
                is_settled
            });
        }
        files.sort_by(|a, b| b.is_rest.cmp(&a.is_rest).then_with(|| natural(&a.name, &b.name)));
        self.unread_bytes = files.iter().map(|file| file.bytes).sum();
        self.is_backlog = self.unread_bytes > THOROUGH_BYTES;
        (self.unread, self.peeked, self.writers) = (files.into(), 0, Writers::default());
    }

    /// It goes on from that of a waiting file that has not changed.
    fn observation(&self, name: &str, stat: Stat) -> Observation {
        let earlier = self.waiting.get(name).map(|waiting| waiting.observation);
        let earlier = earlier.filter(|earlier| earlier.stat == stat);
        earlier.unwrap_or_else(|| Observation::new(&self.folder, stat))
    }

    /// Has a file wait.
    fn hold(&mut self, name: &str, cause: Cause, observation: Observation, bytes: u64, grew: bool) {
        let was_open = cause == Cause::Open || self.waiting.get(name).is_some_and(|w| w.was_open);
        let is_fresh = match cause {
            Cause::Settling => false,
            Cause::Doubtful | Cause::Changing => true,
            // A run that goes on comes back to these in any case.
            _ => self.frozen && observation.still_for(&self.folder) < SHORT_WAIT,
        };
        let same = self.waiting.get(name).filter(|old| old.observation.stat == observation.stat);
        let hold = same.and_then(|old| old.hold);
        let waiting = Waiting { cause, observation, bytes, grew, was_open, is_fresh, hold };
        self.waiting.insert(name.to_owned(), waiting);
    }

    /// Takes files until the batch is full or none is left.
    fn take_files(&mut self, splits: &mut Vec<Split>, ledger: &mut Ledger) -> Result<()> {
        while self.large.is_none()
            && self.loss.is_none()
            && self.unread.front().is_some_and(|next| self.has_room(next.size))
            && let Some(next) = self.unread.pop_front()
        {
            self.unread_bytes -= next.bytes;
            // The ledger grows as a backlog shrinks, and can use the queue's memory.
            if self.unread.len() < self.unread.capacity() / 4 * 3 {
                self.unread.shrink_to_fit();
            }
            splits.append(&mut self.take(&next, ledger)?);
        }
        Ok(())
    }

    /// Finds the holds of up to `count` more unread files. It goes from the last to the first, so
    /// that each file is peeked at once, and those that are about to be read may need no peek.
    fn peek(&mut self, count: usize) -> Result<()> {
        let end = self.unread.len().saturating_sub(self.peeked);
        if !self.folder.needs_holds() || end == 0 {
            return Ok(());
        }
        let mut least = self.unread.get(end).map_or(Timestamp::MAX, |later| later.hold);
        let files = &mut self.unread.make_contiguous()[end.saturating_sub(count)..end];
        let holds = side_by_side(files, |file| Ok(holds::of_file(&self.folder, &file.name)))?;
        for (file, hold) in files.iter_mut().zip(holds).rev() {
            least = least.min(hold);
            file.hold = least;
        }
        self.peeked += files.len();
        Ok(())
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
                let stat = stat.unwrap_or(self.waiting[&name].observation.stat);
                files.push(Unread {
                    name,
                    stat,
                    bytes,
                    size: bytes,
                    is_rest: false,
                    hold: Timestamp::MIN,
                });
            }
            self.queue(files);
        }
        Ok(true)
    }
}

impl Planner for FilePlanner {
    fn plan(&mut self, ledger: &mut Ledger) -> Result<Option<Batch>> {
        if !self.frozen {
            self.waiting_since = None;
        }
        if self.loss.is_some() {
            return Ok(None);
        }
        self.taken = Taken::default();
        let (mut splits, mut looks, mut has_listed) = (self.take_next_part(ledger)?, 0, false);
        loop {
            let started = Instant::now();
            self.forget_removed(ledger)?;
            let lists = self.is_exhausted() && (!self.frozen || self.must_list_again());
            if lists {
                self.list(ledger)?;
                (self.look_took, has_listed) = (started.elapsed(), true);
            }
            self.take_files(&mut splits, ledger)?;
            self.cleaner.remove_committed(&self.folder, LONG_WAIT)?;
            if !splits.is_empty() && !has_listed && !self.frozen && self.is_exhausted() {
                // Files may have come while a backlog was read, so its end does not yet free the
                // watermark. They fill this batch, or are queued for the next.
                continue;
            } else if !splits.is_empty() || self.loss.is_some() {
                break;
            }
            self.look_took = started.elapsed();
            if self.must_list_again() && !self.folder.cx.is_stopping() {
                looks += 1;
                match looks < MAX_LOOKS {
                    true => std::thread::sleep(RETRY_AFTER),
                    false if self.frozen => return Err(self.folder.keeps_moving()),
                    false => break,
                }
                continue;
            }
            // What was left of an earlier listing has given nothing, which says nothing of now.
            if (lists || self.frozen) && !self.retry()? {
                break;
            }
        }
        self.forget_removed(ledger)?;
        self.look_for_loss(ledger)?;
        if self.frozen && splits.is_empty() && !self.has_reported_waiting {
            self.has_reported_waiting = true;
            waiting::report(&self.waiting, &self.folder)?;
            if self.folder.is_lookup() && self.read.files == 0 {
                return Err(table::no_files(&self.folder));
            }
        }
        self.peek(MIN_PEEKS.max(PEEKS_A_SPLIT * splits.len()))?;
        waiting::peek(&mut self.waiting, &self.folder);
        let queued = self.unread.front().map(|file| file.hold);
        let hold = queued.into_iter().chain(self.large.as_ref().map(LargeFile::hold)).min();
        let backlog = self.folder.backlog(hold, self.is_listing_stale);
        let worthwhile = std::mem::take(&mut self.matcher.needs_commit) || !splits.is_empty();
        let batch = Batch::new(splits, backlog);
        Ok(worthwhile.then(|| if self.large.is_some() { batch.ending_inside() } else { batch }))
    }

    fn offset(&self) -> Result<Offset> {
        Offset::new(&self.read)
    }

    fn freeze(&mut self, ledger: &mut Ledger) -> Result<()> {
        (self.frozen, self.waiting_since, self.has_reported_waiting) = (true, None, false);
        // The listing finds the rest of it, wherever it is by now.
        self.large = None;
        self.forget_removed(ledger)?;
        self.list(ledger)
    }

    fn committed(&mut self, offset: &Offset) -> Result<()> {
        let committed = offset.read::<FilesRead>()?.files;
        self.open.retain(|(number, _)| *number > committed);
        self.cleaner.committed = committed;
        self.cleaner.remove_committed(&self.folder, LONG_WAIT)?;
        match &self.loss {
            Some((number, error)) if *number <= committed => Err(error.clone()),
            _ => Ok(()),
        }
    }

    fn poll_after(&self) -> Option<Duration> {
        // With a watch, a look that finds nothing costs nothing.
        Some(pause_after(if self.watch.is_some() { Duration::ZERO } else { self.look_took }))
    }

    fn waiting_input(&self) -> Option<String> {
        waiting::describe(&self.waiting, &self.folder)
    }

    fn waiting_hold(&self) -> Option<Timestamp> {
        if self.loss.is_some() { Some(Timestamp::MIN) } else { waiting::hold(&self.waiting) }
    }

    fn lag_unit(&self) -> Option<&'static str> {
        Some("bytes")
    }

    fn lag(&self) -> Option<u64> {
        let waiting: u64 = self.waiting.values().map(|waiting| waiting.bytes).sum();
        Some(self.unread_bytes + self.large.as_ref().map_or(0, LargeFile::lag) + waiting)
    }
}

impl Drop for FilePlanner {
    /// A planner hears of the end of its run in no other way.
    fn drop(&mut self) {
        if let Err(error) = self.cleaner.finish(&self.folder) {
            tracing::warn!("{error}; the next run will try again");
        }
    }
}
