//! The operator after the exchange: what it does with a chunk, and in what order it ends a batch.

use super::combine::Partial;
use super::groups::{Aggregate, FullResult, Groups};
use super::pane::{GROUPS, PANES, PARTS, Pane};
use super::results::{MakeRows, Results};
use crate::aggregate::Columns;
use crate::chunk::{Chunk, KeyRef, KeyedRows};
use crate::error::Result;
use crate::operator::{Closing, NamedTable, Operator, StepContext};
use crate::shape::OutputMode;
use crate::state::{Collection, Found, Id, Items, Scan, Table};
use crate::window::Layout;

impl<V: 'static, G: 'static, C: Columns<V, G>, F: MakeRows<C::Output, U>, U: Clone + Send + 'static>
    Aggregate<V, G, C, F, U>
{
    /// Emits the leaders, or starts to rank every key if they are not known.
    fn emit_leaders(&mut self, cx: &mut StepContext) -> Result<()> {
        let Some(leaders) = &mut self.leaders else { return Ok(()) };
        let Some(keys) = leaders.leaders(cx)? else {
            leaders.start_again();
            self.full_result = Some(FullResult { mode: OutputMode::Complete, from: Scan::Start });
            return Ok(());
        };
        (self.leaders_are_due, cx.mode) = (false, Some(OutputMode::Complete));
        for key in keys {
            let id =
                self.groups.roots.find(KeyRef::new(&key))?.expect("complete mode drops no key");
            self.results.emit_all(&mut self.groups.edit_unsaved(id), i64::MIN..=i64::MAX, cx)?;
        }
        Ok(())
    }

    /// Emits some more keys of a full result, or ranks them if only the leaders are emitted.
    fn emit_in_full(
        &mut self,
        FullResult { mode, from }: FullResult,
        cx: &mut StepContext,
    ) -> Result<()> {
        let (Groups { roots, pages }, results) = (&mut self.groups, &mut self.results);
        let first_end = match mode {
            OutputMode::Complete => i64::MIN,
            _ => cx.previous.saturating_add(1),
        };
        cx.mode = Some(mode);
        let next = roots.scan(from, |key, root| {
            let panes = &mut Items { key, root, pages };
            match &mut self.leaders {
                Some(leaders) => {
                    leaders.rank(key, |at, rows| results.make_all(panes, at, rows), cx)
                }
                None => results.emit_all(panes, first_end..=i64::MAX, cx),
            }
        })?;
        self.full_result = next.map(|from| FullResult { mode, from });
        Ok(())
    }

    /// Emits the windows of a key that the watermark has closed, and forgets their panes.
    fn close_windows(&mut self, id: Id, cx: &mut StepContext) -> Result<()> {
        if self.noted_may_close && !self.noted.is_empty() {
            self.write_noted_before_closing(id, cx)?;
        }
        let (mut panes, watermark) = (self.groups.edit_unsaved(id), cx.watermark);
        if self.modes.append {
            self.results.emit_all(&mut panes, cx.previous.saturating_add(1)..=watermark, cx)?;
        }
        let (key, Results { layout, parts, .. }) = (panes.key, &mut self.results);
        let last_closed = layout.last_closed(watermark);
        let is_closed = |pane: &Pane<_>| pane.span.end <= last_closed;
        panes.remove_while(|_| false, is_closed, |pane| pane.into_state(key, parts).map(drop))?;
        let open = self.results.next_window(&mut panes, watermark)?;
        if let Some(blocks) = self.results.blocks_of(key) {
            match open {
                Some(open) => blocks.forget_before(open.start),
                None => drop(self.results.blocks.remove(key)),
            }
        }
        match open {
            Some(open) => self.groups.roots.set_due(id, open.end),
            None => drop(self.groups.roots.remove(id)),
        }
        Ok(())
    }
}

