//! One key that holds thousands of items, in every kind of state. The operators' own tests compare
//! keys of a few pages with their models; these are about what is saved, and how it is read.

use std::collections::HashSet;

use penstock::inspect::Checkpoint;
use penstock::prelude::*;
use penstock::storage::{LocalStore, MemoryStore, Store};
use penstock::{Data, StreamingQuery};
use penstock_tests::checks::sorted;
use penstock_tests::golden::{missing, samples};

use super::faults::{Fault, Faults, Faulty};
use super::golden::in_memory;

/// Keeps every number in a map, in a list and as a timer, and gives it back from all three.
struct Hoard;

impl Process for Hoard {
    type Key = ();
    type In = i64;
    type State = ();
    type Out = (i64, Option<i64>, Option<i64>);
    type Timers = EventTimers;

    fn on_row(&self, n: i64, cx: &mut Context<Self>) -> Result<(), BoxError> {
        cx.map::<i64, i64>("squares").insert(&n, &(n * n))?;
        cx.list("all").push(&n)?;
        cx.set_timer(Timestamp::from_secs(n));
        Ok(())
    }

    fn on_timer(&self, timer: Timer, cx: &mut Context<Self>) -> Result<(), BoxError> {
        let n = timer.time.as_secs();
        let square = cx.map::<i64, i64>("squares").remove(&n)?;
        let oldest = cx.list("all").pop_front()?;
        cx.emit((n, square, oldest));
        Ok(())
    }
}

/// The `at`th row. Each ten are in reverse order.
fn row(at: i64) -> i64 {
    at / 10 * 10 + 9 - at % 10
}

#[derive(Default)]
struct Job {
    input: MemoryStream<i64>,
    pairs: MemorySink<(i64, Option<i64>)>,
    windows: MemorySink<(i64, i64)>,
    hoarded: MemorySink<(i64, Option<i64>, Option<i64>)>,
    kept: MemorySink<(Vec<i64>, i64, f64)>,
}

impl Job {
    /// Nothing is evicted, and no timer fires, until the query is drained.
    fn start(&self, session: &Session, store: impl Store) -> penstock::Result<StreamingQuery> {
        let rows = session.read_stream().source(self.input.clone()).load::<i64>()?;
        let rows = rows.watermark(|n| Timestamp::from_secs(*n), days(30));
        let pairs = stream_query! {
            from l in rows.clone();
            left join r in rows.clone().filter(|n| n % 3 == 0) on l / 1_000_000 == r / 1_000_000
                within 1s..=2s;
            name "pairs";
            select (l, r);
        };
        let windows = stream_query! {
            from n in rows.clone();
            window sliding(2s, every 1s);
            aggregate total = sum(n);
            name "windows";
            select (window.start.as_secs(), total);
        };
        let kept = stream_query! {
            from n in rows.clone();
            window tumbling(1d);
            aggregate all = collect(n), halves = count_distinct(n / 2), median = percentile(0.5)(n);
            name "kept";
            select (all, halves, median);
        };
        let hoarded = rows.group_by(|_| ()).process(Hoard).name("hoarded");
        let writer = pairs.write_stream().sink(self.pairs.clone());
        let writer = writer.also(windows, Append, self.windows.clone());
        let writer = writer.also(kept, Append, self.kept.clone());
        writer.also(hoarded, Append, self.hoarded.clone()).checkpoint_store(store).start()
    }

    /// Runs the rows at these places as one batch.
    fn feed(&self, query: &StreamingQuery, places: std::ops::Range<i64>) {
        self.input.add(places.map(row));
        query.process_all_available().unwrap();
    }

    /// Asserts that the outputs are those of the first `count` rows, a multiple of ten, but for the
    /// pairs among the first `joined_before`.
    #[track_caller]
    fn assert_results(&self, joined_before: i64, count: i64) {
        let matched = |l: i64| (l + 1..=l + 2).find(|r| r % 3 == 0 && *r < count);
        let pairs = (0..count).map(|l| (l, matched(l)));
        let pairs = pairs.filter(|(_, r)| r.is_none_or(|r| r >= joined_before));
        assert!(sorted(self.pairs.rows()) == Vec::from_iter(pairs));
        let total = |start: i64| (start.max(0)..(start + 2).min(count)).sum();
        let totals = (-1..count).map(|start| (start, total(start)));
        assert!(sorted(self.windows.rows()) == Vec::from_iter(totals));
        let hoarded = (0..count).map(|n| (n, Some(n * n), Some(row(n))));
        assert!(self.hoarded.rows() == Vec::from_iter(hoarded));
        let kept = (Vec::from_iter((0..count).map(row)), count / 2, (count - 1) as f64 / 2.0);
        assert!(self.kept.rows() == [kept]);
    }
}

