//! The join of two streams. Each row is matched against the other side's stored rows as it comes,
//! and is then stored until the watermark says that no match for it can still come.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::route::split_windowed;
use super::stateless::reject;
use super::{Closing, Operator, StepContext};
use crate::chunk::{Chunk, KeyRef, KeyedRows, Origin, Rows, Stamp};
use crate::error::{BoxError, Result};
use crate::record::Data;
use crate::shape::Keeps;
use crate::state::{BySerde, Id, NEVER, StateMap, Table};

type Span = (i64, i64);
type Condition<L, R> = dyn Fn(&L, &R) -> Result<bool, BoxError> + Send + Sync;

/// How far apart in time two rows may be.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Bound {
    None,
    /// The least and the greatest right time minus left time.
    Range(i64, i64),
    /// The window is at the end of the key.
    Window,
}

/// What a join of any sort does with rows whose keys are equal.
pub(crate) struct Matcher<L, R, F> {
    pub keeps: Keeps,
    pub condition: Option<Arc<Condition<L, R>>>,
    /// Makes the output row, of the window and whichever sides are present.
    pub row: F,
}

impl<L, R, F> Matcher<L, R, F> {
    /// A pair on which the condition fails is a bad row, and no match.
    #[inline]
    pub(super) fn accepts(
        &self,
        left: &L,
        right: &R,
        origin: Origin,
        cx: &mut StepContext,
    ) -> bool {
        self.condition.as_ref().is_none_or(|condition| {
            condition(left, right).unwrap_or_else(|error| {
                reject(origin, error, cx);
                false
            })
        })
    }
}

/// A row's event time, whether it has had a match, and the row.
#[derive(Clone, Serialize, Deserialize)]
struct Stored<T>(i64, bool, T);

type Sides<L, R> = (Vec<Stored<L>>, Vec<Stored<R>>);

pub(crate) struct Join<L, R, F, U> {
    matcher: Arc<Matcher<L, R, F>>,
    bound: Bound,
    rows: StateMap<Sides<L, R>>,
    out: Rows<U>,
}

impl Bound {
    #[inline]
    fn allows(self, left: i64, right: i64) -> bool {
        match self {
            Self::Range(least, greatest) => {
                (least..=greatest).contains(&right.saturating_sub(left))
            }
            Self::None | Self::Window => true,
        }
    }

    /// The watermark at which a row can have no more matches.
    #[inline]
    fn due(self, time: i64, is_left: bool, window: Span) -> i64 {
        match self {
            // Only the end of two tables comes this late.
            Self::None => NEVER - 1,
            Self::Window => window.1,
            Self::Range(least, greatest) => {
                let reach = if is_left { greatest } else { least.saturating_neg() };
                time.saturating_add(reach).saturating_add(1).min(NEVER - 1)
            }
        }
    }

    /// The key if it can equal another, and the window if there is one.
    #[inline]
    fn open(self, key: Option<KeyRef<'_>>) -> Result<(Option<KeyRef<'_>>, Span)> {
        match (self, key) {
            (Self::Window, Some(key)) => {
                split_windowed(key.bytes).map(|(joins, window)| (joins.then_some(key), window))
            }
            _ => Ok((key, (0, 0))),
        }
    }
}

