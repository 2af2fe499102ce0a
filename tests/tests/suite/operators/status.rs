//! What a query says of where its rows went, and of what it is waiting for.

use penstock::monitor::HoldReason;
use penstock::prelude::*;
use penstock::testing::{TestInput, TestQuery};

use super::rig::{at, by_ten_seconds, counting, on_three_workers};

#[test]
fn the_counts_of_a_batch_account_for_every_row() {
    let lines = TestInput::<String>::new();
    let test = on_three_workers().start(|session| {
        let kept = stream_query! {
            from line in session.read(lines);
            let time = line.parse::<i64>()?;
            where time % 7 != 0;
            watermark at(time) delay 0s;
            distinct by time within watermark;
            name "once";
            select time;
        };
        Ok(kept.write_stream().skip_bad_rows())
    });
    let mut test = test.unwrap();
    test.add(lines, ["50".into()]);
    test.step().unwrap();
    test.add(lines, ["x", "7", "14", "1", "2", "3", "51", "51", "52"].map(String::from));
    assert_eq!(test.step().unwrap().len(), 2);

    let batches = test.query().recent_progress();
    let batch = batches.iter().rfind(|batch| batch.num_input_rows > 0).unwrap();
    let (mut dropped, mut before) = ([0; 4], None::<&penstock::monitor::StepProgress>);
    for step in &batch.steps {
        let own = [step.rejected, step.filtered, step.late, step.duplicate];
        assert_eq!(step.input, step.output + own.iter().sum::<u64>(), "{step:?}");
        assert_eq!(step.input, before.map_or(9, |before| before.output), "{step:?}");
        assert_eq!(step.inputs, Vec::from_iter(before.map(|before| before.name.clone())));
        (dropped, before) = (std::array::from_fn(|at| dropped[at] + own[at]), Some(step));
    }
    assert_eq!((dropped, batch.sink.num_output_rows), ([1, 2, 3, 1], 2));
    assert_eq!(batch.sink.input, before.map(|last| last.name.clone()));
}

#[test]
fn the_status_names_the_stream_that_holds_the_watermark() {
    let inputs = [(); 2].map(|()| TestInput::<i64>::new());
    let test = TestQuery::start(|session| {
        let [busy, quiet] = inputs.map(|times| session.read(times).watermark(|t| at(*t), secs(2)));
        let counts = stream_query! {
            from _time in busy;
            union quiet;
            window tumbling(10s);
            aggregate n = count();
            select n;
        };
        Ok(counts.write_stream())
    });
    let mut test = test.unwrap();
    test.add(inputs[0], [3, 25]);
    assert!(test.step().unwrap().is_empty());
    assert_eq!(
        test.query().status().to_string(),
        "Waiting for data to arrive. The watermark has not started. It waits for source \
         `source-1`, which has given it no row. The next window closes when the watermark \
         reaches 1970-01-01T00:00:10Z."
    );

    for (time, source, latest) in [(14, "source-1", 14), (29, "source-0", 25)] {
        test.add(inputs[1], [time]);
        assert_eq!(test.step().unwrap(), [1]);
        let status = test.query().status();
        let holder = status.watermark_holder.unwrap();
        assert_eq!((&*holder.source, holder.latest), (source, Some(at(latest))));
        assert_eq!(holder.reason, HoldReason::CaughtUp);
        assert_eq!(status.next_window_close, Some(at((latest - 2) / 10 * 10 + 10)));
    }
}

#[test]
fn the_next_close_is_known_after_a_restart_and_is_absent_with_no_open_window() {
    let (mut test, times) = counting(secs(5));
    assert_eq!(test.query().status().next_window_close, None);
    test.add(times, [31, 44]);
    test.step().unwrap();
    test.crash_and_restart().unwrap();
    assert_eq!(test.query().status().next_window_close, Some(at(40)));
    test.drain().unwrap();
    assert_eq!(test.query().status().next_window_close, None);
}

#[test]
fn the_next_close_allows_for_a_join_that_holds_rows_back() {
    let times = TestInput::<i64>::new();
    let test = TestQuery::start(|session| {
        let marked = session.read(times).watermark(|time| at(*time), secs(0));
        let counts = stream_query! {
            from a in marked.clone();
            join b in marked on a == b within 0s..=30s;
            window tumbling(10s);
            aggregate n = count();
            select (window.start.as_secs(), n);
        };
        Ok(counts.write_stream())
    });
    let mut test = test.unwrap();
    test.add(times, [1]);
    test.step().unwrap();
    let close = test.query().status().next_window_close.unwrap();
    let on_time = (close.as_micros() + 999_999) / 1_000_000;
    for (time, rows) in [(on_time - 1, vec![]), (on_time, vec![(0, 1)])] {
        test.add(times, [time]);
        assert_eq!(test.step().unwrap(), rows, "at {time}");
    }
}

#[test]
fn a_query_with_no_watermark_has_no_holder() {
    let times = TestInput::<i64>::new();
    let plain = TestQuery::start(|session| Ok(session.read(times).write_stream())).unwrap();
    assert_eq!(plain.query().status().watermark_holder, None);
    let marked =
        TestQuery::start(|session| Ok(by_ten_seconds(session.read(times), secs(0)).write_stream()));
    let holder = marked.unwrap().query().status().watermark_holder.unwrap();
    assert_eq!(holder.reason, HoldReason::NoRows);
}
