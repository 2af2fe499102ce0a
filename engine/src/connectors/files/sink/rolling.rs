//! Gathers the files of many commits into fewer and larger ones.
//!
//! A commit moves its staged files, as *segments*, to `.penstock/held`. A roll joins the oldest
//! segments of a partition folder in three steps, each of them durable before the next:
//!
//! 1. It writes the joined file, and renames that to the name of its last segment, marked as ready.
//! 2. It deletes the segments up to that one.
//! 3. It renames the ready file into sight.
//!
//! The rename of step 1 decides: before it the rows are in the segments, and after it in the ready
//! file. Each roll first finishes what a crash has left, and holds a lock, so that a run that has
//! been replaced and does not know it yet cannot join the same segments.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::error::{Context, Result, refused};
use penstock_core::time::Timestamp;
use twox_hash::XxHash3_64;

use super::super::fs::{self, Handle};
use super::super::input::Piece;
use super::super::source::natural;
use super::output::Output;
use super::{STAGING, epochs_in};
use crate::format::{BuiltIn, FileFormat, InputFile, Layout};

pub(super) const HELD: &str = "held";
const READY: &str = "ready";

/// Where, within the sink's folder, a file is held that starts with `header`.
pub(super) fn segment_path(folder: &str, name: &str, header: &[u8]) -> String {
    format!("{STAGING}/{HELD}/{folder}.{name}~{}-{:x}", header.len(), XxHash3_64::oneshot(header))
}

pub(super) struct Segment {
    pub path: PathBuf,
    /// The name that it would have in sight.
    pub name: String,
    /// The length and hash of its header, or [`READY`].
    tag: String,
    len: u64,
}

impl Segment {
    /// `None` unless the path is named like a segment.
    pub fn at(path: PathBuf, len: u64) -> Option<Self> {
        let (name, tag) = path.file_name()?.to_str()?.strip_prefix('.')?.rsplit_once('~')?;
        let (name, tag) = (name.to_owned(), tag.to_owned());
        Some(Self { path, name, tag, len })
    }

    /// The same segment, for a copy of it at `path`.
    pub fn copied_to(&self, path: PathBuf) -> Self {
        Self { path, name: self.name.clone(), tag: self.tag.clone(), len: self.len }
    }

    fn header_len(&self) -> u64 {
        self.tag.split('-').next().and_then(|len| len.parse().ok()).unwrap_or(0)
    }
}

/// What waits in one partition folder.
#[derive(Default)]
struct Waiting {
    bytes: u64,
    /// When its oldest segment was committed.
    since: Option<Timestamp>,
}

pub(super) struct Roller {
    root: PathBuf,
    held: PathBuf,
    format: Arc<dyn FileFormat>,
    pub max_bytes: u64,
    max_age: Option<Duration>,
    /// By partition folder. It only says when to look: a roll goes by what is on the disk.
    waiting: Mutex<BTreeMap<PathBuf, Waiting>>,
}

impl Roller {
    pub fn new(output: &Output) -> Self {
        Self {
            root: output.path.clone(),
            held: output.path.join(STAGING).join(HELD),
            format: output.format.clone(),
            max_bytes: output.options.roll_at_bytes.unwrap_or(u64::MAX),
            max_age: output.options.roll_after,
            waiting: Mutex::default(),
        }
    }

    /// The epochs and paths of the files that are committed and out of sight.
    pub fn held(&self) -> Result<Vec<(u64, PathBuf)>> {
        epochs_in(&self.held, ".part-")
    }

    /// Takes note of a file that has been published, if it is a segment.
    pub fn note(&self, path: &Path, len: impl FnOnce() -> Result<u64>) -> Result<()> {
        if let Ok(folder) = fs::folder_of(path).strip_prefix(&self.held) {
            let len = len()?;
            self.waiting.lock().entry(folder.to_owned()).or_default().bytes += len;
        }
        Ok(())
    }

    /// Shows all that earlier runs left, since there is no telling how long it has waited.
    pub fn recover(&self) -> Result<()> {
        for folder in self.folders_of(&self.held()?) {
            self.roll(&folder, true)?;
        }
        self.forget();
        Ok(())
    }

    /// The partition folders that held files are in.
    pub fn folders_of(&self, held: &[(u64, PathBuf)]) -> BTreeSet<PathBuf> {
        let folders =
            held.iter().filter_map(|(_, path)| path.parent()?.strip_prefix(&self.held).ok());
        folders.map(Path::to_owned).collect()
    }

    pub fn holds_rows(&self) -> bool {
        !self.waiting.lock().is_empty()
    }

    /// Takes note that nothing waits any more.
    pub fn forget(&self) {
        self.waiting.lock().clear();
    }

    /// Shows what is full or old enough at `now`, and gives when the next will be old enough.
    pub fn release(&self, now: Timestamp) -> Result<Option<Timestamp>> {
        self.release_by(now, |folder, all| self.roll(folder, all))
    }

    /// As [`Self::release`], with another way to roll a folder than on a disk.
    pub fn release_by(
        &self,
        now: Timestamp,
        roll: impl Fn(&Path, bool) -> Result<(u64, bool)>,
    ) -> Result<Option<Timestamp>> {
        let mut waiting = self.waiting.lock();
        let due = |since: Timestamp| self.max_age.map_or(Timestamp::MAX, |age| since + age);
        for (folder, waiting) in waiting.iter_mut() {
            let is_due = due(*waiting.since.get_or_insert(now)) <= now;
            if is_due || waiting.bytes >= self.max_bytes {
                let (bytes, any_shown) = roll(folder, is_due)?;
                // What a full file leaves over is of the newest commit.
                *waiting =
                    Waiting { bytes, since: if any_shown { Some(now) } else { waiting.since } };
            }
        }
        waiting.retain(|_, waiting| waiting.bytes > 0);
        let oldest = waiting.values().filter_map(|waiting| waiting.since).min();
        Ok(oldest.filter(|_| self.max_age.is_some()).map(due))
    }

