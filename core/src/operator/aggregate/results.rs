//! Makes an aggregate's output rows from the panes of one key.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::blocks::{Blocks, Panes};
use super::pane::{Pane, Part};
use crate::aggregate::Columns;
use crate::chunk::{CHUNK_ROWS, Chunk, KeyRef, KeyedRows, Origin, Rows, Stamp};
use crate::codec::hash_key;
use crate::error::Result;
use crate::operator::{StepContext, Target};
use crate::shape::OutputMode;
use crate::state::{Items, Pages, Visit};
use crate::window::{Grid, Layout, Span};

/// A window of up to this many panes is merged pane by pane.
const FEW_PANES: usize = 32;

/// Makes the rows of a key, a window and its aggregates.
pub(crate) trait MakeRows<Output, U>:
    Fn(&[u8], Span, Output, &mut dyn FnMut(U)) -> Result<()>
{
}

impl<Output, U, F: Fn(&[u8], Span, Output, &mut dyn FnMut(U)) -> Result<()>> MakeRows<Output, U>
    for F
{
}

/// The aggregates `C` of one step, with what it takes to turn them into rows `U`.
pub(super) struct Results<V, G, C: Columns<V, G>, F, U> {
    pub columns: Arc<C>,
    pub layout: Layout,
    pub parts: Pages<Part>,
    /// For each key with sliding windows of many panes.
    pub blocks: HashMap<Box<[u8]>, Blocks<C::State>>,
    pub make_rows: Arc<F>,
    /// Rows that are not yet a full chunk.
    pub out: Rows<U>,
    /// The same in their place, if each goes with its key. A group's rows stay in one chunk.
    pub keyed: Option<KeyedRows<U>>,
    /// See [`Setup::salt`](crate::operator::Setup::salt).
    pub salt: u64,
    /// Whether one of them is made of so many values that it should not wait for others.
    pub has_large_row: bool,
    pub types: PhantomData<fn(V, G)>,
}

