//! `latest by`.

use std::sync::Arc;

use super::keyed::{KeyType, columns_of, never_late};
use super::{Dataset, Keyed};
use crate::aggregate::{Asc, Rank};
use crate::chunk::Wire;
use crate::codec::OwnedKey;
use crate::operator::Gate;
use crate::operator::changes::{Latest, LatestHistory, LatestRules};
use crate::plan::{Body, Exchange, Kind, Meaning, Node, TimeEffect};
use crate::record::Data;
use crate::rules::words;
use crate::shape::{AfterChanging, IntoArrivalOrder, NeedsFinalRows, Shape, TimeFact};

type Of<V, T> = Box<dyn Fn(&V) -> T + Send + Sync>;

/// The latest value of each key, under construction. `select` ends it.
///
/// ```
/// use penstock::prelude::*;
///
/// // An item, its version and its price. No price takes the item off sale.
/// let updates = [('a', 2, Some(5)), ('a', 1, Some(9)), ('b', 1, Some(3)), ('b', 2, None)];
/// let prices = Session::new()?
///     .table_of(updates)
///     .group_by(|(item, ..)| *item)
///     .latest()
///     .order_by(|(_, version, _)| asc(*version))
///     .delete_if(|(.., price)| price.is_none())
///     .select(|(item, _, price)| (item, price));
/// assert_eq!(prices.collect()?, [('a', Some(5))]);
/// # Ok::<(), BoxError>(())
/// ```
#[must_use = "it does nothing until `select` makes its rows"]
pub struct LatestBy<K, V, S, R = Asc<()>> {
    keyed: Keyed<K, V, S>,
    order: Option<Of<V, R>>,
    deletes: Option<Of<V, bool>>,
}

opaque_debug!(LatestBy<K, V, S, R>);

impl<K, V, S> Keyed<K, V, S> {
    /// Makes a changing table, in which each value replaces the one before it of its key.
    pub fn latest(self) -> LatestBy<K, V, S> {
        LatestBy { keyed: self, order: None, deletes: None }
    }
}

type AfterLatest<S> = AfterChanging<
    S,
    <<S as Shape>::Time as TimeFact>::Unmarked,
    NeedsFinalRows<S, IntoArrivalOrder>,
>;

impl<K: OwnedKey, V: Data, S: Shape, R: Rank> LatestBy<K, V, S, R> {
    /// The latest value is the one that sorts last, and of equal ones the last to arrive.
    pub fn order_by<R2: Rank>(
        self,
        order: impl Fn(&V) -> R2 + Send + Sync + 'static,
    ) -> LatestBy<K, V, S, R2> {
        LatestBy { keyed: self.keyed, order: Some(Box::new(order)), deletes: self.deletes }
    }

    /// A key whose latest value passes this test has no row.
    pub fn delete_if(self, deletes: impl Fn(&V) -> bool + Send + Sync + 'static) -> Self {
        Self { deletes: Some(Box::new(deletes)), ..self }
    }

    /// Makes the row of each latest value. It keeps its event time, and has no watermark.
    #[track_caller]
    pub fn select<U: Data>(
        self,
        row: impl Fn(V) -> U + Send + Sync + 'static,
    ) -> Dataset<U, AfterLatest<S>> {
        let Self { keyed, order, deletes } = self;
        let key = KeyType::of::<K>();
        let ordered = order.as_ref().map(|_| format!("; order: {}", R::directions()));
        let detail = format!("key: {}{}", key.schema, ordered.unwrap_or_default());
        let computes = format!("{detail}; rows: {}", columns_of::<U>());
        let state = key.state(true, |_| Meaning::Changing { kind: Kind::Latest, computes });
        let lacks_order = order.is_none() && follows_join(&keyed.input);
        let rules = Arc::new(LatestRules { order, deletes, row: Box::new(row) });
        let own = rules.clone();
        let history = Body::running(move |_| LatestHistory::new(own.clone()));
        let body = Body::running(move |_| Latest::new(rules.clone(), !S::STREAMING));
        let exchange = Exchange::in_source_order(vec![Wire::keyed::<V>()]);
        let mut node =
            Node::stateful(state, vec![keyed.routed(false, || Gate::Open)], exchange, body);
        (node.is_changing, node.time.effect) = (S::STREAMING, TimeEffect::Lose);
        // A table without times has no history, only its last rows.
        if S::STREAMING || node.time.timed {
            node = node.in_history(move |node| as_history(node, history.clone(), S::STREAMING));
        }
        let node = node.needing_final_rows(words::<NeedsFinalRows<S, IntoArrivalOrder>>());
        let node = node.or_fault(lacks_order.then(|| NO_ORDER.to_owned()));
        Dataset::of(never_late(node.with_detail(detail)))
    }
}

const NO_ORDER: &str = "the rows of a join have no order, so none of them is the latest. Add `order by` with a \
    version or a time, or put `latest by` before the join";

/// Whether a join's rows get here without a step that puts them in order of time.
fn follows_join(node: &Node) -> bool {
    match node.kind {
        Kind::Join => true,
        Kind::Aggregate | Kind::Top | Kind::Over | Kind::AsOf | Kind::Sort => false,
        Kind::Process if is_in_time_order(node) => false,
        _ => node.inputs.iter().any(|input| follows_join(input)),
    }
}

fn is_in_time_order(node: &Node) -> bool {
    let meaning = node.state.as_ref().map(|state| &state.meaning);
    matches!(meaning, Some(Meaning::Process { in_time_order: true, .. }))
}

/// Makes a `latest by` give its history, with the operators of `body`.
fn as_history(node: Node, body: Body, is_stream: bool) -> Node {
    let advice =
        "a join `as of` a time needs a watermark before this `latest by`, and not only after it";
    let fault = (is_stream && !node.inputs_have_watermark()).then(|| advice.to_owned());
    let mut node = Node { body, ..node }.or_fault(fault).of_history();
    node.time.effect = TimeEffect::Lag(0);
    node
}
