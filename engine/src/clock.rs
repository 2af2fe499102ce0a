//! The time, as triggers, timers and idle watermarks see it.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::time::Timestamp;

/// A source of the current time. A session uses the system's unless it is given another.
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
pub struct ManualClock(Arc<Mutex<(Timestamp, Vec<Waker>)>>);

impl ManualClock {
    /// A clock that stands at `now`.
    pub fn new(now: Timestamp) -> Self {
        Self(Arc::new(Mutex::new((now, Vec::new()))))
    }

    /// Moves the clock on, and wakes the queries that wait for it.
    pub fn advance(&self, by: Duration) {
        let mut state = self.0.lock();
        state.0 += by;
        let sleepers = std::mem::take(&mut state.1);
        drop(state);
        sleepers.into_iter().for_each(Waker::wake);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Timestamp {
        self.0.lock().0
    }

    fn sleep_for(&self, deadline: Timestamp, waker: &Waker) -> Option<Duration> {
        let (now, sleepers) = &mut *self.0.lock();
        if deadline <= *now {
            return Some(Duration::ZERO);
        }
        if !sleepers.iter().any(|sleeper| sleeper.will_wake(waker)) {
            sleepers.push(waker.clone());
        }
        None
    }
}
