//! For random input with no late rows, `real_time` and micro-batch end with the same results,
//! however often they are killed.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use fastrand::Rng;
use penstock::prelude::*;
use penstock::rules::{CanStream, Runs};
use penstock::shape::{RealTime, Shape};
use penstock::storage::MemoryStore;
use penstock::{OutputMode, Result, StreamingQuery};

use super::rig::*;
use crate::topic::Topic;

const PARTITIONS: usize = 3;
const DELAY_SECS: u64 = 5;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Event {
    id: u64,
    key: u64,
    at: Timestamp,
}

/// Rows that are added together: each one's topic and partition, and the row.
type Step = Vec<(usize, usize, Event)>;

fn random_input(rng: &mut Rng) -> Vec<Step> {
    let (mut steps, mut now) = (vec![Step::new()], 100_000);
    for id in 0..150 {
        now += if rng.u8(..20) == 0 { rng.i64(0..20_000) } else { rng.i64(0..900) };
        let at = Timestamp::from_millis(now - rng.i64(0..DELAY_SECS as i64 * 1000));
        let (topic, event) = (rng.usize(..2), Event { id, key: rng.u64(..5), at });
        for _ in 0..1 + usize::from(rng.u8(..5) == 0) {
            steps.extend((rng.u8(..8) == 0).then(Step::new));
            steps.last_mut().unwrap().push((topic, rng.usize(..PARTITIONS), event.clone()));
        }
    }
    steps
}

type Events = Dataset<Event, Stream<Watermarked>>;

/// What differs from one run of a query to the next.
struct Run {
    real_time: bool,
    store: Hooked,
    output: MemorySink<String>,
}

impl Run {
    fn start<S>(
        self,
        mode: impl Into<OutputMode>,
        rows: Dataset<String, S>,
    ) -> Result<StreamingQuery>
    where
        S: Shape + CanStream,
        RealTime: Runs<S>,
    {
        let writer = rows.write_stream().output_mode(mode.into()).sink(self.output);
        let writer = writer.checkpoint_store(self.store);
        match self.real_time {
            true => writer.trigger(Trigger::real_time(millis(1))).start(),
            false => writer.start(),
        }
    }
}

type Query = fn(Events, Events, Run) -> Result<StreamingQuery>;

/// Feeds a query step by step and drains it. Its first `kills` runs have a store that dies.
/// Gives the output and how many runs died.
fn results(
    query: Query,
    input: &[Step],
    real_time: bool,
    kills: usize,
    rng: &mut Rng,
) -> (Vec<String>, usize) {
    let topics = [(); 2].map(|()| Topic::new(PARTITIONS).continuous(rng.u8(..4) > 0));
    let (store, output, mut steps) = (MemoryStore::new(), MemorySink::new(), input.iter());
    let mut workers = rng.usize(..3);
    for died in 0.. {
        workers = (workers + rng.usize(1..3)) % 3;
        let session = session(workers + 1);
        let [a, b] = topics.clone().map(|topic| -> Events {
            let events: Dataset<Event> = read(&session, topic);
            stream_query! { from e in events; watermark e.at delay secs(DELAY_SECS); }
        });
        let left = AtomicI64::new(if died < kills { rng.i64(0..60) } else { i64::MAX });
        let store = Hooked::dying(&store, rng.bool(), move || left.fetch_sub(1, SeqCst) == 0);
        let outcome =
            query(a, b, Run { real_time, store, output: output.clone() }).and_then(|query| {
                while let Some(step) = query.is_active().then(|| steps.next()).flatten() {
                    add(&topics, step);
                    eventually(|| topics.iter().all(|topic| topic.is_unused() || topic.is_read()));
                }
                query.drain()
            });
        match outcome.map_err(|error| error.to_string()) {
            Err(error) if error.contains("killed") => {}
            // The run before died after it had committed its drain.
            Err(error) if !error.contains("was drained") => panic!("{error}"),
            _ => return (output.rows(), died),
        }
    }
    unreachable!()
}

/// A topic gets its share of a step at once, or one partition could run a whole delay ahead of another.
fn add(topics: &[Topic<Event>; 2], step: &Step) {
    for (at, topic) in topics.iter().enumerate() {
        let own = step.iter().filter(|(topic, ..)| *topic == at);
        topic.add_to_each(own.map(|(_, partition, event)| (*partition, event.clone())));
    }
}

