//! `format("kafka")`, with Spark's options and columns.

use penstock::connectors::kafka::Message;
use penstock::prelude::*;
use penstock::{ErrorKind, Result, Row};
use rdkafka::Message as _;
use rdkafka::message::{Header, Headers, OwnedHeaders};

use super::rig::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
struct Sale {
    cents: i64,
    at: Timestamp,
}

fn read<T: Record>(options: &[(&str, &str)]) -> Result<Vec<T>> {
    let session = session();
    let reader = session.read().format("kafka").option("kafka.bootstrap.servers", address());
    let reader = options.iter().fold(reader, |reader, (name, value)| reader.option(name, value));
    reader.load::<T>()?.collect()
}

#[test]
fn rows_have_sparks_columns_and_their_types_choose_the_decoding() {
    let topic = Topic::new("columns", 1);
    let (json, subscribe) =
        (r#"{"cents":5,"at":"2013-01-01T00:00:00Z"}"#, ("subscribe", &*topic.name));
    let headers = OwnedHeaders::new().insert(Header { key: "trace", value: Some("a") });
    topic.send([topic.record(0).key(b"k").payload(json.as_bytes()).headers(headers)]);

    let row = read::<Row>(&[subscribe]).unwrap().remove(0);
    let columns: Vec<_> = row.iter().map(|(name, _)| name).collect();
    assert_eq!(columns, ["key", "value", "topic", "partition", "offset", "timestamp"]);
    assert_eq!(row.get::<String>("value").unwrap(), json);
    let row = read::<Row>(&[subscribe, ("includeHeaders", "true")]).unwrap().remove(0);
    assert!(row.value("headers").is_some());

    let message = read::<Message<Vec<u8>, Sale>>(&[subscribe]).unwrap().remove(0);
    assert_eq!(message.header("trace"), Some(&b"a"[..]));
    let sale = Sale { cents: 5, at: "2013-01-01T00:00:00Z".parse().unwrap() };
    assert_eq!((message.key, message.value), (Some(b"k".to_vec()), Some(sale)));
    assert_eq!(read::<String>(&[subscribe]).unwrap(), [json]);
    assert_error(read::<Sale>(&[subscribe]), ErrorKind::Query, &["no column `cents`", "Message<"]);

    topic.send([topic.record(0).key(b"k")]);
    assert_eq!(read::<Option<String>>(&[subscribe]).unwrap(), [Some(json.to_owned()), None]);
    assert_error(read::<String>(&[subscribe]), ErrorKind::Data, &["offset 1: it is a tombstone"]);
}

#[test]
fn sparks_options_choose_the_topics_and_the_start() {
    let (topic, base) = (Topic::new("options", 3), recently());
    for (partition, value, time) in [(0, "0", 10), (0, "1", 30), (1, "2", 10), (2, "3", 30)] {
        topic.send([topic.record(partition).payload(value.as_bytes()).timestamp(base + time)]);
    }
    let with = |name, value: &str| {
        let mut numbers = read::<i64>(&[("subscribePattern", &topic.name), (name, value)])?;
        numbers.sort_unstable();
        Ok(numbers)
    };
    assert_eq!(with("startingOffsets", "earliest").unwrap(), [0, 1, 2, 3]);
    assert_eq!(with("startingOffsets", "latest").unwrap(), [0; 0]);
    let offsets = format!(r#"{{"{}": {{"0": 1, "1": -2, "2": -1}}}}"#, topic.name);
    assert_eq!(with("startingOffsets", &offsets).unwrap(), [1, 2]);
    assert_eq!(with("startingTimestamp", &(base + 20).to_string()).unwrap(), [1, 3]);

    let wrong = [
        ("startingOffsets", "newest", "`earliest`, `latest` or JSON"),
        ("subscribe", "a", "set one of"),
        ("maxOffsetsPerTrigger", "0", "at least 1"),
        ("failOnDataLoss", "false", "accept_gap"),
        ("acceptGap", "a:0", "orders:0:10..25"),
        ("kafka.fetch.wait.max.ms", "long", "the setting `fetch.wait.max.ms`"),
        ("bootstrap.servers", "a", "unknown option"),
    ];
    for (name, value, says) in wrong {
        assert_error(with(name, value), ErrorKind::Query, &[says]);
    }

    topic.delete_before(0, 1);
    let (start, gap) =
        (format!(r#"{{"{}": {{"0": 0}}}}"#, topic.name), format!("{}:0:0..1", topic.name));
    let options = [("subscribe", &*topic.name), ("startingOffsets", &start), ("acceptGap", &gap)];
    assert_error(read::<i64>(&options[..2]), ErrorKind::Data, &[&gap]);
    assert_eq!(read::<i64>(&options).unwrap().len(), 3);
}

#[test]
fn a_topic_is_copied_by_name_with_the_sessions_servers() {
    let (input, output) = (Topic::new("copy", 2), Topic::new("copy", 2));
    let headers = OwnedHeaders::new().insert(Header { key: "trace", value: Some("a") });
    input.send([input.record(1).key(b"k").payload(b"text").headers(headers), input.record(1)]);
    let session = Session::builder().format_option("kafka", "kafka.bootstrap.servers", address());
    let session = session.build().unwrap();
    for (immediate, guarantee) in [(false, "exactly once"), (true, "at least once")] {
        let reader = session.read_stream().format("kafka").option("subscribe", &input.name);
        let rows = reader.option("includeHeaders", true).load::<Row>().unwrap();
        let (writer, folder) = (rows.write_stream().format("kafka"), tempfile::tempdir().unwrap());
        let writer = writer.option("topic", &output.name).option("immediate", immediate);
        let writer = writer.checkpoint_location(folder.path()).trigger(Trigger::available_now());
        let query = writer.start().unwrap();
        query.await_termination().unwrap();
        assert!(query.explain().contains(guarantee), "{}", query.explain());
    }
    let records = output.committed();
    let copies: Vec<_> = records.iter().map(|r| (r.partition(), r.key(), r.payload())).collect();
    assert_eq!(copies, [(1, Some(&b"k"[..]), Some(&b"text"[..])), (1, None, None)].repeat(2));
    assert_eq!(records[0].headers().unwrap().get(0).value, Some(&b"a"[..]));
}

#[test]
fn the_sink_encodes_columns_by_their_types_and_needs_a_value() {
    #[derive(Clone, Serialize, Deserialize, Record)]
    struct Keyed {
        key: Vec<u8>,
        value: Vec<i64>,
    }
    fn write<T: Record>(topic: &Topic, row: T) -> Result<()> {
        let (session, input) = (session(), MemoryStream::new());
        input.add([row]);
        let writer =
            session.read_stream().source(input).load::<T>()?.write_stream().format("kafka");
        let writer = writer.option("kafka.bootstrap.servers", address()).option("immediate", true);
        writer.option("topic", &topic.name).start()?.process_all_available()
    }
    let topic = Topic::new("encodings", 1);
    write(&topic, Keyed { key: vec![0xff], value: vec![1, 2] }).unwrap();
    let record = topic.committed().remove(0);
    assert_eq!((record.key(), record.payload()), (Some(&[0xff][..]), Some(&b"[1,2]"[..])));
    let without_value = write(&topic, Sale { cents: 1, at: Timestamp::EPOCH });
    assert_error(without_value, ErrorKind::Query, &["no `value`"]);
}

#[test]
fn options_assign_partitions_end_a_table_and_let_a_column_choose_the_topic() {
    #[derive(Clone, Serialize, Deserialize, Record)]
    struct Routed {
        topic: Option<String>,
        value: i64,
    }
    let (own, other, session) = (Topic::new("own", 1), Topic::new("other", 1), session());
    let (input, folder) = (MemoryStream::new(), tempfile::tempdir().unwrap());
    input.add((0..6).map(|value| Routed { topic: (value > 1).then(|| other.name.clone()), value }));
    let rows = session.read_stream().source(input).load::<Routed>().unwrap();
    let writer = rows.write_stream().format("kafka").option("kafka.bootstrap.servers", address());
    let writer = writer.option("defaultTopic", &own.name).checkpoint_location(folder.path());
    writer.start().unwrap().drain().unwrap();
    assert_eq!(own.values::<i64>(), [0, 1]);

    let assign = format!(r#"{{"{}": [0]}}"#, other.name);
    let end = format!(r#"{{"{}": {{"0": 3}}}}"#, other.name);
    assert_eq!(read::<i64>(&[("assign", &assign), ("endingOffsets", &end)]).unwrap(), [2, 3, 4]);
}
