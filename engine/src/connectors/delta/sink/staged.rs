//! The sink as the engine sees it: the checks of a start, and the creation of the table.

use std::cell::Cell;
use std::sync::Arc;

use delta_kernel::committer::FileSystemCommitter;
use delta_kernel::transaction::create_table::{CreateTableTransaction, create_table};
use delta_kernel::transaction::data_layout::DataLayout;
use delta_kernel::{Snapshot, SnapshotRef};
use parking_lot::Mutex;
use parquet::basic::Compression;
use penstock_core::connector::{Delivery, Epoch, Sink, SinkContext, StagedSink, Writer};
use penstock_core::error::{Context, Error, ErrorKind, Result, refused};
use penstock_core::record::{Record, Schema};
use penstock_core::shape::{AnyTrigger, AppendOnly};
use penstock_core::time::Timestamp;

use super::super::builder::Delta;
use super::super::errors::FromKernel;
use super::super::location::Location;
use super::appender::{Appender, FILE_BYTES, published};
use super::features::appendable;
use super::fit::RowType;
use super::layout::{Layout, WRITER};
use super::staging::Staging;
use super::writer::{RowWriter, Target};
use crate::format::Role;
use crate::format::parquet::writer::codec_named;
use crate::storage::{Kind, cannot, disk};

impl<T: Record> Sink<T> for Delta {
    type Modes = AppendOnly;
    type Triggers = AnyTrigger;

    fn delivery(self) -> Result<Delivery<T>> {
        let description = self.description("delta").in_folder(&self.path);
        Ok(Delivery::staged(description, DeltaSink::new(self, T::schema())?))
    }
}

struct DeltaSink {
    options: Delta,
    location: Location,
    codec: Compression,
    rows: RowType,
    /// What the writers go by, and the id of their run. In a cluster, one sink serves several runs.
    target: Mutex<Option<(String, Arc<Target>)>>,
    /// Only process 0 has one, from the moment that it is opened.
    appender: Mutex<Option<Appender>>,
}

impl DeltaSink {
    fn new(options: Delta, record: Schema) -> Result<Self> {
        options.check(Role::Sink)?;
        Ok(Self {
            location: options.location()?,
            codec: codec_named(options.compression.as_deref())?,
            rows: RowType::new(record, &options.types)?,
            target: Mutex::default(),
            appender: Mutex::default(),
            options,
        })
    }

    fn staging(&self, cx: &SinkContext) -> Staging {
        Staging::new(self.location.clone(), cx)
    }

    /// It refuses a table that cannot be written to, or that the rows do not fit.
    fn fit(&self, snapshot: &SnapshotRef, staging: Staging) -> Result<Target> {
        let layout = Layout::of(&appendable(snapshot.clone())?, &staging.location)?;
        let own: Vec<_> = layout.partition_by.iter().map(|column| column.name().as_str()).collect();
        let (given, own) = (self.options.partition_by.join(", "), own.join(", "));
        if !given.is_empty() && given.to_lowercase() != own.to_lowercase() {
            return Err(refused(format!(
                "`partition_by` is [{given}], and the table is partitioned by [{own}]"
            )));
        }
        let columns = self.rows.fit(&layout.columns)?;
        Ok(Target {
            staging,
            layout,
            record: self.rows.schema.clone(),
            columns,
            codec: self.codec,
            max_file_bytes: self.options.roll_at_bytes.unwrap_or(FILE_BYTES),
        })
    }

    /// The commit that would create the table.
    fn creation(&self, location: &Location) -> Result<CreateTableTransaction> {
        let mut table = create_table(&location.root, self.rows.new_table()?.into(), WRITER, true);
        if !self.options.partition_by.is_empty() {
            table = table.with_data_layout(DataLayout::partitioned(&self.options.partition_by));
        }
        let creation = table.build(location, Box::new(FileSystemCommitter::new())).ours();
        let creation = creation.map_err(|error| match error.kind() {
            ErrorKind::Data => refused(error),
            _ => error,
        });
        creation.context(|| "cannot create the table")
    }

    /// A vacuum would take the files that were there before the table for leftovers, and delete them.
    fn check_vacant(&self) -> Result<()> {
        let is_found = Cell::new(false);
        let is_data = |path: &str, kind| {
            let is_hidden = path.rsplit('/').next().unwrap_or(path).starts_with(['_', '.']);
            // One file is enough, and a lake may be large.
            !is_hidden && !is_found.replace(is_found.get() || kind == Kind::File)
        };
        match self
            .location
            .volume()
            .list(&self.location.path, true, &is_data)?
            .iter()
            .flatten()
            .next()
        {
            Some(file) => Err(refused(format!(
                "the folder is no Delta table, and has other files, such as {}: convert them to one, \
                 or write to an empty folder",
                file.name
            ))),
            None => Ok(()),
        }
    }

    /// The table's newest version. If there is none it calls `when_absent`, whose failure counts only
    /// if no other writer has created the table meanwhile.
    fn newest_or(&self, when_absent: impl FnOnce() -> Result<()>) -> Result<Option<SnapshotRef>> {
        if let Some(snapshot) = self.location.newest()? {
            return Ok(Some(snapshot));
        }
        let outcome = when_absent();
        self.location.newest()?.map_or(outcome.map(|()| None), |snapshot| Ok(Some(snapshot)))
    }

