//! `join .. as of`, against a model that searches all versions for each row.

use penstock::prelude::*;
use penstock::testing::{TestInput, TestOutput};

use super::model::{Event, assert_same_rows, cases};
use super::rig::{Rig, assert_mentions, at, on_three_workers, sorted};

/// The last of the newest `versions` that `fit`, at or before the time of `left`.
fn version<'a>(
    left: &Event,
    versions: &'a [Event],
    fit: impl Fn(&Event) -> bool,
) -> Option<&'a Event> {
    versions
        .iter()
        .filter(|right| fit(right) && right.time <= left.time)
        .max_by_key(|right| right.time)
}

#[test]
fn each_row_gets_the_newest_version() {
    for mut case in cases(24) {
        let id = |left: &Event| {
            let fit = |right: &Event| {
                right.key == left.key && right.tag == left.tag && left.tag.is_some()
            };
            (left.id, version(left, &case.right, fit).map(|right| right.id))
        };
        let expected = Vec::from_iter(case.left.iter().map(id));
        check!(case, [Append], expected, |left, right, _| stream_query! {
            from l in left;
            left join r in right on l.key == r.key && l.tag == r.tag as of;
            select (l.id, r.map(|r| r.id));
        });
    }
}

#[test]
fn a_version_that_is_too_old_or_fails_the_condition_is_no_match() {
    for mut case in cases(16) {
        let pairs = |versions: &[Event]| {
            let pair = |left: &Event| {
                let right = version(left, versions, |right| right.key == left.key)?;
                (left.time - right.time <= 4 && right.value != left.value)
                    .then_some((left.id, right.id))
            };
            Vec::from_iter(case.left.iter().filter_map(pair))
        };
        let (of_stream, of_table) = (pairs(&case.right), pairs(&case.table));
        macro_rules! query {
            ($left:expr, $right:expr) => {
                stream_query! {
                    from l in $left;
                    join r in $right on l.key == r.key as of within 4s if r.value != l.value;
                    select (l.id, r.id);
                }
            };
        }
        check!(case, [Append], of_stream, |left, right, _| query!(left, right));
        check!(case, [Append], of_table, |left, _, table| query!(
            left,
            table.event_time(Event::at)
        ));
    }
}

#[test]
fn a_changing_table_is_joined_as_it_stood_at_each_time() {
    for mut case in cases(24) {
        let id = |left: &Event| {
            let right = version(left, &case.right, |right| right.key == left.key);
            (
                left.id,
                right.filter(|right| right.value.is_some() && right.tag != Some(1)).map(|it| it.id),
            )
        };
        let expected = Vec::from_iter(case.left.iter().map(id));
        check!(case, [Append], expected, |left, right, _| {
            let table = stream_query! {
                from r in right;
                latest by r.key delete if r.value.is_none();
                where r.tag != Some(1);
            };
            stream_query! {
                from l in left;
                left join r in table on l.key == r.key as of;
                select (l.id, r.map(|r| r.id));
            }
        });
    }
}

#[test]
fn a_row_that_moves_to_another_key_leaves_the_one_before_it_as_the_newest() {
    for mut case in cases(16) {
        let time = |left: &Event| {
            let rows =
                ["a", "b", ""].map(|key| version(left, &case.right, |right| right.key == key));
            let rows = rows
                .into_iter()
                .flatten()
                .filter(|right| right.tag == left.tag && left.tag.is_some());
            Some((left.id, rows.map(|right| right.time).max()?))
        };
        let expected = Vec::from_iter(case.left.iter().filter_map(time));
        check!(case, [Append], expected, |left, right, _| {
            let table = stream_query! { from r in right; latest by r.key; };
            stream_query! { from l in left; join r in table on l.tag == r.tag as of; select (l.id, r.time); }
        });
    }
}

type Rate = (i64, char);

