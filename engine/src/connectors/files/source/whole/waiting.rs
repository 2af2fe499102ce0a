//! The files whose ends cannot be read yet, and why. They are kept in memory only: a new run finds
//! them by its first listing.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use penstock_core::connector::Purpose;
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::time::{Timestamp, mins, secs};

use super::super::folder::Folder;
use super::super::holds;
use crate::connectors::files::names::natural;
use crate::storage::{Stat, cannot};
use crate::terminal::warn_of_loss;

/// A file that is likely to be complete waits so long, and the query with it.
pub(super) const SHORT_WAIT: Duration = secs(1);

/// A file that is likely to be unfinished waits so long, while the query goes on.
pub(super) const LONG_WAIT: Duration = mins(1);

/// A version of a file, and since when it has been seen.
#[derive(Clone, Copy)]
pub(super) struct Observation {
    pub stat: Stat,
    pub since: Timestamp,
    at: Instant,
}

impl Observation {
    pub fn new(folder: &Folder, stat: Stat) -> Self {
        Self { stat, since: folder.cx.now(), at: Instant::now() }
    }

    /// A file's time may lie in the future and a session's clock may stand, so any clock will do.
    pub fn still_for(&self, folder: &Folder) -> Duration {
        let by_file = Timestamp::now().since(self.stat.modified);
        by_file.max(self.at.elapsed()).max(folder.cx.now().since(self.since))
    }
}

/// Why a file waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Settling,
    Open,
    Changing,
    /// It may well be complete, so the query waits for it.
    Doubtful,
    Unfinished,
    /// Only a lookup table waits for this, and for the next.
    Blank,
    CutHeader,
}

impl Cause {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Settling => "is within its `settle_time`",
            Self::Open => "is still open for writing",
            Self::Changing | Self::Doubtful => "is still being written",
            Self::Unfinished => "is cut short, or still being written",
            Self::Blank => "is blank (`glob` can leave it out)",
            Self::CutHeader => {
                "has no rows and a header that lacks a column, so it seems cut short"
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Waiting {
    pub cause: Cause,
    pub observation: Observation,
    /// How much of it is unread.
    pub bytes: u64,
    /// It has been seen to grow in place.
    pub grew: bool,
    /// It has been seen to be open for writing, so its writer is one that can be seen.
    pub was_open: bool,
    /// It had only just changed, so another look may soon find it ready.
    pub is_fresh: bool,
    /// How far its first rows let the watermark go, once it has been peeked at.
    pub hold: Option<Timestamp>,
}

impl Waiting {
    /// A file whose first rows have been read holds nothing, or one that never stops growing would
    /// stop the watermark for good.
    pub fn is_all_unread(&self) -> bool {
        self.bytes > 0 && self.bytes >= self.observation.stat.len
    }
}

/// By name.
pub(super) type WaitingFiles = HashMap<String, Waiting>;

/// Finds the holds of the files that have none yet.
pub(super) fn peek(files: &mut WaitingFiles, folder: &Folder) {
    let holds_time = |waiting: &Waiting| folder.cx.needs_peeks() && waiting.is_all_unread();
    for (name, waiting) in files.iter_mut().filter(|(_, waiting)| holds_time(waiting)) {
        waiting.hold.get_or_insert_with(|| holds::of_file(folder, name));
    }
}

/// How far all the files let the watermark go.
pub(super) fn hold(files: &WaitingFiles) -> Option<Timestamp> {
    files
        .values()
        .filter(|waiting| waiting.is_all_unread())
        .filter_map(|waiting| waiting.hold)
        .min()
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

/// Says what waits, for the query's status.
pub(super) fn describe(files: &WaitingFiles, folder: &Folder) -> Option<String> {
    let unread = || files.iter().filter(|(_, waiting)| waiting.bytes > 0);
    let (name, first) = first_of(unread())?;
    let (path, cause) = (folder.path(name), first.cause.describe());
    Some(match unread().count() {
        1 => format!("{} {cause}", path.display()),
        count => format!("{} {cause} (one of {count} files that wait)", path.display()),
    })
}

/// Says what a run that is ending leaves unread. A table cannot be had without it.
pub(super) fn report(files: &WaitingFiles, folder: &Folder) -> Result<()> {
    let Some((name, first)) = first_of(files.iter()) else { return Ok(()) };
    let (path, cause) = (folder.path(name), first.cause.describe());
    let is_stream = folder.cx.purpose() == Purpose::Stream;
    if folder.is_lookup() || !is_stream && first.cause != Cause::Settling {
        let error = Error::new(ErrorKind::Io, format!("it {cause}"));
        return Err(error.context(cannot("read", &path)));
    }
    let fate = if is_stream { "left for the next run" } else { "left out" };
    let (count, path) = (files.len(), path.display());
    warn_of_loss(
        "files that wait",
        format_args!("files with rows that are {fate}: {count}, such as {path}, which {cause}"),
    );
    Ok(())
}
