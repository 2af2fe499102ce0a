//! The fact about output: which modes can write a stream, and why the others cannot.

use std::marker::PhantomData;

use crate::sealed::Sealed;

/// Which output modes can write a stream: its [`Origin`], and for each of append, update and
/// complete either [`Allowed`] or the reason why not. Write it through an alias such as [`Rows`].
#[derive(Debug)]
pub struct Outlets<From, Append = Allowed, Update = Allowed, Complete = Allowed>(
    PhantomData<(From, Append, Update, Complete)>,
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
}

impl<F, A, U, C> Sealed for Outlets<F, A, U, C> {}

impl<F: Origin, A: Verdict, U: Verdict, C: Verdict> OutputFact for Outlets<F, A, U, C> {
    type From = F;
    type Append = A;
    type Update = U;
    type Complete = C;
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
    /// The first reason stands.
    #[doc(hidden)]
    type And<V: Verdict>: Verdict;
    /// `V` unless this is [`Limited`], which triggers need to see.
    #[doc(hidden)]
    type LimitOr<V: Verdict>: Verdict;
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

impl Verdict for Allowed {
    type And<V: Verdict> = V;
    type LimitOr<V: Verdict> = V;
}

impl Verdict for Limited {
    type And<V: Verdict> = Limited;
    type LimitOr<V: Verdict> = Limited;
}

macro_rules! reasons {
    ($($(#[$doc:meta])* $name:ident;)*) => {
        markers!($($(#[$doc])* $name;)*);
        $(impl Verdict for $name {
            type And<V: Verdict> = V::LimitOr<$name>;
            type LimitOr<V: Verdict> = V;
        })*
    };
}

reasons! {
    /// No watermark closes an aggregate's windows.
    NoWatermark;
    /// An aggregate has no window.
    NoWindow;
    /// There is no aggregate.
    NoAggregate;
    /// An aggregate is over sessions.
    Sessions;
    /// A stateful step follows an aggregate.
    Chained;
    /// An aggregate's rows are merged with others.
    Merged;
    /// There is an `order by`.
    Sorted;
    /// There is a `top`.
    Ranked;
    /// Two streams are joined.
    StreamJoin;
    /// Two streams are joined by an outer or anti join.
    OuterJoin;
    /// The mode was given up by `weaken`.
    Weakened;
}
