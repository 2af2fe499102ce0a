//! What the sink writes, and its marker.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier};

use penstock::connectors::kafka::{KafkaSink, Outgoing};
use penstock::prelude::*;
use penstock::{ErrorKind, Result, StreamingQuery};
use rdkafka::Message as _;
use rdkafka::message::Headers;
use rdkafka::producer::Producer;
use tempfile::{TempDir, tempdir};

use super::rig::*;

/// A query from memory to Kafka.
pub struct Writing {
    session: Session,
    pub input: MemoryStream<i64>,
    pub checkpoint: TempDir,
}

impl Writing {
    pub fn of(numbers: impl IntoIterator<Item = i64>) -> Self {
        let input = MemoryStream::new();
        input.add(numbers);
        Self { session: session(), input, checkpoint: tempdir().unwrap() }
    }

    pub fn start_from(&self, checkpoint: &Path, sink: KafkaSink<i64>) -> Result<StreamingQuery> {
        let numbers = self.session.read_stream().source(self.input.clone()).load::<i64>()?;
        numbers.write_stream().sink(sink).checkpoint_location(checkpoint).start()
    }

    pub fn start(&self, sink: KafkaSink<i64>) -> Result<StreamingQuery> {
        self.start_from(self.checkpoint.path(), sink)
    }

    pub fn run(&self, sink: KafkaSink<i64>) -> Result<StreamingQuery> {
        let query = self.start(sink)?;
        query.process_all_available()?;
        query.stop().map(|()| query)
    }

    /// A copy of the checkpoint as it is now.
    pub fn backup(&self) -> TempDir {
        fn copy(from: &Path, to: &Path) {
            for entry in std::fs::read_dir(from).unwrap().map(std::io::Result::unwrap) {
                let target = to.join(entry.file_name());
                if entry.path().is_dir() {
                    std::fs::create_dir(&target).unwrap();
                    copy(&entry.path(), &target);
                } else {
                    std::fs::copy(entry.path(), target).unwrap();
                }
            }
        }
        let backup = tempdir().unwrap();
        copy(self.checkpoint.path(), backup.path());
        backup
    }
}

fn to(topic: &Topic) -> KafkaSink<i64> {
    kafka().sink(&topic.name)
}

/// A sink's transactional id, without the prefix.
fn id_of(query: &StreamingQuery) -> String {
    format!("{}-{}", query.id(), query.last_progress().unwrap().sink.name)
}

/// A sink that stops twice at a gate before it writes `number`, which is committed by then.
pub fn gated(topic: &Topic, number: i64) -> (KafkaSink<i64>, Arc<Barrier>) {
    let gate = Arc::new(Barrier::new(2));
    let (held, checked) = (gate.clone(), AtomicBool::new(false));
    let sink = to(topic).encode(move |row| {
        // The first call is the check before the commit.
        if *row == number && checked.swap(true, Ordering::SeqCst) {
            held.wait();
            held.wait();
        }
        Ok(Outgoing::json(row)?)
    });
    (sink, gate)
}

#[test]
fn keys_go_where_the_java_client_puts_them() {
    // The hashes that Apache Kafka's `UtilsTest.testMurmur2` expects.
    const JAVA: [(&str, i32); 6] = [
        ("21", -973932308),
        ("foobar", -790332482),
        ("a-little-bit-long-string", -985981536),
        ("a-little-bit-longer-string", -1486304829),
        ("lkjh234lh9fiuh90y23oiuhsafujhadof229phr9h19h89h8", -58897971),
        ("abc", 479470107),
    ];
    let topic = Topic::new("keys", 13);
    let keyed = || to(&topic).key(|at| JAVA[*at as usize].0);
    Writing::of(0..6).run(keyed()).unwrap();
    Writing::of(0..6).run(keyed().immediate()).unwrap();
    let records = topic.committed();
    assert_eq!(records.len(), 12);
    for record in records {
        let (_, hash) = JAVA.iter().find(|(key, _)| Some(key.as_bytes()) == record.key()).unwrap();
        assert_eq!(record.partition(), (hash & 0x7fff_ffff) % 13);
    }
}

#[test]
fn an_encoder_sets_every_part_of_a_record() {
    let (topic, time) = (Topic::new("parts", 3), Timestamp::from_millis(recently()));
    let sink = to(&topic).encode(move |row| {
        let record = if *row == 0 { Outgoing::tombstone() } else { Outgoing::new("") };
        Ok(record.key([0xff]).header("trace", "a").partition(2).timestamp(time))
    });
    Writing::of([0, 1]).run(sink).unwrap();
    let records = topic.committed();
    let values: Vec<_> = records.iter().map(|record| record.payload()).collect();
    assert_eq!(values, [None, Some(&b""[..])]);
    let (record, header) = (&records[0], records[0].headers().unwrap().get(0));
    assert_eq!((record.key(), record.partition()), (Some(&[0xff][..]), 2));
    assert_eq!(record.timestamp().to_millis(), Some(time.as_millis()));
    assert_eq!((header.key, header.value), ("trace", Some(&b"a"[..])));
}

