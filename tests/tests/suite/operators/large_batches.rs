//! A large batch runs as if it had come live: the watermark moves within it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use penstock::connector::TimeOrder;
use penstock::prelude::*;
use penstock::{NoDataBatches, SessionBuilder};

use super::rig::{at, by_ten_seconds, counted, sorted};
use crate::topic::Topic;

/// Times in seconds, of which each 4 are a MiB.
fn heavy(times: impl IntoIterator<Item = i64>) -> Topic<i64> {
    let topic = Topic::new(1).weighing(256 << 10);
    topic.add(0, times);
    topic
}

/// Sources that say in each of the ways how early their unread rows are.
fn each_kind(topic: Topic<i64>) -> [Topic<i64>; 4] {
    let sized = topic.clone().in_splits_of(Some(4));
    let by_split = |topic: &Topic<i64>| topic.clone().in_time_order(TimeOrder::BySplit);
    [by_split(&topic), by_split(&sized), topic, sized]
}

/// Any input here is one batch, which evicts after every 64 rows.
fn settings() -> SessionBuilder {
    Session::builder().workers(2).max_batch_bytes(1 << 30)
}

/// The most rows that had been read and were not yet in a closed window, and those in state at the commit.
fn most_open(settings: SessionBuilder, source: Topic<i64>) -> (i64, u64) {
    let session = settings.build().unwrap();
    let (open, most) = (Arc::new(AtomicI64::new(0)), Arc::new(AtomicI64::new(0)));
    let (added, taken, noted) = (open.clone(), open, most.clone());
    let query = stream_query! {
        from time in session.read_stream().source(source).load::<i64>().unwrap();
        watermark at(time) delay 1s;
        let _ = noted.fetch_max(added.fetch_add(1, SeqCst), SeqCst);
        window tumbling(2s);
        aggregate n = count();
        select taken.fetch_sub(n, SeqCst);
        into MemorySink::new();
        trigger once();
    };
    let query = query.start().unwrap();
    query.await_termination().unwrap();
    (most.load(SeqCst), query.recent_progress()[0].state_operators[0].num_rows_total)
}

#[test]
fn windows_close_while_it_is_read() {
    for source in each_kind(heavy(0..1000)) {
        let (most, saved) = most_open(settings(), source);
        assert!(most < 200 && saved == 1, "{most} rows were open, and {saved} windows saved");
    }
}

#[test]
fn the_watermark_stays_under_sparks_rules_and_for_a_source_in_no_order() {
    let (ordered, never) = (heavy(0..200), NoDataBatches::Never);
    assert_eq!(most_open(settings().spark_boundaries(), ordered.clone()), (199, 100));
    assert_eq!(most_open(settings().no_data_batches(never), ordered.clone()), (199, 100));
    assert_eq!(most_open(settings(), ordered.in_time_order(TimeOrder::None)), (199, 1));
}

#[test]
fn rows_that_are_not_in_order_of_time_are_all_counted() {
    let newest_first = Vec::from_iter((0..300).rev());
    let by_customer =
        Vec::from_iter((0..30).flat_map(|first| (0..10).map(move |n| first + 30 * n)));
    let one_wrong_date =
        Vec::from_iter((0..300).map(|time| if time == 99 { 1 << 20 } else { time }));
    for times in [newest_first, by_customer, one_wrong_date] {
        for source in each_kind(heavy(times.clone())) {
            let (session, sink) = (settings().build().unwrap(), MemorySink::new());
            let times = session.read_stream().source(source).load().unwrap();
            let query = by_ten_seconds(times, secs(5)).write_stream().sink(sink.clone());
            let query = query.start().unwrap();
            query.drain().unwrap();
            assert_eq!(sink.rows().iter().map(|(_, rows)| rows).sum::<i64>(), 300);
        }
    }
}

#[test]
fn update_mode_writes_each_window_once() {
    for source in each_kind(heavy(0..400)) {
        let (session, sink) = (settings().build().unwrap(), MemorySink::new());
        let query = stream_query! {
            from time in session.read_stream().source(source).load::<i64>().unwrap();
            watermark at(time) delay 1s;
            window sliding(60s, every 20s);
            group by key = time % 3 + time / 50;
            aggregate n = count();
            select ((key, window.start.as_secs()), n);
            into sink.clone();
            mode Update;
        };
        let query = query.start().unwrap();
        query.drain().unwrap();
        let mut expected = BTreeMap::new();
        for (time, back) in (0..400_i64).flat_map(|time| [0, 20, 40].map(|back| (time, back))) {
            *expected.entry((time % 3 + time / 50, time / 20 * 20 - back)).or_insert(0) += 1;
        }
        assert_eq!(sorted(sink.rows()), Vec::from_iter(expected));
        assert_eq!(counted(&query, |step| step.late), 0);
    }
}
