//! Steps that can follow one another in any order, each as clauses and as plain Rust.

use std::collections::{BTreeMap, BTreeSet};

use penstock::prelude::*;
use penstock::shape::Changing;

/// A key, a time in seconds, and a value.
pub type Row = (i64, i64, i64);

pub type Changes<Time> = Dataset<Row, Stream<Time, Unbounded, Changing>>;
type Table = Dataset<Row, Static>;

pub struct Step<Time> {
    pub name: &'static str,
    /// Each is given its input, a second one, and a table.
    pub stream: fn(Changes<Time>, Changes<Time>, Table) -> Changes<Time>,
    pub table: fn(Table, Table, Table) -> Table,
    pub model: fn(Vec<Row>, Vec<Row>) -> Vec<Row>,
}

pub const TABLE: [Row; 4] = [(0, 0, 1), (0, 0, 2), (1, 0, 3), (3, 0, 4)];

macro_rules! steps {
    ($($name:literal: |$rows:ident, $other:ident, $table:ident| { $($clauses:tt)* } => $model:expr;)*) => {
        vec![$(Step {
            name: $name,
            stream: |$rows, $other, $table| stream_query! { $($clauses)* }.weaken(),
            table: |$rows, $other, $table| stream_query! { $($clauses)* },
            model: $model,
        }),*]
    };
}

fn groups<K: Ord>(rows: Vec<Row>, key: impl Fn(&Row) -> K) -> BTreeMap<K, Vec<Row>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    rows.into_iter().for_each(|row| groups.entry(key(&row)).or_default().push(row));
    groups
}

fn values(rows: &[Row]) -> impl Iterator<Item = i64> {
    rows.iter().map(|row| row.2)
}

/// The pairs of a full join, and its unmatched rows.
fn full(
    left: &[Row],
    right: &[Row],
    on: impl Fn(&Row, &Row) -> bool,
) -> Vec<(Option<Row>, Option<Row>)> {
    let mut all = Vec::new();
    for l in left {
        let matches =
            Vec::from_iter(right.iter().filter(|r| on(l, r)).map(|r| (Some(*l), Some(*r))));
        all.extend(if matches.is_empty() { vec![(Some(*l), None)] } else { matches });
    }
    all.extend(right.iter().filter(|r| !left.iter().any(|l| on(l, r))).map(|r| (None, Some(*r))));
    all
}

/// One row of a joined one.
fn mixed(left: Option<Row>, right: Option<Row>) -> Row {
    let (key, time, _) = left.or(right).unwrap();
    (key, time, left.map_or(20, |l| l.2) % 20 + right.map_or(7, |r| r.2) % 9)
}

fn filtered(
    left: Vec<Row>,
    right: &[Row],
    on: impl Fn(&Row, &Row) -> bool,
    matched: bool,
) -> Vec<Row> {
    left.into_iter().filter(|l| right.iter().any(|r| on(l, r)) == matched).collect()
}

fn top(mut rows: Vec<Row>, count: usize) -> impl Iterator<Item = (i64, Row)> {
    rows.sort_by_key(|&(key, time, value)| (-value, time, key));
    (1..).zip(rows).take(count)
}

