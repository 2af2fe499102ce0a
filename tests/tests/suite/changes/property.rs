//! Random chains of steps over random changes. After every commit the sink must have the answer that
//! plain Rust gives, and in the end that of the same clauses over a table.

use std::collections::BTreeMap;

use fastrand::Rng;
use penstock::prelude::*;
use penstock::shape::TimeFact;
use penstock::storage::MemoryStore;
use penstock::{Result, StreamingQuery};
use penstock_tests::checks::sorted;

use super::Applied;
use super::steps::{self, Changes as Rows, Row, Step, TABLE};

/// An id, its row's version, and the row, unless it is deleted.
type Event = (i64, i64, Option<Row>);

/// How one input becomes rows.
#[derive(Clone, Copy, Debug)]
enum Reading {
    Appended,
    ByArrival,
    ByVersion,
}

impl Reading {
    fn model(self, events: &[Event]) -> Vec<Row> {
        let mut latest = BTreeMap::new();
        for (at, (id, version, row)) in events.iter().enumerate() {
            let (id, version) = match self {
                Self::Appended => (at as i64, 0),
                Self::ByArrival => (*id, 0),
                Self::ByVersion => (*id, *version),
            };
            if latest.get(&id).is_none_or(|(held, _)| *held <= version) {
                latest.insert(id, (version, *row));
            }
        }
        latest.into_values().filter_map(|(_, row)| row).collect()
    }
}

macro_rules! read {
    ($events:expr, $reading:expr $(, $weaken:ident)?) => {
        match $reading {
            Reading::Appended => $events.flat_map(|(.., row): Event| row)$(.$weaken())?,
            Reading::ByArrival => stream_query! {
                from (id, _, row) in $events; latest by id delete if row.is_none(); select row.unwrap();
            }$(.$weaken())?,
            Reading::ByVersion => stream_query! {
                from (id, version, row) in $events; latest by id order by version; where let Some(row) = row; select row;
            }$(.$weaken())?,
        }
    };
}

/// Dates a row at the last instant of its second, as a window's row is.
fn time_of(row: &Row) -> Timestamp {
    Timestamp::from_micros(row.1 * 1_000_000 + 999_999)
}

/// A step, and the earlier result that is its second input. Results 0 and 1 are the two sources.
type Link<'a, Time> = (&'a Step<Time>, usize);

fn chained<Time, T: Clone>(
    chain: &[Link<'_, Time>],
    sources: [T; 2],
    run: impl Fn(&Step<Time>, T, T) -> T,
) -> T {
    let mut results = Vec::from(sources);
    for (step, other) in chain {
        results.push(run(step, results.last().unwrap().clone(), results[*other].clone()));
    }
    results.pop().unwrap()
}

struct Case<'a, Time> {
    chain: Vec<Link<'a, Time>>,
    readings: [Reading; 2],
    stream: fn(Dataset<Event>, Reading) -> Rows<Time>,
    inputs: [MemoryStream<Event>; 2],
    store: MemoryStore,
    sink: MemorySink<Change<Row>>,
}

impl<Time: TimeFact> Case<'_, Time> {
    fn start(&self, rng: &mut Rng) -> Result<(Session, StreamingQuery)> {
        let settings = Session::builder().workers(rng.usize(1..=4)).serialize_exchanges(rng.bool());
        let session = if rng.bool() { settings.state_memory(0) } else { settings }.build()?;
        let sources = [0, 1].map(|at| {
            let events = session.read_stream().source(self.inputs[at].clone()).load().unwrap();
            (self.stream)(events.name(format!("input {at}")), self.readings[at])
        });
        let rows = chained(&self.chain, sources, |step, rows, other| {
            (step.stream)(rows, other, session.table_of(TABLE))
        });
        let writer = rows.write_stream().output_mode(Changes).sink(self.sink.clone());
        let writer = writer.checkpoint_store(self.store.clone());
        let query = match rng.u8(..4) {
            0 => writer.trigger(Trigger::real_time(millis(5))).start(),
            _ => writer.start(),
        };
        Ok((session, query?))
    }

    fn table(&self, events: &[Vec<Event>; 2]) -> Result<Vec<Row>> {
        let session = Session::builder().workers(2).build()?;
        let sources = [0, 1].map(|at| {
            let rows: Dataset<Row, Static> =
                read!(session.table_of(events[at].clone()), self.readings[at]);
            rows.event_time(time_of)
        });
        let run =
            |step: &Step<Time>, rows, other| (step.table)(rows, other, session.table_of(TABLE));
        chained(&self.chain, sources, run).collect()
    }
}

