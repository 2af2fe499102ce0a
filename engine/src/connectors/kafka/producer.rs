//! Sends records, and waits until the brokers have them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::error::{Error, ErrorKind, Result};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};

use super::client::{self, Events};
use super::patience::{Attempt, Failure, Patience};
use super::{Kafka, Outgoing};

const POLL: Duration = Duration::from_millis(2);

/// What has become of the records that one writer has sent.
#[derive(Default)]
pub(super) struct Tally {
    unconfirmed: AtomicUsize,
    error: Mutex<Option<KafkaError>>,
}

impl ProducerContext for Events {
    type DeliveryOpaque = Arc<Tally>;

    fn delivery(&self, result: &DeliveryResult<'_>, tally: Arc<Tally>) {
        self.count();
        if let Err((error, _)) = result {
            tally.error.lock().get_or_insert_with(|| error.clone());
        }
        tally.unconfirmed.fetch_sub(1, Ordering::Release);
    }
}

pub(super) struct Producer {
    pub client: BaseProducer<Events>,
    topic: String,
}

impl Producer {
    pub fn new(
        kafka: &Kafka,
        topic: &str,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> Result<Self> {
        client::check_topic_name(topic)?;
        // librdkafka's own partitioner hashes with CRC32, and Java's with Murmur2.
        let common = [("partitioner", "murmur2_random"), ("queue.buffering.max.kbytes", "65536")];
        let fixed = [fixed, &[("enable.idempotence", "true")]].concat();
        let client = client::create(kafka, &[&common, defaults].concat(), &fixed)?;
        Ok(Self { client, topic: topic.to_owned() })
    }

    /// Refuses a topic that does not exist, and a cluster that cannot be reached.
    pub fn check_topic(&self, patience: &Patience) -> Result<()> {
        let (client, failed) = (self.client.client(), |error: &_| self.failure(error));
        let partitions = |timeout| client::partitions_of(client, &self.topic, timeout, failed);
        patience.at_start().retry(partitions).map(drop)
    }

    /// Takes in the answers that have arrived.
    pub fn serve(&self) {
        self.client.context().drain(|| self.client.poll(Duration::ZERO));
    }

    pub fn failure(&self, error: &KafkaError) -> Failure {
        self.serve();
        self.client.context().failure(error)
    }

    /// Queues a record, and waits if the queue is full.
    pub fn send(&self, record: &Outgoing, tally: &Arc<Tally>, patience: &Patience) -> Attempt<()> {
        let (mut record, mut wait) = (self.native(record, tally)?, None);
        tally.unconfirmed.fetch_add(1, Ordering::Relaxed);
        loop {
            match self.client.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(Code::QueueFull), unsent)) => record = unsent,
                Err((error, unsent)) => {
                    tally.unconfirmed.fetch_sub(1, Ordering::Relaxed);
                    // Its cause, if an earlier record has failed the transaction.
                    self.serve();
                    self.check(tally)?;
                    let bytes = unsent.payload.map_or(0, <[u8]>::len);
                    return Err(self.undelivered(&error, &format!("a record of {bytes} bytes")));
                }
            }
            self.client.poll(POLL);
            wait.get_or_insert_with(|| patience.wait()).check(|| self.silence())?;
        }
    }

    fn native<'a>(
        &'a self,
        record: &'a Outgoing,
        tally: &Arc<Tally>,
    ) -> Result<BaseRecord<'a, [u8], [u8], Arc<Tally>>> {
        let wrong = |what| Error::new(ErrorKind::Data, format!("topic `{}`: {what}", self.topic));
        // librdkafka would take these to mean "now" and "any".
        if let Some(time) = record.timestamp.filter(|time| time.as_millis() <= 0) {
            return Err(wrong(format!(
                "a record's time must be after the start of 1970, not {time}"
            )));
        }
        if let Some(partition @ ..0) = record.partition {
            return Err(wrong(format!("there is no partition {partition}")));
        }
        let add = |all: OwnedHeaders, header: &super::Header| {
            all.insert(Header { key: &header.key, value: header.value.as_deref() })
        };
        let headers = &record.headers;
        Ok(BaseRecord {
            topic: &self.topic,
            partition: record.partition,
            payload: record.value.as_deref(),
            key: record.key.as_deref(),
            timestamp: record.timestamp.map(|time| time.as_millis()),
            headers: (!headers.is_empty()).then(|| headers.iter().fold(OwnedHeaders::new(), add)),
            delivery_opaque: tally.clone(),
        })
    }

    /// Fails if a record of `tally` is known not to have been delivered.
    pub fn check(&self, tally: &Tally) -> Attempt<()> {
        let error = tally.error.lock().clone();
        error.map_or(Ok(()), |error| Err(self.undelivered(&error, "a record")))
    }

    /// Waits until every record of `tally` has been delivered.
    pub fn confirm(&self, tally: &Tally, patience: &Patience) -> Attempt<()> {
        let (mut wait, mut before) = (patience.wait(), usize::MAX);
        loop {
            let unconfirmed = tally.unconfirmed.load(Ordering::Acquire);
            self.check(tally)?;
            if unconfirmed == 0 {
                self.client.context().recovered();
                return Ok(());
            }
            if std::mem::replace(&mut before, unconfirmed) != unconfirmed {
                wait.reset();
            }
            wait.check(|| self.silence())?;
            // It times out while any writer has records on their way.
            let _ = self.client.flush(POLL);
        }
    }

    fn silence(&self) -> String {
        let what = format_args!("records for the topic `{}` are not confirmed", self.topic);
        self.client.context().explain(what)
    }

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
