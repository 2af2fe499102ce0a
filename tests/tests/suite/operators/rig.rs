//! A stream that a test feeds by hand, and short ways to say what it expects.

use penstock::monitor::StepProgress;
use penstock::prelude::*;
use penstock::shape::ClosingWindows;
use penstock::storage::MemoryStore;
use penstock::testing::{ManualClock, TestInput, TestQuery, TestQueryBuilder};
use penstock::{Data, Delay, Error, StreamingQuery};
pub use penstock_tests::checks::{assert_mentions, sorted};

/// A session on a manual clock, with one input and one checkpoint.
pub struct Rig<T> {
    pub session: Session,
    pub clock: ManualClock,
    pub input: MemoryStream<T>,
    pub store: MemoryStore,
}

/// Where the clock of a [`Rig`] starts, in seconds.
pub const NOW: i64 = 1_000_000;

impl<T: Data> Rig<T> {
    pub fn new() -> Self {
        let clock = ManualClock::new(at(NOW));
        let session = Session::builder().workers(3).clock(clock.clone()).build().unwrap();
        Self { session, clock, input: MemoryStream::new(), store: MemoryStore::new() }
    }

    pub fn rows(&self) -> Dataset<T> {
        self.session.read_stream().source(self.input.clone()).load().unwrap()
    }

    /// Runs `rows` as one batch, and waits for all that follows from it.
    #[track_caller]
    pub fn feed(&self, query: &StreamingQuery, rows: impl IntoIterator<Item = T>) {
        self.input.add(rows);
        query.process_all_available().unwrap();
    }
}

pub fn session() -> Session {
    Session::builder().workers(3).build().unwrap()
}

/// A test whose clock stands at [`NOW`], with the usual guard against future rows.
pub fn on_three_workers() -> TestQueryBuilder {
    let builder = TestQuery::builder().clock_at(at(NOW));
    builder.configure(|settings| settings.workers(3).future_guard(Some(mins(5))))
}

/// A test of [`by_ten_seconds`], and its input.
pub fn counting(delay: impl Into<Delay>) -> (TestQuery<'static, (i64, i64)>, TestInput<i64>) {
    let (times, delay) = (TestInput::new(), delay.into());
    let test = on_three_workers()
        .start(move |session| Ok(by_ten_seconds(session.read(times), delay).write_stream()));
    (test.unwrap(), times)
}

pub fn at(seconds: i64) -> Timestamp {
    Timestamp::from_secs(seconds)
}

/// One of the counts of the query's recent batches, over all its steps.
pub fn counted(query: &StreamingQuery, count: fn(&StepProgress) -> u64) -> u64 {
    query.recent_progress().iter().flat_map(|batch| &batch.steps).map(count).sum()
}

/// The error of a query that must fail, soon.
#[track_caller]
pub fn failure(query: &StreamingQuery) -> Error {
    query.await_termination_timeout(secs(60)).expect_err("the query has not failed")
}

/// Takes the sink's next rows, without prompting the query to look for work.
pub fn next_rows<T: Data>(query: &StreamingQuery, sink: &MemorySink<T>) -> Vec<T> {
    let mut batches = futures::executor::block_on_stream(query.progress_stream());
    batches.find(|_| !sink.rows().is_empty()).expect("the query has ended");
    sink.take()
}

/// The watermark, in seconds.
pub fn watermark(query: &StreamingQuery) -> Option<i64> {
    query.status().watermark.map(Timestamp::as_secs)
}

/// Counts times, in seconds, by the start of their ten seconds.
pub fn by_ten_seconds(
    times: Dataset<i64>,
    delay: impl Into<Delay>,
) -> Dataset<(i64, i64), Stream<Watermarked, Bounded, ClosingWindows>> {
    stream_query! {
        from time in times.watermark(|time| at(*time), delay);
        window tumbling(10s);
        aggregate n = count();
        select (window.start.as_secs(), n);
    }
}
