//! Joins `as of` a time.

use std::any::TypeId;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::join::Sides;
use super::keyed::needs_time;
use super::over::InTimeOrder;
use super::{Dataset, Joined};
use crate::chunk::Wire;
use crate::operator::{AsOf, AsOfTable, DateVersions, Gate, LookupTable, Matcher};
use crate::plan::{Body, Exchange, Kind, Meaning, ModeUse, Node, TableInput, with_history};
use crate::record::Data;
use crate::rules::{JoinsAsOf, words};
use crate::shape::{
    AfterFinalRows, Bounded, IntoTimeOrder, JoinKind, Keeps, NeedsFinalRows, OutputFact, Shape,
    StateFact, TakenBack, Unbounded,
};
use crate::time::{show, to_micros};
use crate::window::Span;

/// A join of each left row with the newest right row at or before its time, under construction. `select`
/// ends it. `State` says whether the last version of a key is ever forgotten.
///
/// ```
/// use penstock::join::Left;
/// use penstock::prelude::*;
///
/// let (session, at) = (Session::new()?, Timestamp::from_secs);
/// let trades = session.table_of([5, 15, 25]).event_time(move |second| at(*second));
/// let rates = session.table_of([(10, 1.1), (20, 1.2)]).event_time(move |(second, _)| at(*second));
/// let priced = trades
///     .group_by(|_| ())
///     .join(Left, rates.group_by(|_| ()))
///     .as_of()
///     .select(|second, rate| (second, rate.map(|(_, rate)| rate)));
/// assert_eq!(priced.collect()?, [(5, None), (15, Some(1.1)), (25, Some(1.2))]);
/// # Ok::<(), BoxError>(())
/// ```
#[must_use = "a join does nothing until `select` makes its rows"]
pub struct JoinedAsOf<J, L, LS, R, RS, State> {
    sides: Sides<L, LS, R, RS>,
    reach: Option<i64>,
    types: PhantomData<fn() -> (J, State)>,
}

opaque_debug!(JoinedAsOf<J, L, LS, R, RS, State>);

impl<J, L, LS, R, RS> Joined<J, L, LS, R, RS> {
    /// Matches each left row only with the version that held at its time. A [condition](Self::when) is
    /// asked of that one alone. See [`JoinedAsOf`].
    pub fn as_of(self) -> JoinedAsOf<J, L, LS, R, RS, Unbounded> {
        JoinedAsOf { sides: self.sides, reach: None, types: PhantomData }
    }

    /// The same, unless that version is more than `age` older than the row.
    pub fn as_of_within(self, age: Duration) -> JoinedAsOf<J, L, LS, R, RS, Bounded> {
        JoinedAsOf { sides: self.sides, reach: Some(to_micros(age)), types: PhantomData }
    }
}

/// With a table of versions, no row waits.
type AfterAsOf<LS, RS, State> = <RS as Shape>::IfStream<
    InTimeOrder<LS, <<RS as Shape>::State as StateFact>::Plus<State>>,
    AfterFinalRows<LS, <LS as Shape>::Time, IntoTimeOrder>,
>;

impl<J: JoinKind, L: Data, LS: Shape, R: Data, RS: Shape, State: StateFact>
    JoinedAsOf<J, L, LS, R, RS, State>
{
    /// Makes each joined row, which keeps the left side's event time. See [`Joined::select`].
    #[track_caller]
    pub fn select<U: Data>(
        self,
        row: impl Fn(J::Left<L>, J::Right<R>) -> U + Send + Sync + 'static,
    ) -> Dataset<U, AfterAsOf<LS, RS, State>>
    where
        J: JoinsAsOf<LS, RS>,
    {
        let row = move |_, left, right| {
            let (left, right) = J::row(left, right);
            row(left, right)
        };
        let Self { sides, reach, .. } = self;
        let within = reach.map(|reach| format!("; within {}", show(reach))).unwrap_or_default();
        let detail = format!("kind: {}; key: {}{within}", J::KEEPS.name, sides.key.schema);
        let node = if const { RS::STREAMING } {
            of_streams(sides, J::KEEPS, reach, row)
        } else if const { LS::STREAMING } || !stands_for_stream(&sides.right.input) {
            with_table(sides, J::KEEPS, reach, row)
        } else {
            of_streams(sides, J::KEEPS, reach, row)
        };
        let node = node.needing_final_rows(words::<NeedsFinalRows<LS, IntoTimeOrder>>());
        Dataset::of(needs_time(node).with_detail(detail))
    }
}

