//! Parts the file sink from its type of row. Only the encoding of a row is generic, so that a
//! program does not compile the rest again for each of its queries.

use penstock_core::connector::{Epoch, SinkContext, StagedSink, Writer};
use penstock_core::error::Result;
use penstock_core::record::{Record, Schema};
use penstock_core::time::Timestamp;

use super::writer::FileWriter;

/// A [`StagedSink`] for any record.
pub(super) trait Target: Send + Sync + 'static {
    fn check(&self, cx: &SinkContext) -> Result<()>;
    fn open(&self, cx: &SinkContext) -> Result<()>;
    fn stage(
        &self,
        schema: &Schema,
        cx: &SinkContext,
        epoch: Epoch,
        worker: usize,
    ) -> Result<Box<dyn Staging>>;
    fn publish(&self, cx: &SinkContext, epoch: Epoch, staged: &[String]) -> Result<()>;
    fn release(&self, now: Timestamp) -> Result<Option<Timestamp>>;
    fn clean(&self, cx: &SinkContext, through: u64) -> Result<()>;
}

/// A [`Writer`] for any record.
pub(super) trait Staging: Send {
    /// What takes the rows.
    fn files(&mut self) -> &mut FileWriter;
    fn into_handles(self: Box<Self>) -> Result<Vec<String>>;
}

impl<T: Record> StagedSink<T> for Box<dyn Target> {
    fn check(&self, cx: &SinkContext) -> Result<()> {
        Target::check(&**self, cx)
    }

    fn open(&self, cx: &SinkContext) -> Result<()> {
        Target::open(&**self, cx)
    }

    fn writer(&self, cx: &SinkContext, epoch: Epoch, worker: usize) -> Result<Box<dyn Writer<T>>> {
        Ok(Box::new(self.stage(&T::schema(), cx, epoch, worker)?))
    }

    fn publish(&self, cx: &SinkContext, epoch: Epoch, staged: &[String]) -> Result<()> {
        Target::publish(&**self, cx, epoch, staged)
    }

    fn release(&self, _: &SinkContext, now: Timestamp) -> Result<Option<Timestamp>> {
        Target::release(&**self, now)
    }

    fn clean(&self, cx: &SinkContext, through: u64) -> Result<()> {
        Target::clean(&**self, cx, through)
    }
}

impl<T: Record> Writer<T> for Box<dyn Staging> {
    fn write(&mut self, rows: Vec<T>) -> Result<()> {
        self.files().write(&rows)
    }

    fn finish(self: Box<Self>) -> Result<Vec<String>> {
        (*self).into_handles()
    }
}
