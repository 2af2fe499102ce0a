//! A sink that is slower than its source holds the source back.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use penstock::connector::{AnyMode, AnyTrigger, Sink};
use penstock::connectors::{Forward, Rate};
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::{ErrorKind, StreamingQuery};

use super::rig::*;
use crate::topic::Topic;

/// Whether the trigger is `real_time`, and whether the rows cross an exchange.
const CASES: [(bool, bool); 4] = [(false, false), (false, true), (true, false), (true, true)];

fn start(
    rows: Dataset<u64>,
    (real_time, exchange): (bool, bool),
    sink: impl Sink<u64, Modes = AnyMode, Triggers = AnyTrigger>,
) -> StreamingQuery {
    let rows: Dataset<u64, Stream<Untimed, Unbounded>> = match exchange {
        true => stream_query! { from n in rows; distinct by n; }.weaken(),
        false => rows.weaken(),
    };
    let writer = rows.write_stream().sink(sink).checkpoint_store(MemoryStore::new());
    match real_time {
        true => writer.trigger(Trigger::real_time(millis(5))).start().unwrap(),
        false => writer.start().unwrap(),
    }
}

#[test]
fn a_slow_immediate_sink_keeps_the_source_close() {
    const ROWS: u64 = 30_000;
    for case in CASES {
        let (session, topic) = (session(2), Topic::<u64>::new(2));
        topic.add_to_each((0..ROWS).map(|n| (n as usize % 2, n)));
        let [written, lead] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
        let slow = foreach({
            let (topic, written, lead) = (topic.clone(), written.clone(), lead.clone());
            move |_: u64| {
                let before = written.fetch_add(1, SeqCst);
                if before % 200 == 0 {
                    std::thread::sleep(millis(1));
                    let read = topic.log().rows_read;
                    lead.fetch_max(read.saturating_sub(written.load(SeqCst)), SeqCst);
                }
                Ok(())
            }
        });
        start(read(&session, topic), case, slow).process_all_available().unwrap();
        assert_eq!(written.load(SeqCst), ROWS as usize);
        assert!(lead.load(SeqCst) < 10_000, "{case:?}: the source led by {lead:?} rows");
    }
}

#[test]
fn a_staged_sink_that_takes_nothing_stops_an_endless_source() {
    for case in CASES {
        let session = Session::builder().workers(2).max_batch_bytes(1 << 16).build().unwrap();
        let count = Arc::new(AtomicUsize::new(0));
        let rows = read(&session, Rate::per_second(1_000_000_000)).map({
            let count = count.clone();
            move |_| count.fetch_add(1, SeqCst) as u64
        });
        let (sink, results) = Forward::channel(1);
        let query = start(rows, case, sink);
        // That nothing happens can only be seen by waiting.
        eventually(|| {
            let before = count.load(SeqCst);
            std::thread::sleep(millis(100));
            assert!(before < 2_000_000, "{case:?}: the source was not held back");
            before > 0 && count.load(SeqCst) == before
        });
        drop(results);
        assert_fails(query.await_termination(), ErrorKind::Io, "has been dropped");
    }
}

#[test]
fn a_source_that_was_held_back_goes_on_and_loses_nothing() {
    const ROWS: u64 = 150_000;
    let (session, topic) = (session(2), Topic::<u64>::new(1));
    let (sink, results) = Forward::channel(4096);
    let mut results = futures::executor::block_on_stream(results);
    let query = start(read(&session, topic.clone()), (true, false), sink);
    topic.add(0, 0..5000);
    assert_eq!(results.next(), Some(0));
    topic.add(0, 5000..ROWS);
    eventually(|| topic.log().rows_read > 70_000);
    assert!(results.take(ROWS as usize - 1).eq(1..ROWS));
    query.stop().unwrap();
}
