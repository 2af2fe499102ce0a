//! Runs a query on seeded random input, and compares its answer with a naive batch model's.
//!
//! The batches, the worker count, the encoding of exchanges, the memory for state and the restarts
//! are random too. Every eighth case is long, has a hot key and a watermark far behind, so that a key
//! holds several pages of state. A failing test prints its seed.
//! `PENSTOCK_SEED` repeats that one, and `PENSTOCK_SEEDS` runs more.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use penstock::prelude::*;
use penstock::rules::{CanStream, Emits};
use penstock::shape::Shape;
use penstock::storage::MemoryStore;
use penstock::{Data, NoDataBatches, OutputMode, StreamingQuery};
use serde_json::Value;

/// The watermark's delay, in seconds. Every event is less far out of order.
const DELAY: i64 = 5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
pub struct Event {
    pub id: i64,
    pub key: String,
    pub tag: Option<u8>,
    pub value: Option<i64>,
    /// In seconds. The first events are before 1970.
    pub time: i64,
}

impl Event {
    pub fn at(&self) -> Timestamp {
        Timestamp::from_secs(self.time)
    }
}

pub type Marked = Dataset<Event, Stream<Watermarked>>;
pub type Table = Dataset<Event, Static>;

fn events(rng: &mut Rng, first_id: i64, long: bool) -> Vec<Event> {
    let mut now = -30;
    let event = |id| {
        now += if rng.u8(..20) == 0 { 12 } else { rng.i64(0..=1) };
        Event {
            id,
            key: ["a", "b", ""][if long && rng.u8(..8) > 0 { 0 } else { rng.usize(..3) }]
                .to_owned(),
            tag: [None, Some(0), Some(0), Some(1)][rng.usize(..4)],
            value: (rng.u8(..5) > 0).then(|| rng.i64(-3..8)),
            time: now - rng.i64(0..DELAY),
        }
    };
    (first_id..first_id + if long { 500 } else { 70 }).map(event).collect()
}

/// The input of one seed: two streams and a table.
#[derive(Clone)]
pub struct Case {
    pub rng: Rng,
    pub delay: Duration,
    pub left: Vec<Event>,
    pub right: Vec<Event>,
    pub table: Vec<Event>,
}

/// `count` seeds, unless the environment asks for others.
pub fn seeds(count: u64) -> impl Iterator<Item = Rng> {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let all = 0..setting("PENSTOCK_SEEDS").unwrap_or(count);
    let chosen = setting("PENSTOCK_SEED").map_or(all, |seed| seed..seed + 1);
    chosen.inspect(|seed| println!("PENSTOCK_SEED={seed}")).map(Rng::with_seed)
}

/// A case for each of those.
pub fn cases(count: u64) -> impl Iterator<Item = Case> {
    seeds(count).map(|mut rng| {
        let long = rng.get_seed() % 8 == 2;
        let (left, right) = (events(&mut rng, 0, long), events(&mut rng, 1000, long));
        let table = events(&mut rng, 2000, false)[..5].to_vec();
        Case { rng, delay: secs(if long { 400 } else { DELAY as u64 }), left, right, table }
    })
}

type Start<'a> = dyn Fn(Marked, Marked, Table, MemoryStore) -> StreamingQuery + 'a;

impl Case {
    fn session(&mut self) -> Session {
        let when = [NoDataBatches::Always, NoDataBatches::WhenIdle, NoDataBatches::Never];
        let builder = Session::builder().workers(self.rng.usize(1..=4));
        let builder = builder.no_data_batches(when[self.rng.usize(..3)]);
        let builder = builder.state_memory([0, 2000, 1 << 30][self.rng.usize(..3)]);
        builder.serialize_exchanges(self.rng.bool()).build().unwrap()
    }

    /// The query's rows once it is drained. In update mode a row must be a tuple that starts with
    /// its group, and the last of each group counts.
    pub fn streamed<T: Data, S: Shape + CanStream>(
        &mut self,
        mode: impl Emits<S>,
        query: impl Fn(Marked, Marked, Table) -> Dataset<T, S>,
    ) -> Vec<Value> {
        let (mode, sink): (OutputMode, _) = (mode.into(), MemorySink::new());
        self.drive(&|left, right, table, store| {
            let writer = query(left, right, table).try_map(serde_json::to_value).write_stream();
            writer.output_mode(mode).sink(sink.clone()).checkpoint_store(store).start().unwrap()
        });
        if mode != OutputMode::Update {
            return sink.rows();
        }
        let by_group = sink.rows().into_iter().map(|row| (row[0].to_string(), row));
        by_group.collect::<BTreeMap<_, _>>().into_values().collect()
    }

