//! Timers and expiry, which fire with no input.

use penstock::prelude::*;
use penstock::{Delay, StreamingQuery};

use super::rig::{NOW, Rig, assert_mentions, at, failure, next_rows, sorted};

/// What a row asks of the processor. Times are in seconds, and the clock's count from [`NOW`].
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Ask {
    Count,
    Timer(i64),
    Cancel(i64),
    ClockTimer(i64),
    CancelClock(i64),
    ExpireAfter(u64),
    ExpireAt(i64),
    Repeat,
    Clear,
    Fail,
}

use Ask::*;

struct Obey;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Memory {
    count: usize,
    repeat: bool,
}

impl Process for Obey {
    type Key = ();
    type In = (i64, Ask);
    type State = Memory;
    type Out = String;
    type Timers = EventTimers;

    fn on_row(&self, (_, ask): (i64, Ask), cx: &mut Context<Self>) -> Result<(), BoxError> {
        match ask {
            Count => {
                cx.state().count += 1;
                cx.list("all").push(&())?;
                let count = cx.state().count;
                cx.map::<usize, ()>("all").insert(&count, &())?;
                assert_eq!(cx.list::<()>("all").len(), count);
                assert_eq!(cx.map::<usize, ()>("all").len(), count);
                cx.emit(format!("count {count}"));
            }
            Timer(time) => cx.set_timer(at(time)),
            Cancel(time) => cx.cancel_timer(at(time)),
            ClockTimer(time) => cx.set_clock_timer(at(NOW + time)),
            CancelClock(time) => cx.cancel_clock_timer(at(NOW + time)),
            ExpireAfter(seconds) => cx.expire_after(secs(seconds)),
            ExpireAt(time) => cx.expire_at(at(time)),
            Repeat => cx.state().repeat = true,
            Clear => cx.clear(),
            Fail => return Err("asked to fail".into()),
        }
        Ok(())
    }

    fn on_timer(
        &self,
        timer: penstock::process::Timer,
        cx: &mut Context<Self>,
    ) -> Result<(), BoxError> {
        let time = timer.time.as_secs();
        cx.emit(if timer.by_clock {
            format!("clock {}", time - NOW)
        } else {
            format!("timer {time}")
        });
        if cx.state().repeat {
            cx.set_timer(timer.time + secs(10));
        }
        Ok(())
    }
}

struct Running {
    rig: Rig<(i64, Ask)>,
    sink: MemorySink<String>,
    query: StreamingQuery,
}

impl Running {
    fn new() -> Self {
        // All state spills after each batch, so a timer must be found on disk.
        let rig = Rig::new();
        rig.session.configure(|settings| settings.state_memory(0)).unwrap();
        Self::start(rig, MemorySink::new())
    }

    fn start(rig: Rig<(i64, Ask)>, sink: MemorySink<String>) -> Self {
        let marked =
            rig.rows().watermark(|row| at(row.0), Delay::new(secs(0)).idle_after(hours(1)));
        let writer = marked.group_by(|_| ()).process(Obey).write_stream().sink(sink.clone());
        let query = writer.checkpoint_store(rig.store.clone()).start().unwrap();
        Self { rig, sink, query }
    }

    fn restart(self, downtime: u64) -> Self {
        self.query.stop().unwrap();
        self.rig.clock.advance(secs(downtime));
        Self::start(self.rig, self.sink)
    }

    /// What comes of rows with the event time `time`.
    fn ask(&self, time: i64, asks: &[Ask]) -> Vec<String> {
        self.rig.feed(&self.query, asks.iter().map(|ask| (time, *ask)));
        self.sink.take()
    }

    fn wait(&self, seconds: u64) -> Vec<String> {
        self.rig.clock.advance(secs(seconds));
        self.ask(0, &[])
    }

    fn keys(&self) -> u64 {
        self.query.last_progress().unwrap().state_operators[0].num_rows_total
    }
}

const NOTHING: [&str; 0] = [];

#[test]
fn event_timers_fire_once_in_order_when_the_watermark_is_past_them() {
    let run = Running::new();
    let timers = [Timer(30), Timer(10), Timer(20), Timer(10), Timer(15), Cancel(15)];
    assert_eq!(run.ask(1, &timers), NOTHING);
    let run = run.restart(0);
    assert_eq!(run.ask(30, &[Count]), ["timer 10", "timer 20", "count 1"]);
    assert_eq!(run.ask(31, &[Count]), ["timer 30", "count 2"]);
}

#[test]
fn event_timers_fire_in_silence() {
    let run = Running::new();
    assert_eq!(run.ask(1, &[Timer(100), Timer(9000)]), NOTHING);
    run.rig.clock.advance(hours(1));
    assert_eq!(next_rows(&run.query, &run.sink), ["timer 100"]);
}

