//! The trait that a user's processor implements, and what each of its calls is given.

use std::cell::{OnceCell, RefCell};
use std::time::Duration;

use super::collections::{ListState, MapState};
use super::kept::{KeyState, Timeline};
use super::timers::{Timers, UsesClock, UsesEventTime};
use crate::chunk::{Rows, Stamp};
use crate::codec::{OwnedKey, decode_key};
use crate::error::BoxError;
use crate::record::Data;
use crate::time::{Timestamp, to_micros};

/// Code that is called for each row of a key, with state and timers of that key.
///
/// A key's rows from one source partition come in source order, unless the step is
/// [in time order](crate::dataset::Keyed::process_in_time_order). An error fails the query, since
/// the state may be half changed.
///
/// ```
/// use penstock::prelude::*;
///
/// /// Emits a sensor's name once it has been silent for a minute.
/// struct Silence;
///
/// impl Process for Silence {
///     type Key = String;
///     type In = Timestamp;
///     type State = Timestamp;
///     type Out = String;
///     type Timers = EventTimers;
///
///     fn on_row(&self, at: Timestamp, cx: &mut Context<Self>) -> Result<(), BoxError> {
///         // Rows can come out of order.
///         let latest = at.max(*cx.state());
///         *cx.state() = latest;
///         cx.cancel_timers();
///         cx.set_timer(latest + mins(1));
///         Ok(())
///     }
///
///     fn on_timer(&self, timer: Timer, cx: &mut Context<Self>) -> Result<(), BoxError> {
///         cx.emit(format!("{} at {}", cx.key(), timer.time.as_secs()));
///         cx.clear();
///         Ok(())
///     }
/// }
///
/// let readings = Session::new()?.table_of([30, 0].map(|s| ("a".to_owned(), Timestamp::from_secs(s))));
/// let alerts = stream_query! {
///     from (sensor, at) in readings;
///     watermark at delay 5s;
///     group by sensor;
///     process alert = Silence;
///     keep at;
/// };
/// assert_eq!(alerts.collect()?, ["a at 90"]);
/// # Ok::<(), penstock::Error>(())
/// ```
pub trait Process: Sized + Send + Sync + 'static {
    /// The key, owned.
    type Key: OwnedKey;
    /// The rows that it takes.
    type In: Data;
    /// The value that it keeps for each key.
    type State: Data + Default;
    /// The rows that it emits.
    type Out: Data;
    /// The timers that it sets: [`NoTimers`](super::NoTimers), [`ClockTimers`](super::ClockTimers)
    /// or [`EventTimers`](super::EventTimers).
    type Timers: Timers;

    /// Takes a row.
    fn on_row(&self, row: Self::In, cx: &mut Context<'_, Self>) -> Result<(), BoxError>;

    /// Runs for each key of the table that the step [starts from](crate::dataset::Keyed::starting_from),
    /// whose value is then in [`Context::state`]. It can set timers and fill maps and lists, but not emit.
    fn on_first_state(&self, cx: &mut Context<'_, Self>) -> Result<(), BoxError> {
        let _ = cx;
        Ok(())
    }

    /// Runs for each key that had rows, before any of its timers fire and at the end of the batch or
    /// tick. In time order, it runs after the key's rows of each time.
    fn after_rows(&self, cx: &mut Context<'_, Self>) -> Result<(), BoxError> {
        let _ = cx;
        Ok(())
    }

    /// Runs for each timer that is due, in order of time.
    fn on_timer(&self, timer: Timer, cx: &mut Context<'_, Self>) -> Result<(), BoxError> {
        let _ = (timer, cx);
        Ok(())
    }
}

/// A timer that has fired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timer {
    /// The time that it was set for.
    pub time: Timestamp,
    /// Whether the clock fired it, and not the watermark.
    pub by_clock: bool,
}

/// One key's state and timers, and the way to emit rows, during a call of a [`Process`].
pub struct Context<'a, P: Process> {
    pub(super) state: KeyState<'a, P::State>,
    /// The key, once it has been asked for.
    pub(super) key: OnceCell<P::Key>,
    pub(super) stamp: Stamp,
    pub(super) watermark: i64,
    pub(super) now: i64,
    pub(super) out: RefCell<&'a mut Rows<P::Out>>,
}

