//! The shape after each step.

use super::{
    Aggregated, Allowed, Bounded, Chained, IntoSessions, Limited, Merged, Origin, Outlets,
    OutputFact, Ranked, Shape, Sorted, StateFact, TakenBack, TimeFact, Unbounded, Verdict,
    Watermarked,
};

type TimeOf<S> = <S as Shape>::Time;
type StateOf<S> = <S as Shape>::State;
type OutputOf<S> = <S as Shape>::Output;
type With<S, Time, State, Output> = <S as Shape>::With<Time, State, Output>;
type Plus<S, State> = <StateOf<S> as StateFact>::Plus<State>;
type And<A, B> = <A as Verdict>::And<B>;
type FromOf<O> = <O as OutputFact>::From;
type IfAggregated<O, V> = <FromOf<O> as Origin>::IfAggregated<V, Allowed>;

/// `O` with a further verdict on each mode.
type Narrow<O, From, A, U, C, X = Allowed> = Outlets<
    <FromOf<O> as Origin>::Or<From>,
    And<<O as OutputFact>::Append, A>,
    And<<O as OutputFact>::Update, U>,
    And<<O as OutputFact>::Complete, C>,
    And<<O as OutputFact>::Changes, X>,
>;

/// The output fact of rows from two streams: a mode must be able to write both.
type Both<L, R> = Narrow<
    L,
    FromOf<R>,
    <R as OutputFact>::Append,
    <R as OutputFact>::Update,
    <R as OutputFact>::Complete,
    <R as OutputFact>::Changes,
>;

/// The verdict on changes mode of a step that can take no row back, and is refused for `Reason`.
/// Where append mode can write its input, changes mode gives it those rows.
pub type NeedsFinalRows<S, Reason> = IfAggregated<
    OutputOf<S>,
    <<OutputOf<S> as OutputFact>::Append as Verdict>::IfAllowed<Allowed, Reason>,
>;

/// A keyed step needs final rows, which an aggregate gives only in append mode.
type Settled<O> = Narrow<O, FromOf<O>, Allowed, IfAggregated<O, Chained>, IfAggregated<O, Chained>>;

/// Complete mode cannot write an aggregate's rows once others are merged with them.
type Unioned<O> = Narrow<O, FromOf<O>, Allowed, Allowed, IfAggregated<O, Merged>>;

/// Like `Narrow`, for a step that is no aggregate.
type Restrict<O, A, U, C> = Narrow<O, FromOf<O>, A, U, C>;

/// `S` with another time fact.
pub type WithTime<S, Time> = With<S, Time, StateOf<S>, OutputOf<S>>;

/// `S` after a step that keeps nothing, and can take no row back for `Reason`.
pub type AfterFinalRows<S, Time, Reason> = With<
    S,
    Time,
    StateOf<S>,
    Narrow<OutputOf<S>, FromOf<OutputOf<S>>, Allowed, Allowed, Allowed, NeedsFinalRows<S, Reason>>,
>;

/// `S` after a `distinct` or a `process`, with its verdict on changes mode.
pub type AfterKeyed<S, Time, State, X = Allowed> = With<
    S,
    Time,
    Plus<S, State>,
    Narrow<Settled<OutputOf<S>>, FromOf<OutputOf<S>>, Allowed, Allowed, Allowed, X>,
>;

/// `S` after an aggregate, with the verdicts of its kind of window on append and update mode.
/// Only sessions refuse update mode.
pub type AfterAggregate<S, Time, State, A, U> = With<
    S,
    Time,
    Plus<S, State>,
    Narrow<
        Settled<OutputOf<S>>,
        Aggregated,
        A,
        U,
        Allowed,
        <U as Verdict>::IfAllowed<Allowed, NeedsFinalRows<S, IntoSessions>>,
    >,
>;

/// `S` after a step that takes its own rows back, with its verdict on changes mode.
pub type AfterChanging<S, Time, X = Allowed> = With<
    S,
    Time,
    Plus<S, Unbounded>,
    Narrow<OutputOf<S>, Aggregated, TakenBack, TakenBack, TakenBack, X>,
>;

/// `S` after a `top`.
pub type AfterTop<S> =
    With<S, Watermarked, Plus<S, Bounded>, Restrict<Settled<OutputOf<S>>, Allowed, Ranked, Ranked>>;

/// `S` after an `order by`. Only aggregated rows can be sorted, so it counts as aggregated.
pub type AfterSort<S> = With<
    S,
    TimeOf<S>,
    StateOf<S>,
    Narrow<
        OutputOf<S>,
        Aggregated,
        IfAggregated<OutputOf<S>, Sorted>,
        IfAggregated<OutputOf<S>, Sorted>,
        Allowed,
        // Where complete mode can write it, the verdict on update mode shows the sort.
        <<OutputOf<S> as OutputFact>::Complete as Verdict>::IfAllowed<Allowed, Sorted>,
    >,
>;

/// `S` after a `limit`.
pub type AfterLimit<S> =
    With<S, TimeOf<S>, Plus<S, Bounded>, Restrict<OutputOf<S>, Allowed, Limited, Allowed>>;

/// The union of `L` and `R`.
pub type AfterUnion<L, R> = <R as Shape>::IfStream<
    With<
        L,
        <TimeOf<L> as TimeFact>::Meet<TimeOf<R>>,
        Plus<L, StateOf<R>>,
        Unioned<Both<OutputOf<L>, OutputOf<R>>>,
    >,
    L,
>;

/// The facts that a trigger needs of a query with the outputs `L` and `R`.
pub type BothOutputs<L, R> =
    With<L, TimeOf<L>, Plus<L, StateOf<R>>, Both<OutputOf<L>, OutputOf<R>>>;

/// The join of `L` and `R`. The other parameters are what its kind and bound mean for two streams.
pub type AfterJoin<L, R, Time, State, From, A, U, C> = <R as Shape>::IfStream<
    <L as Shape>::IfStream<
        With<
            L,
            Time,
            <Plus<L, StateOf<R>> as StateFact>::Plus<State>,
            Narrow<Both<Settled<OutputOf<L>>, Settled<OutputOf<R>>>, From, A, And<A, U>, And<A, C>>,
        >,
        R,
    >,
    L,
>;
