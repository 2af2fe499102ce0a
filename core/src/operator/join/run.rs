//! The operator. A row finds its matches by a range of time, and a key is due when the first of its
//! rows is.

use std::sync::Arc;

use super::bound::{Bound, Side};
use super::stored::{LEFT, RIGHT, ROWS, Rows, Stored};
use super::waiting::{Unplaced, Waiting};
use crate::chunk::{self, Chunk, KeyRef, KeyedRows, Origin, Stamp};
use crate::error::Result;
use crate::operator::{Closing, Matcher, NamedTable, Operator, StepContext};
use crate::record::Data;
use crate::state::{BySerde, Found, Id, Pages, StateMap, Visit};
use crate::window::Span;

pub(crate) struct Join<L: Data, R: Data, F, U> {
    matcher: Arc<Matcher<L, R, F>>,
    bound: Bound,
    /// Each key's left and right rows.
    rows: StateMap<(Waiting<L>, Waiting<R>)>,
    left_pages: Pages<Rows<L>>,
    right_pages: Pages<Rows<R>>,
    unplaced: (Unplaced<L>, Unplaced<R>),
    /// The keys that have got a list in this batch which is too long to be saved whole.
    long_keys: Vec<Box<[u8]>>,
    /// Whether the tick that is closing ends its batch.
    ends_batch: bool,
    /// Rows that are not yet a full chunk.
    out: chunk::Rows<U>,
}

impl<L: Data, R: Data, F, U: Clone + Send + 'static> Join<L, R, F, U>
where
    F: Fn(Span, Option<L>, Option<R>) -> U,
{
    pub fn new(matcher: Arc<Matcher<L, R, F>>, bound: Bound) -> Self {
        let codec = BySerde::<(Waiting<L>, Waiting<R>)> {
            rows: |(lefts, rights)| lefts.rows.len() + rights.rows.len(),
            heap: |(lefts, rights)| lefts.rows.heap() + rights.rows.heap(),
        };
        Self {
            matcher,
            bound,
            rows: StateMap::with_codec(Arc::new(codec)),
            left_pages: Rows::pages(),
            right_pages: Rows::pages(),
            unplaced: (Unplaced::new(), Unplaced::new()),
            long_keys: Vec::new(),
            ends_batch: false,
            out: Vec::new(),
        }
    }

    /// Calls `take` with each row, its window, and its key's entry if the key can equal another.
    fn each_row<T>(
        &mut self,
        KeyedRows { keys, rows }: KeyedRows<T>,
        cx: &mut StepContext,
        prefetch: impl Fn(&(Waiting<L>, Waiting<R>)),
        take: impl Fn(&mut Self, Option<Id>, Span, Stamp, T, &mut StepContext) -> Result<()>,
    ) -> Result<()> {
        let mut rows = self.rows.look_up(&keys, rows)?;
        while let Some(Found { key, entry, stamp, value }) =
            rows.next_prefetching(&self.rows, &prefetch)
        {
            let (key, window) = self.bound.split_key(key.get(&keys));
            let id = entry.or_else(|| key.map(|key| self.rows.insert(key, Default::default())));
            take(self, id, window, stamp, value, cx)?;
        }
        Ok(())
    }

    #[inline]
    fn take_left(
        &mut self,
        id: Option<Id>,
        window: Span,
        stamp: Stamp,
        row: L,
        cx: &mut StepContext,
    ) -> Result<()> {
        let (matcher, bound, out) = (&*self.matcher, self.bound, &mut self.out);
        let Some(id) = id else {
            if matcher.keeps.unmatched_left {
                cx.emit_row(out, stamp, (matcher.row)(window, Some(row), None));
            }
            return Ok(());
        };
        let (key, (lefts, rights)) = self.rows.edit(id);
        let mut matched = false;
        let is_too_early = |time: &i64| bound.compare(stamp.time, *time).is_lt();
        rights.in_order(key, &mut self.right_pages)?.scan(is_too_early, |right| {
            if bound.compare(stamp.time, right.time).is_gt() {
                return Ok(Visit::Stop);
            } else if !matcher.accepts(&row, &right.row, stamp.origin, cx) {
                return Ok(Visit::Next);
            }
            matched = true;
            // For a semi or anti join, one match settles it.
            if !matcher.keeps.pairs {
                return Ok(Visit::Stop);
            }
            let pair = (matcher.row)(window, Some(row.clone()), Some(right.row.clone()));
            cx.emit_row(out, stamp, pair);
            Ok(right.note_match())
        })?;
        if matcher.keeps.pairs || !matched {
            let stored = Stored { time: stamp.time, matched, row };
            lefts.add((key, id), stored, &mut self.long_keys, &mut self.unplaced.0);
            self.rows.set_due_by(id, bound.due(Side::Left, stamp.time, window));
        } else if matcher.keeps.matched_left {
            cx.emit_row(out, stamp, (matcher.row)(window, Some(row), None));
        }
        Ok(())
    }

    #[inline]
    fn take_right(
        &mut self,
        id: Option<Id>,
        window: Span,
        stamp: Stamp,
        row: R,
        cx: &mut StepContext,
    ) -> Result<()> {
        let (matcher, bound, out) = (&*self.matcher, self.bound, &mut self.out);
        let Some(id) = id else {
            if matcher.keeps.unmatched_right {
                cx.emit_row(out, stamp, (matcher.row)(window, None, Some(row)));
            }
            return Ok(());
        };
        let (key, (lefts, rights)) = self.rows.edit(id);
        let mut matched = false;
        let is_too_early = |time: &i64| bound.compare(*time, stamp.time).is_gt();
        lefts.in_order(key, &mut self.left_pages)?.scan(is_too_early, |left| {
            if bound.compare(left.time, stamp.time).is_lt() {
                return Ok(Visit::Stop);
            } else if !matcher.accepts(&left.row, &row, stamp.origin, cx) {
                return Ok(Visit::Next);
            }
            matched = true;
            if matcher.keeps.pairs || matcher.keeps.matched_left {
                let right = matcher.keeps.pairs.then(|| row.clone());
                let joined = (matcher.row)(window, Some(left.row.clone()), right);
                cx.emit_row(out, Stamp { time: left.time, ..stamp }, joined);
            }
            // A semi or anti join is done with a left row at its first match.
            Ok(if matcher.keeps.pairs { left.note_match() } else { Visit::Remove })
        })?;
        let stored = Stored { time: stamp.time, matched, row };
        rights.add((key, id), stored, &mut self.long_keys, &mut self.unplaced.1);
        self.rows.set_due_by(id, bound.due(Side::Right, stamp.time, window));
        Ok(())
    }

    /// Once a batch has evicted what it can, cuts the lists that are still long into pages.
    fn cut_long_lists(&mut self) -> Result<()> {
        while let Some(key) = self.long_keys.pop_if(|_| self.ends_batch) {
            let Some(id) = self.rows.find(KeyRef::new(&key))? else { continue };
            let (key, (lefts, rights)) = self.rows.edit(id);
            lefts.in_order(key, &mut self.left_pages)?;
            rights.in_order(key, &mut self.right_pages)?;
        }
        Ok(())
    }

    /// Removes a key's rows that can have no more matches, and emits those that an outer join keeps.
    fn evict(&mut self, id: Id, cx: &mut StepContext) -> Result<()> {
        let (matcher, bound, out) = (&*self.matcher, self.bound, &mut self.out);
        let (key, (lefts, rights)) = self.rows.edit_unsaved(id);
        let (hashed, watermark) = (KeyRef::new(key), cx.watermark);
        let (_, window) = bound.split_key(Some(hashed));
        let mut emit = |time, left, right| {
            let stamp = Stamp { time, origin: Origin::made(hashed.hash) };
            cx.emit_row(out, stamp, (matcher.row)(window, left, right));
        };
        let next_left = lefts.remove_expired(
            (key, &mut self.left_pages),
            |time| bound.due(Side::Left, time, window),
            watermark,
            matcher.keeps.unmatched_left.then_some(&mut |time, row| emit(time, Some(row), None)),
        )?;
        let next_right = rights.remove_expired(
            (key, &mut self.right_pages),
            |time| bound.due(Side::Right, time, window),
            watermark,
            matcher.keeps.unmatched_right.then_some(&mut |time, row| emit(time, None, Some(row))),
        )?;
        match next_left.into_iter().chain(next_right).min() {
            Some(next) => self.rows.set_due(id, next),
            None => drop(self.rows.remove(id)),
        }
        Ok(())
    }
}

