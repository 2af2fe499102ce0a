//! The sink on a disk. A file is staged under a hidden name, and published by renaming.
//!
//! A roll takes three steps, each of them durable before the next:
//!
//! 1. It writes the joined file, and renames that to the name of its last segment, marked as ready.
//! 2. It deletes the segments up to that one.
//! 3. It publishes the ready file.
//!
//! The rename of step 1 decides: before it the rows are in the segments, and after it in the ready
//! file. Each roll first finishes what a crash has left, and holds a lock, so that a run that has
//! been replaced and does not know it yet cannot join the same segments.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use penstock_core::connector::{Epoch, SinkContext};
use penstock_core::error::{Error, ErrorKind, Result, refused};

use super::super::names::natural;
use super::join::write_joined;
use super::output::{Output, STAGING};
use super::rolling::{Rolled, Segment, Upto, gather};
use super::target::{StagedFile, Staging, StillHeld, Target};
use crate::storage::disk;
use crate::terminal::warn_of_loss;

/// The tag of a joined file that has taken the place of its segments.
const READY: &str = "ready";

pub(super) struct DiskTarget {
    pub output: Output,
}

impl DiskTarget {
    /// Whether the folder that the query has claimed is no longer at its path.
    fn is_gone(&self) -> bool {
        !self.output.staging().is_dir()
    }

    fn gone_with_rows(&self) -> Error {
        let message = format!(
            "{} has been moved or deleted, with committed rows that may not have been shown yet: \
             put it back, or to go on without them, make an empty folder of that name",
            self.output.staging().display()
        );
        Error::new(ErrorKind::Io, message)
    }

    /// Deals with the files of a commit that were staged in a folder which has gone.
    fn publish_without_folder(&self, is_repeat: bool, staged: &[String]) -> Result<()> {
        let is_held = |file: &String| file.contains(&format!(" {STAGING}/"));
        if !is_repeat || staged.iter().any(is_held) {
            return Err(self.gone_with_rows());
        }
        // Most likely the last run did publish them, and then they went with the rest.
        warn_of_loss(
            "an output folder that has gone",
            format_args!(
                "the last run did not stop cleanly, and {} has gone since: any files of its last \
                 batch that were still in there are not shown",
                self.output.staging().display()
            ),
        );
        Ok(())
    }

    /// Makes one file of `segments`, and publishes it in `folder`.
    fn join(&self, segments: &[Segment], folder: &Path) -> Result<()> {
        let [earlier @ .., last] = segments else { return Ok(()) };
        let target = folder.join(&last.name);
        if earlier.is_empty() {
            return replace(&[], &last.path, &target);
        }
        let joined = self.output.staging().join(".joining");
        disk::remove(&joined)?;
        write_joined(&*self.output.format, segments, &joined)?;
        let ready = last.path.with_file_name(format!(".{}~{READY}", last.name));
        disk::rename(&joined, &ready)?;
        disk::sync_folder(disk::folder_of(&ready))?;
        replace(segments, &ready, &target)
    }
}

/// Deletes `segments`, and then publishes the file that has their rows.
fn replace(segments: &[Segment], ready: &Path, target: &Path) -> Result<()> {
    if !segments.is_empty() {
        segments.iter().try_for_each(|segment| disk::remove(&segment.path))?;
        disk::sync_folder(disk::folder_of(ready))?;
    }
    disk::rename(ready, target)?;
    disk::sync_folder(disk::folder_of(target))?;
    disk::sync_folder(disk::folder_of(ready))
}

impl Target for DiskTarget {
    fn open(&self, cx: &SinkContext) -> Result<()> {
        if cx.committed.is_none() || !self.is_gone() {
            return if self.output.is_claimed(cx)? { Ok(()) } else { self.output.claim(cx) };
        }
        // A folder that has gone is made anew only by `take_over`, once `publish` has missed nothing.
        if self.output.options.rolls() {
            warn_of_loss(
                "a rolling sink without its folder",
                format_args!(
                    "{} is not there: if this sink had another folder and its last run did not \
                     stop cleanly, committed rows are still hidden in that",
                    self.output.staging().display()
                ),
            );
        }
        Ok(())
    }

    fn check_held(&self) -> Result<()> {
        if self.is_gone() { Err(self.gone_with_rows()) } else { Ok(()) }
    }

    /// The commit holds the name of each staged file, a space, and where the file goes.
    fn staging(&self, cx: &SinkContext) -> Result<Staging> {
        // Staged on a disk that process 0 does not see, a file would count as published.
        if !self.output.is_claimed(cx)? {
            return Err(refused(
                "the folder is not the one that the query has claimed: it must stay in place while \
                 the query runs, and in a cluster all processes must share it",
            ));
        }
        let folder = self.output.staging();
        let finish = move |files: &[StagedFile]| {
            disk::sync_folder(&folder)?;
            Ok(files.iter().map(|file| format!("{} {}", file.name, file.target)).collect())
        };
        Ok(Staging { folder: self.output.staging(), finish: Box::new(finish) })
    }

    fn publish(
        &self,
        cx: &SinkContext,
        epoch: Epoch,
        staged: &[String],
    ) -> Result<Vec<(PathBuf, u64)>> {
        // A staged file that is missing counts as published, so the folder itself must not be.
        if !staged.is_empty() && self.is_gone() {
            self.publish_without_folder(cx.committed == Some(epoch.number), staged)?;
            return Ok(Vec::new());
        }
        let (mut published, mut folders) = (Vec::new(), BTreeSet::new());
        for (name, target) in staged.iter().filter_map(|file| file.split_once(' ')) {
            let target = self.output.path.join(target);
            disk::rename(&self.output.staging().join(name), &target)?;
            folders.insert(disk::folder_of(&target).to_owned());
            let len = disk::stat(&target)?.map_or(0, |stat| stat.len);
            published.push((target, len));
        }
        let staging = (!folders.is_empty()).then(|| self.output.staging());
        folders.iter().chain(&staging).try_for_each(|folder| disk::sync_folder(folder))?;
        Ok(published)
    }

    fn roll(&self, partition: &Path, upto: Upto) -> Result<Rolled> {
        let _lock = disk::lock(&self.output.staging().join(".lock"))?;
        let folder = self.output.path.join(partition);
        let mut segments = Segment::all_in(&self.output, partition)?;
        if let Some(at) = segments.iter().position(|segment| segment.tag == READY) {
            let ready = segments.remove(at);
            let joined =
                segments.partition_point(|other| natural(&other.name, &ready.name).is_le());
            replace(&segments[..joined], &ready.path, &folder.join(&ready.name))?;
            segments.drain(..joined);
        }
        let join = |some: &[Segment]| self.join(some, &folder);
        let rolled = gather(&segments, self.output.options.roll_at_bytes, upto, join)?;
        let mut emptied = partition.ancestors().filter(|folder| *folder != "");
        while emptied.next().is_some_and(|it| disk::remove_if_empty(&self.output.held().join(it))) {
        }
        Ok(rolled)
    }

    fn take_over(&self, cx: &SinkContext, through: u64, upto: Upto) -> Result<StillHeld> {
        if self.is_gone() {
            self.output.claim(cx)?;
        }
        self.output.check_sole_writer(cx)?;
        self.output.staged(through)?.iter().try_for_each(|path| disk::remove(path))?;
        self.roll_each(self.output.held_partitions()?, upto)
    }
}
