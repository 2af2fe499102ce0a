//! A place in a table's history, and the one where a run begins.

use delta_kernel::history_manager::{HistoryCommitType, first_version_after};
use delta_kernel::{Snapshot, SnapshotRef};
use penstock_core::error::{Error, ErrorKind, Result, refused};
use penstock_core::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::super::builder::Start;
use super::super::errors::FromKernel;
use super::super::location::Location;
use super::super::log::table_id;

/// The source's offset. Checkpoints hold these fields by name.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    /// The table's id.
    pub table: String,
    pub version: u64,
    /// Whether all the files of that version are to be read, and not those of its commit alone.
    pub is_snapshot: bool,
    /// How many of those files have been read, and how many rows of the next.
    pub files: usize,
    pub rows: u64,
}

impl Position {
    /// Where a query's first run begins.
    pub fn first(
        start: Option<Start>,
        as_changes: bool,
        newest: &Snapshot,
        location: &Location,
    ) -> Result<Self> {
        let version = match start {
            None => newest.version(),
            Some(Start::NextCommit) => newest.version() + 1,
            Some(Start::Time(time)) => version_at(time, newest, location)?,
            Some(Start::Version(version)) if version <= newest.version() + 1 => version,
            Some(Start::Version(version)) => {
                let newest = newest.version();
                return Err(refused(format!(
                    "the `starting_version` is {version}, and the table's newest is {newest}"
                )));
            }
        };
        // A row can be taken back only if it has been given, so changes begin with a whole version.
        let is_snapshot = start.is_none() || as_changes;
        let version = if is_snapshot { version.min(newest.version()) } else { version };
        Ok(Self { table: table_id(newest).to_owned(), version, is_snapshot, files: 0, rows: 0 })
    }

    /// The version whose columns hold here: that of the snapshot, or the one before the commit.
    pub fn base(&self, newest: &SnapshotRef, location: &Location) -> Result<SnapshotRef> {
        let before = self.version.saturating_sub(u64::from(!self.is_snapshot));
        check_not_rewound(before, newest)?;
        let at = |version| match version == newest.version() {
            true => Ok(newest.clone()),
            false => {
                Snapshot::builder_for(&location.root).at_version(version).build(location).ours()
            }
        };
        // The log may have been cleaned right up to a checkpoint of this commit.
        let found = at(before).or_else(|error| match error.kind() {
            ErrorKind::Data if before < self.version => at(self.version),
            _ => Err(error),
        });
        match found {
            Err(error) if error.kind() == ErrorKind::Data => {
                Err(Error::new(ErrorKind::Data, format!("{} ({error})", expired(self.version))))
            }
            found => found,
        }
    }
}

/// Refuses a table that no longer has the version that has been `read`.
pub(super) fn check_not_rewound(read: u64, newest: &Snapshot) -> Result<()> {
    if read <= newest.version() {
        return Ok(());
    }
    Err(refused(format!(
        "the query has read version {read}, and the table's newest is {}. If it has been put back \
         from a copy, use a new checkpoint location",
        newest.version()
    )))
}

pub(super) fn expired(version: u64) -> Error {
    let message = format!(
        "the table's log no longer has version {version}, which the query has yet to read. Use a new \
         checkpoint location, and give the table a longer `delta.logRetentionDuration`"
    );
    Error::new(ErrorKind::Data, message)
}

/// The first version that was or will be committed at or after `time`.
fn version_at(time: Timestamp, newest: &Snapshot, location: &Location) -> Result<u64> {
    if time > Timestamp::now() {
        return Err(refused(format!("the `starting_timestamp` {time} is in the future")));
    }
    // A bucket tells only the second of a commit, and one too many is better than one too few.
    let millis = if location.bucket.is_some() { time.as_secs() * 1000 } else { time.as_millis() };
    if newest.get_timestamp(location).ours()? < millis {
        return Ok(newest.version() + 1);
    }
    let first =
        first_version_after(newest, location, millis, HistoryCommitType::Published).ours()?;
    if first.version > 0 && location.commit_file(first.version - 1)?.is_none() {
        return Err(refused(format!(
            "the table's log no longer goes back to the `starting_timestamp` {time}: it begins with \
             version {}, at {}",
            first.version,
            Timestamp::from_millis(first.timestamp)
        )));
    }
    Ok(first.version)
}
