//! State that outgrows its budget within one batch, and the memory that state is counted as.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use penstock::connector::{
    Backlog, Batch, Description, Ledger, Offset, Planner, Read, ReadContext, Reader, RowBuffer,
    Source, SourceContext, Split,
};
use penstock::prelude::*;
use penstock::rules::{CanStream, Emits};
use penstock::shape::Shape;
use penstock::storage::MemoryStore;
use penstock::{Data, OutputMode, Result};
use penstock_tests::checks::sorted;

const ROWS: i64 = 2400;
const SPLIT_ROWS: i64 = 40;

/// Numbers in batches, whose splits claim to be large so that each worker reads one a tick.
struct Numbers {
    all: Range<i64>,
    batch_rows: i64,
}

struct SplitReader(Range<i64>);

impl Source<i64> for Numbers {
    fn describe(&self) -> Description {
        Description::new("numbers", "")
    }

    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        Ok(Box::new(Self { all: cx.start()?.unwrap_or(0)..self.all.end, ..*self }))
    }

    fn open(&self, split: &Split, _: &ReadContext<'_>) -> Result<Box<dyn Reader<i64>>> {
        split.spec().map(|start: i64| Box::new(SplitReader(start..start + SPLIT_ROWS)) as _)
    }
}

impl Planner for Numbers {
    fn plan(&mut self, _: &mut Ledger) -> Result<Option<Batch>> {
        let split = |start: i64| Ok(Split::new("0", &start)?.sized(8 << 20));
        let end = self.all.end.min(self.all.start + self.batch_rows);
        let starts = (self.all.start..end).step_by(SPLIT_ROWS as usize);
        let splits: Vec<_> = starts.map(split).collect::<Result<_>>()?;
        self.all.start = end;
        Ok((!splits.is_empty()).then(|| Batch::new(splits, Backlog::None)))
    }

    fn offset(&self) -> Result<Offset> {
        Offset::new(&self.all.start)
    }

    fn freeze(&mut self, _: &mut Ledger) -> Result<()> {
        Ok(())
    }
}

impl Reader<i64> for SplitReader {
    fn read(&mut self, out: &mut RowBuffer<'_, i64>) -> Result<Read> {
        self.0.by_ref().for_each(|n| out.push(n as u64, 8, n));
        Ok(Read::Done)
    }
}

/// Runs half of the rows as one batch with no memory for state, and the rest after a restart on other
/// workers. Gives what each half has written. The second ends with a drain.
fn halves<T: Data + Ord, S: Shape + CanStream>(
    mode: impl Emits<S>,
    query: impl Fn(Dataset<i64>) -> Dataset<T, S>,
) -> [Vec<T>; 2] {
    let (sink, store, mode): (_, _, OutputMode) =
        (MemorySink::new(), MemoryStore::new(), mode.into());
    [(1, ROWS / 2), (3, ROWS)].map(|(workers, end)| {
        let session = Session::builder().workers(workers).state_memory(0).build().unwrap();
        let rows =
            session.read_stream().source(Numbers { all: 0..end, batch_rows: ROWS }).load().unwrap();
        let writer = query(rows).write_stream().output_mode(mode).sink(sink.clone());
        let query = writer.checkpoint_store(store.clone()).start().unwrap();
        query.process_all_available().unwrap();
        if end < ROWS { query.stop() } else { query.drain() }.unwrap();
        sorted(sink.take())
    })
}

fn timed(rows: Dataset<i64>) -> Dataset<i64, Stream<Watermarked>> {
    rows.watermark(|n| Timestamp::from_secs(*n), secs(200))
}

/// How many [`Sum`]s are in memory.
static LIVE: AtomicUsize = AtomicUsize::new(0);

#[derive(Serialize, Deserialize)]
#[serde(from = "i64")]
struct Sum(i64);

impl From<i64> for Sum {
    fn from(sum: i64) -> Self {
        LIVE.fetch_add(1, SeqCst);
        Self(sum)
    }
}

impl Default for Sum {
    fn default() -> Self {
        0.into()
    }
}

impl Clone for Sum {
    fn clone(&self) -> Self {
        self.0.into()
    }
}

impl Drop for Sum {
    fn drop(&mut self) {
        LIVE.fetch_sub(1, SeqCst);
    }
}

struct SumOfEachBatch;

impl Process for SumOfEachBatch {
    type Key = i64;
    type In = i64;
    type State = Sum;
    type Out = (i64, i64, usize);
    type Timers = NoTimers;

    fn on_row(&self, n: i64, cx: &mut Context<Self>) -> Result<(), BoxError> {
        cx.state().0 += n;
        let live = LIVE.load(SeqCst);
        assert!(live < 600, "{live} states are in memory");
        Ok(cx.list("rows").push(&n)?)
    }

    fn after_rows(&self, cx: &mut Context<Self>) -> Result<(), BoxError> {
        let row = (*cx.key(), cx.state().0, cx.list::<i64>("rows").len());
        cx.emit(row);
        Ok(())
    }
}

#[test]
fn a_processor_spills_between_ticks_and_ends_each_keys_rows_once() {
    let written = halves(Append, |rows| rows.group_by(|n| n % 1000).process(SumOfEachBatch));
    let expected = [ROWS / 2, ROWS].map(|end| {
        let rows = |key| (key..end).step_by(1000);
        Vec::from_iter((0..1000).map(|key| (key, rows(key).sum(), rows(key).count())))
    });
    assert!(written == expected);
}

