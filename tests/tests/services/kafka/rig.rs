//! Topics on the test broker, written and read with rdkafka alone, and queries over them.

use std::time::{Duration, Instant};

use futures::executor::block_on;
use penstock::connectors::kafka::{Kafka, KafkaSource, Message, Utf8};
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::{Result, StreamingQuery};
pub use penstock_tests::fleet::eventually;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::metadata::MetadataTopic;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message as _, Offset, TopicPartitionList};

use super::brokers;

/// Long enough for a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The brokers' addresses, at which a client may do anything.
pub fn address() -> String {
    brokers::listener("plain")
}

/// The test brokers.
pub fn kafka() -> Kafka {
    Kafka::new(address()).retry_for(PATIENCE)
}

/// The settings of a plain client of the test broker.
pub fn config() -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", address()).set("allow.auto.create.topics", "false");
    config
}

/// A name that no other test has used, on a broker that outlives the tests too.
pub fn unique(name: &str) -> String {
    format!("{name}-{}", uuid::Uuid::new_v4().simple())
}

/// A time in milliseconds, recent enough for the broker's retention to keep its records.
pub fn recently() -> i64 {
    (Timestamp::now() - hours(1)).as_millis()
}

/// Waits until the broker has all that was sent.
pub fn flush(producer: &BaseProducer) {
    eventually("the records are delivered", || producer.flush(millis(2)).is_ok());
}

pub fn admin() -> AdminClient<DefaultClientContext> {
    config().create().unwrap()
}

/// A topic of a test's own.
pub struct Topic {
    pub name: String,
    producer: BaseProducer,
}

impl Topic {
    /// Creates a topic whose name starts with `prefix`.
    pub fn new(prefix: &str, partitions: i32) -> Self {
        Self::named(unique(prefix), partitions)
    }

    /// Creates the topic of this name.
    pub fn named(name: String, partitions: i32) -> Self {
        Self::create(NewTopic::new(&name, partitions, TopicReplication::Fixed(3)))
    }

    /// Creates a topic of one partition with these settings.
    pub fn with(prefix: &str, settings: &[(&str, &str)]) -> Self {
        let name = unique(prefix);
        let topic = NewTopic::new(&name, 1, TopicReplication::Fixed(3));
        Self::create(settings.iter().fold(topic, |topic, (name, value)| topic.set(name, value)))
    }

    /// Creates a topic, and waits until its partitions have leaders.
    pub fn create(topic: NewTopic<'_>) -> Self {
        // A topic that has just been deleted may still exist.
        eventually("the topic is made", || {
            block_on(admin().create_topics([&topic], &AdminOptions::new())).unwrap()[0].is_ok()
        });
        let made = Self { name: topic.name.to_owned(), producer: producer() };
        made.await_partitions(topic.num_partitions);
        made
    }

    fn await_partitions(&self, count: i32) {
        let client = self.producer.client();
        let has_leader =
            |partition| client.fetch_watermarks(&self.name, partition, secs(1)).is_ok();
        // A client keeps its list of partitions for minutes, even from a broker that was behind.
        let relist = || client.fetch_metadata(Some(&self.name), secs(1)).is_ok();
        eventually("the partitions have leaders", || relist() && (0..count).all(has_leader));
    }

    /// A partition's first offset, and the one after its last committed record.
    pub fn bounds(&self, partition: i32) -> (i64, i64) {
        self.producer.client().fetch_watermarks(&self.name, partition, PATIENCE).unwrap()
    }

