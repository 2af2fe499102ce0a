//! Records that are deleted before they are read.

use std::os::unix::fs::FileExt;
use std::sync::{Arc, Barrier, Once};

use penstock::ErrorKind;
use penstock::connectors::kafka::{Message, Start};
use penstock::prelude::*;
use rdkafka::admin::{NewTopic, TopicReplication};

use super::brokers::{self, BROKERS};
use super::rig::*;

#[test]
fn loss_fails_the_start_until_that_one_gap_is_accepted() {
    let (topic, copier) = (Topic::new("retention", 2), Copier::new());
    let accepting = |partition, gap| topic.source().accept_gap(&topic.name, partition, gap);
    topic.add(1, 0..3);
    copier.run(topic.source()).unwrap();
    topic.add(1, 3..10);
    topic.delete_before(1, 7);

    let place = format!("topic `{}`, partition 1: the offsets 3..7 were deleted", topic.name);
    let remedy = format!("accept_gap(\"{}\", 1, 3..7)", topic.name);
    for source in [topic.source(), accepting(0, 3..7), accepting(1, 3..6), accepting(1, 4..7)] {
        assert_error(copier.run(source), ErrorKind::Data, &[&place, &remedy]);
    }
    copier.run(accepting(1, 3..7)).unwrap();
    assert_eq!(copier.rows(), [0, 1, 2, 7, 8, 9]);

    topic.add(1, 10..13);
    topic.delete_before(1, 12);
    assert_error(copier.run(accepting(1, 3..7)), ErrorKind::Data, &["the offsets 10..12"]);
}

#[test]
fn deleting_what_has_been_read_or_was_never_wanted_is_no_loss() {
    let (topic, copier) = (Topic::new("trimmed", 1), Copier::new());
    topic.add(0, 0..4);
    topic.delete_before(0, 2);
    copier.run(topic.source()).unwrap();
    topic.add(0, [4]);
    topic.delete_before(0, 4);
    copier.run(topic.source()).unwrap();
    assert_eq!(copier.rows(), [2, 3, 4]);
}

/// Holds the query up in its first ten records. Meanwhile it fills the queue with one more, writes
/// offsets up to 40 and deletes those up to 35. Gives the offsets that the query reads.
fn overtaken(reading: Reading, accept: bool) -> penstock::Result<Vec<i64>> {
    let (topic, session, sink) = (Topic::new("overtaken", 1), session(), MemorySink::new());
    topic.add(0, 0..10);
    let source = kafka().set("queued.min.messages", 1).subscribe([&topic.name]);
    let source = if accept { source.accept_gap(&topic.name, 0, 10..35) } else { source };
    let gate = Arc::new(Barrier::new(2));
    let held = gate.clone();
    let first = Once::new();
    let source = source.value(move |bytes: &[u8]| {
        first.call_once(|| {
            held.wait();
            held.wait();
        });
        Ok::<_, BoxError>(bytes.len())
    });
    let messages = session.read_stream().source(source).load::<Message<String, usize>>()?;
    let writer = messages.map(|message| message.offset).write_stream().sink(sink.clone());
    let query = match reading {
        Reading::Batches => writer.start()?,
        Reading::Continuous => writer.trigger(Trigger::continuous(millis(20))).start()?,
    };
    gate.wait();
    topic.add(0, [10]);
    std::thread::sleep(millis(500));
    topic.add(0, 11..40);
    topic.delete_before(0, 35);
    gate.wait();
    query.process_all_available().map(|()| sink.rows())
}

#[test]
fn retention_that_overtakes_a_running_query_fails_it_or_is_accepted() {
    for reading in READINGS {
        let says = ["partition 0: the offsets 1", "..35 were deleted"];
        assert_error(overtaken(reading, false), ErrorKind::Data, &says);
        // The queue may have been too full for offset 10 already.
        let mut offsets = overtaken(reading, true).unwrap();
        offsets.retain(|offset| *offset != 10);
        assert_eq!(offsets, Vec::from_iter((0..10).chain(35..40)));
    }
}

#[test]
fn a_topic_that_was_made_anew_is_refused_until_its_id_is_accepted() {
    let (topic, copier) = (Topic::new("anew", 1), Copier::new());
    topic.add(0, 0..10);
    copier.run(topic.source()).unwrap();
    topic.delete();
    assert_error(copier.run(topic.source()), ErrorKind::Query, &["does not exist"]);
    let topic = Topic::named(topic.name, 1);
    topic.add(0, 10..30);

    let described = brokers::tool("TopicCommand", &["--describe", "--topic", &topic.name]);
    let id = described.split_whitespace().skip_while(|word| *word != "TopicId:").nth(1).unwrap();
    let remedy = format!("accept_new_topic(\"{}\", \"{id}\")", topic.name);
    let accepting = |id| topic.source().accept_new_topic(&topic.name, id);
    assert_error(copier.run(accepting("other")), ErrorKind::Data, &["made anew", &remedy]);
    for _ in 0..2 {
        copier.run(accepting(id)).unwrap();
        assert_eq!(copier.rows(), Vec::from_iter(0..30));
    }

    // A query that never read the old topic starts where it is told to.
    let fresh = Copier::new();
    fresh.run(accepting(id).start(Start::Latest)).unwrap();
    assert_eq!(fresh.rows(), [0; 0]);
}

