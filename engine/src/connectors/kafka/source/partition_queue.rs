//! One partition's queue of fetched records. Its splits take them in offset order, one split after
//! another, even if they are open on several workers at once.
//!
//! Offsets have holes, where there are aborted records, compacted ones, or the control records that
//! end transactions. So a split is done when the consumer is known to have passed its end, and never
//! by counting records. A split that lies wholly within a hole may be done before it is opened.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::error::Result;
use rdkafka::Message;
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;

use super::fetcher::{Fetcher, NativeQueue};
use super::offsets::{OffsetRange, Partition};
use super::record::RawRecord;
use crate::connectors::kafka::client::end_of_partition;

pub(super) struct PartitionQueue {
    /// Locked by the reader that is taking records.
    head: Mutex<Head>,
    /// Where the partition ended when the brokers were last asked.
    end: AtomicI64,
    /// The readers that wait for records, or for an earlier split to finish.
    waiting: Arc<Mutex<Vec<Waker>>>,
}

/// The front of the queue, and how far it has been read.
struct Head {
    native: NativeQueue,
    /// Every record before this offset has been taken.
    next: i64,
    /// The offset after the last record that was taken. `next` is ahead of it after a hole.
    taken_until: i64,
    /// A record that was polled and lay beyond its split's end. It is the first of a later split.
    lookahead: Option<OwnedMessage>,
    /// The broker has said that the partition has no more, and has sent nothing since.
    saw_eof: bool,
}

/// Why [`PartitionQueue::read`] returned.
pub(super) enum QueueState {
    /// The reader has no room for more rows.
    OutputFull,
    /// The partition's records before this split have not all been taken.
    EarlierSplitUnfinished,
    /// There are records that have not arrived, or there may be.
    Fetching,
    /// An endless split has had all the records that there are.
    CaughtUp,
    /// The split has had all its records.
    Done,
}

impl PartitionQueue {
    /// The queue of a partition that is fetched from `next`, and is known to reach `end`.
    pub fn new(mut native: NativeQueue, next: i64, end: i64) -> Self {
        let waiting = Arc::<Mutex<Vec<Waker>>>::default();
        let to_wake = waiting.clone();
        native.set_nonempty_callback(move || wake_all(&to_wake));
        let head = Head { native, next, taken_until: next, lookahead: None, saw_eof: false };
        Self { head: Mutex::new(head), end: AtomicI64::new(end), waiting }
    }

    pub fn set_end(&self, end: i64) {
        self.end.store(end, Ordering::Relaxed);
    }

    /// The offset before which every record has been taken.
    pub fn next_offset(&self) -> i64 {
        self.head.lock().next
    }

    /// Whether a split that is opened now would get all its records. The queue cannot go back.
    pub fn can_read(&self, range: &OffsetRange) -> bool {
        let taken_until = self.head.lock().taken_until;
        // A later split has its turn only once `next` has passed this one's end. If that was before
        // this one was opened, then this one is a hole, and has no records to miss.
        let later_split_has_begun = range.until.is_some_and(|until| taken_until > until);
        taken_until <= range.from || later_split_has_begun
    }

    /// Passes `take` the records of `range` that have arrived, for as long as it says that it has room.
    /// It does not wait for records: `waker` is woken when it is worth calling again.
    pub fn read(
        &self,
        fetcher: &Fetcher,
        range: &OffsetRange,
        waker: &Waker,
        take: &mut dyn FnMut(RawRecord<'_>) -> Result<bool>,
    ) -> Result<QueueState> {
        // The waker is added before the queue is polled, so no record can arrive unnoticed.
        let mut waiting = self.waiting.lock();
        if !waiting.iter().any(|other| other.will_wake(waker)) {
            waiting.push(waker.clone());
        }
        drop(waiting);
        let mut head = self.head.lock();
        if head.next < range.from {
            return Ok(QueueState::EarlierSplitUnfinished);
        }
        let (until, is_endless) = (range.until.unwrap_or(i64::MAX), range.until.is_none());
        let is_full = head.take_records(fetcher, &range.partition, until, take)?;
        if !is_full && !is_endless && head.next < until {
            // The range may end with a control record, which a poll passes without a word. The
            // consumer's position shows that now, and the end-of-partition event only a fetch later.
            head.next = head.next.max(fetcher.position(&range.partition).unwrap_or(0));
        }
        if head.next >= until {
            // The partition's next split may start.
            wake_all(&self.waiting);
            return Ok(QueueState::Done);
        }
        if is_full {
            return Ok(QueueState::OutputFull);
        }
        fetcher.poll_events();
        let is_caught_up = is_endless
            && head.saw_eof
            && !fetcher.ends_are_stale()
            && head.next >= self.end.load(Ordering::Relaxed);
        Ok(if is_caught_up { QueueState::CaughtUp } else { QueueState::Fetching })
    }
}

fn wake_all(waiting: &Mutex<Vec<Waker>>) {
    let wakers = std::mem::take(&mut *waiting.lock());
    wakers.into_iter().for_each(Waker::wake);
}

impl Head {
    /// Passes `take` the records before `until` that have arrived. It returns `true` if it stopped
    /// because `take` had no room for more.
    fn take_records(
        &mut self,
        fetcher: &Fetcher,
        partition: &Partition,
        until: i64,
        take: &mut dyn FnMut(RawRecord<'_>) -> Result<bool>,
    ) -> Result<bool> {
        while self.next < until {
            // A lookahead's offset is `next`, and so it is within this range.
            let (offset, has_room) = if let Some(record) = self.lookahead.take() {
                (record.offset(), take(RawRecord::new(partition, &record))?)
            } else {
                let Some(polled) = self.native.poll(Duration::ZERO) else { break };
                self.saw_eof = matches!(polled, Err(KafkaError::PartitionEOF(_)));
                match polled {
                    Ok(record) if record.offset() >= until => {
                        self.next = record.offset();
                        self.lookahead = Some(record.detach());
                        break;
                    }
                    Ok(record) => (record.offset(), take(RawRecord::new(partition, &record))?),
                    Err(KafkaError::PartitionEOF(_)) => {
                        let end = end_of_partition().or_else(|| fetcher.position(partition));
                        self.next = self.next.max(end.unwrap_or(0));
                        continue;
                    }
                    Err(error) => {
                        self.next = fetcher.recover(partition, self.next, &error)?;
                        continue;
                    }
                }
            };
            self.next = offset + 1;
            self.taken_until = offset + 1;
            if !has_room {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
