//! The fact about output: which modes can write a stream, and why the others cannot.

use std::marker::PhantomData;

use crate::sealed::Sealed;

/// Which output modes can write a stream: its [`Origin`], and for each of append, update, complete
/// and changes either [`Allowed`] or the reason why not. Write it through an alias such as [`Rows`].
#[derive(Debug)]
pub struct Outlets<From, Append = Allowed, Update = Allowed, Complete = Allowed, Changes = Allowed>(
    PhantomData<(From, Append, Update, Complete, Changes)>,
);

/// Rows that come from no aggregate. Append and update mode write them.
pub type Rows = Outlets<Raw>;
/// The rows of an inner or semi join of two streams. Append and update mode write them.
pub type JoinedRows = Outlets<Raw, Allowed, Allowed, StreamJoin>;
/// An aggregate over windows that a watermark closes. Every mode writes it.
pub type ClosingWindows = Outlets<Aggregated>;
/// An aggregate over windows with no watermark. Update and complete mode write it.
pub type OpenWindows = Outlets<Aggregated, NoWatermark>;
/// An aggregate with no window. Update and complete mode write it.
pub type RunningTotals = Outlets<Aggregated, NoWindow>;
/// Rows that can be taken back. Only changes mode writes them, and any stream that it writes can be
/// weakened to this.
pub type Changing = Outlets<Aggregated, TakenBack, TakenBack, TakenBack>;
/// The weakest fact that append mode writes. Any appendable stream can be weakened to it.
pub type FinalRows = Outlets<Aggregated, Allowed, Weakened, Weakened>;
/// The weakest fact that update mode writes. Any such stream can be weakened to it.
pub type UpdatingRows = Outlets<Aggregated, Weakened, Allowed, Weakened>;

/// An [`Outlets`].
pub trait OutputFact: Sealed + Send + Sync + 'static {
    #[doc(hidden)]
    type From: Origin;
    #[doc(hidden)]
    type Append: Verdict;
    #[doc(hidden)]
    type Update: Verdict;
    #[doc(hidden)]
    type Complete: Verdict;
    #[doc(hidden)]
    type Changes: Verdict;
}

impl<F, A, U, C, X> Sealed for Outlets<F, A, U, C, X> {}

impl<F: Origin, A: Verdict, U: Verdict, C: Verdict, X: Verdict> OutputFact
    for Outlets<F, A, U, C, X>
{
    type From = F;
    type Append = A;
    type Update = U;
    type Complete = C;
    type Changes = X;
}

/// Whether an aggregate lies upstream.
pub trait Origin: Sealed + Send + Sync + 'static {
    #[doc(hidden)]
    type Or<O: Origin>: Origin;
    #[doc(hidden)]
    type IfAggregated<Then: Verdict, Else: Verdict>: Verdict;
}

/// [`Allowed`], or the reason why an output mode cannot write a stream.
pub trait Verdict: Sealed + Send + Sync + 'static {
    /// The first reason stands, but for [`Limited`] and then [`TakenBack`], which always do.
    #[doc(hidden)]
    type And<V: Verdict>: Verdict;
    /// `V` unless this is [`Limited`], which triggers need to see.
    #[doc(hidden)]
    type LimitOr<V: Verdict>: Verdict;
    /// What stands if this comes after the reason `V`.
    #[doc(hidden)]
    type After<V: Verdict>: Verdict;
    #[doc(hidden)]
    type IfAllowed<Then: Verdict, Else: Verdict>: Verdict;
    /// What this verdict on update mode shows of changes mode, where `A` refuses append mode.
    #[doc(hidden)]
    type OnChanges<A: Verdict>: Verdict;
    /// What this verdict on append mode means for sessions in changes mode.
    #[doc(hidden)]
    type OnSessions: Verdict;
}

markers! {
    /// No aggregate lies upstream.
    Raw;
    /// An aggregate lies upstream.
    Aggregated;
    /// The origin of a table's rows.
    Whole;
    /// The mode can write the stream.
    Allowed;
    /// There is a `limit`.
    Limited;
    /// Rows can be taken back, as after `latest by`.
    TakenBack;
}

impl Origin for Raw {
    type Or<O: Origin> = O;
    type IfAggregated<Then: Verdict, Else: Verdict> = Else;
}

impl Origin for Aggregated {
    type Or<O: Origin> = Aggregated;
    type IfAggregated<Then: Verdict, Else: Verdict> = Then;
}

impl Origin for Whole {
    type Or<O: Origin> = O;
    type IfAggregated<Then: Verdict, Else: Verdict> = Else;
}

/// The members that differ for only a few verdicts, in the order of the trait.
macro_rules! verdict {
    ($name:ident: $and:ty, $limit_or:ty, $after:ty, $if_allowed:ty, $on_changes:ty, $on_sessions:ty) => {
        impl Verdict for $name {
            type And<V: Verdict> = $and;
            type LimitOr<V: Verdict> = $limit_or;
            type After<V: Verdict> = $after;
            type IfAllowed<Then: Verdict, Else: Verdict> = $if_allowed;
            type OnChanges<A: Verdict> = $on_changes;
            type OnSessions = $on_sessions;
        }
    };
}

verdict!(Allowed: V, V, V, Then, Allowed, Allowed);
verdict!(Limited: Limited, Limited, Limited, Else, IntoLimit, Allowed);
verdict!(TakenBack: V::LimitOr<TakenBack>, V, TakenBack, Else, Allowed, Allowed);
verdict!(NoWatermark: V::After<NoWatermark>, V, V, Else, Allowed, IntoSessions);
verdict!(Sessions: V::After<Sessions>, V, V, Else, A::OnSessions, Allowed);
verdict!(Sorted: V::After<Sorted>, V, V, Else, Sorted, Allowed);

markers! {
    /// No watermark closes an aggregate's windows.
    NoWatermark;
    /// An aggregate is over sessions.
    Sessions;
    /// There is an `order by`.
    Sorted;
}

macro_rules! reasons {
    ($($(#[$doc:meta])* $name:ident;)*) => {
        markers!($($(#[$doc])* $name;)*);
        $(verdict!($name: V::After<$name>, V, V, Else, Allowed, Allowed);)*
    };
}

reasons! {
    /// An aggregate has no window.
    NoWindow;
    /// There is no aggregate.
    NoAggregate;
    /// A stateful step follows an aggregate.
    Chained;
    /// An aggregate's rows are merged with others.
    Merged;
    /// There is a `top`.
    Ranked;
    /// Two streams are joined.
    StreamJoin;
    /// Two streams are joined by an outer or anti join.
    OuterJoin;
    /// The mode was given up by `weaken`.
    Weakened;
    /// Rows that change go into `process`.
    IntoProcess;
    /// They go into session windows, or no watermark closes those.
    IntoSessions;
    /// They go into a `limit`.
    IntoLimit;
    /// They go into `latest by` or `distinct .. within`.
    IntoArrivalOrder;
    /// They go into `over` or `arrival_time`, or are the left side of `join .. as of`.
    IntoTimeOrder;
    /// They go into a call.
    IntoCall;
}