fn session(workers: usize, state_memory: u64) -> Session {
    Session::builder().workers(workers).state_memory(state_memory).build().unwrap()
}

fn saved(session: &Session, store: &MemoryStore) -> Checkpoint {
    Checkpoint::in_store(session, store.clone()).unwrap()
}

#[test]
fn one_more_row_saves_and_reads_back_a_few_pages_of_a_large_key() {
    const ROWS: i64 = 10_000;
    const BUDGET: u64 = 200_000;
    let (job, store, session) = (Job::default(), MemoryStore::new(), session(2, BUDGET));
    let query = job.start(&session, store.clone()).unwrap();
    job.feed(&query, 0..ROWS - 1);
    let before = saved(&session, &store).commit().state_bytes;
    job.feed(&query, ROWS - 1..ROWS);
    let written = saved(&session, &store).commit().state_bytes - before;
    assert!(before > 800_000 && written < 24_000, "{written} bytes after {before}");

    // An aggregate that keeps every value needs them all. The others have brought back so little
    // that they have not had to spill again.
    for state in &query.last_progress().unwrap().state_operators {
        let (memory, spilled) = (state.memory_used_bytes, state.spilled_bytes);
        assert!(spilled > 100_000 && memory < BUDGET / 2, "{state:?}");
    }
    query.drain().unwrap();
    job.assert_results(0, ROWS);
    let left = saved(&session, &store).steps().unwrap();
    let left = left.iter().filter(|step| step.entries > 0).map(|step| &step.name);
    assert_eq!(Vec::from_iter(left), [""; 0], "no page may outlive its key");
}

#[test]
fn large_keys_move_between_workers_and_are_read_whole() {
    let (job, store) = (Job::default(), MemoryStore::new());
    for (first, workers, memory) in [(0, 1, 1 << 30), (1000, 3, 0), (2000, 2, 1 << 30)] {
        let session = session(workers, memory);
        let query = job.start(&session, store.clone()).unwrap();
        (first..first + 1000).step_by(250).for_each(|at| job.feed(&query, at..at + 250));
        query.stop().unwrap();
    }

    #[derive(Clone, Serialize, Deserialize)]
    struct Kept {
        halves: HashSet<i64>,
        median: Option<Vec<f64>>,
    }
    #[derive(Clone, Serialize, Deserialize)]
    struct Total {
        total: i64,
    }
    fn rows<T: Data>(rows: penstock::Result<Dataset<T, Static>>) -> Vec<T> {
        rows.unwrap().collect().unwrap()
    }
    let session = session(2, 1 << 30);
    let checkpoint = saved(&session, &store);
    let stored = rows(checkpoint.join_rows::<i64, i64, i64>("pairs"));
    assert!(sorted(stored.iter().filter_map(|row| row.2).collect()) == Vec::from_iter(0..3000));
    assert_eq!(stored.len(), 4000);
    let panes = rows(checkpoint.aggregate_state::<(), Total>("windows"));
    assert!(sorted(panes.iter().map(|pane| pane.2.total).collect()) == Vec::from_iter(0..3000));
    let (_, _, kept) = rows(checkpoint.aggregate_state::<(), Kept>("kept")).remove(0);
    assert!(kept.halves == HashSet::from_iter(0..1500));
    assert!(kept.median == Some(Vec::from_iter((0..3000).map(|at| row(at) as f64))));

    job.start(&session, store).unwrap().drain().unwrap();
    job.assert_results(0, 3000);
}

#[test]
fn values_that_are_set_aside_follow_a_rename_and_sessions_that_merge() {
    let (input, store, session) = (MemoryStream::new(), MemoryStore::new(), session(2, 0));
    let sink = MemorySink::new();
    let start = |name: &str, was: &str| {
        let rows = session.read_stream().source(input.clone()).load::<i64>().unwrap();
        let rows = rows.watermark(|n| Timestamp::from_secs(*n), days(1));
        let sessions = rows.window(session_window(secs(5)));
        let counts =
            sessions.agg(name, penstock::aggregate::functions::count_distinct(), |n| n % 700);
        let counts = counts.was(was).select(|(), window, (n,)| (window.end.as_secs(), n));
        counts.write_stream().sink(sink.clone()).checkpoint_store(store.clone()).start().unwrap()
    };
    input.add((0..400).chain(500..900).chain(2000..2300));
    let query = start("old", "older");
    query.process_all_available().and_then(|()| query.stop()).unwrap();
    input.add((400..500).chain(2000..2301));
    start("new", "old").drain().unwrap();
    assert_eq!(sink.rows(), [(904, 700), (2305, 301)]);
}

