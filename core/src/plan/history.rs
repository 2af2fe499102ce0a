//! The *history* of a changing table, which a join `as of` a time reads.
//!
//! A table's changes are netted in each tick, and a deletion has the time of the row that it takes back.
//! That says what the table is now, and not what it was. In its history no version is left out, and a
//! deletion has the time of the change. So a watermark holds for it, as for any stream.

use std::sync::Arc;

use super::changes::with_own_helpers;
use super::kind::Kind;
use super::meaning::Meaning;
use super::node::{InChanges, Node};

const HAS_NO_HISTORY: &str = "its rows change and have no history, so no join can be `as of` a time with them. \
    That takes a stream, or a `latest by` or a followed table and then only `where`, `let`, `for` and `select`";

/// The history of the rows of `node`, unless they never change. The types say whether they `must_change`.
pub(crate) fn with_history(node: &Arc<Node>, must_change: bool) -> Option<Arc<Node>> {
    use Kind::{EventTime, Fields, Keys, Latest, Map, Send, Source, Union, Watermark};
    let mut copy = Node::clone(node);
    match (node.kind, &node.in_changes) {
        (Latest, InChanges::NeedsFinalRows(refusal)) if node.in_history.is_some() => {
            copy = with_own_helpers(copy).or_fault(refusal.map(str::to_owned));
        }
        (Map | Keys | Send | Fields | Union | Watermark | EventTime, _) => {
            let inputs = Vec::from_iter(node.inputs.iter().map(|it| with_history(it, must_change)));
            if inputs.iter().all(Option::is_none) {
                return None;
            }
            let or_own =
                |(history, own): (Option<_>, &Arc<Node>)| history.unwrap_or_else(|| own.clone());
            copy.inputs = inputs.into_iter().zip(&node.inputs).map(or_own).collect();
        }
        (kind, _) if must_change && kind != Source => {
            copy = copy.or_fault(Some(HAS_NO_HISTORY.to_owned()));
        }
        _ => return None,
    }
    // The step itself may be in the same query, under its name.
    copy.label.name = copy.label.name.map(|name| format!("{name}-history"));
    copy.label.was.extend(node.label.was.iter().map(|name| format!("{name}-history")));
    (copy.history_of, copy.is_changing) = (Some(node.clone()), true);
    Some(Arc::new(node.in_history.iter().fold(copy, |copy, to_history| to_history(copy))))
}

impl Node {
    /// Whether it is a step of a history.
    pub fn is_history(&self) -> bool {
        self.history_of.is_some()
    }

    /// Says that the state of this table is that of its history, so that neither is given the other's.
    pub(crate) fn of_history(mut self) -> Self {
        if let Some(Meaning::Changing { computes, .. }) =
            self.state.as_mut().map(|it| &mut it.meaning)
        {
            computes.insert_str(0, "its history; ");
        }
        self.label.detail.insert_str(0, "history; ");
        self
    }
}
