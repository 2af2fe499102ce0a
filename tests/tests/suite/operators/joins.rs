//! Joins, against nested loops.

use penstock::prelude::*;

use super::model::{
    Case, Event, Marked, Table, assert_same_rows, cases, grouped, span, values, windows,
};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Inner,
    Left,
    Right,
    Full,
    Semi,
    Anti,
}

/// The ids of a joined row's sides.
type Pair = (Option<i64>, Option<i64>);

fn id(event: impl Into<Option<Event>>) -> Option<i64> {
    event.into().map(|event| event.id)
}

/// What every join here asks: equal keys and tags, and a condition on both sides.
fn matches(l: &Event, r: &Event) -> bool {
    l.key == r.key && l.tag.is_some() && l.tag == r.tag && (l.id + r.id) % 4 != 0
}

fn joined(kind: Kind, left: &[Event], right: &[Event], near: fn(i64) -> bool) -> Vec<Pair> {
    let meet = |l: &Event, r: &Event| matches(l, r) && near(r.time - l.time);
    let mut rows = Vec::new();
    for l in left {
        let pairs: Vec<_> =
            right.iter().filter(|r| meet(l, r)).map(|r| (Some(l.id), Some(r.id))).collect();
        match (kind, pairs.is_empty()) {
            (Kind::Left | Kind::Full | Kind::Anti, true) | (Kind::Semi, false) => {
                rows.push((Some(l.id), None));
            }
            (Kind::Anti, false) => {}
            _ => rows.extend(pairs),
        }
    }
    if matches!(kind, Kind::Right | Kind::Full) {
        let alone = right.iter().filter(|r| !left.iter().any(|l| meet(l, r)));
        rows.extend(alone.map(|r| (None, Some(r.id))));
    }
    rows
}

fn joined_by_window(kind: Kind, case: &Case, slide: u64) -> Vec<((i64, i64), Pair)> {
    let both = [&case.left[..], &case.right].concat();
    let mut rows = Vec::new();
    for (window, all) in grouped(&both, |e| windows(e.time, 8, slide, 0)) {
        let (left, right): (Vec<_>, Vec<_>) =
            all.into_iter().cloned().partition(|e| case.left.contains(e));
        rows.extend(joined(kind, &left, &right, |_| true).into_iter().map(|pair| (window, pair)));
    }
    rows
}

/// The tests of one kind of join of two streams. The last argument is the right id of a joined row.
macro_rules! stream_joins {
    ($name:ident, $kind:ident, [$($join:ident)+], |$r:ident| $($right_id:tt)+) => {
        mod $name {
            use super::*;

            #[test]
            fn within_a_range() {
                for mut case in cases(6) {
                    let near = |apart| (-2..=7).contains(&apart);
                    let expected = joined(Kind::$kind, &case.left, &case.right, near);
                    check!(case, [Append], expected, |left, right, _| stream_query! {
                        from l in left;
                        $($join)+ $r in right on l.key == $r.key && $r.tag == l.tag
                            within -2s..=7s if (l.id + $r.id) % 4 != 0;
                        select (id(l), $($right_id)+);
                    });
                }
            }

            #[test]
            fn within_tumbling_and_sliding_windows() {
                for (mut case, slide) in cases(6).flat_map(|case| [(case.clone(), 8), (case, 3)]) {
                    let expected = joined_by_window(Kind::$kind, &case, slide);
                    check!(case, [Append], expected, |left, right, _| stream_query! {
                        from l in left;
                        window sliding(8s, every secs(slide));
                        $($join)+ $r in right on l.key == $r.key && $r.tag == l.tag
                            within window if (l.id + $r.id) % 4 != 0;
                        select (span(window), (id(l), $($right_id)+));
                    });
                }
            }
        }
    };
}

stream_joins!(inner, Inner, [join], |r| id(r));
stream_joins!(left, Left, [left join], |r| id(r));
stream_joins!(right, Right, [right join], |r| id(r));
stream_joins!(full, Full, [full join], |r| id(r));
stream_joins!(semi, Semi, [semi join], |r| id(None));
stream_joins!(anti, Anti, [anti join], |r| id(None));

