//! The file sink. Rows are staged in hidden files in the folder `.penstock`, and published by renaming.
//! `bucket` is its counterpart for S3.

mod bucket;
mod partition;
mod roll_log;
mod rolling;
mod spool;
mod uploads;
mod writer;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bucket::BucketSink;
use partition::Partitions;
use penstock_core::connector::{Delivery, Epoch, Sink, SinkContext, StagedSink, Writer};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::{Record, Schema};
use penstock_core::shape::{AnyTrigger, AppendOnly};
use penstock_core::time::Timestamp;
use rolling::Roller;
use writer::FileWriter;

use super::fs::{self, Handle};
use super::{Files, Role};
use crate::connectors::cells::Cells;

const STAGING: &str = ".penstock";
const OWNER: &str = ".owner";

impl<T: Record> Sink<T> for Files {
    type Modes = AppendOnly;
    type Triggers = AnyTrigger;

    fn delivery(self) -> Result<Delivery<T>> {
        let schema = T::schema();
        self.check(Role::Sink)?;
        if schema != Schema::Any {
            Partitions::new(&Cells::new(&schema), &self.partition_by)?;
        }
        self.format.check_writable(&schema, &self.partition_by)?;
        let description = self.description();
        Ok(match self.bucket()? {
            Some(bucket) => Delivery::staged(description, BucketSink::new(self, bucket)),
            None => Delivery::staged(
                description,
                FileSink { roller: Roller::new(&self), files: self, claimed: OnceLock::new() },
            ),
        })
    }
}

/// The epoch that follows `prefix` in a file's name.
fn epoch_of(name: &str, prefix: &str) -> Option<u64> {
    name.strip_prefix(prefix)?.split('-').next()?.parse().ok()
}

/// The files in `folder` and its partition folders whose names start with `prefix` and an epoch,
/// as those epochs and their paths.
fn epochs_in(folder: &Path, prefix: &str) -> Result<Vec<(u64, PathBuf)>> {
    let mut found = Vec::new();
    for entry in fs::list(folder)?.into_iter().flatten() {
        let (name, path) = (entry.name.to_string_lossy(), folder.join(&entry.name));
        if entry.is_folder && name.contains('=') {
            found.append(&mut epochs_in(&path, prefix)?);
        } else if let Some(epoch) = epoch_of(&name, prefix) {
            found.push((epoch, path));
        }
    }
    Ok(found)
}

struct FileSink {
    files: Files,
    roller: Roller,
    /// Set once this process has seen the folder claimed for the sink.
    claimed: OnceLock<()>,
}

impl FileSink {
    fn staging(&self) -> PathBuf {
        self.files.path.join(STAGING)
    }

    fn owner(&self) -> Result<Option<String>> {
        let Some(file) = Handle::open(&self.staging().join(OWNER))? else { return Ok(None) };
        Ok(Some(String::from_utf8_lossy(&file.read_at(0, 64 << 10)?).into_owned()))
    }
}

fn identity(cx: &SinkContext) -> String {
    format!("query {}, sink {}", cx.query_id, cx.name)
}

/// Refuses a folder that another sink has used, or whose `newest` file is ahead of the checkpoint.
fn check_claim(
    cx: &SinkContext,
    owner: Option<String>,
    newest: Option<(u64, PathBuf)>,
    unused: bool,
) -> Result<()> {
    let conflict = match (owner, newest) {
        (Some(owner), _) if owner != identity(cx) && !unused => {
            format!("the folder holds the output of another {owner}")
        }
        (_, Some((epoch, path))) if Some(epoch) > cx.committed => {
            format!("{} is not of this checkpoint", path.display())
        }
        _ => return Ok(()),
    };
    let advice = "use the checkpoint that it was written from, or write to an empty folder";
    Err(Error::new(ErrorKind::Query, format!("{conflict}: {advice}")))
}

/// Two sinks of one query both pass the check on an empty folder, and only one can hold it.
fn check_sole_writer(cx: &SinkContext, owner: Option<String>) -> Result<()> {
    owner.filter(|owner| *owner != identity(cx)).map_or(Ok(()), |owner| {
        let message = format!("the folder is also written by {owner}: give each sink its own");
        Err(Error::new(ErrorKind::Query, message))
    })
}

impl<T: Record> StagedSink<T> for FileSink {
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

    fn writer(&self, cx: &SinkContext, epoch: Epoch, worker: usize) -> Result<Box<dyn Writer<T>>> {
        // Staged on a disk that process 0 does not see, a file would count as published.
        if self.claimed.get().is_none() && self.owner()? != Some(identity(cx)) {
            let message = "the folder is not the one that the query has claimed: in a cluster, \
                           all processes must share it";
            return Err(Error::new(ErrorKind::Query, message));
        }
        self.claimed.get_or_init(|| ());
        Ok(Box::new(FileWriter::new(&self.files, &T::schema(), cx, epoch, worker)))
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

    fn release(&self, _: &SinkContext, now: Timestamp) -> Result<Option<Timestamp>> {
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
