//! Which edits of a query resume from its checkpoint, and which are refused before any write.

use penstock::prelude::*;
use penstock::rules::CanStream;
use penstock::shape::Shape;
use penstock::storage::MemoryStore;
use penstock::{Data, OutputMode};

type Sale = (String, i64);

struct Job {
    session: Session,
    store: MemoryStore,
    input: MemoryStream<Sale>,
}

impl Job {
    /// A job that has committed the least and the sum of two sales.
    fn started() -> Self {
        let job = Self {
            session: Session::new().unwrap(),
            store: MemoryStore::new(),
            input: MemoryStream::new(),
        };
        job.input.add([("a".to_owned(), 5), ("a".to_owned(), 3)]);
        let first = stream_query! { from (shop, n) in job.sales(); group by shop; aggregate low = min(n), total = sum(n); select (low, total); };
        assert_eq!(job.run(first, false).unwrap(), [(3, 8)]);
        job.input.add([("a".to_owned(), 4)]);
        job
    }

    fn sales(&self) -> Dataset<Sale> {
        self.session.read_stream().source(self.input.clone()).load().unwrap()
    }

    fn run<T: Data, S: Shape + CanStream>(
        &self,
        rows: Dataset<T, S>,
        drop_unclaimed: bool,
    ) -> penstock::Result<Vec<T>> {
        let sink = MemorySink::new();
        let writer = rows
            .write_stream()
            .output_mode(OutputMode::Update)
            .sink(sink.clone())
            .checkpoint_store(self.store.clone());
        let writer = if drop_unclaimed { writer.drop_unclaimed_state() } else { writer };
        writer.trigger(Trigger::available_now()).start()?.await_termination().map(|()| sink.rows())
    }

    fn refuses<T: Data, S: Shape + CanStream>(&self, rows: Dataset<T, S>, difference: &str) {
        let before = format!("{:?}", self.store);
        let error = self.run(rows, false).err().expect("the edit is refused").to_string();
        assert!(error.contains(difference), "{error}");
        assert_eq!(format!("{:?}", self.store), before);
    }
}

#[test]
fn stateless_edits_and_added_or_reordered_aggregates_resume() {
    let job = Job::started();
    job.session.configure(|settings| settings.workers(5)).unwrap();
    let edited = stream_query! {
        from (shop, n) in job.sales().filter(|sale| sale.1 > 0);
        group by shop;
        aggregate since = count(), total = sum(n), high = max(Some(n)), low = min(n);
        select (since, total, high, low);
    };
    assert_eq!(job.run(edited, false).unwrap(), [(1, 12, Some(4), 3)]);
}

#[test]
fn a_removed_aggregate_leaves_nothing_to_a_later_one_of_its_name() {
    let job = Job::started();
    let without = stream_query! { from (shop, n) in job.sales().filter(|_| false); group by shop; aggregate low = min(n); };
    // No row reaches the shop's group, so the run itself has no cause to save it again.
    job.refuses(without.clone(), "no aggregate claims the state of `total`");
    assert!(job.run(without, true).unwrap().is_empty());
    job.input.add([("a".to_owned(), 7)]);
    let again = stream_query! { from (shop, n) in job.sales(); group by shop; aggregate low = min(n), total = sum(Some(n)); select (low, total); };
    assert_eq!(job.run(again, false).unwrap(), [(3, Some(7))]);
}

#[test]
fn a_changed_meaning_is_refused_with_the_difference() {
    let job = Job::started();
    let swapped =
        stream_query! { from (shop, n) in job.sales(); group by shop; aggregate low = max(n); };
    job.refuses(swapped, "step `aggregate-0`: aggregate low was min, and is now max");
    let rekeyed = stream_query! { from (_, n) in job.sales(); group by n; aggregate low = min(n); };
    job.refuses(rekeyed, "key was string, and is now i64");
    let windowed = stream_query! {
        from (shop, n) in job.sales();
        event_time Timestamp::from_secs(n);
        window tumbling(1min);
        group by shop;
        aggregate low = min(n);
    };
    job.refuses(windowed, "window was none, and is now tumbling(1min)");
    let valueless = stream_query! { from (shop, n) in job.sales(); group by shop; aggregate low = min(n), total = sum(n), high = max(n); };
    job.refuses(valueless, "aggregate `high` has no value for the groups already in state");
}

