//! Sources and readers without their row type.

use std::sync::Arc;
use std::task::Waker;

use super::Erased;
use crate::chunk::{Chunk, rows_per_chunk};
use crate::connector::{
    Description, Offset, Originals, Planner, Read, ReadContext, Reader, Rejected, RowBuffer,
    Source, SourceContext, Split,
};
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
    /// Reads a chunk of about `max_bytes` at most, whose rows' origins name the split by `split`.
    fn pull(&mut self, split: u32, max_bytes: u64, waker: &Waker, now: Timestamp)
    -> Result<Pulled>;
    /// Has each later chunk come with the bytes of its rows.
    fn keep_originals(&mut self);
    /// See [`Reader::position`].
    fn position(&self) -> Result<Offset>;
    /// See [`Reader::summary`].
    fn summary(&self) -> Result<Option<Offset>>;
}

/// What one call of a reader gave.
pub struct Pulled {
    /// The good rows.
    pub chunk: Chunk,
    /// The bad ones.
    pub rejected: Vec<Rejected>,
    /// The bytes of the good ones, if they have been asked for.
    pub originals: Originals,
    /// The input that they took.
    pub bytes: u64,
    /// What is left.
    pub next: Read,
}

impl<T: Data> AnySource for Erased<Arc<dyn Source<T>>, T> {
    fn describe(&self) -> Description {
        self.0.describe()
    }

    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        self.0.planner(cx)
    }

    fn open(&self, split: &Split, cx: &ReadContext<'_>) -> Result<Box<dyn AnyReader>> {
        self.0.open(split, cx).map(erase_reader)
    }

    fn locate(&self, split: &Split, position: u64) -> String {
        self.0.locate(split, position)
    }
}

/// Hides a reader's row type.
pub fn erase_reader<T: Data>(reader: Box<dyn Reader<T>>) -> Box<dyn AnyReader> {
    Box::new(ErasedReader { reader, expected: 0, keeps_originals: false })
}

struct ErasedReader<T> {
    reader: Box<dyn Reader<T>>,
    /// The size of the last chunk, so that a trickle of rows does not allocate for a flood.
    expected: usize,
    keeps_originals: bool,
}

impl<T: Data> AnyReader for ErasedReader<T> {
    fn pull(
        &mut self,
        split: u32,
        max_bytes: u64,
        waker: &Waker,
        now: Timestamp,
    ) -> Result<Pulled> {
        let rows = Vec::with_capacity(self.expected);
        let (rejected, originals) = (Vec::new(), self.keeps_originals.then(Originals::default));
        let mut out =
            RowBuffer { split, rows, rejected, originals, bytes: 0, max_bytes, waker, now };
        let next = self.reader.read(&mut out)?;
        self.expected = out.rows.len().min(rows_per_chunk::<T>());
        let (chunk, originals) = (Chunk::of(out.rows), out.originals.unwrap_or_default());
        Ok(Pulled { chunk, rejected: out.rejected, originals, bytes: out.bytes, next })
    }

    fn keep_originals(&mut self) {
        self.keeps_originals = true;
    }

    fn position(&self) -> Result<Offset> {
        self.reader.position()
    }

    fn summary(&self) -> Result<Option<Offset>> {
        self.reader.summary()
    }
}
