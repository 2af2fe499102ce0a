//! Sinks and writers without their row type.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;

use super::Erased;
use crate::chunk::{Chunk, Rows};
use crate::connector::piece::{self, PieceSlice};
use crate::connector::{
    BatchSink, Epoch, ImmediateSink, Rejected, SinkContext, StagedSink, Writer,
};
use crate::error::Result;
use crate::record::Data;
use crate::time::Timestamp;

/// A [`Delivery`](crate::connector::Delivery) of some row type.
pub enum AnyDelivery {
    /// The sink stages its own rows.
    Staged(Arc<dyn AnyStagedSink>),
    /// The sink's writers are all there is to it.
    Immediate(Arc<dyn AnyStagedSink>),
    /// The checkpoint stages the rows.
    Batches {
        /// Appends the rows of a chunk of some batch as one piece.
        encode: fn(&Chunk, u64, &mut Vec<u8>) -> Result<()>,
        /// Takes the pieces.
        sink: Box<dyn AnyBatchSink>,
    },
}

/// A [`StagedSink`] of some row type.
pub trait AnyStagedSink: Send + Sync {
    /// See [`StagedSink::check`].
    fn check(&self, cx: &SinkContext) -> Result<()>;
    /// See [`StagedSink::is_claimed`].
    fn is_claimed(&self, _: &SinkContext) -> Result<bool> {
        Ok(false)
    }
    /// See [`StagedSink::open`].
    fn open(&self, cx: &SinkContext) -> Result<()>;
    /// See [`StagedSink::writer`].
    fn writer(&self, cx: &SinkContext, epoch: Epoch, worker: usize) -> Result<Box<dyn AnyWriter>>;
    /// See [`StagedSink::publish`].
    fn publish(&self, cx: &SinkContext, epoch: Epoch, staged: &[String]) -> Result<()>;
    /// See [`StagedSink::release`].
    fn release(&self, _: &SinkContext, _: Timestamp) -> Result<Option<Timestamp>> {
        Ok(None)
    }
    /// See [`StagedSink::holds_across_runs`].
    fn holds_across_runs(&self) -> bool {
        false
    }
    /// See [`StagedSink::clean`].
    fn clean(&self, cx: &SinkContext, through: u64) -> Result<()>;
    /// See [`StagedSink::leave_probe`].
    fn leave_probe(&self, _: &SinkContext) -> Result<()> {
        Ok(())
    }
    /// See [`StagedSink::finds_probe`].
    fn finds_probe(&self, _: &SinkContext) -> Result<bool> {
        Ok(true)
    }
}

/// A [`Writer`] of some row type.
pub trait AnyWriter: Send {
    /// See [`Writer::write_or_reject`]. `batch` counts the batches of the run.
    fn write(&mut self, chunk: Chunk, batch: u64) -> Result<Vec<Rejected>>;
    /// See [`Writer::finish`].
    fn finish(self: Box<Self>) -> Result<Vec<String>>;
}

/// A [`BatchSink`] of some row type.
pub trait AnyBatchSink: Send {
    /// See [`BatchSink::keeps_marker`].
    fn keeps_marker(&self) -> bool;
    /// See [`BatchSink::open`].
    fn open(&mut self, cx: &SinkContext) -> Result<Option<u64>>;
    /// See [`BatchSink::settle`].
    fn settle(&mut self, cx: &SinkContext) -> Result<()>;
    /// See [`BatchSink::publish`].
    fn publish(
        &mut self,
        cx: &SinkContext,
        epoch: Epoch,
        slices: &mut dyn Iterator<Item = Result<PieceSlice>>,
    ) -> Result<()>;
    /// Fails unless these are encoded rows of its type.
    fn check_rows(&self, encoded: &[u8]) -> Result<()>;
}

pub(crate) fn erase_staged<T: Data>(sink: Arc<dyn StagedSink<T>>) -> Arc<dyn AnyStagedSink> {
    Arc::new(Erased(sink, PhantomData::<fn() -> T>))
}

pub(crate) fn erase_batches<T: Data>(sink: Box<dyn BatchSink<T>>) -> AnyDelivery {
    let sink = Box::new(Erased(sink, PhantomData::<fn() -> T>));
    AnyDelivery::Batches { encode: piece::encode::<T>, sink }
}

impl<T: Data> AnyStagedSink for Erased<Arc<dyn StagedSink<T>>, T> {
    fn check(&self, cx: &SinkContext) -> Result<()> {
        self.0.check(cx)
    }

