//! `late into` after each stateful clause, and closing windows early by a drain.

use penstock::ErrorKind;
use penstock::prelude::*;
use penstock::testing::{TestInput, TestOutput, TestQuery};

use super::rig::{
    Rig, assert_mentions, at, by_ten_seconds, counted, counting, on_three_workers, sorted,
};

type Times = Dataset<i64, Stream<Watermarked>>;

fn marked(times: Dataset<i64>) -> Times {
    times.watermark(|time| at(*time), secs(5))
}

/// Runs clauses on rows called `$time`, with `late into` after them. It feeds three rows in time
/// and two late ones, and gives the results once the query is drained.
macro_rules! results {
    ($time:ident, [$($clauses:tt)+], $result:ident) => {{
        let (times, late) = (TestInput::new(), TestOutput::new());
        let test = on_three_workers().start(|session| {
            let results = stream_query! {
                from $time in marked(session.read(times));
                $($clauses)+;
                late into session.write(late);
                select $result;
            };
            Ok(results.write_stream())
        });
        with_late_rows(test.unwrap(), times, late)
    }};
}

fn with_late_rows(
    mut test: TestQuery<i64>,
    times: TestInput<i64>,
    late: TestOutput<i64>,
) -> Vec<i64> {
    test.add(times, [1, 100]);
    let mut results = test.step().unwrap();
    test.add(times, [2, 101, 2]);
    results.extend(test.drain().unwrap());
    assert_eq!((test.collect(late), counted(test.query(), |step| step.late)), (vec![2, 2], 2));
    test.check_crashes().unwrap();
    sorted(results)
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
    let ([left, right], late) =
        ([(); 2].map(|()| TestInput::new()), [(); 2].map(|()| TestOutput::new()));
    let test = on_three_workers().start(|session| {
        let joined = stream_query! {
            from l in marked(session.read(left));
            join r in marked(session.read(right)) on l % 10 == r % 10 within 0s..=10s;
            late into session.write(late[0]), session.write(late[1]);
            select (l, r);
        };
        Ok(joined.write_stream())
    });
    let mut test = test.unwrap();
    for (l, r, pairs) in [(100, 110, vec![(100, 110)]), (2, 12, vec![])] {
        test.add(left, [l]);
        test.add(right, [r]);
        assert_eq!(test.step().unwrap(), pairs);
    }
    assert_eq!(late.map(|side| test.collect(side)), [[2], [12]]);
    test.check_crashes().unwrap();
}

#[test]
fn a_row_behind_the_watermark_is_not_late_while_its_window_is_open() {
    let (mut test, times) = counting(secs(0));
    test.add(times, [19]);
    test.step().unwrap();
    test.add(times, [10, 9]);
    assert_eq!(test.drain().unwrap(), [(10, 2)]);
    assert_eq!(counted(test.query(), |step| step.late), 1);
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

#[test]
fn late_rows_are_kept_whichever_mode_comes_first() -> Result<(), BoxError> {
    use penstock::OutputMode;
    for [first, second] in
        [[OutputMode::Complete, OutputMode::Append], [OutputMode::Append, OutputMode::Complete]]
    {
        let (session, input, late) = (Session::new()?, MemoryStream::new(), MemorySink::new());
        let counts = stream_query! {
            from second in session.read_stream().source(input.clone()).load::<i64>()?;
            watermark Timestamp::from_secs(second) delay 0s;
            window tumbling(10s);
            aggregate n = count();
            late into late.clone();
            select n;
        };
        let writer = counts.clone().write_stream().output_mode(first).sink(MemorySink::new());
        let query = writer.also(counts, second, MemorySink::new()).start()?;
        for second in [1, 25, 2] {
            input.add([second]);
            query.process_all_available()?;
        }
        assert_eq!(late.rows(), [2], "{first} mode first");
    }
    Ok(())
}
