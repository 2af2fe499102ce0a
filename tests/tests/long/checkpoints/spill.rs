//! State that is larger than its budget. The operators' own tests spill too, but only a few keys.

use penstock::prelude::*;
use penstock::rules::{CanStream, Emits};
use penstock::shape::Shape;
use penstock::storage::MemoryStore;
use penstock::{Data, ErrorKind, OutputMode};

const KEYS: i64 = 12_000;
const BUDGET: u64 = 100_000;

type Rows = Dataset<i64, Stream<Watermarked>>;

/// Long enough to lie outside its slot.
fn key(n: i64) -> String {
    format!("{:050}", n % KEYS)
}

/// Gives the query each key twice, over a restart, and then drains it.
fn run<T: Data + Ord, S: Shape + CanStream>(
    mode: impl Emits<S>,
    query: impl Fn(Rows) -> Dataset<T, S>,
) -> Vec<T> {
    let (input, sink, store) = (MemoryStream::new(), MemorySink::new(), MemoryStore::new());
    let mode: OutputMode = mode.into();
    for (workers, first) in [(3, 0), (2, KEYS)] {
        let session = Session::builder().workers(workers).state_memory(BUDGET).build().unwrap();
        let rows = session.read_stream().source(input.clone()).load::<i64>().unwrap();
        let rows = rows.watermark(|n| Timestamp::from_millis(*n), hours(1));
        let writer = query(rows).write_stream().output_mode(mode).sink(sink.clone());
        let query = writer.checkpoint_store(store.clone()).start().unwrap();
        for start in (first..first + KEYS).step_by(KEYS as usize / 2) {
            input.add(start..start + KEYS / 2);
            query.process_all_available().unwrap();
            let state = &query.last_progress().unwrap().state_operators[0];
            assert!(state.memory_used_bytes <= BUDGET, "{state:?}");
            assert!(state.spilled_bytes > BUDGET && state.num_rows_total >= 6000, "{state:?}");
        }
        if first == 0 { query.stop() } else { query.drain() }.unwrap();
    }
    let mut rows = sink.rows();
    rows.sort();
    rows
}

#[test]
fn distinct_finds_its_keys_on_disk() {
    let rows =
        run(Append, |rows| stream_query! { from n in rows; distinct by key(n) within watermark; });
    assert!(rows.into_iter().eq(0..KEYS));
}

#[test]
fn windows_and_totals_are_emitted_from_disk() {
    let expected = || (0..KEYS).map(|n| 2 * n + KEYS);
    let windows = run(Append, |rows| {
        stream_query! { from n in rows; window tumbling(1min); group by k = key(n); aggregate s = sum(n); select s; }
    });
    assert!(windows.into_iter().eq(expected()));
    let totals = run(Complete, |rows| {
        stream_query! { from n in rows; group by k = key(n); aggregate s = sum(n); select s; }
    });
    assert!(totals.into_iter().eq(expected()));
}

#[test]
fn a_join_matches_and_expires_rows_on_disk() {
    let rows = run(Append, |rows| {
        stream_query! {
            from l in rows.clone().filter(|n| *n < KEYS);
            left join r in rows.filter(|n| *n >= KEYS && n % 2 == 0) on key(l) == key(r) within 0s..=1min;
            select (l, r);
        }
    });
    assert!(rows.into_iter().eq((0..KEYS).map(|n| (n, (n % 2 == 0).then_some(n + KEYS)))));
}

struct SumAtTheEnd;

impl Process for SumAtTheEnd {
    type Key = String;
    type In = i64;
    type State = i64;
    type Out = i64;
    type Timers = EventTimers;

    fn on_row(&self, n: i64, cx: &mut Context<Self>) -> Result<(), BoxError> {
        *cx.state() += n;
        cx.set_timer(Timestamp::from_secs(60));
        cx.expire_after(days(1));
        Ok(())
    }

    fn on_timer(&self, _: Timer, cx: &mut Context<Self>) -> Result<(), BoxError> {
        let sum = *cx.state();
        cx.emit(sum);
        Ok(())
    }
}

#[test]
fn timers_fire_from_disk() {
    let rows = run(Append, |rows| rows.group_by(|n| key(*n)).process(SumAtTheEnd));
    assert!(rows.into_iter().eq((0..KEYS).map(|n| 2 * n + KEYS)));
}

#[test]
fn a_spill_folder_that_cannot_be_used_fails_the_batch_by_name() {
    let (file, input, sink) =
        (tempfile::NamedTempFile::new().unwrap(), MemoryStream::new(), MemorySink::new());
    let session = Session::builder().state_memory(0).spill_folder(file.path()).build().unwrap();
    input.add([1]);
    let rows = session.read_stream().source(input).load::<i64>().unwrap().distinct();
    let error =
        rows.write_stream().sink(sink.clone()).start().unwrap().await_termination().unwrap_err();
    assert_eq!((error.kind(), sink.rows()), (ErrorKind::Io, Vec::new()));
    assert!(error.to_string().contains(file.path().to_str().unwrap()), "{error}");
}
