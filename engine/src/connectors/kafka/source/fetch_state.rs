//! The partitions that one process reads in one run, each with its queue of fetched records.
//!
//! The planner and the readers share it. It lasts for the whole run, so fetching goes on between
//! batches, and a batch usually finds its records waiting.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::error::Result;

use super::fetcher::Fetcher;
use super::metadata::PartitionBounds;
use super::offsets::{Partition, QueueStart};
use super::partition_queue::PartitionQueue;
use super::subscription::Subscription;
use crate::connectors::kafka::retry::{Attempt, RetryPolicy};

/// The size that a record is assumed to have until some have been read.
const GUESSED_BYTES: u64 = 4 << 10;
/// What a row costs beside its key and value.
const ROW_OVERHEAD: u64 = 64;
/// The mean size of a record is taken over about this many of the latest bytes.
const SAMPLE_BYTES: u64 = 64 << 20;

pub(super) struct FetchState {
    /// A random number, which the planner puts in its splits.
    pub id: u64,
    queues: Mutex<BTreeMap<Partition, Arc<PartitionQueue>>>,
    pub fetcher: Fetcher,
    recently_read: Mutex<Totals>,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    records: u64,
    /// Of their keys and values.
    bytes: u64,
}

impl FetchState {
    /// It has no partitions yet.
    pub fn new(subscription: &Subscription, retry_policy: RetryPolicy) -> Result<Self> {
        Ok(Self {
            id: uuid::Uuid::new_v4().as_u64_pair().1,
            queues: Mutex::default(),
            fetcher: Fetcher::new(subscription, retry_policy)?,
            recently_read: Mutex::default(),
        })
    }

    /// Asks the brokers where the partitions start and end, and tells the queues their ends.
    pub fn refresh_bounds(&self, timeout: Duration) -> Attempt<PartitionBounds> {
        self.fetcher.poll_events();
        let bounds = self.fetcher.metadata.bounds(timeout);
        for (partition, end) in bounds.iter().flat_map(|bounds| &bounds.ends) {
            if let Some(queue) = self.queues.lock().get(partition) {
                queue.set_end(*end);
            }
        }
        // This comes after the new ends, or a reader could think itself caught up with an old one.
        self.fetcher.set_ends_are_stale(bounds.is_err());
        bounds
    }

    /// Starts to fetch those of these partitions that have no queue yet.
    pub fn add_new_partitions<'a>(
        &self,
        starts: impl IntoIterator<Item = (&'a Partition, QueueStart)>,
    ) -> Result<()> {
        let (new, grown_topics) = {
            let queues = self.queues.lock();
            let new: Vec<_> = starts.into_iter().filter(|(p, _)| !queues.contains_key(p)).collect();
            let is_known = |topic: &str| queues.keys().any(|partition| partition.topic == topic);
            let topics = new.iter().map(|&(partition, _)| partition.topic.as_str());
            let grown: BTreeSet<_> = topics.filter(|topic| is_known(topic)).collect();
            (new, grown)
        };
        if new.is_empty() {
            return Ok(());
        }
        for topic in grown_topics {
            self.fetcher.refresh_topic(topic)?;
        }
        // The queues are made first, or early records would go to the consumer's common queue.
        for &(partition, start) in &new {
            let queue = PartitionQueue::new(self.fetcher.make_queue(partition)?, start);
            self.queues.lock().insert(partition.clone(), Arc::new(queue));
        }
        self.fetcher.assign(&new)
    }

    pub fn queue(&self, partition: &Partition) -> Arc<PartitionQueue> {
        self.queues.lock().get(partition).expect("a planned partition has a queue").clone()
    }

    /// Notes that a reader has read some records, which also shows that the brokers answer.
    pub fn note_read(&self, records: u64, bytes: u64) {
        self.fetcher.clear_last_error();
        let mut totals = self.recently_read.lock();
        totals.records += records;
        totals.bytes += bytes;
        if totals.bytes > SAMPLE_BYTES {
            // Halving keeps the mean, and gives later records more weight.
            *totals = Totals { records: totals.records.div_ceil(2), bytes: totals.bytes / 2 };
        }
    }

    /// About how many bytes an offset stands for. The planner sizes batches and splits by it.
    pub fn bytes_per_record(&self) -> u64 {
        let Totals { records, bytes } = *self.recently_read.lock();
        bytes.checked_div(records).map_or(GUESSED_BYTES, |mean| mean + ROW_OVERHEAD)
    }
}
