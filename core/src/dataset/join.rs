//! Joins, of two streams, of two tables, or of one of each.

use std::any::TypeId;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::keyed::{KeyType, columns_of, needs_time, never_late};
use super::{Dataset, Keyed};
use crate::chunk::Wire;
use crate::codec::{Encoded, Key};
use crate::error::BoxError;
use crate::operator::changes::{ChangingJoin, JoinRows, LookupRows, Remembered, SendByRow};
use crate::operator::{Bound, Gate, Join, Lookup, LookupTable, Matcher};
use crate::plan::{Body, Exchange, Kind, Meaning, Node, TableInput, TimeEffect, Within};
use crate::record::Data;
use crate::rules::{Joins, SameKey};
use crate::shape::{
    AfterJoin, AnyTime, Bounded, InRange, InWindow, JoinBound, JoinKind, Keeps, Shape,
};
use crate::time::Shift;
use crate::window::{AlignedWindows, Grid, Layout, Slicer, Span, Window};

type Condition<L, R> = Arc<dyn Fn(&L, &R) -> Result<bool, BoxError> + Send + Sync>;

/// A join of kind `J` under construction. `select` ends it.
///
/// ```
/// use penstock::join::Left;
/// use penstock::prelude::*;
///
/// let session = Session::new()?;
/// let orders = session.table_of([1, 2]).group_by(|id| *id);
/// let payments = session.table_of([(1, 250)]).group_by(|(id, _)| *id);
/// let paid = orders.join(Left, payments).select(|id, paid| (id, paid.map(|(_, cents)| cents)));
/// assert_eq!(paid.order_by(|row| asc(row.0)).collect()?, [(1, Some(250)), (2, None)]);
/// # Ok::<(), BoxError>(())
/// ```
#[must_use = "a join does nothing until `select` makes its rows"]
pub struct Joined<J, L, LS, R, RS, B = AnyTime> {
    pub(super) sides: Sides<L, LS, R, RS>,
    types: PhantomData<fn() -> (J, B)>,
}

opaque_debug!(Joined<J, L, LS, R, RS, B>);

pub(super) struct Sides<L, LS, R, RS> {
    pub left: Keyed<(), L, LS>,
    pub right: Keyed<(), R, RS>,
    pub key: KeyType,
    pub condition: Option<Condition<L, R>>,
    within: Within,
}

impl<K: Key, L: Data, LS: Shape> Keyed<K, L, LS> {
    /// Joins with `right` on equal keys. A key with a `None` in it equals nothing.
    ///
    /// `kind` is `Inner`, `Left`, `Right`, `Full`, `Semi` or `Anti`, from `penstock::join`.
    pub fn join<J: JoinKind, RK: Key, R: Data, RS: Shape>(
        self,
        _kind: J,
        right: Keyed<RK, R, RS>,
    ) -> Joined<J, L, LS, R, RS>
    where
        K::Joined: SameKey<RK::Joined>,
    {
        let sides = Sides {
            left: self.erase_key(),
            right: right.erase_key(),
            key: KeyType::of::<K::Joined>(),
            condition: None,
            within: Within::AnyTime,
        };
        Joined { sides, types: PhantomData }
    }
}

impl<J, L, LS, R, RS> Joined<J, L, LS, R, RS> {
    /// Matches only rows whose right time minus left time lies in `range`.
    pub fn within(self, range: RangeInclusive<Shift>) -> Joined<J, L, LS, R, RS, InRange> {
        let (Shift(least), Shift(greatest)) = range.into_inner();
        let sides = Sides { within: Within::Range { least, greatest }, ..self.sides };
        Joined { sides, types: PhantomData }
    }

    /// Matches only rows that lie in the same window, once for each such window.
    pub fn within_window(self, windows: impl AlignedWindows) -> Joined<J, L, LS, R, RS, InWindow> {
        let sides = Sides { within: Within::Window(windows.aligned()), ..self.sides };
        Joined { sides, types: PhantomData }
    }
}

impl<J, L, LS, R, RS, B> Joined<J, L, LS, R, RS, B> {
    /// Matches only pairs for which `condition` is true. Unlike a filter after the join, it leaves
    /// a row with no such pair unmatched.
    pub fn when(self, condition: impl Fn(&L, &R) -> bool + Send + Sync + 'static) -> Self {
        self.try_when(move |left, right| Ok(condition(left, right)))
    }

    /// Like [`Joined::when`]. An error goes to the query's bad-row policy, and the pair is no match.
    pub fn try_when(
        mut self,
        condition: impl Fn(&L, &R) -> Result<bool, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.sides.condition = Some(Arc::new(condition));
        self
    }
}