/// Steps for rows that no watermark holds for.
pub fn untimed() -> Vec<Step<Untimed>> {
    steps! {
        "stateless": |rows, _other, _table| {
            from (k, t, v) in rows; where v % 5 != 0; for n in 0..=v % 2; select ((k + n) % 7, t, v);
        } => |rows, _| {
            let kept = rows.into_iter().filter(|row| row.2 % 5 != 0);
            kept.flat_map(|(k, t, v)| (0..=v % 2).map(move |n| ((k + n) % 7, t, v))).collect()
        };
        "union": |rows, other, _table| { from row in rows; union other; } => |rows, other| [rows, other].concat();
        "distinct": |rows, _other, _table| {
            from (k, _, v) in rows; select row = (k % 3, 0, v % 4); distinct;
        } => |rows, _| BTreeSet::from_iter(rows.iter().map(|(k, _, v)| (k % 3, 0, v % 4))).into_iter().collect();
        "sums": |rows, _other, _table| {
            from (k, t, v) in rows; group by k = k % 5;
            aggregate n = count(), total = sum(v), odd = sum(t) if v % 2 == 1;
            select (k, n + odd.unwrap_or(3), total % 100);
        } => |rows, _| {
            let row = |(k, rows): (_, Vec<Row>)| {
                let odd = rows.iter().filter(|row| row.2 % 2 == 1).map(|row| row.1).reduce(|a, b| a + b);
                (k, rows.len() as i64 + odd.unwrap_or(3), values(&rows).sum::<i64>() % 100)
            };
            groups(rows, |row| row.0 % 5).into_iter().map(row).collect()
        };
        "extremes": |rows, _other, _table| {
            from (k, t, v) in rows; group by k = k % 2;
            aggregate least = min(v), best = max_by(t, (v, t)), kinds = count_distinct(v), all = collect(v);
            select (k + kinds, best, least + all.iter().sum::<i64>() % 50);
        } => |rows, _| {
            let row = |(k, rows): (i64, Vec<Row>)| {
                let kinds = BTreeSet::from_iter(values(&rows)).len() as i64;
                let best = rows.iter().map(|(_, t, v)| (*v, *t)).max().unwrap().1;
                (k + kinds, best, values(&rows).min().unwrap() + values(&rows).sum::<i64>() % 50)
            };
            groups(rows, |row| row.0 % 2).into_iter().map(row).collect()
        };
        "sliding": |rows, _other, _table| {
            from (k, t, v) in rows; event_time Timestamp::from_secs(t); window sliding(20s, every 10s);
            group by k = k % 2; aggregate most = max(v); select (k, window.end.as_secs(), most);
        } => |rows, _| {
            let ends = rows.iter().flat_map(|(k, t, v)| [10, 20].map(|ahead| (k % 2, t / 10 * 10 + ahead, *v)));
            let windows = groups(ends.collect(), |row| (row.0, row.1)).into_iter();
            windows.map(|((k, end), rows)| (k, end, values(&rows).max().unwrap())).collect()
        };
        "top": |rows, _other, _table| {
            from (k, t, v) in rows; top 3 by v desc, t, k per k % 3 as rank; select (k, t + rank, v);
        } => |rows, _| {
            let best = groups(rows, |row| row.0 % 3).into_values().flat_map(|rows| top(rows, 3));
            best.map(|(rank, (k, t, v))| (k, t + rank, v)).collect()
        };
        "inner": |rows, other, _table| {
            from l in rows; join r in other on l.0 == r.0 && l.2 % 3 == r.2 % 3; select mixed(Some(l), Some(r));
        } => |rows, other| {
            let all = full(&rows, &other, |l, r| l.0 == r.0 && l.2 % 3 == r.2 % 3).into_iter();
            all.filter(|(l, r)| l.and(*r).is_some()).map(|(l, r)| mixed(l, r)).collect()
        };
        "full": |rows, other, _table| {
            from l in rows; full join r in other on (l.0 > 0).then_some(l.2) == r.2; select mixed(l, r);
        } => |rows, other| {
            full(&rows, &other, |l, r| l.0 > 0 && l.2 == r.2).into_iter().map(|(l, r)| mixed(l, r)).collect()
        };
        "left": |rows, other, _table| {
            from l in rows; left join r in other on l.0 == r.0 if l.2 + 25 < r.2; select mixed(Some(l), r);
        } => |rows, other| {
            let all = full(&rows, &other, |l, r| l.0 == r.0 && l.2 + 25 < r.2).into_iter();
            all.filter(|(l, _)| l.is_some()).map(|(l, r)| mixed(l, r)).collect()
        };
        "semi": |rows, other, _table| { from l in rows; semi join r in other on l.2 % 9 == r.2; }
            => |rows, other| filtered(rows, &other, |l, r| l.2 % 9 == r.2, true);
        "anti": |rows, other, _table| { from l in rows; anti join r in other on l.0 == r.0 if r.2 % 16 == l.2 % 16; }
            => |rows, other| filtered(rows, &other, |l, r| l.0 == r.0 && r.2 % 16 == l.2 % 16, false);
        "lookup": |rows, _other, table| {
            from l in rows; left join r in table on l.0 == r.0; select mixed(Some(l), r);
        } => |rows, _| {
            let all = full(&rows, &TABLE, |l, r| l.0 == r.0).into_iter();
            all.filter(|(l, _)| l.is_some()).map(|(l, r)| mixed(l, r)).collect()
        };
    }
}