impl<V, G, C: Columns<V, G>, F: MakeRows<C::Output, U>, U: Clone + Send + 'static>
    Results<V, G, C, F, U>
{
    /// The first window that holds a pane and ends after `after`.
    #[inline]
    pub fn next_window(
        &self,
        panes: &mut Items<'_, Pane<C::State>>,
        after: i64,
    ) -> Result<Option<Span>> {
        let last_closed = self.layout.last_closed(after);
        let first = panes.first(|end| *end <= last_closed, |pane| pane.span)?;
        Ok(first.and_then(|span| self.layout.window_after(span, after)))
    }

    /// Emits each window that holds a pane and has one of these `ends`.
    pub fn emit_all(
        &mut self,
        panes: &mut Items<'_, Pane<C::State>>,
        ends: RangeInclusive<i64>,
        cx: &mut StepContext,
    ) -> Result<()> {
        self.each_window(panes, ends, |this, panes, window| this.emit(panes, window, cx))
    }

    /// Adds the rows of all a key's windows to `rows`. Their times are in the order of the emitted ones'.
    pub fn make_all(
        &mut self,
        panes: &mut Items<'_, Pane<C::State>>,
        origin: Origin,
        rows: &mut Rows<U>,
    ) -> Result<()> {
        self.each_window(panes, i64::MIN..=i64::MAX, |this, panes, window| {
            let (output, stamp) = (this.finish(panes, window)?, Stamp { time: window.end, origin });
            (this.make_rows)(panes.key, window, output, &mut |row| rows.push((stamp, row)))
        })
    }

    #[inline]
    fn each_window(
        &mut self,
        panes: &mut Items<'_, Pane<C::State>>,
        ends: RangeInclusive<i64>,
        mut each: impl FnMut(&mut Self, &mut Items<'_, Pane<C::State>>, Span) -> Result<()>,
    ) -> Result<()> {
        if !self.layout.has_windows() {
            return each(self, panes, Span::NO_WINDOW);
        }
        let mut after = ends.start().saturating_sub(1);
        while let Some(window) = self.next_window(panes, after)?
            && window.end <= *ends.end()
        {
            each(self, panes, window)?;
            after = window.end;
        }
        Ok(())
    }

    /// Emits a window that holds a pane.
    pub fn emit(
        &mut self,
        panes: &mut Items<'_, Pane<C::State>>,
        window: Span,
        cx: &mut StepContext,
    ) -> Result<()> {
        let output = self.finish(panes, window)?;
        let time = if self.layout.has_windows() { window.end - 1 } else { cx.previous };
        let mut group = hash_key(panes.key);
        if cx.mode == Some(OutputMode::Update) {
            // A sink that deletes finds the rows that an update replaces by their origin.
            group ^= self.salt ^ hash_key(&window.end.to_le_bytes());
        }
        let stamp = Stamp { time, origin: Origin::made(group) };
        (self.make_rows)(panes.key, window, output, &mut |row| match &mut self.keyed {
            Some(keyed) => keyed.push(Some(KeyRef::new(panes.key)), stamp, row),
            None => cx.emit_row(&mut self.out, stamp, row),
        })?;
        let is_full = self.keyed.as_ref().is_some_and(|keyed| keyed.rows.len() >= CHUNK_ROWS);
        if std::mem::take(&mut self.has_large_row) || is_full {
            self.flush(cx);
        }
        Ok(())
    }

    fn finish(&mut self, panes: &mut Items<'_, Pane<C::State>>, window: Span) -> Result<C::Output> {
        let (key, columns, parts) = (panes.key, &*self.columns, &mut self.parts);
        // A state that keeps every value is as large as its panes together, so blocks would save nothing.
        if let Layout::Grid(Grid::Fixed { size, slide, .. }) = self.layout
            && size / slide > FEW_PANES as i64
            && panes.root.len() > FEW_PANES
            && !columns.sets_aside()
        {
            let blocks = self.blocks.entry(key.into()).or_insert_with(|| Blocks::new(size, slide));
            let mut panes = KeyPanes { panes, merge: &|into, other| columns.merge(into, other) };
            return columns.finish(&blocks.merged(window, &mut panes)?);
        }
        let (mut output, mut merged) = (None, C::State::default());
        let is_before = |end: &i64| *end <= window.start && window != Span::NO_WINDOW;
        panes.scan(is_before, |pane| {
            if pane.span.end > window.end {
                return Ok(Visit::Stop);
            }
            pane.load_parts(key, columns, parts)?;
            self.has_large_row |= pane.has_parts();
            // Only a sliding window is made of several panes. Any other needs no copy of its state.
            if pane.span == window {
                output = Some(columns.finish(&pane.state)?);
                return Ok(Visit::Stop);
            }
            columns.merge(&mut merged, pane.state.clone()).map(|()| Visit::Next)
        })?;
        output.map_or_else(|| columns.finish(&merged), Ok)
    }

    /// A key's blocks, if it has any.
    #[inline]
    pub fn blocks_of(&mut self, key: &[u8]) -> Option<&mut Blocks<C::State>> {
        if self.blocks.is_empty() { None } else { self.blocks.get_mut(key) }
    }

    /// Passes on the rows that have been made, in the mode that they were made for.
    pub fn flush(&mut self, cx: &mut StepContext) {
        match &mut self.keyed {
            Some(keyed) => cx.emit(Target::Local, Chunk::keyed(std::mem::take(keyed))),
            None => cx.emit_rows(std::mem::take(&mut self.out)),
        }
    }
}

struct KeyPanes<'a, 'b, S: Send + 'static> {
    panes: &'a mut Items<'b, Pane<S>>,
    merge: &'a dyn Fn(&mut S, S) -> Result<()>,
}

impl<S: Clone + Send + 'static> Panes<S> for KeyPanes<'_, '_, S> {
    fn has_any(&mut self, span: Span) -> Result<bool> {
        let first = self.panes.first(|end| *end <= span.start, |pane| pane.span.end)?;
        Ok(first.is_some_and(|end| end <= span.end))
    }

    fn merge_all(&mut self, span: Span, into: &mut S) -> Result<()> {
        let merge = |pane: &mut Pane<S>| match pane.span.end <= span.end {
            true => (self.merge)(into, pane.state.clone()).map(|()| Visit::Next),
            false => Ok(Visit::Stop),
        };
        self.panes.scan(|end| *end <= span.start, merge)
    }

    fn merge(&self, into: &mut S, other: S) -> Result<()> {
        (self.merge)(into, other)
    }
}