const GOLDEN_ROWS: i64 = 300;

#[test]
fn the_pages_of_every_golden_resume() {
    for golden in samples("large_keys", 2) {
        let job = Job::default();
        job.input.add((0..GOLDEN_ROWS + 10).map(row));
        job.start(&session(3, 1 << 30), in_memory(&golden)).unwrap().drain().unwrap();
        job.assert_results(GOLDEN_ROWS, GOLDEN_ROWS + 10);
    }
}

/// The golden has all of a key in one entry. The run that cuts it into pages crashes at each of
/// its operations in turn.
#[test]
fn the_large_keys_of_format_1_are_cut_into_pages_through_any_crash() {
    let (first, second) = ([session(2, 0), session(2, 1 << 30)], session(3, 1 << 30));
    let entries = |store: &MemoryStore| {
        saved(&second, store).steps().unwrap().iter().map(|step| step.entries).sum::<u64>()
    };
    let golden = &samples("large_keys", 1)[0];
    assert_eq!(entries(&in_memory(golden)), 4);
    for at in 0.. {
        let (job, store) = (Job::default(), in_memory(golden));
        job.input.add((0..GOLDEN_ROWS + 10).map(row));
        let faults = Faults::new(at, Fault::Fail { happens: true, crash: true });
        let query = job.start(&first[at as usize % 2], Faulty(store.clone(), faults));
        let outcome = query.and_then(|query| query.process_all_available().and(query.stop()));
        let entries = entries(&store);
        job.start(&second, store).unwrap().drain().unwrap();
        job.assert_results(GOLDEN_ROWS, GOLDEN_ROWS + 10);
        if outcome.is_ok() {
            assert!(at > 10 && entries > 40, "{entries} entries after {at} crashes");
            break;
        }
    }
}

#[test]
#[ignore = "it writes to the repository"]
fn write_missing_golden_of_large_keys() {
    if let Some(golden) = missing("large_keys") {
        let (job, session) = (Job::default(), session(2, 1 << 30));
        let query = job.start(&session, LocalStore::new(&golden)).unwrap();
        job.feed(&query, 0..GOLDEN_ROWS);
        query.stop().unwrap();
        std::fs::remove_file(golden.join("lock")).unwrap();
    }
}

/// One side of a key grows to any length, in no order, before the other looks at it.
#[test]
fn rows_that_wait_unsorted_are_matched_and_evicted_by_their_times() {
    for seed in 0..8 {
        let (mut rng, store) = (fastrand::Rng::with_seed(seed), MemoryStore::new());
        let (lefts, rights, sink) = (MemoryStream::new(), MemoryStream::new(), MemorySink::new());
        let (mut all_lefts, mut all_rights) = (Vec::new(), Vec::new());
        for round in 0..4 {
            let session = session(rng.usize(1..4), [1, 1 << 30][rng.usize(..2)]);
            let timed = |input: &MemoryStream<i64>| {
                let times = session.read_stream().source(input.clone()).load::<i64>().unwrap();
                times.watermark(|n| Timestamp::from_secs(*n), secs(100))
            };
            let pairs = stream_query! {
                from l in timed(&lefts);
                join r in timed(&rights) on l.signum() == r.signum() within -2s..=3s;
                select (l, r);
            };
            let writer = pairs.write_stream().sink(sink.clone()).checkpoint_store(store.clone());
            let query = writer.start().unwrap();
            for from in [round * 200 + 1, round * 200 + 101] {
                let count = [3, 50, 300, 1500][rng.usize(..4)];
                let some = Vec::from_iter((0..count).map(|_| from + rng.i64(0..100)));
                let right = from + rng.i64(0..100);
                all_lefts.extend(&some);
                lefts.add(some);
                query.process_all_available().unwrap();
                if rng.bool() {
                    all_rights.push(right);
                    rights.add([right]);
                    query.process_all_available().unwrap();
                }
            }
            query.stop().unwrap();
        }
        let all = all_lefts.iter().flat_map(|l: &i64| all_rights.iter().map(move |r| (*l, *r)));
        let mut expected = Vec::from_iter(all.filter(|(l, r)| (-2..=3).contains(&(r - l))));
        let mut pairs = sink.rows();
        [&mut expected, &mut pairs].iter_mut().for_each(|pairs| pairs.sort_unstable());
        assert_eq!(pairs, expected, "seed {seed}");
    }
}