#[test]
fn only_versions_that_can_match_are_kept_and_a_late_one_holds_for_later_rows() {
    let (trades, rates) = (TestInput::<i64>::new(), TestInput::<Rate>::new());
    let (late_trades, late_rates) = (TestOutput::<i64>::new(), TestOutput::<Rate>::new());
    let mut test = on_three_workers()
        .start(|session| {
            let priced = stream_query! {
                from t in session.read(trades).watermark(|t| at(*t), secs(0));
                join r in session.read(rates).watermark(|r| at(r.0), secs(0)) on (t >= 0) == (r.0 >= 0) as of;
                late into session.write(late_trades), session.write(late_rates);
                select (t, r.1);
            };
            Ok(priced.write_stream())
        })
        .unwrap();
    test.add(trades, [25, 60]);
    assert_eq!(test.step().unwrap(), []);
    test.add(rates, [(10, 'a'), (20, 'b'), (30, 'c'), (100, 'e')]);
    assert_eq!(test.step().unwrap(), [(25, 'b')]);
    // The trade at 60 waits, with the versions from 30 and from 100.
    assert_eq!(test.query().last_progress().unwrap().state_operators[0].num_rows_total, 3);
    test.add(rates, [(40, 'd')]);
    test.add(trades, [50, 70]);
    assert_eq!(test.step().unwrap(), [(60, 'd')]);
    assert_eq!((test.collect(late_trades), test.collect(late_rates)), (vec![50], vec![(40, 'd')]));
    assert!(test.check_crashes().unwrap() > 0);
}

#[test]
fn a_changing_table_whose_past_is_unknown_is_refused() {
    let (trades, rates) = (TestInput::<Rate>::new(), TestInput::<Rate>::new());
    let refusal = |is_ranked: bool| {
        let started = on_three_workers().start::<Rate, _, _, _, _>(move |session| {
            let rates = session.read(rates);
            let table: Dataset<_, penstock::shape::ChangingTable> = match is_ranked {
                true => stream_query! { from r in rates; top 1 by r.0 desc per r.1; }.weaken(),
                false => stream_query! { from r in rates; latest by r.1; }.weaken(),
            };
            let priced = stream_query! {
                from t in session.read(trades).watermark(|t| at(t.0), secs(0));
                join r in table.watermark(|r| at(r.0), secs(0)) on t.1 == r.1 as of;
                select r;
            };
            Ok(priced.write_stream())
        });
        started.err().unwrap()
    };
    assert_mentions(refusal(true), &["top-0", "no history"]);
    assert_mentions(refusal(false), &["latest-0", "a watermark before"]);
}

#[test]
fn a_stream_is_not_joined_with_the_last_rows_of_a_table_in_place_of_its_history() {
    let rig = Rig::<i64>::new();
    let rates = stream_query! {
        from r in rig.session.table_of([(10, 'a'), (20, 'a')]);
        event_time at(r.0);
        latest by r.1;
    };
    let query = stream_query! {
        from t in rig.rows();
        event_time at(t);
        join r in rates on 'a' == r.1 as of;
        select r;
        into MemorySink::new();
    };
    assert_mentions(query.start().unwrap_err(), &["history of a table's `latest by`"]);
}

#[test]
fn rows_of_one_time_leave_in_the_same_order_from_streams_and_from_tables() {
    macro_rules! query {
        ($left:expr, $right:expr) => {
            stream_query! {
                from l in $left;
                left join _r in $right on l.tag == _r.tag as of;
                window preceding(1 row);
                over before = lag(l.id);
                select (l.id, before);
            }
        };
    }
    for mut case in cases(12) {
        let expected = case.collected(|left, right, _| query!(left, right));
        let streamed = case.streamed(Append, |left, right, _| query!(left, right));
        assert_same_rows(&streamed, &expected, "with a stream");
        let expected = case.collected(|left, _, table| query!(left, table.event_time(Event::at)));
        let streamed =
            case.streamed(Append, |left, _, table| query!(left, table.event_time(Event::at)));
        assert_same_rows(&streamed, &expected, "with a table");
    }
}

