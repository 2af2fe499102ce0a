use std::marker::PhantomData;
use std::sync::Arc;

use super::{Operator, StepContext};
use crate::chunk::{Chunk, Rows, Stamp};
use crate::error::Result;
use crate::time::{SeenTimes, Timestamp, thin_out};

/// No two clocks agree, so a row is reported as from the future only if it is further ahead than this.
const USUAL_SKEW: i64 = 1_000_000;

/// Sets each row's event time and, for a watermark, reports the times of each split.
pub(crate) struct EventTime<T, F> {
    pub time: Arc<F>,
    pub observed: bool,
    /// In a table's history, a deletion keeps the time of its change.
    pub is_history: bool,
    pub rows: PhantomData<fn(T)>,
}

impl<T: Clone + Send + 'static, F: Fn(&T) -> Timestamp> Operator for EventTime<T, F> {
    fn push(&mut self, _: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        let mut rows = chunk.take::<Rows<T>>();
        if self.is_history && cx.retracting {
            cx.emit_rows(rows);
            return Ok(());
        }
        let mut run: Option<(Option<u32>, SeenTimes)> = None;
        for (stamp, row) in &mut rows {
            stamp.time = (self.time)(row).as_micros();
            if !self.observed {
                continue;
            }
            let split = stamp.origin.place().map(|(split, _)| split);
            match &mut run {
                _ if stamp.time > cx.horizon => {
                    cx.counts.future += u64::from(stamp.time.saturating_sub(cx.now) > USUAL_SKEW);
                    cx.future_times.push(stamp.time);
                }
                Some((of, seen)) if *of == split => *seen = seen.then(SeenTimes::of(stamp.time)),
                _ => cx.times.extend(run.replace((split, SeenTimes::of(stamp.time)))),
            }
        }
        cx.times.extend(run);
        thin_out(&mut cx.future_times, cx.horizon);
        cx.emit_rows(rows);
        Ok(())
    }
}

/// Gives each row the clock's time, and makes the row with `F`.
pub(crate) struct ArrivalTime<T, F> {
    pub row: F,
    /// The least time after the watermark at which a row is not late.
    pub margin: i64,
    pub rows: PhantomData<fn(T)>,
}

impl<T: 'static, U: Clone + Send + 'static, F: Fn(Timestamp, T) -> U> Operator
    for ArrivalTime<T, F>
{
    fn push(&mut self, _: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        // The clock may have been set back, or be behind that of the process which moves the watermark.
        let time = cx.now.max(cx.previous.saturating_add(self.margin));
        let dated =
            |(stamp, row)| (Stamp { time, ..stamp }, (self.row)(Timestamp::from_micros(time), row));
        cx.emit_rows(chunk.take::<Rows<T>>().into_iter().map(dated).collect());
        Ok(())
    }
}
