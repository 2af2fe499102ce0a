//! The sink of `format("memory")`.

use penstock_core::connector::{BatchSink, Delivery, Description, Epoch, Sink, SinkContext};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::Data;
use penstock_core::shape::{AnyMode, AnyTrigger, OutputMode};

use super::memory::MemorySink;

/// A memory sink that is empty at each `start`, and so can recover only where each batch refills it.
pub(in crate::connectors) struct NamedTable<T> {
    rows: MemorySink<T>,
    /// The id of the query whose rows it holds from the first commit on. That query may open it
    /// again in any mode, as it does when it rejoins a cluster.
    complete_for: Option<String>,
}

impl<T> NamedTable<T> {
    pub fn new(rows: MemorySink<T>) -> Self {
        Self { rows, complete_for: None }
    }
}

impl<T: Data> Sink<T> for NamedTable<T> {
    type Modes = AnyMode;
    type Triggers = AnyTrigger;

    fn delivery(self) -> Result<Delivery<T>> {
        Ok(Delivery::batches(Description::new("memory", ""), self).checkpoint_optional())
    }
}

impl<T: Data> BatchSink<T> for NamedTable<T> {
    fn keeps_marker(&self) -> bool {
        true
    }

    fn open(&mut self, cx: &SinkContext) -> Result<Option<u64>> {
        if cx.committed.is_none() {
            self.complete_for = Some(cx.query_id.clone());
        }
        if self.complete_for.as_ref() != Some(&cx.query_id) && cx.mode != OutputMode::Complete {
            return Err(Error::new(
                ErrorKind::Query,
                "the memory format recovers from a checkpoint only in complete mode, because its earlier \
                 rows are gone: keep a `MemorySink` of your own, or use a new checkpoint location",
            ));
        }
        self.rows.open(cx)
    }

    fn publish(
        &mut self,
        cx: &SinkContext,
        epoch: Epoch,
        rows: &mut dyn Iterator<Item = Result<T>>,
    ) -> Result<()> {
        self.rows.publish(cx, epoch, rows)
    }
}
