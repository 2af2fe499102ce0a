//! A writer for a bucket. It writes an epoch's files to a temporary folder as any writer does, and
//! uploads them when the epoch ends. So memory is bounded however many or large they are.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use penstock_core::connector::{Epoch, SinkContext};
use penstock_core::error::{Context, Result};
use tempfile::TempDir;

use super::super::fs::{self, Handle};
use super::super::remote::side_by_side;
use super::STAGING;
use super::output::Output;
use super::uploads::{Uploads, encode};
use super::writer::{StagedFiles, Staging};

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
        make().context(|| fs::cannot("write", &std::env::temp_dir()))
    }

    fn root(&self) -> &Path {
        self.folder.path()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.root().join(STAGING).join(name)
    }
}

pub(super) struct SpoolWriter {
    writer: Box<StagedFiles>,
    uploads: Uploads,
    spool: Spool,
}

impl SpoolWriter {
    pub fn new(
        output: &Output,
        uploads: Uploads,
        cx: &SinkContext,
        epoch: Epoch,
        worker: usize,
    ) -> Result<Self> {
        let spool = Spool::new(cx)?;
        let writer =
            Box::new(StagedFiles::new(output, spool.root().join(STAGING), cx, epoch, worker));
        Ok(Self { writer, uploads, spool })
    }
}

impl Staging for SpoolWriter {
    fn files(&mut self) -> &mut StagedFiles {
        &mut self.writer
    }

    fn into_handles(self: Box<Self>) -> Result<Vec<String>> {
        let Self { writer, uploads, spool } = *self;
        let handles = writer.into_handles()?;
        let files: Vec<_> = handles.iter().filter_map(|handle| handle.split_once(' ')).collect();
        side_by_side(&files, |(name, target)| {
            Ok(encode(&uploads.stage(name, target, &Handle::require(&spool.file(name))?)?))
        })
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
            tracing::warn!("{}: {error}", fs::cannot("delete", &folder));
        }
    }
}
