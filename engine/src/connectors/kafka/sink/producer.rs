//! Sends records, and waits until the brokers have them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::error::{Error, ErrorKind, Result};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};

use crate::connectors::kafka::client::{self, ClientEvents};
use crate::connectors::kafka::message::{self, Outgoing};
use crate::connectors::kafka::retry::{Attempt, Failure, RetryPolicy};
use crate::connectors::kafka::settings::Settings;

const POLL_TIMEOUT: Duration = Duration::from_millis(2);

/// The delivery reports of one writer or transaction. Each record carries a reference to it.
#[derive(Default)]
pub(in crate::connectors::kafka) struct Deliveries {
    /// How many records have been sent and have no report yet.
    unconfirmed: AtomicUsize,
    /// The first error in a report.
    error: Mutex<Option<KafkaError>>,
}

impl ProducerContext for ClientEvents {
    type DeliveryOpaque = Arc<Deliveries>;

    fn delivery(&self, result: &DeliveryResult<'_>, deliveries: Arc<Deliveries>) {
        self.count_event();
        if let Err((error, _)) = result {
            deliveries.error.lock().get_or_insert_with(|| error.clone());
        }
        deliveries.unconfirmed.fetch_sub(1, Ordering::Release);
    }
}

/// A producer for one topic.
pub(super) struct Producer {
    pub client: BaseProducer<ClientEvents>,
    topic: String,
}

impl Producer {
    pub fn new(
        settings: &Settings,
        topic: &str,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> Result<Self> {
        client::check_topic_name(topic)?;
        // librdkafka's own partitioner hashes with CRC32, and Java's with Murmur2.
        let common = [("partitioner", "murmur2_random"), ("queue.buffering.max.kbytes", "65536")];
        // With idempotence, librdkafka's own retries neither repeat nor reorder records.
        let fixed = [fixed, &[("enable.idempotence", "true")]].concat();
        let client = client::create(settings, &[&common, defaults].concat(), &fixed)?;
        Ok(Self { client, topic: topic.to_owned() })
    }

    /// Refuses a topic that does not exist, and brokers that cannot be reached.
    pub fn check_topic(&self, retry_policy: &RetryPolicy) -> Result<()> {
        let (client, failed) = (self.client.client(), |error: &_| self.failure(error));
        let partitions = |timeout| client::partitions_of(client, &self.topic, timeout, failed);
        retry_policy.at_start().retry(partitions).map(drop)
    }

    /// Handles the delivery reports and errors that have arrived.
    pub fn poll_events(&self) {
        self.client.context().drain(|| self.client.poll(Duration::ZERO));
    }

    /// Classifies the error of a request, after handling the events that may explain it.
    pub fn failure(&self, error: &KafkaError) -> Failure {
        self.poll_events();
        self.client.context().failure(error)
    }

    /// Queues a record, and waits if the queue is full.
    pub fn send(
        &self,
        record: &Outgoing,
        deliveries: &Arc<Deliveries>,
        retry_policy: &RetryPolicy,
    ) -> Attempt<()> {
        let (mut record, mut timer) = (self.to_native(record, deliveries), None);
        deliveries.unconfirmed.fetch_add(1, Ordering::Relaxed);
        loop {
            match self.client.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(Code::QueueFull), unsent)) => record = unsent,
                Err((error, unsent)) => {
                    deliveries.unconfirmed.fetch_sub(1, Ordering::Relaxed);
                    // If an earlier record has failed the transaction, its error is the real cause.
                    self.poll_events();
                    self.check_deliveries(deliveries)?;
                    let bytes = unsent.payload.map_or(0, <[u8]>::len);
                    return Err(self.undelivered(&error, &format!("a record of {bytes} bytes")));
                }
            }
            self.client.poll(POLL_TIMEOUT);
            timer.get_or_insert_with(|| retry_policy.timer()).check(|| self.why_waiting())?;
        }
    }

    /// The record in rdkafka's form.
    fn to_native<'a>(
        &'a self,
        record: &'a Outgoing,
        deliveries: &Arc<Deliveries>,
    ) -> BaseRecord<'a, [u8], [u8], Arc<Deliveries>> {
        let add = |all: OwnedHeaders, header: &message::Header| {
            all.insert(Header { key: &header.key, value: header.value.as_deref() })
        };
        let headers = &record.headers;
        BaseRecord {
            topic: &self.topic,
            partition: record.partition,
            payload: record.value.as_deref(),
            key: record.key.as_deref(),
            timestamp: record.timestamp.map(|time| time.as_millis()),
            headers: (!headers.is_empty()).then(|| headers.iter().fold(OwnedHeaders::new(), add)),
            delivery_opaque: deliveries.clone(),
        }
    }

    /// Fails if a record of `deliveries` is known not to have been delivered.
    pub fn check_deliveries(&self, deliveries: &Deliveries) -> Attempt<()> {
        let error = deliveries.error.lock().clone();
        error.map_or(Ok(()), |error| Err(self.undelivered(&error, "a record")))
    }

    /// Waits until every record of `deliveries` has been delivered. Each report restarts the timer.
    pub fn wait_for_deliveries(
        &self,
        deliveries: &Deliveries,
        retry_policy: &RetryPolicy,
    ) -> Attempt<()> {
        let (mut timer, mut before) = (retry_policy.timer(), usize::MAX);
        loop {
            let unconfirmed = deliveries.unconfirmed.load(Ordering::Acquire);
            self.check_deliveries(deliveries)?;
            if unconfirmed == 0 {
                self.client.context().clear_last_error();
                return Ok(());
            }
            if std::mem::replace(&mut before, unconfirmed) != unconfirmed {
                timer.reset();
            }
            timer.check(|| self.why_waiting())?;
            // This handles delivery reports. Its timeout means nothing, since it also waits for the
            // records of other writers.
            let _ = self.client.flush(POLL_TIMEOUT);
        }
    }

    fn why_waiting(&self) -> String {
        let what = format_args!("records for the topic `{}` are not confirmed", self.topic);
        self.client.context().explain(what)
    }

    /// Tells a record that Kafka will never take, which is an error of the data, from other
    /// failures.
    fn undelivered(&self, error: &KafkaError, record: &str) -> Failure {
        let (code, hint) = match error.rdkafka_error_code() {
            Some(code @ (Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)) => {
                (code, "; see the setting `message.max.bytes`, and the topic's `max.message.bytes`")
            }
            Some(
                code @ (Code::InvalidRecord | Code::InvalidTimestamp | Code::UnknownPartition),
            ) => (code, ""),
            _ => return self.failure(error),
        };
        let message = format!("the topic `{}` does not take {record}: {code}{hint}", self.topic);
        Error::new(ErrorKind::Data, message).into()
    }
}