const NO_WATERMARK: &str = "its versions have no watermark: add `watermark <time> delay <duration>;` to the \
    right side, before any `latest by`";

const HAS_HISTORY: &str = "a stream cannot be joined with the history of a table's `latest by`. Leave that out, \
    since the join takes the newest version anyway, and tell deleted ones with an `if`";

/// Whether a table has the clauses of a stream of versions. Two tables are then joined as two streams are,
/// and otherwise as a stream and a table, so that rows of one time leave in the same order.
fn stands_for_stream(table: &Arc<Node>) -> bool {
    table.has_watermark() || with_history(table, false).is_some()
}

/// Joins two streams, or two tables.
fn of_streams<L: Data, LS: Shape, R: Data, RS: Shape, U: Data>(
    Sides { left, right, key, condition, .. }: Sides<L, LS, R, RS>,
    keeps: Keeps,
    reach: Option<i64>,
    row: impl Fn(Span, Option<L>, Option<R>) -> U + Send + Sync + 'static,
) -> Node {
    let (left, right) =
        (left.routed(true, || Gate::ByTimeWithKey), right.routed(true, || Gate::ReportingLate));
    let must_change =
        TypeId::of::<<RS::Output as OutputFact>::Append>() == TypeId::of::<TakenBack>();
    let history = with_history(&right, must_change);
    let (is_changing, right) = (history.is_some(), history.unwrap_or(right));
    let fault = (RS::STREAMING && !right.has_watermark()).then(|| NO_WATERMARK.to_owned());
    let modes = if left.depends_on_mode() { ModeUse::Each } else { ModeUse::None };

    let matcher = Arc::new(Matcher { keeps, condition, row });
    let body = Body::running(move |_| AsOf::new(matcher.clone(), reach, is_changing));
    let state = key.state(reach.is_none(), |key| Meaning::AsOf { key, is_changing });
    let exchange = Exchange::in_source_order(vec![Wire::keyed::<L>(), Wire::keyed::<R>()]);
    let node = Node::stateful(state, vec![left, right], exchange, body);
    Node { modes, fault, is_changing: false, ..node.with_changing_clauses() }
}

fn with_table<L: Data, LS: Shape, R: Data, RS: Shape, U: Data>(
    Sides { left, right, condition, .. }: Sides<L, LS, R, RS>,
    keeps: Keeps,
    reach: Option<i64>,
    row: impl Fn(Span, Option<L>, Option<R>) -> U + Send + Sync + 'static,
) -> Node {
    let fault = with_history(&right.input, false).map(|_| HAS_HISTORY.to_owned());
    let fault = fault.or(left.fault_of_late_sink()).or(right.fault_of_late_sink());
    let dated = Body::running(|_| DateVersions::<R>(PhantomData));
    let rows = Arc::new(needs_time(Node::new(Kind::Map, vec![right.unrouted(true)], dated)));
    let (wire, builder) = (Wire::keyed::<(i64, R)>(), LookupTable::<(i64, R)>::builder);
    let table_refresh = rows.refresh.filter(|_| !LS::STREAMING);
    let matcher = Arc::new(Matcher { keeps, condition, row });
    let make = move |_: &_| AsOfTable { matcher: matcher.clone(), reach };
    let body = Body::running_with(Some(TableInput { rows, wire, builder }), None, make);
    let mut node = Node::new(Kind::Lookup, vec![left.unrouted(true)], body);
    node.refresh = node.refresh.into_iter().chain(table_refresh).min();
    node.or_fault(fault)
}
