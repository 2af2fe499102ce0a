//! One run's connection to its topics: a consumer that fetches ahead into a queue for each
//! partition. It lasts for the run, so a batch finds its records waiting.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::error::{Error, ErrorKind, Result};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::client::{self, Consumer};
use super::cursor::Cursor;
use super::offsets::{Gaps, Offsets, Partition, check_end};
use super::patience::{Attempt, Patience};
use super::subscription::Subscription;
use super::survey::{Survey, Surveyor};

/// What a record is taken to weigh until some have been read.
const GUESSED_BYTES: u64 = 4 << 10;
/// What a row costs beside its key and value.
const ROW_OVERHEAD: u64 = 64;

const DEFAULTS: &[(&str, &str)] = &[
    // Each partition has a queue of this size.
    ("queued.max.messages.kbytes", "4096"),
    ("fetch.queue.backoff.ms", "10"),
    // A partition that had no room, or is new, waits for the fetch of the others to end.
    ("fetch.wait.max.ms", "100"),
    ("fetch.error.backoff.ms", "100"),
];

const FIXED: &[(&str, &str)] = &[
    ("isolation.level", "read_committed"),
    ("auto.offset.reset", "error"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
];

pub(super) struct Feed {
    pub id: u64,
    pub patience: Patience,
    pub surveyor: Surveyor,
    pub gaps: Gaps,
    cursors: Mutex<BTreeMap<Partition, Arc<Cursor>>>,
    consumer: Arc<Consumer>,
    /// A broker has failed since the last survey, so there may be records that nobody has heard of.
    in_doubt: AtomicBool,
    /// The recent records and their bytes.
    weighed: Mutex<(u64, u64)>,
}

impl Feed {
    pub fn new(subscription: &Subscription, patience: Patience) -> Result<Self> {
        // librdkafka assigns partitions only to a consumer with a group. It never joins it.
        let group = format!("{}-source", subscription.kafka.id_prefix);
        let defaults = [DEFAULTS, &[("group.id", &group)]].concat();
        Ok(Self {
            id: uuid::Uuid::new_v4().as_u64_pair().1,
            patience,
            surveyor: Surveyor::new(subscription)?,
            gaps: subscription.gaps.clone(),
            cursors: Mutex::default(),
            consumer: Arc::new(client::create(&subscription.kafka, &defaults, FIXED)?),
            in_doubt: AtomicBool::new(false),
            weighed: Mutex::default(),
        })
    }

    /// Surveys the topics, and tells the cursors where their partitions end.
    pub fn look(&self, timeout: Duration) -> Attempt<Survey> {
        self.serve();
        let survey = self.surveyor.look(timeout);
        for (partition, end) in survey.iter().flat_map(|survey| &survey.ends) {
            self.cursors.lock().get(partition).inspect(|cursor| cursor.saw_end(*end));
        }
        self.in_doubt.store(survey.is_err(), Ordering::Release);
        survey
    }

    pub fn serve(&self) {
        if client::serve(&self.consumer) {
            self.in_doubt.store(true, Ordering::Release);
        }
    }

    pub fn is_in_doubt(&self) -> bool {
        self.in_doubt.load(Ordering::Acquire)
    }

    pub fn explain(&self, what: impl std::fmt::Display) -> String {
        self.consumer.context().explain(what)
    }

    /// Starts to fetch those of the partitions with these `ends` that are new, from their `offsets`.
    pub fn follow(&self, ends: &Offsets, offsets: &Offsets) -> Result<()> {
        let (new, grown) = {
            let cursors = self.cursors.lock();
            let new: Vec<_> = ends.keys().filter(|p| !cursors.contains_key(p)).collect();
            let is_followed =
                |topic: &str| cursors.keys().any(|partition| partition.topic == topic);
            let topics = new.iter().map(|partition| partition.topic.as_str());
            let grown: BTreeSet<_> = topics.filter(|topic| is_followed(topic)).collect();
            (new, grown)
        };
        // Left alone, the consumer would hear of a topic's new partitions minutes later.
        for topic in grown {
            let failed = |error: &_| client::failure(&self.consumer, error);
            let client = self.consumer.client();
            self.patience.retry(|timeout| client::partitions_of(client, topic, timeout, failed))?;
        }
        for &partition in &new {
            // The queue is split off first, or early records would go to the consumer's own.
            let queue = self.consumer.split_partition_queue(&partition.topic, partition.number);
            let queue =
                queue.ok_or_else(|| broken(format!("cannot make a queue for {partition}")))?;
            let cursor = Cursor::new(queue, offsets[partition], ends[partition]);
            self.cursors.lock().insert(partition.clone(), Arc::new(cursor));
        }
        if new.is_empty() {
            return Ok(());
        }
        let list = list_of(new.into_iter().map(|partition| (partition, offsets[partition])));
        list.and_then(|list| self.consumer.incremental_assign(&list)).map_err(broken)
    }

    pub fn cursor(&self, partition: &Partition) -> Arc<Cursor> {
        self.cursors.lock().get(partition).expect("a planned partition is followed").clone()
    }

    /// The offset after the last record or transaction marker that was taken from a partition's queue.
    pub fn position(&self, partition: &Partition) -> Option<i64> {
        let positions = self.consumer.position().ok()?;
        positions.find_partition(&partition.topic, partition.number)?.offset().to_raw()
    }

    /// The broker has refused to give the offset `wanted`. Fetches on from after the gap, if it is
    /// an accepted one, and gives that offset.
    pub fn skip_gap(&self, partition: &Partition, wanted: i64) -> Result<i64> {
        let reason = self.explain(format_args!("{partition}: cannot read offset {wanted}"));
        let edge = |edge| {
            let edges =
                self.patience.retry(|timeout| self.surveyor.edges([partition], edge, timeout));
            edges.map(|edges| edges[partition])
        };
        check_end(partition, wanted, edge(Offset::End)?)?;
        let next = self.gaps.resume(partition, wanted, edge(Offset::Beginning)?)?;
        if next == wanted {
            // The offset exists again, so the log has been cut back and has grown since.
            return Err(Error::new(ErrorKind::Data, reason));
        }
        let list = list_of([(partition, next)]).map_err(broken)?;
        self.consumer.incremental_unassign(&list).map_err(broken)?;
        self.consumer.incremental_assign(&list).map_err(broken)?;
        Ok(next)
    }

    /// Notes the size of records that have been read, which shows that the brokers answer.
    pub fn weigh(&self, records: u64, bytes: u64) {
        self.consumer.context().recovered();
        let mut weighed = self.weighed.lock();
        *weighed = (weighed.0 + records, weighed.1 + bytes);
        if weighed.1 > 64 << 20 {
            *weighed = (weighed.0.div_ceil(2), weighed.1 / 2);
        }
    }

    /// About how many bytes an offset stands for.
    pub fn record_bytes(&self) -> u64 {
        let (records, bytes) = *self.weighed.lock();
        bytes.checked_div(records).map_or(GUESSED_BYTES, |mean| mean + ROW_OVERHEAD)
    }
}

fn broken(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Io, error)
}

fn list_of<'a>(
    offsets: impl IntoIterator<Item = (&'a Partition, i64)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (Partition { topic, number }, offset) in offsets {
        list.add_partition(topic, *number).set_offset(Offset::Offset(offset))?;
    }
    Ok(list)
}
