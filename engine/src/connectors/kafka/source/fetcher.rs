//! The consumer that fetches a run's records, and what it does when a fetch fails.
//!
//! librdkafka's threads fetch ahead on their own, until each partition's queue is full.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use penstock_core::error::{Error, ErrorKind, Result};
use rdkafka::consumer::{Consumer as _, base_consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use super::metadata::MetadataClient;
use super::offsets::{AcceptedGaps, Loss, Partition, QueueStart, rewritten};
use super::subscription::Subscription;
use crate::connectors::kafka::client::{self, ClientEvents, Consumer};
use crate::connectors::kafka::retry::RetryPolicy;
use crate::connectors::kafka::{ffi, topics};

/// librdkafka's queue of one partition's records and errors.
pub(super) type NativeQueue = base_consumer::PartitionQueue<ClientEvents>;

/// The settings that a user may change.
const DEFAULTS: &[(&str, &str)] = &[
    // Each partition has a queue of this size.
    ("queued.max.messages.kbytes", "4096"),
    ("fetch.queue.backoff.ms", "10"),
    // Short, because a partition that is new, or whose queue was full, waits for the others' fetch.
    ("fetch.wait.max.ms", "100"),
    ("fetch.error.backoff.ms", "100"),
    // A broker that has just restarted can name a wrong leader, or none. If no fetch then fails,
    // nothing else makes the consumer ask again. The second setting would otherwise follow the first.
    ("topic.metadata.refresh.interval.ms", "10000"),
    ("metadata.max.age.ms", "900000"),
    // Brokers do not check what they read from their disks.
    ("check.crcs", "true"),
];

/// The settings that reading exactly once rests on.
const FIXED: &[(&str, &str)] = &[
    ("isolation.level", "read_committed"),
    // A deleted offset is reported, and not skipped in silence.
    ("auto.offset.reset", "error"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
];

pub(super) struct Fetcher {
    pub retry_policy: RetryPolicy,
    pub metadata: MetadataClient,
    pub gaps: AcceptedGaps,
    consumer: Arc<Consumer>,
    /// A broker has failed since the partitions' ends were last read. There may then be records
    /// that nobody here knows of, so no reader may count as caught up.
    ends_are_stale: AtomicBool,
}

impl Fetcher {
    pub fn new(subscription: &Subscription, retry_policy: RetryPolicy) -> Result<Self> {
        // librdkafka assigns partitions only to a consumer with a group. It never joins it.
        let group = format!("{}-source", subscription.settings.id_prefix);
        let defaults = [DEFAULTS, &[("group.id", &group)]].concat();
        Ok(Self {
            retry_policy,
            metadata: MetadataClient::new(subscription)?,
            gaps: subscription.gaps.clone(),
            consumer: Arc::new(client::consumer(&subscription.settings, &defaults, FIXED)?),
            ends_are_stale: AtomicBool::new(false),
        })
    }

    /// Handles the consumer's events, which is how a broker's failure is noticed.
    pub fn poll_events(&self) {
        if client::poll_events(&self.consumer) {
            self.set_ends_are_stale(true);
        }
    }

    pub fn ends_are_stale(&self) -> bool {
        self.ends_are_stale.load(Ordering::Acquire)
    }

    pub fn set_ends_are_stale(&self, stale: bool) {
        self.ends_are_stale.store(stale, Ordering::Release);
    }

    /// See [`ClientEvents::explain`].
    pub fn explain(&self, what: impl std::fmt::Display) -> String {
        self.consumer.context().explain(what)
    }

    /// See [`ClientEvents::clear_last_error`].
    pub fn clear_last_error(&self) {
        self.consumer.context().clear_last_error();
    }

    /// Has the consumer learn of a topic's new partitions now. Left alone, it would take minutes.
    pub fn refresh_topic(&self, topic: &str) -> Result<()> {
        let failed = |error: &_| client::failure(&self.consumer, error);
        let client = self.consumer.client();
        self.retry_policy.retry(|timeout| topics::listing_of(client, topic, timeout, failed))?;
        Ok(())
    }

    /// Gives a partition a queue of its own.
    pub fn make_queue(&self, partition: &Partition) -> Result<NativeQueue> {
        let queue = self.consumer.split_partition_queue(&partition.topic, partition.number);
        queue.ok_or_else(|| io_error(format!("cannot make a queue for {partition}")))
    }

    /// Starts to fetch these partitions. Where a record has been read, it fetches from just after that
    /// and with its leader epoch, so that librdkafka notices if a later leader lacks it.
    pub fn assign(&self, starts: &[(&Partition, QueueStart)]) -> Result<()> {
        let offsets = starts.iter().map(|(partition, start)| match start.last_read {
            Some(last) => (*partition, last.until, last.leader_epoch),
            None => (*partition, start.next, -1),
        });
        self.consumer.incremental_assign(&list_of(offsets)).map_err(io_error)
    }

    /// The offset after the last record or control record that was taken from a partition's queue.
    pub fn position(&self, partition: &Partition) -> Option<i64> {
        let positions = self.consumer.position().ok()?;
        positions.find_partition(&partition.topic, partition.number)?.offset().to_raw()
    }

    /// Where to go on after a fetch has failed at `next`. Only errors that are known to lose nothing
    /// are passed over: after some, such as a batch that does not decompress, librdkafka skips records.
    ///
    /// With `is_earliest`, the oldest record will do, so that nothing deleted is a loss.
    pub fn recover(
        &self,
        partition: &Partition,
        next: i64,
        is_earliest: bool,
        error: &KafkaError,
    ) -> Result<i64> {
        match error.rdkafka_error_code() {
            Some(Code::AutoOffsetReset) => self.skip_gap(partition, next, is_earliest),
            Some(
                Code::BrokerTransportFailure
                | Code::NetworkException
                | Code::OperationTimedOut
                | Code::RequestTimedOut
                | Code::Unknown
                | Code::UnknownPartition
                | Code::UnknownTopic
                | Code::UnknownTopicOrPartition,
            ) => Ok(next),
            _ => Err(io_error(self.explain(format_args!("{partition}, offset {next}: {error}")))),
        }
    }

    /// The offset `wanted` is out of range, or the leader lacks the record before it. If it has been
    /// deleted and that is no loss, this fetches on from after the gap, and gives that offset.
    fn skip_gap(&self, partition: &Partition, wanted: i64, is_earliest: bool) -> Result<i64> {
        let ask = |timeout| self.metadata.offsets_at([partition], Offset::Beginning, timeout);
        let first = self.retry_policy.retry(ask)?[partition];
        if first <= wanted {
            return Err(rewritten(partition, wanted));
        } else if !is_earliest {
            self.gaps.check([Loss::deleted(partition, wanted..first)])?;
        }
        let list = list_of([(partition, first, -1)]);
        self.consumer.incremental_unassign(&list).map_err(io_error)?;
        self.consumer.incremental_assign(&list).map_err(io_error)?;
        Ok(first)
    }
}

fn io_error(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Io, error)
}

/// A list of offsets, each with the leader epoch of the record before it, or -1.
pub(super) fn list_of<'a>(
    offsets: impl IntoIterator<Item = (&'a Partition, i64, i32)>,
) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (Partition { topic, number }, offset, leader_epoch) in offsets {
        ffi::add_offset(&mut list, (topic, *number), offset, leader_epoch);
    }
    list
}
