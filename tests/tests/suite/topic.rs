//! A partitioned source, written as a user would write one.

use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;
use std::time::Duration;

use penstock::connector::{
    Backlog, Batch, Description, Ledger, Offset, Planner, Read, ReadContext, Reader, RowBuffer,
    Source, SourceContext, Split, TimeOrder,
};
use penstock::{Data, Result};

/// What each row claims to weigh unless a test says otherwise, so that a few thousand exhaust a query's credit.
const ROW_BYTES: usize = 1024;

pub struct Log<T> {
    partitions: Vec<Vec<T>>,
    /// By partition, how far its newest reader has come.
    reached: Vec<usize>,
    waiting: Vec<Waker>,
    pub rows_read: usize,
    pub readers_opened: usize,
    in_use: usize,
}

/// Lists of rows that grow. Its clones are the same topic.
#[derive(Clone)]
pub struct Topic<T> {
    log: Arc<Mutex<Log<T>>>,
    continuous: bool,
    row_bytes: usize,
    /// The rows in each split, if the splits state their size.
    split_rows: Option<usize>,
    time_order: TimeOrder,
}

impl<T> Topic<T> {
    /// A topic that declares continuous reading.
    pub fn new(partitions: usize) -> Self {
        let log = Log {
            partitions: (0..partitions).map(|_| Vec::new()).collect(),
            reached: vec![0; partitions],
            waiting: Vec::new(),
            rows_read: 0,
            readers_opened: 0,
            in_use: 0,
        };
        let (log, time_order) = (Arc::new(Mutex::new(log)), TimeOrder::ByPartition);
        Self { log, continuous: true, row_bytes: ROW_BYTES, split_rows: None, time_order }
    }

    /// With heavy rows, a few make a large batch.
    pub fn weighing(self, row_bytes: usize) -> Self {
        Self { row_bytes, ..self }
    }

    pub fn in_splits_of(self, split_rows: Option<usize>) -> Self {
        Self { split_rows, ..self }
    }

    pub fn in_time_order(self, time_order: TimeOrder) -> Self {
        Self { time_order, ..self }
    }

    pub fn continuous(self, continuous: bool) -> Self {
        Self { continuous, ..self }
    }

    pub fn log(&self) -> MutexGuard<'_, Log<T>> {
        self.log.lock().unwrap()
    }

    /// Appends to a partition, which is made if it is new.
    pub fn add(&self, partition: usize, rows: impl IntoIterator<Item = T>) {
        self.add_to_each(rows.into_iter().map(|row| (partition, row)));
    }

    /// Appends each row to its partition, all at once.
    pub fn add_to_each(&self, rows: impl Iterator<Item = (usize, T)>) {
        let mut log = self.log();
        for (partition, row) in rows {
            let count = log.partitions.len().max(partition + 1);
            log.partitions.resize_with(count, Vec::new);
            log.reached.resize(count, 0);
            log.partitions[partition].push(row);
        }
        log.waiting.drain(..).for_each(Waker::wake);
    }

    /// Whether every planner and reader has been dropped.
    pub fn is_unused(&self) -> bool {
        self.log().in_use == 0
    }

    pub fn is_read(&self) -> bool {
        let ends = self.ends();
        ends == self.log().reached
    }

    fn ends(&self) -> Vec<usize> {
        self.log().partitions.iter().map(Vec::len).collect()
    }
}

impl<T> Log<T> {
    fn wake_later(&mut self, waker: &Waker) {
        if !self.waiting.iter().any(|other| other.will_wake(waker)) {
            self.waiting.push(waker.clone());
        }
    }
}

struct InUse<T>(Topic<T>);

impl<T: Clone> InUse<T> {
    fn new(topic: &Topic<T>) -> Self {
        topic.log().in_use += 1;
        Self(topic.clone())
    }
}

impl<T> Drop for InUse<T> {
    fn drop(&mut self) {
        self.0.log().in_use -= 1;
    }
}

