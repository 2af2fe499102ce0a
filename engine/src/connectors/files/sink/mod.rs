//! The file sink, and the rules that hold for its folder on a disk and in a bucket alike.

mod bucket;
mod disk;
mod output;
mod partition;
mod roll_log;
mod rolling;
mod rows;
mod spool;
mod target;
mod uploads;
mod writer;

use std::path::{Path, PathBuf};

use bucket::BucketSink;
use disk::DiskSink;
use output::Output;
use partition::Partitions;
use penstock_core::connector::{Delivery, Sink, SinkContext};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::Record;
use penstock_core::shape::{AnyTrigger, AppendOnly};
use target::{FileSink, Target};

use super::builder::Files;
use super::fs;
use crate::format::{FormatContext, Role, WriteFiles};

const STAGING: &str = ".penstock";
const OWNER: &str = ".owner";

impl<T: Record, F: WriteFiles<T>> Sink<T> for Files<F> {
    type Modes = AppendOnly;
    type Triggers = AnyTrigger;

    fn delivery(self) -> Result<Delivery<T>> {
        Ok(Delivery::staged(self.description(), file_sink(self)?))
    }
}

fn file_sink<T: Record, F: WriteFiles<T>>(files: Files<F>) -> Result<FileSink<T>> {
    files.check(Role::Sink)?;
    let (Files { format, path, remote, sink: options, .. }, schema) = (files, T::schema());
    let output = Output { path, options, format: format.clone() };
    Partitions::new(&schema, &output)?;
    format.check_writable(
        &FormatContext::new(&schema).partitioned_by(&output.options.partition_by),
    )?;
    let target: Box<dyn Target> = match remote.bucket(&output.path)? {
        Some(bucket) => Box::new(BucketSink::new(output.clone(), bucket)),
        None => Box::new(DiskSink::new(output.clone())),
    };
    Ok(FileSink::new(target, format, output))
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
