//! `distinct`.

use super::route::InOrder;
use super::{Closing, NamedTable, Operator, StepContext};
use crate::chunk::Chunk;
use crate::error::Result;
use crate::state::{Found, NEVER, StateMap};

/// Passes on the first row of each key.
pub(crate) struct Dedup<V> {
    /// A key is forgotten once the watermark is this far past the row that was kept.
    remember: Option<i64>,
    waiting: InOrder<V>,
    seen: StateMap<()>,
}

impl<V> Dedup<V> {
    pub fn new(remember: Option<i64>) -> Self {
        Self { remember, waiting: InOrder::default(), seen: StateMap::default() }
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
                if entry.is_some() {
                    cx.counts.duplicate += 1;
                    continue;
                }
                let id = self.seen.insert(key.of(&chunk.keys), ());
                if let Some(remember) = self.remember {
                    self.seen.set_due(id, stamp.time.saturating_add(remember).min(NEVER - 1));
                }
                out.push((stamp, value));
            }
            cx.emit_rows(out);
        }
        if closing.ends_batch {
            self.seen.remove_expired(cx.watermark)?;
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<NamedTable<'_>> {
        vec![NamedTable::new("seen", &mut self.seen)]
    }
}
