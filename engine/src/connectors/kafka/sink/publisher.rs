//! Publishes each epoch exactly once: its records and a marker, in one transaction.
//!
//! Once a producer has claimed the transactional id, the marker that is read next stays true until
//! that producer is fenced in turn. After any failure, such as a commit without an answer, a new
//! producer claims the id and reads the marker again, which shows what has been published.
//!
//! - An epoch that would outlast `transaction.timeout.ms` is written in several transactions, each
//!   with a marker that counts its records so far.
//! - Brokers forget a marker `offsets.retention.minutes` after its last write. Every run writes one
//!   before it commits rows. So if there is none while an earlier run's rows wait, it has been lost,
//!   and only the user can find out whether they have been published.

use std::sync::Arc;
use std::time::{Duration, Instant};

use penstock_core::connector::{Epoch, SinkContext};
use penstock_core::error::{Error, ErrorKind, Result, refused};
use rdkafka::consumer::Consumer as _;

use super::marker::Marker;
use super::producer::{QUEUE_BYTES, Sizes, USUAL_BATCH_BYTES};
use super::targets::Targets;
use super::transaction::{DEFAULT_TIMEOUT_MS, TIMEOUT_SETTING, Transactions};
use crate::connectors::kafka::client::{self, Consumer};
use crate::connectors::kafka::message::Outgoing;
use crate::connectors::kafka::retry::{Attempt, Failure};

/// Records are sent in slices, between which the clock is read. This is the first slice's size.
const FIRST_SLICE_BYTES: usize = 1 << 20;
/// What a record counts for in a slice, beside its key, value and headers.
const RECORD_OVERHEAD: usize = 16;

/// What the user has found out about a batch whose marker has been lost.
#[derive(Clone, Copy)]
pub(super) struct Assumption {
    pub batch_id: u64,
    pub is_written: bool,
}

/// Publishes one run's epochs.
pub(super) struct EpochPublisher {
    targets: Arc<Targets>,
    /// The transactional id, which is also the name of the marker's group.
    id: String,
    cx: SinkContext,
    assumption: Option<Assumption>,
    /// It reads with `read_committed`, and so waits while a transaction is pending on the marker.
    marker_reader: Consumer,
    /// A producer that has claimed the id. It is dropped after each failure.
    claimed: Option<Transactions>,
    /// The marker, for as long as there is such a producer.
    marker: Option<Marker>,
    /// The topic's `max.message.bytes`, if this account may see it.
    limit: Option<usize>,
    /// It shrinks when the brokers refuse a batch.
    batch_bytes: usize,
    /// It follows the brokers' speed.
    slice_bytes: usize,
    timeout: Duration,
}

impl EpochPublisher {
    /// Connects, and gives the marker's epoch. It claims nothing, so a start that the engine then
    /// refuses does not fence a run that is going well.
    pub fn open(
        targets: &Arc<Targets>,
        cx: &SinkContext,
        assumption: Option<Assumption>,
    ) -> Result<(Self, Option<u64>)> {
        let settings = &targets.settings;
        let id = format!("{}-{}-{}", settings.id_prefix, cx.query_id, cx.name);
        let reader = |level| {
            client::consumer(settings, &[], &[("group.id", &id), ("isolation.level", level)])
        };
        let (marker_reader, limit) = (reader("read_committed")?, targets.check_own()?);
        // A new checkpoint has a new query id, and so no marker. A killed run's open transaction
        // would hold up `marker_reader` until it timed out. For a group's offsets, `read_uncommitted`
        // only means not to wait: it too gives the last committed marker. If that transaction commits
        // after all, the engine hands its epoch over again, and the claim finds it published.
        let place = (&*id, &*targets.topic);
        let marker = match cx.committed {
            Some(_) => Marker::read(&reader("read_uncommitted")?, place, &targets.retry_policy())?,
            None => None,
        };
        let timeout = settings.properties.get(TIMEOUT_SETTING).map_or(DEFAULT_TIMEOUT_MS, |it| it);
        let opened = Self {
            targets: targets.clone(),
            id,
            cx: cx.clone(),
            assumption,
            marker_reader,
            claimed: None,
            marker: None,
            limit,
            batch_bytes: limit.map_or(USUAL_BATCH_BYTES, |limit| limit.min(USUAL_BATCH_BYTES)),
            slice_bytes: FIRST_SLICE_BYTES,
            timeout: Duration::from_millis(timeout.parse().unwrap_or(u32::MAX).into()),
        };
        // The engine refuses a marker that is ahead of its checkpoint, and publishes what is after it.
        let is_ahead = |marker: &Marker| Some(marker.newest_epoch()) > cx.committed;
        Ok((opened, marker.map(|it| if is_ahead(&it) { it.newest_epoch() } else { it.epoch })))
    }

    /// Writes the marker again as it is, or a first one. That also aborts a transaction that a killed
    /// run has left open, and shows that the account has all the rights that publishing needs.
    pub fn renew_marker(&mut self) -> Result<()> {
        self.until_done(&[], |this| {
            let first = || Marker { epoch: 0, records: 0, run_id: this.cx.run_id.clone() };
            let marker = this.marker.clone().unwrap_or_else(first);
            this.transactions().begin()?;
            this.commit(marker).map(|()| true)
        })
    }

    /// Returns once the epoch is known to be published, by this call or an earlier one.
    pub fn publish(&mut self, epoch: Epoch, records: &[Outgoing]) -> Result<()> {
        self.until_done(records, |this| {
            let (count, run_id) = (records.len(), this.cx.run_id.clone());
            // An earlier run, or an earlier attempt whose answer was lost, may have published some.
            let done = match &this.marker {
                Some(marker) => marker.records_of(epoch.number, count),
                None if this.is_written_without_marker(epoch)? => count,
                None => 0,
            };
            if done == count && this.marker.is_some() {
                return Ok(true);
            }
            let done = done + this.write_some(&records[done..])?;
            let marker = match done == count {
                true => Marker { epoch: epoch.number, records: 0, run_id },
                false => Marker { epoch: epoch.number - 1, records: done, run_id },
            };
            this.commit(marker).map(|()| done == count)
        })
    }

