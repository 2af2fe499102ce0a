//! Windows and aggregates.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::keyed::{KeyType, columns_of, needs_time, never_late};
use super::{Dataset, Keyed};
use crate::aggregate::{Aggregator, Always, Argument, Column, Columns, Maybe, Named, Presence};
use crate::chunk::Wire;
use crate::codec::{Encoded, OwnedKey, decode_key};
use crate::error::Result;
use crate::operator::changes::{
    ChangingGroups, ColumnFolds, Decode, EncodeKeyed, Folds, Replacing, decode_rows, encode_keyed,
    stamps_of,
};
use crate::operator::{Aggregate, Combine, Partial};
use crate::plan::{
    AggregateColumn, Aggregates, Body, Exchange, Meaning, ModeUse, Node, TimeEffect, Timing,
};
use crate::record::Data;
use crate::rules::{CanWindow, words};
use crate::sealed::Sealed;
use crate::shape::{
    AfterAggregate, Allowed, Bounded, IntoSessions, NeedsFinalRows, NoWindow, Sessions, Shape,
    StateFact, TimeFact, Unbounded, Verdict,
};
use crate::window::{
    Layout, Period, Span, Window, WindowKind, WindowSpec, Windowing, calendar_by, sessions_by,
};

/// How an aggregate's rows are grouped.
pub trait Grouping: Sealed + 'static {
    /// Whether every group has a row.
    type Rows: Presence;
}

markers! {
    /// One group, which exists even without rows.
    Overall;
    /// A group for each key.
    ByKey;
}

/// A group for each key and window. `U` is the verdict on update mode.
#[derive(Debug)]
pub struct ByWindow<U = Allowed>(PhantomData<U>);

/// A group for each key and session.
pub type BySession = ByWindow<Sessions>;

impl<U> Sealed for ByWindow<U> {}

impl Grouping for Overall {
    type Rows = Maybe;
}

impl Grouping for ByKey {
    type Rows = Always;
}

impl<U: Verdict> Grouping for ByWindow<U> {
    type Rows = Always;
}

/// Grouped values, and the aggregates `C` over them so far. `select` ends it.
///
/// ```
/// use penstock::aggregate::functions::{max, sum};
/// use penstock::prelude::*;
///
/// let numbers = Session::new()?.table_of([1_i64, 3, 4]);
/// let by_parity = numbers
///     .group_by(|n| n % 2)
///     .agg("total", sum(), |n| *n)
///     .agg("greatest", max(), |n| *n)
///     .select(|parity, (total, greatest)| (parity, total, greatest));
/// assert_eq!(by_parity.order_by(|row| asc(row.0)).collect()?, [(0, 4, 4), (1, 4, 3)]);
/// # Ok::<(), BoxError>(())
/// ```
#[must_use = "an aggregate does nothing until `select` makes its rows"]
pub struct Aggregation<K, V, S, G, C = ()> {
    keyed: Keyed<K, V, S>,
    windows: Windowing<V>,
    columns: C,
    /// What [`Aggregation::was`] has said of each aggregate.
    were: BTreeMap<String, Vec<String>>,
    grouping: PhantomData<fn() -> G>,
}

opaque_debug!(Aggregation<K, V, S, G, C>);

/// Keyed values in windows, ready for `agg` or `top`.
pub type Windowed<K, V, S, U = Allowed> = Aggregation<K, V, S, ByWindow<U>>;

impl<T: Data, S: Shape> Dataset<T, S> {
    /// Puts all rows into windows, with no key.
    pub fn window<W: WindowKind<T>>(self, windows: W) -> Windowed<(), T, S, W::Update>
    where
        S::Time: CanWindow,
    {
        self.group_by(|_| ()).window(windows)
    }

    /// Starts an aggregate over all rows. See [`Aggregation::agg`].
    pub fn agg<C, A, F>(
        self,
        name: &str,
        column: C,
        argument: F,
    ) -> Aggregation<(), T, S, Overall, Named<(), C, F, A>>
    where
        C: Column<Aggregator: Aggregator<Input = A::Value>>,
        A: Argument,
        F: Fn(&T) -> A,
    {
        self.group_by(|_| ()).overall().agg(name, column, argument)
    }
}

impl<V: Clone + Send + 'static, S: Shape> Keyed<(), V, S> {
    /// Makes the one group exist even without rows, as SQL's aggregate without `GROUP BY` does.
    pub fn overall(self) -> Aggregation<(), V, S, Overall> {
        self.grouped(Windowing::none())
    }
}

