//! Rows that are ahead of the clock, and streams that fall silent beside others.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use penstock::prelude::*;
use penstock::{Clock, Delay, StreamingQuery};

use super::rig::{NOW, Rig, at, by_ten_seconds, watermark};

fn counting(rig: &Rig<i64>, sink: &MemorySink<(i64, i64)>) -> StreamingQuery {
    let writer = by_ten_seconds(rig.rows(), secs(10)).write_stream().sink(sink.clone());
    writer.checkpoint_store(rig.store.clone()).start().unwrap()
}

fn total(sink: &MemorySink<(i64, i64)>) -> i64 {
    sink.rows().iter().map(|(_, rows)| rows).sum()
}

#[test]
fn one_row_a_little_ahead_of_the_clock_makes_no_other_late() {
    let (rig, sink) = (Rig::new(), MemorySink::new());
    let query = counting(&rig, &sink);
    for second in (0..400).step_by(5) {
        rig.feed(&query, [NOW + second].into_iter().chain((second == 100).then_some(NOW + 340)));
        rig.clock.advance(secs(5));
    }
    query.drain().unwrap();
    assert_eq!(total(&sink), 81);
}

#[test]
fn rows_from_the_future_move_the_watermark_when_the_clock_reaches_them_even_after_a_restart() {
    let (rig, sink) = (Rig::new(), MemorySink::new());
    let query = counting(&rig, &sink);
    rig.feed(&query, (0..10).map(|minute| NOW + 360 + minute * 60));
    assert_eq!(watermark(&query), None);
    rig.clock.advance(mins(7));
    query.process_all_available().unwrap();
    assert_eq!((watermark(&query), total(&sink)), (Some(NOW + 410), 1));
    query.stop().unwrap();

    // Nothing prompts these queries but the clock.
    let writer = || by_ten_seconds(rig.rows(), secs(10)).write_stream().sink(sink.clone());
    for (in_real_time, expected) in [(false, 4), (true, 7)] {
        let writer = writer().checkpoint_store(rig.store.clone());
        let query = match in_real_time {
            true => writer.trigger(Trigger::real_time(millis(10))).start().unwrap(),
            false => writer.start().unwrap(),
        };
        query.process_all_available().unwrap();
        let mut batches = futures::executor::block_on_stream(query.progress_stream());
        rig.clock.advance(mins(3));
        if in_real_time {
            query.process_all_available().unwrap();
        } else {
            batches.next();
        }
        assert_eq!(total(&sink), expected);
        query.stop().unwrap();
    }
}

#[test]
fn an_idle_stream_follows_an_active_one_after_downtime() {
    let (trades, rates) = (Rig::<i64>::new(), MemoryStream::new());
    rates.add([NOW]);
    let mut now = NOW;
    for _ in 0..2 {
        let quiet = trades.session.read_stream().source(rates.clone()).load::<i64>().unwrap();
        let quiet = quiet.watermark(|time| at(*time), Delay::new(secs(1)).idle_after(secs(10)));
        let both = trades.rows().watermark(|time| at(*time), secs(1)).union(quiet);
        let writer = both.write_stream().sink(MemorySink::new());
        let query = writer.checkpoint_store(trades.store.clone()).start().unwrap();
        for _ in 0..4 {
            trades.clock.advance(secs(10));
            now += 10;
            trades.feed(&query, [now]);
        }
        assert_eq!(watermark(&query), Some(now - 1));
        query.stop().unwrap();
        trades.clock.advance(hours(1));
        now += 3600;
    }
}

/// The system's clock, set ahead by so many seconds.
#[derive(Clone, Default)]
struct Stepped(Arc<AtomicI64>);

impl Clock for Stepped {
    fn now(&self) -> Timestamp {
        Timestamp::from_micros(
            Timestamp::now().as_micros() + self.0.load(Ordering::SeqCst) * 1_000_000,
        )
    }
}

#[test]
fn a_clock_that_is_a_day_ahead_for_a_moment_moves_no_idle_watermark() {
    let (clock, input, sink) = (Stepped::default(), MemoryStream::new(), MemorySink::new());
    let session = Session::builder().clock(clock.clone()).build().unwrap();
    let times = session.read_stream().source(input.clone()).load().unwrap();
    let counts = by_ten_seconds(times, Delay::new(mins(1)).idle_after(mins(1)));
    let query = counts.write_stream().sink(sink.clone()).start().unwrap();
    for ahead in [0, 86_400, 0] {
        clock.0.store(ahead, Ordering::SeqCst);
        input.add((ahead == 0).then(|| Timestamp::now().as_secs()));
        (0..2).for_each(|_| query.process_all_available().unwrap());
    }
    query.drain().unwrap();
    assert_eq!(total(&sink), 2);
}

/// Emits a row ten seconds after each that it gets.
struct Echo;

impl Process for Echo {
    type Key = ();
    type In = i64;
    type State = ();
    type Out = ();
    type Timers = ClockTimers;

    fn on_row(&self, _: i64, cx: &mut Context<Self>) -> Result<(), BoxError> {
        cx.set_clock_timer(cx.now() + secs(10));
        Ok(())
    }

    fn on_timer(&self, _: Timer, cx: &mut Context<Self>) -> Result<(), BoxError> {
        cx.emit(());
        Ok(())
    }
}

#[test]
fn without_a_watermark_the_row_of_a_clock_timer_has_the_timers_time() {
    let (rig, sink) = (Rig::<i64>::new(), MemorySink::new());
    let query = stream_query! {
        from _ in rig.rows().event_time(|time| at(*time)).group_by(|_| ()).process(Echo);
        window tumbling(1s);
        aggregate n = count();
        select (window.start.as_secs(), n);
        into sink.clone();
        mode Update;
    };
    let query = query.start().unwrap();
    rig.feed(&query, [5]);
    rig.clock.advance(mins(1));
    query.process_all_available().unwrap();
    assert_eq!(sink.rows(), [(NOW + 10, 1)]);
}