    /// Repeats `transaction`, with a producer that has claimed the id, until it gives `true`.
    fn until_done(
        &mut self,
        records: &[Outgoing],
        transaction: impl Fn(&mut Self) -> Attempt<bool>,
    ) -> Result<()> {
        let mut timer = None;
        loop {
            let started = Instant::now();
            let failure = match self.claim().and_then(|()| transaction(self)) {
                Ok(true) => return Ok(()),
                Ok(false) => {
                    timer = None;
                    continue;
                }
                Err(failure) => self.adapt_to(failure, started.elapsed(), records),
            };
            self.claimed.take().iter().for_each(Transactions::abort);
            timer
                .get_or_insert_with(|| self.targets.retry_policy().timer())
                .pause_after(failure)?;
        }
    }

    /// Makes batches or slices smaller, if that may mend a transaction which has `lasted` this long.
    fn adapt_to(&mut self, failure: Failure, lasted: Duration, records: &[Outgoing]) -> Failure {
        let was_too_large =
            self.claimed.as_ref().is_some_and(|it| it.deliveries.had_too_large_batch());
        let knows_limit = || self.limit.is_some() && records.iter().all(|it| it.topic.is_none());
        match failure {
            Failure::Permanent(error)
                if was_too_large && self.batch_bytes > 1 && !knows_limit() =>
            {
                self.batch_bytes /= 8;
                Failure::Transient(error.to_string())
            }
            Failure::Transient(reason) if lasted >= self.timeout => {
                self.slice_bytes /= 8;
                Failure::Transient(format!(
                    "{reason}; the transaction outlasted the setting `{TIMEOUT_SETTING}`"
                ))
            }
            failure => failure,
        }
    }

    /// Begins a transaction, and writes as many of `records` as it has time for.
    fn write_some(&mut self, records: &[Outgoing]) -> Attempt<usize> {
        let (began, mut done) = (Instant::now(), 0);
        self.transactions().begin()?;
        while done < records.len() && (done == 0 || began.elapsed() < self.timeout / 3) {
            let mut room = self.slice_bytes;
            let fits = |record: &&Outgoing| {
                room = room.saturating_sub(record.size() + RECORD_OVERHEAD);
                room > 0
            };
            let count = records[done..].iter().take_while(fits).count().max(1);
            let slice_began = Instant::now();
            self.transactions().write(&records[done..done + count])?;
            done += count;
            if slice_began.elapsed() > self.timeout / 6 {
                self.slice_bytes /= 2;
            } else if slice_began.elapsed() < self.timeout / 24 && done < records.len() {
                self.slice_bytes = (self.slice_bytes * 2).clamp(RECORD_OVERHEAD, QUEUE_BYTES);
            }
        }
        Ok(done)
    }

    fn commit(&mut self, marker: Marker) -> Attempt<()> {
        let group = self.marker_reader.group_metadata().expect("the consumer has a group");
        self.transactions().commit(&marker, group)?;
        self.marker = Some(marker);
        Ok(())
    }

    fn transactions(&self) -> &Transactions {
        self.claimed.as_ref().expect("a transaction follows a claim")
    }

    /// Fences every other producer of this id and reads the marker, unless that has been done.
    fn claim(&mut self) -> Attempt<()> {
        if self.claimed.is_some() {
            return Ok(());
        }
        let record = self.limit.map_or(QUEUE_BYTES, |limit| limit.max(QUEUE_BYTES));
        let sizes = Sizes { record, batch: self.batch_bytes };
        let transactions = Transactions::new(&self.targets, &self.id, sizes)?;
        transactions.claim()?;
        let topic = &self.targets.topic;
        self.marker =
            Marker::read(&self.marker_reader, (&self.id, topic), &self.targets.retry_policy())?;
        // Every epoch after the one that this run recovered from should be its own.
        if let Some(marker @ Marker { run_id, .. }) = &self.marker
            && let epoch = marker.newest_epoch()
            && epoch > self.cx.committed.unwrap_or(0)
            && *run_id != self.cx.run_id
        {
            let message = format!(
                "another run of this query, {run_id}, has published epoch {epoch} to the topic `{topic}`"
            );
            return Err(Error::new(ErrorKind::Fenced, message).into());
        }
        self.claimed = Some(transactions);
        Ok(())
    }

    /// Whether `epoch` has been published, although there is no marker.
    fn is_written_without_marker(&self, Epoch { number, batch_id, .. }: Epoch) -> Result<bool> {
        let SinkContext { committed, published, was_settled, .. } = self.cx;
        let had_marker = was_settled || published.is_some();
        if Some(number) > committed || !had_marker {
            return Ok(false);
        }
        let assumed = self.assumption.filter(|assumption| assumption.batch_id == batch_id);
        assumed.map(|assumption| assumption.is_written).ok_or_else(|| {
            refused(format!(
                "the last run ended while it wrote batch {batch_id}, and the group `{}`, which would say \
                 whether it got through, has expired, has been deleted or has another `id_prefix`. Look \
                 for its rows at the end of the topic `{}`. Then add `assume_written({batch_id}, true)` \
                 to the sink if they are there, or `assume_written({batch_id}, false)` to have them \
                 written. The option `assume_written` takes `{batch_id}:true` or `{batch_id}:false`",
                self.id, self.targets.topic
            ))
        })
    }
}