/// A row of update mode is `key => value`, and replaces the earlier ones of its key.
fn finally(rows: Vec<String>) -> Vec<String> {
    let (updates, mut rows): (Vec<_>, Vec<_>) =
        rows.into_iter().partition(|row| row.contains("=>"));
    let latest: BTreeMap<_, _> = updates.iter().map(|row| (row.split("=>").next(), row)).collect();
    rows.extend(latest.into_values().cloned());
    sorted(rows)
}

/// Set `PENSTOCK_SEEDS` to try more inputs.
fn check(query: Query) {
    let seeds = std::env::var("PENSTOCK_SEEDS").map_or(3, |seeds| seeds.parse().unwrap());
    let mut deaths = 0;
    for seed in 0..seeds {
        let rng = &mut Rng::with_seed(seed);
        let input = random_input(rng);
        let expected = finally(results(query, &[input.concat()], false, 0, rng).0);
        assert!(expected.len() >= 5, "seed {seed} gives too little to compare: {expected:?}");
        for (real_time, kills) in [(true, 0), (true, 4), (false, 4)] {
            let (rows, died) = results(query, &input, real_time, kills, rng);
            assert_eq!(finally(rows), expected, "seed {seed}, real time {real_time}, {died} kills");
            deaths += died;
        }
    }
    assert!(deaths > 0);
}

macro_rules! by_window {
    ($rows:expr, $between:literal, $($windows:tt)+) => {
        stream_query! {
            from e in $rows;
            window $($windows)+;
            group by e.key;
            aggregate n = count(), total = sum(e.id);
            select format!("{} {} {key} {} {n} {total}", window.start, window.end, $between);
        }
    };
}

#[test]
fn tumbling_windows() {
    check(|a, b, run| run.start(Append, by_window!(a.union(b), ":", tumbling(10s))));
}

#[test]
fn tumbling_windows_in_update_mode() {
    check(|a, _, run| run.start(Update, by_window!(a, "=>", tumbling(10s))));
}

#[test]
fn sliding_windows() {
    check(|a, _, run| run.start(Append, by_window!(a, ":", sliding(10s, every 4s))));
}

#[test]
fn sessions() {
    check(|a, _, run| run.start(Append, by_window!(a, ":", session(4s))));
}

#[test]
fn totals() {
    check(|a, _, run| {
        run.start(
            Update,
            stream_query! {
                from e in a;
                group by e.key;
                aggregate n = count(), total = sum(e.id);
                select format!("{key} => {n} {total}");
            },
        )
    });
}

#[test]
fn distinct_within_the_watermark() {
    check(|a, _, run| {
        run.start(Append, stream_query! { from e in a; distinct by e.id within watermark; select e.id.to_string(); })
    });
}

#[test]
fn distinct_and_then_windows() {
    check(|a, _, run| {
        let distinct = stream_query! { from e in a; distinct by e.id within watermark; };
        run.start(Append, by_window!(distinct, ":", tumbling(10s)))
    });
}

#[test]
fn inner_joins() {
    check(|a, b, run| {
        run.start(
            Append,
            stream_query! {
                from a in a;
                join b in b on a.key == b.key within -2s..=6s;
                select format!("{} {}", a.id, b.id);
            },
        )
    });
}

#[test]
fn full_joins() {
    check(|a, b, run| {
        run.start(
            Append,
            stream_query! {
                from a in a;
                full join b in b on a.key == b.key within -2s..=6s;
                select format!("{a:?} {b:?}");
            },
        )
    });
}

#[test]
fn top() {
    check(|a, _, run| {
        run.start(
            Append,
            stream_query! {
                from e in a;
                window tumbling(10s);
                top 2 by e.id desc per e.key;
                select e.id.to_string();
            },
        )
    });
}

/// Sums a key's ids for each seven seconds, with a timer for each sum.
struct Sums;

impl Process for Sums {
    type Key = u64;
    type In = Event;
    type State = BTreeMap<i64, u64>;
    type Out = String;
    type Timers = EventTimers;

    fn on_row(&self, event: Event, cx: &mut Context<Self>) -> Result<(), BoxError> {
        let end = (event.at.as_secs() / 7 + 1) * 7;
        *cx.state().entry(end).or_default() += event.id;
        cx.set_timer(Timestamp::from_secs(end));
        Ok(())
    }

    fn on_timer(&self, timer: Timer, cx: &mut Context<Self>) -> Result<(), BoxError> {
        let sum = cx.state().remove(&timer.time.as_secs());
        cx.emit(format!("{} {} {sum:?}", cx.key(), timer.time));
        Ok(())
    }
}

#[test]
fn processors() {
    check(|a, _, run| {
        run.start(Append, stream_query! { from e in a; group by e.key; process sum = Sums; })
    });
}
