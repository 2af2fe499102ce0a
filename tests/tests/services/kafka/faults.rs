//! Outages of the broker, and the failures that only librdkafka's mock cluster can make.

use std::time::Instant;

use penstock::ErrorKind;
use penstock::connectors::kafka::{Kafka, Message};
use penstock::prelude::*;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext};
use rdkafka::types::{RDKafkaApiKey as Api, RDKafkaRespErr as Answer};

use super::rig::*;
use super::sink::Writing;
use crate::servers;

/// A coordinator confirms a commit before it tells the partitions, and after a restart that can take a while.
#[track_caller]
fn expect_after_restart(output: &Topic, expected: &[i64]) {
    eventually("the commit shows", || output.committed().len() >= expected.len());
    assert_eq!(output.values::<i64>(), expected);
}

#[test]
fn sources_and_sinks_ride_out_a_restart_of_the_broker() {
    let input = Topic::new("outage", 2);
    input.add(0, [0]);
    let readers = READINGS.map(|reading| {
        let copier = Copier::new();
        let query = copier.start(input.source(), reading).unwrap();
        copier.expect(&query, [0]);
        (copier, query)
    });
    let writers = [false, true].map(|immediate| {
        let (output, writing) = (Topic::new("outage", 1), Writing::of([0]));
        let sink = kafka().sink(&output.name);
        let query = writing.start(if immediate { sink.immediate() } else { sink }).unwrap();
        query.process_all_available().unwrap();
        (output, writing, query)
    });
    servers::outage("kafka", || {
        writers.iter().for_each(|(_, writing, _)| writing.input.add([1]));
        assert!(!writers[0].2.await_termination_timeout(secs(2)).unwrap());
    });
    input.add(1, [1]);
    readers.iter().for_each(|(copier, query)| copier.expect(query, [0, 1]));
    for (output, _, query) in &writers {
        query.process_all_available().unwrap();
        expect_after_restart(output, &[0, 1]);
    }
}

#[test]
fn an_outage_ends_a_query_at_its_limit_or_when_it_is_stopped() {
    let (input, output) = (Topic::new("limit", 1), Topic::new("limit", 1));
    let (copiers, writings) = ([(); 4].map(|()| Copier::new()), [(); 2].map(|()| Writing::of([])));
    let start = |kafka: Kafka, copiers: &[Copier], writing: &Writing| {
        let read = |at: usize| copiers[at].start(kafka.subscribe([&input.name]), READINGS[at]);
        [read(0), read(1), writing.start(kafka.sink(&output.name))].map(Result::unwrap)
    };
    let hasty = start(kafka().retry_for(secs(2)), &copiers[..2], &writings[0]);
    let patient = start(kafka().retry_for(hours(1)), &copiers[2..], &writings[1]);
    servers::outage("kafka", || {
        writings.iter().for_each(|writing| writing.input.add([1]));
        let gave_up = format!("gave up on Kafka at {}", address());
        for query in hasty {
            assert_error(query.await_termination_timeout(PATIENCE), ErrorKind::Io, &[&gave_up]);
        }
        let asked = Instant::now();
        for query in patient {
            assert!(query.is_active());
            query.stop().unwrap();
        }
        assert!(asked.elapsed() < secs(20), "{:?}", asked.elapsed());
        let started = Copier::new().run(kafka().retry_for(secs(1)).subscribe([&input.name]));
        assert_error(started, ErrorKind::Io, &[&gave_up, "Connection refused"]);
    });
    for writing in &writings {
        writing.run(kafka().sink(&output.name)).unwrap();
    }
    expect_after_restart(&output, &[1, 1]);
}

#[test]
fn the_status_names_the_source_whose_broker_is_paused() {
    let (topic, session) = (Topic::new("paused", 1), session());
    topic.add(0, [0]);
    let queries = READINGS.map(|reading| {
        let orders = session.read_stream().source(topic.source());
        let orders = orders.load::<Message<String, i64>>().unwrap().name("orders");
        let healthy = session.read_stream().source(MemoryStream::new()).load::<i64>().unwrap();
        let rows = healthy.union(orders.map(|message| message.offset));
        let writer = rows.write_stream().sink(MemorySink::new());
        let query = match reading {
            Reading::Batches => writer.start().unwrap(),
            Reading::Continuous => writer.trigger(Trigger::continuous(millis(20))).start().unwrap(),
        };
        query.process_all_available().unwrap();
        query
    });
    let cause = format!("Kafka at {} does not answer", address());
    let statuses = || queries.iter().map(|query| query.status().to_string());
    servers::paused("kafka", || {
        eventually("the statuses name the outage", || {
            statuses().all(|status| status.contains("orders") && status.contains(&cause))
        });
    });
    eventually("the outage is over", || statuses().all(|status| !status.contains(&cause)));
}

/// Three brokers with the topic `t`, of one partition.
struct Mock {
    producer: BaseProducer,
    cluster: MockCluster<'static, DefaultProducerContext>,
}