type Out<J, LS, RS, B> = AfterJoin<
    LS,
    RS,
    <B as JoinBound>::Time<J, <LS as Shape>::Time, <RS as Shape>::Time>,
    <B as JoinBound>::State<<LS as Shape>::Time, <RS as Shape>::Time>,
    <B as JoinBound>::From<J>,
    <B as JoinBound>::Append<J>,
    <J as JoinKind>::Update,
    <J as JoinKind>::Complete,
>;

impl<J: JoinKind, L: Data, LS: Shape, R: Data, RS: Shape, B: JoinBound> Joined<J, L, LS, R, RS, B> {
    /// Makes each joined row. A side that may be absent is an `Option`, and the right side of a
    /// semi or anti join is `()`. The row has the left side's event time, or else the right's.
    #[track_caller]
    pub fn select<U: Data>(
        self,
        row: impl Fn(J::Left<L>, J::Right<R>) -> U + Send + Sync + 'static,
    ) -> Dataset<U, Out<J, LS, RS, B>>
    where
        J: Joins<LS, RS, B>,
    {
        self.rows(move |_, left, right| row(left, right))
    }

    #[track_caller]
    fn rows<U: Data>(
        self,
        row: impl Fn(Span, J::Left<L>, J::Right<R>) -> U + Send + Sync + 'static,
    ) -> Dataset<U, Out<J, LS, RS, B>> {
        let row = move |window, left, right| {
            let (left, right) = J::row(left, right);
            row(window, left, right)
        };
        let (sides, keeps) = (self.sides, J::KEEPS);
        let forgets = TypeId::of::<B::State<LS::Time, RS::Time>>() == TypeId::of::<Bounded>();
        // The condition is a constant, so only one branch is compiled for each join.
        // Where a stream could stand on the left, a table there is joined as one, and keeps its order.
        Dataset::of(if const { !RS::STREAMING && !J::KEEPS.unmatched_right && B::IS_ANY_TIME } {
            sides.lookup(keeps, row)
        } else if const { LS::STREAMING == RS::STREAMING } {
            sides.symmetric(keeps, forgets, row)
        } else {
            let keeps = Keeps { unmatched_left: keeps.unmatched_right, ..keeps };
            sides.swapped().lookup(keeps, move |window, right, left| row(window, left, right))
        })
    }
}

impl<J: JoinKind, L: Data, LS: Shape, R: Data, RS: Shape> Joined<J, L, LS, R, RS, InWindow> {
    /// Like [`Joined::select`], and gives the window too.
    #[track_caller]
    pub fn select_with_window<U: Data>(
        self,
        row: impl Fn(Window, J::Left<L>, J::Right<R>) -> U + Send + Sync + 'static,
    ) -> Dataset<U, Out<J, LS, RS, InWindow>>
    where
        J: Joins<LS, RS, InWindow>,
    {
        self.rows(move |window, left, right| row(Window::of(window), left, right))
    }
}

impl<L: Data, LS: Shape, R: Data, RS: Shape> Sides<L, LS, R, RS> {
    fn swapped(self) -> Sides<R, RS, L, LS> {
        let Self { left, right, key, condition, within } = self;
        let swap = |condition: Condition<L, R>| -> Condition<R, L> {
            Arc::new(move |right, left| condition(left, right))
        };
        Sides { left: right, right: left, key, condition: condition.map(swap), within }
    }

    /// Joins the left side, which may be a stream, with a table.
    fn lookup<U: Data>(
        self,
        keeps: Keeps,
        row: impl Fn(Span, Option<L>, Option<R>) -> U + Send + Sync + 'static,
    ) -> Node {
        let fault = self.left.fault_of_late_sink().or(self.right.fault_of_late_sink());
        let builder = LookupTable::<R>::builder;
        let table =
            TableInput { rows: self.right.unrouted(true), wire: Wire::keyed::<R>(), builder };
        let matcher = Arc::new(Matcher { keeps, condition: self.condition, row });
        let table_refresh = table.rows.refresh.filter(|_| !LS::STREAMING);
        let remembered = LS::STREAMING
            .then(|| (LookupRows::of::<L, U>(), columns_of::<L>() + &columns_of::<U>()));
        let body = Body::running_with(Some(table), None, move |_| Lookup(matcher.clone()));
        let mut node = Node::new(Kind::Lookup, vec![self.left.unrouted(true)], body);
        // A join of two tables is read again as often as either of them.
        node.refresh = node.refresh.into_iter().chain(table_refresh).min();
        let node = node.with_detail(format!("kind: {}; key: {}", keeps.name, self.key.schema));
        remembered.into_iter().fold(node.or_fault(fault), with_changing_lookup)
    }