    /// Shows the full files of a folder, or `all`, and gives the bytes that are left and whether it showed any.
    fn roll(&self, folder: &Path, all: bool) -> Result<(u64, bool)> {
        let _lock = fs::lock(&self.root.join(STAGING).join(".lock"))?;
        let (held, shown) = (self.held.join(folder), self.root.join(folder));
        let mut segments = segments_in(&held)?;
        if let Some(at) = segments.iter().position(|segment| segment.tag == READY) {
            let ready = segments.remove(at);
            let joined =
                segments.partition_point(|other| natural(&other.name, &ready.name).is_le());
            replace(&segments[..joined], &ready.path, &shown.join(&ready.name))?;
            segments.drain(..joined);
        }
        let rolled = gather(&segments, self.max_bytes, all, |some| self.join(some, &shown))?;
        let mut emptied = held.ancestors().take_while(|folder| *folder != self.held);
        while rolled.0 == 0 && emptied.next().is_some_and(fs::remove_if_empty) {}
        Ok(rolled)
    }

    fn join(&self, segments: &[Segment], shown: &Path) -> Result<()> {
        let [earlier @ .., last] = segments else { return Ok(()) };
        let target = shown.join(&last.name);
        if earlier.is_empty() {
            return replace(&[], &last.path, &target);
        }
        let draft = self.root.join(STAGING).join(".joining");
        fs::remove(&draft)?;
        write_joined(&*self.format, segments, &draft)?;
        let ready = last.path.with_file_name(format!(".{}~{READY}", last.name));
        fs::rename(&draft, &ready)?;
        fs::sync_folder(fs::folder_of(&ready))?;
        replace(segments, &ready, &target)
    }
}

/// Writes the rows of `segments` to the new file `draft`, durably. All are on a disk.
pub(super) fn write_joined(own: &dyn FileFormat, segments: &[Segment], draft: &Path) -> Result<()> {
    // The name decides the format, since a run with another may have left them.
    let name = &segments[0].name;
    let is_of = |format: &dyn FileFormat| name.ends_with(&format!(".{}", format.extension()));
    let built_in = BuiltIn::all().find(|format| is_of(format));
    let format = if is_of(own) { Some(own) } else { built_in.as_ref().map(|format| format as _) };
    let join = match format.map(FileFormat::layout) {
        Some(Layout::Text(_)) => return concatenate(segments, draft),
        Some(Layout::Binary(binary)) => binary.join(),
        None => None,
    };
    let advice = "run the query once with the format that wrote it, and its cargo feature";
    let join = join.ok_or_else(|| refused(format_args!("{name} waits to be joined: {advice}")))?;
    let open =
        |segment: &Segment| Ok(Arc::new(Piece::of_local(&segment.path)?) as Arc<dyn InputFile>);
    let files = segments.iter().map(open).collect::<Result<_>>()?;
    let write = || -> Result<()> {
        let mut joined = std::fs::File::create(draft)?;
        join(files, &mut joined)?;
        Ok(joined.sync_data()?)
    };
    write().context(|| fs::cannot("write", draft))
}

/// Joins text end to end, with the header of the first segment alone.
fn concatenate(segments: &[Segment], draft: &Path) -> Result<()> {
    for (at, segment) in segments.iter().enumerate() {
        let start = if at == 0 { 0 } else { segment.header_len() };
        let rows = Handle::require(&segment.path)?.stream(start, u64::MAX)?;
        fs::append(draft, rows, at + 1 == segments.len())?;
    }
    Ok(())
}

/// Has `join` make each full file of `segments`, in order, or `all` files. It gives the bytes that
/// are left and whether any file was made.
pub(super) fn gather(
    segments: &[Segment],
    max_bytes: u64,
    all: bool,
    mut join: impl FnMut(&[Segment]) -> Result<()>,
) -> Result<(u64, bool)> {
    let mut rest = segments;
    while let [first, others @ ..] = rest {
        let (mut len, mut count) = (first.len, 1);
        for next in others {
            let more = next.len.saturating_sub(next.header_len());
            if next.tag != first.tag || len + more > max_bytes {
                break;
            }
            (len, count) = (len + more, count + 1);
        }
        if count == rest.len() && len < max_bytes && !all {
            return Ok((len, count < segments.len()));
        }
        join(&rest[..count])?;
        rest = &rest[count..];
    }
    Ok((0, true))
}

/// Oldest first.
fn segments_in(folder: &Path) -> Result<Vec<Segment>> {
    let mut segments = Vec::new();
    for entry in fs::list(folder)?.into_iter().flatten() {
        let path = folder.join(&entry.name);
        segments.extend(fs::stat(&path)?.and_then(|stat| Segment::at(path, stat.len)));
    }
    segments.sort_by(|a, b| natural(&a.name, &b.name));
    Ok(segments)
}

/// Deletes `segments`, and then shows the file that has their rows.
fn replace(segments: &[Segment], ready: &Path, target: &Path) -> Result<()> {
    if !segments.is_empty() {
        segments.iter().try_for_each(|segment| fs::remove(&segment.path))?;
        fs::sync_folder(fs::folder_of(ready))?;
    }
    fs::rename(ready, target)?;
    fs::sync_folder(fs::folder_of(target))?;
    fs::sync_folder(fs::folder_of(ready))
}
