//! The operator that calls a [`Process`]: rows in source order, then `after_rows`, then timers.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use super::context::{Kept, Schedule};
use super::{Context, Process, Timer};
use crate::chunk::{Chunk, KeyRef, Origin, Rows, Stamp};
use crate::codec::hash_key;
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::operator::route::InOrder;
use crate::operator::{CLOCK_TABLE, Closing, Operator, StepContext};
use crate::state::{Id, NEVER, StateMap, Table};
use crate::time::Timestamp;

pub(crate) struct RunProcess<P: Process> {
    process: Arc<P>,
    waiting: InOrder<P::In>,
    /// Due by the watermark.
    keys: StateMap<Kept<P::State>>,
    /// The keys that are due by the clock.
    clock: StateMap<()>,
    /// The keys that had rows in this batch, with their greatest time and last origin.
    touched: HashMap<Id, Stamp>,
    out: Rows<P::Out>,
    /// The watermark and the clock's time of the tick that is closing.
    times: (i64, i64),
    /// The clock's timers of this batch are still to fire. They come after all of the watermark's.
    clock_waits: bool,
}

impl<P: Process> RunProcess<P> {
    pub fn new(process: Arc<P>) -> Self {
        let (waiting, keys, clock, touched, out, times) = Default::default();
        Self { process, waiting, keys, clock, touched, out, times, clock_waits: false }
    }

    fn call(
        &mut self,
        id: Id,
        stamp: Stamp,
        call: impl FnOnce(&P, &mut Context<'_, P>) -> Result<(), BoxError>,
    ) -> Result<()> {
        let ((key, kept), (watermark, now)) = (self.keys.edit(id), self.times);
        let out = RefCell::new(&mut self.out);
        let mut cx =
            Context { key_bytes: key, key: OnceCell::new(), kept, stamp, watermark, now, out };
        call(&self.process, &mut cx).map_err(|error| Error::wrap(ErrorKind::User, error))
    }

    /// Files the key under its next timers, or drops it if nothing is kept for it.
    fn settle(&mut self, id: Id) {
        let (key, kept) = self.keys.edit(id);
        let (key, empty) = (KeyRef::new(key), kept.tidy());
        match (kept.clock.next().filter(|_| !empty), self.clock.find(key)) {
            (Some(due), found) => {
                let entry = found.unwrap_or_else(|| self.clock.insert(key, ()));
                self.clock.set_due(entry, due);
            }
            (None, Some(entry)) => self.clock.remove(entry),
            (None, None) => {}
        }
        let due = kept.event.next().map_or(NEVER, |time| time.saturating_add(1));
        if empty {
            self.keys.remove(id);
        } else {
            self.keys.set_due(id, due);
        }
    }

    fn fire_by_watermark(&mut self, due: Vec<Id>, cx: &mut StepContext) -> Result<()> {
        self.clock.fetch_keys(due.iter().map(|id| KeyRef::new(self.keys.key(*id))))?;
        for id in due {
            self.fire(id, false, cx.watermark - 1, cx.previous)?;
            self.settle(id);
        }
        cx.emit_rows(std::mem::take(&mut self.out));
        Ok(())
    }

    fn fire_by_clock(&mut self, due: Vec<Id>, cx: &mut StepContext) -> Result<()> {
        self.keys.fetch_keys(due.iter().map(|entry| KeyRef::new(self.clock.key(*entry))))?;
        for entry in due {
            match self.keys.find(KeyRef::new(self.clock.key(entry))) {
                Some(id) => {
                    self.fire(id, true, self.times.1, cx.previous)?;
                    self.settle(id);
                }
                None => self.clock.remove(entry),
            }
        }
        cx.emit_rows(std::mem::take(&mut self.out));
        Ok(())
    }

    /// Fires a key's timers up to `through`, in order, unless its expiry comes first.
    ///
    /// A timer that a timer sets fires in the same pass only if it is later, and under a drain
    /// not at all, so that a repeating timer cannot hold the query for ever.
    fn fire(&mut self, id: Id, by_clock: bool, through: i64, previous: i64) -> Result<()> {
        fn schedule<S: Default>(kept: &mut Kept<S>, by_clock: bool) -> &mut Schedule {
            if by_clock { &mut kept.clock } else { &mut kept.event }
        }
        let (key, kept) = self.keys.edit(id);
        let origin = Origin::made(hash_key(key));
        let at_start = (through >= NEVER - 1).then(|| schedule(kept, by_clock).0.clone());
        let mut from = i64::MIN;
        loop {
            let (_, kept) = self.keys.edit(id);
            let Schedule(timers, expiry) = schedule(kept, by_clock);
            let until = expiry.map_or(through, |expiry| expiry.min(through));
            let mut due = timers.range(from..).copied().take_while(|time| *time <= until);
            let Some(time) =
                due.find(|time| at_start.as_ref().is_none_or(|set| set.contains(time)))
            else {
                if expiry.is_some_and(|expiry| expiry <= through) {
                    *kept = Kept::default();
                } else if at_start.is_some() {
                    timers.clear();
                }
                return Ok(());
            };
            timers.remove(&time);
            from = time.saturating_add(1);
            let stamp =
                Stamp { time: if by_clock { previous } else { time.max(previous) }, origin };
            let timer = Timer { time: Timestamp::from_micros(time), by_clock };
            self.call(id, stamp, |process, cx| process.on_timer(timer, cx))?;
        }
    }
}

impl<P: Process> Operator for RunProcess<P> {
    fn push(&mut self, _: usize, chunk: Chunk, _: &mut StepContext) -> Result<()> {
        self.waiting.push(chunk);
        Ok(())
    }

