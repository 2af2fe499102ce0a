//! Publishes an epoch exactly once: its records and a marker, in one transaction.
//!
//! The *marker* says which epoch was published last. Apart from records, the only thing that a Kafka
//! transaction can write is a consumer group's offsets. So the marker is stored as a group's offset
//! for the topic's partition 0: the "offset" is the epoch's number, and its metadata is the run's id.
//! Nobody consumes with that group. The group and the transactional id are named after the query and
//! the sink, so no other query sees the marker, and every run of this one does.
//!
//! A producer *claims* the transactional id before it writes. Kafka then ends any earlier producer's
//! transaction and fences that producer, so the marker that is read next stays true until this
//! producer is fenced in turn. After any failure, such as a commit without an answer, a new producer
//! claims the id and reads the marker again, which shows whether the epoch has been published.
//!
//! There are two limits:
//!
//! - Brokers forget a group's offsets `offsets.retention.minutes` after their last write, 7 days by
//!   default. If a run crashes between a transaction and the deletion of its epoch from the outbox,
//!   and the query stays down for that long, then that epoch is written again.
//! - An epoch is one transaction, so it must be written within `transaction.timeout.ms`.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use penstock_core::connector::SinkContext;
use penstock_core::error::{Context, Error, ErrorKind, Result};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{Producer as _, PurgeConfig};
use rdkafka::{Offset, TopicPartitionList};

use super::producer::Producer;
use crate::connectors::kafka::client::{self, Consumer};
use crate::connectors::kafka::message::Outgoing;
use crate::connectors::kafka::retry::{Attempt, Failure, RetryPolicy};
use crate::connectors::kafka::settings::Settings;

/// How long a call of librdkafka blocks, before we check whether to give up. Calling again resumes
/// it.
const CALL_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the marker may take to be added, before the transaction is tried anew.
const MARKER_TIMEOUT: Duration = Duration::from_secs(15);

const TIMEOUT_SETTING: &str = "transaction.timeout.ms";
/// librdkafka's own minute is too short for a large epoch. Brokers allow 15 minutes by default.
const DEFAULT_TIMEOUT_MS: &str = "600000";

/// The newest epoch that has been published, and the run that published it.
struct Marker {
    epoch: u64,
    run_id: String,
}

/// Publishes one run's epochs to one topic.
pub(super) struct EpochPublisher {
    settings: Settings,
    topic: String,
    /// The transactional id, which is also the name of the marker's group.
    id: String,
    cx: SinkContext,
    retry_policy: RetryPolicy,
    /// It reads with `read_committed`, and so waits while a transaction is pending on the marker.
    marker_reader: Consumer,
    /// Replaced after each failure.
    producer: Arc<Producer>,
    /// Whether `producer` has claimed the id.
    claimed: bool,
}

impl EpochPublisher {
    /// Connects, and gives the marker's epoch. It claims nothing, so a start that the engine then
    /// refuses does not fence a run that is going well.
    pub fn open(settings: &Settings, topic: &str, cx: &SinkContext) -> Result<(Self, Option<u64>)> {
        let id = format!("{}-{}-{}", settings.id_prefix, cx.query_id, cx.name);
        let run = cx.clone();
        let retry_policy = RetryPolicy::new(settings, move || run.is_stopping());
        let producer = new_producer(settings, topic, &id)?;
        let marker_reader = new_marker_reader(settings, &id, "read_committed")?;
        producer.check_topic(&retry_policy)?;
        let (settings, topic, cx) = (settings.clone(), topic.to_owned(), cx.clone());
        let opened =
            Self { settings, topic, id, cx, retry_policy, marker_reader, producer, claimed: false };
        // A new checkpoint has a new query id, and so no marker.
        if opened.cx.committed.is_none() {
            return Ok((opened, None));
        }
        // A killed run's open transaction would hold up `marker_reader` until it timed out. For a
        // group's offsets, `read_uncommitted` only means not to wait: it too gives the last committed
        // marker. If that transaction commits after all, the engine hands its epoch over again, and
        // `claim` finds that it has been published.
        let non_waiting_reader =
            new_marker_reader(&opened.settings, &opened.id, "read_uncommitted")?;
        let marker = opened.read_marker(&non_waiting_reader)?;
        Ok((opened, marker.map(|marker| marker.epoch)))
    }

    /// Returns once the epoch is known to be published, by this call or an earlier one.
    pub fn publish(&mut self, epoch: u64, records: &[Outgoing]) -> Result<()> {
        let mut timer = None;
        loop {
            let started = Instant::now();
            let Err(failure) = self.attempt(epoch, records) else { return Ok(()) };
            let failure = self.with_timeout_hint(failure, started.elapsed());
            if std::mem::take(&mut self.claimed) {
                // An open transaction holds up the topic's readers. If this fails, the next claim
                // or the broker's timeout ends it.
                self.abort();
            }
            timer.get_or_insert_with(|| self.retry_policy.timer()).pause_after(failure)?;
            self.producer = new_producer(&self.settings, &self.topic, &self.id)?;
        }
    }

    /// Names the setting, if a transaction failed after it had lasted for its whole timeout.
    fn with_timeout_hint(&self, failure: Failure, lasted: Duration) -> Failure {
        let given = self.settings.properties.get(TIMEOUT_SETTING);
        let millis = given.map_or(DEFAULT_TIMEOUT_MS, String::as_str).parse().unwrap_or(u64::MAX);
        match failure {
            Failure::Transient(reason) if lasted >= Duration::from_millis(millis) => {
                Failure::Transient(format!(
                    "{reason}; the transaction outlasted the setting `{TIMEOUT_SETTING}`: raise that \
                     if the batch is large"
                ))
            }
            failure => failure,
        }
    }