impl<T: Data> Source<T> for Topic<T> {
    fn describe(&self) -> Description {
        Description::new("topic", "").in_time_order(self.time_order)
    }

    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        let next = cx.start()?.unwrap_or_default();
        Ok(Box::new(TopicPlanner { topic: InUse::new(self), cx: cx.clone(), next, frozen: None }))
    }

    fn open(&self, split: &Split, _: &ReadContext<'_>) -> Result<Box<dyn Reader<T>>> {
        let (partition, next, until) = split.spec()?;
        self.log().readers_opened += 1;
        Ok(Box::new(TopicReader { topic: InUse::new(self), partition, next, until }))
    }
}

struct TopicPlanner<T> {
    topic: InUse<T>,
    cx: SourceContext,
    next: Vec<usize>,
    frozen: Option<Vec<usize>>,
}

impl<T: Data> Planner for TopicPlanner<T> {
    fn plan(&mut self, _: &mut Ledger) -> Result<Option<Batch>> {
        self.topic.0.log().wake_later(self.cx.waker());
        let ends = self.frozen.clone().unwrap_or_else(|| self.topic.0.ends());
        self.next.resize(ends.len(), 0);
        let (mut splits, mut behind) = (Vec::new(), Vec::new());
        for (partition, (next, end)) in self.next.iter_mut().zip(ends).enumerate() {
            let Topic { row_bytes, split_rows, .. } = self.topic.0;
            let until = end.min(*next + self.cx.max_batch_bytes() as usize / row_bytes);
            for from in (*next..until).step_by(split_rows.unwrap_or(usize::MAX)) {
                let to = split_rows.map_or(until, |rows| until.min(from + rows));
                let split = Split::new(partition.to_string(), &(partition, from, Some(to)))?;
                let bytes = ((to - from) * row_bytes) as u64;
                splits.push(if split_rows.is_some() { split.sized(bytes) } else { split });
            }
            behind.extend((until < end).then(|| partition.to_string()));
            *next = until;
        }
        let backlog = if behind.is_empty() { Backlog::None } else { Backlog::Partitions(behind) };
        Ok((!splits.is_empty()).then(|| Batch::new(splits, backlog)))
    }

    fn offset(&self) -> Result<Offset> {
        Offset::new(&self.next)
    }

    fn freeze(&mut self, _: &mut Ledger) -> Result<()> {
        self.frozen = Some(self.topic.0.ends());
        Ok(())
    }

    fn poll_after(&self) -> Option<Duration> {
        None
    }

    fn partitions(&mut self) -> Result<Option<Vec<Split>>> {
        self.next.resize(self.topic.0.ends().len(), 0);
        let split = |(partition, next): (usize, &usize)| {
            Split::new(partition.to_string(), &(partition, next, None::<usize>))
        };
        let splits = self.next.iter().enumerate().map(split);
        self.topic.0.continuous.then(|| splits.collect()).transpose()
    }

    fn reached(&mut self, _: &str, position: &Offset) -> Result<()> {
        let (partition, next): (usize, usize) = position.read()?;
        self.next[partition] = next;
        Ok(())
    }
}

struct TopicReader<T> {
    topic: InUse<T>,
    partition: usize,
    next: usize,
    until: Option<usize>,
}

impl<T: Data> Reader<T> for TopicReader<T> {
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read> {
        let mut log = self.topic.0.log();
        while !out.is_full() {
            if self.until == Some(self.next) {
                return Ok(Read::Done);
            }
            let Some(row) = log.partitions[self.partition].get(self.next) else {
                log.wake_later(out.waker());
                return Ok(Read::Pending(None));
            };
            out.push(self.next as u64, self.topic.0.row_bytes, row.clone());
            self.next += 1;
            log.rows_read += 1;
            log.reached[self.partition] = self.next;
        }
        Ok(Read::More)
    }

    fn position(&self) -> Result<Offset> {
        Offset::new(&(self.partition, self.next))
    }
}
