//! The history of a `latest by`: every row that a key has had, and when it gave way to the next.
//!
//! The step itself emits only the last row of a tick. Here rows wait for the watermark, and each time
//! at which a key has rows gives a change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::latest::LatestRules;
use super::outgoing::{Outgoing, decode_rows};
use crate::aggregate::Rank;
use crate::chunk::{Chunk, KeyRef, Origin, Stamp};
use crate::codec::Encoded;
use crate::error::Result;
use crate::operator::time_buffer::{TimeBuffer, Timed, ties};
use crate::operator::{Closing, NamedTable, Operator, StepContext};
use crate::record::Data;
use crate::state::StateMap;

/// A key's latest row. A deleted key keeps its time and order, so that an older row does not bring it back.
#[derive(Clone, Serialize, Deserialize)]
struct Held<R> {
    time: i64,
    order: Option<R>,
    row: Option<Encoded>,
}

pub(crate) struct LatestHistory<V: Data, R, U> {
    buffer: TimeBuffer<V>,
    table: Table<V, R, U>,
}

struct Table<V, R, U> {
    rules: Arc<LatestRules<V, R, U>>,
    held: StateMap<Held<R>>,
    out: Outgoing,
}

impl<V: Data, R: Rank, U: Data> LatestHistory<V, R, U> {
    pub fn new(rules: Arc<LatestRules<V, R, U>>) -> Self {
        let (held, out) = (StateMap::default(), Outgoing::new(decode_rows::<U>()));
        Self { buffer: TimeBuffer::new(), table: Table { rules, held, out } }
    }
}

impl<V: Data, R: Rank, U: Data> Table<V, R, U> {
    fn take(
        &mut self,
        key: KeyRef<'_>,
        rows: &mut Vec<Timed<V>>,
        cx: &mut StepContext,
    ) -> Result<()> {
        let new = Held { time: i64::MIN, order: None, row: None };
        let id = self.held.find(key)?.unwrap_or_else(|| self.held.insert(key, new));
        let ((_, held), mut rows) = (self.held.edit(id), rows.drain(..));
        while let rest @ [first, ..] = rows.as_slice() {
            let (time, peers, mut latest) = (first.place, ties(rest), None);
            for row in rows.by_ref().take(peers) {
                let order = self.rules.order.as_ref().map(|order| order(&row.value));
                let both = order.as_ref().zip(held.order.as_ref());
                if time < held.time {
                    cx.counts.late += 1;
                } else if both.is_some_and(|(new, held)| new.rank(held).is_lt()) {
                    cx.counts.filtered += 1;
                } else {
                    (held.time, held.order, latest) = (time, order, Some(row.value));
                }
            }
            let Some(latest) = latest else { continue };
            let is_deleted = self.rules.deletes.as_ref().is_some_and(|deletes| deletes(&latest));
            // The join reports the late rows that reach it, and a deletion is no row.
            cx.counts.late += u64::from(is_deleted && time < cx.previous);
            let new = (!is_deleted).then(|| Encoded::of(&(self.rules.row)(latest))).transpose()?;
            let stamp = Stamp { time, origin: Origin::in_table(key.hash, false) };
            for (row, weight) in [(std::mem::replace(&mut held.row, new.clone()), -1), (new, 1)] {
                row.map_or(Ok(()), |row| self.out.push(stamp, row, weight, cx))?;
            }
        }
        Ok(())
    }
}

impl<V: Data, R: Rank, U: Data> Operator for LatestHistory<V, R, U> {
    fn push(&mut self, _: usize, chunk: Chunk, _: &mut StepContext) -> Result<()> {
        self.buffer.push(chunk);
        Ok(())
    }

    fn close(&mut self, closing: &Closing, cx: &mut StepContext) -> Result<()> {
        self.buffer.close(closing, cx)
    }

    fn close_further(&mut self, cx: &mut StepContext) -> Result<bool> {
        let Self { buffer, table } = self;
        let Some(due) = buffer.next_due()? else { return Ok(false) };
        table.held.bring_back(due.iter().map(|id| buffer.key(*id)))?;
        let mut rows = Vec::new();
        for id in due {
            buffer.take(id, cx.watermark, &mut rows, |key, rows| table.take(key, rows, cx))?;
        }
        table.out.flush(cx).map(|()| true)
    }

    fn tables(&mut self) -> Vec<NamedTable<'_>> {
        let mut tables = Vec::from(self.buffer.tables());
        tables.push(NamedTable::new("latest", &mut self.table.held));
        tables
    }
}
