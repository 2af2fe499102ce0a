//! Keying rows, and the keyed steps that need no builder of their own.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::Dataset;
use crate::chunk::{Chunk, Wire};
use crate::codec::{Key, OwnedKey, schema_if_record};
use crate::connector::Sink;
use crate::error::BoxError;
use crate::operator::changes::{ChangingGroups, FirstRow, decode_rows, encode_keyed};
use crate::operator::{Dedup, Gate, KeyBy, KeyedEmitter, LateRows, Operator, Reach, Route, Setup};
use crate::plan::{Body, Exchange, Kind, Meaning, Node, Output, State, TimeEffect, Timing};
use crate::record::Data;
use crate::rules::{CanForgetKeys, words};
use crate::shape::{
    AfterKeyed, Bounded, IntoArrivalOrder, NeedsFinalRows, Shape, Unbounded, Watermarked,
};
use crate::time::{show, to_micros};

/// Values `V` with keys `K`, ready for an aggregate, a join, `distinct` or `process`.
///
/// ```
/// use penstock::prelude::*;
///
/// let numbers = Session::new()?.table_of([1, 3, 4, 6]);
/// let first_of_each = numbers.group_by(|n| n % 2).distinct();
/// assert_eq!(first_of_each.order_by(|n| asc(*n)).collect()?, [1, 4]);
/// # Ok::<(), BoxError>(())
/// ```
#[must_use = "keyed rows do nothing until a keyed step takes them"]
pub struct Keyed<K, V, S> {
    /// The rows before they have keys.
    pub(super) input: Arc<Node>,
    /// Makes the node that finds the keys, for a join or not.
    keys: Box<dyn FnOnce(bool) -> Node + Send>,
    late: Option<(Arc<Output>, LateRows<V>)>,
    types: PhantomData<fn() -> (K, S)>,
}

opaque_debug!(Keyed<K, V, S>);

impl<T: Data, S: Shape> Dataset<T, S> {
    /// Keys each row by a value that `key` makes.
    pub fn group_by<K: Key>(
        self,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Keyed<K::Owned, T, S> {
        self.group_by_with(move |row, out| {
            out.with_key(key(&row)).push(row);
            Ok(())
        })
    }

    /// The general way to key rows: `each` pushes any number of keys and values, and the keys may
    /// borrow. If it fails, none of them count, and the error goes to the query's bad-row policy.
    pub fn group_by_with<K: 'static, V: Clone + Send + 'static>(
        self,
        each: impl Fn(T, &mut KeyedEmitter<K, V>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Keyed<K, V, S> {
        let (each, input) = (Arc::new(each), self.node.clone());
        let keys = Box::new(move |joining| {
            let make = move |setup: &Setup| KeyBy {
                find: each.clone(),
                joining,
                takes_changes: setup.takes_changes,
                types: PhantomData,
            };
            Node::new(Kind::Keys, vec![self.node], Body::running(make))
        });
        Keyed { input, keys, late: None, types: PhantomData }
    }

    /// Drops rows that equal an earlier one. It remembers every row for ever.
    #[track_caller]
    pub fn distinct(self) -> Dataset<T, AfterKeyed<S, S::Time, Unbounded>>
    where
        T: Key,
    {
        let keyed = self.group_by_with(|row, out| {
            out.with_key(&row).push(row);
            Ok(())
        });
        keyed.distinct()
    }
}

impl<K, V: Clone + Send + 'static, S: Shape> Keyed<K, V, S> {
    /// Writes the values that the next step refuses as late to `sink`, as an output of the same query.
    pub fn late_into(self, sink: impl Sink<V>) -> Self
    where
        V: Data,
    {
        self.late_into_with(|value| value, sink)
    }

    /// Like [`Keyed::late_into`], with each late value turned into a row.
    pub fn late_into_with<U: Data>(
        self,
        row: impl Fn(V) -> U + Send + Sync + 'static,
        sink: impl Sink<U>,
    ) -> Self {
        let rows: LateRows<V> = Arc::new(move |late| {
            Chunk::of(late.into_iter().map(|(stamp, value)| (stamp, row(value))).collect())
        });
        Self { late: Some((Arc::new(Output::new(sink)), rows)), ..self }
    }

    /// The node that finds the keys.
    pub(super) fn unrouted(self, joining: bool) -> Arc<Node> {
        Arc::new((self.keys)(joining))
    }

    /// The nodes before the exchange: the one that finds the keys, and then the one `make` gives.
    pub(super) fn sent_by<O: Operator + 'static>(
        mut self,
        joining: bool,
        make: impl Fn(&Setup, Option<LateRows<V>>) -> O + Send + Sync + 'static,
    ) -> Node {
        let (late, rows) = self.late.take().unzip();
        let body = Body::running_with(None, late, move |setup| make(setup, rows.clone()));
        Node::new(Kind::Send, vec![self.unrouted(joining)], body)
    }

    /// The nodes before the exchange, for a step that takes rows one by one.
    pub(super) fn routed(
        self,
        joining: bool,
        gate: impl Fn() -> Gate + Send + Sync + 'static,
    ) -> Arc<Node> {
        Arc::new(self.sent_by(joining, move |setup, late| Route {
            gate: gate(),
            workers: setup.workers,
            boundaries: setup.boundaries,
            late,
        }))
    }

    pub(super) fn erase_key(self) -> Keyed<(), V, S> {
        Keyed { input: self.input, keys: self.keys, late: self.late, types: PhantomData }
    }

    /// What is wrong with these rows as a side of a join with a table.
    pub(super) fn fault_of_late_sink(&self) -> Option<String> {
        let advice = "a join with a table refuses no row as late: remove its `late into`";
        self.late.as_ref().map(|_| advice.to_owned())
    }
}

/// What a step's state needs to know of its key's type.
pub(super) struct KeyType {
    pub schema: String,
    variants: Vec<&'static str>,
}

impl KeyType {
    pub fn of<K: OwnedKey>() -> Self {
        let mut variants = Vec::new();
        K::variants(&mut variants);
        Self { schema: K::key_schema().to_string(), variants }
    }