    /// Raises the number of partitions.
    pub fn grow(&self, partitions: usize) {
        let (admin, wanted) = (admin(), NewPartitions::new(&self.name, partitions));
        block_on(admin.create_partitions([&wanted], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        self.await_brokers("the partitions", |topic| topic.partitions().len() == partitions);
        self.await_partitions(partitions as i32);
    }

    /// Deletes a partition's records before `offset`, as retention does.
    pub fn delete_before(&self, partition: i32, offset: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.name, partition, Offset::Offset(offset)).unwrap();
        let done = block_on(admin().delete_records(&list, &AdminOptions::new())).unwrap();
        done.elements()[0].error().unwrap();
    }

    /// Deletes the topic.
    pub fn delete(&self) {
        let deleted = block_on(admin().delete_topics(&[&self.name], &AdminOptions::new()));
        deleted.unwrap().remove(0).unwrap();
        self.await_brokers("the deletion", |topic| topic.error().is_some());
    }

    /// Waits until several new clients in a row hear of a change, since each may ask another broker.
    fn await_brokers(&self, change: &str, shows: impl Fn(&MetadataTopic) -> bool) {
        let is_known = || {
            let metadata = producer().client().fetch_metadata(Some(&self.name), PATIENCE).unwrap();
            shows(&metadata.topics()[0])
        };
        eventually(&format!("the brokers know of {change}"), || (0..5).all(|_| is_known()));
    }

    /// A record for a partition, to be filled in and [sent](Topic::send).
    pub fn record(&self, partition: i32) -> BaseRecord<'_, [u8], [u8]> {
        BaseRecord::to(&self.name).partition(partition)
    }

    /// Writes records, and waits until the broker has them.
    pub fn send<'a>(&self, records: impl IntoIterator<Item = BaseRecord<'a, [u8], [u8]>>) {
        for record in records {
            self.producer.send(record).map_err(|(error, _)| error).unwrap();
        }
        flush(&self.producer);
    }

    /// Writes each value to a partition as JSON.
    pub fn add<T: Serialize>(&self, partition: i32, values: impl IntoIterator<Item = T>) {
        let values: Vec<_> = values.into_iter().map(|v| serde_json::to_vec(&v).unwrap()).collect();
        self.send(values.iter().map(|value| self.record(partition).payload(&value[..])));
    }

    /// Writes numbers to partition 0 in a transaction, and leaves it open.
    pub fn begin(&self, values: impl IntoIterator<Item = i64>) -> BaseProducer {
        self.begin_as(&unique("writer"), values)
    }

    /// Like [`Topic::begin`], under this transactional id.
    pub fn begin_as(&self, id: &str, values: impl IntoIterator<Item = i64>) -> BaseProducer {
        let producer: BaseProducer = config().set("transactional.id", id).create().unwrap();
        producer.client().fetch_metadata(Some(&self.name), PATIENCE).unwrap();
        producer.init_transactions(PATIENCE).unwrap();
        producer.begin_transaction().unwrap();
        for value in values {
            producer.send(self.record(0).payload(value.to_string().as_bytes())).unwrap();
        }
        flush(&producer);
        producer
    }

    /// Runs `start`, and then `act` as soon as partition 0 has a new record, committed or not.
    pub fn on_write<T>(&self, start: impl FnOnce() -> T, act: impl FnOnce(T)) {
        let mut config = config();
        let watcher: BaseConsumer =
            config.set("isolation.level", "read_uncommitted").create().unwrap();
        let end = || watcher.fetch_watermarks(&self.name, 0, PATIENCE).unwrap().1;
        let (before, started, since) = (end(), start(), Instant::now());
        while end() == before {
            assert!(since.elapsed() < PATIENCE, "nothing is written");
            std::thread::sleep(micros(200));
        }
        act(started);
    }

    /// The committed records, by partition and offset.
    pub fn committed(&self) -> Vec<OwnedMessage> {
        self.read("read_committed")
    }

    /// All the records, those of aborted and open transactions too.
    pub fn written(&self) -> Vec<OwnedMessage> {
        self.read("read_uncommitted")
    }

    /// The committed records' values, read as JSON.
    pub fn values<T: serde::de::DeserializeOwned>(&self) -> Vec<T> {
        let parse = |record: &OwnedMessage| serde_json::from_slice(record.payload().unwrap());
        self.committed().iter().map(|record| parse(record).unwrap()).collect()
    }

    /// The committed records' values, as Kafka's own Java consumer reads them.
    pub fn values_by_java<T: serde::de::DeserializeOwned>(&self) -> Vec<T> {
        let all = ["--topic", &self.name, "--from-beginning", "--timeout-ms", "6000"];
        let options = [&all[..], &["--isolation-level", "read_committed"]].concat();
        let lines = brokers::tool("consumer.ConsoleConsumer", &options);
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn read(&self, isolation: &str) -> Vec<OwnedMessage> {
        let consumer: BaseConsumer = config()
            .set("group.id", "reader")
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "5")
            .set("isolation.level", isolation)
            .create()
            .unwrap();
        let metadata = consumer.fetch_metadata(Some(&self.name), PATIENCE).unwrap();
        let mut list = TopicPartitionList::new();
        for partition in metadata.topics()[0].partitions() {
            list.add_partition_offset(&self.name, partition.id(), Offset::Beginning).unwrap();
        }
        consumer.assign(&list).unwrap();
        let (mut records, mut ended) = (Vec::new(), std::collections::BTreeSet::new());
        while ended.len() < list.count() {
            match consumer.poll(PATIENCE).expect("the broker answers") {
                Err(KafkaError::PartitionEOF(partition)) => drop(ended.insert(partition)),
                // A broker may be down.
                record => records.extend(record.ok().map(|record| record.detach())),
            }
        }
        records.sort_by_key(|record| (record.partition(), record.offset()));
        records
    }

    /// A source of this topic.
    pub fn source(&self) -> KafkaSource {
        kafka().subscribe([&self.name])
    }

    /// A source of this topic whose values are text.
    pub fn text(&self) -> KafkaSource<Utf8, Utf8> {
        self.source().value(Utf8)
    }
}

