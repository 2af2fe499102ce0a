//! A plan's nodes as changes mode runs them.
//!
//! Datasets are built before their mode is known, as the other modes run them. So each node says what
//! becomes of it in changes mode, and an output in that mode gets a copy of the nodes that differ.

use std::collections::HashMap;
use std::sync::Arc;

use super::aspect::Aspect;
use super::kind::Kind;
use super::meaning::Meaning;
use super::node::{InChanges, ModeUse, Node, State, TimeEffect};

/// The nodes that have been put in changes mode, so that outputs share them.
#[derive(Clone, Default)]
pub(super) struct ChangingNodes {
    /// By the address of the original, which is held so that no other node gets that address.
    by_original: HashMap<usize, (Arc<Node>, Arc<Node>)>,
}

pub(super) fn address(node: &Arc<Node>) -> usize {
    Arc::as_ptr(node).addr()
}

impl ChangingNodes {
    /// The address of the node that this is a copy of, or its own.
    pub fn original(&self, of: usize) -> usize {
        let mut copies = self.by_original.iter();
        copies.find(|(_, (_, copy))| address(copy) == of).map_or(of, |(original, _)| *original)
    }

    pub fn of(&mut self, node: &Arc<Node>) -> Arc<Node> {
        if let Some((_, known)) = self.by_original.get(&address(node)) {
            return known.clone();
        }
        let changed = match &node.in_changes {
            InChanges::NeedsFinalRows(refusal) => {
                refusal.map(|refusal| Node::clone(node).or_fault(Some(refusal.to_owned())))
            }
            InChanges::Passes => Some(self.copy(node)).filter(|copy| differs(copy, node)),
            InChanges::Becomes(to_changes) => {
                let copy = Some(to_changes(self.copy(node)));
                copy.filter(|copy| differs(copy, node)).map(with_own_helpers)
            }
        };
        let copy = changed.map_or_else(|| node.clone(), Arc::new);
        self.by_original.insert(address(node), (node.clone(), copy.clone()));
        copy
    }

    /// The same step, on its inputs in changes mode.
    fn copy(&mut self, node: &Node) -> Node {
        let inputs = node.inputs.iter().map(|input| self.of(input)).collect();
        let mut copy = Node { inputs, ..node.clone() };
        copy.is_changing = copy.takes_changes();
        if !matches!(copy.kind, Kind::Watermark | Kind::EventTime) {
            copy.time.timed &= copy.inputs.iter().all(|input| input.time.timed);
        } else if copy.is_changing {
            // A row can be taken back however old it is, so no watermark can be declared for it.
            (copy.kind, copy.time.effect) = (Kind::EventTime, TimeEffect::Lose);
        }
        copy
    }
}

/// A step that needs no other form stays the same node, which other outputs may share.
fn differs(copy: &Node, original: &Node) -> bool {
    copy.is_changing || copy.inputs.iter().zip(&original.inputs).any(|(a, b)| !Arc::ptr_eq(a, b))
}

/// A step's helpers are told its watermark, so it cannot share them with its form in another mode.
pub(super) fn with_own_helpers(mut node: Node) -> Node {
    for input in node.inputs.iter_mut().filter(|it| matches!(it.kind, Kind::Send | Kind::Keys)) {
        *input = Arc::new(with_own_helpers(Node::clone(input)));
    }
    let follows_aggregate = node.inputs.iter().any(|input| input.depends_on_mode());
    Node { modes: if follows_aggregate { ModeUse::Each } else { ModeUse::None }, ..node }
}

impl Node {
    /// Makes it a step whose rows change, and which keeps rows with the columns `stored`. Its state is
    /// bounded if it `forgets` by the watermark, and has one.
    pub(crate) fn changing(mut self, stored: &str, forgets: bool) -> Self {
        let computes = match (&*self.label.detail, stored) {
            (detail, "") => detail.to_owned(),
            (detail, stored) => format!("{detail}; rows: {stored}"),
        };
        let key_variants = self.state.take().map(|state| state.key_variants).unwrap_or_default();
        let unbounded = !(forgets && self.inputs_have_watermark());
        let meaning = Meaning::Changing { kind: self.kind, computes };
        self.state = Some(State { meaning, key_variants, unbounded });

        // Aggregates are compared as a part of the step, since none can be added or renamed.
        let words = std::mem::take(&mut self.label.words).into_iter();
        let whole = |(aspect, text): (Aspect, _)| match aspect.aggregate() {
            Some(name) => (Aspect::Other(format!("the aggregate {name}")), text),
            None if aspect == Aspect::Condition => {
                (Aspect::Other("its condition".to_owned()), text)
            }
            None => (aspect, text),
        };
        self.label.words = words.map(whole).collect();
        Self { is_changing: true, ..self.with_changing_clauses() }
    }

    /// Notes the clauses that the changes which it takes have passed, so that no edit alters them.
    pub(crate) fn with_changing_clauses(mut self) -> Self {
        if self.takes_changes() {
            let own = self.label.words.get(&Aspect::Clauses).cloned();
            let mut clauses = Vec::new();
            self.inputs.iter().for_each(|input| input.changing_clauses(&mut clauses));
            clauses.extend(own);
            self.label.words.insert(Aspect::ChangingClauses, clauses.join("; "));
        }
        self
    }

    /// Adds the words of the stateless steps that changing rows have passed, up to this one.
    fn changing_clauses(&self, all: &mut Vec<String>) {
        if self.is_changing && self.state.is_none() {
            self.inputs.iter().for_each(|input| input.changing_clauses(all));
            all.extend(self.label.words.values().cloned());
        }
    }
}
