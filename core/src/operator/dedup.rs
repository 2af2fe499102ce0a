//! `distinct`.

use super::route::InOrder;
use super::{Closing, NamedTable, Operator, StepContext};
use crate::chunk::Chunk;
use crate::error::Result;
use crate::state::{Found, NEVER, StateMap};
use crate::time::Boundaries;

/// Passes on the first row of each key, and with `remember` each row that comes more than that long
/// after the last one that it passed on.
///
/// A key is due at the last time that would be dropped. Once the watermark is past that, any row that
/// is not late would be passed on, so evicting the key changes no result.
pub(crate) struct Dedup<V> {
    remember: Option<i64>,
    boundaries: Boundaries,
    waiting: InOrder<V>,
    seen: StateMap<()>,
}

impl<V> Dedup<V> {
    pub fn new(remember: Option<i64>, boundaries: Boundaries) -> Self {
        Self { remember, boundaries, waiting: InOrder::default(), seen: StateMap::default() }
    }
}

impl<V: Clone + Send + 'static> Operator for Dedup<V> {
    fn push(&mut self, _: usize, chunk: Chunk, _: &mut StepContext) -> Result<()> {
        self.waiting.push(chunk);
        Ok(())
    }

    fn close(&mut self, closing: &Closing, cx: &mut StepContext) -> Result<()> {
        for chunk in self.waiting.take() {
            let mut out = Vec::with_capacity(chunk.rows.len());
            let mut rows = self.seen.look_up(&chunk.keys, chunk.rows)?;
            while let Some(Found { key, entry, stamp, value }) = rows.next(&self.seen) {
                let is_forgotten = |id| {
                    self.remember.is_some()
                        && self.boundaries.by_row_time
                        && stamp.time > self.seen.due(id)
                };
                if entry.is_some_and(|id| !is_forgotten(id)) {
                    cx.counts.duplicate += 1;
                    continue;
                }
                let id = entry.unwrap_or_else(|| self.seen.insert(key.of(&chunk.keys), ()));
                if let Some(remember) = self.remember {
                    self.seen.set_due(id, stamp.time.saturating_add(remember).min(NEVER - 1));
                }
                out.push((stamp, value));
            }
            cx.emit_rows(out);
        }
        if closing.ends_batch {
            self.seen.remove_expired(cx.watermark.saturating_sub(self.boundaries.tie))?;
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<NamedTable<'_>> {
        vec![NamedTable::new("seen", &mut self.seen)]
    }
}