    /// One transaction.
    fn attempt(&mut self, epoch: u64, records: &[Outgoing]) -> Attempt<()> {
        // An earlier run, or an earlier attempt whose answer was lost, may have published it.
        if !self.claimed && self.claim()?.is_some_and(|published| published >= epoch) {
            return Ok(());
        }
        let (client, deliveries) = (&self.producer.client, Arc::default());
        self.call_until_done(|| client.begin_transaction())?;
        for record in records {
            self.producer.send(record, &deliveries, &self.retry_policy)?;
        }
        self.producer.wait_for_deliveries(&deliveries, &self.retry_policy)?;
        self.send_marker(epoch)?;
        // Events that are left in the queue would delay the commit, by a tenth of a second each time.
        self.producer.poll_events();
        self.call_until_done(|| client.commit_transaction(CALL_TIMEOUT))
    }

    /// Adds the marker to the transaction. That call cannot be resumed after a short timeout, and
    /// librdkafka never returns from it if the group's coordinator has left. So it is made on a
    /// thread that can be abandoned. That is safe, because the next claim fences the thread's
    /// producer.
    fn send_marker(&self, epoch: u64) -> Attempt<()> {
        let mut marker = TopicPartitionList::new();
        let mut entry = marker.add_partition(&self.topic, 0);
        entry.set_metadata(&self.cx.run_id);
        entry.set_offset(Offset::Offset(epoch as i64)).expect("an epoch's number is an offset");
        let group = self.marker_reader.group_metadata().expect("the consumer has a group");
        let (producer, (answer, answers)) = (self.producer.clone(), mpsc::channel());
        let send = move || {
            let sent = producer.client.send_offsets_to_transaction(&marker, &group, MARKER_TIMEOUT);
            drop(producer);
            drop(answer.send(sent));
        };
        let thread = std::thread::Builder::new().name("kafka-marker".to_owned()).spawn(send);
        thread.context(|| "cannot start the thread `kafka-marker`")?;

        let (mut timer, reason) =
            (self.retry_policy.timer(), || "the marker is not confirmed".to_owned());
        for _ in 0..=MARKER_TIMEOUT.as_secs() / CALL_TIMEOUT.as_secs() {
            match answers.recv_timeout(CALL_TIMEOUT) {
                Ok(sent) => return sent.map_err(|error| self.producer.failure(&error)),
                Err(_) => timer.check(reason)?,
            }
        }
        Err(Failure::Transient(reason()))
    }

    /// Fences every other producer of this id, and gives the newest epoch that has been published.
    fn claim(&mut self) -> Attempt<Option<u64>> {
        self.call_until_done(|| self.producer.client.init_transactions(CALL_TIMEOUT))?;
        self.claimed = true;
        let recovered_epoch = self.cx.committed;
        match self.read_marker(&self.marker_reader)? {
            // Every epoch after the one that this run recovered from should be its own.
            Some(Marker { epoch, run_id })
                if recovered_epoch.is_none_or(|recovered| epoch > recovered)
                    && run_id != self.cx.run_id =>
            {
                let message = format!(
                    "another run of this query, {run_id}, has published epoch {epoch} to the topic `{}`",
                    self.topic
                );
                Err(Error::new(ErrorKind::Fenced, message).into())
            }
            marker => Ok(marker.map(|marker| marker.epoch)),
        }
    }

    fn abort(&self) {
        // The abort waits for the records' delivery reports, and does not poll for them itself.
        self.producer.client.purge(PurgeConfig::default().queue());
        let _ = self.producer.client.flush(CALL_TIMEOUT);
        let _ = self.producer.client.abort_transaction(CALL_TIMEOUT);
    }

    /// Repeats a call for as long as librdkafka says that it can be resumed.
    fn call_until_done(&self, call: impl Fn() -> KafkaResult<()>) -> Attempt<()> {
        let mut timer = self.retry_policy.timer();
        loop {
            let Err(error) = call() else { return Ok(()) };
            let resumable = match &error {
                KafkaError::Transaction(error) => error.is_retriable(),
                other => matches!(other, KafkaError::Flush(_)),
            };
            match self.producer.failure(&error) {
                failure @ Failure::Permanent(_) => return Err(failure),
                failure if resumable => timer.pause_after(failure)?,
                failure => return Err(failure),
            }
        }
    }

    fn read_marker(&self, consumer: &Consumer) -> Result<Option<Marker>> {
        self.retry_policy.retry(|timeout| {
            let failed = |error| client::failure(consumer, &error);
            let mut asked = TopicPartitionList::new();
            asked.add_partition(&self.topic, 0);
            let answer = consumer.committed_offsets(asked, timeout).map_err(failed)?;
            client::poll_events(consumer);
            let Some(entry) = answer.find_partition(&self.topic, 0) else { return Ok(None) };
            entry.error().map_err(failed)?;
            let epoch = entry.offset().to_raw().and_then(|offset| u64::try_from(offset).ok());
            Ok(epoch.map(|epoch| Marker { epoch, run_id: entry.metadata().to_owned() }))
        })
    }
}

fn new_producer(settings: &Settings, topic: &str, id: &str) -> Result<Arc<Producer>> {
    // Bootstrapping again after an outage would leave librdkafka with a coordinator that it has
    // discarded, and waits for. A failed transaction is retried with a new producer in any case.
    let defaults = [("metadata.recovery.strategy", "none"), (TIMEOUT_SETTING, DEFAULT_TIMEOUT_MS)];
    Producer::new(settings, topic, &defaults, &[("transactional.id", id)]).map(Arc::new)
}

fn new_marker_reader(settings: &Settings, id: &str, isolation: &str) -> Result<Consumer> {
    let fixed = [("group.id", id), ("isolation.level", isolation), ("enable.auto.commit", "false")];
    client::create(settings, &[], &fixed)
}
