//! The file sink for a bucket. It has the layout and the rules of the one for a disk.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use penstock_core::connector::{Epoch, SinkContext};
use penstock_core::error::Result;
use penstock_core::time::Timestamp;

use super::super::remote::{Bucket, side_by_side};
use super::output::Output;
use super::roll_log::RollLog;
use super::rolling::{HELD, Roller};
use super::spool::{self, SpoolWriter};
use super::target::Target;
use super::uploads::{Staged, Uploads, decode};
use super::writer::Staging;
use super::{OWNER, check_claim, check_sole_writer, identity};

pub(super) struct BucketSink {
    output: Output,
    uploads: Uploads,
    roller: Roller,
    /// From the start of the run on, if there is anything to roll.
    log: Mutex<Option<RollLog>>,
}

impl BucketSink {
    pub fn new(output: Output, bucket: Bucket) -> Self {
        let uploads = Uploads { bucket, root: output.path.clone() };
        Self { roller: Roller::new(&output), output, uploads, log: Mutex::default() }
    }

    fn epochs_in(&self, folder: &Path, prefix: &str, deep: bool) -> Result<Vec<(u64, PathBuf)>> {
        let found = self.uploads.epochs_in(folder, prefix, deep)?.into_iter();
        Ok(found.map(|(epoch, url, _)| (epoch, url)).collect())
    }

    fn held(&self) -> Result<Vec<(u64, PathBuf)>> {
        self.epochs_in(&self.uploads.staging().join(HELD), ".part-", true)
    }

    fn roll(&self, folder: &Path, all: bool) -> Result<(u64, bool)> {
        let mut log = self.log.lock();
        let log = log.as_mut().expect("a run that holds files has taken over the rolls");
        log.roll(folder, self.roller.max_bytes, all)
    }
}

impl Target for BucketSink {
    fn check(&self, cx: &SinkContext) -> Result<()> {
        let shown = self.epochs_in(&self.output.path, "part-", true)?;
        let newest = shown.into_iter().chain(self.held()?).max();
        let unused =
            newest.is_none() && self.epochs_in(&self.uploads.staging(), ".", false)?.is_empty();
        check_claim(cx, self.owner()?, newest, unused)
    }

    fn owner(&self) -> Result<Option<String>> {
        let bytes = self.uploads.bucket.objects.read(&self.uploads.staging().join(OWNER))?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    fn open(&self, cx: &SinkContext) -> Result<()> {
        let (objects, url) = (&self.uploads.bucket.objects, self.uploads.staging().join(OWNER));
        match self.owner()? {
            Some(owner) if owner == identity(cx) => Ok(()),
            Some(_) => objects.write(&url, identity(cx).as_bytes()),
            // Whoever loses a race for the folder is told by `clean`.
            None => objects.create(&url, &[identity(cx).as_bytes()]).map(drop),
        }
    }

    fn stage(&self, cx: &SinkContext, epoch: Epoch, worker: usize) -> Result<Box<dyn Staging>> {
        Ok(Box::new(SpoolWriter::new(&self.output, self.uploads.clone(), cx, epoch, worker)?))
    }

    fn publish(&self, cx: &SinkContext, epoch: Epoch, staged: &[String]) -> Result<()> {
        let again = cx.committed == Some(epoch.number);
        side_by_side(staged, |handle| {
            let staged: Staged = decode(handle.as_bytes(), &self.output.path)?;
            self.uploads.show(&staged, again)?;
            self.roller.note(&self.output.path.join(&staged.target), || Ok(staged.upload.len))
        })
        .map(drop)
    }

    fn release(&self, now: Timestamp) -> Result<Option<Timestamp>> {
        self.roller.release_by(now, |folder, all| self.roll(folder, all))
    }

    fn clean(&self, cx: &SinkContext, through: u64) -> Result<()> {
        check_sole_writer(cx, self.owner()?)?;
        spool::sweep(cx);
        let mut log = RollLog::new(&self.uploads, self.output.format.clone(), cx, through);
        // This comes first, or an older run could commit a roll whose upload has been dropped.
        if self.output.options.rolls() || !self.held()?.is_empty() || !log.numbers()?.is_empty() {
            log.take_over()?;
            *self.log.lock() = Some(log);
            let folders: BTreeSet<_> = self.roller.folders_of(&self.held()?);
            folders.iter().try_for_each(|folder| self.roll(folder, true).map(drop))?;
        }
        self.roller.forget();
        self.uploads.clean(through)
    }
}
