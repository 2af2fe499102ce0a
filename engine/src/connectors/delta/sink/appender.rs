//! Commits the files of the query's epochs to the table's log, each once.

use std::collections::HashMap;

use arrow_array::RecordBatch;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::transaction::CommitResult;
use delta_kernel::{Snapshot, SnapshotRef};
use parquet::basic::Compression;
use penstock_core::connector::SinkContext;
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::time::Timestamp;

use super::super::builder::Delta;
use super::super::errors::FromKernel;
use super::super::log::{Partition, table_id};
use super::checkpoints::Checkpoints;
use super::features::appendable;
use super::fit::RowType;
use super::layout::{Layout, transaction};
use super::placing::Placer;
use super::staging::{Held, StagedFile, Staging};
use crate::format::parquet::writer::codec_named;
use crate::storage::Stat;

/// The size of rolled files, unless the user says.
pub(super) const FILE_BYTES: u64 = 128 << 20;

pub(super) struct Appender {
    pub staging: Staging,
    options: Delta,
    rows: RowType,
    codec: Compression,
    /// The newest version that it knows, the file of that commit, and how that version wants files.
    snapshot: SnapshotRef,
    last_seen: Option<Stat>,
    pub layout: Layout,
    /// The newest epoch that is in that version.
    published: Option<u64>,
    /// The newest epoch that may rightly be in the table: one of an earlier run, or one that this run
    /// has tried to commit and has not been refused.
    accounted_for: Option<u64>,
    held: Held,
    /// How much of that each partition has, and since when the oldest has waited.
    held_bytes: HashMap<Partition, u64>,
    held_since: Option<Timestamp>,
    /// The files that have been placed for what is held, and the fingerprint of their layout.
    placed: Option<(u64, Vec<RecordBatch>)>,
    checkpoints: Checkpoints,
    has_committed: bool,
}

/// The newest epoch that a sink has added to the table.
pub(super) fn published(snapshot: &Snapshot, staging: &Staging) -> Result<Option<u64>> {
    let version = snapshot.get_app_id_version(&staging.app_id, &staging.location).ours()?;
    Ok(version.map(i64::cast_unsigned))
}

impl Appender {
    /// It takes over what earlier runs have held.
    pub fn new(
        staging: Staging,
        snapshot: SnapshotRef,
        options: Delta,
        rows: RowType,
        cx: &SinkContext,
    ) -> Result<Self> {
        let snapshot = appendable(snapshot)?;
        Ok(Self {
            last_seen: staging.location.commit_file(snapshot.version())?,
            layout: Layout::of(&snapshot, &staging.location)?,
            published: published(&snapshot, &staging)?,
            held: staging.held()?,
            held_bytes: HashMap::new(),
            held_since: None,
            placed: None,
            checkpoints: Checkpoints::default(),
            has_committed: false,
            staging,
            snapshot,
            codec: codec_named(options.compression.as_deref())?,
            accounted_for: cx.committed,
            options,
            rows,
        })
    }

    /// Takes the files of a committed epoch. It is safe to repeat.
    pub fn add(&mut self, epoch: u64, files: Vec<StagedFile>) -> Result<()> {
        if files.is_empty() || self.published >= Some(epoch) || self.has_expired(&files)? {
            return Ok(());
        }
        if self.options.rolls() {
            self.staging.hold(epoch, &files)?;
            for file in &files {
                *self.held_bytes.entry(file.partition.clone()).or_default() += file.len;
            }
        }
        self.held.insert(epoch, files);
        self.placed = None;
        if self.options.rolls() { Ok(()) } else { self.append() }
    }

    /// A table may let transaction ids expire. That the files are gone then says that it has them.
    fn has_expired(&self, files: &[StagedFile]) -> Result<bool> {
        let expires = self.snapshot.table_properties().set_transaction_retention_duration.is_some();
        let path = self.staging.path(&files[0].name);
        Ok(expires
            && self.published.is_none()
            && self.staging.location.volume().stat(&path)?.is_none())
    }

    /// Appends what is held if it fills a file or is old enough at `now`, or else gives when it will be.
    pub fn release(&mut self, now: Timestamp) -> Result<Option<Timestamp>> {
        if self.held.is_empty() {
            return Ok(None);
        }
        let since = *self.held_since.get_or_insert(now);
        let due = self.options.roll_after.map(|age| since + age);
        let is_full = |limit| self.held_bytes.values().any(|bytes| *bytes >= limit);
        if now < due.unwrap_or(Timestamp::MAX) && !self.options.roll_at_bytes.is_some_and(is_full) {
            return Ok(due);
        }
        self.append().map(|()| None)
    }

