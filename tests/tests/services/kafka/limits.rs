//! A topic's limit on sizes, a quota, and a marker that the brokers have lost.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::executor::block_on;
use penstock::ErrorKind;
use penstock::connectors::kafka::{Message, Outgoing, Raw};
use penstock::prelude::*;
use rdkafka::admin::AdminOptions;

use super::brokers;
use super::rig::*;
use super::sink::{Writing, gated};

fn of_size(size: &i64) -> Result<Outgoing, BoxError> {
    Ok(Outgoing::new(vec![b'x'; *size as usize]))
}

#[test]
fn batches_fit_a_small_limit_and_records_may_fill_a_large_one() {
    let small = Topic::with("small", &[("max.message.bytes", "3000")]);
    let large = Topic::with("large", &[("max.message.bytes", "6000000")]);
    for immediate in [false, true] {
        let sink = |topic: &Topic| match kafka().sink(&topic.name).encode(of_size) {
            sink if immediate => sink.immediate(),
            sink => sink,
        };
        Writing::of([100; 2000]).run(sink(&small)).unwrap();
        Writing::of([5_000_000]).run(sink(&large)).unwrap();
        let says = [&*small.name, "a record of 2990 bytes", "max.message.bytes"];
        assert_error(Writing::of([2990]).run(sink(&small)), ErrorKind::Data, &says);
    }
    assert_eq!((small.committed().len(), small.written().len()), (4000, 4000));
    let read =
        session().read().source(large.source().value(Raw)).load::<Message<String, Vec<u8>>>();
    let sizes = read.unwrap().map(|message| message.value.unwrap().len()).collect();
    assert_eq!(sizes.unwrap(), [5_000_000; 2]);
}

#[test]
fn an_epoch_that_outlasts_a_transaction_is_written_in_several() {
    let (topic, client) = (Topic::new("slow", 1), unique("throttled"));
    let quota = ["--alter", "--add-config", "producer_byte_rate=200000", "--client", &client];
    brokers::tool("ConfigCommand", &quota);
    let kafka = kafka().set("client.id", &client).set("transaction.timeout.ms", 3000);
    let sink = || kafka.sink(&topic.name).encode(|n: &i64| Ok(Outgoing::new(format!("{n:2000}"))));
    // The brokers let the first ten seconds' worth through at once.
    let writing = Writing::of(0..2200);
    let query = writing.start(sink()).unwrap();
    eventually("a part is committed", || topic.bounds(0).1 > 0 && !topic.committed().is_empty());
    let crashed = writing.backup();
    assert!(topic.committed().len() < 2200, "the quota has not slowed it");
    query.stop().unwrap();

    writing.start_from(crashed.path(), sink()).unwrap().process_all_available().unwrap();
    assert!(topic.values::<i64>() == Vec::from_iter(0..2200));
}

#[test]
fn a_run_that_needs_a_marker_which_is_gone_asks_the_user() {
    for is_written in [true, false] {
        let (topic, writing) = (Topic::new("forgotten", 1), Writing::of([1]));
        let (crashed, query_id) = if is_written {
            let (sink, gate) = gated(&topic, 1);
            let query = writing.start(sink).unwrap();
            gate.wait();
            let crashed = writing.backup();
            gate.wait();
            query.process_all_available().and(query.stop()).unwrap();
            (crashed, query.id().to_owned())
        } else {
            let checked = AtomicBool::new(false);
            let failing = kafka().sink(&topic.name).encode(move |row| {
                match checked.swap(true, Ordering::SeqCst) {
                    true => Err("a crash after the commit".into()),
                    false => Ok(Outgoing::json(row)?),
                }
            });
            let query = writing.start(failing).unwrap();
            query.await_termination().unwrap_err();
            (writing.backup(), query.id().to_owned())
        };
        let group = format!("penstock-{query_id}-sink-0");
        block_on(admin().delete_groups(&[&group], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();

        let sink = || kafka().sink(&topic.name);
        let run = |sink| writing.start_from(crashed.path(), sink).and_then(|query| query.drain());
        for sink in [sink(), sink().assume_written(1, true)] {
            assert_error(run(sink), ErrorKind::Query, &[&group, "assume_written(0, true)"]);
        }
        run(sink().assume_written(0, is_written)).unwrap();
        assert_eq!(topic.values::<i64>(), [1]);
    }
}