    fn is_claimed(&self, cx: &SinkContext) -> Result<bool> {
        self.0.is_claimed(cx)
    }

    fn open(&self, cx: &SinkContext) -> Result<()> {
        self.0.open(cx)
    }

    fn writer(&self, cx: &SinkContext, epoch: Epoch, worker: usize) -> Result<Box<dyn AnyWriter>> {
        Ok(Box::new(Erased(self.0.writer(cx, epoch, worker)?, PhantomData::<fn() -> T>)))
    }

    fn publish(&self, cx: &SinkContext, epoch: Epoch, staged: &[String]) -> Result<()> {
        self.0.publish(cx, epoch, staged)
    }

    fn release(&self, cx: &SinkContext, now: Timestamp) -> Result<Option<Timestamp>> {
        self.0.release(cx, now)
    }

    fn holds_across_runs(&self) -> bool {
        self.0.holds_across_runs()
    }

    fn clean(&self, cx: &SinkContext, through: u64) -> Result<()> {
        self.0.clean(cx, through)
    }

    fn leave_probe(&self, cx: &SinkContext) -> Result<()> {
        self.0.leave_probe(cx)
    }

    fn finds_probe(&self, cx: &SinkContext) -> Result<bool> {
        self.0.finds_probe(cx)
    }
}

impl<T: Data> AnyWriter for Erased<Box<dyn Writer<T>>, T> {
    fn write(&mut self, chunk: Chunk, _: u64) -> Result<Vec<Rejected>> {
        let rows = chunk.take::<Rows<T>>();
        let origins: Vec<_> = rows.iter().map(|(stamp, _)| stamp.origin).collect();
        let refused = self.0.write_or_reject(rows.into_iter().map(|(_, row)| row).collect())?;
        let rejected = |(at, error)| Rejected { origin: origins[at], error, text: None };
        Ok(refused.into_iter().map(rejected).collect())
    }

    fn finish(self: Box<Self>) -> Result<Vec<String>> {
        self.0.finish()
    }
}

impl<T: Data> AnyBatchSink for Erased<Box<dyn BatchSink<T>>, T> {
    fn keeps_marker(&self) -> bool {
        self.0.keeps_marker()
    }

    fn open(&mut self, cx: &SinkContext) -> Result<Option<u64>> {
        self.0.open(cx)
    }

    fn settle(&mut self, cx: &SinkContext) -> Result<()> {
        self.0.settle(cx)
    }

    fn publish(
        &mut self,
        cx: &SinkContext,
        epoch: Epoch,
        slices: &mut dyn Iterator<Item = Result<PieceSlice>>,
    ) -> Result<()> {
        // The rows that are left of each piece whose first slice has been taken.
        let mut begun = HashMap::<usize, std::vec::IntoIter<T>>::new();
        let decode = self.0.decoder();
        let mut take = |PieceSlice { piece, encoded, rows }| {
            let mut left = match encoded {
                Some(encoded) => decode(&encoded)?.into_iter(),
                None => begun.remove(&piece).expect("a piece's first slice brings its rows"),
            };
            let Some(rows) = rows else { return Ok(left.collect()) };
            let taken: Vec<_> = left.by_ref().take(rows).collect();
            begun.insert(piece, left);
            Ok(taken)
        };
        let mut rows = slices.flat_map(|slice| {
            let (rows, error) = match slice.and_then(&mut take) {
                Ok(rows) => (rows, None),
                Err(error) => (Vec::new(), Some(Err(error))),
            };
            rows.into_iter().map(Ok).chain(error)
        });
        self.0.publish(cx, epoch, &mut rows)
    }

    fn check_rows(&self, encoded: &[u8]) -> Result<()> {
        self.0.decoder()(encoded).map(drop)
    }
}

/// An immediate sink is a staged one with nothing to publish.
pub(crate) struct Immediate<S>(pub S);

impl<T, S: ImmediateSink<T>> StagedSink<T> for Immediate<S> {
    fn check(&self, _: &SinkContext) -> Result<()> {
        Ok(())
    }

    fn open(&self, _: &SinkContext) -> Result<()> {
        Ok(())
    }

    fn writer(&self, cx: &SinkContext, epoch: Epoch, worker: usize) -> Result<Box<dyn Writer<T>>> {
        self.0.writer(cx, epoch, worker)
    }

    fn publish(&self, _: &SinkContext, _: Epoch, _: &[String]) -> Result<()> {
        Ok(())
    }

    fn clean(&self, _: &SinkContext, _: u64) -> Result<()> {
        Ok(())
    }
}