    /// Appends all that is held, in one commit, since a transaction id has one version for all partitions.
    pub fn append(&mut self) -> Result<()> {
        while let Some(last) = self.last_unpublished()? {
            let (version, published) = (self.snapshot.version(), self.published);
            let outcome = self.commit(last);
            if matches!(outcome, Ok(true)) {
                continue;
            }
            // Another writer was first. If it was another run of this query, the files may be gone too.
            self.refresh()?;
            match outcome {
                Err(error) if self.published == published => return Err(error),
                Ok(_) if self.snapshot.version() <= version => {
                    let message =
                        format!("version {} of the log exists, and is not listed", version + 1);
                    return Err(Error::new(ErrorKind::Io, message));
                }
                _ => {}
            }
        }
        self.held_bytes.clear();
        self.held_since = None;
        self.keep_log_short(false)
    }

    /// Forgets the epochs that are in the table, and gives the last of the others.
    fn last_unpublished(&mut self) -> Result<Option<u64>> {
        let others = self.held.split_off(&self.published.map_or(0, |epoch| epoch + 1));
        let published = std::mem::replace(&mut self.held, others);
        if !published.is_empty() {
            self.placed = None;
            self.staging.forget(&published, self.options.rolls())?;
        }
        Ok(self.held.keys().next_back().copied())
    }

    /// Tries to commit what is held as the next version, and says whether that was free.
    fn commit(&mut self, last: u64) -> Result<bool> {
        let Self { staging, layout, codec, options, .. } = &*self;
        if self.placed.as_ref().is_none_or(|(placed_for, _)| *placed_for != layout.fingerprint) {
            let join_up_to =
                if options.rolls() { options.roll_at_bytes.unwrap_or(FILE_BYTES) } else { 0 };
            let added = Placer { staging, layout, codec: *codec, join_up_to }.place(&self.held)?;
            self.placed = Some((layout.fingerprint, added));
        }
        // After a long pause, the next version could be free only because the log has been cleaned.
        if !self.is_log_intact()? {
            let (published, fingerprint) = (self.published, self.layout.fingerprint);
            self.refresh()?;
            if (published, fingerprint) != (self.published, self.layout.fingerprint) {
                return Ok(false);
            }
        }
        let Staging { location, app_id, .. } = &self.staging;
        let mut transaction = transaction(&self.snapshot, location)?
            .with_transaction_id(app_id.clone(), last.cast_signed());
        for action in self.placed.iter().flat_map(|(_, added)| added) {
            transaction.add_files(Box::new(ArrowEngineData::new(action.clone())));
        }
        let accounted_for = self.accounted_for;
        self.accounted_for = accounted_for.max(Some(last));
        let CommitResult::Committed(commit) = transaction.commit(location).ours()? else {
            self.accounted_for = accounted_for;
            return Ok(false);
        };
        (self.published, self.has_committed) = (Some(last), true);
        match commit.post_commit_snapshot() {
            Some(snapshot) => {
                self.last_seen = location.commit_file(snapshot.version())?;
                self.snapshot = snapshot.clone();
            }
            None => self.refresh()?,
        }
        Ok(true)
    }

    fn is_log_intact(&self) -> Result<bool> {
        let last = self.staging.location.commit_file(self.snapshot.version())?;
        Ok(last.is_some() && last == self.last_seen)
    }

    /// Moves on to the table's newest version.
    fn refresh(&mut self) -> Result<()> {
        let location = &self.staging.location;
        let snapshot = match self.is_log_intact()? {
            true => Snapshot::builder_from(self.snapshot.clone()).build(location).ours()?,
            false => location.require(Some(table_id(&self.snapshot)))?,
        };
        let found = published(&snapshot, &self.staging)?;
        if let Some(epoch) = found.filter(|_| found > self.accounted_for) {
            let message = format!(
                "another run has appended epoch {epoch} of this query. Either it has taken over, or \
                 it runs from a copy of the checkpoint"
            );
            return Err(Error::new(ErrorKind::Fenced, message));
        }
        let snapshot = appendable(snapshot)?;
        self.rows.fit(&snapshot.schema())?;
        (self.layout, self.published) =
            (Layout::of(&snapshot, location)?, self.published.max(found));
        self.last_seen = location.commit_file(snapshot.version())?;
        self.snapshot = snapshot;
        Ok(())
    }

    /// Has a checkpoint written if one is due. With `is_last`, it waits for that.
    pub fn keep_log_short(&mut self, is_last: bool) -> Result<()> {
        // A snapshot lists the commits since its checkpoint, so it must learn of a newer one.
        if self.checkpoints.has_ended(is_last) {
            self.refresh()?;
        }
        if self.has_committed {
            self.checkpoints.begin_if_due(&self.snapshot, &self.staging.location, is_last)?;
        }
        if is_last && self.checkpoints.has_ended(true) {
            self.refresh()?;
        }
        Ok(())
    }
}