impl<K, V: Clone + Send + 'static, S: Shape> Keyed<K, V, S> {
    /// Divides each key's values into windows of event time.
    pub fn window<W: WindowKind<V>>(self, windows: W) -> Windowed<K, V, S, W::Update>
    where
        S::Time: CanWindow,
    {
        self.grouped(windows.layout())
    }

    /// Divides each key's values into sessions, with a gap that each value gives. A value whose
    /// gap is zero is dropped.
    pub fn session_by(
        self,
        gap: impl Fn(&V) -> Duration + Send + Sync + 'static,
    ) -> Windowed<K, V, S, Sessions>
    where
        S::Time: CanWindow,
    {
        self.grouped(sessions_by(gap))
    }

    /// Divides each key's values into [`calendar`](crate::window::calendar) windows, in the zone
    /// that each value names. A value whose zone is unknown is a bad row.
    pub fn calendar_by(
        self,
        period: Period,
        zone: impl Fn(&V) -> &str + Send + Sync + 'static,
    ) -> Windowed<K, V, S>
    where
        S::Time: CanWindow,
    {
        self.grouped(calendar_by(period, Arc::new(zone)))
    }

    /// Starts an aggregate for each key. See [`Aggregation::agg`].
    pub fn agg<C, A, F>(
        self,
        name: &str,
        column: C,
        argument: F,
    ) -> Aggregation<K, V, S, ByKey, Named<(), C, F, A>>
    where
        C: Column<Aggregator: Aggregator<Input = A::Value>>,
        A: Argument,
        F: Fn(&V) -> A,
    {
        self.grouped(Windowing::none()).agg(name, column, argument)
    }

    fn grouped<G>(self, windows: Windowing<V>) -> Aggregation<K, V, S, G> {
        Aggregation {
            keyed: self,
            windows,
            columns: (),
            were: BTreeMap::new(),
            grouping: PhantomData,
        }
    }
}

impl<K, V, S, G, Before> Aggregation<K, V, S, G, Before> {
    /// Adds an aggregate over what `argument` takes from each value. Its state is stored under `name`.
    pub fn agg<C, A, F>(
        self,
        name: &str,
        column: C,
        argument: F,
    ) -> Aggregation<K, V, S, G, Named<Before, C, F, A>>
    where
        C: Column<Aggregator: Aggregator<Input = A::Value>>,
        A: Argument,
        F: Fn(&V) -> A,
    {
        let Self { keyed, windows, columns, were, grouping } = self;
        Aggregation {
            keyed,
            windows,
            columns: Named::new(columns, name, column, argument),
            were,
            grouping,
        }
    }
}

impl<K, V, S, G, Before, C, F, A> Aggregation<K, V, S, G, Named<Before, C, F, A>> {
    /// Says that the last aggregate is the one that the checkpoint knows by this name, or with
    /// these words. See [`Dataset::was`].
    pub fn was(mut self, before: impl Into<String>) -> Self {
        self.were.entry(self.columns.name().to_owned()).or_default().push(before.into());
        self
    }
}

impl<K: OwnedKey, V: Clone + Send + 'static, S: Shape, G: Grouping, C: Columns<V, G::Rows>>
    Aggregation<K, V, S, G, C>
{
    pub(super) fn node<U: Data>(
        self,
        meaning: fn(Aggregates) -> Meaning,
        rows: impl Fn(&[u8], Span, C::Output, &mut dyn FnMut(U)) -> Result<()> + Send + Sync + 'static,
    ) -> Node {
        let Windowing { spec: windows, of_value } = self.windows;
        let windowed = windows.is_some();
        let has_sessions = matches!(windows, Some(WindowSpec::Sessions { .. }));
        let layout = windows.as_ref().map_or(Ok(Layout::AllTime), WindowSpec::layout);
        let named = self.columns.meanings().into_iter();
        let named: Vec<_> =
            named.map(|(name, computes)| AggregateColumn { name, computes }).collect();
        let fault = unusable_name(&named).or(layout.clone().err());
        // A plan with a fault never runs, so any layout will do for it.
        let layout = layout.unwrap_or(Layout::AllTime);

        let (columns, rows) = (Arc::new(self.columns), Arc::new(rows));
        let (shared, cut) = (columns.clone(), (layout.clone(), of_value));
        let combine = self.keyed.sent_by(false, move |setup, late| {
            Combine::new(shared.clone(), cut.clone(), setup, late)
        });
        // After another aggregate, the input itself depends on the mode.
        let modes = match combine.depends_on_mode() {
            true => ModeUse::Each,
            false if windowed => ModeUse::EvictingShare,
            false => ModeUse::AllShare,
        };
        let inputs = vec![Arc::new(Node { modes, ..combine })];

        let overall = TypeId::of::<G>() == TypeId::of::<Overall>();
        let forgets = TypeId::of::<<S::Time as TimeFact>::Forgets>() == TypeId::of::<Bounded>();
        let state = KeyType::of::<K>().state(!(overall || windowed && forgets), |key| {
            meaning(Aggregates { key, windows, keeps_closed_windows: false, columns: named })
        });
        let exchange = Exchange::new(vec![Wire::keyed::<Partial<C::State>>()]);
        let folds =
            ColumnFolds { columns: columns.clone(), make_rows: rows.clone(), types: PhantomData };
        let changing = ChangingForm {
            folds: Arc::new(folds),
            encode: encode_keyed::<U>,
            decode: decode_rows::<U>(),
            columns: columns_of::<U>(),
            windowed,
            overall,
        };
        let body = Body::running(move |setup| {
            Aggregate::new(columns.clone(), layout.clone(), overall, rows.clone(), setup)
        });
        let mut node = Node { fault, modes, ..Node::stateful(state, inputs, exchange, body) };
        node.label.aggregates_were = self.were;
        node.stamps = Some(stamps_of::<U>);
        let node = match has_sessions {
            true if forgets => node.needing_final_rows(words::<NeedsFinalRows<S, IntoSessions>>()),
            true => node.needing_final_rows(words::<IntoSessions>()),
            false => changing.given_to(node),
        };
        if windowed { needs_time(node) } else { never_late(node) }
    }
}

