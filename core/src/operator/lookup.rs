//! The join of a stream with a table, which every worker of a process shares. It needs no exchange.

use std::sync::Arc;

use hashbrown::HashTable;

use super::route::InOrder;
use super::{Matcher, Operator, StepContext};
use crate::chunk::{Chunk, KeyRef, KeyedRows};
use crate::error::Result;
use crate::window::Span;

pub(crate) struct LookupTable<R>(HashTable<RowsOfKey<R>>);

struct RowsOfKey<R> {
    hash: u64,
    key: Box<[u8]>,
    /// In source order.
    rows: Vec<R>,
}

impl<R: 'static> LookupTable<R> {
    pub fn new(chunks: Vec<Chunk>) -> Self {
        let (mut table, mut all) = (HashTable::<RowsOfKey<R>>::new(), InOrder::<R>::default());
        chunks.into_iter().for_each(|chunk| all.push(chunk));
        for KeyedRows { keys, rows } in all.take() {
            for (span, _, row) in rows {
                let Some(KeyRef { bytes, hash }) = span.get(&keys) else { continue };
                let entry = table.entry(hash, |entry| *entry.key == *bytes, |entry| entry.hash);
                let new = || RowsOfKey { hash, key: bytes.into(), rows: Vec::with_capacity(1) };
                entry.or_insert_with(new).get_mut().rows.push(row);
            }
        }
        Self(table)
    }

    #[inline]
    fn get(&self, key: Option<KeyRef<'_>>) -> &[R] {
        let entry = key.and_then(|key| self.0.find(key.hash, |entry| *entry.key == *key.bytes));
        entry.map_or(&[], |entry| &entry.rows)
    }
}

/// The stream is on the left.
pub(crate) struct Lookup<L, R, F>(pub Arc<Matcher<L, R, F>>);

impl<L: Clone + 'static, R: Clone + 'static, U: Clone + Send + 'static, F> Operator
    for Lookup<L, R, F>
where
    F: Fn(Span, Option<L>, Option<R>) -> U,
{
    fn push(&mut self, _: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        let KeyedRows { keys, rows } = chunk.take::<KeyedRows<L>>();
        let table = cx.table.take().expect("tables are loaded before a run");
        let table: &LookupTable<R> = table.downcast_ref().expect("the step has built its table");
        let (matcher, mut out) = (&*self.0, Vec::with_capacity(rows.len()));
        let joined =
            |left, right: Option<&R>| (matcher.row)(Span::NO_WINDOW, Some(left), right.cloned());
        for (span, stamp, left) in rows {
            // A match is emitted one step late, so that the last one can take the row itself.
            let mut last = None;
            for right in table.get(span.get(&keys)) {
                if matcher.accepts(&left, right, stamp.origin, cx) {
                    match last.replace(right) {
                        _ if !matcher.keeps.pairs => break,
                        Some(earlier) => out.push((stamp, joined(left.clone(), Some(earlier)))),
                        None => {}
                    }
                }
            }
            match last {
                Some(_) if matcher.keeps.pairs => out.push((stamp, joined(left, last))),
                Some(_) if matcher.keeps.matched_left => out.push((stamp, joined(left, None))),
                None if matcher.keeps.unmatched_left => out.push((stamp, joined(left, None))),
                _ => cx.counts.filtered += 1,
            }
        }
        cx.emit_rows(out);
        Ok(())
    }
}