    fn close(&mut self, closing: &Closing, cx: &mut StepContext) -> Result<()> {
        self.times = (cx.watermark, closing.now);
        for chunk in self.waiting.take() {
            self.keys.fetch(&chunk)?;
            self.clock.fetch(&chunk)?;
            let mut rows = chunk.rows.into_iter();
            while let Some((span, stamp, row)) = self.keys.next_row(&mut rows) {
                let id = self.keys.find_or_insert(span.of(&chunk.keys), Kept::default);
                let (_, kept) = self.keys.edit(id);
                if kept.clock.1.is_some_and(|expiry| expiry <= closing.now) {
                    // The row is for the key's next life, so the last one must end first.
                    self.fire(id, true, closing.now, cx.previous)?;
                }
                let last = self.touched.entry(id).or_insert(stamp);
                *last = Stamp { time: last.time.max(stamp.time), ..stamp };
                self.call(id, stamp, |process, cx| process.on_row(row, cx))?;
            }
            cx.emit_rows(std::mem::take(&mut self.out));
        }
        if !closing.ends_batch {
            return Ok(());
        }
        for (id, stamp) in std::mem::take(&mut self.touched) {
            self.call(id, stamp, P::after_rows)?;
            self.settle(id);
        }
        let due = self.keys.take_due(cx.watermark);
        self.clock_waits = true;
        self.fire_by_watermark(due, cx)
    }

    fn close_further(&mut self, cx: &mut StepContext) -> Result<bool> {
        let (watermark, now) = self.times;
        if let Some(due) = self.keys.take_spilled_due(watermark)? {
            return self.fire_by_watermark(due, cx).map(|()| true);
        }
        let due = match std::mem::take(&mut self.clock_waits) {
            true => Some(self.clock.take_due(now)),
            false => self.clock.take_spilled_due(now)?,
        };
        due.map_or(Ok(false), |due| self.fire_by_clock(due, cx).map(|()| true))
    }

    fn tables(&mut self) -> Vec<(&'static str, &mut dyn Table)> {
        vec![("keys", &mut self.keys), (CLOCK_TABLE, &mut self.clock)]
    }
}