    /// State with this key, whose meaning is what `meaning` makes of the key's schema.
    pub fn state(self, unbounded: bool, meaning: impl FnOnce(String) -> Meaning) -> State {
        State { meaning: meaning(self.schema), key_variants: self.variants, unbounded }
    }
}

/// For a step that finds no row late, so that a sink for late rows would stay empty unnoticed.
pub(super) fn never_late(node: Node) -> Node {
    let advice = "it refuses no row as late: remove its `late into`";
    let misplaced = node.inputs.iter().any(|input| input.late().is_some());
    node.or_fault(misplaced.then(|| advice.to_owned()))
}

/// The compiler checks this for streams. A table's type does not say whether it has event time.
pub(super) fn needs_time(node: Node) -> Node {
    let advice = "its rows have no event time: add `event_time <time>;` or a `watermark` before it";
    let untimed = !node.time.timed;
    node.or_fault(untimed.then(|| advice.to_owned()))
}

/// The columns of the rows that a step stores, where the type says them.
pub(super) fn columns_of<T>() -> String {
    schema_if_record::<T>().map(|schema| schema.to_string()).unwrap_or_default()
}

type AfterWithin<S> = AfterKeyed<S, Watermarked, Bounded, NeedsFinalRows<S, IntoArrivalOrder>>;

impl<K: OwnedKey, V: Data, S: Shape> Keyed<K, V, S> {
    /// The first value of each key. It remembers every key for ever. Under a watermark it drops late rows.
    #[track_caller]
    pub fn distinct(self) -> Dataset<V, AfterKeyed<S, S::Time, Unbounded>> {
        Dataset::of(self.deduplicated(|_| None).in_changes(|node| {
            if !node.takes_changes() {
                return node;
            }
            let body = Body::running(|setup| {
                let folds = Arc::new(FirstRow(encode_keyed::<V>));
                ChangingGroups::new(folds, decode_rows::<V>(), false, setup)
            });
            // A key's first row can give way to another at any time.
            let time = Timing { effect: TimeEffect::Lose, ..node.time };
            let exchange = Some(Exchange::new(vec![Wire::keyed::<V>()]));
            Node { body, time, exchange, ..node }.changing(&columns_of::<V>(), false)
        }))
    }

    /// Drops each value whose time is at most `remember` after that of its key's last kept value.
    #[track_caller]
    pub fn distinct_within(self, remember: Duration) -> Dataset<V, AfterWithin<S>>
    where
        S::Time: CanForgetKeys,
    {
        Dataset::of(Self::within(self.deduplicated(|_| Some(to_micros(remember)))))
    }

    /// [`Keyed::distinct_within`] the watermark's own delay.
    #[track_caller]
    pub fn distinct_within_watermark(self) -> Dataset<V, AfterWithin<S>>
    where
        S::Time: CanForgetKeys,
    {
        Dataset::of(Self::within(self.deduplicated(|input| Some(input.delay()))))
    }

    fn within(node: Node) -> Node {
        needs_time(node).needing_final_rows(words::<NeedsFinalRows<S, IntoArrivalOrder>>())
    }

    fn deduplicated(self, remember: impl FnOnce(&Node) -> Option<i64>) -> Node {
        let input = self.routed(false, || Gate::ByTime);
        let remember = remember(&input);
        let (key, forgets_keys) = (KeyType::of::<K>(), remember.is_some());
        let within = remember.map(|remember| format!("; within {}", show(remember)));
        let detail = format!("key: {}{}", key.schema, within.unwrap_or_default());
        let state = key.state(!forgets_keys, |key| Meaning::Distinct { key, forgets_keys });
        // A row that is within the delay of the one before it is in order, for all that we can tell.
        let reach = remember.map(|after| Reach { after, before: after.max(input.delay()) });
        let body = Body::running(move |setup| Dedup::<V>::new(reach, setup.boundaries));
        Node::stateful(state, vec![input], Self::in_source_order(), body).with_detail(detail)
    }

    pub(super) fn in_source_order() -> Exchange {
        Exchange::in_source_order(vec![Wire::keyed::<V>()])
    }
}
