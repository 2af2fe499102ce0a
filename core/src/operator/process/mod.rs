//! Your own keyed state and timers.

mod collections;
mod context;
mod run;

pub use collections::{ListState, MapState};
pub use context::Context;
pub(crate) use run::RunProcess;

use crate::codec::OwnedKey;
use crate::error::BoxError;
use crate::record::Data;
use crate::rules::CanSetEventTimers;
use crate::sealed::Sealed;
use crate::shape::{Bounded, StateFact, TimeFact, Unbounded, Watermarked};
use crate::time::Timestamp;

/// Code that is called for each row of a key, with state and timers of that key.
///
/// A key's rows from one source partition come in source order. An error fails the query, since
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
    /// The timers that it sets: [`NoTimers`], [`ClockTimers`] or [`EventTimers`].
    type Timers: Timers;

    /// Takes a row.
    fn on_row(&self, row: Self::In, cx: &mut Context<'_, Self>) -> Result<(), BoxError>;

    /// Runs once for each key that had rows in this batch or tick, before its timers.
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

/// Which timers a processor sets.
pub trait Timers: Sealed + 'static {
    #[doc(hidden)]
    type State: StateFact;
    #[doc(hidden)]
    type Time<T: TimeFact>: TimeFact;
    #[doc(hidden)]
    const EVENT: bool;
    #[doc(hidden)]
    const CLOCK: bool;
}

markers! {
    /// The processor sets no timers, so its state counts as unbounded.
    NoTimers;
    /// The processor sets timers and expiry by the clock.
    ClockTimers;
    /// The processor sets timers and expiry by event time, and perhaps by the clock too.
    /// It needs a watermark, and is not given late rows.
    EventTimers;
}

macro_rules! timers {
    ($($kind:ty: $state:ty, $time:ty, $event:literal, $clock:literal;)*) => {$(
        impl Timers for $kind {
            type State = $state;
            type Time<T: TimeFact> = $time;
            const EVENT: bool = $event;
            const CLOCK: bool = $clock;
        }
    )*};
}

timers! {
    NoTimers: Unbounded, T, false, false;
    ClockTimers: Bounded, T, false, true;
    EventTimers: Bounded, Watermarked, true, true;
}

/// These timers can fire on rows with the time fact `T`.
pub trait FiresOn<T>: Sealed {}

impl<T> FiresOn<T> for NoTimers {}
impl<T> FiresOn<T> for ClockTimers {}
impl<T: CanSetEventTimers> FiresOn<T> for EventTimers {}

/// The processor has declared timers by the clock.
#[diagnostic::on_unimplemented(
    message = "this processor has declared no timers",
    note = "set `type Timers = ClockTimers;`, or `EventTimers`"
)]
pub trait UsesClock: Sealed {}

#[diagnostic::do_not_recommend]
impl UsesClock for ClockTimers {}
#[diagnostic::do_not_recommend]
impl UsesClock for EventTimers {}

/// The processor has declared timers by event time.
#[diagnostic::on_unimplemented(
    message = "this processor has not declared event-time timers",
    note = "set `type Timers = EventTimers;`"
)]
pub trait UsesEventTime: Sealed {}

#[diagnostic::do_not_recommend]
impl UsesEventTime for EventTimers {}
