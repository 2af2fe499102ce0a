//! Sends seeded records through every stateful step and every sink, over restarts.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use futures::StreamExt;
use penstock::connectors::Forward;
use penstock::prelude::*;
use penstock::rules::CanStream;
use penstock::shape::Shape;
use penstock::storage::MemoryStore;
use penstock::{OutputMode, StreamingQuery};

use super::shapes::{Adjacent, Mixed};

const ROWS: i64 = 24;

type Rows = Dataset<Mixed, Stream<Watermarked>>;
type Writer<S> = penstock::DataStreamWriter<Mixed, S>;

/// Keeps a row in each kind of state until its timer fires. The state itself has serde alone.
struct Hold;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Held {
    first: Option<Newtype>,
    second: Option<Mixed>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Newtype(super::shapes::With);

impl Process for Hold {
    type Key = i64;
    type In = Mixed;
    type State = Held;
    type Out = Mixed;
    type Timers = EventTimers;

    fn on_row(&self, row: Mixed, cx: &mut Context<Self>) -> Result<(), BoxError> {
        match row.id % 3 {
            0 => *cx.state() = Held { first: Some(Newtype(row.with.clone())), second: Some(row) },
            1 => cx.list("list").push(&row)?,
            _ => cx.map::<i64, Mixed>("map").insert(&0_i64, &row)?,
        }
        cx.set_timer(Timestamp::from_secs(ROWS));
        Ok(())
    }

    fn on_timer(&self, _: Timer, cx: &mut Context<Self>) -> Result<(), BoxError> {
        let Held { first, second } = std::mem::take(cx.state());
        let value = first.zip(second).map(|(Newtype(with), row)| Mixed { with, ..row });
        let (list, map) =
            (cx.list::<Mixed>("list").items()?, cx.map::<i64, Mixed>("map").get(&0_i64)?);
        value.into_iter().chain(list).chain(map).for_each(|row| cx.emit(row));
        Ok(())
    }
}

struct Case {
    rng: Rng,
    rows: Vec<Mixed>,
    input: MemoryStream<Mixed>,
    store: MemoryStore,
}

impl Case {
    fn new(seed: u64) -> Self {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let rows = (0..ROWS).map(|id| Mixed::random(id, &mut rng)).collect();
        Self { rng, rows, input: MemoryStream::new(), store: MemoryStore::new() }
    }

    /// Feeds the rows to a few runs, each with settings of its own, and drains the last.
    fn run(&mut self, mut start: impl FnMut(Dataset<Mixed>, MemoryStore) -> StreamingQuery) {
        let mut left = &self.rows[..];
        while !left.is_empty() {
            let session = Session::builder()
                .workers(self.rng.usize(1..4))
                .serialize_exchanges(self.rng.bool());
            let session =
                session.state_memory(if self.rng.bool() { 1 } else { 1 << 30 }).build().unwrap();
            let query = start(
                session.read_stream().source(self.input.clone()).load().unwrap(),
                self.store.clone(),
            );
            for _ in 0..2 {
                let batch = left.split_off(..self.rng.usize(1..8).min(left.len())).unwrap();
                self.input.add(batch.to_vec());
                query.process_all_available().unwrap();
            }
            if left.is_empty() { query.drain() } else { query.stop() }.unwrap();
        }
    }

