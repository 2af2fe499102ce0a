//! A writer for a bucket. It writes an epoch's files to a temporary folder as any writer does, and
//! uploads them when the epoch ends. So memory is bounded however many or large they are.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use penstock_core::connector::{Epoch, SinkContext, Writer};
use penstock_core::error::{Context, Result};
use penstock_core::record::Record;
use tempfile::TempDir;

use super::super::Files;
use super::super::fs::{self, Handle};
use super::super::remote::{Remote, side_by_side};
use super::STAGING;
use super::uploads::{Uploads, encode};
use super::writer::FileWriter;

/// A file in the folder. It is locked for as long as the writer lives, and is empty until it is.
const LOCK: &str = "lock";

fn prefix(cx: &SinkContext) -> String {
    format!("penstock-upload-{}-", cx.query_id)
}

pub(super) struct SpoolWriter<T> {
    writer: Box<dyn Writer<T>>,
    uploads: Uploads,
    _lock: File,
    folder: TempDir,
}

impl<T: Record> SpoolWriter<T> {
    pub fn new(
        files: &Files,
        uploads: Uploads,
        cx: &SinkContext,
        epoch: Epoch,
        worker: usize,
    ) -> Result<Self> {
        let make = || -> std::io::Result<_> {
            let folder = TempDir::with_prefix(prefix(cx))?;
            std::fs::create_dir(folder.path().join(STAGING))?;
            let mut lock = File::create_new(folder.path().join(LOCK))?;
            lock.lock()?;
            lock.write_all(b"\n")?;
            Ok((folder, lock))
        };
        let (folder, _lock) = make().context(|| fs::cannot("write", &std::env::temp_dir()))?;
        let local =
            Files { path: folder.path().into(), remote: Remote::default(), ..files.clone() };
        let writer = Box::new(FileWriter::new(&local, &T::schema(), cx, epoch, worker));
        Ok(Self { writer, uploads, _lock, folder })
    }
}

impl<T> Writer<T> for SpoolWriter<T> {
    fn write(&mut self, rows: Vec<T>) -> Result<()> {
        self.writer.write(rows)
    }

    fn finish(self: Box<Self>) -> Result<Vec<String>> {
        let Self { writer, uploads, _lock, folder } = *self;
        let handles = writer.finish()?;
        let files: Vec<_> = handles.iter().filter_map(|handle| handle.split_once(' ')).collect();
        side_by_side(&files, |(name, target)| {
            let file = Handle::require(&folder.path().join(STAGING).join(name))?;
            let len = file.stat()?.len;
            Ok(encode(&uploads.stage(name, target, &mut file.stream(0, len)?, len)?))
        })
    }
}

/// Deletes the folders that killed runs of the query have left on this machine, where it can.
pub(super) fn sweep(cx: &SinkContext) {
    let is_abandoned = |folder: &PathBuf| {
        File::open(folder.join(LOCK)).is_ok_and(|lock| {
            lock.metadata().is_ok_and(|found| found.len() > 0) && lock.try_lock().is_ok()
        })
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