#[test]
fn a_range_that_lies_wholly_in_the_past() {
    for mut case in cases(6) {
        let expected = joined(Kind::Full, &case.left, &case.right, |by| (-9..=-3).contains(&by));
        check!(case, [Append], expected, |left, right, _| stream_query! {
            from l in left;
            full join r in right on l.key == r.key && l.tag == r.tag
                within -9s..=-3s if (l.id + r.id) % 4 != 0;
            select (id(l), id(r));
        });
    }
}

#[test]
fn an_inner_join_with_no_bound() {
    for mut case in cases(4) {
        let expected = joined(Kind::Inner, &case.left, &case.right, |_| true);
        check!(case, [Append], expected, |left, right, _| stream_query! {
            from l in left;
            join r in right on l.key == r.key && l.tag == r.tag if (l.id + r.id) % 4 != 0;
            select (l.id, r.id);
        });
    }
}

/// Each key's list is cut into pages in the middle of the batch, and the rest of its rows go there.
#[test]
fn two_keys_with_tens_of_thousands_of_rows_in_one_batch() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut event = |id| {
        let key = ["a", "b"][rng.usize(..2)].to_owned();
        Event { id, key, tag: Some(0), value: None, time: rng.i64(0..5000) }
    };
    let left: Vec<_> = (0..50_000).map(&mut event).collect();
    let right: Vec<_> = (50_000..50_040).map(&mut event).collect();
    let session = Session::builder().workers(1).build().unwrap();
    let (inputs, sink) = ([MemoryStream::new(), MemoryStream::new()], MemorySink::new());
    let [lefts, rights] = inputs.clone().map(|input| {
        session.read_stream().source(input).load().unwrap().watermark(Event::at, secs(5000))
    });
    inputs[0].add(left.clone());
    let query = stream_query! {
        from l in lefts;
        full join r in rights on l.key == r.key within -2s..=7s if (l.id + r.id) % 4 != 0;
        select (id(l), id(r));
        into sink.clone();
    };
    let query = query.start().unwrap();
    query.process_all_available().unwrap();
    inputs[1].add(right.clone());
    query.drain().unwrap();
    let expected = joined(Kind::Full, &left, &right, |apart| (-2..=7).contains(&apart));
    assert_same_rows(&values(sink.rows()), &values(expected), "a full join");
}

macro_rules! table_join {
    ($name:ident, $kind:ident, $left:ident [$($join:ident)+] $right:ident, |$r:ident| $($right_id:tt)+) => {
        #[test]
        fn $name() {
            for mut case in cases(3) {
                let expected = joined(Kind::$kind, &case.$left, &case.$right, |_| true);
                let actual = case.streamed(Append, |left, _, table| {
                    let sides = Sides { left, table };
                    stream_query! {
                        from l in sides.$left;
                        $($join)+ $r in sides.$right on l.key == $r.key && l.tag == $r.tag
                            if (l.id + $r.id) % 4 != 0;
                        select (id(l), $($right_id)+);
                    }
                });
                assert_same_rows(&actual, &values(expected), "a stream and a table");
            }
        }
    };
}

struct Sides {
    left: Marked,
    table: Table,
}

table_join!(a_stream_joins_a_table, Inner, left [join] table, |r| id(r));
table_join!(a_stream_left_joins_a_table, Left, left [left join] table, |r| id(r));
table_join!(a_stream_semi_joins_a_table, Semi, left [semi join] table, |r| id(None));
table_join!(a_stream_anti_joins_a_table, Anti, left [anti join] table, |r| id(None));
table_join!(a_table_joins_a_stream, Inner, table [join] left, |r| id(r));
table_join!(a_table_right_joins_a_stream, Right, table [right join] left, |r| id(r));

#[test]
fn two_tables_need_no_bound_for_a_full_join() {
    for mut case in cases(3) {
        let expected = values(joined(Kind::Full, &case.left, &case.table, |_| true));
        let actual = case.collected(|left, _, table| {
            stream_query! {
                from l in left;
                full join r in table on l.key == r.key && l.tag == r.tag if (l.id + r.id) % 4 != 0;
                select (id(l), id(r));
            }
        });
        assert_same_rows(&actual, &expected, "tables");
    }
}
