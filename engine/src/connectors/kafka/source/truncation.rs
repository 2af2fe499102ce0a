//! Finds out, when a run starts, whether the brokers have lost records that the query has read.
//!
//! After an unclean election, other records get the lost ones' offsets, and reading on from the
//! checkpoint would skip them. A leader can say where each earlier leader's epoch ends in its log.
//! librdkafka asks that when it seeks to an offset with an epoch, and goes back to that end if it is
//! earlier. So the first record or end of partition after such a seek shows where the logs part.

use std::sync::Arc;
use std::time::Duration;

use penstock_core::error::{Error, ErrorKind, Result};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::fetcher::NativeQueue;
use super::metadata::PartitionBounds;
use super::offsets::{Offsets, Partition};
use super::read_state::ReadState;
use crate::connectors::kafka::client::{self, Consumer, end_of_partition};
use crate::connectors::kafka::ffi;
use crate::connectors::kafka::retry::RetryPolicy;
use crate::connectors::kafka::settings::Settings;

const POLL_PAUSE: Duration = Duration::from_millis(2);

/// For each partition that has been truncated below its offset, the first offset that has not been read.
pub(super) fn cuts(
    settings: &Settings,
    retry_policy: &RetryPolicy,
    state: &ReadState,
    bounds: &PartitionBounds,
) -> Result<Offsets> {
    let has_record = |of, until: i64| bounds.starts.get(of).is_some_and(|first| *first <= until);
    let read = state.last_read.iter().filter(|(of, last)| has_record(*of, last.until));
    let (mut ends, mut seeks) = (TopicPartitionList::new(), TopicPartitionList::new());
    for (Partition { topic, number }, last) in read.clone() {
        ends.add_partition(topic, *number).set_offset(Offset::End).map_err(failed)?;
        ffi::add_offset(&mut seeks, (topic, *number), last.until, last.leader_epoch);
    }
    if ends.count() == 0 {
        return Ok(Offsets::new());
    }
    let probe = Probe::new(settings, read.map(|(partition, _)| partition))?;
    // A seek is checked only once the consumer has found the partition's leader and is fetching.
    probe.consumer.assign(&ends).map_err(failed)?;
    probe.first_offsets(retry_policy)?;
    let sought = probe.consumer.seek_partitions(seeks, Duration::from_secs(10)).map_err(failed)?;
    sought.elements().iter().try_for_each(|entry| entry.error()).map_err(failed)?;
    let mut found = probe.first_offsets(retry_policy)?;
    found.retain(|partition, first| *first < state.offsets[partition]);
    Ok(found)
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Io, format!("cannot check the checkpoint's offsets: {error}"))
}

struct Probe {
    queues: Vec<(Partition, NativeQueue)>,
    consumer: Arc<Consumer>,
}

impl Probe {
    fn new<'a>(
        settings: &Settings,
        partitions: impl Iterator<Item = &'a Partition>,
    ) -> Result<Self> {
        let group = format!("{}-source", settings.id_prefix);
        let fixed = [
            ("isolation.level", "read_committed"),
            ("auto.offset.reset", "earliest"),
            ("enable.partition.eof", "true"),
            // One batch of each partition is enough.
            ("queued.min.messages", "1"),
            ("max.partition.fetch.bytes", "16384"),
            ("fetch.wait.max.ms", "5"),
            ("fetch.queue.backoff.ms", "5"),
            ("fetch.error.backoff.ms", "20"),
        ];
        let consumer = Arc::new(client::consumer(settings, &[("group.id", &group)], &fixed)?);
        let queue = |partition: &Partition| {
            let queue = consumer.split_partition_queue(&partition.topic, partition.number);
            Ok((partition.clone(), queue.ok_or_else(|| failed(partition))?))
        };
        Ok(Self { queues: partitions.map(queue).collect::<Result<_>>()?, consumer })
    }

    /// The offset of each partition's next record, or of its end.
    fn first_offsets(&self, retry_policy: &RetryPolicy) -> Result<Offsets> {
        let (mut found, mut timer) = (Offsets::new(), retry_policy.timer());
        let mut waiting = Vec::from_iter(&self.queues);
        loop {
            waiting.retain(|(partition, queue)| {
                let offset = match queue.poll(Duration::ZERO) {
                    Some(Ok(record)) => Some(record.offset()),
                    Some(Err(KafkaError::PartitionEOF(_))) => end_of_partition(),
                    _ => None,
                };
                found.extend(offset.map(|offset| (partition.clone(), offset)));
                offset.is_none()
            });
            let Some((partition, _)) = waiting.first() else { return Ok(found) };
            client::poll_events(&self.consumer);
            let events = self.consumer.context();
            timer.check(|| events.explain(format_args!("{partition} cannot be fetched")))?;
            std::thread::sleep(POLL_PAUSE);
        }
    }
}
