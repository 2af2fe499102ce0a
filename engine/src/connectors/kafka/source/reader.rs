//! Reads one split from its partition's queue, and tells the engine what to expect of it next.
//!
//! | The queue's state | The answer | So the engine |
//! | --- | --- | --- |
//! | `Full` | `More` | Asks again at once |
//! | `Done` | `Done` | Drops the reader |
//! | `EarlierSplitUnfinished` | `Pending` | Waits to be woken |
//! | `Fetching`, `Failing` | `Behind` | Waits, and holds the watermark back |
//! | `Held` | `Blocked` | The same, but counts the split as caught up |
//! | `CaughtUp`, newly or at a new offset | `More`, even with no rows | Takes note of the split, and asks again |
//! | `CaughtUp`, as before | `Pending` | Waits, and lets the watermark move |

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::connector::{Offset, Read, Reader, RowBuffer};
use penstock_core::error::Result;

use super::fetch_state::FetchState;
use super::offsets::OffsetRange;
use super::partition_queue::{PartitionQueue, QueueState};
use super::record::ToRow;
use super::taken::Taken;
use crate::connectors::kafka::retry::RetryTimer;
use crate::format::RowError;

/// How soon a waiting reader looks again. New records wake it, but a broker's failure or a new end
/// of the partition does not.
const RECHECK: Option<Duration> = Some(Duration::from_millis(100));

/// How much is taken from the queue at once. A split that has an end usually takes all its records,
/// so that the next can start. An endless one takes about a chunk.
const BYTES_AT_ONCE: usize = 4 << 20;
const ENDLESS_BYTES_AT_ONCE: usize = 32 << 10;

pub(super) struct KafkaReader<R> {
    queue: Arc<PartitionQueue>,
    fetch_state: Arc<FetchState>,
    range: OffsetRange,
    to_row: R,
    taken: Taken,
    /// Times the wait for records that do not arrive.
    fetch_timer: Option<RetryTimer>,
    /// The offset at which an endless split has told the engine that it is caught up, while it
    /// still is. It is a `Cell` because `position` clears it.
    reported_caught_up: Cell<Option<i64>>,
    /// Whether the last answer to the engine was [`Read::Pending`].
    is_pending: bool,
}

impl<R> KafkaReader<R> {
    pub fn open(fetch_state: Arc<FetchState>, range: OffsetRange, to_row: R) -> Self {
        let queue = fetch_state.queue(&range.partition);
        assert!(queue.can_read(&range), "no other split has taken records of this one");
        Self {
            queue,
            fetch_state,
            range,
            to_row,
            taken: Taken::default(),
            fetch_timer: None,
            reported_caught_up: Cell::new(None),
            is_pending: false,
        }
    }

    /// The answer to the engine. `Behind` holds the watermark back, and `Pending` does not.
    fn answer(&mut self, state: QueueState) -> Result<Read> {
        let Self { fetch_state, range, queue, fetch_timer, reported_caught_up, .. } = self;
        let caught_up_at = matches!(state, QueueState::CaughtUp).then(|| queue.next_offset());
        if matches!(state, QueueState::CaughtUp | QueueState::Held) {
            *fetch_timer = None;
        }
        let has_changed = reported_caught_up.replace(caught_up_at) != caught_up_at;
        Ok(match state {
            QueueState::Full => Read::More,
            QueueState::Done => Read::Done,
            // The engine takes no notice of a split that only answers `Pending`, so one `More`
            // comes first. Catching up lets the watermark move. And an offset that has passed only
            // control records must be committed too, or their deletion would look like a loss.
            QueueState::CaughtUp if has_changed => Read::More,
            QueueState::EarlierSplitUnfinished | QueueState::CaughtUp => Read::Pending(RECHECK),
            QueueState::Held => Read::Blocked(RECHECK),
            // For an endless split, it is the metadata poller that gives up on silent brokers.
            QueueState::Fetching if range.until.is_none() => Read::Behind(RECHECK),
            QueueState::Fetching | QueueState::Failing => {
                let fetcher = &fetch_state.fetcher;
                fetch_timer.get_or_insert_with(|| fetcher.retry_policy.timer()).check(|| {
                    let (partition, next) = (&range.partition, queue.next_offset());
                    fetcher.explain(format_args!("{partition}, offset {next} has not arrived"))
                })?;
                Read::Behind(RECHECK)
            }
        })
    }
}

impl<R> KafkaReader<R> {
    /// Decodes the records that have been taken, or those that `out` has room for. An endless split
    /// decodes them all, since its position is its queue's.
    fn decode<T>(&mut self, out: &mut RowBuffer<'_, T>) -> Result<()>
    where
        R: ToRow<T>,
    {
        let (mut records, mut bytes) = (0, 0);
        while (self.range.until.is_none() || !out.is_full())
            && let Some(record) = self.taken.next(&self.range.partition)
        {
            let position = (record.offset - self.range.from) as u64;
            let value = record.value.unwrap_or_default();
            let size = record.key.map_or(0, <[u8]>::len) + value.len();
            (records, bytes) = (records + 1, bytes + size as u64);
            match self.to_row.to_row(&record) {
                Ok(None) => {}
                Ok(Some(row)) => {
                    out.push(position, size, row);
                    out.keep_original(position, value);
                }
                Err(RowError::Bad(reason)) => out.reject(position, value, reason),
                // The queue has moved past this record, but the run fails before that is committed.
                Err(RowError::Fatal(error)) => return Err(error),
            }
        }
        if records > 0 {
            self.fetch_state.note_read(records, bytes);
            self.fetch_timer = None;
        }
        Ok(())
    }
}

impl<T, R: ToRow<T>> Reader<T> for KafkaReader<R> {
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read> {
        let bytes = if self.range.until.is_some() { BYTES_AT_ONCE } else { ENDLESS_BYTES_AT_ONCE };
        let mut state = QueueState::Full;
        self.decode(out)?;
        while state == QueueState::Full && !out.is_full() {
            self.taken.clear();
            let (fetcher, room) = (&self.fetch_state.fetcher, (&mut self.taken, bytes));
            state = self.queue.take(fetcher, &self.range, out.waker(), room)?;
            self.decode(out)?;
        }
        let answer = self.answer(if self.taken.is_empty() { state } else { QueueState::Full })?;
        self.is_pending = matches!(answer, Read::Pending(_));
        Ok(answer)
    }

    fn summary(&self) -> Result<Option<Offset>> {
        Offset::new(&(&self.range.partition, self.taken.last)).map(Some)
    }

    /// The engine calls this once for an endless split at the end of each epoch. It is the only
    /// sign that a reader gets of that end, so it also resets what the next epoch must be told.
    fn position(&self) -> Result<Offset> {
        if !self.is_pending {
            // The epoch ends with this split counted as behind, so the next epoch must be told
            // again that it has caught up.
            self.reported_caught_up.set(None);
        }
        Offset::new(&(&self.range.partition, self.queue.next_offset(), self.taken.last))
    }
}
