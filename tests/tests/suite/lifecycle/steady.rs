//! Intervals and silence go by the time that really passes, whatever is done to the clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use penstock::prelude::*;

use super::rig::*;

/// The system's clock, and as many hours more as the test says.
#[derive(Clone, Default)]
struct Stepped(Arc<AtomicI64>);

impl penstock::Clock for Stepped {
    fn now(&self) -> Timestamp {
        Timestamp::from_micros(Timestamp::now().as_micros() + self.0.load(Relaxed) * 3_600_000_000)
    }
}

fn stepped() -> (Stepped, Session) {
    let clock = Stepped::default();
    (clock.clone(), Session::builder().workers(2).clock(clock).build().unwrap())
}

#[test]
fn output_goes_on_after_the_clock_is_set_back() {
    for real_time in [false, true] {
        let ((clock, session), output) = (stepped(), MemorySink::new());
        let (input, rows) = numbers(&session);
        let writer = rows.write_stream().sink(output.clone());
        match real_time {
            true => writer.trigger(Trigger::real_time(millis(50))).start(),
            false => writer.trigger(Trigger::processing_time(millis(50))).start(),
        }
        .unwrap();
        for step in 0..4 {
            clock.0.store(-step, Relaxed);
            input.add([7]);
            eventually(|| output.take() == [7]);
        }
    }
}

#[test]
fn a_step_of_the_clock_is_no_silence_and_does_not_end_one() {
    let (clock, session) = stepped();
    let (input, rows) = numbers(&session);
    let query = stream_query! {
        from second in rows;
        watermark Timestamp::from_secs(second as i64) delay 0s idle after 40ms;
        into MemorySink::new();
    };
    let query = query.start().unwrap();
    input.add([0]);
    let watermark = || query.status().watermark.unwrap_or(Timestamp::EPOCH);
    for step in [0, 24, -24] {
        let before = watermark();
        clock.0.store(step, Relaxed);
        eventually(|| watermark() > before + millis(100));
        assert!(watermark() < Timestamp::from_secs(3600), "{}", watermark());
    }
}
