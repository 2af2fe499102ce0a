//! The steps of the sink that differ between a disk and a bucket.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use penstock_core::connector::{Epoch, SinkContext};
use penstock_core::error::Result;

use super::rolling::{Rolled, Upto};

pub(super) trait Target: Send + Sync + 'static {
    /// Claims the folder.
    fn open(&self, cx: &SinkContext) -> Result<()>;

    /// Fails if the files that are held for rolling have been taken from under the query.
    fn check_held(&self) -> Result<()> {
        Ok(())
    }

    /// Where one writer puts its files.
    fn staging(&self, cx: &SinkContext) -> Result<Staging>;

    /// Moves staged files to their places. It gives those, and the length of each file.
    fn publish(
        &self,
        cx: &SinkContext,
        epoch: Epoch,
        staged: &[String],
    ) -> Result<Vec<(PathBuf, u64)>>;

    /// Joins the held files of a partition folder, and publishes the result.
    fn roll(&self, partition: &Path, upto: Upto) -> Result<Rolled>;

    /// Rolls what earlier runs held, and drops what they staged for epochs up to `through`.
    fn take_over(&self, cx: &SinkContext, through: u64, upto: Upto) -> Result<StillHeld>;

    /// Rolls each of these partition folders.
    fn roll_each(&self, partitions: BTreeSet<PathBuf>, upto: Upto) -> Result<StillHeld> {
        let roll = |it: PathBuf| self.roll(&it, upto).map(|rolled| (it, rolled));
        partitions.into_iter().map(roll).collect()
    }
}

/// What a roll has left in each partition folder.
pub(super) type StillHeld = Vec<(PathBuf, Rolled)>;

pub(super) struct Staging {
    /// It is on a disk, also for a bucket.
    pub folder: PathBuf,
    pub finish: Finish,
}

/// Makes a writer's files durable, and gives what the commit holds for each.
pub(super) type Finish = Box<dyn FnOnce(&[StagedFile]) -> Result<Vec<String>> + Send>;

pub(super) struct StagedFile {
    /// Its name in [`Staging::folder`].
    pub name: String,
    /// Where it goes, within the sink's folder.
    pub target: String,
}
