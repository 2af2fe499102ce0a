//! The sink as the engine sees it. What is the same on a disk and in a bucket is done here.

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::change::Change;
use penstock_core::connector::{
    ChangeSink, Delivery, Epoch, Sink, SinkContext, StagedSink, Writer,
};
use penstock_core::error::{Result, refused};
use penstock_core::record::{Record, Schema};
use penstock_core::shape::{AnyTrigger, AppendOnly};
use penstock_core::time::Timestamp;

use super::super::builder::Files;
use super::bucket::BucketTarget;
use super::disk::DiskTarget;
use super::output::{Ages, Output, STAGING};
use super::partition::Partitions;
use super::rolling::{Schedule, Upto};
use super::rows::RowWriter;
use super::target::Target;
use super::uploads::Uploads;
use super::writer::StagedFiles;
use crate::format::{FormatContext, Role, WriteFiles};
use crate::storage::{Disk, Volume};

impl<T: Record, F: WriteFiles<T>> Sink<T> for Files<F> {
    type Modes = AppendOnly;
    type Triggers = AnyTrigger;

    fn delivery(self) -> Result<Delivery<T>> {
        Ok(Delivery::staged(self.description(), FileSink::new(self)?))
    }
}

impl<T: Record, F: WriteFiles<Change<T>>> ChangeSink<T> for Files<F> {
    type Triggers = AnyTrigger;

    fn change_delivery(self) -> Result<Delivery<Change<T>>> {
        match T::schema() {
            Schema::Struct(fields) if fields.iter().any(|field| field.name == "_change") => {
                Err(refused(
                    "the rows have a column `_change`, which a file of changes adds: rename it",
                ))
            }
            Schema::Struct(_) | Schema::Any => self.delivery(),
            other => Err(refused(format!(
                "a file of changes needs rows with named columns, and these are {other}: end the query \
                 with `select {{ .. }}`"
            ))),
        }
    }
}

struct FileSink<T> {
    format: Arc<dyn WriteFiles<T>>,
    output: Output,
    target: Box<dyn Target>,
    schedule: Mutex<Schedule>,
    /// The id of the run whose start is over. In a cluster, one sink serves several runs.
    started: Mutex<Option<String>>,
}

impl<T: Record> FileSink<T> {
    fn new<F: WriteFiles<T>>(files: Files<F>) -> Result<Self> {
        files.check(Role::Sink)?;
        let (Files { format, path, remote, sink: options, .. }, schema) = (files, T::schema());
        let bucket = remote.bucket(&path)?;
        let volume: Arc<dyn Volume> = match &bucket {
            Some(bucket) => bucket.clone(),
            // A temporary file counts as staged for epoch 0, so a run deletes what a crash has left.
            None => Arc::new(Disk { temporary: path.join(STAGING).join(".0-") }),
        };
        let output = Output { path, options, format: format.clone(), volume };
        Partitions::new(&schema, &output)?;
        let cx = FormatContext::new(&schema).partitioned_by(&output.options.partition_by);
        format.check_writable(&cx)?;
        let target: Box<dyn Target> = match bucket {
            Some(bucket) => Box::new(BucketTarget::new(Uploads { bucket, output: output.clone() })),
            None => Box::new(DiskTarget { output: output.clone() }),
        };
        Ok(Self { format, output, target, schedule: Mutex::default(), started: Mutex::default() })
    }

    fn check_held(&self) -> Result<()> {
        if self.schedule.lock().is_empty() { Ok(()) } else { self.target.check_held() }
    }

    fn take_over(&self, cx: &SinkContext, through: u64, upto: Upto) -> Result<()> {
        let held = self.target.take_over(cx, through, upto)?;
        let ages = if upto == Upto::All { Ages::new() } else { self.output.ages()? };
        *self.schedule.lock() = Schedule::resumed(held, &ages);
        Ok(())
    }
}

impl<T: Record> StagedSink<T> for FileSink<T> {
    fn check(&self, cx: &SinkContext) -> Result<()> {
        self.output.check(cx)
    }

    fn is_claimed(&self, cx: &SinkContext) -> Result<bool> {
        self.output.is_claimed(cx)
    }

    fn open(&self, cx: &SinkContext) -> Result<()> {
        self.target.open(cx)
    }

