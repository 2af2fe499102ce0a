//! Follows the log, and gives the files that each version has for the query.

use std::sync::Arc;

use delta_kernel::commit_range::{CommitAction, CommitRange};
use delta_kernel::{Snapshot, SnapshotRef};
use penstock_core::error::{Context, Error, ErrorKind, Result};
use penstock_core::record::Schema;
use penstock_core::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::super::errors::FromKernel;
use super::super::location::Location;
use super::super::log::table_id;
use super::actions::{Commit, KINDS, LoggedFile, files_of};
use super::columns::{Columns, check_kept};
use super::start::{Position, check_not_rewound, expired};
use crate::format::arrow::Decoder;
use crate::storage::Stat;

/// What becomes of a commit that deletes or updates rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnChange {
    Fail,
    Skip,
    Follow,
}

/// What a file's rows do to the table.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Effect {
    Add,
    Remove,
    /// It is of the change feed, where each row says.
    ByRow,
}

/// A file to read, and its place in the table's history.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Unread {
    pub file: LoggedFile,
    pub effect: Effect,
    pub version: u64,
    pub is_snapshot: bool,
    /// Its number among the files of that snapshot or commit.
    pub index: usize,
    pub committed: Option<Timestamp>,
}

pub(super) struct Follower {
    pub location: Location,
    record: Schema,
    decoder: Decoder,
    on_change: OnChange,
    /// The last version known to have changed the metadata, or the one that the run began with.
    metadata: SnapshotRef,
    /// Those of that version. They serve all unread files, since columns are only added or widened.
    pub columns: Columns,
    /// The first version that has not been looked at.
    pub next: u64,
    /// The file of the version before it, as it was then.
    last_seen: Option<Stat>,
    /// Why `next` cannot be read. The versions before it still can.
    pub refusal: Option<Error>,
}

impl Follower {
    /// One that is at `position`, and the files that are unread of a snapshot there.
    pub fn new(
        location: Location,
        newest: &SnapshotRef,
        position: &Position,
        (record, decoder): (Schema, Decoder),
        on_change: OnChange,
    ) -> Result<(Self, Vec<Unread>)> {
        let Position { version, is_snapshot, .. } = *position;
        let metadata = position.base(newest, &location)?;
        let columns = Columns::of(&metadata, &decoder, &location)?;
        let files = if is_snapshot { files_of(&metadata, &location)? } else { Vec::new() };
        // Only a join `as of` needs the time, and it can do without.
        let committed = metadata.get_timestamp(&location).ok().map(Timestamp::from_millis);
        let unread = |(index, file)| Unread {
            file,
            effect: Effect::Add,
            version,
            is_snapshot,
            index,
            committed,
        };
        let files = files.into_iter().enumerate().map(unread).collect();
        let next = version + u64::from(is_snapshot);
        let (last_seen, refusal) = (None, None);
        let own = Self {
            location,
            record,
            decoder,
            on_change,
            metadata,
            columns,
            next,
            last_seen,
            refusal,
        };
        Ok((own, files))
    }

    pub fn table_id(&self) -> &str {
        table_id(&self.metadata)
    }

    /// Adds the files of the commits that have been made since the last look.
    pub fn look(&mut self, files: &mut impl Extend<Unread>) -> Result<()> {
        if self.refusal.is_some() || !self.has_news()? {
            return Ok(());
        }
        let range = CommitRange::builder_for(&self.location.root, self.next).build(&self.location);
        for commit in range.ours()?.commits(Arc::new(self.location.clone()), None, KINDS).ours()? {
            let taken = commit.ours().and_then(|commit| self.take(&commit));
            match taken
                .context(|| format!("version {} of {}", self.next, self.location.path.display()))
            {
                Ok(taken) => files.extend(taken),
                Err(error) if error.kind() == ErrorKind::Io => return Err(error),
                Err(error) => {
                    self.refusal = Some(error);
                    return Ok(());
                }
            }
            self.next += 1;
        }
        self.last_seen = self.last_commit_file()?;
        Ok(())
    }

    fn last_commit_file(&self) -> Result<Option<Stat>> {
        self.next.checked_sub(1).map_or(Ok(None), |last| self.location.commit_file(last))
    }

    /// Whether there is a commit to read. A quiet table costs two requests, and no listing.
    fn has_news(&mut self) -> Result<bool> {
        let has_next = self.location.commit_file(self.next)?.is_some();
        let last = self.last_commit_file()?;
        if last.is_some() && last == self.last_seen {
            return Ok(has_next);
        }
        let newest = self.location.require(Some(self.table_id()))?;
        check_not_rewound(self.next.saturating_sub(1), &newest)?;
        self.last_seen = last;
        let has_news = newest.version() >= self.next;
        if has_news && self.location.commit_file(self.next)?.is_none() {
            self.refusal = Some(expired(self.next));
            return Ok(false);
        }
        Ok(has_news)
    }

    fn take(&mut self, action: &CommitAction) -> Result<Vec<Unread>> {
        let Commit { added, removed, changes, has_metadata, operation } =
            Commit::read(action, &self.location)?;
        let with = |effect, files: Vec<_>| files.into_iter().map(move |file| (effect, file));
        let files: Vec<_> = match self.on_change {
            OnChange::Follow if !changes.is_empty() => with(Effect::ByRow, changes).collect(),
            // The rows that a rewritten file has kept are removed and added, which cancels out.
            OnChange::Follow => {
                self.check_partitions(&removed)?;
                with(Effect::Remove, removed).chain(with(Effect::Add, added)).collect()
            }
            _ if removed.is_empty() => with(Effect::Add, added).collect(),
            OnChange::Skip => Vec::new(),
            OnChange::Fail => return Err(changes_rows(operation.as_deref())),
        };
        let version = action.version();
        if has_metadata {
            let new = Snapshot::builder_from(self.metadata.clone()).at_version(version);
            let new = new.build(&self.location).ours()?;
            check_kept(&self.record, &self.metadata, &new)?;
            (self.columns, self.metadata) =
                (Columns::of(&new, &self.decoder, &self.location)?, new);
        }
        let committed = Some(Timestamp::from_millis(action.timestamp()));
        let unread = |(index, (effect, file))| Unread {
            file,
            effect,
            version,
            is_snapshot: false,
            index,
            committed,
        };
        Ok(files.into_iter().enumerate().map(unread).collect())
    }

    fn check_partitions(&self, removed: &[LoggedFile]) -> Result<()> {
        let is_partitioned =
            !self.metadata.table_configuration().logical_partition_columns().is_empty();
        match removed.iter().find(|file| is_partitioned && file.partition_values.is_none()) {
            Some(LoggedFile { path, .. }) => Err(Error::new(
                ErrorKind::Data,
                format_args!("it removes {path}, and does not say which partition that is of"),
            )),
            None => Ok(()),
        }
    }
}

fn changes_rows(operation: Option<&str>) -> Error {
    let operation = operation.map(|name| format!(" ({name})")).unwrap_or_default();
    let message = format!(
        "it deletes or updates rows{operation}, and this stream can only add them. Read the table \
         with `changes()`, or pass over such commits with `skip_change_commits`"
    );
    Error::new(ErrorKind::Data, message)
}
