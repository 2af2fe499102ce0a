//! Reads one split from its partition's queue, and tells the engine what to expect of it next.
//!
//! | The queue's state | The answer | So the engine |
//! | --- | --- | --- |
//! | `OutputFull` | `More` | Asks again at once |
//! | `Done` | `Done` | Drops the reader |
//! | `EarlierSplitUnfinished` | `Pending` | Waits to be woken |
//! | `Fetching` | `Behind` | Waits, and holds the watermark back |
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
use crate::connectors::kafka::retry::RetryTimer;
use crate::format::RowError;

/// How soon a waiting reader looks again. New records wake it, but a broker's failure or a new end
/// of the partition does not.
const RECHECK: Option<Duration> = Some(Duration::from_millis(100));

pub(super) struct KafkaReader<R> {
    queue: Arc<PartitionQueue>,
    fetch_state: Arc<FetchState>,
    range: OffsetRange,
    to_row: R,
    /// Times the wait of a split that has an end, while its records do not arrive.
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
            fetch_timer: None,
            reported_caught_up: Cell::new(None),
            is_pending: false,
        }
    }

    /// The answer to the engine. `Behind` holds the watermark back, and `Pending` does not.
    fn answer(&mut self, state: &QueueState) -> Result<Read> {
        let Self { fetch_state, range, queue, fetch_timer, reported_caught_up, .. } = self;
        let caught_up_at = matches!(state, QueueState::CaughtUp).then(|| queue.next_offset());
        let has_changed = reported_caught_up.replace(caught_up_at) != caught_up_at;
        Ok(match state {
            QueueState::OutputFull => Read::More,
            QueueState::Done => Read::Done,
            // The engine takes no notice of a split that only answers `Pending`, so one `More`
            // comes first. Catching up lets the watermark move. And an offset that has passed only
            // control records must be committed too, or their deletion would look like a loss.
            QueueState::CaughtUp if has_changed => Read::More,
            QueueState::EarlierSplitUnfinished | QueueState::CaughtUp => Read::Pending(RECHECK),
            // For an endless split, it is the metadata poller that gives up after `retry_for`.
            QueueState::Fetching if range.until.is_none() => Read::Behind(RECHECK),
            QueueState::Fetching => {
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

impl<T, R: ToRow<T>> Reader<T> for KafkaReader<R> {
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read> {
        let (waker, mut records, mut bytes) = (out.waker().clone(), 0, 0);
        let state =
            self.queue.read(&self.fetch_state.fetcher, &self.range, &waker, &mut |record| {
                let position = (record.offset - self.range.from) as u64;
                let value = record.value.unwrap_or_default();
                let size = record.key.map_or(0, <[u8]>::len) + value.len();
                (records, bytes) = (records + 1, bytes + size as u64);
                match self.to_row.to_row(&record) {
                    Ok(row) => {
                        out.push(position, size, row);
                        out.keep_original(position, value);
                    }
                    Err(RowError::Bad(reason)) => out.reject(position, value, reason),
                    // The queue has moved past this record, but the run fails before that is committed.
                    Err(RowError::Fatal(error)) => return Err(error),
                }
                Ok(!out.is_full())
            })?;
        if records > 0 {
            self.fetch_state.note_read(records, bytes);
            self.fetch_timer = None;
        }
        let answer = self.answer(&state)?;
        self.is_pending = matches!(answer, Read::Pending(_));
        Ok(answer)
    }

    /// The engine calls this once for an endless split at the end of each epoch. It is the only
    /// sign that a reader gets of that end, so it also resets what the next epoch must be told.
    fn position(&self) -> Result<Offset> {
        if !self.is_pending {
            // The epoch ends with this split counted as behind, so the next epoch must be told
            // again that it has caught up.
            self.reported_caught_up.set(None);
        }
        Offset::new(&(&self.range.partition, self.queue.next_offset()))
    }
}
