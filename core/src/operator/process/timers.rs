//! Which timers a processor sets, as types, so that the compiler can check what it needs for them.

use crate::rules::CanSetEventTimers;
use crate::sealed::Sealed;
use crate::shape::{Bounded, StateFact, TimeFact, Unbounded, Watermarked};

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
