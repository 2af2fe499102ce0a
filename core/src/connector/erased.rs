//! Connectors without their row type, as the engine drives them.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::Waker;

use super::piece::{self, Run};
use super::{
    BatchSink, Description, Epoch, ImmediateSink, Offset, Planner, Read, ReadContext, Reader,
    Rejected, RowBuffer, SinkContext, Source, SourceContext, Split, StagedSink, Writer,
};
use crate::chunk::{Chunk, Rows, rows_per_chunk};
use crate::codec;
use crate::error::Result;
use crate::record::Data;
use crate::time::Timestamp;

/// A [`Source`] of some row type.
pub trait AnySource: Send + Sync {
    /// See [`Source::describe`].
    fn describe(&self) -> Description;
    /// See [`Source::planner`].
    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>>;
    /// See [`Source::open`].
    fn open(&self, split: &Split, cx: &ReadContext<'_>) -> Result<Box<dyn AnyReader>>;
    /// See [`Source::locate`].
    fn locate(&self, split: &Split, position: u64) -> String;
}

/// A [`Reader`] of some row type.
pub trait AnyReader: Send {
    /// Reads a chunk, whose rows' origins name the split by `split`.
    fn pull(&mut self, split: u32, waker: &Waker, now: Timestamp) -> Result<Pulled>;
    /// See [`Reader::position`].
    fn position(&self) -> Result<Offset>;
}

/// What one call of a reader gave.
pub struct Pulled {
    /// The good rows.
    pub chunk: Chunk,
    /// The bad ones.
    pub rejected: Vec<Rejected>,
    /// The input that they took.
    pub bytes: u64,
    /// What is left.
    pub next: Read,
}

/// Implements the erased trait for a pointer to the typed one.
pub(crate) struct Erased<P, T>(pub P, pub PhantomData<fn() -> T>);

impl<T: Data> AnySource for Erased<Arc<dyn Source<T>>, T> {
    fn describe(&self) -> Description {
        self.0.describe()
    }

    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        self.0.planner(cx)
    }

    fn open(&self, split: &Split, cx: &ReadContext<'_>) -> Result<Box<dyn AnyReader>> {
        Ok(Box::new(ErasedReader { reader: self.0.open(split, cx)?, expected: 0 }))
    }

    fn locate(&self, split: &Split, position: u64) -> String {
        self.0.locate(split, position)
    }
}

struct ErasedReader<T> {
    reader: Box<dyn Reader<T>>,
    /// The size of the last chunk, so that a trickle of rows does not allocate for a flood.
    expected: usize,
}

impl<T: Data> AnyReader for ErasedReader<T> {
    fn pull(&mut self, split: u32, waker: &Waker, now: Timestamp) -> Result<Pulled> {
        let rows = Vec::with_capacity(self.expected);
        let mut out = RowBuffer { split, rows, rejected: Vec::new(), bytes: 0, waker, now };
        let next = self.reader.read(&mut out)?;
        self.expected = out.rows.len().min(rows_per_chunk::<T>());
        Ok(Pulled { chunk: Chunk::of(out.rows), rejected: out.rejected, bytes: out.bytes, next })
    }

    fn position(&self) -> Result<Offset> {
        self.reader.position()
    }
}

/// A [`Delivery`](super::Delivery) of some row type.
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
    /// See [`StagedSink::clean`].
    fn clean(&self, cx: &SinkContext, through: u64) -> Result<()>;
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
    /// See [`BatchSink::publish`].
    fn publish(
        &mut self,
        cx: &SinkContext,
        epoch: Epoch,
        runs: &mut dyn Iterator<Item = Result<Run>>,
    ) -> Result<()>;
    /// Fails unless these are encoded rows of its type.
    fn check_rows(&self, encoded: &[u8]) -> Result<()>;
}

pub(super) fn erase_staged<T: Data>(sink: Arc<dyn StagedSink<T>>) -> Arc<dyn AnyStagedSink> {
    Arc::new(Erased(sink, PhantomData::<fn() -> T>))
}

pub(super) fn erase_batches<T: Data>(sink: Box<dyn BatchSink<T>>) -> AnyDelivery {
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

    fn clean(&self, cx: &SinkContext, through: u64) -> Result<()> {
        self.0.clean(cx, through)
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

    fn publish(
        &mut self,
        cx: &SinkContext,
        epoch: Epoch,
        runs: &mut dyn Iterator<Item = Result<Run>>,
    ) -> Result<()> {
        let mut begun = HashMap::<usize, std::vec::IntoIter<T>>::new();
        let mut take = |Run { piece, encoded, rows }| {
            let mut left = match encoded {
                Some(encoded) => codec::decode::<Vec<T>>(&encoded)?.into_iter(),
                None => begun.remove(&piece).expect("a piece's first run brings its rows"),
            };
            let Some(rows) = rows else { return Ok(left.collect()) };
            let taken: Vec<_> = left.by_ref().take(rows).collect();
            begun.insert(piece, left);
            Ok(taken)
        };
        let mut rows = runs.flat_map(|run| {
            let (rows, error) = match run.and_then(&mut take) {
                Ok(rows) => (rows, None),
                Err(error) => (Vec::new(), Some(Err(error))),
            };
            rows.into_iter().map(Ok).chain(error)
        });
        self.0.publish(cx, epoch, &mut rows)
    }

    fn check_rows(&self, encoded: &[u8]) -> Result<()> {
        codec::decode::<Vec<T>>(encoded).map(drop)
    }
}

/// An immediate sink is a staged one with nothing to publish.
pub(super) struct Immediate<S>(pub S);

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