#[test]
fn retention_that_has_passed_several_partitions_is_one_error() {
    let name = unique("aged");
    let topic = NewTopic::new(&name, 2, TopicReplication::Fixed(3)).set("retention.ms", "60000");
    let (topic, copier) = (Topic::create(topic), Copier::new());
    copier.run(topic.source()).unwrap();
    topic.send(
        [0, 1, 1].map(|partition| topic.record(partition).payload(b"0").timestamp(recently())),
    );
    eventually("retention deletes them", || [topic.bounds(0).0, topic.bounds(1).0] == [1, 2]);
    topic.add(1, [7]);

    let remedy = format!("`accept_gap(\"{name}\", 0, 0..1).accept_gap(\"{name}\", 1, 0..2)`");
    assert_error(copier.run(topic.source()), ErrorKind::Data, &[&remedy]);
    copier.run(topic.source().accept_gap(&name, 0, 0..1).accept_gap(&name, 1, 0..2)).unwrap();
    assert_eq!(copier.rows(), [7]);
}

#[test]
fn compaction_is_no_loss_even_of_the_last_record_read() {
    let settings =
        [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    let (topic, copier) = (Topic::with("compacted", &settings), Copier::new());
    let put = |key: &str, value: i64| {
        topic.send([topic.record(0).key(key.as_bytes()).payload(value.to_string().as_bytes())]);
        std::thread::sleep(millis(5));
    };
    put("a", 0);
    copier.run(topic.source()).unwrap();
    (1..4).for_each(|value| put("a", value));
    put("b", 4);
    eventually("the topic is compacted", || topic.values::<i64>() == [3, 4]);
    copier.run(topic.source()).unwrap();
    assert_eq!(copier.rows(), [0, 3, 4]);
}

#[test]
fn a_value_that_has_changed_on_the_brokers_disks_fails_the_query() {
    let topic = Topic::new("damaged", 1);
    topic.add(0, [1234567]);
    for broker in BROKERS {
        let path = brokers::path(&format!("{broker}/{}-0/{:020}.log", topic.name, 0));
        let bytes = std::fs::read(&path).unwrap();
        let Some(at) = bytes.windows(7).position(|it| it == b"1234567") else { continue };
        std::fs::File::options().write(true).open(path).unwrap().write_at(b"9", at as u64).unwrap();
    }
    let read = Copier::new().run(topic.source());
    topic.delete();
    assert_error(read, ErrorKind::Io, &["partition 0, offset 0", "CRC"]);
}

#[test]
fn a_pattern_outlives_one_of_its_topics() {
    for reading in READINGS {
        let (prefix, copier) = (unique("going"), Copier::new());
        let (kept, dropped) = (Topic::new(&prefix, 1), Topic::new(&prefix, 1));
        dropped.add(0, [0]);
        let source = kafka().subscribe_pattern(format!("{prefix}.*"));
        let query = copier.start(source.discovery_interval(millis(50)), reading).unwrap();
        copier.expect(&query, [0]);
        dropped.delete();
        kept.add(0, [1]);
        copier.expect(&query, [0, 1]);
        query.drain().unwrap();
    }
}

#[test]
fn a_topic_that_is_deleted_with_records_unread_fails_the_query() {
    let (prefix, session, gate) = (unique("going"), session(), Arc::new(Barrier::new(2)));
    let topic = Topic::new(&prefix, 1);
    topic.add(0, 0..3);
    let source = kafka().subscribe_pattern(format!("{prefix}.*")).max_offsets_per_trigger(1);
    let (held, first) = (gate.clone(), Once::new());
    let messages = session.read_stream().source(source.discovery_interval(millis(0)));
    let offsets = messages.load::<Message<String, i64>>().unwrap().map(move |message| {
        first.call_once(|| {
            held.wait();
            held.wait();
        });
        message.offset
    });
    let query = offsets.write_stream().sink(MemorySink::new()).start().unwrap();
    gate.wait();
    topic.delete();
    gate.wait();
    let says = [&*topic.name, "..3 were deleted before they were read", "accept_gap"];
    assert_error(query.process_all_available(), ErrorKind::Data, &says);
}