    /// Joins two streams, or two tables. It `forgets` rows if both have a watermark and it has a bound.
    fn symmetric<U: Data>(
        self,
        keeps: Keeps,
        forgets: bool,
        row: impl Fn(Span, Option<L>, Option<R>) -> U + Send + Sync + 'static,
    ) -> Node {
        let Self { left, right, key, condition, within } = self;
        let TimeBound { bound, grid, effect, fault } = TimeBound::of(&within, keeps);
        let gate = move || match (&grid, bound) {
            (Some(grid), _) => Gate::ByWindow(Slicer::new(grid.clone())),
            (None, Bound::None) => Gate::Open,
            (None, _) => Gate::ByTime,
        };
        let inputs = vec![left.routed(true, gate.clone()), right.routed(true, gate)];
        let kind = keeps.name.to_owned();
        let state = key.state(!forgets, |key| Meaning::Join { kind, key, within });
        let wires = vec![Wire::keyed::<L>(), Wire::keyed::<R>()];
        let matcher = Arc::new(Matcher { keeps, condition, row });
        let (rows, columns) =
            (JoinRows::of(matcher.clone()), columns_of::<L>() + &columns_of::<R>());
        let body = Body::running(move |_| Join::new(matcher.clone(), bound));
        let mut node = Node::stateful(state, inputs, Exchange::new(wires), body);
        (node.time.effect, node.fault) = (effect, fault);
        with_changing_join(with_times(node, bound, keeps), rows, columns, bound, keeps)
    }
}

/// Says whether a join's rows have an event time, and refuses one that lacks the times it needs.
fn with_times(mut node: Node, bound: Bound, keeps: Keeps) -> Node {
    if !matches!(bound, Bound::None) {
        return needs_time(node);
    }
    // A row has its left side's time, if it has that side.
    let [left, right] = [0, 1].map(|side| node.inputs[side].time.timed);
    node.time.timed = left && (right || !keeps.unmatched_right);
    never_late(node)
}

/// Gives a join of two streams its form in changes mode. Pairs of rows that stay are never taken back.
fn with_changing_join(
    node: Node,
    rows: JoinRows,
    columns: String,
    bound: Bound,
    keeps: Keeps,
) -> Node {
    let is_bounded = !matches!(bound, Bound::None);
    let retracts =
        keeps.unmatched_left || keeps.unmatched_right || keeps.matched_left && !is_bounded;
    node.in_changes(move |node| {
        if !retracts && !node.takes_changes() {
            return node;
        }
        let rows = rows.clone();
        let body = Body::running(move |_| ChangingJoin::new(rows.clone(), bound));
        with_times(Node { body, ..node }, bound, keeps).changing(&columns, is_bounded)
    })
}

/// Gives a join with a table its form for rows that change.
fn with_changing_lookup(node: Node, (rows, columns): (LookupRows, String)) -> Node {
    node.in_changes(move |mut node| {
        let Body::Operator { make, table, .. } = node.body.clone() else { return node };
        if !node.takes_changes() {
            return node;
        }
        let (sent, kept) = (rows.clone(), rows.clone());
        let send =
            Body::running(move |setup| SendByRow { rows: sent.clone(), workers: setup.workers });
        node.inputs = vec![Arc::new(Node::new(Kind::Send, node.inputs, send))];
        node.body = Body::running_with(table, None, move |setup| {
            Remembered::new(make(setup), kept.clone())
        });
        node.exchange = Some(Exchange::new(vec![Wire::keyed::<Encoded>()]));
        node.changing(&columns, true)
    })
}

/// What a join's `within` comes to.
struct TimeBound {
    bound: Bound,
    grid: Option<Grid>,
    effect: TimeEffect,
    fault: Option<String>,
}

impl TimeBound {
    /// A stored row can still be emitted, with its own time, until it is evicted. So the watermark
    /// after the join lags by as long as a row that can be emitted is stored.
    fn of(within: &Within, keeps: Keeps) -> Self {
        let lag = |stored_for: i64| TimeEffect::Lag(stored_for.saturating_add(1));
        match *within {
            Within::AnyTime => {
                Self { bound: Bound::None, grid: None, effect: TimeEffect::Lose, fault: None }
            }
            Within::Range { least, greatest } => {
                let right = if keeps.unmatched_right { least.saturating_neg() } else { 0 };
                Self {
                    bound: Bound::Range { least, greatest },
                    grid: None,
                    effect: lag(greatest.max(right).max(0)),
                    fault: (least > greatest).then(|| format!("the range {within} is empty")),
                }
            }
            Within::Window(ref windows) => {
                let (grid, fault) = match windows.layout() {
                    Ok(Layout::Grid(grid)) => (Some(grid), None),
                    other => (None, other.err()),
                };
                let effect = lag(grid.as_ref().map_or(0, Grid::longest));
                Self { bound: Bound::Window, grid, effect, fault }
            }
        }
    }
}
