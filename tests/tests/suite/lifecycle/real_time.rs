//! Keyed state under `Trigger::real_time`. The checkpoint interval is too long to be what sends results.

use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::testing::ManualClock;

use super::rig::*;
use crate::topic::Topic;

fn at(seconds: u64) -> Timestamp {
    Timestamp::from_secs(seconds as i64)
}

/// Counts each ten seconds' rows, which are their own times.
macro_rules! tens {
    ($rows:expr, $($delay:tt)+) => {
        stream_query! {
            from s in $rows;
            watermark at(s) delay $($delay)+;
            window tumbling(10s);
            aggregate n = count();
            select (window.start.as_secs(), n);
        }
        .write_stream()
    };
}

#[test]
fn totals_leave_every_tick_and_survive_a_change_of_trigger() {
    let (topic, store, output) = (Topic::<u64>::new(2), MemoryStore::new(), Seen::new());
    for (run, real_time) in [true, false, true].into_iter().enumerate() {
        let session = session(run + 1);
        let rows = read(&session, topic.clone());
        let counts = stream_query! { from key in rows; group by key; aggregate n = count(); select (key, n); };
        let writer = counts.write_stream().output_mode(Update).sink(output.sink());
        let writer = writer.checkpoint_store(store.clone());
        let query = match real_time {
            true => writer.trigger(Trigger::real_time(NEVER)).start().unwrap(),
            false => writer.start().unwrap(),
        };
        for n in run * 4..(run + 1) * 4 {
            topic.add(n % 2, [7]);
            assert_eq!(output.wait_for(n + 1)[n..], [(7, n as i64 + 1)]);
        }
        assert!(!real_time || query.last_progress().is_none());
        query.stop().unwrap();
    }
}

#[test]
fn a_window_leaves_as_soon_as_the_watermark_passes_it() {
    for endless in [true, false] {
        let (session, output) = (session(2), Seen::new());
        let topic = Topic::<u64>::new(1).continuous(endless);
        let writer = tens!(read(&session, topic.clone()), 5s).sink(output.sink());
        let query = writer.trigger(Trigger::real_time(NEVER)).start().unwrap();
        topic.add(0, [1, 2, 16]);
        assert_eq!(output.wait_for(1), [(0, 2)]);
        topic.add(0, [26]);
        assert_eq!(output.wait_for(2), [(0, 2), (10, 1)]);
        assert!(query.last_progress().is_none());

        topic.add(0, [3]);
        query.process_all_available().unwrap();
        let late = query
            .recent_progress()
            .into_iter()
            .map(|epoch| epoch.state_operators[0].num_rows_dropped_by_watermark);
        assert_eq!((late.sum::<u64>(), query.status().watermark), (1, Some(at(21))));
    }
}

#[test]
fn joined_and_distinct_rows_leave_as_they_come() {
    let (session, output) = (session(2), Seen::new());
    let (left, right) = (Topic::<u64>::new(1), Topic::<u64>::new(1).continuous(false));
    let (a, b) = (read(&session, left.clone()), read(&session, right.clone()));
    let pairs = stream_query! { from a in a; distinct by a; join b in b on a % 10 == b % 10; select (a, b); };
    let writer = pairs.write_stream().sink(output.sink());
    let query = writer.trigger(Trigger::real_time(NEVER)).start().unwrap();
    left.add(0, [1, 1, 2]);
    right.add(0, [11]);
    assert_eq!(output.wait_for(1), [(1, 11)]);
    left.add(0, [1, 21]);
    assert_eq!(output.wait_for(2), [(1, 11), (21, 11)]);
    assert!(query.last_progress().is_none());
}

