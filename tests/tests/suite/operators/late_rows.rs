//! `late into` after each stateful clause, and closing windows early by a drain.

use penstock::prelude::*;
use penstock::{ErrorKind, StreamingQuery};

use super::rig::{Rig, assert_mentions, at, by_ten_seconds, counted, sorted};

type Times = Dataset<i64, Stream<Watermarked>>;

fn marked(times: Dataset<i64>) -> Times {
    times.watermark(|time| at(*time), secs(5))
}

/// Feeds three rows in time and two late ones, and gives the query's results once it is drained.
fn with_late_rows(
    start: impl Fn(Times, MemorySink<i64>, MemorySink<i64>) -> penstock::Result<StreamingQuery>,
) -> Vec<i64> {
    let (rig, results, late) = (Rig::new(), MemorySink::new(), MemorySink::new());
    let query = start(marked(rig.rows()), results.clone(), late.clone()).unwrap();
    rig.feed(&query, [1, 100]);
    rig.feed(&query, [2, 101, 2]);
    query.drain().unwrap();
    assert_eq!((late.rows(), counted(&query, |step| step.late)), (vec![2, 2], 2));
    sorted(results.rows())
}

/// Runs clauses on rows called `$time`, with `late into` after them.
macro_rules! results {
    ($time:ident, [$($clauses:tt)+], $result:ident) => {
        with_late_rows(|times, results, late| {
            stream_query! {
                from $time in times;
                $($clauses)+;
                late into late;
                select $result;
                into results;
            }
            .start()
        })
    };
}

struct Echo;

impl Process for Echo {
    type Key = i64;
    type In = i64;
    type State = ();
    type Out = i64;
    type Timers = EventTimers;

    fn on_row(&self, time: i64, cx: &mut Context<Self>) -> Result<(), BoxError> {
        cx.emit(time);
        Ok(())
    }
}

#[test]
fn after_an_aggregate() {
    assert_eq!(results!(t, [window tumbling(10s); aggregate n = count()], n), [1, 2]);
    assert_eq!(
        results!(t, [window sliding(10s, every 5s); aggregate n = count()], n),
        [1, 1, 2, 2]
    );
    assert_eq!(results!(t, [window session(5s); aggregate n = count()], n), [1, 2]);
}

#[test]
fn after_distinct_top_and_process() {
    assert_eq!(results!(t, [distinct by t within watermark], t), [1, 100, 101]);
    assert_eq!(results!(t, [distinct], t), [1, 100, 101]);
    assert_eq!(results!(t, [window tumbling(10s); top 1 by t desc], t), [1, 101]);
    assert_eq!(results!(t, [group by t; process echo = Echo], echo), [1, 100, 101]);
}

#[test]
fn after_a_join_for_each_side() {
    let (rig, other) = (Rig::new(), MemoryStream::new());
    let (pairs, late_left, late_right) = Default::default();
    let right = marked(rig.session.read_stream().source(other.clone()).load().unwrap());
    let joined = stream_query! {
        from l in marked(rig.rows());
        join r in right on l % 10 == r % 10 within 0s..=10s;
        late into MemorySink::clone(&late_left), MemorySink::clone(&late_right);
        select (l, r);
        into MemorySink::clone(&pairs);
    };
    let query = joined.start().unwrap();
    other.add([110]);
    rig.feed(&query, [100]);
    other.add([12]);
    rig.feed(&query, [2]);
    assert_eq!(
        (pairs.rows(), late_left.rows(), late_right.rows()),
        (vec![(100, 110)], vec![2], vec![12])
    );
}

#[test]
fn a_row_behind_the_watermark_is_not_late_while_its_window_is_open() {
    let (rig, sink) = (Rig::new(), MemorySink::new());
    let query = by_ten_seconds(rig.rows(), secs(0)).write_stream().sink(sink.clone()).start();
    let query = query.unwrap();
    rig.feed(&query, [19]);
    rig.feed(&query, [10, 9]);
    query.drain().unwrap();
    assert_eq!((sink.rows(), counted(&query, |step| step.late)), (vec![(10, 2)], 1));
}

#[test]
fn stop_leaves_windows_open_and_drain_closes_them_for_good() {
    let (rig, sink) = (Rig::new(), MemorySink::new());
    let writer = || {
        let counts = by_ten_seconds(rig.rows(), secs(5));
        counts.write_stream().sink(sink.clone()).checkpoint_store(rig.store.clone())
    };
    let query = writer().start().unwrap();
    rig.feed(&query, [1, 21]);
    query.stop().unwrap();
    assert_eq!(sink.take(), [(0, 1)]);

    let query = writer().start().unwrap();
    rig.input.add([22, 31]);
    query.drain().unwrap();
    assert_eq!(sorted(sink.take()), [(20, 2), (30, 1)]);

    let refusal = writer().start().unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Query);
    assert_mentions(refusal, &["resume_after_drain"]);

    // The drain has not moved the watermark, so the open window starts again.
    let query = writer().resume_after_drain().start().unwrap();
    rig.feed(&query, [2, 32, 50]);
    query.stop().unwrap();
    assert_eq!(sink.take(), [(30, 1)]);
    writer().start().unwrap().drain().unwrap();
    assert_eq!(sink.take(), [(50, 1)]);
}

#[test]
fn a_trigger_drains_only_when_asked() {
    for trigger in [Trigger::once(), Trigger::available_now()] {
        for (trigger, expected) in [(trigger, vec![]), (trigger.then_drain(), vec![(0, 2)])] {
            let (rig, sink) = (Rig::new(), MemorySink::new());
            rig.input.add([1, 2]);
            let writer = by_ten_seconds(rig.rows(), secs(5)).write_stream().sink(sink.clone());
            writer.trigger(trigger).start().unwrap().await_termination().unwrap();
            assert_eq!(sink.rows(), expected, "{trigger:?}");
        }
    }
}