#[test]
fn clock_timers_fire_with_no_input_and_after_downtime() {
    let run = Running::new();
    let timers = [ClockTimer(20), ClockTimer(10), ClockTimer(5), CancelClock(5), ClockTimer(30)];
    assert_eq!(run.ask(1, &timers), NOTHING);
    assert_eq!(run.wait(9), NOTHING);
    run.rig.clock.advance(secs(1));
    assert_eq!(next_rows(&run.query, &run.sink), ["clock 10"]);

    let run = run.restart(100);
    assert_eq!(next_rows(&run.query, &run.sink), ["clock 20", "clock 30"]);
    assert_eq!(run.wait(100), NOTHING);
}

#[test]
fn a_key_expires_by_the_clock_with_no_input() {
    let run = Running::new();
    assert_eq!(run.ask(1, &[Count, ExpireAfter(10), ClockTimer(60)]), ["count 1"]);
    assert_eq!(run.wait(9), NOTHING);
    assert_eq!(run.ask(2, &[Count, ExpireAfter(10)]), ["count 2"]);
    assert_eq!(run.wait(9), NOTHING);
    assert_eq!(run.keys(), 1);
    assert_eq!(run.wait(100), NOTHING, "the timer is later than the expiry");
    assert_eq!(run.keys(), 0);
    assert_eq!(run.ask(3, &[Count]), ["count 1"]);
}

#[test]
fn a_key_that_expired_during_downtime_starts_afresh() {
    let run = Running::new();
    assert_eq!(run.ask(1, &[Count, ExpireAfter(10)]), ["count 1"]);
    run.query.stop().unwrap();
    run.rig.input.add([(2, Count)]);
    assert_eq!(run.restart(10).ask(3, &[Count]), ["count 1", "count 2"]);
}

#[test]
fn a_timer_before_the_expiry_fires_even_if_a_row_comes_with_it() {
    let run = Running::new();
    assert_eq!(run.ask(1, &[Count, ClockTimer(5), ExpireAfter(10)]), ["count 1"]);
    run.query.stop().unwrap();
    run.rig.input.add([(2, Count)]);
    assert_eq!(run.restart(10).wait(0), ["clock 5", "count 1"]);
}

#[test]
fn a_key_expires_by_the_watermark() {
    let run = Running::new();
    assert_eq!(run.ask(1, &[Count, ExpireAt(10), Timer(5), Timer(15)]), ["count 1"]);
    assert_eq!(run.ask(20, &[Count]), ["timer 5", "count 1"]);
    assert_eq!(run.ask(21, &[Count, ExpireAt(30)]), ["count 2"]);
    assert_eq!(run.keys(), 1);
}

#[test]
fn clear_forgets_state_and_timers() {
    let run = Running::new();
    assert_eq!(run.ask(1, &[Count, Timer(5), ClockTimer(5)]), ["count 1"]);
    assert_eq!(run.ask(2, &[Clear]), NOTHING);
    assert_eq!(run.keys(), 0);
    assert_eq!(run.wait(10), NOTHING);
    assert_eq!(run.ask(10, &[Count]), ["count 1"]);
}

#[test]
fn a_repeating_timer_catches_up_and_does_not_hold_a_drain() {
    let run = Running::new();
    assert_eq!(run.ask(1, &[Repeat, Timer(10)]), NOTHING);
    assert_eq!(run.ask(35, &[Repeat]), ["timer 10", "timer 20", "timer 30"]);
    run.query.drain().unwrap();
    assert_eq!(run.sink.take(), ["timer 40"]);
}

#[test]
fn an_error_of_a_processor_fails_the_query_and_commits_nothing() {
    let run = Running::new();
    run.rig.input.add([(1, Count), (1, Fail)]);
    assert_mentions(failure(&run.query), &["process-0", "asked to fail"]);
    assert_eq!(run.sink.rows(), NOTHING);
}

#[test]
fn what_a_timer_emits_is_not_late_for_the_next_step() {
    let (rig, sink) = (Rig::<(i64, Ask)>::new(), MemorySink::new());
    let marked = rig.rows().watermark(|row| at(row.0), secs(0));
    let notes = marked.group_by(|_| ()).process(Obey).distinct();
    let query = notes.write_stream().sink(sink.clone()).start().unwrap();
    // The watermark comes to rest just on the first timer, and the second is behind it.
    rig.feed(&query, [(10, Timer(10)), (10, ClockTimer(5))]);
    rig.feed(&query, [(11, Timer(3))]);
    rig.clock.advance(secs(5));
    query.process_all_available().unwrap();
    assert_eq!(sorted(sink.rows()), ["clock 5", "timer 10", "timer 3"]);
}

#[test]
fn a_session_waits_for_a_timer_that_is_set_for_its_end() {
    let (rig, sink) = (Rig::<(i64, Ask)>::new(), MemorySink::new());
    let sessions = stream_query! {
        from row in rig.rows();
        watermark at(row.0) delay 0s;
        process _ = Obey;
        window session(2s);
        aggregate n = count();
        select (window.start.as_secs(), window.end.as_secs(), n);
        into sink.clone();
    };
    let query = sessions.start().unwrap();
    rig.feed(&query, [(8, Count), (10, Timer(10))]);
    query.drain().unwrap();
    assert_eq!(sink.rows(), [(8, 12, 2)]);
}
