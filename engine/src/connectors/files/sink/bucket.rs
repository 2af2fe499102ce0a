//! The sink in a bucket. `uploads` stages and publishes, and `roll_log` rolls.
//!
//! A writer puts an epoch's files in a temporary folder, and uploads them when the epoch ends. So
//! memory is bounded however many or large they are.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use penstock_core::connector::{Epoch, SinkContext};
use penstock_core::error::Result;

use super::output::identity;
use super::roll_log::RollLog;
use super::rolling::{Rolled, Upto};
use super::spool::{self, Spool};
use super::target::{StagedFile, Staging, StillHeld, Target};
use super::uploads::{StagedUpload, Uploads, decode, encode};
use crate::storage::side_by_side;

pub(super) struct BucketTarget {
    uploads: Uploads,
    /// From the start of the run on, if there is anything to roll.
    log: Mutex<Option<RollLog>>,
}

impl BucketTarget {
    pub fn new(uploads: Uploads) -> Self {
        Self { uploads, log: Mutex::default() }
    }
}

impl Target for BucketTarget {
    fn open(&self, cx: &SinkContext) -> Result<()> {
        let Uploads { bucket, output } = &self.uploads;
        match output.owner()? {
            Some(owner) if owner == identity(cx) => Ok(()),
            Some(_) => output.claim(cx),
            // Whoever loses a race for the folder is told by `take_over`.
            None => bucket.create(&output.owner_file(), &[identity(cx).as_bytes()]).map(drop),
        }
    }

    fn staging(&self, cx: &SinkContext) -> Result<Staging> {
        let (spool, uploads) = (Spool::new(cx)?, self.uploads.clone());
        let folder = spool.folder();
        let finish = move |files: &[StagedFile]| {
            side_by_side(files, |file| {
                Ok(encode(&uploads.stage(file, &spool.folder().join(&file.name))?))
            })
        };
        Ok(Staging { folder, finish: Box::new(finish) })
    }

    fn publish(
        &self,
        cx: &SinkContext,
        epoch: Epoch,
        staged: &[String],
    ) -> Result<Vec<(PathBuf, u64)>> {
        side_by_side(staged, |text| {
            let staged: StagedUpload = decode(text.as_bytes(), &self.uploads.output.path)?;
            self.uploads.publish(&staged, cx.committed == Some(epoch.number))?;
            Ok((self.uploads.output.path.join(&staged.target), staged.upload.len))
        })
    }

    fn roll(&self, partition: &Path, upto: Upto) -> Result<Rolled> {
        let mut log = self.log.lock();
        let log = log.as_mut().expect("a run that holds files has taken over the rolls");
        log.roll(partition, upto)
    }

    fn take_over(&self, cx: &SinkContext, through: u64, upto: Upto) -> Result<StillHeld> {
        let output = &self.uploads.output;
        output.check_sole_writer(cx)?;
        spool::sweep(cx);
        let (mut log, mut still_held) = (RollLog::new(&self.uploads, cx, through), Vec::new());
        // This comes first, or an older run could commit a roll whose upload has been dropped.
        if output.options.rolls()
            || !output.held_partitions()?.is_empty()
            || !log.numbers()?.is_empty()
        {
            log.take_over()?;
            *self.log.lock() = Some(log);
            still_held = self.roll_each(output.held_partitions()?, upto)?;
        }
        self.uploads.abort(through).map(|()| still_held)
    }
}
