//! Steps on whole rows: the stateless ones, `union`, `order_by` and `limit`.

use std::marker::PhantomData;
use std::sync::Arc;

use super::Dataset;
use crate::aggregate::Rank;
use crate::chunk::Wire;
use crate::error::BoxError;
use crate::operator::changes::UnitedHistories;
use crate::operator::{BoardOf, Emitter, Gate, Limit, Sort, Transform};
use crate::plan::{Body, Exchange, Kind, Meaning, Node, State};
use crate::record::Data;
use crate::rules::{CanSort, CanUnion, words};
use crate::shape::{
    AfterLimit, AfterSort, AfterUnion, IntoLimit, NeedsFinalRows, OutputFact, OutputMode, Shape,
    Sorted,
};

impl<T: Data, S: Shape> Dataset<T, S> {
    /// Keeps the rows for which `keep` is true.
    #[track_caller]
    pub fn filter(self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.flat_map(move |row| keep(&row).then_some(row))
    }

    /// Turns each row into another, which keeps its event time.
    #[track_caller]
    pub fn map<U: Data>(self, map: impl Fn(T) -> U + Send + Sync + 'static) -> Dataset<U, S> {
        self.flat_map(move |row| [map(row)])
    }

    /// Like [`Dataset::map`]. An error goes to the query's bad-row policy.
    #[track_caller]
    pub fn try_map<U: Data, E: Into<BoxError>>(
        self,
        map: impl Fn(T) -> Result<U, E> + Send + Sync + 'static,
    ) -> Dataset<U, S> {
        self.flat_map_with(move |row, out| map(row).map(|row| out.push(row)).map_err(Into::into))
    }

    /// Turns each row into any number of others.
    #[track_caller]
    pub fn flat_map<I: IntoIterator<Item: Data>>(
        self,
        items: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> Dataset<I::Item, S> {
        self.flat_map_with(move |row, out| {
            items(row).into_iter().for_each(|item| out.push(item));
            Ok(())
        })
    }

    /// The general stateless step: `each` pushes any number of rows. If it fails, none of them
    /// count, and the error goes to the query's bad-row policy.
    #[track_caller]
    pub fn flat_map_with<U: Data>(
        self,
        each: impl Fn(T, &mut Emitter<U>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Dataset<U, S> {
        let each = Arc::new(each);
        let body = Body::running(move |setup| Transform {
            each: each.clone(),
            takes_changes: setup.takes_changes,
            types: PhantomData,
        });
        Dataset::of(Node::new(Kind::Map, vec![self.node], body))
    }

    /// The rows of both. The watermark holds only if both have one.
    #[track_caller]
    pub fn union<R: Shape>(self, other: Dataset<T, R>) -> Dataset<T, AfterUnion<S, R>>
    where
        S: CanUnion<R>,
    {
        let node = Node::new(Kind::Union, vec![self.node, other.node], Body::Pass);
        let united = || Body::running(|_| UnitedHistories::<T>(PhantomData));
        Dataset::of(node.in_history(move |node| Node { body: united(), ..node }))
    }

    /// Sorts each batch's whole result by [`asc`](crate::aggregate::asc) and
    /// [`desc`](crate::aggregate::desc) values. The rows lose their event time.
    #[track_caller]
    pub fn order_by<R: Rank>(
        self,
        rank: impl Fn(&T) -> R + Send + Sync + 'static,
    ) -> Dataset<T, AfterSort<S>>
    where
        <S::Output as OutputFact>::From: CanSort,
    {
        let rank = Arc::new(rank);
        let own = rank.clone();
        let body = Body::running(move |_| Sort::new(own.clone()));
        let mut node = Node::new(Kind::Sort, self.gathered(), body).with_detail(R::directions());
        node.exchange = Some(Exchange::new(vec![Wire::keyed::<T>()]));
        node.time.timed = false;
        node.board = Some(Arc::new(move |limit| Box::new(BoardOf::new(rank.clone(), limit))));
        Dataset::of(node.needing_final_rows(words::<Sorted>()))
    }

    /// The first `rows` rows: of the stream, or in complete mode of each batch's result.
    #[track_caller]
    pub fn limit(self, rows: u64) -> Dataset<T, AfterLimit<S>> {
        let aggregated = self.node.depends_on_mode();
        let body = Body::running(move |setup| {
            Limit::<T>::new(rows, aggregated && setup.modes.contains(&OutputMode::Complete))
        });
        let exchange = Exchange::in_source_order(vec![Wire::keyed::<T>()]);
        let node = Node::stateful(State::bounded(Meaning::Limit), self.gathered(), exchange, body);
        let node = node.needing_final_rows(words::<NeedsFinalRows<S, IntoLimit>>());
        Dataset::of(Node { limit: Some(rows), ..node.with_detail(rows) })
    }

    /// The nodes that send all rows to one worker.
    fn gathered(self) -> Vec<Arc<Node>> {
        vec![self.group_by(|_| ()).routed(false, || Gate::Open)]
    }
}
