//! One sink's folder below `_penstock`, where files wait until the log has them. A vacuum leaves it
//! alone, however long the query is down.
//!
//! | Name | Holds |
//! | --- | --- |
//! | `EPOCH-WORKER-N-RUN.staged` | Rows, as Parquet |
//! | `EPOCH-held.json` | The files of a committed epoch that waits to be rolled |
//! | `0-run-RUN` | Nothing. All processes of a cluster must find it |
//! | `0-..` | A file on its way to any other name, on a disk |

use std::collections::BTreeMap;
use std::path::PathBuf;

use penstock_core::connector::SinkContext;
use penstock_core::error::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::super::location::Location;
use super::super::log::Partition;
use crate::storage::{cannot, side_by_side};

const NOTE: &str = "-held.json";

/// What the query's commit holds for each file. Checkpoints hold these fields by name.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StagedFile {
    /// Without its extension.
    pub name: String,
    pub len: u64,
    pub partition: Partition,
    /// As JSON.
    pub statistics: String,
    /// The fingerprint of the layout that it was written for.
    pub layout: u64,
}

/// The committed files that are not in the table yet, by epoch.
pub(super) type Held = BTreeMap<u64, Vec<StagedFile>>;

#[derive(Clone)]
pub(super) struct Staging {
    pub location: Location,
    /// The id of the sink's transactions in the log.
    pub app_id: String,
    folder: PathBuf,
}

impl Staging {
    pub fn new(mut location: Location, cx: &SinkContext) -> Self {
        let app_id = format!("penstock-{}-{}", cx.query_id, cx.name);
        let own = format!("{:016x}", XxHash3_64::oneshot(app_id.as_bytes()));
        let folder = location.path.join("_penstock").join(own);
        location.disk.temporary = folder.join("0-");
        Self { location, app_id, folder }
    }

    /// Refuses a server that would let two writers commit the same version.
    pub fn check_server(&self) -> Result<()> {
        let probe = self.folder.join("0-probe");
        self.location.bucket.iter().try_for_each(|bucket| bucket.check_create(&probe))
    }

    pub fn probe(&self, run_id: &str) -> PathBuf {
        self.folder.join(format!("0-run-{run_id}"))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(format!("{name}.staged"))
    }

    fn note(&self, epoch: u64) -> PathBuf {
        self.folder.join(format!("{epoch}{NOTE}"))
    }

    /// Each name in the folder, after its epoch.
    pub fn names(&self) -> Result<Vec<(u64, String)>> {
        let dated = |name: String| Some((name.split('-').next()?.parse().ok()?, name));
        Ok(self.location.volume().names(&self.folder)?.into_iter().filter_map(dated).collect())
    }

    /// Keeps an epoch's list of files, which the checkpoint has only until its next commit.
    pub fn hold(&self, epoch: u64, files: &[StagedFile]) -> Result<()> {
        let json = serde_json::to_vec(files).expect("its keys are text");
        self.location.write(&self.note(epoch), &json)
    }

    pub fn held(&self) -> Result<Held> {
        let notes: Vec<_> =
            self.names()?.into_iter().filter(|(_, name)| name.ends_with(NOTE)).collect();
        let read = |(epoch, _): &(u64, String)| {
            let path = self.note(*epoch);
            let Some(json) = self.location.volume().read(&path)? else { return Ok(None) };
            let damaged =
                |error| Error::wrap(ErrorKind::Corrupt, error).context(cannot("read", &path));
            Ok(Some((*epoch, serde_json::from_slice(&json).map_err(damaged)?)))
        };
        Ok(side_by_side(&notes, read)?.into_iter().flatten().collect())
    }

    /// Deletes the files of epochs that are in the table, and with `has_notes` their lists.
    pub fn forget(&self, published: &Held, has_notes: bool) -> Result<()> {
        let notes = published.keys().filter(|_| has_notes).map(|epoch| self.note(*epoch));
        let files = published.values().flatten().map(|file| self.path(&file.name));
        self.remove(&notes.chain(files).collect::<Vec<_>>())
    }

    /// Deletes all that is of the epochs up to `through`.
    pub fn clean(&self, through: u64) -> Result<()> {
        let old = self.names()?.into_iter().filter(|(epoch, _)| *epoch <= through);
        self.remove(&old.map(|(_, name)| self.folder.join(name)).collect::<Vec<_>>())
    }

    fn remove(&self, paths: &[PathBuf]) -> Result<()> {
        side_by_side(paths, |path| self.location.volume().remove(path)).map(drop)
    }
}
