//! The last step before a sink that takes changes.

use std::sync::Arc;

use super::kind::Kind;
use super::meaning::Meaning;
use super::node::{Body, Exchange, Node, State};
use crate::chunk::Wire;
use crate::codec::Encoded;
use crate::connector::engine::ChangeRows;
use crate::operator::changes::{Inserted, Netted, SendGroups, SendToResult, SendUpdates, Updates};

/// What writes the rows of `last`, which is in changes mode.
pub(super) fn netted(last: Arc<Node>, rows: &ChangeRows) -> Node {
    let (label, own) = (last.label.clone(), rows.clone());
    let mut node = if last.is_changing || rows.key.is_some() {
        // Only for rows that change does the watermark say that a key gets no further row.
        let forgets = last.is_changing && last.has_watermark() && rows.refill.is_none();
        let send = Body::running(move |setup| SendToResult::new(own.clone(), setup.workers));
        let own = rows.clone();
        let body = Body::running(move |_| Netted::new(own.clone(), forgets));
        let node =
            Node::new(Kind::Result, vec![Arc::new(Node::new(Kind::Send, vec![last], send))], body);
        let node = node.with_detail(match (&rows.key, &rows.refill) {
            (_, Some(_)) => "all rows, by key",
            (Some(_), _) => "by key",
            _ => "by row",
        });
        let exchange = Some(Exchange::new(vec![Wire::keyed::<Encoded>()]));
        Node { exchange, ..node }.changing(&rows.schema, forgets)
    } else {
        Node::new(Kind::Map, vec![last], Body::running(move |_| Inserted(own.clone())))
    };
    (node.label.rows, node.label.site) = (label.rows, label.site);
    node
}

/// What writes the rows of `last` in update mode, and deletes those that have left the result.
pub(super) fn with_deletions(last: &Arc<Node>, rows: &ChangeRows) -> Node {
    let own = rows.clone();
    let send = Body::running(move |setup| SendUpdates::new(own.clone(), setup.workers));
    let mut inputs = vec![Arc::new(Node::new(Kind::Send, vec![last.clone()], send))];
    let mut aggregates = Vec::new();
    find_aggregates(last, &mut aggregates);
    for aggregate in aggregates {
        let stamps = aggregate.stamps.expect("an aggregate can read its rows' stamps");
        let meaning = aggregate.state.as_ref().and_then(|state| state.meaning.aggregates());
        let has_windows = meaning.is_some_and(|meaning| meaning.windows.is_some());
        let send =
            Body::running(move |setup| SendGroups { stamps, has_windows, workers: setup.workers });
        inputs.push(Arc::new(Node::new(Kind::Send, vec![aggregate], send)));
    }
    let (exchange, own) =
        (Exchange::new(vec![Wire::keyed::<Encoded>(); inputs.len()]), rows.clone());
    let body = Body::running(move |_| Updates::new(&own));
    // It holds no more groups than the aggregates do, and they answer for their growth.
    let mut node = Node::stateful(State::bounded(Meaning::Written), inputs, exchange, body);
    (node.label.rows, node.label.site) = (last.label.rows, last.label.site);
    node
}

/// In update mode no stateful step follows an aggregate, so these are all that lie upstream.
fn find_aggregates(node: &Arc<Node>, found: &mut Vec<Arc<Node>>) {
    if node.stamps.is_none() {
        node.inputs
            .iter()
            .filter(|it| it.depends_on_mode())
            .for_each(|it| find_aggregates(it, found));
    } else if !found.iter().any(|other| Arc::ptr_eq(other, node)) {
        found.push(node.clone());
    }
}
