//! The typed builders of plans. `stream_query!` expands to these methods and to nothing else.

mod aggregate;
mod join;
mod keyed;
mod rows;
mod time;

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

pub use aggregate::{Aggregation, ByKey, BySession, ByWindow, Grouping, Overall, Windowed};
pub use join::Joined;
pub use keyed::Keyed;
pub use time::Delay;

use crate::connector::{Erased, Source};
use crate::plan::{Body, Node, Plan};
use crate::record::Data;
use crate::rules::Implies;
use crate::shape::{OutputMode, Shape, Static, Stream};

/// Rows of type `T`, and the plan that makes them. Nothing runs until it is written or collected.
///
/// The shape `S` is a [`Stream`] or, for a table, [`Static`]. A clone shares
/// the plan: used twice in one query, its rows are read and computed once.
///
/// ```
/// use penstock::aggregate::functions::count;
/// use penstock::prelude::*;
///
/// let lines = Session::new()?.table_of(["to be or not to be".to_owned()]);
/// let counts = lines
///     .group_by_with(|line, out| Ok(line.split(' ').for_each(|word| out.push(word, ()))))
///     .agg("n", count(), |_| ())
///     .select(|word, (n,)| (word, n))
///     .order_by(|(word, n)| (desc(*n), asc(word.clone())))
///     .limit(2);
/// assert_eq!(counts.collect()?, [("be".to_owned(), 2), ("to".to_owned(), 2)]);
/// # Ok::<(), penstock::Error>(())
/// ```
#[must_use = "a dataset does nothing until it is written or collected"]
pub struct Dataset<T, S = Stream> {
    node: Arc<Node>,
    types: PhantomData<fn() -> (T, S)>,
}

/// A dataset that reads `source` for `session`.
pub fn from_source<T: Data, S>(
    source: Arc<dyn Source<T>>,
    session: Arc<dyn Any + Send + Sync>,
) -> Dataset<T, S> {
    let description = source.describe();
    let body = Body::Source(Arc::new(Erased(source, PhantomData::<fn() -> T>)), session);
    let meaning = Some([("connector".to_owned(), description.kind.clone())].into());
    Dataset::of(Node {
        detail: description.to_string(),
        meaning,
        ..Node::new("source", Vec::new(), body)
    })
}

/// The last node of a dataset's plan.
pub fn node_of<T, S>(dataset: &Dataset<T, S>) -> &Arc<Node> {
    &dataset.node
}

impl<T, S> Dataset<T, S> {
    fn of(node: Node) -> Self {
        Self { node: Arc::new(node), types: PhantomData }
    }

    /// Names the last step. State and offsets are stored by name, so naming sources and stateful
    /// steps lets you add, remove and reorder others without losing them.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self::of(Node { name: Some(name.into()), helper: false, ..Arc::unwrap_or_clone(self.node) })
    }

    /// Forgets facts, so that two branches of an `if`, or two rounds of a loop, have one type.
    pub fn weaken<To: Shape>(self) -> Dataset<T, To>
    where
        S: Implies<To>,
    {
        Dataset { node: self.node, types: PhantomData }
    }

    /// Promises that later steps read only these fields of each row. A source that this directly
    /// follows may then leave other text fields empty, which saves copying them.
    pub fn using_only(self, fields: &[&str]) -> Self {
        let fields = Some(fields.iter().map(|field| (*field).to_owned()).collect());
        Self::of(Node { helper: true, fields, ..Node::new("fields", vec![self.node], Body::Pass) })
    }

    /// The plan as text: a line for each step, with its stable name and what feeds it.
    pub fn explain(&self) -> String {
        let mut plan = Plan::default();
        plan.add_output(&self.node, OutputMode::Append, None);
        plan.explain()
    }
}

impl<T> Dataset<T, Static> {
    /// Has a query that joins this table read it again, at most this often. An epoch sees one
    /// version. If a disk or a server fails, the query warns and keeps the version that it has.
    pub fn refresh_every(self, interval: Duration) -> Self {
        Self::of(Node { refresh: Some(interval), ..Arc::unwrap_or_clone(self.node) })
    }
}

impl<T, S> Clone for Dataset<T, S> {
    fn clone(&self) -> Self {
        Self { node: self.node.clone(), types: PhantomData }
    }
}

impl<T, S> std::fmt::Debug for Dataset<T, S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.explain())
    }
}
