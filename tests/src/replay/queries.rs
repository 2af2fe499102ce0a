//! The queries of the traces, which `tests/data/README.md` defines.

use std::time::Duration;

use penstock::prelude::*;
use penstock::{OutputMode, StreamingQuery};

use super::{Rig, Row};

impl Row {
    fn at(&self) -> Timestamp {
        Timestamp::from_millis(self.time)
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Win {
    start: i64,
    end: i64,
    key: String,
    count: i64,
    sum: Option<i64>,
}

impl Win {
    fn new(window: Window, key: String, count: i64, sum: Option<i64>) -> Self {
        Self { start: window.start.as_millis(), end: window.end.as_millis(), key, count, sum }
    }
}

fn pair(a: impl Into<Option<Row>>, b: impl Into<Option<Row>>) -> serde_json::Value {
    let split = |row: Option<Row>| {
        row.map_or((None, None, None), |row| (Some(row.key), row.value, Some(row.time)))
    };
    let (a, b) = (split(a.into()), split(b.into()));
    serde_json::json!({"a_key": a.0, "a_value": a.1, "a_time": a.2, "b_key": b.0, "b_value": b.1, "b_time": b.2})
}

fn marked(rows: Dataset<Row>, delay: Duration) -> Dataset<Row, Stream<Watermarked>> {
    stream_query! { from r in rows; watermark r.at() delay delay; }
}

fn timed(rows: Dataset<Row>) -> Dataset<Row, Stream<Timed>> {
    stream_query! { from r in rows; event_time r.at(); }
}

/// Counts and sums by key and window. It is a macro because its shape follows its input's.
macro_rules! by_window {
    ($rows:expr, $($windows:tt)+) => {
        stream_query! {
            from r in $rows;
            window $($windows)+;
            group by r.key;
            aggregate count = count(), sum = sum(r.value);
            select Win::new(window, key, count, sum);
        }
    };
}

macro_rules! by_key {
    ($rows:expr) => {
        stream_query! { from r in $rows; group by r.key; aggregate count = count(), sum = sum(r.value); }
    };
}

macro_rules! statistics {
    ($rows:expr $(, $key:ident)?) => {
        stream_query! {
            from r in $rows;
            let value = r.value;
            $(group by $key = r.key;)?
            aggregate count = count(), count_value = count(value), sum = sum(value), min = min(value), max = max(value), avg = avg(value);
        }
    };
}

macro_rules! range_join {
    ($a:expr, $b:expr, $($kind:ident)+) => {
        stream_query! { from a in $a; $($kind)+ b in $b on a.key == b.key within -2s..=10s; select pair(a, b); }
    };
}

fn dedup_by_key_and_time(
    rows: Dataset<Row, Stream<Watermarked>>,
) -> Dataset<Row, Stream<Watermarked, Bounded>> {
    stream_query! { from r in rows; distinct by r.key, r.time within 0s; }
}

/// Keeps a count, a sum and the latest time for each key, until ten seconds after that time.
struct Track;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Tracked {
    key: String,
    count: i64,
    sum: i64,
    last: i64,
    expired: bool,
}

impl Process for Track {
    type Key = String;
    type In = Row;
    type State = Tracked;
    type Out = Tracked;
    type Timers = EventTimers;

    fn on_row(&self, row: Row, cx: &mut Context<Self>) -> Result<(), BoxError> {
        let Tracked { count, sum, last, .. } = *cx.state();
        let (sum, last) = (sum + row.value.unwrap_or(0), last.max(row.time));
        *cx.state() = Tracked { key: row.key, count: count + 1, sum, last, expired: false };
        Ok(())
    }

    fn after_rows(&self, cx: &mut Context<Self>) -> Result<(), BoxError> {
        let state = cx.state().clone();
        cx.cancel_timers();
        cx.set_timer(Timestamp::from_millis(state.last) + secs(10));
        cx.emit(state);
        Ok(())
    }

    fn on_timer(&self, _: Timer, cx: &mut Context<Self>) -> Result<(), BoxError> {
        let state = cx.state().clone();
        cx.emit(Tracked { expired: true, ..state });
        cx.clear();
        Ok(())
    }
}

pub(super) fn start(name: &str, rig: &Rig) -> Result<(StreamingQuery, OutputMode), BoxError> {
    let read = |input: &MemoryStream<Row>| rig.session.read_stream().source(input.clone()).load();
    let (a, b, table) = (read(&rig.a)?, read(&rig.b)?, rig.session.table_of(rig.table.clone()));
    let (a5, b5) = (marked(a.clone(), secs(5)), marked(b.clone(), secs(5)));
    let started = match name {
        "filter_map_append" => rig.start(Append, stream_query! {
            from r in a;
            where let Some(value) = r.value && value % 2 == 0;
            select { key: format!("{}!", r.key), value: value * 10, r.time };
        }),
        "explode_append" => rig.start(Append, stream_query! {
            from r in a;
            for n in 1..=3;
            where r.value >= Some(n);
            select { key: &r.key, n, r.time };
        }),
        "watermark_only_append" => rig.start(Append, a5),
        "keyed_aggregate_update" => rig.start(Update, statistics!(a, key)),
        "keyed_aggregate_complete" => rig.start(Complete, statistics!(a, key)),
        "global_aggregate_update" => rig.start(Update, statistics!(a)),
        "global_aggregate_complete" => rig.start(Complete, statistics!(a)),
        "global_filtered_update" => rig.start(Update, stream_query! {
            from r in a;
            where r.value > Some(0);
            aggregate count = count(), sum = sum(r.value);
        }),
        "keyed_max_update" => rig.start(Update, stream_query! { from r in a; group by r.key; aggregate max = max(r.value); }),
        "count_by_value_update" => rig.start(Update, stream_query! { from r in a; group by r.value; aggregate count = count(); }),
        "keyed_watermarked_update" => rig.start(Update, by_key!(a5)),
        "tumbling_append" => rig.start(Append, by_window!(a5, tumbling(10s))),
        "tumbling_update" => rig.start(Update, by_window!(a5, tumbling(10s))),
        "tumbling_complete" => rig.start(Complete, by_window!(a5, tumbling(10s))),
        "tumbling_offset_append" => rig.start(Append, by_window!(a5, tumbling(10s, offset 3s))),
        "sliding_append" => rig.start(Append, by_window!(a5, sliding(10s, every 5s))),
        "sliding_update" => rig.start(Update, by_window!(a5, sliding(10s, every 5s))),
        "sliding_offset_append" => rig.start(Append, by_window!(a5, sliding(10s, every 4s, offset 1s))),
        "sliding_offset_complete" => rig.start(Complete, by_window!(timed(a), sliding(10s, every 4s, offset 1s))),
        "session_append" => rig.start(Append, by_window!(marked(a, secs(10)), session(5s))),
        "session_complete" => rig.start(Complete, by_window!(timed(a), session(5s))),
        "session_dynamic_gap_append" => rig.start(Append, stream_query! {
            from r in a;
            watermark r.at() delay 10s;
            window session(secs(r.value.unwrap_or(5).try_into().unwrap_or(0)));
            group by r.key;
            aggregate count = count(), sum = sum(r.value);
            select Win::new(window, key, count, sum);
        }),
        "dedup_key_append" => rig.start(Append, stream_query! { from r in a; distinct by r.key; }),
        "dedup_key_watermarked_append" => rig.start(Append, stream_query! { from r in a5; distinct by r.key; }),
        "dedup_key_time_append" => rig.start(Append, dedup_by_key_and_time(a5)),
        "dedup_within_watermark_append" => rig.start(Append, stream_query! { from r in a5; distinct by r.key within watermark; }),
        "static_inner_append" => rig.start(Append, stream_query! {
            from r in a;
            join t in table on r.key == t.key;
            select { r.key, r.value, r.time, table_value: t.value };
        }),
        "static_left_append" => rig.start(Append, stream_query! {
            from r in a;
            left join t in table on r.key == t.key;
            select { r.key, r.value, r.time, table_value: t.and_then(|t| t.value) };
        }),
        "static_semi_append" => rig.start(Append, stream_query! { from r in a; semi join t in table on r.key == t.key; }),
        "static_anti_append" => rig.start(Append, stream_query! { from r in a; anti join t in table on r.key == t.key; }),
        "join_key_inner_append" => rig.start(Append, stream_query! { from l in a; join r in b on l.key == r.key; select pair(l, r); }),
        "join_value_inner_append" => rig.start(Append, stream_query! { from l in a; join r in b on l.value == r.value; select pair(l, r); }),
        "join_range_inner_append" => rig.start(Append, range_join!(a5, b5, join)),
        "join_range_left_append" => rig.start(Append, range_join!(a5, b5, left join)),
        "join_range_right_append" => rig.start(Append, range_join!(a5, b5, right join)),
        "join_range_full_append" => rig.start(Append, range_join!(a5, b5, full join)),
        "join_range_semi_append" => rig.start(Append, stream_query! {
            from a in a5;
            semi join b in b5 on a.key == b.key within -2s..=10s;
            select { a_key: a.key, a_value: a.value, a_time: a.time };
        }),
        "union_tumbling_append" => {
            let both = stream_query! { from r in a5; union marked(b, secs(15)); };
            rig.start(Append, by_window!(both, tumbling(10s)))
        }
        "window_window_append" => rig.start(Append, stream_query! {
            from w in by_window!(a5, tumbling(10s));
            window tumbling(20s);
            group by w.key;
            aggregate windows = count(), count = sum(w.count), sum = sum(w.sum);
            select { start: window.start.as_millis(), end: window.end.as_millis(), key, windows, count, sum };
        }),
        "dedup_window_append" => rig.start(Append, by_window!(dedup_by_key_and_time(a5), tumbling(10s))),
        "join_window_append" => rig.start(Append, stream_query! {
            from a in a5;
            join b in b5 on a.key == b.key within -2s..=10s;
            window tumbling(10s);
            group by a.key;
            aggregate count = count(), sum = sum(b.value);
            select Win::new(window, key, count, sum);
        }),
        "sort_limit_complete" => rig.start(Complete, stream_query! {
            from r in a;
            group by r.key;
            aggregate count = count(), sum = sum(r.value);
            order by sum desc, key;
            limit 3;
        }),
        "limit_append" => rig.start(Append, stream_query! { from r in a; limit 10; }),
        "state_timeout_update" => rig.start(Update, stream_query! { from r in a5; group by r.key; process tracked = Track; }),
        _ => return Err(format!("there is no query called `{name}`").into()),
    };
    Ok(started?)
}