impl Mock {
    fn new() -> Self {
        let cluster = MockCluster::new(3).unwrap();
        cluster.create_topic("t", 1, 3).unwrap();
        cluster.partition_leader("t", 0, Some(1)).unwrap();
        let mut config = rdkafka::ClientConfig::new();
        let producer =
            config.set("bootstrap.servers", cluster.bootstrap_servers()).create().unwrap();
        Self { producer, cluster }
    }

    fn kafka(&self) -> Kafka {
        Kafka::new(self.cluster.bootstrap_servers()).retry_for(PATIENCE)
    }

    fn add(&self, number: i64) {
        self.producer.send(BaseRecord::<str, _>::to("t").payload(&number.to_string())).unwrap();
        flush(&self.producer);
    }
}

#[test]
fn the_source_follows_a_partition_to_its_new_leader() {
    for reading in READINGS {
        let (mock, copier) = (Mock::new(), Copier::new());
        mock.add(0);
        let query = copier.start(mock.kafka().subscribe(["t"]), reading).unwrap();
        copier.expect(&query, [0]);
        mock.cluster.partition_leader("t", 0, Some(2)).unwrap();
        mock.cluster.broker_down(1).unwrap();
        mock.add(1);
        copier.expect(&query, [0, 1]);
    }
}

#[test]
fn batches_need_no_new_connection() {
    let (mock, copier) = (Mock::new(), Copier::new());
    mock.add(0);
    let query = copier.start(mock.kafka().subscribe(["t"]), Reading::Batches).unwrap();
    copier.expect(&query, [0]);
    // Every new connection begins with this request.
    mock.cluster.request_errors(Api::ApiVersion, &[Answer::RD_KAFKA_RESP_ERR__TRANSPORT; 1000]);
    for number in 1..4 {
        mock.add(number);
        copier.expect(&query, 0..=number);
    }
    let newcomer = Copier::new().run(mock.kafka().retry_for(secs(1)).subscribe(["t"]));
    assert_error(newcomer, ErrorKind::Io, &["gave up"]);
}

#[test]
fn a_fetch_that_is_denied_or_corrupt_fails_the_query() {
    let answers = [
        (Answer::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED, "authorization failed"),
        (Answer::RD_KAFKA_RESP_ERR_INVALID_MSG, "Invalid message"),
    ];
    for (answer, says) in answers {
        let mock = Mock::new();
        mock.add(0);
        mock.cluster.request_errors(Api::Fetch, &[answer; 100]);
        let ran = Copier::new().run(mock.kafka().subscribe(["t"]));
        assert_error(ran, ErrorKind::Io, &["topic `t`, partition 0, offset 0", says]);
    }
}

#[test]
fn a_fetch_that_fails_for_an_unknown_reason_is_retried_up_to_the_limit() {
    for reading in READINGS {
        let (mock, copier) = (Mock::new(), Copier::new());
        mock.add(0);
        mock.cluster.request_errors(Api::Fetch, &[Answer::RD_KAFKA_RESP_ERR_UNKNOWN; 3]);
        let source = mock.kafka().retry_for(secs(2)).subscribe(["t"]);
        let query = copier.start(source, reading).unwrap();
        copier.expect(&query, [0]);
        mock.cluster.request_errors(Api::Fetch, &[Answer::RD_KAFKA_RESP_ERR_UNKNOWN; 1000]);
        eventually("the fetch on its way is answered", || {
            mock.add(1);
            !query.is_active()
        });
        assert_error(
            query.await_termination(),
            ErrorKind::Io,
            &["gave up", "Unknown broker error"],
        );
    }
}

#[test]
fn a_sink_that_is_denied_its_id_fails_at_once() {
    let mock = Mock::new();
    let denied = Answer::RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED;
    mock.cluster.request_errors(Api::InitProducerId, &[denied; 100]);
    let ran = Writing::of([1]).run(mock.kafka().sink("t"));
    assert_error(ran, ErrorKind::Query, &["lacks the right WRITE on the transactional id"]);
}

#[test]
fn a_transaction_timeout_that_is_too_long_or_too_short_is_named() {
    let mock = Mock::new();
    let too_long = Answer::RD_KAFKA_RESP_ERR_INVALID_TRANSACTION_TIMEOUT;
    mock.cluster.request_errors(Api::InitProducerId, &[too_long; 100]);
    let ran = Writing::of([1]).run(mock.kafka().sink("t"));
    assert_error(ran, ErrorKind::Query, &["set `transaction.timeout.ms`"]);

    let mock = Mock::new();
    let not_yet = Answer::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS;
    mock.cluster.request_errors(Api::Produce, &[not_yet; 1000]);
    let kafka = mock.kafka().set("transaction.timeout.ms", 1000).retry_for(secs(3));
    let ran = Writing::of([1]).run(kafka.sink("t"));
    assert_error(ran, ErrorKind::Io, &["outlasted the setting `transaction.timeout.ms`"]);
}