/// What an aggregate needs to run in changes mode.
struct ChangingForm {
    folds: Arc<dyn Folds>,
    encode: EncodeKeyed,
    decode: Decode<Encoded>,
    /// Those of its rows.
    columns: String,
    windowed: bool,
    overall: bool,
}

impl ChangingForm {
    fn given_to(self, node: Node) -> Node {
        node.in_changes(move |node| self.of(node))
    }

    fn of(&self, mut node: Node) -> Node {
        let Self { encode, windowed, overall, .. } = *self;
        let (folds, decode) = (self.folds.clone(), self.decode.clone());
        let Body::Operator { make, .. } = node.body.clone() else {
            unreachable!("it has an operator")
        };
        let takes_changes = node.takes_changes();
        node.body = match takes_changes {
            true => Body::running(move |it| {
                ChangingGroups::new(folds.clone(), decode.clone(), overall, it)
            }),
            false => {
                Body::running(move |it| Replacing::new(&make, it, windowed, encode, decode.clone()))
            }
        };
        if !windowed {
            node.time = Timing { timed: false, effect: TimeEffect::Lose };
        }
        let mut node = node.changing(&self.columns, windowed);
        if overall && !takes_changes {
            node.state.iter_mut().for_each(|state| state.unbounded = false);
        }
        if windowed { needs_time(node) } else { node }
    }
}

/// What is wrong with the names of a step's aggregates, which their states are stored under.
fn unusable_name(columns: &[AggregateColumn]) -> Option<String> {
    columns.iter().enumerate().find_map(|(at, AggregateColumn { name, .. })| {
        if name.contains('\0') {
            return Some(format!("the name of the aggregate {name:?} has a NUL in it"));
        }
        let is_taken = columns[..at].iter().any(|other| other.name == *name);
        is_taken.then(|| format!("two aggregates are called `{name}`"))
    })
}

type AfterTotals<S, State> = AfterAggregate<S, <S as Shape>::Time, State, NoWindow, Allowed>;

impl<V: Clone + Send + 'static, S: Shape, C: Columns<V, Maybe>> Aggregation<(), V, S, Overall, C> {
    /// Makes the row, of the tuple of the aggregates.
    #[track_caller]
    pub fn select<U: Data>(
        self,
        row: impl Fn(C::Output) -> U + Send + Sync + 'static,
    ) -> Dataset<U, AfterTotals<S, Bounded>> {
        Dataset::of(self.node(Meaning::Aggregate, move |_, _, results, emit| {
            emit(row(results));
            Ok(())
        }))
    }
}

impl<K: OwnedKey, V: Clone + Send + 'static, S: Shape, C: Columns<V, Always>>
    Aggregation<K, V, S, ByKey, C>
{
    /// Makes a row of each key and the tuple of its aggregates.
    #[track_caller]
    pub fn select<U: Data>(
        self,
        row: impl Fn(K, C::Output) -> U + Send + Sync + 'static,
    ) -> Dataset<U, AfterTotals<S, Unbounded>> {
        Dataset::of(self.node(Meaning::Aggregate, move |key, _, results, emit| {
            decode_key(key).map(|key| emit(row(key, results)))
        }))
    }
}

type AfterWindows<S, Time, Update> = AfterAggregate<
    S,
    <Time as TimeFact>::Windowed,
    <<Time as TimeFact>::Forgets as StateFact>::AtLeastBounded,
    <Time as TimeFact>::Closes,
    Update,
>;

impl<K: OwnedKey, V: Clone + Send + 'static, S: Shape, W: Verdict, C: Columns<V, Always>>
    Aggregation<K, V, S, ByWindow<W>, C>
{
    /// Makes a row of each key, window and tuple of aggregates. Its event time is the window's last instant.
    #[track_caller]
    pub fn select<U: Data>(
        self,
        row: impl Fn(K, Window, C::Output) -> U + Send + Sync + 'static,
    ) -> Dataset<U, AfterWindows<S, S::Time, W>> {
        Dataset::of(self.node(Meaning::Aggregate, move |key, window, results, emit| {
            decode_key(key).map(|key| emit(row(key, Window::of(window), results)))
        }))
    }
}
