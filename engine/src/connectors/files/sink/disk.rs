//! The file sink for a folder on a disk. Rows are staged in hidden files, and published by renaming.

use std::collections::BTreeSet;
use std::path::PathBuf;

use penstock_core::connector::{Epoch, SinkContext};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::time::Timestamp;

use super::super::fs::{self, Handle};
use super::output::Output;
use super::rolling::Roller;
use super::target::Target;
use super::writer::{StagedFiles, Staging};
use super::{OWNER, STAGING, check_claim, check_sole_writer, epochs_in, identity};
use crate::terminal::warn_of_loss;

pub(super) struct DiskSink {
    output: Output,
    roller: Roller,
}

impl DiskSink {
    pub fn new(output: Output) -> Self {
        Self { roller: Roller::new(&output), output }
    }

    fn staging(&self) -> PathBuf {
        self.output.path.join(STAGING)
    }

    /// Whether the folder that the query has claimed is no longer at its path.
    fn is_gone(&self) -> bool {
        !fs::is_folder(&self.staging())
    }

    fn gone_with_rows(&self) -> Error {
        let message = format!(
            "{} has been moved or deleted, with committed rows that may not have been shown yet: \
             put it back, or to go on without them, make an empty folder of that name",
            self.staging().display()
        );
        Error::new(ErrorKind::Io, message)
    }

    fn check_held_rows(&self) -> Result<()> {
        if self.roller.holds_rows() && self.is_gone() {
            return Err(self.gone_with_rows());
        }
        Ok(())
    }

    fn claim(&self, cx: &SinkContext) -> Result<()> {
        let staging = self.staging();
        let draft = staging.join(format!(".0-{}{OWNER}", cx.run_id));
        fs::create_folder(&staging)?;
        fs::append(&draft, identity(cx).as_bytes(), true)?;
        fs::rename(&draft, &staging.join(OWNER))?;
        fs::sync_folder(&staging)
    }

    /// Deals with the files of a commit that were staged in a folder which has gone.
    fn publish_without_folder(
        &self,
        cx: &SinkContext,
        epoch: Epoch,
        staged: &[String],
    ) -> Result<()> {
        let is_held = |handle: &String| handle.contains(&format!(" {STAGING}/"));
        if cx.committed != Some(epoch.number) || staged.iter().any(is_held) {
            return Err(self.gone_with_rows());
        }
        // Most likely the last run did publish them, and then they went with the rest.
        warn_of_loss(
            "an output folder that has gone",
            format_args!(
                "the last run did not stop cleanly, and {} has gone since: any files of its last \
                 batch that were still in there are not shown",
                self.staging().display()
            ),
        );
        Ok(())
    }
}

impl Target for DiskSink {
    fn check(&self, cx: &SinkContext) -> Result<()> {
        let committed =
            epochs_in(&self.output.path, "part-")?.into_iter().chain(self.roller.held()?);
        let newest = committed.max();
        let unused = newest.is_none() && epochs_in(&self.staging(), ".")?.is_empty();
        check_claim(cx, self.owner()?, newest, unused)
    }

    fn owner(&self) -> Result<Option<String>> {
        let Some(file) = Handle::open(&self.staging().join(OWNER))? else { return Ok(None) };
        Ok(Some(String::from_utf8_lossy(&file.read_at(0, 64 << 10)?).into_owned()))
    }

    fn open(&self, cx: &SinkContext) -> Result<()> {
        if cx.committed.is_none() || !self.is_gone() {
            return if self.owner()? == Some(identity(cx)) { Ok(()) } else { self.claim(cx) };
        }
        // A folder that has gone is made anew only by `clean`, once `publish` has missed nothing.
        if self.output.options.rolls() {
            warn_of_loss(
                "a rolling sink without its folder",
                format_args!(
                    "{} is not there: if this sink had another folder and its last run did not \
                     stop cleanly, committed rows are still hidden in that",
                    self.staging().display()
                ),
            );
        }
        Ok(())
    }

    fn stage(&self, cx: &SinkContext, epoch: Epoch, worker: usize) -> Result<Box<dyn Staging>> {
        self.check_held_rows()?;
        // Staged on a disk that process 0 does not see, a file would count as published.
        if self.owner()? != Some(identity(cx)) {
            let message = "the folder is not the one that the query has claimed: it must stay in \
                           place while the query runs, and in a cluster all processes must share it";
            return Err(Error::new(ErrorKind::Query, message));
        }
        Ok(Box::new(StagedFiles::new(&self.output, self.staging(), cx, epoch, worker)))
    }

    /// A handle is the name of a staged file, a space, and where in the folder the file goes.
    fn publish(&self, cx: &SinkContext, epoch: Epoch, staged: &[String]) -> Result<()> {
        // A staged file that is missing counts as published, so the folder itself must not be.
        if !staged.is_empty() && self.is_gone() {
            return self.publish_without_folder(cx, epoch, staged);
        }
        let mut folders = BTreeSet::new();
        for (staged, target) in staged.iter().filter_map(|handle| handle.split_once(' ')) {
            let target = self.output.path.join(target);
            fs::rename(&self.staging().join(staged), &target)?;
            self.roller.note(&target, || Ok(fs::stat(&target)?.map_or(0, |stat| stat.len)))?;
            folders.insert(fs::folder_of(&target).to_owned());
        }
        let staging = (!folders.is_empty()).then(|| self.staging());
        folders.iter().chain(&staging).try_for_each(|folder| fs::sync_folder(folder))
    }

    fn release(&self, now: Timestamp) -> Result<Option<Timestamp>> {
        self.check_held_rows()?;
        self.roller.release(now)
    }

    fn clean(&self, cx: &SinkContext, through: u64) -> Result<()> {
        if self.is_gone() {
            self.claim(cx)?;
        }
        check_sole_writer(cx, self.owner()?)?;
        let staged = epochs_in(&self.staging(), ".")?;
        let mut stale = staged.iter().filter(|(epoch, _)| *epoch <= through);
        stale.try_for_each(|(_, path)| fs::remove(path))?;
        self.roller.recover()
    }
}