#[test]
fn an_immediate_sink_writes_before_the_commit() {
    let (topic, session, input) = (Topic::new("immediate", 1), session(), MemoryStream::new());
    let numbers = session.read_stream().source(input.clone()).load::<i64>().unwrap();
    let writer = numbers.write_stream().sink(to(&topic).immediate());
    let query = writer.trigger(Trigger::continuous(days(10_000))).start().unwrap();
    input.add([1, 2]);
    eventually("the rows arrive", || topic.values::<i64>() == [1, 2]);
    assert!(query.last_progress().is_none());
    assert!(query.explain().contains("at least once"), "{}", query.explain());
}

#[test]
fn a_transactional_sink_needs_a_checkpoint() {
    let (topic, session) = (Topic::new("needs", 1), session());
    let numbers = session.read_stream().source(MemoryStream::new()).load::<i64>().unwrap();
    let started = numbers.write_stream().sink(to(&topic)).start();
    assert_error(started, ErrorKind::Query, &["needs a checkpoint"]);
}

#[test]
fn a_refused_record_hides_its_whole_epoch_until_it_can_be_written() {
    let (topic, writing) = (Topic::new("refused", 1), Writing::of([1, 2000, 3]));
    let sized = |limit| {
        let sink = kafka().set("message.max.bytes", limit).sink(&topic.name);
        sink.encode(|size: &i64| Ok(Outgoing::new("x".repeat(*size as usize))))
    };
    let says = [&*topic.name, "a record of 2000 bytes", "message.max.bytes"];
    assert_error(writing.run(sized(1000)), ErrorKind::Data, &says);
    assert_eq!(topic.committed().len(), 0);
    let query = writing.run(sized(10_000)).unwrap();
    let sizes: Vec<_> = topic.committed().iter().map(|r| r.payload().unwrap().len()).collect();
    assert_eq!(sizes, [1, 2000, 3]);
    assert!(query.explain().contains("exactly once"), "{}", query.explain());
}

#[test]
fn a_record_that_cannot_be_made_or_placed_fails_the_query() {
    let topic = Topic::new("unplaced", 1);
    let write =
        |record: Outgoing| Writing::of([1]).run(to(&topic).encode(move |_| Ok(record.clone())));
    assert_error(write(Outgoing::new("").partition(-1)), ErrorKind::Data, &["no partition -1"]);
    assert_error(write(Outgoing::new("").partition(5)), ErrorKind::Data, &["partition"]);
    assert_error(write(Outgoing::new("").timestamp(Timestamp::EPOCH)), ErrorKind::Data, &["1970"]);
    let failing = Writing::of([1]).run(to(&topic).encode(|_| Err("no schema".into())));
    assert_error(failing, ErrorKind::Data, &["cannot encode a row: no schema"]);
}

#[test]
fn the_marker_keeps_a_published_epoch_from_being_written_again() {
    let (topic, writing) = (Topic::new("marker", 1), Writing::of([1, 2]));
    let (sink, gate) = gated(&topic, 2);
    let query = writing.start(sink).unwrap();
    gate.wait();
    // What a crash would leave just after the transaction: the rows are still in the outbox.
    let crashed = writing.backup();
    gate.wait();
    query.process_all_available().unwrap();
    query.stop().unwrap();

    writing.input.add([3]);
    writing.start_from(crashed.path(), to(&topic)).unwrap().process_all_available().unwrap();
    assert_eq!(topic.values::<i64>(), [1, 2, 3]);
}

#[test]
fn a_stale_checkpoint_is_refused_and_a_fresh_one_is_another_query() {
    let (topic, writing) = (Topic::new("stale", 1), Writing::of([1]));
    writing.run(to(&topic)).unwrap();
    let stale = writing.backup();
    writing.input.add([2]);
    let query = writing.start(to(&topic)).unwrap();
    query.process_all_available().unwrap();

    let restored = writing.start_from(stale.path(), to(&topic));
    assert_error(restored, ErrorKind::Query, &["which this checkpoint has not committed"]);
    Writing::of([10]).run(to(&topic)).unwrap();
    writing.input.add([3]);
    query.process_all_available().unwrap();
    assert_eq!(topic.values::<i64>(), [1, 2, 10, 3]);
}

#[test]
fn a_zombie_is_fenced_and_writes_nothing_twice() {
    let (topic, writing) = (Topic::new("zombie", 1), Writing::of([1]));
    let (sink, gate) = gated(&topic, 2);
    let zombie = writing.start(sink).unwrap();
    zombie.process_all_available().unwrap();
    writing.input.add([2]);
    gate.wait();

    let copy = writing.backup();
    let successor = writing.start_from(copy.path(), to(&topic));
    gate.wait();
    let successor = successor.unwrap();
    assert_error(zombie.await_termination(), ErrorKind::Fenced, &[successor.run_id()]);
    writing.input.add([3]);
    successor.process_all_available().unwrap();
    assert_eq!(topic.values::<i64>(), [1, 2, 3]);
}

