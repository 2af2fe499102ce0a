//! The states of one aggregate of one group, as a trie by their hashes. Each branch has the merged
//! state of each of its children, so a change merges only what lies beside its path. Nothing is ever
//! subtracted, so any aggregator will do, and a float sum has no trace of a value that has left.

use serde::{Deserialize, Serialize};

use super::incoming::changed_count;
use crate::aggregate::{Folded, Keeping, States};
use crate::codec::{Encoded, hash_key};
use crate::error::Result;
use crate::state::{PageNumber, Pages};

/// A leaf with more states than this becomes a branch.
const LEAF_STATES: usize = 32;

/// Each level goes by this many bits of the hash.
const DIGIT_BITS: u32 = 4;

/// The root lies in the group's entry, and every other node is a page.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Node {
    /// In order of hash and state.
    Leaf(Vec<Kept>),
    /// In order of their digits. None is empty.
    Branch(Vec<Child>),
}

impl Default for Node {
    fn default() -> Self {
        Self::Leaf(Vec::new())
    }
}

/// The state of one value after its hash, and its number of copies.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Kept(u64, Encoded, u64);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Child {
    digit: u64,
    page: PageNumber,
    /// How many distinct states are under it.
    len: u64,
    /// Those states merged, under [`Keeping::Merged`].
    merged: Option<Encoded>,
}

/// A state after its hash, and how many copies of it come or go.
pub(super) type StateChange = ((u64, Encoded), i64);

pub(super) fn state_change(state: &[u8], weight: i64) -> StateChange {
    ((hash_key(state), state.into()), weight)
}

impl Node {
    pub fn len(&self) -> u64 {
        match self {
            Self::Leaf(states) => states.len() as u64,
            Self::Branch(children) => children.iter().map(|child| child.len).sum(),
        }
    }
}

/// What it takes to work on one trie.
pub(super) struct Tree<'a> {
    pub key: &'a [u8],
    pub pages: &'a mut Pages<Node>,
    pub keeping: Keeping,
    pub merge: &'a dyn Fn(States<'_>) -> Result<Encoded>,
}

impl Tree<'_> {
    /// Applies changes, which are netted and in order, to a node that `bits` of the hash lead to.
    pub fn apply(&mut self, node: &mut Node, bits: u32, changes: &[StateChange]) -> Result<()> {
        match node {
            Node::Leaf(states) => {
                *states = changed(std::mem::take(states), changes)?;
                if states.len() > LEAF_STATES && bits < u64::BITS {
                    let again = |Kept(hash, state, copies)| ((hash, state), copies as i64);
                    let all = Vec::from_iter(states.drain(..).map(again));
                    *node = Node::Branch(Vec::new());
                    self.apply(node, bits, &all)?;
                }
            }
            Node::Branch(children) => {
                let digit = |((hash, _), _): &StateChange| hash << bits >> (u64::BITS - DIGIT_BITS);
                for some in changes.chunk_by(|a, b| digit(a) == digit(b)) {
                    self.apply_to_child(children, digit(&some[0]), bits + DIGIT_BITS, some)?;
                }
                if children.is_empty() {
                    *node = Node::default();
                }
            }
        }
        Ok(())
    }

    fn apply_to_child(
        &mut self,
        children: &mut Vec<Child>,
        digit: u64,
        bits: u32,
        changes: &[StateChange],
    ) -> Result<()> {
        let at = children.binary_search_by_key(&digit, |child| child.digit).unwrap_or_else(|at| {
            let page = self.pages.add(self.key, Node::default());
            children.insert(at, Child { digit, page, len: 0, merged: None });
            at
        });
        let mut child = self.pages.check_out(self.key, children[at].page)?;
        self.apply(&mut child.page, bits, changes)?;
        children[at].len = child.page.len();
        if children[at].len == 0 {
            children.remove(at);
            self.pages.remove(child);
        } else {
            let is_merged = self.keeping == Keeping::Merged;
            children[at].merged = is_merged.then(|| self.merged(&child.page)).transpose()?;
            self.pages.put_back(child, true);
        }
        Ok(())
    }

    fn merged(&self, node: &Node) -> Result<Encoded> {
        match node {
            Node::Leaf(states) => self.merged_states(states),
            Node::Branch(children) => {
                let states = children.iter().filter_map(|child| child.merged.as_deref());
                (self.merge)(&mut states.map(|state| (state, 1)))
            }
        }
    }

    fn merged_states(&self, states: &[Kept]) -> Result<Encoded> {
        (self.merge)(&mut states.iter().map(|Kept(_, state, copies)| (&**state, *copies)))
    }

    /// What the aggregate's result is made of.
    pub fn folded(&mut self, root: &Node) -> Result<Folded> {
        let distinct = root.len();
        let state = match self.keeping {
            _ if distinct == 0 => None,
            Keeping::Counted => None,
            Keeping::Merged => Some(self.merged(root)?),
            Keeping::Listed => {
                let mut all = Vec::new();
                self.list(root, &mut all)?;
                Some(self.merged_states(&all)?)
            }
        };
        Ok(Folded { state, distinct })
    }

    fn list(&mut self, node: &Node, all: &mut Vec<Kept>) -> Result<()> {
        match node {
            Node::Leaf(states) => all.extend_from_slice(states),
            Node::Branch(children) => {
                for child in children {
                    let child = self.pages.check_out(self.key, child.page)?;
                    self.list(&child.page, all)?;
                    self.pages.put_back(child, false);
                }
            }
        }
        Ok(())
    }
}

/// A leaf's states after some changes.
fn changed(states: Vec<Kept>, changes: &[StateChange]) -> Result<Vec<Kept>> {
    let (mut all, mut old) = (Vec::with_capacity(states.len() + 1), states.into_iter().peekable());
    for ((hash, state), weight) in changes {
        let compare = |kept: &Kept| (kept.0, &kept.1).cmp(&(*hash, state));
        all.extend(std::iter::from_fn(|| old.next_if(|kept| compare(kept).is_lt())));
        let before = old.next_if(|kept| compare(kept).is_eq()).map_or(0, |kept| kept.2);
        let copies = changed_count(before, *weight)?;
        all.extend((copies > 0).then(|| Kept(*hash, state.clone(), copies)));
    }
    all.extend(old);
    Ok(all)
}

/// Removes every page under a node.
pub(super) fn remove_pages(key: &[u8], node: &Node, pages: &mut Pages<Node>) -> Result<()> {
    let Node::Branch(children) = node else { return Ok(()) };
    children.iter().try_for_each(|child| {
        let child = pages.check_out(key, child.page)?;
        remove_pages(key, &pages.remove(child), pages)
    })
}