    #[track_caller]
    fn assert_equal(&self, mut found: Vec<Mixed>) {
        found.sort_by_key(|row| row.id);
        assert_eq!(found, self.rows);
    }
}

#[track_caller]
fn comes_back_from<S: Shape + CanStream>(
    mode: OutputMode,
    step: impl Fn(Rows) -> Dataset<Mixed, S>,
) {
    for seed in 0..4 {
        let (mut case, sink) = (Case::new(seed), MemorySink::new());
        case.run(|rows, store| {
            let writer: Writer<S> =
                step(rows.watermark(|row| Timestamp::from_secs(row.id), secs(1))).write_stream();
            writer.output_mode(mode).sink(sink.clone()).checkpoint_store(store).start().unwrap()
        });
        case.assert_equal(sink.rows());
    }
}

#[test]
fn records_come_back_equal_from_aggregates() {
    comes_back_from(OutputMode::Append, |rows| {
        stream_query! {
            from row in rows; window tumbling(1h); aggregate all = collect(row); for row in all; select row;
        }
    });
    comes_back_from(OutputMode::Append, |rows| {
        stream_query! {
            from row in rows; window session(1h); group by row.id;
            aggregate a = first(row), b = last(row.with), c = max_by(row.adjacent, row.id), d = min_by(row.generic, row.id);
            select Mixed { with: b, adjacent: c, generic: d, ..a };
        }
    });
    comes_back_from(OutputMode::Append, |rows| {
        stream_query! {
            from row in rows; window tumbling(1h); top 100 by row.id; select row;
        }
    });
    comes_back_from(OutputMode::Complete, |rows| {
        stream_query! {
            from row in rows; group by row.id; aggregate row = first(row); order by id desc; limit 100; select row;
        }
    });
}

#[test]
fn records_come_back_equal_from_joins() {
    comes_back_from(OutputMode::Append, |rows| {
        stream_query! {
            from a in rows.clone();
            join b in rows on (a.id + 12) % ROWS == b.id within -1h..=1h;
            select Mixed { id: b.id, ..b };
        }
    });
    comes_back_from(OutputMode::Append, |rows| {
        stream_query! {
            from a in rows.clone();
            let (with, id) = (a.with.clone(), a.id);
            anti join b in rows on id + ROWS == b.id within 0s..=1h;
            select Mixed { with, ..a };
        }
    });
    comes_back_from(OutputMode::Append, |rows| {
        let pairs = rows.clone().map(|row| (row.tagged.clone(), row)).group_by(|(_, row)| row.id);
        let joined = pairs.join(penstock::join::Left, rows.group_by(|row| -1 - row.id));
        joined.within_window(tumbling(hours(1))).select(|(tagged, row), _| Mixed { tagged, ..row })
    });
}

#[test]
fn records_come_back_equal_from_processors_distinct_and_limit() {
    comes_back_from(OutputMode::Append, |rows| rows.group_by(|row| row.id).process(Hold));
    comes_back_from(OutputMode::Append, |rows| rows.group_by(|row| row.id).distinct().limit(100));
}

#[test]
fn records_come_back_equal_from_every_sink_that_takes_them_as_they_are() {
    for seed in 0..4 {
        let (batches, each, forwarded) = (
            Arc::new(Mutex::new(Vec::new())),
            Arc::new(Mutex::new(Vec::new())),
            Mutex::new(Vec::new()),
        );
        let (mut case, memory, late) = (Case::new(seed), MemorySink::new(), MemorySink::new());
        case.run(|rows, store| {
            let (batches, each, (forward, stream)) =
                (batches.clone(), each.clone(), Forward::channel(100));
            forwarded.lock().unwrap().push(stream);
            // One row far ahead makes all the others late.
            let in_the_past = rows.clone().flat_map(|row| [(0, row.clone()), (1000, row)]);
            let in_the_past =
                in_the_past.watermark(|(time, _)| Timestamp::from_secs(*time), secs(0));
            let refused = in_the_past.filter(|(time, _)| *time == 0).group_by(|(_, row)| row.id);
            let on_time =
                refused.late_into_with(|(_, row)| row, late.clone()).distinct().map(|(_, row)| row);
            let writer = on_time.write_stream().sink(memory.clone());
            let writer = writer.also(
                rows.clone(),
                Append,
                foreach_batch(move |rows, _| {
                    batches.lock().unwrap().extend(rows);
                    Ok(())
                }),
            );
            let writer = writer.also(
                rows.clone(),
                Append,
                foreach(move |row| {
                    each.lock().unwrap().push(row);
                    Ok(())
                }),
            );
            writer.also(rows, Append, forward).checkpoint_store(store).start().unwrap()
        });
        assert!(!late.rows().is_empty());
        case.assert_equal([memory.rows(), late.rows()].concat());
        [batches, each].iter().for_each(|rows| case.assert_equal(rows.lock().unwrap().clone()));
        let streams = futures::stream::iter(forwarded.into_inner().unwrap());
        case.assert_equal(futures::executor::block_on(streams.flatten().collect()));
    }
}

#[test]
fn a_file_gets_what_serde_writes_of_the_row_that_was_read() {
    let (mut case, folder) = (Case::new(0), tempfile::tempdir().unwrap());
    // Serde itself refuses to write this variant.
    case.rows.iter_mut().for_each(|row| row.adjacent = Adjacent::One(row.converted.0.clone()));
    case.run(|rows, store| {
        let held = rows
            .watermark(|row| Timestamp::from_secs(row.id), secs(1))
            .group_by(|row| row.id)
            .process(Hold);
        held.write_stream()
            .sink(Files::json(folder.path()))
            .checkpoint_store(store)
            .start()
            .unwrap()
    });
    let lines =
        Session::new().unwrap().read().source(Files::text(folder.path())).load::<String>().unwrap();
    let expected = case.rows.iter().map(|row| serde_json::to_string(row).unwrap()).collect();
    assert_eq!(
        penstock_tests::checks::sorted(lines.collect().unwrap()),
        penstock_tests::checks::sorted(expected)
    );
}
