//! The operator for two streams. A left row waits in a [`TimeBuffer`] until the watermark of both sides
//! is past it, and so until every version up to its time has come.

use std::sync::Arc;

use super::versions::Versions;
use crate::chunk::{Chunk, KeyedRows, Rows};
use crate::error::Result;
use crate::operator::route::InOrder;
use crate::operator::time_buffer::{TimeBuffer, Timed, released, ties};
use crate::operator::{Closing, Matcher, NamedTable, Operator, StepContext};
use crate::record::Data;
use crate::window::Span;

pub(crate) struct AsOf<L: Data, R: Data, F, U> {
    matcher: Arc<Matcher<L, R, F>>,
    lefts: TimeBuffer<L>,
    /// The tick's versions, if they are a stream's.
    rights: InOrder<R>,
    /// Otherwise its insertions and its deletions. Those of one row come from one worker, in order.
    changes: [Vec<KeyedRows<R>>; 2],
    versions: Versions<R>,
    out: Rows<U>,
}

impl<L: Data, R: Data, F, U> AsOf<L, R, F, U> {
    pub fn new(matcher: Arc<Matcher<L, R, F>>, reach: Option<i64>, is_changing: bool) -> Self {
        let (rights, changes, out) = Default::default();
        let versions = Versions::new(reach, is_changing);
        Self { matcher, lefts: TimeBuffer::new(), rights, changes, versions, out }
    }
}

impl<L: Data, R: Data, F, U: Data> Operator for AsOf<L, R, F, U>
where
    F: Fn(Span, Option<L>, Option<R>) -> U,
{
    fn push(&mut self, port: usize, chunk: Chunk, _: &mut StepContext) -> Result<()> {
        match port {
            0 => self.lefts.push(chunk),
            _ if self.versions.is_changing => {
                self.changes[usize::from(chunk.retracts)].push(chunk.take())
            }
            _ => self.rights.push(chunk),
        }
        Ok(())
    }

    fn close(&mut self, closing: &Closing, cx: &mut StepContext) -> Result<()> {
        let [insertions, deletions] = std::mem::take(&mut self.changes);
        self.rights
            .take()
            .into_iter()
            .chain(insertions)
            .try_for_each(|it| self.versions.add(it))?;
        deletions.into_iter().try_for_each(|chunk| self.versions.end(chunk))?;
        if closing.evicts {
            // No version is looked at for this until the left rows have all had theirs.
            self.versions.start_expiry(cx.watermark);
        }
        self.lefts.close(closing, cx)
    }

    fn close_further(&mut self, cx: &mut StepContext) -> Result<bool> {
        let Self { matcher, lefts, versions, out, .. } = self;
        let Some(due) = lefts.next_due()? else { return versions.evict_further(cx.watermark) };
        versions.bring_back(due.iter().map(|id| lefts.key(*id)))?;
        let mut rows = Vec::new();
        for id in due {
            lefts.take(id, cx.watermark, &mut rows, |key, rows: &mut Vec<Timed<L>>| {
                let (entry, mut rows) = (versions.find(key)?, rows.drain(..));
                while let rest @ [first, ..] = rows.as_slice() {
                    let (time, peers) = (first.place, ties(rest));
                    let version = entry.map(|id| versions.at(id, time)).transpose()?.flatten();
                    let copies = std::iter::repeat_n(version, peers);
                    for ((nth, version), left) in (0..).zip(copies).zip(rows.by_ref()) {
                        let left = (released(key, time, nth), left.value);
                        matcher.emit_with_version(left, version, out, cx);
                    }
                }
                Ok(())
            })?;
        }
        cx.emit_rows(std::mem::take(out));
        Ok(true)
    }

    fn tables(&mut self) -> Vec<NamedTable<'_>> {
        self.lefts.tables().into_iter().chain(self.versions.tables()).collect()
    }
}
