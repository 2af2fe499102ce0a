//! The join of a stream with a table, which every worker of a process shares. It needs no exchange.

use std::sync::Arc;

use super::lookup_table::LookupTable;
use super::{Matcher, Operator, StepContext};
use crate::chunk::{Chunk, KeyedRows};
use crate::error::Result;
use crate::window::Span;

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
            for right in span.get(&keys).map_or(&[][..], |key| table.get(key)) {
                if matcher.accepts(&left, right, stamp.origin, cx) {
                    match last.replace(right) {
                        _ if !matcher.keeps.pairs => break,
                        Some(earlier) => {
                            cx.emit_row(&mut out, stamp, joined(left.clone(), Some(earlier)))
                        }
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
