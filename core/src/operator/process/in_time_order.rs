//! A processor that gets each key's rows and event-time timers in one order of time.
//!
//! Its calls are those that it would get if the watermark stopped at every time, so what it emits
//! depends on no batch. At one time the rows come first, then `after_rows`, and then the timers.

use super::kept::{Kept, Timeline};
use super::processor::Process;
use super::run::RunProcess;
use crate::chunk::{Chunk, KeyRef};
use crate::error::Result;
use crate::operator::time_buffer::{TimeBuffer, Timed, released, ties};
use crate::operator::{Closing, NamedTable, Operator, StepContext};
use crate::state::Id;

pub(crate) struct InTimeOrder<P: Process> {
    buffer: TimeBuffer<P::In>,
    /// It is pushed no rows, and so only fires the timers that follow each key's last.
    run: RunProcess<P>,
}

impl<P: Process> InTimeOrder<P> {
    pub fn new(run: RunProcess<P>) -> Self {
        Self { buffer: TimeBuffer::new(), run: run.in_time_order() }
    }
}

/// Fires a key's timers before `time`. What they emit is dated no earlier than `least`.
fn fire_before<P: Process>(run: &mut RunProcess<P>, id: Id, time: i64, least: i64) -> Result<()> {
    if run.edit(id).next_due(Timeline::Watermark)?.is_some_and(|next| next < time) {
        run.fire(id, (Timeline::Watermark, time - 1), None, least)?;
    }
    Ok(())
}

fn take_rows<P: Process>(
    run: &mut RunProcess<P>,
    key: KeyRef<'_>,
    rows: &mut Vec<Timed<P::In>>,
    cx: &mut StepContext,
) -> Result<()> {
    let id = run.keys.find(key)?.unwrap_or_else(|| run.keys.insert(key, Kept::default()));
    let mut rows = rows.drain(..);
    while let rest @ [first, ..] = rows.as_slice() {
        let (time, peers) = (first.place, ties(rest));
        let mut stamp = released(key, time, 0);
        run.clear_if_expired(id, stamp.origin, cx.previous)?;
        fire_before(run, id, time, cx.previous)?;
        for (nth, row) in (0..).zip(rows.by_ref().take(peers)) {
            stamp = released(key, time, nth);
            run.call(id, stamp, |process, cx| process.on_row(row.value, cx))?;
            run.emit_if_full(cx);
        }
        run.call(id, stamp, P::after_rows)?;
        // These rows may have set timers for times that are past.
        fire_before(run, id, time, time)?;
        // A key with nothing but an expiry is dropped at the end of a batch, and so at every time.
        let mut state = run.edit(id);
        if state.drop_empty() {
            state.clear()?;
        }
    }
    run.reschedule(id)
}

impl<P: Process> Operator for InTimeOrder<P> {
    fn push(&mut self, _: usize, chunk: Chunk, _: &mut StepContext) -> Result<()> {
        self.buffer.push(chunk);
        Ok(())
    }

    fn close(&mut self, closing: &Closing, cx: &mut StepContext) -> Result<()> {
        self.buffer.close(closing, cx)?;
        self.run.close(closing, cx)
    }

    fn close_further(&mut self, cx: &mut StepContext) -> Result<bool> {
        let Self { buffer, run } = self;
        let Some(due) = buffer.next_due()? else { return run.close_further(cx) };
        run.keys.bring_back(due.iter().map(|id| buffer.key(*id)))?;
        let mut rows = Vec::new();
        for id in due {
            buffer.take(id, cx.watermark, &mut rows, |key, rows| take_rows(run, key, rows, cx))?;
        }
        cx.emit_rows(std::mem::take(&mut run.out));
        Ok(true)
    }

    fn start_from(&mut self, chunk: Chunk, now: i64) -> Result<()> {
        self.run.start_from(chunk, now)
    }

    fn tables(&mut self) -> Vec<NamedTable<'_>> {
        self.buffer.tables().into_iter().chain(self.run.tables()).collect()
    }
}
