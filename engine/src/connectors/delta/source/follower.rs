//! Follows the log, and gives the files that each version has for the query.

use std::collections::VecDeque;
use std::sync::Arc;

use delta_kernel::commit_range::{CommitAction, CommitRange};
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::{Snapshot, SnapshotRef};
use penstock_core::error::{Context, Error, ErrorKind, Result};
use penstock_core::record::Schema;
use penstock_core::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::super::errors::FromKernel;
use super::super::location::Location;
use super::super::log::table_id;
use super::actions::{Commit, KINDS, LoggedFile, files_of};
use super::columns::Columns;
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
    /// It is no file, and stands for the removal of all rows.
    Clear,
}

/// A file to read, and its place in the table's history.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Unread {
    pub file: LoggedFile,
    pub effect: Effect,
    pub columns: Arc<Columns>,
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
    /// Those of that version.
    columns: Arc<Columns>,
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
        let columns = Arc::new(Columns::of(&metadata, &decoder, &location)?);
        let (files, committed) = if is_snapshot {
            // Only a join `as of` needs the time, and it can do without.
            let committed = metadata.get_timestamp(&location).ok().map(Timestamp::from_millis);
            (files_of(&metadata, &location)?, committed)
        } else {
            (Vec::new(), None)
        };
        let unread = |(index, file)| Unread {
            file,
            effect: Effect::Add,
            columns: columns.clone(),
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
    pub fn look(&mut self, files: &mut VecDeque<Unread>) -> Result<()> {
        if self.refusal.is_some() || !self.has_news()? {
            return Ok(());
        }
        let range = CommitRange::builder_for(&self.location.root, self.next).build(&self.location);
        for commit in range.ours()?.commits(Arc::new(self.location.clone()), None, KINDS).ours()? {
            let taken = commit.ours().and_then(|commit| self.take(&commit, files));
            match taken
                .context(|| format!("version {} of {}", self.next, self.location.path.display()))
            {
                Ok(()) => {}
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

    fn take(&mut self, action: &CommitAction, unread: &mut VecDeque<Unread>) -> Result<()> {
        let commit = Commit::read(action, &self.location)?;
        let Commit { added, removed, changes, has_metadata, operation } = commit;
        match self.on_change {
            OnChange::Fail if !removed.is_empty() => {
                return Err(changes_rows(operation.as_deref()));
            }
            OnChange::Follow if changes.is_empty() => self.check_partitions(&removed)?,
            _ => {}
        }
        let (version, old) = (action.version(), self.columns.clone());
        // A run that begins where the log does has no version before this one to compare with.
        let is_unknown = has_metadata && self.metadata.version() == version;
        if has_metadata {
            self.take_metadata(version)?;
        }
        let with = |effect, files: Vec<_>| files.into_iter().map(move |file| (effect, file));
        let files: Vec<_> = match self.on_change {
            // A row that was read with other columns could differ from its own removal, and stay for
            // ever. So the whole table is read anew.
            OnChange::Follow if is_unknown || has_metadata && !old.reads_like(&self.columns)? => {
                let all = with(Effect::Add, files_of(&self.metadata, &self.location)?);
                [(Effect::Clear, LoggedFile::default())].into_iter().chain(all).collect()
            }
            OnChange::Follow if !changes.is_empty() => with(Effect::ByRow, changes).collect(),
            // The rows that a rewritten file has kept are removed and added, which cancels out.
            OnChange::Follow => {
                with(Effect::Remove, removed).chain(with(Effect::Add, added)).collect()
            }
            _ if !removed.is_empty() => Vec::new(),
            _ => {
                // The record may already have the new name of a renamed column. Files keep a mapped
                // column under one name throughout, so the newer columns serve the older files too.
                if has_metadata && added.is_empty() && old.mapping != ColumnMappingMode::None {
                    let older =
                        unread.iter_mut().rev().take_while(|it| Arc::ptr_eq(&it.columns, &old));
                    older.for_each(|file| file.columns = self.columns.clone());
                }
                with(Effect::Add, added).collect()
            }
        };
        let committed = Some(Timestamp::from_millis(action.timestamp()));
        unread.extend(files.into_iter().enumerate().map(|(index, (effect, file))| {
            let columns = self.columns.clone();
            Unread { file, effect, columns, version, is_snapshot: false, index, committed }
        }));
        Ok(())
    }

    fn take_metadata(&mut self, version: u64) -> Result<()> {
        let new = Snapshot::builder_from(self.metadata.clone()).at_version(version);
        let new = new.build(&self.location).ours()?;
        let columns = Columns::of(&new, &self.decoder, &self.location)?;
        self.columns.check_kept(&columns, &self.record, &self.decoder)?;
        (self.columns, self.metadata) = (columns.into(), new);
        Ok(())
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