    fn appending<R>(&self, call: impl FnOnce(&mut Appender) -> Result<R>) -> Result<R> {
        let mut appender = self.appender.lock();
        let appender = appender.as_mut().expect("a sink is opened before it publishes");
        let outcome = call(appender);
        // The next writer then checks the rows against the table's new columns.
        self.target
            .lock()
            .take_if(|(_, target)| target.layout.fingerprint != appender.layout.fingerprint);
        outcome
    }
}

/// Refuses a table that has more of this sink's epochs than the checkpoint, or fewer.
fn check_history(snapshot: &SnapshotRef, staging: &Staging, cx: &SinkContext) -> Result<()> {
    // In this order, so that the epochs which a live run appends meanwhile are seen in one or the other.
    let held = staging.held()?.into_keys().next_back();
    let newest = Snapshot::builder_from(Arc::clone(snapshot)).build(&staging.location).ours()?;
    let appended = published(&newest, staging)?;
    match appended.max(held) {
        Some(epoch) if Some(epoch) > cx.committed => Err(refused(format!(
            "the table has rows of epoch {epoch}, which this checkpoint has not committed: use the \
             checkpoint that they were written from, or a new one"
        ))),
        Some(epoch) if appended.is_some() && Some(epoch) < cx.published => Err(refused(format!(
            "the table has lost rows that this query wrote after epoch {epoch}, as if it had been put \
             back from a copy: restore the newer table, or use a new checkpoint location"
        ))),
        _ => Ok(()),
    }
}

impl<T: Record> StagedSink<T> for DeltaSink {
    fn check(&self, cx: &SinkContext) -> Result<()> {
        let can_create = || {
            self.check_vacant()?;
            // The kernel wants the folder to be there, and a check must not make it.
            let elsewhere =
                tempfile::tempdir().context(|| cannot("write", &std::env::temp_dir()))?;
            self.creation(&Location::new(elsewhere.path(), None)?).map(drop)
        };
        let Some(snapshot) = self.newest_or(can_create)? else { return Ok(()) };
        check_history(&snapshot, &self.staging(cx), cx)?;
        self.fit(&snapshot, self.staging(cx)).map(drop)
    }

    fn is_claimed(&self, cx: &SinkContext) -> Result<bool> {
        let staging = self.staging(cx);
        let Some(snapshot) = self.location.newest()? else { return Ok(false) };
        Ok(!staging.names()?.is_empty() || published(&snapshot, &staging)?.is_some())
    }

    fn open(&self, cx: &SinkContext) -> Result<()> {
        let staging @ Staging { location, .. } = &self.staging(cx);
        staging.check_server()?;
        let create = || {
            if location.bucket.is_none() {
                disk::create_folder(&location.path)?;
            }
            self.creation(location)?.commit(location).ours().map(drop)
        };
        let snapshot = self.newest_or(create)?.map_or_else(|| location.require(None), Ok)?;
        // Another writer may have created the table since the check.
        let target = self.fit(&snapshot, staging.clone())?;
        *self.target.lock() = Some((cx.run_id.clone(), target.into()));
        *self.appender.lock() = Some(Appender::new(
            staging.clone(),
            snapshot,
            self.options.clone(),
            self.rows.clone(),
            cx,
        )?);
        Ok(())
    }

    fn writer(&self, cx: &SinkContext, epoch: Epoch, worker: usize) -> Result<Box<dyn Writer<T>>> {
        let mut known = self.target.lock();
        let (_, target) = match &*known {
            Some(known) if known.0 == cx.run_id => known,
            _ => {
                let target = self.fit(&self.location.require(None)?, self.staging(cx))?;
                known.insert((cx.run_id.clone(), target.into()))
            }
        };
        Ok(Box::new(RowWriter::new(target.clone(), epoch.number, worker, &cx.run_id)?))
    }

    fn publish(&self, _: &SinkContext, epoch: Epoch, staged: &[String]) -> Result<()> {
        let files: Result<_, _> = staged.iter().map(|file| serde_json::from_str(file)).collect();
        let files = files.map_err(|error| Error::wrap(ErrorKind::Corrupt, error))?;
        self.appending(|appender| appender.add(epoch.number, files))
    }

    fn release(&self, _: &SinkContext, now: Timestamp) -> Result<Option<Timestamp>> {
        self.appending(|appender| {
            let due = appender.release(now)?;
            appender.keep_log_short(now == Timestamp::MAX).map(|()| due)
        })
    }

    fn clean(&self, _: &SinkContext, through: u64) -> Result<()> {
        self.appending(|appender| {
            appender.append()?;
            // A checkpoint that is being written has a temporary file there.
            appender.keep_log_short(true)?;
            appender.staging.clean(through)
        })
    }

    fn leave_probe(&self, cx: &SinkContext) -> Result<()> {
        let staging = self.staging(cx);
        staging.location.write(&staging.probe(&cx.run_id), &[])
    }

    fn finds_probe(&self, cx: &SinkContext) -> Result<bool> {
        Ok(self.location.volume().read(&self.staging(cx).probe(&cx.run_id))?.is_some())
    }
}
