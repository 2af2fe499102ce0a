//! The time, as triggers, timers and idle watermarks see it.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_core::time::Timestamp;

/// A source of the current time. A session uses the system's unless it is given another.
///
/// A clock that runs in real time may be set back or forward. Trigger intervals, silence, refreshes
/// and rolling do not notice that: they go by the time that has really passed.
pub trait Clock: Send + Sync + 'static {
    /// The current time.
    fn now(&self) -> Timestamp;

    /// How long a thread should really sleep to reach `deadline`. A clock that does not move by
    /// itself gives `None`, and wakes `waker` when it has moved.
    fn sleep_for(&self, deadline: Timestamp, waker: &Waker) -> Option<Duration> {
        let _ = waker;
        Some(deadline.since(self.now()))
    }
}

pub(crate) struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }
}

/// The time for measuring intervals. It starts at a clock's time, and never goes back.
///
/// It follows a clock that is moved by hand or runs at another speed. Once a sleep has shown that
/// the clock runs in real time, it goes by the monotonic clock alone, and so ignores every step.
pub(crate) struct SteadyClock {
    clock: Arc<dyn Clock>,
    last: Mutex<Reading>,
}

#[derive(Clone, Copy)]
struct Reading {
    steady: Timestamp,
    /// What the monotonic clock showed at that moment.
    instant: Instant,
    /// What the session's clock showed.
    shown: Timestamp,
    /// The session's clock is known to run in real time, and so is no longer followed.
    in_real_time: bool,
}

impl SteadyClock {
    pub fn starting_at(clock: Arc<dyn Clock>) -> Self {
        let shown = clock.now();
        let last = Reading { steady: shown, instant: Instant::now(), shown, in_real_time: false };
        let steady = Self { clock, last: Mutex::new(last) };
        // One that shows the system's time is asked at once whether it runs in real time, before a step of
        // it can count as time passed. A test's clock, which might move when asked, is left alone.
        if shown.as_secs().abs_diff(Timestamp::now().as_secs()) <= 1 {
            steady.sleep_for(shown + Duration::from_secs(1), Waker::noop());
        }
        steady
    }

    fn read(&self) -> Reading {
        let mut last = self.last.lock();
        let (shown, instant) = (self.clock.now(), Instant::now());
        let really = instant - last.instant;
        let passed =
            if last.in_real_time || shown < last.shown { really } else { shown.since(last.shown) };
        let now = Reading { steady: last.steady + passed, instant, shown, ..*last };
        // Real time is counted from one fixed reading, so that no rounding adds up.
        if !last.in_real_time {
            *last = now;
        }
        now
    }

    /// What this clock will show when the session's shows `time`, unless that is set meanwhile.
    pub fn when(&self, time: Timestamp) -> Timestamp {
        let now = self.read();
        now.steady + time.since(now.shown)
    }
}

impl Clock for SteadyClock {
    fn now(&self) -> Timestamp {
        self.read().steady
    }

    fn sleep_for(&self, deadline: Timestamp, waker: &Waker) -> Option<Duration> {
        let now = self.read();
        let left = deadline.since(now.steady);
        if now.in_real_time || left.is_zero() {
            return Some(left);
        }
        let sleep = self.clock.sleep_for(now.shown + left, waker)?;
        // A clock that asks for a sleep about as long as the time left runs in real time.
        self.last.lock().in_real_time |= sleep.abs_diff(left) < left / 10;
        Some(sleep)
    }
}

/// A clock that moves only when it is told to. Its clones move with it.
///
/// ```
/// use penstock::prelude::*;
/// use penstock::testing::ManualClock;
/// use penstock::Clock;
///
/// let clock = ManualClock::new(Timestamp::EPOCH);
/// let session = Session::builder().clock(clock.clone()).build()?;
/// clock.advance(mins(1));
/// assert_eq!(clock.now().as_secs(), 60);
/// # Ok::<(), penstock::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<Mutex<ManualTime>>);

#[derive(Debug)]
struct ManualTime {
    now: Timestamp,
    /// Who is woken when it next moves.
    sleepers: Vec<Waker>,
}

impl ManualClock {
    /// A clock that stands at `now`.
    pub fn new(now: Timestamp) -> Self {
        Self(Arc::new(Mutex::new(ManualTime { now, sleepers: Vec::new() })))
    }

    /// Moves the clock on, and wakes the queries that wait for it.
    pub fn advance(&self, by: Duration) {
        let mut state = self.0.lock();
        state.now += by;
        let sleepers = std::mem::take(&mut state.sleepers);
        drop(state);
        sleepers.into_iter().for_each(Waker::wake);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Timestamp {
        self.0.lock().now
    }

    fn sleep_for(&self, deadline: Timestamp, waker: &Waker) -> Option<Duration> {
        let ManualTime { now, sleepers } = &mut *self.0.lock();
        if deadline <= *now {
            return Some(Duration::ZERO);
        }
        if !sleepers.iter().any(|sleeper| sleeper.will_wake(waker)) {
            sleepers.push(waker.clone());
        }
        None
    }
}