fn check<Time: TimeFact>(
    seed: u64,
    steps: &[Step<Time>],
    readings: &[Reading],
    stream: fn(Dataset<Event>, Reading) -> Rows<Time>,
) -> Result<()> {
    let mut rng = Rng::with_seed(seed);
    let chain =
        (0..rng.usize(1..=4)).map(|at| (&steps[rng.usize(..steps.len())], rng.usize(..at + 2)));
    let chain = Vec::from_iter(chain);
    let readings = [0, 1].map(|_| readings[rng.usize(..readings.len())]);
    let names = Vec::from_iter(chain.iter().map(|(step, other)| (step.name, other)));
    let name = format!("seed {seed}: {names:?} over {readings:?}");
    let (inputs, store, sink) = Default::default();
    let case = Case { chain, readings, stream, inputs, store, sink };

    let (mut events, mut result) = ([Vec::new(), Vec::new()], Applied::new());
    let (ids, most) = [(6, 4), (40, 12), (300, 70)][rng.usize(..3)];
    let ((mut _session, mut query), mut expected) = (case.start(&mut rng)?, Vec::new());
    for round in 0..8 {
        for (all, input) in events.iter_mut().zip(&case.inputs) {
            let event = |_| {
                let row = (rng.i64(0..12), round * 6 + rng.i64(0..10), rng.i64(0..60));
                (rng.i64(0..ids), round + rng.i64(0..3), (rng.u8(..5) > 0).then_some(row))
            };
            let batch = Vec::from_iter((0..=(seed + round as u64) % 3 * most / 2).map(event));
            all.extend(batch.clone());
            input.add(batch);
        }
        query.process_all_available().unwrap_or_else(|error| panic!("{name}: {error}"));
        let sources = [0, 1].map(|at| readings[at].model(&events[at]));
        expected =
            sorted(chained(&case.chain, sources, |step, rows, other| (step.model)(rows, other)));
        assert_eq!(result.apply(case.sink.take()), expected, "{name}, round {round}");
        // Joins multiply rows, and more of them would show nothing new.
        if expected.len() > 3000 {
            break;
        } else if rng.u8(..3) == 0 {
            query.stop()?;
            (_session, query) =
                case.start(&mut rng).unwrap_or_else(|error| panic!("{name}: {error}"));
        }
    }
    query.drain()?;
    assert_eq!(case.sink.take(), [], "{name}: nothing waits for the end");
    assert_eq!(sorted(case.table(&events)?), expected, "{name}, as a table");
    Ok(())
}

/// `PENSTOCK_SEEDS` asks for more.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("PENSTOCK_SEEDS").map_or(usual, |seeds| seeds.parse().unwrap())
}

#[test]
fn any_chain_holds_the_batch_answer_after_every_commit() -> Result<()> {
    let (steps, readings) =
        (steps::untimed(), [Reading::Appended, Reading::ByArrival, Reading::ByVersion]);
    seeds(60).try_for_each(|seed| {
        check(seed, &steps, &readings, |events, reading| read!(events, reading, weaken))
    })
}

#[test]
fn so_does_a_chain_that_forgets_by_its_watermark() -> Result<()> {
    let steps = steps::watermarked();
    let stream = |events: Dataset<Event>, _| {
        events.flat_map(|(.., row)| row).watermark(time_of, secs(5)).weaken()
    };
    seeds(25).try_for_each(|seed| check(seed, &steps, &[Reading::Appended], stream))
}
