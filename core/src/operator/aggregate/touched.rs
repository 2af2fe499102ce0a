//! What an aggregate does with the panes that a batch has touched: it writes their updates, ranks
//! their keys and sets their values aside. Before a spill it moves them to its notes.

use super::groups::{Aggregate, Touched};
use super::leaders::Leaders;
use super::results::{MakeRows, Results};
use crate::aggregate::Columns;
use crate::chunk::KeyRef;
use crate::error::Result;
use crate::operator::StepContext;
use crate::shape::OutputMode;
use crate::state::{Id, Table, Visit};

impl<V: 'static, G: 'static, C: Columns<V, G>, F: MakeRows<C::Output, U>, U: Clone + Send + 'static>
    Aggregate<V, G, C, F, U>
{
    /// Emits each open window that holds a touched pane and ends by `last_end`, once.
    pub(super) fn emit_updates(
        &mut self,
        touched: &mut [Touched],
        last_end: i64,
        cx: &mut StepContext,
    ) -> Result<()> {
        cx.mode = Some(OutputMode::Update);
        if !self.results.layout.has_windows() {
            for Touched { group, span } in touched {
                self.results.emit(&mut self.groups.edit_unsaved(*group), *span, cx)?;
            }
            return Ok(());
        }
        sort_by_group_and_time(touched);
        for of_group in touched.chunk_by(|a, b| a.group == b.group) {
            let (mut panes, mut after) = (self.groups.edit_unsaved(of_group[0].group), cx.previous);
            for Touched { span, .. } in of_group {
                while let Some(window) = self.results.layout.window_after(*span, after)
                    && window.end <= last_end
                {
                    self.results.emit(&mut panes, window, cx)?;
                    after = window.end;
                }
            }
        }
        Ok(())
    }

    /// Sets values aside in the touched panes, but for those that are about to go anyway.
    pub(super) fn set_aside(&mut self, touched: &[Touched], watermark: i64) -> Result<()> {
        let Results { columns, layout, parts, .. } = &mut self.results;
        for &Touched { group, span } in touched {
            let (mut panes, mut is_first) = (self.groups.edit(group), true);
            let key = panes.key;
            // A session may have grown since. It is still the first pane from that end on.
            panes.scan(
                |end| *end < span.end,
                |pane| {
                    let closes = !self.modes.complete && layout.is_closed(pane.span.end, watermark);
                    if !std::mem::take(&mut is_first) || closes {
                        return Ok(Visit::Stop);
                    }
                    pane.set_aside(key, &**columns, parts).map(|()| Visit::Changed)
                },
            )?;
        }
        Ok(())
    }

    /// Prepares to close windows before the batch has ended. A window's update is still written only
    /// once in the batch: now if it closes, and else at the end.
    pub(super) fn start_eviction_within_batch(&mut self, cx: &mut StepContext) -> Result<()> {
        if self.groups.roots.next_due().is_none_or(|due| due > cx.watermark) {
            return Ok(());
        }
        // No pane that goes may stay listed, since its key's id can be given to another.
        self.noted_may_close = !self.noted.is_empty();
        if self.noted_may_close {
            self.note_touched_by_key(cx.watermark)?;
        } else if let Some(mut touched) = self.touched.take() {
            if self.modes.update {
                self.emit_updates(&mut touched, cx.watermark, cx)?;
                self.results.flush(cx);
                touched.retain(|pane| !self.results.layout.is_closed(pane.span.end, cx.watermark));
            } else {
                self.set_aside(&touched, cx.watermark)?;
                touched.clear();
                self.batch += 1;
            }
            self.touched = Some(touched);
        }
        self.groups.roots.start_expiry(cx.watermark);
        Ok(())
    }

    /// Moves what the batch's end needs of the touched panes to the notes, which hold no ids.
    pub(super) fn note_touched_by_key(&mut self, watermark: i64) -> Result<()> {
        let Some(mut touched) = self.touched.as_mut().map(std::mem::take) else { return Ok(()) };
        if self.results.columns.sets_aside() {
            self.set_aside(&touched, watermark)?;
        }
        // A pane's next row lists it again.
        self.batch += 1;
        let writes_updates = self.modes.update && !self.owes_updates;
        if !writes_updates && !self.leaders.as_ref().is_some_and(Leaders::has_ranked_all) {
            return Ok(());
        }
        sort_by_group_and_time(&mut touched);
        for of_group in touched.chunk_by(|a, b| a.group == b.group) {
            let spans = of_group.iter().map(|touched| touched.span).collect();
            self.noted.add(self.groups.roots.key(of_group[0].group), spans, |spans, more| {
                spans.extend(more);
                spans.sort_by_key(|span| span.end);
                spans.dedup();
            })?;
        }
        Ok(())
    }

    /// Ranks the keys of these panes anew.
    pub(super) fn rank_touched(
        &mut self,
        touched: &mut [Touched],
        cx: &mut StepContext,
    ) -> Result<()> {
        let Some(leaders) = self.leaders.as_mut().filter(|leaders| leaders.has_ranked_all()) else {
            return Ok(());
        };
        sort_by_group_and_time(touched);
        for of_group in touched.chunk_by(|a, b| a.group == b.group) {
            let mut panes = self.groups.edit_unsaved(of_group[0].group);
            let key = panes.key;
            leaders.rank(
                key,
                |origin, rows| self.results.make_all(&mut panes, origin, rows),
                cx,
            )?;
        }
        Ok(())
    }

    /// Does for some of the noted keys what the end of a batch does for touched ones.
    pub(super) fn write_noted(&mut self, cx: &mut StepContext) -> Result<()> {
        let mut touched = Vec::new();
        for (key, spans) in self.noted.take_some(&mut self.groups.roots)? {
            let group = self.groups.roots.find(KeyRef::new(&key))?;
            let group = group.expect("a key loses its note with its last open window");
            touched.extend(spans.into_iter().map(|span| Touched { group, span }));
        }
        if self.modes.update {
            self.emit_updates(&mut touched, i64::MAX, cx)?;
        }
        self.rank_touched(&mut touched, cx)
    }

    /// Writes the noted updates of those windows of a key that close within the batch.
    pub(super) fn write_noted_before_closing(
        &mut self,
        group: Id,
        cx: &mut StepContext,
    ) -> Result<()> {
        let Some(mut spans) = self.noted.take(self.groups.roots.key(group))? else { return Ok(()) };
        let mut touched: Vec<_> = spans.iter().map(|&span| Touched { group, span }).collect();
        // The rows that wait are of the windows that have just closed, in append mode.
        self.results.flush(cx);
        self.emit_updates(&mut touched, cx.watermark, cx)?;
        self.results.flush(cx);
        cx.mode = Some(OutputMode::Append);
        spans.retain(|span| !self.results.layout.is_closed(span.end, cx.watermark));
        if spans.is_empty() {
            Ok(())
        } else {
            self.noted.add(self.groups.roots.key(group), spans, |_, _| {})
        }
    }
}

fn sort_by_group_and_time(touched: &mut [Touched]) {
    touched.sort_unstable_by_key(|touched| (touched.group, touched.span.end));
}
