//! The sink's folder, which has one layout and one owner on a disk and in a bucket alike.
//!
//! | Path | Holds |
//! | --- | --- |
//! | `part-EPOCH-..`, in partition folders or not | Published files |
//! | `.penstock/.owner` | The name of the query and the sink that write here |
//! | `.penstock/.run` | The id of the last run of a cluster, which all its processes must find |
//! | `.penstock/.ages` | Since when held files have waited, if they wait across runs |
//! | `.penstock/.EPOCH-..` | What is staged |
//! | `.penstock/held/.part-EPOCH-..`, in partition folders or not | Committed files that wait to be rolled |

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use penstock_core::connector::SinkContext;
use penstock_core::error::{Result, refused};
use penstock_core::time::Timestamp;

use super::super::names::split_name;
use super::super::options::SinkOptions;
use crate::format::FileFormat;
use crate::storage::{Kind, Volume};

pub(super) const STAGING: &str = ".penstock";
pub(super) const HELD: &str = "held";

#[derive(Clone)]
pub(super) struct Output {
    pub path: PathBuf,
    pub options: SinkOptions,
    pub format: Arc<dyn FileFormat>,
    pub volume: Arc<dyn Volume>,
}

/// Since when the rows of each partition folder have waited.
pub(super) type Ages = BTreeMap<PathBuf, Timestamp>;

/// A file that is named after the epoch that wrote it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EpochFile {
    pub epoch: u64,
    pub path: PathBuf,
}

/// What the owner file of this sink says.
pub(super) fn identity(cx: &SinkContext) -> String {
    format!("query {}, sink {}", cx.query_id, cx.name)
}

impl Output {
    pub fn staging(&self) -> PathBuf {
        self.path.join(STAGING)
    }

    pub fn held(&self) -> PathBuf {
        self.staging().join(HELD)
    }

    pub fn owner_file(&self) -> PathBuf {
        self.staging().join(".owner")
    }

    pub fn probe_file(&self) -> PathBuf {
        self.staging().join(".run")
    }

    pub fn owner(&self) -> Result<Option<String>> {
        let bytes = self.volume.read(&self.owner_file())?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub fn is_claimed(&self, cx: &SinkContext) -> Result<bool> {
        Ok(self.owner()? == Some(identity(cx)))
    }

    pub fn claim(&self, cx: &SinkContext) -> Result<()> {
        self.volume.write(&self.owner_file(), identity(cx).as_bytes())
    }

    /// They only say when to roll, so no row depends on them. Without them, the wait begins anew.
    pub fn ages(&self) -> Result<Ages> {
        let bytes = self.volume.read(&self.staging().join(".ages"))?.unwrap_or_default();
        Ok(serde_json::from_slice(&bytes).unwrap_or_default())
    }

    pub fn save_ages(&self, ages: &Ages) -> Result<()> {
        let bytes = serde_json::to_vec(ages).expect("the sink's folders have names of UTF-8");
        self.volume.write(&self.staging().join(".ages"), &bytes)
    }

    /// The files whose names start with `prefix` and an epoch, with `deep` in partition folders too.
    fn files_in(&self, folder: &Path, prefix: &str, deep: bool) -> Result<Vec<EpochFile>> {
        let epoch =
            |path: &str| split_name(path).1.strip_prefix(prefix)?.split('-').next()?.parse().ok();
        let found = self.volume.list(folder, deep, &|path, kind| match kind {
            Kind::File => epoch(path).is_some(),
            _ => split_name(path).1.contains('='),
        })?;
        let dated =
            |name: String| Some(EpochFile { epoch: epoch(&name)?, path: folder.join(name) });
        Ok(found.into_iter().flatten().filter_map(|file| dated(file.name)).collect())
    }

    /// What is staged for the epochs up to `through`.
    pub fn staged(&self, through: u64) -> Result<Vec<PathBuf>> {
        let all = self.files_in(&self.staging(), ".", false)?.into_iter();
        Ok(all.filter(|file| file.epoch <= through).map(|file| file.path).collect())
    }

    /// The partition folder of a file, if it is a held one.
    pub fn partition_of_held(&self, path: &Path) -> Option<PathBuf> {
        path.parent()?.strip_prefix(self.held()).ok().map(Path::to_owned)
    }

    /// The partition folders that have held files.
    pub fn held_partitions(&self) -> Result<BTreeSet<PathBuf>> {
        let held = self.files_in(&self.held(), ".part-", true)?;
        Ok(held.iter().filter_map(|file| self.partition_of_held(&file.path)).collect())
    }

    /// Refuses a folder that another sink has used, or that is ahead of the checkpoint.
    pub fn check(&self, cx: &SinkContext) -> Result<()> {
        let published = self.files_in(&self.path, "part-", true)?.into_iter();
        let newest = published.chain(self.files_in(&self.held(), ".part-", true)?).max();
        let is_used = newest.is_some() || !self.staged(u64::MAX)?.is_empty();
        let conflict = match (self.owner()?, newest) {
            (Some(owner), _) if owner != identity(cx) && is_used => {
                format!("the folder holds the output of another {owner}")
            }
            (_, Some(file)) if Some(file.epoch) > cx.committed => {
                format!("{} is not of this checkpoint", file.path.display())
            }
            _ => return Ok(()),
        };
        let advice = "use the checkpoint that it was written from, or write to an empty folder";
        Err(refused(format!("{conflict}: {advice}")))
    }

    /// Two sinks of one query both pass [`Self::check`] on an empty folder, and only one can own it.
    pub fn check_sole_writer(&self, cx: &SinkContext) -> Result<()> {
        self.owner()?.filter(|owner| *owner != identity(cx)).map_or(Ok(()), |owner| {
            Err(refused(format!("the folder is also written by {owner}: give each sink its own")))
        })
    }
}
