//! A processor that starts from a table.

use penstock::inspect::Checkpoint;
use penstock::prelude::*;
use penstock::testing::TestInput;

use super::rig::{Rig, assert_mentions, at, on_three_workers, session, sorted};

/// Emits each key's running count, and 0 when a key of the table has had no row by second 10.
struct Count;

impl Process for Count {
    type Key = u32;
    type In = u32;
    type State = u64;
    type Out = (u32, u64);
    type Timers = EventTimers;

    fn on_first_state(&self, cx: &mut Context<Self>) -> Result<(), BoxError> {
        cx.set_timer(at(10));
        Ok(())
    }

    fn on_row(&self, key: u32, cx: &mut Context<Self>) -> Result<(), BoxError> {
        cx.cancel_timers();
        *cx.state() += 1;
        let count = *cx.state();
        cx.emit((key, count));
        Ok(())
    }

    fn on_timer(&self, _: Timer, cx: &mut Context<Self>) -> Result<(), BoxError> {
        cx.emit((*cx.key(), 0));
        Ok(())
    }
}

macro_rules! counts {
    ($keys:expr, $table:expr) => {
        stream_query! {
            from key in $keys;
            watermark at(0) delay 1s;
            group by key;
            process count = Count starting from $table;
        }
    };
}

#[test]
fn the_table_counts_once_whenever_the_query_crashes() {
    let keys = TestInput::<u32>::new();
    let mut test = on_three_workers()
        .start(|test| {
            let table = test.session().table_of([(1, 100), (2, 200), (3, 300)]);
            Ok(counts!(test.read(keys), table).write_stream())
        })
        .unwrap();
    test.crash_and_restart().unwrap();
    test.add(keys, [1, 4, 2]);
    assert_eq!(sorted(test.step().unwrap()), [(1, 101), (2, 201), (4, 1)]);
    test.crash_and_restart().unwrap();
    test.add(keys, [1]);
    assert_eq!(sorted(test.drain().unwrap()), [(1, 102), (3, 0)]);
    assert!(test.check_crashes().unwrap() > 0);
}

#[test]
fn tables_start_from_a_table_too_and_a_key_cannot_have_two_states() {
    let session = session();
    let run =
        |first: Vec<(u32, u64)>| counts!(session.table_of([7]), session.table_of(first)).collect();
    assert_eq!(sorted(run(vec![(7, 5), (8, 5)]).unwrap()), [(7, 6), (8, 0)]);
    assert_mentions(
        run(vec![(7, 5), (7, 6)]).unwrap_err(),
        &["process-0", "two rows with the key 7"],
    );
}

/// What `Count` becomes: its state is text.
struct Tally;

impl Process for Tally {
    type Key = u32;
    type In = u32;
    type State = String;
    type Out = (u32, u64);
    type Timers = NoTimers;

    fn on_row(&self, key: u32, cx: &mut Context<Self>) -> Result<(), BoxError> {
        cx.state().push('|');
        let count = cx.state().len() as u64;
        cx.emit((key, count));
        Ok(())
    }
}

#[test]
fn state_moves_to_a_new_step_of_its_own_checkpoint_even_if_that_runs_no_batch() {
    let (rig, sink) = (Rig::<u32>::new(), MemorySink::new());
    let by_key = || rig.rows().watermark(|_| at(0), secs(1)).group_by(|key| *key);
    let old = by_key().process(Count).write_stream().sink(sink.clone());
    let query = old.checkpoint_store(rig.store.clone()).start().unwrap();
    rig.feed(&query, [1, 1, 2]);
    query.stop().unwrap();
    sink.take();

    let start = |name: &str, table: Dataset<(u32, String), Static>| {
        let writer = by_key().starting_from(table).process(Tally).name(name).write_stream();
        writer.sink(sink.clone()).checkpoint_store(rig.store.clone()).drop_unclaimed_state().start()
    };
    let saved = Checkpoint::in_store(&rig.session, rig.store.clone()).unwrap();
    let counts = saved.process_state::<u32, u64>("process-0").unwrap();
    let tallies = counts.map(|(key, count)| (key, "|".repeat(count as usize)));
    assert_mentions(
        start("process-0", tallies.clone()).unwrap_err(),
        &["never read the table", "a new name"],
    );
    start("tallies", tallies).unwrap().stop().unwrap();

    let query = start("tallies", rig.session.table_of([(1, "never read".to_owned())])).unwrap();
    rig.feed(&query, [1, 2, 3]);
    assert_eq!(sorted(sink.take()), [(1, 3), (2, 2), (3, 1)]);
}