impl<L: Data, R: Data, F, U: Clone + Send + 'static> Join<L, R, F, U>
where
    F: Fn(Span, Option<L>, Option<R>) -> U,
{
    pub fn new(matcher: Arc<Matcher<L, R, F>>, bound: Bound) -> Self {
        let codec = BySerde(|(lefts, rights): &Sides<L, R>| lefts.len() + rights.len());
        Self { matcher, bound, rows: StateMap::with_codec(Arc::new(codec)), out: Vec::new() }
    }

    fn each_row<T>(
        &mut self,
        chunk: KeyedRows<T>,
        cx: &mut StepContext,
        take: impl Fn(&mut Self, Option<KeyRef<'_>>, Stamp, T, &mut StepContext) -> Result<()>,
    ) -> Result<()> {
        self.rows.fetch(&chunk)?;
        let mut rows = chunk.rows.into_iter();
        while let Some((key, stamp, row)) = self.rows.next_row(&mut rows) {
            take(self, key.get(&chunk.keys), stamp, row, cx)?;
        }
        Ok(())
    }

    #[inline]
    fn due_by(&mut self, id: Id, due: i64) {
        if due < self.rows.due(id) {
            self.rows.set_due(id, due);
        }
    }

    #[inline]
    fn left(
        &mut self,
        key: Option<KeyRef<'_>>,
        stamp: Stamp,
        row: L,
        cx: &mut StepContext,
    ) -> Result<()> {
        let (key, window) = self.bound.open(key)?;
        let matcher = &*self.matcher;
        let Some(key) = key else {
            if matcher.keeps.unmatched_left {
                cx.emit_row(&mut self.out, stamp, (matcher.row)(window, Some(row), None));
            }
            return Ok(());
        };
        let id = self.rows.find_or_insert(key, Sides::default);
        let (_, (lefts, rights)) = self.rows.edit(id);
        let mut matched = false;
        for Stored(time, right_matched, right) in rights {
            if self.bound.allows(stamp.time, *time)
                && matcher.accepts(&row, right, stamp.origin, cx)
            {
                (matched, *right_matched) = (true, true);
                if !matcher.keeps.pairs {
                    break;
                }
                let pair = (matcher.row)(window, Some(row.clone()), Some(right.clone()));
                cx.emit_row(&mut self.out, stamp, pair);
            }
        }
        if matcher.keeps.pairs || !matched {
            lefts.push(Stored(stamp.time, matched, row));
            self.due_by(id, self.bound.due(stamp.time, true, window));
        } else if matcher.keeps.matched_left {
            cx.emit_row(&mut self.out, stamp, (matcher.row)(window, Some(row), None));
        }
        Ok(())
    }

    #[inline]
    fn right(
        &mut self,
        key: Option<KeyRef<'_>>,
        stamp: Stamp,
        row: R,
        cx: &mut StepContext,
    ) -> Result<()> {
        let (key, window) = self.bound.open(key)?;
        let matcher = &*self.matcher;
        let Some(key) = key else {
            if matcher.keeps.unmatched_right {
                cx.emit_row(&mut self.out, stamp, (matcher.row)(window, None, Some(row)));
            }
            return Ok(());
        };
        let id = self.rows.find_or_insert(key, Sides::default);
        let (_, (lefts, rights)) = self.rows.edit(id);
        let mut matched = false;
        lefts.retain_mut(|Stored(time, left_matched, left)| {
            if !self.bound.allows(*time, stamp.time)
                || !matcher.accepts(left, &row, stamp.origin, cx)
            {
                return true;
            }
            (matched, *left_matched) = (true, true);
            if matcher.keeps.pairs || matcher.keeps.matched_left {
                let right = matcher.keeps.pairs.then(|| row.clone());
                let joined = (matcher.row)(window, Some(left.clone()), right);
                cx.emit_row(&mut self.out, Stamp { time: *time, ..stamp }, joined);
            }
            matcher.keeps.pairs
        });
        // Most keys of a right side have one row, and a vector's first allocation is for four.
        rights.reserve_exact(usize::from(rights.is_empty()));
        rights.push(Stored(stamp.time, matched, row));
        self.due_by(id, self.bound.due(stamp.time, false, window));
        Ok(())
    }

    fn evict(&mut self, id: Id, cx: &mut StepContext) -> Result<()> {
        let (matcher, bound, out) = (&*self.matcher, self.bound, &mut self.out);
        let watermark = cx.watermark;
        let (key, (lefts, rights)) = self.rows.get(id);
        let key = KeyRef::new(key);
        let (_, window) = bound.open(Some(key))?;
        let stamp = |time| Stamp { time, origin: Origin::made(key.hash) };
        let mut next = NEVER;
        let mut expired = |time, is_left| {
            let due = bound.due(time, is_left, window);
            next = if due > watermark { next.min(due) } else { next };
            due <= watermark
        };
        for Stored(time, matched, row) in lefts {
            if expired(*time, true) && !matched && matcher.keeps.unmatched_left {
                cx.emit_row(out, stamp(*time), (matcher.row)(window, Some(row.clone()), None));
            }
        }
        for Stored(time, matched, row) in rights {
            if expired(*time, false) && !matched && matcher.keeps.unmatched_right {
                cx.emit_row(out, stamp(*time), (matcher.row)(window, None, Some(row.clone())));
            }
        }
        if next == NEVER {
            self.rows.remove(id);
        } else {
            let (_, (lefts, rights)) = self.rows.edit(id);
            lefts.retain(|row| bound.due(row.0, true, window) > watermark);
            rights.retain(|row| bound.due(row.0, false, window) > watermark);
            self.rows.set_due(id, next);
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
            0 => self.each_row(chunk.take(), cx, Self::left),
            _ => self.each_row(chunk.take(), cx, Self::right),
        }
    }

    fn close(&mut self, closing: &Closing, cx: &mut StepContext) -> Result<()> {
        if closing.ends_batch {
            self.rows.take_due(cx.watermark).into_iter().try_for_each(|id| self.evict(id, cx))?;
        }
        cx.emit_rows(std::mem::take(&mut self.out));
        Ok(())
    }

    fn close_further(&mut self, cx: &mut StepContext) -> Result<bool> {
        let Some(due) = self.rows.take_spilled_due(cx.watermark)? else { return Ok(false) };
        due.into_iter().try_for_each(|id| self.evict(id, cx))?;
        cx.emit_rows(std::mem::take(&mut self.out));
        Ok(true)
    }

    fn tables(&mut self) -> Vec<(&'static str, &mut dyn Table)> {
        vec![("rows", &mut self.rows)]
    }
}
