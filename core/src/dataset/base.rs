//! The dataset itself, and the methods that add no step.

use std::any::Any;
use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use crate::connector::{Erased, Source};
use crate::plan::{Aspect, Body, Kind, Label, Meaning, Node, Plan, State};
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
    pub(super) node: Arc<Node>,
    types: PhantomData<fn() -> (T, S)>,
}

/// A dataset that reads `source` for `session`.
#[track_caller]
pub fn from_source<T: Data, S>(
    source: Arc<dyn Source<T>>,
    session: Arc<dyn Any + Send + Sync>,
) -> Dataset<T, S> {
    let description = source.describe();
    let source = Arc::new(Erased(source, PhantomData::<fn() -> T>));
    let node = Node::new(Kind::Source, Vec::new(), Body::Source { source, session });
    let state = Some(State::bounded(Meaning::Source { connector: description.kind.clone() }));
    Dataset::of(Node { state, ..node.with_detail(description) })
}

/// The last node of a dataset's plan.
pub fn node_of<T, S>(dataset: &Dataset<T, S>) -> &Arc<Node> {
    &dataset.node
}

/// Changes the label of a step. For a table that a source edits, those are the labels of the source and
/// of the step that holds the rows, and `change` is told what the second adds to the end of a name.
fn relabel(node: &mut Node, change: &dyn Fn(&mut Label, &str)) {
    if !node.label.is_part_of_source {
        return change(&mut node.label, "");
    } else if node.state.is_some() {
        change(&mut node.label, "-table");
    }
    relabel(Arc::make_mut(&mut node.inputs[0]), change);
}

impl<T, S> Dataset<T, S> {
    #[track_caller]
    pub(super) fn of(mut node: Node) -> Self {
        (node.label.rows, node.label.site) = (std::any::type_name::<T>(), Some(Location::caller()));
        Self { node: Arc::new(node), types: PhantomData }
    }

    fn with_last_step(self, change: impl FnOnce(&mut Node)) -> Self {
        let mut node = self.node;
        change(Arc::make_mut(&mut node));
        Self { node, types: PhantomData }
    }

    /// Names the last step. After an edit a named step finds its state or offsets by that name,
    /// which settles any doubt between steps that are alike.
    pub fn name(self, name: impl Into<String>) -> Self {
        let name = name.into();
        self.with_last_step(|node| {
            relabel(node, &|label, end| label.name = Some(name.clone() + end))
        })
    }

    /// Says that the last step is the one that the checkpoint knows by this name, or with these
    /// [words](Self::means). A refusal to resume gives the text. After one run the call can go.
    ///
    /// ```
    /// use penstock::prelude::*;
    ///
    /// let store = penstock::storage::MemoryStore::new();
    /// let (session, input, output) = (Session::new()?, MemoryStream::new(), MemorySink::new());
    /// let firsts = || session.read_stream().source(input.clone()).load::<u8>().map(Dataset::distinct);
    /// for (rows, firsts) in [([1, 2], firsts()?.name("old")), ([2, 3], firsts()?.name("new").was("old"))] {
    ///     input.add(rows);
    ///     let writer = firsts.write_stream().sink(output.clone()).checkpoint_store(store.clone());
    ///     writer.trigger(Trigger::available_now()).start()?.await_termination()?;
    /// }
    /// assert_eq!(output.rows(), [1, 2, 3]);
    /// # Ok::<(), BoxError>(())
    /// ```
    pub fn was(self, before: impl Into<String>) -> Self {
        let before = before.into();
        let add = |label: &mut Label, end: &str| {
            // A refusal may give the name of either part of a table.
            label.was.extend(BTreeSet::from([before.clone(), before.clone() + end]));
        };
        self.with_last_step(|node| relabel(node, &add))
    }

    /// Says in words what the closures of the last step compute, as in `[("key", "payer, payee")]`.
    /// A closure cannot be compared with an earlier one, but words can: a restart is refused if
    /// those of an aspect have changed. `stream_query!` gives the text of its clauses.
    ///
    /// The aspect `clauses` may change. It only helps to tell the step from others that are alike.
    pub fn means(self, words: &[(&str, &str)]) -> Self {
        let words = words
            .iter()
            .map(|(aspect, text)| (Aspect::from((*aspect).to_owned()), (*text).to_owned()));
        self.with_last_step(|node| node.label.words.extend(words))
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
        let fields = fields.iter().map(|field| (*field).to_owned()).collect();
        Self::of(Node::new(Kind::Fields, vec![self.node], Body::Fields(fields)))
    }

    /// The plan as text: a line for each step, with its name and what feeds it.
    pub fn explain(&self) -> String {
        let mut plan = Plan::default();
        plan.add_output(&self.node, OutputMode::Append, None);
        plan.explain()
    }
}

impl<T> Dataset<T, Static> {
    /// Has a query that joins this table read it again, at most this often. The query runs on
    /// meanwhile, and an epoch sees one version. If a disk or a server fails, the query warns and
    /// keeps the version that it has.
    pub fn refresh_every(self, interval: Duration) -> Self {
        self.with_last_step(|node| node.refresh = Some(interval))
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