impl<L: Data, R: Data, F, U: Clone + Send + 'static> Operator for Join<L, R, F, U>
where
    F: Fn(Span, Option<L>, Option<R>) -> U,
{
    fn push(&mut self, port: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        match port {
            0 => self.each_row(chunk.take(), cx, |key| key.0.rows.prefetch_end(), Self::take_left),
            _ => self.each_row(chunk.take(), cx, |key| key.1.rows.prefetch_end(), Self::take_right),
        }?;
        self.unplaced.0.place(&mut self.rows, |key| &mut key.0, &mut self.left_pages)?;
        self.unplaced.1.place(&mut self.rows, |key| &mut key.1, &mut self.right_pages)
    }

    fn close(&mut self, closing: &Closing, cx: &mut StepContext) -> Result<()> {
        self.ends_batch = closing.ends_batch;
        if closing.evicts {
            self.rows.start_expiry(cx.watermark);
        }
        cx.emit_rows(std::mem::take(&mut self.out));
        Ok(())
    }

    fn close_further(&mut self, cx: &mut StepContext) -> Result<bool> {
        let Some(mut due) = self.rows.next_expired()? else {
            return self.cut_long_lists().map(|()| false);
        };
        while let Some(id) = due.next(&self.rows, |(lefts, _)| lefts.rows.prefetch_start()) {
            self.evict(id, cx)?;
        }
        cx.emit_rows(std::mem::take(&mut self.out));
        Ok(true)
    }

    fn tables(&mut self) -> Vec<NamedTable<'_>> {
        vec![
            NamedTable::new(ROWS, &mut self.rows),
            NamedTable::new(LEFT, self.left_pages.table()),
            NamedTable::new(RIGHT, self.right_pages.table()),
        ]
    }
}
