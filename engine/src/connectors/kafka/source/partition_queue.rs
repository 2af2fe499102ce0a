//! One partition's queue of fetched records. Its splits take them in offset order, one split after
//! another, even if they are open on several workers at once.
//!
//! Offsets have holes, where there are aborted records, compacted ones, or the control records that
//! end transactions. So a split is done when the consumer is known to have passed its end, and never
//! by counting records. A split that lies wholly within a hole may be done before it is opened.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::error::Result;
use rdkafka::Message;
use rdkafka::error::KafkaError;

use super::fetcher::{Fetcher, NativeQueue};
use super::offsets::{OffsetRange, Partition, PartitionEnd, QueueStart, rewritten};
use super::taken::Taken;
use crate::connectors::kafka::client::end_of_partition;

pub(super) struct PartitionQueue {
    /// Locked by the reader that is taking records.
    head: Mutex<Head>,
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
    lookahead: Taken,
    /// Where the partition ended when the brokers were last asked.
    end: PartitionEnd,
    /// See [`QueueStart::is_earliest`]. It ends with the first record.
    is_earliest: bool,
    /// The last thing to arrive was an error.
    is_failing: bool,
    /// The broker has said that the partition has no more, and has sent nothing since.
    saw_eof: bool,
}

/// Why [`PartitionQueue::take`] returned.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum QueueState {
    /// The reader has as many records as it has asked for.
    Full,
    /// The partition's records before this split have not all been taken.
    EarlierSplitUnfinished,
    /// There are records that have not arrived, or there may be.
    Fetching,
    /// The brokers answer fetches with an error that may pass.
    Failing,
    /// An endless split has had all the records up to an open transaction, which holds the watermark.
    Held,
    /// An endless split has had all the records that there are.
    CaughtUp,
    /// The split has had all its records.
    Done,
}

impl PartitionQueue {
    pub fn new(mut native: NativeQueue, start: QueueStart) -> Self {
        let waiting = Arc::<Mutex<Vec<Waker>>>::default();
        let to_wake = waiting.clone();
        native.set_nonempty_callback(move || wake_all(&to_wake));
        let QueueStart { next, is_earliest, end, .. } = start;
        let head = Head {
            native,
            next,
            taken_until: next,
            lookahead: Taken::default(),
            end,
            is_earliest,
            is_failing: false,
            saw_eof: false,
        };
        Self { head: Mutex::new(head), waiting }
    }

    pub fn set_end(&self, end: PartitionEnd) {
        let head = &mut *self.head.lock();
        head.end.update(end, head.next);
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

    /// Puts the records of `range` that have arrived in `taken`, which is empty, up to about `bytes`.
    /// It does not wait for records: `waker` is woken when it is worth calling again.
    pub fn take(
        &self,
        fetcher: &Fetcher,
        range: &OffsetRange,
        waker: &Waker,
        (taken, bytes): (&mut Taken, usize),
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
        let is_full = head.take_records(fetcher, &range.partition, until, taken, bytes)?;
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
            return Ok(QueueState::Full);
        }
        fetcher.poll_events();
        let is_at_end =
            is_endless && head.saw_eof && !fetcher.ends_are_stale() && head.next >= head.end.stable;
        Ok(match is_at_end {
            true if head.next < head.end.held_until => QueueState::Held,
            true => QueueState::CaughtUp,
            false if head.is_failing => QueueState::Failing,
            false => QueueState::Fetching,
        })
    }
}

fn wake_all(waiting: &Mutex<Vec<Waker>>) {
    let wakers = std::mem::take(&mut *waiting.lock());
    wakers.into_iter().for_each(Waker::wake);
}

impl Head {
    /// Takes the records before `until` that have arrived. It returns `true` if it stopped at `bytes`.
    fn take_records(
        &mut self,
        fetcher: &Fetcher,
        partition: &Partition,
        until: i64,
        taken: &mut Taken,
        bytes: usize,
    ) -> Result<bool> {
        // A lookahead's offset is `next`.
        if self.next < until && !self.lookahead.is_empty() {
            *taken = std::mem::take(&mut self.lookahead);
            self.next += 1;
            self.taken_until = self.next;
        }
        while self.next < until {
            if taken.size() >= bytes {
                return Ok(true);
            }
            let Some(polled) = self.native.poll(Duration::ZERO) else { break };
            self.saw_eof = matches!(polled, Err(KafkaError::PartitionEOF(_)));
            self.is_failing = polled.is_err() && !self.saw_eof;
            self.is_earliest &= polled.is_err();
            match polled {
                // Fetching starts after the last record read, and there was none from there to `next`.
                Ok(record) if record.offset() < self.next => {
                    return Err(rewritten(partition, self.next));
                }
                Ok(record) if record.offset() >= until => {
                    self.next = record.offset();
                    self.lookahead.push(&record);
                }
                Ok(record) => {
                    taken.push(&record);
                    self.next = record.offset() + 1;
                    self.taken_until = self.next;
                }
                Err(KafkaError::PartitionEOF(_)) => {
                    let end = end_of_partition().or_else(|| fetcher.position(partition));
                    self.next = self.next.max(end.unwrap_or(0));
                }
                Err(error) => {
                    self.next = fetcher.recover(partition, self.next, self.is_earliest, &error)?;
                }
            }
        }
        Ok(false)
    }
}