#[test]
fn an_update_is_written_once_a_batch_however_often_its_key_spills() {
    let totals = halves(Update, |rows| {
        stream_query! { from n in rows; group by k = n % 500; aggregate c = count(); select (k, c); }
    });
    let total = |key, end| (key, (key..end).step_by(500).count() as i64);
    assert!(totals == [ROWS / 2, ROWS].map(|end| Vec::from_iter((0..500).map(|k| total(k, end)))));

    // These windows close within the batch, as the watermark moves.
    let windows = halves(Update, |rows| {
        stream_query! {
            from n in timed(rows);
            window sliding(300s, every 100s);
            group by k = n % 70;
            aggregate c = count();
            select ((k, window.start.as_secs()), c);
        }
    });
    let mut counts = BTreeMap::new();
    for (rows, written) in [0..ROWS / 2, ROWS / 2..ROWS].into_iter().zip(windows) {
        let mut updates = BTreeMap::new();
        for group in rows.flat_map(|n| [0, 100, 200].map(|back| (n % 70, n - n % 100 - back))) {
            let count = counts.entry(group).or_insert(0);
            *count += 1;
            updates.insert(group, *count);
        }
        assert!(written == Vec::from_iter(updates));
    }
}

#[test]
fn entries_that_expire_after_an_early_spill_stay_gone_after_a_restart() {
    let windows = halves(Append, |rows| {
        stream_query! {
            from n in timed(rows);
            window tumbling(100s);
            group by k = n / 2;
            aggregate s = sum(n);
            select (k, s);
        }
    });
    assert!(windows.concat() == Vec::from_iter((0..ROWS / 2).map(|k| (k, 4 * k + 1))));
    let pairs = halves(Append, |rows| {
        stream_query! {
            from l in timed(rows.clone());
            left join r in timed(rows).filter(|n| n % 2 == 0) on l + 90 == r within 0s..=100s;
            select (l, r);
        }
    });
    let right = |l: i64| Some(l + 90).filter(|r| r % 2 == 0 && *r < ROWS);
    assert!(sorted(pairs.concat()) == Vec::from_iter((0..ROWS).map(|l| (l, right(l)))));
}

#[test]
fn values_that_are_set_aside_within_a_batch_all_come_back() {
    let lists = halves(Append, |rows| {
        stream_query! { from n in timed(rows); window tumbling(1d); aggregate all = collect(n); select all; }
    });
    assert!(lists == [vec![], vec![Vec::from_iter(0..ROWS)]]);
    let sets = halves(Update, |rows| {
        stream_query! { from n in rows; aggregate c = count_distinct(n % 1500), all = collect(n); select (c, all.len()); }
    });
    assert_eq!(sets, [[(1200, 1200)], [(1500, 2400)]]);
}

#[test]
fn the_leaders_follow_keys_that_have_spilled_within_a_batch() {
    let (sink, session) = (MemorySink::new(), Session::builder().workers(2).state_memory(0));
    let session = session.build().unwrap();
    let numbers = Numbers { all: 0..ROWS, batch_rows: ROWS / 2 };
    let query = stream_query! {
        from n in session.read_stream().source(numbers).load::<i64>().unwrap();
        group by k = n % 700;
        aggregate s = sum(if n < ROWS / 2 { n } else { -n });
        order by s desc;
        limit 3;
        select k;
        into sink.clone();
        mode Complete;
    };
    query.start().unwrap().process_all_available().unwrap();
    let total = |k: i64| (k..ROWS).step_by(700).map(|n| if n < ROWS / 2 { n } else { -n }).sum();
    let mut keys = Vec::from_iter(0..700);
    keys.sort_by_key(|k| std::cmp::Reverse::<i64>(total(*k)));
    assert_eq!(sink.rows(), keys[..3]);
}

struct Hoard;

impl Process for Hoard {
    type Key = i64;
    type In = i64;
    type State = HashMap<String, Vec<u64>>;
    type Out = ();
    type Timers = NoTimers;

    fn on_row(&self, _: i64, cx: &mut Context<Self>) -> Result<(), BoxError> {
        // Each number takes eight bytes in memory, and two when it is saved.
        cx.state().insert("zeros".into(), vec![0; 512]);
        Ok(cx.map("text").insert("key", &"x".repeat(1000))?)
    }
}

#[test]
fn state_is_counted_as_what_it_has_allocated() {
    fn memory<T: Data, S: Shape + CanStream>(
        mode: impl Emits<S>,
        query: impl Fn(Dataset<i64>) -> Dataset<T, S>,
    ) -> u64 {
        let (session, input) = (Session::new().unwrap(), MemoryStream::new());
        let rows = session.read_stream().source(input.clone()).load().unwrap();
        let writer = query(rows).write_stream().output_mode(mode).sink(MemorySink::new());
        let query = writer.start().unwrap();
        input.add(0..200);
        query.process_all_available().unwrap();
        query.last_progress().unwrap().state_operators[0].memory_used_bytes / 200
    }
    let hoarded = memory(Append, |rows| rows.group_by(|n| *n).process(Hoard));
    assert!((5300..6500).contains(&hoarded), "{hoarded} bytes a key");
    let distinct = memory(Update, |rows| {
        stream_query! { from n in rows; aggregate c = count_distinct(format!("{n:01000}")); select c; }
    });
    // They are in the set, and in its saved part.
    assert!((2000..2300).contains(&distinct), "{distinct} bytes a value");
}
