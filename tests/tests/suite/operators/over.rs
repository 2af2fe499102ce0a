//! `over`, against a model that aggregates each row's frame afresh.

use std::collections::BTreeSet;

use penstock::prelude::*;
use penstock::testing::{TestInput, TestOutput};
use penstock::window::Frame;
use serde_json::{Value, json};

use super::model::{Event, cases, in_time_order};
use super::rig::{assert_mentions, at, counted, on_three_workers, session};

/// What the query gives for the row at `at`, whose frame is `start..end` of its key's rows.
fn expected_row(rows: &[&Event], at: usize, (start, end): (usize, usize)) -> Value {
    let frame = &rows[start..end];
    let values = Vec::from_iter(frame.iter().filter_map(|event| event.value));
    let mut sorted = values.clone();
    sorted.sort();
    let count = sorted.len();
    let median = (count > 0).then(|| (sorted[(count - 1) / 2] + sorted[count / 2]) as f64 / 2.0);
    let lag = |back: usize| at.checked_sub(back).filter(|at| *at >= start).map(|at| rows[at]);
    let tagged = frame.iter().filter(|event| event.tag == Some(0));
    let least = frame.iter().filter(|event| event.value.is_some()).min_by_key(|event| event.value);
    json!([
        [rows[at].id, frame.len(), tagged.count(), BTreeSet::from_iter(&values).len()],
        [(count > 0).then(|| values.iter().sum::<i64>()), sorted.last(), least.map(|it| it.id)],
        [values.first(), frame.last().unwrap().id, median, values],
        [lag(1).and_then(|event| event.value), lag(3).map(|event| event.id), rows[at].key],
    ])
}

/// `frame` gives the places of a row's frame among its key's rows.
fn expected(events: &[Event], frame: impl Fn(&[&Event], usize) -> (usize, usize)) -> Vec<Value> {
    let of_key = |rows: Vec<&Event>| {
        Vec::from_iter((0..rows.len()).map(|at| expected_row(&rows, at, frame(&rows, at))))
    };
    in_time_order(events).flat_map(of_key).collect()
}

macro_rules! every_column {
    ($rows:expr, $frame:expr) => {
        stream_query! {
            from e in $rows;
            window $frame;
            group by name = e.key;
            over n = count(), tagged = count() if e.tag == Some(0), kinds = count_distinct(e.value),
                total = sum(e.value), most = max(e.value), least = min_by(e.id, e.value),
                oldest = first(e.value), newest = last(e.id), median = percentile(0.5)(e.value),
                all = collect(e.value), before = lag(e.value), earlier = lag(3)(e.id);
            select ((e.id, n, tagged, kinds), (total, most, least), (oldest, newest, median, all), (before, earlier, name));
        }
    };
}

fn through_ties(rows: &[&Event], at: usize) -> usize {
    rows.partition_point(|event| event.time <= rows[at].time)
}

#[test]
fn frames_of_time() {
    for mut case in cases(24) {
        let seconds = [0, 3, 20, 150][case.rng.usize(..4)];
        let expected = expected(&case.left, |rows, at| {
            let start = rows.partition_point(|event| event.time < rows[at].time - seconds);
            (start, through_ties(rows, at))
        });
        let frame = preceding(secs(seconds as u64));
        check!(case, [Append], expected, |rows, _, _| every_column!(rows, frame));
    }
}

#[test]
fn frames_of_rows_and_of_all_rows() {
    for mut case in cases(24) {
        let count = [Some(3), Some(10), Some(150), None][case.rng.usize(..4)];
        let expected = expected(&case.left, |rows, at| match count {
            Some(count) => (at.saturating_sub(count), at + 1),
            None => (0, through_ties(rows, at)),
        });
        let frame: Frame<_> = count.map_or(preceding_all(), |count| preceding_rows(count as u64));
        check!(case, [Append], expected, |rows, _, _| every_column!(rows, frame));
    }
}

#[test]
fn floats_sketches_and_the_order_of_ties_in_a_later_step_depend_on_no_batch() {
    macro_rules! query {
        ($rows:expr) => {
            stream_query! {
                from e in $rows;
                window preceding(9s);
                group by e.key;
                over total = sum(e.id as f64 * 0.1), spread = stddev(e.id), ids = approx_count_distinct(e.id),
                    middle = approx_percentile(0.5)(e.id);
                window preceding(2 rows);
                over before = lag(e.id), mean = avg(total);
                select (e.id, before, total.to_bits(), mean.to_bits(), spread, ids, middle);
            }
        };
    }
    for mut case in cases(12) {
        let expected = case.collected(|rows, _, _| query!(rows));
        assert_eq!(expected.len(), case.left.len());
        check!(case, [Append], expected, |rows, _, _| query!(rows));
    }
}

#[test]
fn a_row_leaves_when_the_watermark_is_past_it_and_a_quiet_key_is_forgotten() {
    let (rows, late) = (TestInput::<(char, i64)>::new(), TestOutput::<(char, i64)>::new());
    let mut test = on_three_workers()
        .start(|session| {
            let counts = stream_query! {
                from row in session.read(rows);
                watermark at(row.1) delay 0s;
                window preceding(10s);
                group by key = row.0;
                over n = count();
                late into session.write(late);
                select (key, row.1, n);
            };
            Ok(counts.write_stream())
        })
        .unwrap();
    test.add(rows, [('a', 5), ('a', 15)]);
    assert_eq!(test.step().unwrap(), [('a', 5, 1)]);
    test.add(rows, [('a', 15), ('a', 14), ('b', 100)]);
    assert_eq!(test.step().unwrap(), [('a', 15, 3), ('a', 15, 3)]);
    assert_eq!(test.collect(late), [('a', 14)]);
    assert_eq!(counted(test.query(), |step| step.late), 1);
    let state = &test.query().last_progress().unwrap().state_operators[0];
    assert_eq!((&*state.operator_name, state.num_rows_total), ("over-0", 1));
    assert!(test.check_crashes().unwrap() > 0);
}

#[test]
fn a_lag_beyond_its_frame_is_refused() {
    let rows = session().table_of([1]).event_time(|second| at(*second));
    let query = rows.over(preceding_rows(1)).lag(2, |second| *second).select(|_, (before,)| before);
    assert_mentions(query.collect().unwrap_err(), &["over-0", "lag(2)", "preceding(1 rows)"]);
}
