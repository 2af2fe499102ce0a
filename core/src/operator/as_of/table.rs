//! The join of a stream with a table of versions. They are all there, so no row waits.

use std::marker::PhantomData;
use std::sync::Arc;

use crate::chunk::{Chunk, KeyedRows, Origin, Stamp};
use crate::error::Result;
use crate::operator::{LookupTable, Matcher, Operator, StepContext, Target};
use crate::record::Data;
use crate::window::Span;

/// Puts each of the table's rows beside its time, and has the table keep a key's rows in that order.
pub(crate) struct DateVersions<R>(pub PhantomData<fn(R)>);

impl<R: Data> Operator for DateVersions<R> {
    fn push(&mut self, _: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        let KeyedRows { keys, rows } = chunk.take::<KeyedRows<R>>();
        // Rows that a step has made are in order of time, and then of origin.
        let dated = |(key, Stamp { time, origin }, row)| {
            (key, Stamp { time, origin: Origin::made(origin.0) }, (time, row))
        };
        let rows = rows.into_iter().map(dated).collect();
        cx.emit(Target::Local, Chunk::keyed(KeyedRows { keys, rows }));
        Ok(())
    }
}

pub(crate) struct AsOfTable<L, R, F> {
    pub matcher: Arc<Matcher<L, R, F>>,
    /// How long after its time a version can match.
    pub reach: Option<i64>,
}

impl<L: Data, R: Data, U: Data, F: Fn(Span, Option<L>, Option<R>) -> U> Operator
    for AsOfTable<L, R, F>
{
    fn push(&mut self, _: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        let KeyedRows { keys, rows } = chunk.take::<KeyedRows<L>>();
        let table = cx.table.take().expect("tables are loaded before a run");
        let table: &LookupTable<(i64, R)> =
            table.downcast_ref().expect("the step has built its table");
        let mut out = Vec::with_capacity(rows.len());
        for (key, stamp, left) in rows {
            let all = key.get(&keys).map_or(&[][..], |key| table.get(key));
            let earliest = self.reach.map_or(i64::MIN, |reach| stamp.time.saturating_sub(reach));
            let newest = all[..all.partition_point(|(from, _)| *from <= stamp.time)].last();
            let version = newest.filter(|(from, _)| *from >= earliest).map(|(_, row)| row.clone());
            self.matcher.emit_with_version((stamp, left), version, &mut out, cx);
        }
        cx.emit_rows(out);
        Ok(())
    }
}
