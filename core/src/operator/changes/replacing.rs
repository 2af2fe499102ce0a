//! An aggregate over rows that stay. It runs as in update mode, and each group's new rows replace
//! those that were emitted before.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::incoming::EncodeKeyed;
use super::inner::emitted_by;
use super::outgoing::{Decode, Outgoing};
use crate::chunk::{Chunk, KeyRef, KeySpan, KeyedRows, Origin, Stamp};
use crate::codec::Encoded;
use crate::error::Result;
use crate::operator::{Closing, MakeOperator, NamedTable, Operator, Setup, StepContext};
use crate::shape::OutputMode;
use crate::state::{BySerde, Collection, Item, Items, Pages, StateMap, prefetch};

/// The rows that have been emitted for one window of a key, or for all time.
#[derive(Clone, Serialize, Deserialize)]
struct Shown(i64, Vec<Encoded>);

impl Item for Shown {
    /// The rows' event time, which is the window's last instant.
    type SubKey = i64;

    fn sub_key(&self) -> &i64 {
        &self.0
    }
}

pub(crate) struct Replacing {
    aggregate: Box<dyn Operator>,
    has_windows: bool,
    encode: EncodeKeyed,
    /// A key is due when the first of its windows closes.
    shown: StateMap<Collection<Shown>>,
    pages: Pages<Collection<Shown>>,
    out: Outgoing,
    /// The aggregate has written its last updates of this tick, and closed windows can be forgotten.
    is_forgetting: bool,
}

impl Replacing {
    pub fn new(
        make: &MakeOperator,
        setup: &Setup,
        has_windows: bool,
        encode: EncodeKeyed,
        decode: Decode<Encoded>,
    ) -> Self {
        let setup = Setup { modes: vec![OutputMode::Update], emits_keys: true, ..setup.clone() };
        // The aggregate counts its groups already.
        let codec = BySerde { rows: |_| 0, heap: Collection::heap };
        Self {
            aggregate: make(&setup),
            has_windows,
            encode,
            shown: StateMap::with_codec(Arc::new(codec)),
            pages: Collection::pages(),
            out: Outgoing::new(decode),
            is_forgetting: false,
        }
    }

    /// Calls the aggregate, and turns its updates into changes.
    fn run(
        &mut self,
        cx: &mut StepContext,
        call: impl FnOnce(&mut dyn Operator, &mut StepContext) -> Result<()>,
    ) -> Result<()> {
        for chunk in emitted_by(cx, |cx| call(&mut *self.aggregate, cx))? {
            let KeyedRows { keys, rows } = (self.encode)(chunk)?;
            self.shown.bring_back(rows.iter().map(|(key, ..)| key.of(&keys)))?;
            self.shown.prefetch_all(rows.iter().map(|(key, ..)| key.hash), |windows| {
                windows
                    .own_last()
                    .and_then(|Shown(_, rows)| rows.first())
                    .inspect(|it| prefetch(*it));
            });
            let is_same_group = |(a, at, _): &(KeySpan, Stamp, _),
                                 (b, bt, _): &(KeySpan, Stamp, _)| {
                at.time == bt.time && a.of(&keys).is(b.of(&keys).bytes)
            };
            for group in rows.chunk_by(is_same_group) {
                let (key, stamp, _) = group[0];
                let time = if self.has_windows { stamp.time } else { Stamp::UNTIMED };
                let new = group.iter().map(|(.., row)| row.clone()).collect();
                self.replace(key.of(&keys), Shown(time, new), cx)?;
            }
        }
        self.out.flush(cx)
    }

    fn run_further(&mut self, cx: &mut StepContext) -> Result<bool> {
        let mut has_more = false;
        self.run(cx, |aggregate, cx| aggregate.close_further(cx).map(|did| has_more = did))?;
        Ok(has_more)
    }

    fn replace(&mut self, key: KeyRef<'_>, new: Shown, cx: &mut StepContext) -> Result<()> {
        let found = self.shown.find_in_memory(key);
        let id = found.unwrap_or_else(|| self.shown.insert(key, Collection::default()));
        let stamp = Stamp { time: new.0, origin: Origin::made(key.hash) };
        if self.has_windows {
            self.shown.set_due_by(id, stamp.time + 1);
        }
        let ((key, root), rows, mut old) = (self.shown.edit(id), new.1.clone(), Vec::new());
        Items { key, root, pages: &mut self.pages }.insert_or_merge(new, |kept, new| {
            old = std::mem::replace(kept, new).1;
            Ok(())
        })?;
        self.out.replace(stamp, &old, &rows, cx)
    }

    /// Forgets the rows of some closed windows, and says whether there were any.
    fn forget(&mut self, watermark: i64) -> Result<bool> {
        let Some(due) = self.shown.next_expired()? else { return Ok(false) };
        for id in due {
            let (key, root) = self.shown.edit_unsaved(id);
            let mut windows = Items { key, root, pages: &mut self.pages };
            windows.remove_while(|_| false, |shown| shown.0 < watermark, |_| Ok(()))?;
            match windows.first(|_| false, |shown| shown.0 + 1)? {
                Some(end) => self.shown.set_due(id, end),
                None => drop(self.shown.remove(id)),
            }
        }
        Ok(true)
    }
}

impl Operator for Replacing {
    fn push(&mut self, port: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        self.aggregate.push(port, chunk, cx)
    }

    fn close(&mut self, closing: &Closing, cx: &mut StepContext) -> Result<()> {
        self.is_forgetting = false;
        if !closing.applies_changes {
            return Ok(());
        }
        // Later steps act in this tick, and must not meet its rows with older results. So the aggregate
        // gives its updates as at the end of a batch, and among them the overall group of no rows.
        let as_at_end = Closing { evicts: true, ends_batch: true, had_input: true, ..*closing };
        if closing.evicts {
            return self.run(cx, |aggregate, cx| aggregate.close(&as_at_end, cx));
        }
        let watermark = std::mem::replace(&mut cx.watermark, cx.previous);
        self.run(cx, |aggregate, cx| aggregate.close(&as_at_end, cx))?;
        while self.run_further(cx)? {}
        cx.watermark = watermark;
        Ok(())
    }

    fn close_further(&mut self, cx: &mut StepContext) -> Result<bool> {
        if !self.is_forgetting {
            if self.run_further(cx)? {
                return Ok(true);
            }
            self.is_forgetting = true;
            self.shown.start_expiry(cx.watermark);
        }
        self.forget(cx.watermark)
    }

    fn prepare_to_spill(&mut self, cx: &mut StepContext) -> Result<()> {
        self.aggregate.prepare_to_spill(cx)
    }

    fn tables(&mut self) -> Vec<NamedTable<'_>> {
        let mut tables = self.aggregate.tables();
        tables.push(NamedTable::new("shown", &mut self.shown));
        tables.push(NamedTable::new("shown-pages", self.pages.table()));
        tables
    }
}
