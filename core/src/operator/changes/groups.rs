//! An aggregate, a `top` or a `distinct` over rows that change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::folds::Folds;
use super::incoming::{Incoming, Keyed, changed_count, net, no_such_row};
use super::outgoing::{Decode, Outgoing};
use super::tree::{Node, Tree, remove_pages, state_change};
use crate::aggregate::{Keeping, States};
use crate::chunk::{Chunk, KeyRef, Origin, Stamp};
use crate::codec::{Cursor, Encoded, worker_of};
use crate::error::Result;
use crate::operator::{Closing, NamedTable, Operator, Setup, StepContext};
use crate::state::{BySerde, Pages, StateMap, heap_of};
use crate::window::Span;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Group {
    /// How many rows it has.
    rows: u64,
    /// The root of each aggregate's tree.
    trees: Vec<Node>,
    /// The rows that have been emitted for it, and their time and origin.
    shown: Vec<Encoded>,
    stamp: (i64, u64),
}

pub(crate) struct ChangingGroups {
    folds: Arc<dyn Folds>,
    keepings: Vec<Keeping>,
    /// The key of the group that exists even without rows, on the worker that owns it.
    overall: Option<Vec<u8>>,
    incoming: Incoming,
    /// A group is due when its window closes.
    groups: StateMap<Group>,
    pages: Pages<Node>,
    out: Outgoing,
}

impl ChangingGroups {
    pub fn new(
        folds: Arc<dyn Folds>,
        decode: Decode<Encoded>,
        overall: bool,
        setup: &Setup,
    ) -> Self {
        let key = Span::NO_WINDOW.after_key(&[]);
        let is_own = worker_of(KeyRef::new(&key).hash, setup.workers) == setup.worker;
        let rows = |group: &Group| group.trees.iter().map(Node::len).max().unwrap_or(0) as usize;
        Self {
            keepings: folds.keepings(),
            folds,
            overall: (overall && is_own).then_some(key),
            incoming: Incoming::default(),
            groups: StateMap::with_codec(Arc::new(BySerde { rows, heap: heap_of })),
            pages: Pages::new(Arc::new(BySerde::default())),
            out: Outgoing::new(decode),
        }
    }

    fn change(&mut self, key: KeyRef<'_>, changes: &[Keyed], cx: &mut StepContext) -> Result<()> {
        let (mut by_column, mut rows) = (vec![Vec::new(); self.keepings.len()], 0);
        for (.., delta) in changes {
            let mut states = Cursor::new(&delta.row);
            for column in &mut by_column {
                let state = states.bytes()?;
                column.extend((!state.is_empty()).then(|| state_change(state, delta.weight)));
            }
            rows += delta.weight;
        }
        let found = self.groups.find_in_memory(key);
        let id = found.unwrap_or_else(|| self.groups.insert(key, Group::default()));
        if let Some(end) = self.folds.end(key.bytes) {
            self.groups.set_due_by(id, end);
        }
        let (_, group) = self.groups.edit(id);
        group.rows = changed_count(group.rows, rows)?;
        group.trees.resize_with(by_column.len(), Node::default);

        let mut folded = Vec::new();
        for (at, (root, mut changes)) in group.trees.iter_mut().zip(by_column).enumerate() {
            let (later, keeping) = (self.keepings.len() - 1 - at, self.keepings[at]);
            let merge = &|states: States<'_>| self.folds.merge(later, states);
            let mut tree = Tree { key: key.bytes, pages: &mut self.pages, keeping, merge };
            net(&mut changes);
            tree.apply(root, 0, &changes)?;
            folded.push(tree.folded(root)?);
        }
        if group.rows == 0 && folded.iter().any(|column| column.distinct > 0) {
            return Err(no_such_row());
        }

        let exists = group.rows > 0 || self.overall.is_some();
        let old_stamp = Stamp { time: group.stamp.0, origin: Origin(group.stamp.1) };
        let (stamp, new) =
            if exists { self.folds.rows(key.bytes, &folded)? } else { (old_stamp, Vec::new()) };
        if (stamp.time, stamp.origin.0) != group.stamp {
            self.out.replace(old_stamp, &std::mem::take(&mut group.shown), &[], cx)?;
        }
        self.out.replace(stamp, &group.shown, &new, cx)?;
        (group.shown, group.stamp) = (new, (stamp.time, stamp.origin.0));
        if !exists {
            self.groups.remove(id);
        }
        Ok(())
    }
}

impl Operator for ChangingGroups {
    fn push(&mut self, port: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        self.incoming.add(port, self.folds.encode(chunk)?, cx.retracting);
        Ok(())
    }

    fn close(&mut self, closing: &Closing, cx: &mut StepContext) -> Result<()> {
        if !closing.applies_changes {
            return Ok(());
        }
        for (key, changes) in self.incoming.take(&mut self.groups)?.by_some_key() {
            self.change(key, changes, cx)?;
        }
        if let Some(key) = self.overall.clone()
            && self.groups.find(KeyRef::new(&key))?.is_none()
        {
            self.change(KeyRef::new(&key), &[], cx)?;
        }
        if closing.evicts {
            self.groups.start_expiry(cx.watermark);
        }
        self.out.flush(cx)
    }

    fn close_further(&mut self, _: &mut StepContext) -> Result<bool> {
        let Some(closed) = self.groups.next_expired()? else { return Ok(false) };
        for id in closed {
            let (key, Group { trees, .. }) = self.groups.edit_unsaved(id);
            trees.iter().try_for_each(|root| remove_pages(key, root, &mut self.pages))?;
            self.groups.remove(id);
        }
        Ok(true)
    }

    fn tables(&mut self) -> Vec<NamedTable<'_>> {
        vec![
            NamedTable::new("values", &mut self.groups),
            NamedTable::new("pages", self.pages.table()),
        ]
    }
}