opaque_debug!(Context<'a, P> where P: Process);

// Some methods cannot fail, though they may have to read a page from disk. They drop that error,
// which the pages keep: it fails the query once the processor's call has returned.
impl<P: Process> Context<'_, P> {
    /// The key.
    pub fn key(&self) -> &P::Key {
        self.key.get_or_init(|| decode_key(self.state.key).expect("a key reads as it was written"))
    }

    /// The key's value, which starts as its `Default`.
    pub fn state(&mut self) -> &mut P::State {
        self.state.kept.value.get_or_insert_default()
    }

    /// The key's map of this name, which starts empty.
    pub fn map<K: OwnedKey, V: Data>(&mut self, name: &str) -> MapState<'_, K, V> {
        MapState::new(self.state.map(name))
    }

    /// The key's list of this name, which starts empty.
    pub fn list<T: Data>(&mut self, name: &str) -> ListState<'_, T> {
        ListState::new(self.state.list(name))
    }

    /// Forgets the key: its value, maps, lists, timers and expiry.
    pub fn clear(&mut self) {
        _ = self.state.clear();
    }

    /// Emits a row, with [`Context::event_time`] as its time.
    pub fn emit(&self, row: P::Out) {
        self.out.borrow_mut().push((self.stamp, row));
    }

    /// The time of the row, or the greatest of the batch's rows, or that of the event-time timer,
    /// or for a clock timer the watermark, and while there is none the timer's time. For a row
    /// without event time it is [`Timestamp::MIN`].
    pub fn event_time(&self) -> Timestamp {
        Timestamp::from_micros(self.stamp.time)
    }

    /// The watermark, or [`Timestamp::MIN`] while there is none.
    pub fn watermark(&self) -> Timestamp {
        Timestamp::from_micros(self.watermark)
    }

    /// The time by the session's clock.
    pub fn now(&self) -> Timestamp {
        Timestamp::from_micros(self.now)
    }

    /// Sets a timer that fires once the watermark is past `time`. A key has one timer for each time.
    pub fn set_timer<T: UsesEventTime>(&mut self, time: Timestamp)
    where
        P: Process<Timers = T>,
    {
        _ = self.state.set_timer(Timeline::Watermark, time.as_micros());
    }

    /// Sets a timer that fires once the clock reaches `time`, with or without input.
    pub fn set_clock_timer<T: UsesClock>(&mut self, time: Timestamp)
    where
        P: Process<Timers = T>,
    {
        _ = self.state.set_timer(Timeline::Clock, time.as_micros());
    }

    /// Cancels the event-time timer for `time`, if there is one.
    pub fn cancel_timer(&mut self, time: Timestamp) {
        _ = self.state.timers(Timeline::Watermark).remove(&time.as_micros());
    }

    /// Cancels the clock timer for `time`, if there is one.
    pub fn cancel_clock_timer(&mut self, time: Timestamp) {
        _ = self.state.timers(Timeline::Clock).remove(&time.as_micros());
    }

    /// Cancels all of the key's timers, of both kinds.
    pub fn cancel_timers(&mut self) {
        _ = self.state.cancel_timers();
    }

    /// Has the key [cleared](Context::clear) this long from now by the clock. It replaces an earlier call.
    pub fn expire_after<T: UsesClock>(&mut self, time_to_live: Duration)
    where
        P: Process<Timers = T>,
    {
        *self.state.expiry(Timeline::Clock) =
            Some(self.now.saturating_add(to_micros(time_to_live)));
    }

    /// Has the key [cleared](Context::clear) once the watermark is past `time`. It replaces an earlier call.
    pub fn expire_at<T: UsesEventTime>(&mut self, time: Timestamp)
    where
        P: Process<Timers = T>,
    {
        *self.state.expiry(Timeline::Watermark) = Some(time.as_micros());
    }
}
