//! Folders in which only a log says which files count.
//!
//! Spark's streaming sink leaves the files of failed attempts beside the committed ones, and lists
//! the latter in `_spark_metadata`. A Delta table keeps the files that it has removed.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use penstock_core::error::{Error, ErrorKind, Result, refused};
use serde::Deserialize;

use super::super::names::split_name;
use crate::storage::{Volume, cannot};

const SPARK_LOG: &str = "_spark_metadata";
const DELTA_LOG: &str = "_delta_log";

/// Whether a folder of this name is such a log.
pub(super) fn is_log(name: &str) -> bool {
    name == SPARK_LOG || name == DELTA_LOG
}

/// Why the folder that `log` lies in is not read as plain files.
pub(super) fn refusal(log: &Path) -> Error {
    let folder = log.parent().unwrap_or(log).display();
    refused(match log.ends_with(DELTA_LOG) {
        true => format!(
            "{folder} is a Delta table, whose folder also holds files that have been removed from \
             it: only `{DELTA_LOG}` says which count, so it cannot be read as plain files"
        ),
        false => format!(
            "{folder} has been written by a Spark stream, and only `{SPARK_LOG}` says which of its \
             files are committed: make that folder a source of its own"
        ),
    })
}

/// The files that a Spark stream has committed.
pub(super) struct Manifest {
    log: PathBuf,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// The last parts of their names, each of which has a UUID. The log has their full paths, which
    /// no longer hold once the folder is moved.
    names: HashSet<String>,
    /// The newest batch that has been read.
    batch: Option<u64>,
}

#[derive(Deserialize)]
struct Entry {
    path: String,
}

impl Manifest {
    /// That of the table which `root` is, or is a partition of.
    pub fn find(volume: &dyn Volume, root: &Path) -> Result<Option<Self>> {
        for folder in root.ancestors() {
            if !volume.names(&folder.join(DELTA_LOG))?.is_empty() {
                return Err(refusal(&folder.join(DELTA_LOG)));
            } else if !volume.names(&folder.join(SPARK_LOG))?.is_empty() {
                return Ok(Some(Self::in_folder(folder)));
            } else if !folder.file_name().is_some_and(|name| name.to_string_lossy().contains('=')) {
                break;
            }
        }
        Ok(None)
    }

    pub fn in_folder(folder: &Path) -> Self {
        Self { log: folder.join(SPARK_LOG), known: Mutex::default() }
    }

    pub fn is_at(&self, log: &Path) -> bool {
        self.log == log
    }

    /// Keeps the names of committed files.
    pub fn keep_committed(&self, volume: &dyn Volume, names: &mut Vec<String>) -> Result<()> {
        let number = |name: String| Some((name.trim_end_matches(".compact").parse().ok()?, name));
        let (mut known, all) = (self.known.lock(), volume.names(&self.log)?);
        let mut batches: Vec<(u64, _)> = all.into_iter().filter_map(number).collect();
        batches.retain(|(batch, _)| Some(*batch) > known.batch);
        batches.sort();
        // A compacted batch repeats all before it.
        let first = batches.iter().rposition(|(_, name)| name.ends_with(".compact")).unwrap_or(0);
        for (batch, name) in &batches[first..] {
            let path = self.log.join(name);
            let bytes = volume.read(&path)?.unwrap_or_default();
            let unknown = |why| Error::new(ErrorKind::Data, why).context(cannot("read", &path));
            let entries = bytes.strip_prefix(b"v1");
            let entries = entries.ok_or_else(|| unknown("it is no log of version 1".to_owned()))?;
            for entry in serde_json::Deserializer::from_slice(entries).into_iter::<Entry>() {
                let entry = entry.map_err(|error| unknown(error.to_string()))?;
                known.names.insert(split_name(&entry.path).1.to_owned());
            }
            known.batch = Some(*batch);
        }
        names.retain(|name| known.names.contains(split_name(name).1));
        Ok(())
    }
}
