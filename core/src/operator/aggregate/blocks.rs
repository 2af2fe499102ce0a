//! Merges the panes of a sliding window in a time that grows with the logarithm of their number.
//!
//! Time is cut into *blocks* of 4 slides, of 16, of 64 and so on. A window is a few blocks of each
//! size and a few panes at either end, and neighbouring windows share nearly all of them. So the
//! merged state of a block is kept once it has been worked out, until one of its panes changes.
//! That needs nothing but `merge`, and so serves `min` and `max` as it does a sum.
//!
//! Blocks are only a cache. They are not saved, and are worked out again when they are needed.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::window::Span;

/// Each block is made of this many of the next smaller ones.
const PARTS: i64 = 4;

/// One key's panes, as far as blocks need them. A pane is in the span that its last instant is in.
pub(super) trait Panes<S> {
    fn has_any(&mut self, span: Span) -> Result<bool>;
    /// Merges the panes of `span` into a state, in order of time.
    fn merge_all(&mut self, span: Span, into: &mut S) -> Result<()>;
    fn merge(&self, into: &mut S, other: S) -> Result<()>;
}

/// One key's blocks.
pub(super) struct Blocks<S> {
    slide: i64,
    /// The length of the largest block that fits in a window.
    largest: i64,
    /// The state of each block that has panes and is known, by its start and its length.
    known: BTreeMap<(i64, i64), S>,
}

impl<S: Clone + Default> Blocks<S> {
    pub fn new(size: i64, slide: i64) -> Self {
        let largest = slide * PARTS.pow((size / slide).ilog(PARTS));
        Self { slide, largest, known: BTreeMap::new() }
    }

    /// The merged state of the panes of a window.
    pub fn merged(&mut self, window: Span, panes: &mut dyn Panes<S>) -> Result<S> {
        let mut merged = S::default();
        self.merge_span(window, self.largest, panes, &mut merged).map(|()| merged)
    }

    /// Merges a span as whole blocks of `length`, and smaller ones before and after them.
    fn merge_span(
        &mut self,
        span: Span,
        length: i64,
        panes: &mut dyn Panes<S>,
        into: &mut S,
    ) -> Result<()> {
        if span.start == span.end {
            return Ok(());
        } else if length == self.slide {
            return panes.merge_all(span, into);
        }
        let first = (span.start + (-span.start).rem_euclid(length)).min(span.end);
        let last = (span.end - span.end.rem_euclid(length)).max(first);
        self.merge_span(Span { end: first, ..span }, length / PARTS, panes, into)?;
        for start in (0..(last - first) / length).map(|number| first + number * length) {
            let block = Span { start, end: start + length };
            if let Some(state) = self.known.get(&(start, length)) {
                panes.merge(into, state.clone())?;
            } else if panes.has_any(block)? {
                let mut state = S::default();
                self.merge_span(block, length / PARTS, panes, &mut state)?;
                self.known.insert((start, length), state.clone());
                panes.merge(into, state)?;
            }
        }
        self.merge_span(Span { start: last, ..span }, length / PARTS, panes, into)
    }

    /// Forgets the blocks that hold a pane which has changed.
    pub fn forget_around(&mut self, pane: Span) {
        let (last_instant, mut length) = (pane.end - 1, self.largest);
        while length > self.slide {
            self.known.remove(&(last_instant - last_instant.rem_euclid(length), length));
            length /= PARTS;
        }
    }

    /// Forgets the blocks that start before the first window that is still open.
    pub fn forget_before(&mut self, start: i64) {
        while let Some(block) = self.known.first_entry().filter(|block| block.key().0 < start) {
            block.remove();
        }
    }
}