    fn drive(&mut self, start: &Start<'_>) {
        let (inputs, store) = ([MemoryStream::new(), MemoryStream::new()], MemoryStore::new());
        let mut unsent = [self.left.clone(), self.right.clone()];
        let largest_batch = [12, 30, 80][self.rng.usize(..3)] * (self.left.len() / 70).max(1);
        loop {
            let session = self.session();
            let read = |input| session.read_stream().source(input).load().unwrap();
            let [left, right] =
                inputs.clone().map(read).map(|rows| rows.watermark(Event::at, self.delay));
            let query = start(left, right, session.table_of(self.table.clone()), store.clone());
            for _ in 0..self.rng.usize(1..6) {
                for (input, rows) in inputs.iter().zip(&mut unsent) {
                    input.add(rows.drain(..self.rng.usize(..largest_batch).min(rows.len())));
                }
                if self.rng.u8(..5) > 0 {
                    query.process_all_available().unwrap();
                }
            }
            let done = unsent.iter().all(Vec::is_empty);
            if done { query.drain() } else { query.stop() }.unwrap();
            for batch in query.recent_progress() {
                assert!(batch.steps.iter().all(|step| step.late == 0), "late rows: {batch}");
            }
            if done {
                return;
            }
        }
    }

    /// The query's rows when all of its inputs are tables.
    pub fn collected<T: Data>(
        &mut self,
        query: impl Fn(Table, Table, Table) -> Dataset<T, Static>,
    ) -> Vec<Value> {
        let session = self.session();
        let [left, right] = [&self.left, &self.right]
            .map(|rows| session.table_of(rows.clone()).watermark(Event::at, self.delay));
        values(query(left, right, session.table_of(self.table.clone())).collect().unwrap())
    }
}

pub fn values(rows: impl IntoIterator<Item: Serialize>) -> Vec<Value> {
    rows.into_iter().map(|row| serde_json::to_value(row).unwrap()).collect()
}

/// Asserts that two lists have the same rows as often, in any order.
#[track_caller]
pub fn assert_same_rows(actual: &[Value], expected: &[Value], what: &str) {
    let mut surplus = BTreeMap::<String, i64>::new();
    for (rows, sign) in [(actual, 1), (expected, -1)] {
        rows.iter().for_each(|row| *surplus.entry(row.to_string()).or_default() += sign);
    }
    surplus.retain(|_, times| *times != 0);
    assert!(surplus.is_empty(), "{what}: rows too many (+) and too few (-): {surplus:#?}");
}

/// Checks a query against `expected` in each of the modes, and then on tables.
macro_rules! check {
    ($case:expr, [$($mode:expr),+], $expected:expr, |$left:pat_param, $right:pat_param, $table:pat_param| $query:expr) => {{
        use $crate::operators::model::{Marked, Table, assert_same_rows, values};
        let expected = values($expected);
        let on_streams = |$left: Marked, $right: Marked, $table: Table| $query;
        $(assert_same_rows(&$case.streamed($mode, on_streams), &expected, stringify!($mode));)+
        assert_same_rows(&$case.collected(|$left, $right, $table| $query), &expected, "tables");
    }};
}

/// The events of each key that `keys` gives, in source order.
pub fn grouped<'a, K: Ord, I: IntoIterator<Item = K>>(
    events: &'a [Event],
    keys: impl Fn(&'a Event) -> I,
) -> BTreeMap<K, Vec<&'a Event>> {
    let mut groups = BTreeMap::<K, Vec<_>>::new();
    for event in events {
        keys(event).into_iter().for_each(|key| groups.entry(key).or_default().push(event));
    }
    groups
}

/// The events of each key in order of time, and those of one time in source order.
pub fn in_time_order(events: &[Event]) -> impl Iterator<Item = Vec<&Event>> {
    grouped(events, |event| [&event.key]).into_values().map(|mut events| {
        events.sort_by_key(|event| event.time);
        events
    })
}

/// The start and the end of each window that holds `time`.
pub fn windows(time: i64, size: u64, slide: u64, offset: u64) -> impl Iterator<Item = (i64, i64)> {
    let [size, slide, offset] = [size, slide, offset].map(|seconds| seconds as i64);
    let starts = (time - size + 1..=time).filter(move |start| (start - offset) % slide == 0);
    starts.map(move |start| (start, start + size))
}

pub fn span(window: Window) -> (i64, i64) {
    (window.start.as_secs(), window.end.as_secs())
}
