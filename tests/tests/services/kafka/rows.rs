//! Rows arrive as they are and in their order, and those that cannot are dealt with.

use std::sync::atomic::{AtomicBool, Ordering};

use penstock::ErrorKind;
use penstock::connector::BadRow;
use penstock::connectors::kafka::{KafkaSink, Outgoing};
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use rdkafka::producer::Producer as _;
use serde_json::{Value, json};

use super::rig::*;
use super::sink::Writing;
use crate::inputs::{Payment, Setting, one_payment, three_settings};

fn copy<T: Record>(files: Files, sink: KafkaSink<T>) {
    let session = session();
    let writer = session.read_stream().source(files).load::<T>().unwrap().write_stream().sink(sink);
    let writer = writer.checkpoint_store(MemoryStore::new()).trigger(Trigger::available_now());
    writer.start().unwrap().await_termination().unwrap();
}

fn assert_source_order(form: fn(KafkaSink<Setting>) -> KafkaSink<Setting>) {
    // Which worker reads a file, and when, differs from run to run.
    for _ in 0..5 {
        let (topic, input) = (Topic::new("order", 2), three_settings());
        let sink = kafka().sink(&topic.name).key(|row: &Setting| row.k.to_string());
        copy(Files::csv(input.path()), form(sink));
        let values: Vec<_> = topic.values::<Setting>().into_iter().map(|row| row.v).collect();
        assert_eq!(values, ["first", "second", "third"]);
    }
}

#[test]
fn a_transaction_has_a_keys_rows_in_source_order() {
    assert_source_order(|sink| sink);
}

#[test]
fn an_immediate_sink_sends_a_keys_rows_in_source_order() {
    assert_source_order(KafkaSink::immediate);
}

#[test]
fn a_transaction_that_is_written_again_keeps_its_order() {
    let (topic, writing) = (Topic::new("again", 1), Writing::of([0]));
    let query = writing.start(kafka().sink(&topic.name).key(|_| "one")).unwrap();
    query.process_all_available().unwrap();
    let id = format!("penstock-{}-{}", query.id(), query.last_progress().unwrap().sink.name);
    topic.begin_as(&id, [-1]).abort_transaction(PATIENCE).unwrap();
    writing.input.add(1..500);
    query.process_all_available().unwrap();
    assert_eq!(topic.values::<i64>(), Vec::from_iter(0..500));
}

#[test]
fn a_row_is_converted_once_whatever_its_serde_attributes() {
    let (topic, input) = (Topic::new("payments", 1), one_payment());
    copy::<Payment>(Files::json(input.path()), kafka().sink(&topic.name).immediate());
    copy::<Payment>(Files::json(input.path()), kafka().sink(&topic.name));
    let payment = json!({ "amount": 700, "weight": 3 });
    assert_eq!(topic.values::<Value>(), [payment.clone(), payment]);
}

/// It cannot write 2, 3 or 4.
fn choosy(topic: &Topic) -> KafkaSink<i64> {
    kafka().sink(&topic.name).encode(|number| match number {
        2 => Err("no schema".into()),
        3 => Ok(Outgoing::new("3").timestamp(Timestamp::EPOCH)),
        4 => Ok(Outgoing::new("4").partition(-1)),
        number => Ok(Outgoing::json(number)?),
    })
}

fn assert_bad_rows(form: fn(KafkaSink<i64>) -> KafkaSink<i64>) {
    let (topic, session, input) = (Topic::new("choosy", 1), session(), MemoryStream::new());
    input.add(1..=5);
    let writer = || {
        let numbers = session.read_stream().source(input.clone()).load::<i64>().unwrap();
        let writer = numbers.write_stream().sink(form(choosy(&topic)));
        writer.checkpoint_store(MemoryStore::new()).trigger(Trigger::available_now())
    };
    let letters = MemorySink::<BadRow>::new();
    writer().dead_letters(letters.clone()).start().unwrap().await_termination().unwrap();
    assert_eq!(topic.values::<i64>(), [1, 5]);
    let causes = format!("{:?}", letters.rows());
    assert_eq!(letters.rows().len(), 3, "{causes}");
    assert!(["no schema", "1970", "no partition -1"].iter().all(|cause| causes.contains(cause)));
    assert_error(writer().start().unwrap().await_termination(), ErrorKind::Data, &["no schema"]);
}

#[test]
fn a_row_that_an_immediate_sink_cannot_write_is_a_bad_row() {
    assert_bad_rows(KafkaSink::immediate);
}

#[test]
fn a_row_that_a_transactional_sink_cannot_encode_is_a_bad_row() {
    assert_bad_rows(|sink| sink);
}

#[test]
fn a_row_that_cannot_be_encoded_is_not_committed() {
    let (topic, writing) = (Topic::new("choosy", 1), Writing::of([1, 2]));
    assert_error(writing.run(choosy(&topic)), ErrorKind::Data, &["no schema"]);
    let keyed = kafka().sink(&topic.name).key(|number| ["a", "b"][*number as usize]);
    assert_error(writing.run(keyed), ErrorKind::User, &["out of bounds"]);
    let query = writing.run(kafka().sink(&topic.name)).unwrap();
    assert_eq!(query.recent_progress().iter().map(|batch| batch.num_input_rows).sum::<u64>(), 2);
    assert_eq!(topic.values::<i64>(), [1, 2]);
}

#[test]
fn a_committed_row_without_a_record_is_named_and_waits_for_a_better_encoder() {
    let (topic, writing) = (Topic::new("choosy", 1), Writing::of([1, 2]));
    // It passes the check of 2, and fails when that row is published.
    let checked = AtomicBool::new(false);
    let fickle = kafka().sink(&topic.name).encode(move |number| match number {
        2 if checked.swap(true, Ordering::SeqCst) => Err("no schema".into()),
        number => Ok(Outgoing::json(number)?),
    });
    let says = ["row 2 of batch 0", "no schema", "kept in the checkpoint", "`encode`"];
    assert_error(writing.run(fickle), ErrorKind::User, &says);
    assert_error(writing.run(choosy(&topic)), ErrorKind::User, &says);
    let keyed = kafka().sink(&topic.name).key(|number| ["a", "b"][*number as usize]);
    assert_error(writing.run(keyed), ErrorKind::User, &["row 2 of batch 0", "out of bounds"]);
    writing.run(kafka().sink(&topic.name)).unwrap();
    assert_eq!(topic.values::<i64>(), [1, 2]);
}
