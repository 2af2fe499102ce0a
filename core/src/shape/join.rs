//! The kinds and bounds of joins, as types.

use super::{
    Aggregated, Allowed, Origin, OuterJoin, Raw, StateFact, StreamJoin, TakenBack, TimeFact,
    Unbounded, Verdict, Watermarked,
};
use crate::record::Data;
use crate::sealed::Sealed;

/// Which rows a join keeps.
pub trait JoinKind: Sealed + Send + Sync + 'static {
    /// The left side of a joined row: `T`, or `Option<T>` where it may be absent.
    type Left<T: Data>: Data;
    /// The right side of a joined row: `T`, `Option<T>`, or `()` for a semi or anti join.
    type Right<T: Data>: Data;
    #[doc(hidden)]
    type Update: Verdict;
    #[doc(hidden)]
    type Complete: Verdict;
    #[doc(hidden)]
    type Time<T: TimeFact>: TimeFact;
    /// The verdict on append mode of such a join of two streams, if it has no bound in time.
    #[doc(hidden)]
    type Unbounded: Verdict;
    /// The origin of its rows then.
    #[doc(hidden)]
    type UnboundedFrom: Origin;
    #[doc(hidden)]
    const KEEPS: Keeps;
    #[doc(hidden)]
    fn row<L: Data, R: Data>(left: Option<L>, right: Option<R>) -> (Self::Left<L>, Self::Right<R>);
}

/// A join kind as a value.
#[derive(Clone, Copy, Debug)]
pub struct Keeps {
    /// The kind, as plans and checkpoints name it.
    pub(crate) name: &'static str,
    /// Whether it gives each pair of matching rows.
    pub(crate) pairs: bool,
    /// Whether it gives each left row that has a match, once and alone.
    pub(crate) matched_left: bool,
    /// Whether it gives each left row that has no match.
    pub(crate) unmatched_left: bool,
    /// Whether it gives each right row that has no match.
    pub(crate) unmatched_right: bool,
}

const NOTHING: Keeps = Keeps {
    name: "",
    pairs: false,
    matched_left: false,
    unmatched_left: false,
    unmatched_right: false,
};

fn present<T>(side: Option<T>) -> T {
    side.expect("a join of this kind never leaves this side out")
}

macro_rules! kinds {
    ($(
        $(#[$doc:meta])* $kind:ident $name:literal ($($keeps:ident),+): $left:ty, $right:ty, $time:ty, $update:ty, $complete:ty,
        $unbounded:ty, $from:ty, |$l:ident, $r:ident| $row:expr;
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $kind;

        impl Sealed for $kind {}

        impl JoinKind for $kind {
            type Left<T: Data> = $left;
            type Right<T: Data> = $right;
            type Update = $update;
            type Complete = $complete;
            type Time<T: TimeFact> = $time;
            type Unbounded = $unbounded;
            type UnboundedFrom = $from;
            const KEEPS: Keeps = Keeps { name: $name, $($keeps: true,)+ ..NOTHING };

            #[inline]
            fn row<L: Data, R: Data>($l: Option<L>, $r: Option<R>) -> (Self::Left<L>, Self::Right<R>) {
                $row
            }
        }
    )*};
}

kinds! {
    /// Every pair of matching rows.
    Inner "inner" (pairs): T, T, T, Allowed, StreamJoin,
    Allowed, Raw, |l, r| (present(l), present(r));
    /// Every pair, and each left row that has no match.
    Left "left" (pairs, unmatched_left): T, Option<T>, Watermarked, OuterJoin, OuterJoin,
    TakenBack, Aggregated, |l, r| (present(l), r);
    /// Every pair, and each right row that has no match.
    Right "right" (pairs, unmatched_right): Option<T>, T, Watermarked, OuterJoin, OuterJoin,
    TakenBack, Aggregated, |l, r| (l, present(r));
    /// Every pair, and each row of either side that has no match.
    Full "full" (pairs, unmatched_left, unmatched_right): Option<T>, Option<T>, Watermarked, OuterJoin, OuterJoin,
    TakenBack, Aggregated, |l, r| (l, r);
    /// Each left row that has a match, once.
    Semi "semi" (matched_left): T, (), Watermarked, Allowed, StreamJoin,
    TakenBack, Aggregated, |l, _r| (present(l), ());
    /// Each left row that has no match.
    Anti "anti" (unmatched_left): T, (), Watermarked, OuterJoin, OuterJoin,
    TakenBack, Aggregated, |l, _r| (present(l), ());
}

/// Whether a join limits how far apart in time its rows may be.
pub trait JoinBound: Sealed + Send + Sync + 'static {
    #[doc(hidden)]
    type Time<J: JoinKind, L: TimeFact, R: TimeFact>: TimeFact;
    #[doc(hidden)]
    type Append<J: JoinKind>: Verdict;
    #[doc(hidden)]
    type From<J: JoinKind>: Origin;
    #[doc(hidden)]
    type State<L: TimeFact, R: TimeFact>: StateFact;
    #[doc(hidden)]
    const IS_ANY_TIME: bool = false;
}

markers! {
    /// Rows match however far apart they are in time.
    AnyTime;
    /// Rows match within a range of time.
    InRange;
    /// Rows match within a window.
    InWindow;
}

impl JoinBound for AnyTime {
    // A match can come at any time, so no watermark holds for the joined rows.
    type Time<J: JoinKind, L: TimeFact, R: TimeFact> = L::Unmarked;
    type Append<J: JoinKind> = J::Unbounded;
    type From<J: JoinKind> = J::UnboundedFrom;
    type State<L: TimeFact, R: TimeFact> = Unbounded;
    const IS_ANY_TIME: bool = true;
}

macro_rules! bounded {
    ($($bound:ty),*) => {$(
        impl JoinBound for $bound {
            type Time<J: JoinKind, L: TimeFact, R: TimeFact> =
                J::Time<<L::Windowed as TimeFact>::Meet<R::Windowed>>;
            type Append<J: JoinKind> = Allowed;
            type From<J: JoinKind> = Raw;
            type State<L: TimeFact, R: TimeFact> = <L::Forgets as StateFact>::Plus<R::Forgets>;
        }
    )*};
}

bounded!(InRange, InWindow);