#[test]
fn an_open_transaction_of_an_earlier_run_is_aborted() {
    let (topic, writing) = (Topic::new("dangling", 1), Writing::of([1]));
    let prefixed = || kafka().id_prefix("team").sink(&topic.name);
    let query = writing.run(prefixed()).unwrap();
    let earlier = topic.begin_as(&format!("team-{}", id_of(&query)), [-1]);
    writing.input.add([2]);
    writing.run(prefixed()).unwrap();
    assert!(earlier.commit_transaction(PATIENCE).is_err());
    assert_eq!(topic.values::<i64>(), [1, 2]);
}

#[test]
fn a_run_whose_producer_the_broker_has_ended_writes_on() {
    let (topic, writing) = (Topic::new("ended", 1), Writing::of([1]));
    let query = writing.start(to(&topic)).unwrap();
    query.process_all_available().unwrap();
    // The same happens to a producer whose transaction times out in an outage.
    let _usurper = topic.begin_as(&format!("penstock-{}", id_of(&query)), [-1]);
    writing.input.add([2]);
    query.process_all_available().unwrap();
    assert_eq!(topic.values::<i64>(), [1, 2]);
}

#[test]
fn an_expired_marker_does_not_stop_or_repeat_a_query() {
    let (topic, writing) = (Topic::new("expired", 1), Writing::of([1]));
    writing.run(to(&topic)).unwrap();
    writing.input.add([2]);
    // Under another prefix there is no marker, as after the broker's offset retention.
    writing.run(kafka().id_prefix("other").sink(&topic.name)).unwrap();
    assert_eq!(topic.values::<i64>(), [1, 2]);
}

#[test]
fn each_row_goes_to_its_topic_and_one_for_no_topic_is_bad() {
    let prefix = unique("routed");
    let topics = ["", "-0", "-1"].map(|end| Topic::named(format!("{prefix}{end}"), 1));
    let named = move |n: &i64| {
        format!("{prefix}-{}", if *n == 4 { "?" } else { "" }) + &(n % 3).to_string()
    };
    let by_record = named.clone();
    let sinks = [
        to(&topics[0]).topic(named.clone()),
        to(&topics[0]).topic(named).immediate(),
        to(&topics[0]).encode(move |n| Ok(Outgoing::json(n)?.topic(by_record(n)))),
    ];
    for sink in sinks {
        let (writing, bad) = (Writing::of(0..5), MemorySink::<penstock::connector::BadRow>::new());
        let numbers = writing.session.read_stream().source(writing.input).load::<i64>().unwrap();
        let writer = numbers.write_stream().sink(sink).dead_letters(bad.clone());
        writer.checkpoint_location(writing.checkpoint.path()).start().unwrap().drain().unwrap();
        let [absent, illegal] = &bad.rows()[..] else { panic!("{:?}", bad.rows()) };
        assert!(absent.error.contains("-2` does not exist"), "{absent}");
        assert!(illegal.error.contains("is not a topic's name"), "{illegal}");
    }
    assert_eq!(topics.map(|topic| topic.values::<i64>()), [vec![], [0, 3].repeat(3), vec![1; 3]]);
}

#[test]
fn in_changes_mode_a_key_that_leaves_gets_a_tombstone_and_an_update_gets_none() -> Result<()> {
    let (topic, input, session) = (Topic::new("changes", 1), MemoryStream::new(), session());
    let start = |sink: KafkaSink<(char, i64)>| {
        let writer = stream_query! {
            from row in session.read_stream().source(input.clone()).load::<(char, i64)>()?;
            latest by row.0 delete if row.1 == 0;
            into sink; mode Changes;
        };
        writer.checkpoint_store(penstock::storage::MemoryStore::new()).start()
    };
    let keyed = || kafka().sink(&topic.name).key(|row: &(char, i64)| row.0.to_string());
    let query = start(keyed())?;
    for row in [('a', 1), ('a', 2), ('a', 0), ('b', 3)] {
        input.add([row]);
        query.process_all_available()?;
    }
    let text =
        |bytes: Option<&[u8]>| bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    let records =
        topic.committed().into_iter().map(|it| (text(it.key()).unwrap(), text(it.payload())));
    let records = records.map(|(key, value)| format!("{key}={}", value.as_deref().unwrap_or("-")));
    assert_eq!(Vec::from_iter(records), [r#"a=["a",1]"#, r#"a=["a",2]"#, "a=-", r#"b=["b",3]"#]);

    assert_error(
        start(keyed().immediate()),
        ErrorKind::Query,
        &["immediate sink cannot take changes"],
    );
    let other = Topic::new("changes", 1);
    let unkeyed = start(kafka().sink(&other.name)).and_then(|query| query.process_all_available());
    assert_error(unkeyed, ErrorKind::Query, &["no tombstone", "key(..)"]);
    Ok(())
}
