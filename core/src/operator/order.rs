//! `order by` and `limit`. Their rows all have the empty key, so one worker gets them all.

use std::sync::Arc;

use super::route::InOrder;
use super::{Closing, NamedTable, Operator, StepContext};
use crate::aggregate::Rank;
use crate::chunk::{Chunk, KeyRef, KeyedRows, Origin, Stamp};
use crate::error::Result;
use crate::state::StateMap;

/// Sorts each batch.
pub(crate) struct Sort<T, F> {
    rank: Arc<F>,
    waiting: InOrder<T>,
}

impl<T, F> Sort<T, F> {
    pub fn new(rank: Arc<F>) -> Self {
        Self { rank, waiting: InOrder::default() }
    }
}

impl<T: Clone + Send + 'static, R: Rank, F: Fn(&T) -> R> Operator for Sort<T, F> {
    fn push(&mut self, _: usize, chunk: Chunk, _: &mut StepContext) -> Result<()> {
        self.waiting.push(chunk);
        Ok(())
    }

    fn close(&mut self, closing: &Closing, cx: &mut StepContext) -> Result<()> {
        if closing.ends_batch {
            let rows = self.waiting.take().into_iter().flat_map(|chunk| chunk.rows);
            let mut rows: Vec<_> = rows.map(|(_, _, row)| ((self.rank)(&row), row)).collect();
            rows.sort_by(|a, b| a.0.rank(&b.0));
            let stamp = |place| Stamp { time: Stamp::UNTIMED, origin: Origin::made(place) };
            cx.emit_rows((0..).zip(rows).map(|(place, (_, row))| (stamp(place), row)).collect());
        }
        Ok(())
    }
}

/// Passes on the first rows of the stream or, where each batch is a whole result, of each batch.
pub(crate) struct Limit<T> {
    limit: u64,
    each_batch: bool,
    waiting: InOrder<T>,
    /// How many rows have been passed on, under the empty key.
    passed: StateMap<u64>,
}

impl<T> Limit<T> {
    pub fn new(limit: u64, each_batch: bool) -> Self {
        Self { limit, each_batch, waiting: InOrder::default(), passed: StateMap::default() }
    }
}

impl<T: Clone + Send + 'static> Operator for Limit<T> {
    fn push(&mut self, _: usize, chunk: Chunk, _: &mut StepContext) -> Result<()> {
        self.waiting.push(chunk);
        Ok(())
    }

    fn close(&mut self, closing: &Closing, cx: &mut StepContext) -> Result<()> {
        let key = KeyRef::new(&[]);
        let mut entry = self.passed.find(key)?;
        for KeyedRows { mut rows, .. } in self.waiting.take() {
            let id = *entry.get_or_insert_with(|| self.passed.insert(key, 0));
            let room = self.limit.saturating_sub(*self.passed.get(id));
            let kept = rows.len().min(usize::try_from(room).unwrap_or(usize::MAX));
            cx.counts.filtered += rows.drain(kept..).len() as u64;
            if kept > 0 {
                *self.passed.edit(id).1 += kept as u64;
                cx.emit_rows(rows.into_iter().map(|(_, stamp, row)| (stamp, row)).collect());
            }
        }
        if let Some(id) = entry.filter(|_| self.each_batch && closing.ends_batch) {
            self.passed.remove(id);
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<NamedTable<'_>> {
        vec![NamedTable::new("passed", &mut self.passed)]
    }
}