fn producer() -> BaseProducer {
    let mut config = config();
    config.set("enable.idempotence", "false").set("max.in.flight", "1").set("linger.ms", "1");
    config.set("reconnect.backoff.max.ms", "200").set("message.max.bytes", "10000000");
    config.set("retry.backoff.ms", "10").set("topic.metadata.refresh.fast.interval.ms", "10");
    config.create().unwrap()
}

/// A session with two workers, however many cores there are.
pub fn session() -> Session {
    Session::builder().workers(2).build().unwrap()
}

/// The two ways in which the source is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    Batches,
    Continuous,
}

/// Both of them.
pub const READINGS: [Reading; 2] = [Reading::Batches, Reading::Continuous];

/// A query that copies numbers from Kafka to memory, and keeps its checkpoint between runs.
pub struct Copier {
    session: Session,
    store: MemoryStore,
    sink: MemorySink<i64>,
}

impl Copier {
    pub fn new() -> Self {
        Self { session: session(), store: MemoryStore::new(), sink: MemorySink::new() }
    }

    fn numbers(&self, source: KafkaSource) -> Dataset<i64> {
        let messages = self.session.read_stream().source(source).load::<Message<String, i64>>();
        messages.unwrap().map(|message| message.value.unwrap())
    }

    /// Starts a run that goes on until it is stopped.
    pub fn start(&self, source: KafkaSource, reading: Reading) -> Result<StreamingQuery> {
        let writer = self.numbers(source).write_stream().sink(self.sink.clone());
        let writer = writer.checkpoint_store(self.store.clone());
        match reading {
            Reading::Batches => writer.start(),
            Reading::Continuous => writer.trigger(Trigger::continuous(millis(20))).start(),
        }
    }

    /// Runs over the input that there is.
    pub fn run(&self, source: KafkaSource) -> Result<StreamingQuery> {
        let writer = self.numbers(source).write_stream().sink(self.sink.clone());
        let writer = writer.checkpoint_store(self.store.clone());
        let query = writer.trigger(Trigger::available_now()).start()?;
        assert!(query.await_termination_timeout(PATIENCE)?, "the query does not end");
        Ok(query)
    }

    /// What has been copied, sorted.
    pub fn rows(&self) -> Vec<i64> {
        let mut rows = self.sink.rows();
        rows.sort_unstable();
        rows
    }

    /// Waits until `query` has copied as many numbers as `expected` has, and compares them.
    #[track_caller]
    pub fn expect(&self, query: &StreamingQuery, expected: impl IntoIterator<Item = i64>) {
        let expected: Vec<_> = expected.into_iter().collect();
        eventually("the rows arrive", || self.rows().len() >= expected.len() || !query.is_active());
        assert_eq!(self.rows(), expected, "{:?}", query.exception());
    }
}

/// Asserts that an error is of this kind, and says all these things.
#[track_caller]
pub fn assert_error<T>(result: Result<T>, kind: penstock::ErrorKind, says: &[&str]) {
    let Err(error) = result else { panic!("there is no error that says {says:?}") };
    for words in says {
        assert!(error.to_string().contains(words), "{words:?} is not in: {error}");
    }
    assert_eq!(error.kind(), kind, "{error}");
}