impl<V: 'static, G: 'static, C: Columns<V, G>, F: MakeRows<C::Output, U>, U: Clone + Send + 'static>
    Operator for Aggregate<V, G, C, F, U>
{
    fn push(&mut self, _: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        let KeyedRows { keys, rows } = chunk.take::<KeyedRows<Partial<C::State>>>();
        let sessions = matches!(self.results.layout, Layout::Sessions);
        let mut rows = self.groups.roots.look_up(&keys, rows)?;
        while let Some(Found { key, entry, value, .. }) =
            rows.next_prefetching(&self.groups.roots, Collection::prefetch_end)
        {
            let roots = &mut self.groups.roots;
            let id = entry.unwrap_or_else(|| roots.insert(key.of(&keys), Collection::default()));
            let Partial(span, state) = value;
            if sessions {
                self.add_to_session(id, Pane::new(span, state))?;
            } else {
                self.add_to_slice(id, Pane::new(span, state), cx.previous)?;
            }
        }
        Ok(())
    }

    fn close(&mut self, closing: &Closing, cx: &mut StepContext) -> Result<()> {
        if !closing.evicts {
            return Ok(());
        } else if !closing.ends_batch && !self.owes_updates {
            return self.start_eviction_within_batch(cx);
        }
        // Blocks are no part of the state's budget, so they do not outlast a batch once it has spilled.
        if self.groups.roots.cold().is_some() {
            self.results.blocks.clear();
        }
        if self.owns_overall && (closing.had_input || self.modes.complete) {
            self.touch_overall(closing.had_input, cx.previous)?;
        }
        // Only an aggregate over windows owes updates, and that shares no state with complete mode.
        let owes_updates = std::mem::take(&mut self.owes_updates);
        let in_full = match owes_updates {
            true => Some(OutputMode::Update),
            false if self.leaders.is_some() => None,
            false => self.modes.complete.then_some(OutputMode::Complete),
        };
        (self.noted_are_due, self.leaders_are_due) =
            (!self.noted.is_empty(), self.leaders.is_some());
        if self.noted_are_due {
            // A pane may be both noted and touched, and must be written once.
            self.note_touched_by_key(cx.watermark)?;
        }
        self.full_result = in_full.map(|mode| FullResult { mode, from: Scan::Start });
        if let Some(mut touched) = self.touched.take() {
            if self.modes.update && !owes_updates {
                self.emit_updates(&mut touched, i64::MAX, cx)?;
                self.results.flush(cx);
            }
            self.rank_touched(&mut touched, cx)?;
            // At the end of the input, as of a table, no more values will come.
            if self.results.columns.sets_aside() && cx.watermark != i64::MAX {
                self.set_aside(&touched, cx.watermark)?;
            }
            touched.clear();
            self.touched = Some(touched);
        }
        self.batch += 1;
        self.groups.roots.start_expiry(cx.watermark);
        Ok(())
    }

    fn close_further(&mut self, cx: &mut StepContext) -> Result<bool> {
        if let Some(full_result) = self.full_result {
            self.emit_in_full(full_result, cx)?;
        } else if self.noted_are_due {
            self.write_noted(cx)?;
            self.noted_are_due = !self.noted.is_empty();
        } else if self.leaders_are_due {
            self.emit_leaders(cx)?;
        } else if let Some(mut due) = self.groups.roots.next_expired()? {
            cx.mode = Some(OutputMode::Append);
            while let Some(id) = due.next(&self.groups.roots, Collection::prefetch_start) {
                self.close_windows(id, cx)?;
            }
        } else {
            return Ok(false);
        }
        self.results.flush(cx);
        Ok(true)
    }

    fn prepare_to_spill(&mut self, cx: &mut StepContext) -> Result<()> {
        self.results.blocks.clear();
        self.note_touched_by_key(cx.watermark)
    }

    fn tables(&mut self) -> Vec<NamedTable<'_>> {
        vec![
            NamedTable::new(GROUPS, &mut self.groups.roots),
            NamedTable::new(PANES, self.groups.pages.table()),
            NamedTable::new(PARTS, self.results.parts.table()),
            NamedTable::new("noted", &mut self.noted),
        ]
    }
}