/// Steps through which a watermark holds, so that they forget. A row's time stays its event time.
pub fn watermarked() -> Vec<Step<Watermarked>> {
    steps! {
        "tumbling": |rows, _other, _table| {
            from (k, _, v) in rows; window tumbling(10s); group by k = k % 4; aggregate least = min(v);
            select (k, window.end.as_secs() - 1, least);
        } => |rows, _| {
            let windows = groups(rows, |(k, t, _)| (k % 4, t / 10 * 10 + 9)).into_iter();
            windows.map(|((k, t), rows)| (k, t, values(&rows).min().unwrap())).collect()
        };
        "windowed top": |rows, _other, _table| {
            from (k, t, v) in rows; window tumbling(20s); top 2 by v desc, t, k as rank;
            select (k + rank, window.end.as_secs() - 1, v);
        } => |rows, _| {
            let best = groups(rows, |row| row.1 / 20).into_values().flat_map(|rows| top(rows, 2));
            best.map(|(rank, (k, t, v))| (k + rank, t / 20 * 20 + 19, v)).collect()
        };
        "full in window": |rows, other, _table| {
            from l in rows; window tumbling(10s); full join r in other on l.0 == r.0 within window;
            select mixed(l, r);
        } => |rows, other| {
            let all = full(&rows, &other, |l, r| l.0 == r.0 && l.1 / 10 == r.1 / 10);
            all.into_iter().map(|(l, r)| mixed(l, r)).collect()
        };
        "anti in range": |rows, other, _table| {
            from l in rows; anti join r in other on l.0 == r.0 within -8s..=-1s;
        } => |rows, other| filtered(rows, &other, |l, r| l.0 == r.0 && (-8..=-1).contains(&(r.1 - l.1)), false);
    }
}

#[test]
fn the_latest_of_joined_rows_needs_an_order() -> Result<(), BoxError> {
    let (session, input, view) = (Session::new()?, MemoryStream::new(), View::new(|_: &u8| ()));
    input.add((0..50).map(|version| ('a', version)));
    let rows = session.read_stream().source(input).load::<(char, u8)>()?;
    let joined = stream_query! { from l in rows.clone(); join r in rows on l.0 == r.0; select l; };
    let unordered = stream_query! { from row in joined.clone(); latest by row.0; select row.1; into view.clone(); mode Changes; };
    penstock_tests::checks::assert_mentions(
        unordered.start().unwrap_err(),
        &["no order", "`order by`"],
    );
    let ordered = stream_query! { from row in joined; latest by row.0 order by row.1; select row.1; into view.clone(); mode Changes; };
    ordered.start()?.drain()?;
    assert_eq!(view.rows(), [49]);
    Ok(())
}

#[test]
fn an_overall_count_of_no_rows_is_zero() -> Result<(), BoxError> {
    let (session, view) = (Session::new()?, View::new(|_: &i64| ()));
    let rows = session.read_stream().source(MemoryStream::new()).load::<u8>()?;
    stream_query! { from _row in rows; aggregate n = count(); select n; into view.clone(); mode Changes; }.start()?.drain()?;
    assert_eq!(view.rows(), [0]);
    Ok(())
}

#[test]
fn many_ties_are_merged_in_order() -> Result<(), BoxError> {
    let (session, input, view) = (Session::new()?, MemoryStream::new(), View::new(|id: &u32| *id));
    let query = stream_query! {
        from (id, stars) in session.read_stream().source(input.clone()).load::<(u32, u32)>()?;
        latest by id; top 3 by stars desc with ties; select id; into view.clone(); mode Changes;
    }
    .start()?;
    for (rows, best) in [(0..900, Vec::from_iter((2..900).step_by(3))), (1000..1002, vec![1001])] {
        let before = view.len();
        input.add(rows.map(|id| (id, id % 3)));
        query.process_all_available()?;
        assert_eq!(view.len(), before + best.len());
        assert!(best.iter().all(|id| view.get(id).is_some()));
    }
    Ok(())
}
