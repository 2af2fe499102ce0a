//! The facts about event time and about state, and how a step combines them.

use super::{Allowed, NoWatermark, Verdict};
use crate::sealed::Sealed;

/// What is known about the rows' event time.
pub trait TimeFact: Sealed + Send + Sync + 'static {
    /// The weaker of two facts.
    #[doc(hidden)]
    type Meet<T: TimeFact>: TimeFact;
    /// The same without a watermark.
    #[doc(hidden)]
    type Unmarked: TimeFact;
    /// The fact after a step that needs event time.
    #[doc(hidden)]
    type Windowed: TimeFact;
    /// Whether windows close.
    #[doc(hidden)]
    type Closes: Verdict;
    /// The state of a step that forgets by the watermark.
    #[doc(hidden)]
    type Forgets: StateFact;
}

/// What is known about the state that a query keeps.
pub trait StateFact: Sealed + Send + Sync + 'static {
    /// The greater of two facts.
    #[doc(hidden)]
    type Plus<S: StateFact>: StateFact;
    /// The greater of this fact and [`Bounded`].
    #[doc(hidden)]
    type AtLeastBounded: StateFact;
}

markers! {
    /// Rows have no event time.
    Untimed;
    /// Rows have an event time, but nothing says when all rows of a time have come.
    Timed;
    /// Rows have an event time and a watermark.
    Watermarked;
    /// The time fact of a table: no row is still to come.
    Finite;
    /// No step keeps anything between rows.
    Stateless;
    /// Every step that keeps state also forgets it.
    Bounded;
    /// Some step's state can grow for ever.
    Unbounded;
}

// A step that needs event time has been refused for these rows. What follows it is given the most
// lenient facts, so that the one mistake gives one error.
impl TimeFact for Untimed {
    type Meet<T: TimeFact> = Untimed;
    type Unmarked = Untimed;
    type Windowed = Watermarked;
    type Closes = Allowed;
    type Forgets = Bounded;
}

impl TimeFact for Timed {
    type Meet<T: TimeFact> = T::Unmarked;
    type Unmarked = Timed;
    type Windowed = Timed;
    type Closes = NoWatermark;
    type Forgets = Unbounded;
}

impl TimeFact for Watermarked {
    type Meet<T: TimeFact> = T;
    type Unmarked = Timed;
    type Windowed = Watermarked;
    type Closes = Allowed;
    type Forgets = Bounded;
}

impl TimeFact for Finite {
    type Meet<T: TimeFact> = T;
    type Unmarked = Timed;
    type Windowed = Finite;
    type Closes = Allowed;
    type Forgets = Bounded;
}

impl StateFact for Stateless {
    type Plus<S: StateFact> = S;
    type AtLeastBounded = Bounded;
}

impl StateFact for Bounded {
    type Plus<S: StateFact> = S::AtLeastBounded;
    type AtLeastBounded = Bounded;
}

impl StateFact for Unbounded {
    type Plus<S: StateFact> = Unbounded;
    type AtLeastBounded = Unbounded;
}
