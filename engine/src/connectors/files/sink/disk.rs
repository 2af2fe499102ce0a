//! The file sink for a folder on a disk. Rows are staged in hidden files, and published by renaming.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::OnceLock;

use penstock_core::connector::{Epoch, SinkContext};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::Schema;
use penstock_core::time::Timestamp;

use super::super::Files;
use super::super::fs::{self, Handle};
use super::rolling::Roller;
use super::target::{Staging, Target};
use super::writer::FileWriter;
use super::{OWNER, STAGING, check_claim, check_sole_writer, epochs_in, identity};

pub(super) struct DiskSink {
    files: Files,
    roller: Roller,
    /// Set once this process has seen the folder claimed for the sink.
    claimed: OnceLock<()>,
}

impl DiskSink {
    pub fn new(files: Files) -> Self {
        Self { roller: Roller::new(&files), files, claimed: OnceLock::new() }
    }

    fn staging(&self) -> PathBuf {
        self.files.path.join(STAGING)
    }

    fn owner(&self) -> Result<Option<String>> {
        let Some(file) = Handle::open(&self.staging().join(OWNER))? else { return Ok(None) };
        Ok(Some(String::from_utf8_lossy(&file.read_at(0, 64 << 10)?).into_owned()))
    }
}

impl Target for DiskSink {
    fn check(&self, cx: &SinkContext) -> Result<()> {
        let committed =
            epochs_in(&self.files.path, "part-")?.into_iter().chain(self.roller.held()?);
        let newest = committed.max();
        let unused = newest.is_none() && epochs_in(&self.staging(), ".")?.is_empty();
        check_claim(cx, self.owner()?, newest, unused)
    }

    fn open(&self, cx: &SinkContext) -> Result<()> {
        if self.owner()? == Some(identity(cx)) {
            return Ok(());
        }
        let staging = self.staging();
        let draft = staging.join(format!(".0-{}{OWNER}", cx.run_id));
        fs::create_folder(&staging)?;
        fs::append(&draft, identity(cx).as_bytes(), true)?;
        fs::rename(&draft, &staging.join(OWNER))?;
        fs::sync_folder(&staging)
    }

    fn stage(
        &self,
        schema: &Schema,
        cx: &SinkContext,
        epoch: Epoch,
        worker: usize,
    ) -> Result<Box<dyn Staging>> {
        // Staged on a disk that process 0 does not see, a file would count as published.
        if self.claimed.get().is_none() && self.owner()? != Some(identity(cx)) {
            let message = "the folder is not the one that the query has claimed: in a cluster, \
                           all processes must share it";
            return Err(Error::new(ErrorKind::Query, message));
        }
        self.claimed.get_or_init(|| ());
        Ok(Box::new(FileWriter::new(&self.files, schema, cx, epoch, worker)))
    }

    /// A handle is the name of a staged file, a space, and where in the folder the file goes.
    fn publish(&self, _: &SinkContext, _: Epoch, staged: &[String]) -> Result<()> {
        let mut folders = BTreeSet::new();
        for (staged, target) in staged.iter().filter_map(|handle| handle.split_once(' ')) {
            let target = self.files.path.join(target);
            fs::rename(&self.staging().join(staged), &target)?;
            self.roller.note(&target, || Ok(fs::stat(&target)?.map_or(0, |stat| stat.len)))?;
            folders.insert(fs::folder_of(&target).to_owned());
        }
        let staging = (!folders.is_empty()).then(|| self.staging());
        folders.iter().chain(&staging).try_for_each(|folder| fs::sync_folder(folder))
    }

    fn release(&self, now: Timestamp) -> Result<Option<Timestamp>> {
        self.roller.release(now)
    }

    fn clean(&self, cx: &SinkContext, through: u64) -> Result<()> {
        check_sole_writer(cx, self.owner()?)?;
        let staged = epochs_in(&self.staging(), ".")?;
        let mut stale = staged.iter().filter(|(epoch, _)| *epoch <= through);
        stale.try_for_each(|(_, path)| fs::remove(path))?;
        self.roller.recover()
    }
}
