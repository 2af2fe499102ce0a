//! `join .. as of`, against a model that searches all versions for each row.

use penstock::prelude::*;
use penstock::testing::{TestInput, TestOutput};

use super::model::{Event, cases};
use super::rig::{assert_mentions, at, on_three_workers};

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
