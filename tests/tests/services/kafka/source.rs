//! What the source reads, and from where.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use penstock::connector::BadRow;
use penstock::connectors::kafka::{KafkaSource, Message, Raw, Start};
use penstock::prelude::*;
use penstock::{ErrorKind, StreamingQuery};
use penstock_tests::checks::sorted;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::Producer;

use super::brokers;
use super::rig::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Sale {
    cents: i64,
}

fn table<K, V, Key: penstock::Data, Value: penstock::Data>(
    source: KafkaSource<K, V>,
) -> penstock::Result<Vec<Message<Key, Value>>>
where
    KafkaSource<K, V>: penstock::connector::Source<Message<Key, Value>>,
{
    session().read().source(source).load::<Message<Key, Value>>()?.collect()
}

fn end_offsets(query: &StreamingQuery) -> String {
    query.last_progress().unwrap().sources[0].end_offset.to_string()
}

#[test]
fn a_message_has_its_key_value_headers_place_and_time() {
    let (topic, time) = (Topic::new("fields", 2), recently());
    topic.add(1, [Sale { cents: 1 }]);
    let headers = [("trace", Some("a")), ("none", None), ("trace", Some("b"))];
    let headers = headers
        .iter()
        .fold(OwnedHeaders::new(), |all, &(key, value)| all.insert(Header { key, value }));
    let record = topic.record(1).key(b"north").payload(br#"{"cents": 250}"#);
    topic.send([record.headers(headers).timestamp(time)]);

    let messages: Vec<Message<String, Sale>> = table(topic.source()).unwrap();
    let [plain, full] = &messages[..] else { panic!("{messages:?}") };
    assert_eq!((&plain.key, plain.headers.len()), (&None, 0));
    assert_eq!((full.key.as_deref(), &full.value), (Some("north"), &Some(Sale { cents: 250 })));
    assert_eq!((full.topic.as_str(), full.partition, full.offset), (&*topic.name, 1, 1));
    assert_eq!(full.timestamp, Timestamp::from_millis(time));
    let names: Vec<_> = full.headers.iter().map(|header| &*header.key).collect();
    assert_eq!(names, ["trace", "none", "trace"]);
    assert_eq!((full.header("trace"), full.header("none")), (Some(&b"b"[..]), None));
}

#[test]
fn a_query_that_calls_a_method_of_the_message_gets_its_headers() {
    let (topic, session) = (Topic::new("method", 1), session());
    let headers = OwnedHeaders::new().insert(Header { key: "trace", value: Some("a") });
    topic.send([topic.record(0).payload(b"1").headers(headers)]);
    let messages = session.read().source(topic.source()).load::<Message<String, i64>>().unwrap();
    let traces =
        stream_query! { from m in messages; select m.header("trace").map(<[u8]>::to_vec); };
    assert_eq!(traces.collect().unwrap(), [Some(b"a".to_vec())]);
}

#[test]
fn keys_and_values_are_bytes_or_what_a_function_makes() {
    let topic = Topic::new("decoders", 1);
    topic.send([topic.record(0).key(&[0xff, 0]).payload(&7_i64.to_be_bytes())]);
    let long = |bytes: &[u8]| bytes.try_into().map(i64::from_be_bytes);
    let message = table(topic.source().key(Raw).value(long)).unwrap().remove(0);
    assert_eq!((message.key, message.value), (Some(vec![0xff, 0]), Some(7)));

    let as_text = table::<_, _, String, _>(topic.source().value(long));
    assert_error(as_text, ErrorKind::Data, &["partition 0, offset 0: the key: invalid utf-8"]);
}

#[test]
fn a_tombstone_an_empty_value_and_a_malformed_one_differ() {
    let (topic, session) = (Topic::new("three", 1), session());
    let record = || topic.record(0).key(b"k");
    topic.send([record(), record().payload(b""), record().payload(br#"{"cents": "many"}"#)]);

    let texts = table::<_, _, String, String>(topic.text()).unwrap();
    let texts: Vec<_> = texts.iter().map(|message| message.value.as_deref()).collect();
    assert_eq!(texts, [None, Some(""), Some(r#"{"cents": "many"}"#)]);

    let (good, bad) = (MemorySink::new(), MemorySink::<BadRow>::new());
    let sales = session.read_stream().source(topic.source()).load::<Message<String, Sale>>();
    let writer = sales.unwrap().map(|sale| (sale.offset, sale.value)).write_stream();
    let writer = writer.sink(good.clone()).dead_letters(bad.clone());
    writer.trigger(Trigger::available_now()).start().unwrap().await_termination().unwrap();
    assert_eq!(good.rows(), [(0, None)]);
    let [empty, malformed] = &bad.rows()[..] else { panic!("{:?}", bad.rows()) };
    assert_eq!(empty.origin, format!("topic `{}`, partition 0, offset 1", topic.name));
    assert_eq!(empty.error, "the value: it is empty, which is neither JSON nor a tombstone");
    let says = "the value: field `cents`: expected a whole number";
    assert!(malformed.error.starts_with(says), "{malformed}");
    assert_eq!(malformed.text.as_deref(), Some(r#"{"cents": "many"}"#));
}

#[test]
fn a_restart_goes_on_from_the_checkpoint_under_either_trigger() {
    let (first, second, copier) = (Topic::new("a", 2), Topic::new("b", 1), Copier::new());
    for (round, reading) in (0..).zip([READINGS, READINGS].concat()) {
        first.add(0, [round * 3]);
        second.add(0, [round * 3 + 1]);
        let query = copier.start(kafka().subscribe([&first.name, &second.name]), reading).unwrap();
        first.add(1, [round * 3 + 2]);
        copier.expect(&query, 0..round * 3 + 3);
        query.stop().unwrap();
    }
}

#[test]
fn latest_is_resolved_once_and_saved() {
    let (topic, copier) = (Topic::new("latest", 2), Copier::new());
    topic.add(0, [1, 2]);
    copier.run(topic.source().start(Start::Latest)).unwrap();
    assert_eq!(copier.rows(), [0; 0]);
    topic.add(0, [3]);
    topic.add(1, [4]);
    copier.run(topic.source().start(Start::Latest)).unwrap();
    assert_eq!(copier.rows(), [3, 4]);
}

#[test]
fn a_query_starts_at_a_time_or_at_given_offsets() {
    let (topic, base) = (Topic::new("starts", 2), recently());
    let records = [(0, "1", 1000), (0, "2", 2000), (0, "3", 3000), (1, "4", 1500), (1, "5", 1600)];
    for (partition, value, time) in records {
        topic.send([topic.record(partition).payload(value.as_bytes()).timestamp(base + time)]);
    }
    let read = |source| {
        let copier = Copier::new();
        copier.run(source).map(|_| copier.rows())
    };
    let from =
        |after| topic.source().start(Start::Time(Timestamp::from_millis(base) + micros(after)));
    assert_eq!(read(from(2_000_000)).unwrap(), [2, 3]);
    assert_eq!(read(from(1_500_001)).unwrap(), [2, 3, 5]);
    let at = |partition, offset| topic.source().start_offset(&topic.name, partition, offset);
    assert_eq!(read(at(0, 2)).unwrap(), [3, 4, 5]);
    assert_eq!(read(at(1, 1).start(Start::Latest)).unwrap(), [5]);
    assert_error(read(at(2, 0)), ErrorKind::Query, &["start offset", "partition 2"]);
    assert_error(read(at(0, -1)), ErrorKind::Query, &["cannot start at the offset -1"]);
    assert_error(read(at(0, 9)), ErrorKind::Data, &["partition 0 ends at offset 3", "from 9"]);
}

#[test]
fn a_cap_is_shared_by_backlog_and_the_rest_is_the_lag() {
    let (topic, copier) = (Topic::new("cap", 3), Copier::new());
    topic.add(0, 0..20);
    topic.add(1, 20..24);
    topic.add(2, [24]);
    let query = copier.run(topic.source().max_offsets_per_trigger(10)).unwrap();
    assert_eq!(copier.rows(), Vec::from_iter(0..25));
    let progress = query.recent_progress();
    let batches: Vec<_> = progress.iter().map(|p| (p.num_input_rows, p.sources[0].lag)).collect();
    assert_eq!(batches, [(10, Some(15)), (10, Some(5)), (5, Some(0))]);
    let first = progress[0].sources[0].end_offset.to_string();
    assert_eq!(first, format!(r#"{{"{}":{{"0":7,"1":2,"2":1}}}}"#, topic.name));
}

#[test]
fn without_a_cap_a_batch_keeps_to_the_sessions_size() {
    let (topic, sink) = (Topic::new("bytes", 1), MemorySink::new());
    topic.add(0, (0..300).map(|_| "x".repeat(1000)));
    let session = Session::builder().max_batch_bytes(50_000).build().unwrap();
    let messages = session.read_stream().source(topic.text()).load::<Message<String, String>>();
    let writer = messages.unwrap().map(|message| message.offset).write_stream().sink(sink.clone());
    let query = writer.trigger(Trigger::available_now()).start().unwrap();
    query.await_termination().unwrap();
    assert_eq!(sink.rows(), Vec::from_iter(0..300));
    let largest = query.recent_progress().iter().map(|batch| batch.num_input_rows).max().unwrap();
    assert!((40..=50).contains(&largest), "{largest}");
}

#[test]
fn one_batch_reads_more_than_the_queues_hold_in_order() {
    let topic = Topic::new("large", 2);
    for partition in [0, 1] {
        topic.add(partition, (0..3000).map(|_| "x".repeat(2000)));
    }
    let messages = table::<_, _, String, String>(topic.text()).unwrap();
    for partition in [0, 1] {
        let own = messages.iter().filter(|message| message.partition == partition);
        assert!(own.map(|message| message.offset).eq(0..3000));
    }
}

#[test]
fn new_partitions_and_matching_topics_are_read_from_their_start() {
    for reading in READINGS {
        let prefix = unique("family");
        let (old, copier) = (Topic::new(&format!("{prefix}.old"), 1), Copier::new());
        Topic::new(&format!("not-{prefix}.old"), 1).add(0, [-1]);
        old.add(0, [-2]);
        let source = kafka().subscribe_pattern(format!(r"{prefix}\.\w+-.*"));
        let source = source.start(Start::Latest).discovery_interval(millis(50));
        let query = copier.start(source.clone(), reading).unwrap();
        old.add(0, [0]);
        copier.expect(&query, [0]);
        old.grow(2);
        old.add(1, [1, 2]);
        copier.expect(&query, 0..3);
        Topic::new(&format!("{prefix}.new"), 1).add(0, [3]);
        copier.expect(&query, 0..4);
        query.stop().unwrap();

        old.grow(3);
        old.add(2, [4]);
        copier.run(source).unwrap();
        assert_eq!(copier.rows(), Vec::from_iter(0..5));
    }
}

#[test]
fn only_committed_records_are_read_and_markers_are_no_loss() {
    for reading in READINGS {
        let (topic, copier) = (Topic::new("transactions", 1), Copier::new());
        topic.begin([0, 1]).commit_transaction(PATIENCE).unwrap();
        topic.begin([-1, -2]).abort_transaction(PATIENCE).unwrap();
        let open = topic.begin([2]);
        topic.add(0, [3]);

        let query = copier.start(topic.source().max_offsets_per_trigger(2), reading).unwrap();
        query.process_all_available().unwrap();
        assert_eq!(copier.rows(), [0, 1]);
        assert!(end_offsets(&query).ends_with(r#"{"0":6}}"#), "{}", end_offsets(&query));
        open.commit_transaction(PATIENCE).unwrap();
        copier.expect(&query, 0..4);
        eventually("the marker is passed", || end_offsets(&query).ends_with(r#"{"0":9}}"#));
        topic.begin([-3]).abort_transaction(PATIENCE).unwrap();
        eventually("the abort is passed", || end_offsets(&query).ends_with(r#"{"0":11}}"#));
        query.stop().unwrap();

        topic.delete_before(0, 11);
        topic.add(0, [4]);
        copier.run(topic.source()).unwrap();
        assert_eq!(copier.rows(), Vec::from_iter(0..5));
    }
}

#[test]
fn a_partition_with_a_backlog_holds_the_watermark() {
    let (topic, session) = (Topic::new("backlog", 2), session());
    // Partition 0 takes several batches or ticks, and partition 1 is at its last second at once.
    let padding = "x".repeat(1000);
    topic.add(0, (0..3000).map(|second| (second, &padding)));
    topic.add(1, [(2999, "")]);
    for reading in READINGS {
        let source = topic.source().max_offsets_per_trigger(500);
        let rows = session.read_stream().source(source).load::<Message<String, (i64, String)>>();
        let (rows, sink) = (rows.unwrap(), MemorySink::new());
        let counts = stream_query! {
            from message in rows;
            where let Some((second, _)) = message.value;
            watermark Timestamp::from_secs(second) delay 1s;
            window tumbling(1000s);
            aggregate n = count();
            select n;
        };
        let writer = counts.write_stream().sink(sink.clone());
        let query = match reading {
            Reading::Batches => writer.start().unwrap(),
            Reading::Continuous => writer.trigger(Trigger::real_time(millis(20))).start().unwrap(),
        };
        query.process_all_available().unwrap();
        assert_eq!(sink.rows(), [1000, 1000], "{reading:?}");
        assert_eq!(query.last_progress().unwrap().sources[0].lag, Some(0));
        query.drain().unwrap();
        assert_eq!(sink.rows(), [1000, 1000, 1001], "{reading:?}");
    }
}

#[test]
fn a_partition_that_catches_up_frees_the_watermark_without_more_input() {
    let (topic, session) = (Topic::new("quiet", 2), session());
    topic.add(0, [1]);
    topic.add(1, [5000]);
    for interval in [millis(10), days(10_000)] {
        let rows = session.read_stream().source(topic.source()).load::<Message<String, i64>>();
        let (rows, (closed, windows)) = (rows.unwrap(), std::sync::mpsc::channel());
        let starts = stream_query! {
            from message in rows;
            watermark Timestamp::from_secs(message.value.unwrap()) delay 1s;
            window tumbling(10s);
            aggregate n = count();
            select (window.start.as_secs(), n);
        };
        let writer =
            starts.write_stream().sink(foreach(move |row: (i64, i64)| Ok(closed.send(row)?)));
        let _query = writer.trigger(Trigger::real_time(interval)).start().unwrap();
        assert_eq!(windows.recv_timeout(PATIENCE), Ok((0, 1)));
    }
}

#[test]
fn two_queries_of_one_dataset_each_read_everything() {
    let (topic, session) = (Topic::new("shared", 1), session());
    let messages = session.read_stream().source(topic.source()).load::<Message<String, i64>>();
    let offsets = messages.unwrap().map(|message| message.offset);
    let sinks = [MemorySink::new(), MemorySink::new()];
    let queries =
        sinks.clone().map(|sink| offsets.clone().write_stream().sink(sink).start().unwrap());
    topic.add(0, 0..3);
    for (query, sink) in queries.iter().zip(sinks) {
        query.process_all_available().unwrap();
        assert_eq!(sink.rows(), [0, 1, 2]);
    }
}

#[test]
fn a_table_has_the_assigned_partitions_up_to_their_ends() {
    let (topic, base) = (Topic::new("ends", 3), recently());
    for n in 0..12 {
        let value = n.to_string();
        topic.send([topic.record(n % 3).payload(value.as_bytes()).timestamp(base + i64::from(n))]);
    }
    let read = |source| {
        let messages = table::<_, _, String, i64>(source)?;
        Ok(sorted(messages.into_iter().map(|message| message.value.unwrap()).collect()))
    };
    let two = || kafka().assign([(&topic.name, 0), (&topic.name, 2)]);
    assert_eq!(read(two().end_offset(&topic.name, 0, 1)).unwrap(), [0, 2, 5, 8, 11]);
    let before_six = two().end_time(Timestamp::from_millis(base + 6));
    assert_eq!(read(before_six.clone()).unwrap(), [0, 2, 3, 5]);
    assert_eq!(read(before_six.end_offset(&topic.name, 2, 0)).unwrap(), [0, 3]);
    assert_error(read(two().end_offset(&topic.name, 0, 5)), ErrorKind::Query, &["end at 4"]);
    assert_error(read(two().end_offset(&topic.name, 1, 1)), ErrorKind::Query, &["does not have"]);
}

#[test]
fn kafkas_own_tool_shows_the_offsets_that_are_reported_to_a_group() {
    let (topic, copier, group) = (Topic::new("reported", 1), Copier::new(), unique("lag"));
    topic.add(0, 0..3);
    copier.run(topic.source().report_to_group(&group)).unwrap();
    topic.add(0, 3..5);
    let shown =
        brokers::tool("consumer.group.ConsumerGroupCommand", &["--describe", "--group", &group]);
    let row = shown.lines().find(|line| line.contains(&topic.name)).unwrap();
    assert_eq!(Vec::from_iter(row.split_whitespace().skip(2).take(4)), ["0", "3", "5", "2"]);
}

#[test]
fn two_workers_decode_one_partition_at_once_and_its_order_holds() {
    let (topic, sink, session) = (Topic::new("wide", 1), MemorySink::new(), session());
    topic.add(0, (0..1000).map(|n| format!("{n:4000}")));
    let (decoding, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let seen = most.clone();
    let source = topic.source().value(move |bytes: &[u8]| {
        seen.fetch_max(decoding.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(millis(1));
        decoding.fetch_sub(1, SeqCst);
        serde_json::from_slice::<String>(bytes)
    });
    let messages = session.read_stream().source(source).load::<Message<String, String>>().unwrap();
    let all = stream_query! { from message in messages; aggregate all = collect(message.offset); select all; };
    let writer = all.write_stream().output_mode(Complete).sink(sink.clone());
    let query = writer.trigger(Trigger::available_now()).start().unwrap();
    assert!(query.await_termination_timeout(PATIENCE).unwrap());
    assert_eq!((sink.rows(), most.load(SeqCst)), (vec![Vec::from_iter(0..1000)], 2));
}
