use std::marker::PhantomData;
use std::sync::Arc;

use super::{Operator, StepContext};
use crate::chunk::{Chunk, Rows};
use crate::error::Result;
use crate::time::{SeenTimes, Timestamp, thin_out};

/// No two clocks agree, so a row is reported as from the future only if it is further ahead than this.
const USUAL_SKEW: i64 = 1_000_000;

/// Sets each row's event time and, for a watermark, reports the times of each split.
pub(crate) struct EventTime<T, F> {
    pub time: Arc<F>,
    pub observed: bool,
    pub rows: PhantomData<fn(T)>,
}

impl<T: Clone + Send + 'static, F: Fn(&T) -> Timestamp> Operator for EventTime<T, F> {
    fn push(&mut self, _: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        let mut rows = chunk.take::<Rows<T>>();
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
