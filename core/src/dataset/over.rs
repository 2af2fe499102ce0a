//! `over`.

use std::any::TypeId;
use std::sync::Arc;

use super::keyed::{KeyType, needs_time};
use super::{Dataset, Keyed};
use crate::aggregate::{Aggregator, Argument, Column, FrameColumns, Lag, Named};
use crate::codec::OwnedKey;
use crate::operator::{Gate, RunOver};
use crate::plan::{Body, Meaning, Node};
use crate::record::Data;
use crate::rules::{CanOrderByTime, words};
use crate::shape::{
    AfterKeyed, IntoTimeOrder, NeedsFinalRows, Shape, StateFact, Unbounded, Watermarked,
};
use crate::window::{Frame, FrameReach};

/// Keyed values, each with a [`Frame`], and the columns `C` over that so far. `select` ends it.
///
/// A value waits until the watermark is past it. Late values are dropped.
///
/// ```
/// use penstock::aggregate::functions::sum;
/// use penstock::prelude::*;
///
/// // A second, and an amount.
/// let payments = Session::new()?.table_of([(0, 5_i64), (70, 1), (30, 2)]);
/// let recent = payments
///     .event_time(|(second, _)| Timestamp::from_secs(*second))
///     .over(preceding(mins(1)))
///     .agg("total", sum(), |(_, amount)| *amount)
///     .lag(1, |(_, amount)| *amount)
///     .select(|(second, _), (total, before)| (second, total, before));
/// assert_eq!(recent.collect()?, [(0, 5, None), (30, 7, Some(5)), (70, 3, Some(2))]);
/// # Ok::<(), BoxError>(())
/// ```
#[must_use = "it does nothing until `select` makes its rows"]
pub struct Over<K, V, S, State, C = ()> {
    keyed: Keyed<K, V, S>,
    frame: Frame<State>,
    columns: C,
    /// The greatest number of rows that a `lag` goes back.
    longest_lag: u64,
}

opaque_debug!(Over<K, V, S, State, C>);

impl<T: Data, S: Shape> Dataset<T, S> {
    /// Gives each row a frame, with no key. See [`Over`].
    pub fn over<State>(self, frame: Frame<State>) -> Over<(), T, S, State>
    where
        S::Time: CanOrderByTime,
    {
        self.group_by(|_| ()).over(frame)
    }
}

impl<K, V, S: Shape> Keyed<K, V, S> {
    /// Gives each value a frame of its key's values. See [`Over`].
    pub fn over<State>(self, frame: Frame<State>) -> Over<K, V, S, State>
    where
        S::Time: CanOrderByTime,
    {
        Over { keyed: self, frame, columns: (), longest_lag: 0 }
    }
}

impl<K, V, S, State, Before> Over<K, V, S, State, Before> {
    /// Adds an aggregate over what `argument` takes from each value of the frame. Errors give its `name`.
    pub fn agg<C, A, F>(
        self,
        name: &str,
        column: C,
        argument: F,
    ) -> Over<K, V, S, State, Named<Before, C, F, A>>
    where
        C: Column<Aggregator: Aggregator<Input = A::Value>>,
        A: Argument,
        F: Fn(&V) -> A,
    {
        let Self { keyed, frame, columns, longest_lag } = self;
        Over { keyed, frame, columns: Named::new(columns, name, column, argument), longest_lag }
    }

    /// Adds what `argument` takes from the value that is `rows` before each, or `None` if the frame does
    /// not reach so far. Values of one time are in the order of their arrival.
    pub fn lag<A: Argument, F: Fn(&V) -> A>(
        self,
        rows: u64,
        argument: F,
    ) -> Over<K, V, S, State, Lag<Before, F, A>> {
        let Self { keyed, frame, columns, longest_lag } = self;
        let columns = Lag::new(columns, rows, argument);
        Over { keyed, frame, columns, longest_lag: longest_lag.max(rows) }
    }
}

pub(super) type InTimeOrder<S, State> =
    AfterKeyed<S, Watermarked, State, NeedsFinalRows<S, IntoTimeOrder>>;

impl<K: OwnedKey, V: Data, S: Shape, State: StateFact, C: FrameColumns<V>> Over<K, V, S, State, C> {
    /// Makes a row of each value and the tuple of its columns. It keeps the value's event time.
    #[track_caller]
    pub fn select<U: Data>(
        self,
        row: impl Fn(V, C::Output) -> U + Send + Sync + 'static,
    ) -> Dataset<U, InTimeOrder<S, State>> {
        let Self { keyed, frame: Frame { reach, .. }, columns, longest_lag } = self;
        let fault = matches!(reach, FrameReach::Rows(rows) if longest_lag > rows).then(|| {
            format!("`lag({longest_lag})` goes further back than its frame, {reach}, and would always be `None`")
        });
        let unbounded = TypeId::of::<State>() == TypeId::of::<Unbounded>();
        let meaning =
            |key| Meaning::Over { key, frame: reach.to_string(), columns: columns.meanings() };
        let state = KeyType::of::<K>().state(unbounded, meaning);
        let (columns, row) = (Arc::new(columns), Arc::new(row));
        let body = Body::running(move |_| RunOver::new(reach, columns.clone(), row.clone()));
        let inputs = vec![keyed.routed(false, || Gate::ByTime)];
        let node = Node::stateful(state, inputs, Keyed::<K, V, S>::in_source_order(), body);
        let node = node.needing_final_rows(words::<NeedsFinalRows<S, IntoTimeOrder>>());
        Dataset::of(needs_time(node).or_fault(fault))
    }
}
