//! The sink of `format("memory")`.

use penstock_core::connector::{BatchSink, Delivery, Description, Epoch, Sink, SinkContext};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::Data;
use penstock_core::shape::{AnyMode, AnyTrigger, OutputMode};

use super::MemorySink;

/// A memory sink that is empty at each `start`, and so can recover only where each batch refills it.
pub(super) struct NamedTable<T> {
    rows: MemorySink<T>,
    /// The query that it has served from its first commit on, and that may open it again to rejoin a cluster.
    whole_for: Option<String>,
}

impl<T> NamedTable<T> {
    pub fn new(rows: MemorySink<T>) -> Self {
        Self { rows, whole_for: None }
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
            self.whole_for = Some(cx.query_id.clone());
        }
        if self.whole_for.as_ref() != Some(&cx.query_id) && cx.mode != OutputMode::Complete {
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