    fn writer(&self, cx: &SinkContext, epoch: Epoch, worker: usize) -> Result<Box<dyn Writer<T>>> {
        self.check_held()?;
        let files = StagedFiles::new(&self.output, self.target.staging(cx)?, cx, epoch, worker);
        Ok(Box::new(RowWriter::new(files, self.format.clone(), &self.output)?))
    }

    fn publish(&self, cx: &SinkContext, epoch: Epoch, staged: &[String]) -> Result<()> {
        for (path, len) in self.target.publish(cx, epoch, staged)? {
            if let Some(partition) = self.output.partition_of_held(&path) {
                self.schedule.lock().add(partition, len);
            }
        }
        Ok(())
    }

    fn release(&self, cx: &SinkContext, now: Timestamp) -> Result<Option<Timestamp>> {
        if self.started.lock().as_ref() != Some(&cx.run_id) {
            // The run has recovered and may yet be refused, so this is the moment to publish what
            // earlier runs held. That is safe before the run's first commit: up to the last one,
            // which has been published, only failed runs have anything staged.
            if let Some(epoch) = cx.committed.filter(|_| now == Timestamp::MAX) {
                self.take_over(cx, epoch, Upto::All)?;
            }
            return Ok(None);
        }
        self.check_held()?;
        let (mut schedule, options) = (self.schedule.lock(), &self.output.options);
        let before = options.roll_across_runs.then(|| schedule.ages());
        let due = schedule.release(options, now, &|it, upto| self.target.roll(it, upto))?;
        if before.is_some_and(|before| before != schedule.ages()) {
            self.output.save_ages(&schedule.ages())?;
        }
        Ok(due)
    }

    fn holds_across_runs(&self) -> bool {
        self.output.options.roll_across_runs
    }

    fn clean(&self, cx: &SinkContext, through: u64) -> Result<()> {
        let upto = if self.output.options.roll_across_runs { Upto::FullFiles } else { Upto::All };
        self.take_over(cx, through, upto)?;
        *self.started.lock() = Some(cx.run_id.clone());
        Ok(())
    }

    fn leave_probe(&self, cx: &SinkContext) -> Result<()> {
        self.output.volume.write(&self.output.probe_file(), cx.run_id.as_bytes())
    }

    fn finds_probe(&self, cx: &SinkContext) -> Result<bool> {
        let found = self.output.volume.read(&self.output.probe_file())?;
        Ok(found.is_some_and(|id| id == cx.run_id.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use penstock_core::connector::engine::{epoch, sink_context};
    use penstock_core::shape::OutputMode;
    use penstock_core::time::days;

    use super::*;

    #[test]
    fn a_start_publishes_all_committed_rows_and_no_others_before_it_cleans() {
        let folder = tempfile::tempdir().unwrap();
        let run = |id: &str, committed| {
            let files = Files::text(folder.path()).roll_after(days(1));
            let sink: Box<dyn StagedSink<u8>> = Box::new(FileSink::new(files).unwrap());
            let (query, name, mode) = ("query".to_owned(), "sink".to_owned(), OutputMode::Append);
            let cx = sink_context(
                query,
                id.repeat(8),
                name,
                mode,
                committed,
                (None, true),
                Default::default(),
            );
            sink.check(&cx).and_then(|()| sink.open(&cx)).unwrap();
            (sink, cx)
        };
        let (sink, cx) = run("a", None);
        let stage = |number: u8| {
            let mut writer = sink.writer(&cx, epoch(number.into(), 0), 0).unwrap();
            writer.write(vec![number]).and_then(|()| writer.finish()).unwrap()
        };
        sink.publish(&cx, epoch(1, 0), &stage(1)).unwrap();
        let (committed, _uncommitted) = (stage(2), stage(3));

        let (sink, cx) = run("b", Some(2));
        sink.publish(&cx, epoch(2, 0), &committed).unwrap();
        sink.release(&cx, Timestamp::MAX).unwrap();
        let names = Disk::default().names(folder.path()).unwrap();
        let texts =
            names.iter().map(|name| std::fs::read_to_string(folder.path().join(name)).unwrap());
        assert_eq!(texts.collect::<Vec<_>>(), ["1\n2\n"]);
    }
}
