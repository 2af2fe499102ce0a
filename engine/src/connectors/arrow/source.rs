//! Batches in memory as a source. The offset is the number of batches that have been read.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use arrow_array::RecordBatch;
use parking_lot::Mutex;
use penstock_core::connector::{
    Backlog, Batch, Description, Ledger, Offset, Planner, Read, ReadContext, Reader, RowBuffer,
    Source, SourceContext, Split,
};
use penstock_core::error::{Context, Error, ErrorKind, Result};
use penstock_core::record::Record;

use crate::format::arrow::{Decoder, Rows};

const SPLIT_ROWS: usize = 16 << 10;
const PARTITION: &str = "0";

/// The number of a batch, and the first row and the length of a slice of it.
type Slice = (usize, usize, usize);

#[derive(Debug, Default)]
struct Log {
    batches: Vec<RecordBatch>,
    readers: Vec<Waker>,
}

/// Record batches as a source or a table. Its clones are the same source. It keeps every batch, so
/// any number of queries can read it and restart on it.
///
/// Columns are found by name in each batch, and a value that does not fit its field is a bad row.
///
/// ```
/// use penstock::connectors::arrow::v60::{Batches, to_batch};
/// use penstock::prelude::*;
///
/// let batches = Batches::new([to_batch(&[1_u8, 2])?]);
/// batches.add(to_batch(&[3_i64])?);
/// assert_eq!(Session::new()?.read().source(batches).load::<i32>()?.collect()?, [1, 2, 3]);
/// # Ok::<(), penstock::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Batches(Arc<Mutex<Log>>);

opaque_debug!(Batches);

impl Batches {
    /// A source that starts with these batches.
    pub fn new(batches: impl IntoIterator<Item = RecordBatch>) -> Self {
        let log = Log { batches: batches.into_iter().collect(), readers: Vec::new() };
        Self(Arc::new(Mutex::new(log)))
    }

    /// Appends a batch. A query commits all of its rows together.
    pub fn add(&self, batch: RecordBatch) {
        let mut log = self.0.lock();
        log.batches.push(batch);
        log.readers.drain(..).for_each(Waker::wake);
    }
}

impl<T: Record> Source<T> for Batches {
    fn describe(&self) -> Description {
        Description::new("arrow", "")
    }

    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        let (read, len) = (cx.start()?.unwrap_or(0), self.0.lock().batches.len());
        if read > len {
            let message =
                format!("it has {len} batches, but the checkpoint has read {read} of another");
            return Err(Error::new(ErrorKind::Query, message));
        }
        Ok(Box::new(BatchPlanner { source: self.clone(), cx: cx.clone(), read, frozen: None }))
    }

    fn open(&self, split: &Split, cx: &ReadContext<'_>) -> Result<Box<dyn Reader<T>>> {
        let (number, first, len): Slice = split.spec()?;
        let batch = self.0.lock().batches[number].slice(first, len);
        let rows = Decoder::new::<T>(T::schema(), |field| cx.uses(field)).rows(&batch);
        let rows = rows.context(|| format!("record batch {}", number + 1))?;
        Ok(Box::new(SliceReader { rows, position: 0 }))
    }

    fn locate(&self, split: &Split, position: u64) -> String {
        let (number, first, _): Slice = split.spec().unwrap_or_default();
        format!("record batch {}, row {}", number + 1, first as u64 + position + 1)
    }
}

struct BatchPlanner {
    source: Batches,
    cx: SourceContext,
    read: usize,
    frozen: Option<usize>,
}

impl Planner for BatchPlanner {
    fn plan(&mut self, _: &mut Ledger) -> Result<Option<Batch>> {
        let mut log = self.source.0.lock();
        if !log.readers.iter().any(|reader| reader.will_wake(self.cx.waker())) {
            log.readers.push(self.cx.waker().clone());
        }
        let end = self.frozen.unwrap_or(log.batches.len());
        let (mut splits, mut total) = (Vec::new(), 0);
        while self.read < end && (splits.is_empty() || total < self.cx.max_batch_bytes()) {
            let batch = &log.batches[self.read];
            let rows = batch.num_rows();
            let bytes =
                batch.columns().iter().flat_map(|array| array.to_data().get_slice_memory_size());
            let row_bytes = (bytes.sum::<usize>() / rows.max(1)).max(16);
            let step = ((4 << 20) / row_bytes).clamp(1, SPLIT_ROWS);
            for first in (0..rows).step_by(step) {
                let slice: Slice = (self.read, first, step.min(rows - first));
                splits.push(Split::new(PARTITION, &slice)?.sized((slice.2 * row_bytes) as u64));
            }
            (self.read, total) = (self.read + 1, total + (rows * row_bytes) as u64);
        }
        let backlog = match self.read < end {
            true => Backlog::Partitions(vec![PARTITION.to_owned()]),
            false => Backlog::None,
        };
        Ok((!splits.is_empty()).then(|| Batch::new(splits, backlog)))
    }

    fn offset(&self) -> Result<Offset> {
        Offset::new(&self.read)
    }

    fn freeze(&mut self, _: &mut Ledger) -> Result<()> {
        self.frozen = Some(self.source.0.lock().batches.len());
        Ok(())
    }

    fn poll_after(&self) -> Option<Duration> {
        None
    }
}

struct SliceReader {
    rows: Rows,
    position: u64,
}

impl<T: Record> Reader<T> for SliceReader {
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read> {
        Ok(if self.rows.pour(&mut self.position, out) { Read::More } else { Read::Done })
    }
}