#[test]
fn a_drain_reads_the_backlog_and_closes_every_window() {
    for endless in [true, false] {
        let (session, output, store) = (session(2), MemorySink::new(), MemoryStore::new());
        let topic = Topic::<u64>::new(2).continuous(endless);
        topic.add(0, (0..30_000).map(|n| n / 1000));
        topic.add(1, [5, 35]);
        let start = || {
            let writer = tens!(read(&session, topic.clone()), 5s).sink(output.clone());
            writer.checkpoint_store(store.clone()).trigger(Trigger::real_time(NEVER)).start()
        };
        start().unwrap().drain().unwrap();
        assert_eq!(sorted(output.rows()), [(0, 10_001), (10, 10_000), (20, 10_000), (30, 1)]);
        assert_refused(start(), "this query was drained");
    }
}

#[test]
fn silence_moves_an_idle_watermark() {
    for endless in [true, false] {
        let (clock, output) = (ManualClock::new(at(1000)), Seen::new());
        let session = Session::builder().workers(2).clock(clock.clone()).build().unwrap();
        let topic = Topic::<u64>::new(1).continuous(endless);
        let writer = tens!(read(&session, topic.clone()), 0s idle after 2s).sink(output.sink());
        let query = writer.trigger(Trigger::real_time(NEVER)).start().unwrap();
        topic.add(0, [1, 4]);
        query.process_all_available().unwrap();
        clock.advance(secs(3));
        eventually(|| query.status().watermark == Some(at(7)));
        assert_eq!(output.all(), []);
        clock.advance(secs(4));
        assert_eq!(output.wait_for(1), [(0, 2)]);
    }
}

#[test]
fn time_spent_behind_a_slow_sink_is_not_silence() {
    let (clock, topic) = (ManualClock::new(at(1000)), Topic::<u64>::new(1));
    let session = Session::builder().workers(1).clock(clock.clone()).build().unwrap();
    let (output, released) = (Seen::new(), Seen::new());
    let slow = foreach({
        let (output, released) = (output.clone(), released.clone());
        move |row: (i64, i64)| {
            output.push(row);
            released.wait_for(1);
            Ok(())
        }
    });
    let writer = tens!(read(&session, topic.clone()), 0s idle after 2s).sink(slow);
    let query = writer.trigger(Trigger::real_time(NEVER)).start().unwrap();
    topic.add(0, [1, 12]);
    output.wait_for(1);
    topic.add(0, [13]);
    clock.advance(mins(1));
    released.push(());
    query.process_all_available().unwrap();
    assert_eq!((output.all(), query.status().watermark), (vec![(0, 1)], Some(at(13))));
}

/// Emits a key, and the clock's time, as many seconds after its row as the key says.
struct Remind;

impl Process for Remind {
    type Key = u64;
    type In = u64;
    type State = ();
    type Out = (u64, i64);
    type Timers = ClockTimers;

    fn on_row(&self, wait: u64, cx: &mut Context<Self>) -> Result<(), BoxError> {
        cx.set_clock_timer(cx.now() + secs(wait));
        Ok(())
    }

    fn on_timer(&self, _: Timer, cx: &mut Context<Self>) -> Result<(), BoxError> {
        cx.emit((*cx.key(), cx.now().as_secs()));
        Ok(())
    }
}

#[test]
fn clock_timers_fire_without_input_and_after_a_restart() {
    let (clock, topic) = (ManualClock::new(at(1000)), Topic::<u64>::new(1));
    let session = Session::builder().workers(2).clock(clock.clone()).build().unwrap();
    let (store, output) = (MemoryStore::new(), Seen::new());
    let start = || {
        let rows = read(&session, topic.clone());
        let reminders =
            stream_query! { from wait in rows; group by key = wait; process due = Remind; };
        let writer = reminders.write_stream().sink(output.sink()).checkpoint_store(store.clone());
        writer.trigger(Trigger::real_time(NEVER)).start().unwrap()
    };
    let query = start();
    topic.add(0, [5, 60]);
    query.process_all_available().unwrap();
    clock.advance(secs(5));
    assert_eq!(output.wait_for(1), [(5, 1005)]);
    query.stop().unwrap();

    start();
    clock.advance(secs(55));
    assert_eq!(output.wait_for(2), [(5, 1005), (60, 1060)]);
}
