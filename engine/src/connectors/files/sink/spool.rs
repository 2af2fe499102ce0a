//! A temporary folder on this machine, for files on their way to or from a bucket.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use penstock_core::connector::SinkContext;
use penstock_core::error::{Context, Result};
use tempfile::TempDir;

use super::output::STAGING;
use crate::storage::cannot;

/// A file in the folder. It is locked for as long as the folder is in use, and is empty until it is.
const LOCK: &str = "lock";

fn prefix(cx: &SinkContext) -> String {
    format!("penstock-upload-{}-", cx.query_id)
}

/// A temporary folder, which [`sweep`] deletes if its run is killed.
pub(super) struct Spool {
    _lock: File,
    folder: TempDir,
}

impl Spool {
    pub fn new(cx: &SinkContext) -> Result<Self> {
        let make = || -> std::io::Result<_> {
            let folder = TempDir::with_prefix(prefix(cx))?;
            let mut lock = File::create_new(folder.path().join(LOCK))?;
            lock.lock()?;
            lock.write_all(b"\n")?;
            std::fs::create_dir(folder.path().join(STAGING))?;
            Ok(Self { _lock: lock, folder })
        };
        make().context(|| cannot("write", &std::env::temp_dir()))
    }

    /// Where the files go.
    pub fn folder(&self) -> PathBuf {
        self.folder.path().join(STAGING)
    }
}

/// Deletes the folders that killed runs of the query have left on this machine, where it can.
pub(super) fn sweep(cx: &SinkContext) {
    let is_abandoned = |folder: &PathBuf| {
        match File::open(folder.join(LOCK)) {
            Ok(lock) => {
                lock.metadata().is_ok_and(|found| found.len() > 0) && lock.try_lock().is_ok()
            }
            // The lock is made first, so this one was being deleted.
            Err(error) => {
                error.kind() == std::io::ErrorKind::NotFound && folder.join(STAGING).exists()
            }
        }
    };
    let (entries, prefix) = (std::fs::read_dir(std::env::temp_dir()), prefix(cx));
    let entries = entries.into_iter().flatten().flatten();
    let ours = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix));
    for folder in ours.map(|entry| entry.path()).filter(is_abandoned) {
        if let Err(error) = std::fs::remove_dir_all(&folder) {
            tracing::warn!("{}: {error}", cannot("delete", &folder));
        }
    }
}
