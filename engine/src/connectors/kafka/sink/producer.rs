//! Sends records, and waits until the brokers have them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::error::{Error, ErrorKind, Result};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, Message as _, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};

use crate::connectors::kafka::client::{self, ClientEvents, lacks};
use crate::connectors::kafka::message::{self, Outgoing};
use crate::connectors::kafka::retry::{Attempt, Failure, RetryPolicy};
use crate::connectors::kafka::settings::Settings;
use crate::connectors::kafka::topics;

const POLL_TIMEOUT: Duration = Duration::from_millis(2);

/// librdkafka's own size of a batch, which Kafka's default limit allows.
pub(super) const USUAL_BATCH_BYTES: usize = 1_000_000;
/// How much a producer queues. It is also the largest record, where the brokers are left to judge.
pub(super) const QUEUE_BYTES: usize = 64 << 20;

/// The largest record and batch that a producer sends, unless the user has set them.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub record: usize,
    pub batch: usize,
}

/// The delivery reports of one writer or transaction. Each record carries a reference to it.
#[derive(Default)]
pub(in crate::connectors::kafka) struct Deliveries {
    /// How many records have been sent and have no report yet.
    unconfirmed: AtomicUsize,
    /// The first error in a report, apart from those that only follow from another.
    refusal: Mutex<Option<Refusal>>,
}

#[derive(Clone)]
struct Refusal {
    error: KafkaError,
    topic: String,
    /// The size of the record's value.
    bytes: usize,
}

impl Refusal {
    fn code(&self) -> Option<Code> {
        self.error.rdkafka_error_code()
    }

    fn is_for_size(&self) -> bool {
        matches!(self.code(), Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge))
    }
}

impl Deliveries {
    /// Whether the brokers have refused a batch as too large.
    pub fn had_too_large_batch(&self) -> bool {
        self.refusal.lock().as_ref().is_some_and(Refusal::is_for_size)
    }
}

impl ProducerContext for ClientEvents {
    type DeliveryOpaque = Arc<Deliveries>;

    fn delivery(&self, result: &DeliveryResult<'_>, deliveries: Arc<Deliveries>) {
        self.count_event();
        if let Err((error, record)) = result {
            let mut first = deliveries.refusal.lock();
            let is_purged =
                |it: &Refusal| matches!(it.code(), Some(Code::PurgeQueue | Code::PurgeInflight));
            if first.as_ref().is_none_or(is_purged) {
                let (error, topic) = (error.clone(), record.topic().to_owned());
                *first = Some(Refusal { error, topic, bytes: record.payload_len() });
            }
        }
        deliveries.unconfirmed.fetch_sub(1, Ordering::Release);
    }
}

/// A producer for a sink's topic, and for any others that its records name.
pub(super) struct Producer {
    pub client: BaseProducer<ClientEvents>,
    topic: String,
}

impl Producer {
    pub fn new(
        settings: &Settings,
        topic: &str,
        sizes: Sizes,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> Result<Self> {
        topics::check_topic_name(topic)?;
        let common = [
            // librdkafka's own partitioner hashes with CRC32, and Java's with Murmur2.
            ("partitioner", "murmur2_random"),
            ("queue.buffering.max.kbytes", &(QUEUE_BYTES.max(sizes.record) / 1024 + 1).to_string()),
            ("message.max.bytes", &sizes.record.clamp(1000, 1_000_000_000).to_string()),
            ("batch.size", &sizes.batch.max(1).to_string()),
        ];
        // With idempotence, librdkafka's own retries neither repeat nor reorder records.
        let fixed = [fixed, &[("enable.idempotence", "true")]].concat();
        let client = client::create(settings, &[&common, defaults].concat(), &fixed)?;
        let producer = Self { client, topic: topic.to_owned() };
        producer.poll_events();
        Ok(producer)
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
                    let topic = unsent.topic.to_owned();
                    return Err(self.undelivered(&Refusal { error, topic, bytes }));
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
            topic: record.topic.as_deref().unwrap_or(&self.topic),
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
        let refusal = deliveries.refusal.lock().clone();
        refusal.map_or(Ok(()), |refusal| Err(self.undelivered(&refusal)))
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
    fn undelivered(&self, refusal: &Refusal) -> Failure {
        let Refusal { error, topic, bytes } = refusal;
        let (code, hint) = match refusal.code() {
            Some(code) if refusal.is_for_size() => {
                (code, "; see the topic's `max.message.bytes`, and the setting `message.max.bytes`")
            }
            Some(
                code @ (Code::InvalidRecord | Code::InvalidTimestamp | Code::UnknownPartition),
            ) => (code, ""),
            Some(Code::TopicAuthorizationFailed) => {
                return lacks("WRITE", format_args!("topic `{topic}`")).into();
            }
            _ => return self.failure(error),
        };
        let message =
            format!("the topic `{topic}` does not take a record of {bytes} bytes: {code}{hint}");
        Error::new(ErrorKind::Data, message).into()
    }
}
