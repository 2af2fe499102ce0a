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
use super::offsets::{AcceptedGaps, Partition, check_end};
use super::subscription::Subscription;
use crate::connectors::kafka::client::{self, ClientEvents, Consumer};
use crate::connectors::kafka::retry::RetryPolicy;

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
];

/// The settings that reading exactly once rests on.
const FIXED: &[(&str, &str)] = &[
    ("isolation.level", "read_committed"),
    // A deleted offset is reported, and not skipped in silence.
    ("auto.offset.reset", "error"),
    ("enable.auto.commit", "false"),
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
            consumer: Arc::new(client::create(&subscription.settings, &defaults, FIXED)?),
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
        self.retry_policy.retry(|timeout| client::partitions_of(client, topic, timeout, failed))?;
        Ok(())
    }

    /// Gives a partition a queue of its own.
    pub fn make_queue(&self, partition: &Partition) -> Result<NativeQueue> {
        let queue = self.consumer.split_partition_queue(&partition.topic, partition.number);
        queue.ok_or_else(|| io_error(format!("cannot make a queue for {partition}")))
    }

    /// Starts to fetch these partitions from these offsets.
    pub fn assign<'a>(&self, starts: impl IntoIterator<Item = (&'a Partition, i64)>) -> Result<()> {
        self.consumer.incremental_assign(&list_of(starts)?).map_err(io_error)
    }

    /// The offset after the last record or control record that was taken from a partition's queue.
    pub fn position(&self, partition: &Partition) -> Option<i64> {
        let positions = self.consumer.position().ok()?;
        positions.find_partition(&partition.topic, partition.number)?.offset().to_raw()
    }

    /// Where to go on after a fetch has failed at `next`. Only errors that are known to lose nothing
    /// are passed over: after some, such as a batch that does not decompress, librdkafka skips records.
    pub fn recover(&self, partition: &Partition, next: i64, error: &KafkaError) -> Result<i64> {
        match error.rdkafka_error_code() {
            Some(Code::AutoOffsetReset) => self.skip_gap(partition, next),
            Some(
                Code::BrokerTransportFailure
                | Code::NetworkException
                | Code::OperationTimedOut
                | Code::RequestTimedOut
                | Code::UnknownPartition
                | Code::UnknownTopic
                | Code::UnknownTopicOrPartition,
            ) => Ok(next),
            _ => Err(io_error(self.explain(format_args!("{partition}, offset {next}: {error}")))),
        }
    }

    /// The broker has said that the offset `wanted` is out of range. If the user has accepted that
    /// gap, this fetches on from after it, and gives that offset.
    fn skip_gap(&self, partition: &Partition, wanted: i64) -> Result<i64> {
        let reason = self.explain(format_args!("{partition}: cannot read offset {wanted}"));
        let offset_at = |edge| {
            let ask = |timeout| self.metadata.offsets_at([partition], edge, timeout);
            self.retry_policy.retry(ask).map(|offsets| offsets[partition])
        };
        check_end(partition, wanted, offset_at(Offset::End)?)?;
        let next = self.gaps.resume_at(partition, wanted, offset_at(Offset::Beginning)?)?;
        if next == wanted {
            // The offset exists again, so the log has been truncated and has grown since.
            return Err(Error::new(ErrorKind::Data, reason));
        }
        self.consumer.incremental_unassign(&list_of([(partition, next)])?).map_err(io_error)?;
        self.assign([(partition, next)])?;
        Ok(next)
    }
}

fn io_error(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Io, error)
}

fn list_of<'a>(
    offsets: impl IntoIterator<Item = (&'a Partition, i64)>,
) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (Partition { topic, number }, offset) in offsets {
        list.add_partition(topic, *number).set_offset(Offset::Offset(offset)).map_err(io_error)?;
    }
    Ok(list)
}
