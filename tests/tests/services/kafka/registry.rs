//! Records in Confluent's framing go both ways with its Python serializers, and an outage loses none.

use penstock::connector::BadRow;
use penstock::connectors::kafka::{KafkaSink, KafkaSource, Message};
use penstock::format::{Avro, Decode, Json, Protobuf};
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::{ErrorKind, Result};

use super::rig::*;
use super::sink::Writing;
use crate::avro::mock::MockRegistry;
use crate::avro::peer;
use crate::avro::registry::sales;

const PROTO: &str = r#"syntax = "proto3"; package shop;
    message Other {}
    message Refund { int64 cents = 1; repeated string reasons = 2; }"#;

#[derive(Clone, PartialEq, Serialize, Deserialize, prost::Message)]
struct Refund {
    #[prost(int64, tag = "1")]
    cents: i64,
    #[prost(string, repeated, tag = "2")]
    reasons: Vec<String>,
}

fn write<T: penstock::Data>(rows: impl IntoIterator<Item = T>, sink: KafkaSink<T>) -> Result<()> {
    let (input, session) = (MemoryStream::new(), session());
    input.add(rows);
    let writer = session.read_stream().source(input).load::<T>()?.write_stream().sink(sink);
    writer.checkpoint_store(MemoryStore::new()).start()?.drain()
}

fn read<K: Decode<String>, V: Decode<T>, T: penstock::Data>(
    source: KafkaSource<K, V>,
) -> Vec<(String, T)> {
    let messages = session().read().source(source).load::<Message<String, T>>().unwrap();
    messages.map(|message| (message.key.unwrap(), message.value.unwrap())).collect().unwrap()
}

#[test]
fn confluents_serializers_read_ours_and_ours_theirs() {
    let (mock, prefix) = (MockRegistry::new(), unique("framed"));
    let topic = |end: &str| Topic::named(format!("{prefix}-{end}"), 1);
    let (registry, refund) =
        (mock.client(), Refund { cents: -5, reasons: vec!["late".to_owned()] });
    let avro = || registry.format(Avro::new());
    let protobuf = || registry.format(Protobuf::new().schema(PROTO));
    let sink = kafka().sink(topic("ours-avro").name).key_as(avro(), |_| "k".to_owned());
    write(sales(), sink.value(avro())).unwrap();
    write(sales(), kafka().sink(topic("ours-json").name).value(registry.format(Json))).unwrap();
    write([refund.clone()], kafka().sink(topic("ours-protobuf").name).value(protobuf())).unwrap();

    let theirs = ["avro", "json", "protobuf"].map(|format| topic(&format!("theirs-{format}")));
    peer(&["topics", &address(), &mock.url, &prefix]);
    // Each row comes with its id before it, and then with its GUID in a header.
    let [by_avro, by_json, by_protobuf] = theirs.map(|topic| topic.source().key(avro()));
    let expected =
        Vec::from_iter([sales(), sales()].concat().into_iter().map(|it| ("k".to_owned(), it)));
    assert_eq!(read(by_avro.value(avro())), expected);
    assert_eq!(read(by_json.value(registry.format(Json))), expected);
    assert_eq!(read(by_protobuf.value(protobuf())), vec![("k".to_owned(), refund); 2]);
}

#[test]
fn an_outage_of_the_registry_is_waited_out_or_stopped_and_makes_no_bad_row() {
    let (mock, topic, sink) = (MockRegistry::new(), Topic::new("patient", 1), MemorySink::new());
    let to_topic = || kafka().sink(&topic.name).value(mock.client().format(Avro::new()));
    Writing::of([1, 2]).run(to_topic()).unwrap();
    assert_eq!(mock.state().schemas[0]["subject"], format!("{}-value", topic.name));
    mock.state().failure = Some(409);
    assert_error(
        Writing::of([]).start(to_topic()),
        ErrorKind::Query,
        &["does not register", "409"],
    );

    mock.state().failure = Some(503);
    let (store, bad, session) = (MemoryStore::new(), MemorySink::<BadRow>::new(), session());
    let start = || {
        let source = topic.source().value(mock.client().format(Avro::new()));
        let messages = session.read_stream().source(source).load::<Message<String, i64>>().unwrap();
        let writer = messages.map(|message| message.value).write_stream().sink(sink.clone());
        let asked = mock.state().requests.len();
        let query =
            writer.dead_letters(bad.clone()).checkpoint_store(store.clone()).start().unwrap();
        eventually("it asks again", || mock.state().requests.len() > asked + 2);
        query
    };
    start().stop().unwrap();
    let query = start();
    mock.state().failure = None;
    query.process_all_available().unwrap();
    assert_eq!((sink.rows(), bad.rows().len()), (vec![Some(1), Some(2)], 0));
}

#[test]
fn each_rows_topic_has_its_own_subject() {
    let (mock, own, other) = (MockRegistry::new(), Topic::new("own", 1), Topic::new("other", 1));
    let (sink, name) =
        (kafka().sink(&own.name).value(mock.client().format(Avro::new())), other.name.clone());
    Writing::of([1]).run(sink.topic(move |_| name.clone())).unwrap();
    let subjects =
        Vec::from_iter(mock.state().schemas.iter().map(|schema| schema["subject"].clone()));
    assert_eq!(subjects, [format!("{}-value", other.name)]);
}
