//! When a query runs its batches or cuts its epochs.

use std::marker::PhantomData;
use std::time::Duration;

use penstock_core::shape::{Continuous, MicroBatch, RealTime};
use penstock_core::time::{Timestamp, to_micros};

/// When a query reads, and so which execution runs it. The default is a processing time of zero.
///
/// ```
/// use penstock::prelude::*;
///
/// let (session, input) = (Session::new()?, MemoryStream::new());
/// input.add([1, 2, 3]);
/// let numbers = session.read_stream().source(input).load::<i64>()?;
/// let output = MemorySink::new();
/// let query = numbers.write_stream().sink(output.clone()).trigger(Trigger::available_now()).start()?;
/// query.await_termination()?;
/// assert_eq!(output.rows(), [1, 2, 3]);
/// # Ok::<(), BoxError>(())
/// ```
#[derive(Debug)]
pub struct Trigger<Kind = MicroBatch> {
    pub(crate) schedule: Schedule,
    /// `then_drain` was called on a trigger that never ends, which `start` refuses.
    pub(crate) endless_drain: bool,
    kind: PhantomData<fn() -> Kind>,
}

/// A [`Trigger`] without its type. `drain` says that every window is closed at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Schedule {
    Every(Duration),
    Once {
        drain: bool,
    },
    AvailableNow {
        drain: bool,
    },
    /// Only while `process_all_available` or `drain` is waiting, as a test wants it.
    OnRequest,
}

impl Schedule {
    pub fn drains(self) -> bool {
        matches!(self, Self::Once { drain: true } | Self::AvailableNow { drain: true })
    }
}

impl<Kind> Trigger<Kind> {
    fn of(schedule: Schedule) -> Self {
        Self { schedule, endless_drain: false, kind: PhantomData }
    }
}

impl<Kind> Clone for Trigger<Kind> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Kind> Copy for Trigger<Kind> {}

impl Default for Trigger {
    fn default() -> Self {
        Self::processing_time(Duration::ZERO)
    }
}

impl Trigger {
    /// Starts a batch at each multiple of `interval` on the clock, or with zero as soon as there is input.
    pub fn processing_time(interval: Duration) -> Self {
        Self::of(Schedule::Every(interval))
    }

    /// Runs one batch over all the input that there is, whatever its size, and ends.
    pub fn once() -> Self {
        Self::of(Schedule::Once { drain: false })
    }

    /// Runs as many batches as the input that there is now needs, and ends with its last windows open.
    pub fn available_now() -> Self {
        Self::of(Schedule::AvailableNow { drain: false })
    }

    /// Closes every window when [`Trigger::once`] or [`Trigger::available_now`] ends the query.
    /// A processing-time trigger never does, and `start` refuses it: call `drain()` on the query.
    #[must_use]
    pub fn then_drain(self) -> Self {
        Self::of(match self.schedule {
            Schedule::Once { .. } => Schedule::Once { drain: true },
            Schedule::AvailableNow { .. } => Schedule::AvailableNow { drain: true },
            _ => return Self { endless_drain: true, ..self },
        })
    }

    /// Passes rows on as they come, and commits every `checkpoint_interval`. The query must be stateless.
    pub fn continuous(checkpoint_interval: Duration) -> Trigger<Continuous> {
        Trigger::of(Schedule::Every(checkpoint_interval))
    }

    /// Like [`Trigger::continuous`], with keyed state too. Results leave about every millisecond.
    pub fn real_time(checkpoint_interval: Duration) -> Trigger<RealTime> {
        Trigger::of(Schedule::Every(checkpoint_interval))
    }
}

/// The first multiple of `interval` after `time`.
pub(crate) fn next_multiple(time: Timestamp, interval: Duration) -> Timestamp {
    let (time, interval) = (time.as_micros(), to_micros(interval).max(1));
    Timestamp::from_micros((time - time.rem_euclid(interval)).saturating_add(interval))
}
