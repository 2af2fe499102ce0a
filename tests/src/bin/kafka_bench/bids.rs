//! The benchmark's rows, and plain clients for them.

use penstock::prelude::*;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

pub(crate) const PARTITIONS: i32 = 4;
pub(crate) const WINDOW_MILLIS: i64 = 10_000;
pub(crate) const PATIENCE: std::time::Duration = std::time::Duration::from_secs(300);

#[derive(Clone, Serialize, Deserialize, Record)]
pub(crate) struct Bid {
    pub auction: i64,
    pub bidder: i64,
    pub price: i64,
    pub channel: Text,
    pub url: Text,
    pub date_time: i64,
}

#[derive(Clone, Serialize, Deserialize, Record)]
pub(crate) struct Count {
    pub auction: i64,
    pub window_start: i64,
    pub bids: i64,
}

pub(crate) struct Job {
    pub is_filter: bool,
    pub servers: String,
    pub input: String,
    pub output: String,
}

impl Job {
    pub(crate) fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.servers);
        config
    }

    /// A consumer of a topic's committed records, from its start.
    pub(crate) fn consumer(&self, topic: &str) -> KafkaResult<BaseConsumer> {
        let mut config = self.config();
        config.set("group.id", topic).set("enable.auto.commit", "false").set("check.crcs", "true");
        config.set("fetch.queue.backoff.ms", "10").set("fetch.wait.max.ms", "100");
        let (consumer, mut all): (BaseConsumer, _) = (config.create()?, TopicPartitionList::new());
        all.add_partition_range(topic, 0, PARTITIONS - 1);
        all.set_all_offsets(Offset::Beginning)?;
        consumer.assign(&all).map(|()| consumer)
    }

    pub(crate) fn transactional_producer(&self, id: &str) -> KafkaResult<BaseProducer> {
        let mut config = self.config();
        config.set("transactional.id", id).set("transaction.timeout.ms", "600000");
        let producer: BaseProducer = config.create()?;
        producer.init_transactions(PATIENCE).map(|()| producer)
    }
}

/// Waits while the producer's queue is full.
pub(crate) fn send(
    producer: &BaseProducer,
    mut record: BaseRecord<'_, [u8], [u8]>,
) -> KafkaResult<()> {
    loop {
        match producer.send(record) {
            Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), unsent)) => {
                record = unsent
            }
            sent => return sent.map_err(|(error, _)| error),
        }
        producer.poll(millis(1));
    }
}

/// rdkafka's own flush sleeps for a tenth of a second at a time.
pub(crate) fn flush(producer: &BaseProducer) {
    while producer.flush(millis(1)).is_err() {}
}
