//! Records that are deleted before they are read.

use std::sync::{Arc, Barrier, Once};

use penstock::ErrorKind;
use penstock::connectors::kafka::Message;
use penstock::prelude::*;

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

/// Holds the query up in its first ten records, with its queue full, and meanwhile writes offsets
/// up to 40 and deletes those up to 35. Gives the offsets that it reads.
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
    topic.add(0, 10..40);
    topic.delete_before(0, 35);
    gate.wait();
    query.process_all_available().map(|()| sink.rows())
}

#[test]
fn retention_that_overtakes_a_running_query_fails_it_or_is_accepted() {
    for reading in READINGS {
        let says = ["partition 0: the offsets 10..35 were deleted"];
        assert_error(overtaken(reading, false), ErrorKind::Data, &says);
        assert_eq!(overtaken(reading, true).unwrap(), Vec::from_iter((0..10).chain(35..40)));
    }
}

#[test]
fn a_topic_that_was_made_anew_is_refused() {
    let (topic, copier) = (Topic::new("anew", 1), Copier::new());
    topic.add(0, 0..3);
    copier.run(topic.source()).unwrap();
    topic.delete();
    assert_error(copier.run(topic.source()), ErrorKind::Query, &["does not exist"]);
    let topic = Topic::named(topic.name, 1);
    topic.add(0, [3]);
    assert_error(copier.run(topic.source()), ErrorKind::Data, &["ends at offset 1", "made anew"]);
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