#[test]
fn unclaimed_state_is_dropped_only_by_agreement_and_for_good() {
    let job = Job::started();
    job.refuses(job.sales(), "no step claims the state of `aggregate-0`");
    assert_eq!(job.run(job.sales(), true).unwrap(), [("a".to_owned(), 4)]);
    job.input.add([("a".to_owned(), 9)]);
    let again = stream_query! { from (shop, n) in job.sales(); group by shop; aggregate total = sum(n); select total; };
    assert_eq!(job.run(again, false).unwrap(), [9]);
}

#[test]
fn named_sources_can_be_reordered_and_keep_their_own_watermarks() {
    let (inputs, sink, store) =
        ([MemoryStream::new(), MemoryStream::new()], MemorySink::new(), MemoryStore::new());
    let session = Session::new().unwrap();
    let start = |order: [usize; 2]| {
        let [first, second] = order.map(|at| {
            let rows = session.read_stream().source(inputs[at].clone()).load::<i64>().unwrap();
            rows.name(["slow", "fast"][at]).watermark(|n| Timestamp::from_secs(*n), secs(0))
        });
        let writer = first.union(second).distinct().write_stream().sink(sink.clone());
        writer.checkpoint_store(store.clone()).start().unwrap()
    };
    for (order, batches) in [([0, 1], [(0, 10), (1, 100)]), ([1, 0], [(1, 101), (0, 11)])] {
        let query = start(order);
        for (input, time) in batches {
            inputs[input].add([time]);
            query.process_all_available().unwrap();
        }
        query.stop().unwrap();
    }
    assert_eq!(sink.rows(), [10, 100, 101, 11]);
}

#[test]
fn an_added_output_gets_the_rows_from_then_on() {
    let (job, totals, copies) = (Job::started(), MemorySink::new(), MemorySink::new());
    let sales = job.sales();
    let writer = stream_query! {
        from (shop, n) in sales.clone(); group by shop; aggregate low = min(n), total = sum(n); select total;
        into totals.clone(); mode Update; trigger available_now();
    };
    let writer = writer.also(sales, Append, copies.clone()).checkpoint_store(job.store.clone());
    writer.start().unwrap().await_termination().unwrap();
    assert_eq!((totals.rows(), copies.rows()), (vec![12], vec![("a".to_owned(), 4)]));
}

/// Emits the state that it finds, and then stores one of its own.
struct Replace<S>(S);

impl<S: Data + Default> Process for Replace<S> {
    type Key = ();
    type In = Sale;
    type State = S;
    type Out = S;
    type Timers = NoTimers;

    fn on_row(&self, _: Sale, cx: &mut Context<Self>) -> Result<(), BoxError> {
        let found = std::mem::replace(cx.state(), self.0.clone());
        cx.emit(found);
        Ok(())
    }
}

#[test]
fn a_state_struct_may_gain_an_optional_field_but_no_other() {
    macro_rules! states {
        ($($item:item)*) => {$(#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)] $item)*};
    }
    states! {
        struct Before { a: i64, b: i64 }
        struct Optional { note: Option<String>, b: i64, a: i64 }
        struct Required { a: i64, b: i64, c: i64 }
    }
    let job = Job::started();
    let keyed = || job.sales().group_by(|_| ());
    job.run(keyed().process(Replace(Before { a: 1, b: 2 })), true).unwrap();
    job.input.add([("a".to_owned(), 0)]);
    job.refuses(
        keyed().process(Replace(Required::default())),
        "`process-0` does not fit it: missing field `c`",
    );
    let found = job.run(keyed().process(Replace(Optional::default())), false).unwrap();
    assert_eq!(found, [Optional { note: None, b: 2, a: 1 }]);
}
