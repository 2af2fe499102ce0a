//! One producer's transactions, each of which holds some records and a marker.
//!
//! A producer *claims* the transactional id before it writes. Kafka then ends any earlier producer's
//! transaction and fences that producer. After any failure the producer is replaced.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use penstock_core::error::Result;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{Producer as _, PurgeConfig};

use super::marker::Marker;
use super::producer::{Deliveries, Producer, Sizes};
use super::targets::Targets;
use crate::connectors::kafka::client::{code_of, lacks};
use crate::connectors::kafka::message::Outgoing;
use crate::connectors::kafka::retry::{Attempt, Failure, RetryPolicy};

/// How long a call of librdkafka blocks, before we check whether to give up. Calling again resumes
/// it.
const CALL_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the marker may take to be added, before the transaction is tried anew.
const MARKER_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) const TIMEOUT_SETTING: &str = "transaction.timeout.ms";
/// Brokers allow 15 minutes by default. An epoch that takes over a third of this is split.
pub(super) const DEFAULT_TIMEOUT_MS: &str = "600000";

pub(super) struct Transactions {
    /// The transactional id, which is also the name of the marker's group.
    id: String,
    topic: String,
    producer: Arc<Producer>,
    retry_policy: RetryPolicy,
    pub deliveries: Arc<Deliveries>,
}

impl Transactions {
    pub fn new(targets: &Targets, id: &str, sizes: Sizes) -> Result<Self> {
        let Targets { settings, topic, .. } = targets;
        // Bootstrapping again after an outage would leave librdkafka with a coordinator that it has
        // discarded, and waits for. A failed transaction is retried with a new producer in any case.
        let defaults =
            [("metadata.recovery.strategy", "none"), (TIMEOUT_SETTING, DEFAULT_TIMEOUT_MS)];
        let producer =
            Producer::new(settings, topic, sizes, &defaults, &[("transactional.id", id)])?;
        Ok(Self {
            id: id.to_owned(),
            topic: topic.clone(),
            producer: Arc::new(producer),
            retry_policy: targets.retry_policy(),
            deliveries: Arc::default(),
        })
    }

    /// Fences every other producer of this id.
    pub fn claim(&self) -> Attempt<()> {
        // Left alone, an idle producer takes half a second to look for its coordinator.
        let client = self.producer.client.client();
        let _ = client.fetch_metadata(Some(&self.topic), CALL_TIMEOUT);
        self.call_until_done(|| self.producer.client.init_transactions(CALL_TIMEOUT))
    }

    pub fn begin(&self) -> Attempt<()> {
        self.producer.poll_events();
        self.call_until_done(|| self.producer.client.begin_transaction())
    }

    /// Sends records, and waits until the brokers have them.
    pub fn write(&self, records: &[Outgoing]) -> Attempt<()> {
        for record in records {
            self.producer.send(record, &self.deliveries, &self.retry_policy)?;
        }
        self.producer.wait_for_deliveries(&self.deliveries, &self.retry_policy)
    }

    pub fn commit(&self, marker: &Marker, group: ConsumerGroupMetadata) -> Attempt<()> {
        self.send_marker(marker, group)?;
        // Events that are left in the queue would delay the commit, by a tenth of a second each time.
        self.producer.poll_events();
        self.call_until_done(|| self.producer.client.commit_transaction(CALL_TIMEOUT))
    }

    /// Adds the marker to the transaction. That call cannot be resumed after a short timeout, and
    /// librdkafka never returns from it if the group's coordinator has left. So it is made on a
    /// thread that can be abandoned. That is safe, because the next claim fences the thread's
    /// producer.
    fn send_marker(&self, marker: &Marker, group: ConsumerGroupMetadata) -> Attempt<()> {
        let marker = marker.as_offsets(&self.topic);
        let (producer, (answer, answers)) = (self.producer.clone(), mpsc::channel());
        let send = move || {
            let sent = producer.client.send_offsets_to_transaction(&marker, &group, MARKER_TIMEOUT);
            drop(producer);
            drop(answer.send(sent));
        };
        crate::io::spawn("kafka-marker".to_owned(), send)?;

        let (mut timer, reason) =
            (self.retry_policy.timer(), || "the marker is not confirmed".to_owned());
        for _ in 0..=MARKER_TIMEOUT.as_secs() / CALL_TIMEOUT.as_secs() {
            match answers.recv_timeout(CALL_TIMEOUT) {
                Ok(sent) => return sent.map_err(|error| self.failure(&error)),
                Err(_) => timer.check(reason)?,
            }
        }
        Err(Failure::Transient(reason()))
    }

    /// An open transaction holds up the topic's readers. If this fails, the next claim or the
    /// broker's timeout ends it.
    pub fn abort(&self) {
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
            match self.failure(&error) {
                failure @ Failure::Permanent(_) => return Err(failure),
                failure if resumable => timer.pause_after(failure)?,
                failure => return Err(failure),
            }
        }
    }

    /// The records have been confirmed by the time of any call that fails here, so a topic's right
    /// that is missing is the marker's.
    fn failure(&self, error: &KafkaError) -> Failure {
        let Self { id, topic, .. } = self;
        let (right, resource) = match code_of(error) {
            Some(Code::TransactionalIdAuthorizationFailed) => {
                ("WRITE", format!("transactional id `{id}`"))
            }
            Some(Code::GroupAuthorizationFailed) => ("READ", format!("group `{id}`")),
            Some(Code::TopicAuthorizationFailed) => {
                ("READ", format!("topic `{topic}`, which the sink's marker needs"))
            }
            _ => return self.producer.failure(error),
        };
        lacks(right, resource).into()
    }
}
