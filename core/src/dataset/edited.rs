//! The rows of a table that a source edits.

use std::any::Any;
use std::sync::Arc;

use super::{Dataset, from_source};
use crate::chunk::Wire;
use crate::connector::Source;
use crate::connector::edit::{Action, CellDecoder, Edit, WholeRows};
use crate::error::Result;
use crate::operator::changes::{DecodeCells, EditedTable, SendEdits};
use crate::plan::{Body, Exchange, Kind, Meaning, Node, State, TimeEffect};
use crate::record::Record;
use crate::shape::{Changing, Stream, Unbounded, Untimed};

/// The shape of a table's rows as they change.
pub type ChangingTable = Stream<Untimed, Unbounded, Changing>;

fn part_of_source(mut node: Node) -> Node {
    node.label.is_part_of_source = true;
    node
}

/// A dataset of the table that `source` edits, whose cells are those of `T`'s columns.
#[track_caller]
pub fn from_edits<T: Record>(
    source: Arc<dyn Source<Edit>>,
    decoder: impl Fn() -> Result<Box<dyn CellDecoder<T>>> + Send + Sync + 'static,
    session: Arc<dyn Any + Send + Sync>,
) -> Dataset<T, ChangingTable> {
    // Each step is labelled with `T`, which tells one table's steps from another's after an edit.
    let step = |node| Dataset::<T, Stream>::of(node).node;
    let edits = step(Node::clone(&from_source::<Edit, Stream>(source, session).node));
    let send = Body::running(|setup| SendEdits { workers: setup.workers });
    let sent = Arc::new(part_of_source(Node::new(Kind::Send, vec![edits], send)));

    let meaning =
        Meaning::Changing { kind: Kind::Latest, computes: format!("rows: {}", T::schema()) };
    let state = State { unbounded: true, ..State::bounded(meaning) };
    let exchange = Exchange::in_source_order(vec![Wire::keyed::<Action>()]);
    let body = |is_history| Body::running(move |_| EditedTable::new(is_history));
    let mut table = Node::stateful(state, vec![sent], exchange, body(false))
        .in_history(move |node| Node { body: body(true), ..node }.of_history());
    (table.is_changing, table.time.effect) = (true, TimeEffect::Lose);
    let table = step(part_of_source(table.needing_final_rows(None)));
    let decode = Body::running(move |_| DecodeCells(decoder()));
    Dataset::of(part_of_source(Node::new(Kind::Map, vec![table], decode)))
}

/// The same for a table without a key, whose edits are those of [`Edit::of_row`].
#[track_caller]
pub fn from_row_edits<T: Record>(
    source: Arc<dyn Source<Edit>>,
    session: Arc<dyn Any + Send + Sync>,
) -> Dataset<T, ChangingTable> {
    from_edits(source, || Ok(Box::new(WholeRows)), session)
}