/// Joins each time twice with the rates below `$limit`, of which a blank one deletes.
macro_rules! priced {
    ($rig:expr, $rates:expr, $limit:tt, $sink:expr) => {{
        let rates = stream_query! {
            from r in $rig.session.read_stream().source($rates.clone()).load::<Rate>().unwrap();
            watermark at(r.0) delay 0s;
            latest by r.0 >= 0 delete if r.1 == ' ';
            name "rates";
            where r.1 < $limit;
        };
        stream_query! {
            from t in $rig.rows();
            watermark at(t) delay 0s;
            left join a in rates.clone() on (t >= 0) == (a.0 >= 0) as of;
            name "first";
            left join b in rates on t == b.0 as of;
            name "second";
            select (t, a.map(|a| a.1), b.map(|b| b.1));
            into $sink.clone();
        }
        .checkpoint_store($rig.store.clone())
        .start()
    }};
}

#[test]
fn joins_share_a_history_whose_clauses_cannot_be_edited() {
    let (rig, rates, sink) = (Rig::<i64>::new(), MemoryStream::<Rate>::new(), MemorySink::new());
    let query = priced!(rig, rates, 'z', sink).unwrap();
    rates.add([(10, 'm'), (30, 'n')]);
    rig.feed(&query, [10, 20]);
    let steps = query.last_progress().unwrap().state_operators.clone();
    assert_eq!(steps.len(), 3, "{steps:?}");
    query.stop().unwrap();

    let refusal = priced!(rig, rates, 'n', sink).unwrap_err();
    assert_mentions(refusal, &["first", "the way of its changing rows"]);
    let query = priced!(rig, rates, 'z', sink).unwrap();
    rig.input.add([30]);
    query.drain().unwrap();
    let expected = [(10, Some('m'), Some('m')), (20, Some('m'), None), (30, Some('n'), Some('n'))];
    assert_eq!(sorted(sink.rows()), expected);
}

#[test]
fn a_history_counts_the_late_rows_that_do_not_reach_the_join() {
    let (rig, rates, sink) = (Rig::<i64>::new(), MemoryStream::<Rate>::new(), MemorySink::new());
    let query = priced!(rig, rates, 'z', sink).unwrap();
    rates.add([(10, 'a'), (40, 'b'), (100, 'c')]);
    rig.feed(&query, [100]);
    rates.add([(30, 'd'), (50, ' ')]);
    rig.feed(&query, [101]);
    let steps = query.recent_progress().into_iter().flat_map(|batch| batch.state_operators.clone());
    assert_eq!(steps.map(|step| step.num_rows_dropped_by_watermark).sum::<u64>(), 2);
}

#[test]
fn a_deletion_ends_the_version_of_its_own_side_of_a_union() -> Result<(), BoxError> {
    let (session, sink) = (Session::new()?, MemorySink::new());
    let timed = |rows: &[(i64, Option<i64>)]| {
        let input = MemoryStream::new();
        input.add(rows.to_vec());
        let rows = session.read_stream().source(input).load::<(i64, Option<i64>)>().unwrap();
        rows.watermark(|(second, _)| Timestamp::from_secs(*second), secs(0))
    };
    let table = |rows: &[_]| stream_query! { from row in timed(rows); latest by row.0.min(0) delete if row.1.is_none(); };
    let (list, offers) = (
        table(&[(0, Some(100))]),
        table(&[(10, Some(80)), (20, None), (30, Some(70)), (40, None)]),
    );
    let priced = stream_query! {
        from sale in timed(&[5, 15, 25, 35, 45].map(|second| (second, None)));
        join price in list.union(offers) on sale.0.min(0) == price.0.min(0) as of;
        select price.1;
        into sink.clone();
    };
    priced.start()?.drain()?;
    assert_eq!(sink.rows(), [100, 80, 100, 70, 100].map(Some));
    Ok(())
}
