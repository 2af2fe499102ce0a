//! Parts the file sink from its type of row. Only the encoding of a row is generic, so that a
//! program does not compile the rest again for each of its queries.

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::connector::{Epoch, SinkContext, StagedSink, Writer};
use penstock_core::error::Result;
use penstock_core::record::Record;
use penstock_core::time::Timestamp;

use super::identity;
use super::output::Output;
use super::rows::RowWriter;
use super::writer::Staging;
use crate::format::WriteFiles;

/// A [`StagedSink`] for any record.
pub(super) trait Target: Send + Sync + 'static {
    fn check(&self, cx: &SinkContext) -> Result<()>;
    /// What the folder's owner file says.
    fn owner(&self) -> Result<Option<String>>;
    fn open(&self, cx: &SinkContext) -> Result<()>;
    fn stage(&self, cx: &SinkContext, epoch: Epoch, worker: usize) -> Result<Box<dyn Staging>>;
    fn publish(&self, cx: &SinkContext, epoch: Epoch, staged: &[String]) -> Result<()>;
    fn release(&self, now: Timestamp) -> Result<Option<Timestamp>>;
    fn clean(&self, cx: &SinkContext, through: u64) -> Result<()>;
}

pub(super) struct FileSink<T> {
    target: Box<dyn Target>,
    format: Arc<dyn WriteFiles<T>>,
    output: Output,
    /// The run that has cleaned the target, and so has taken over what earlier runs held.
    cleaned_by: Mutex<Option<String>>,
}

impl<T> FileSink<T> {
    pub fn new(target: Box<dyn Target>, format: Arc<dyn WriteFiles<T>>, output: Output) -> Self {
        Self { target, format, output, cleaned_by: Mutex::default() }
    }
}

impl<T: Record> StagedSink<T> for FileSink<T> {
    fn check(&self, cx: &SinkContext) -> Result<()> {
        self.target.check(cx)
    }

    fn is_claimed(&self, cx: &SinkContext) -> Result<bool> {
        Ok(self.target.owner()? == Some(identity(cx)))
    }

    fn open(&self, cx: &SinkContext) -> Result<()> {
        self.target.open(cx)
    }

    fn writer(&self, cx: &SinkContext, epoch: Epoch, worker: usize) -> Result<Box<dyn Writer<T>>> {
        let staging = self.target.stage(cx, epoch, worker)?;
        Ok(Box::new(RowWriter::new(staging, self.format.clone(), &self.output)?))
    }

    fn publish(&self, cx: &SinkContext, epoch: Epoch, staged: &[String]) -> Result<()> {
        self.target.publish(cx, epoch, staged)
    }

    fn release(&self, cx: &SinkContext, now: Timestamp) -> Result<Option<Timestamp>> {
        if self.cleaned_by.lock().as_ref() == Some(&cx.run_id) {
            return self.target.release(now);
        }
        // The run is starting, and may yet be refused. Cleaning shows all that is held, and up to
        // the last commit, which has been published, it drops only what failed runs staged.
        cx.committed.iter().try_for_each(|epoch| self.target.clean(cx, *epoch))?;
        Ok(None)
    }

    fn clean(&self, cx: &SinkContext, through: u64) -> Result<()> {
        self.target.clean(cx, through)?;
        *self.cleaned_by.lock() = Some(cx.run_id.clone());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use penstock_core::connector::engine::{epoch, sink_context};
    use penstock_core::shape::OutputMode;
    use penstock_core::time::days;

    use super::super::super::Files;
    use super::*;

    #[test]
    fn a_start_shows_all_committed_rows_and_no_others_before_it_cleans() {
        let folder = tempfile::tempdir().unwrap();
        let run = |id: &str, committed| {
            let files = Files::text(folder.path()).roll_after(days(1));
            let sink: Box<dyn StagedSink<u8>> = Box::new(super::super::file_sink(files).unwrap());
            let (query, name, mode) = ("query".to_owned(), "sink".to_owned(), OutputMode::Append);
            let cx =
                sink_context(query, id.repeat(8), name, mode, committed, None, Default::default());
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
        let shown = super::super::epochs_in(folder.path(), "part-").unwrap();
        let texts = shown.iter().map(|(_, path)| std::fs::read_to_string(path).unwrap());
        assert_eq!(texts.collect::<Vec<_>>(), ["1\n2\n"]);
    }
}
