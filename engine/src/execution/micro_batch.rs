//! `MicroBatchExecution`: fix each source's range, run it, commit it, and wait for the trigger.

use std::time::{Duration, Instant};

use penstock_core::error::Result;
use penstock_core::shape::OutputMode;
use penstock_core::time::Timestamp;

use super::control::Control;
use super::progress::Timing;
use super::run::Run;
use crate::config::NoDataBatches;
use crate::runtime::TickEnd;
use crate::trigger::{Schedule, next_multiple};

/// With a shorter interval than this, an idle query skips triggers until a source wakes it.
const DOZE: Duration = Duration::from_millis(20);

pub(super) struct MicroBatchExecution<'a>(pub &'a mut Run);

impl MicroBatchExecution<'_> {
    pub fn run_activated_stream(mut self, schedule: Schedule) -> Result<()> {
        let control = self.0.parts.control.clone();
        let drain = match schedule {
            Schedule::Once { drain } => {
                let (timing, parts) = (self.0.timing(), &mut self.0.parts);
                let planned = parts.sources.plan_all(&mut parts.ticks)?;
                self.run_planned(&planned, timing)?;
                drain
            }
            Schedule::AvailableNow { drain } => self.run_available().map(|()| drain)?,
            Schedule::Every(interval) => {
                self.repeat(|this, control| this.every(interval, control)).map(|()| false)?
            }
            Schedule::OnRequest => self.repeat(Self::on_request).map(|()| false)?,
        };
        if control.is_stopping() {
            return Ok(());
        }
        if drain || control.is_draining() {
            self.0.flush()?;
            self.0.parts.sources.check_nothing_waits()?;
            self.run_batch(false, true, self.0.timing())?;
            self.0.flush()?;
            control.observed.update(|seen| seen.drained = true);
        }
        control.observed.update(|seen| seen.finished = true);
        Ok(())
    }

    fn run_available(&mut self) -> Result<()> {
        self.0.parts.sources.freeze()?;
        while !self.0.parts.control.is_stopping() && self.trigger()? {}
        Ok(())
    }

    /// Takes turns until the query is stopping, or is draining and has read what there is.
    fn repeat(&mut self, turn: impl Fn(&mut Self, &Control) -> Result<()>) -> Result<()> {
        let control = self.0.parts.control.clone();
        loop {
            control.alarm.take();
            if control.is_stopping() {
                return Ok(());
            }
            if control.is_draining() {
                return self.run_available();
            }
            turn(self, &control)?;
        }
    }

    fn on_request(&mut self, control: &Control) -> Result<()> {
        match control.open_request() {
            Some(_) if self.trigger()? => Ok(()),
            Some(request) => self.0.caught_up(Some(request)),
            None => self.0.wait(None, None).map(|_| ()),
        }
    }

    /// Fires the trigger, and waits for the next.
    fn every(&mut self, interval: Duration, control: &Control) -> Result<()> {
        let interrupted = || control.is_stopping() || control.is_draining();
        let (request, started) = (control.open_request(), self.0.now());
        let ran = self.trigger()?;
        if !ran {
            self.0.caught_up(request)?;
        }
        if interval.is_zero() {
            if !ran && !control.alarm.has_rung() {
                self.0.wait(self.0.parts.sources.poll_after(), self.0.next_alarm(started))?;
            }
            return Ok(());
        }
        let took = self.0.now().since(started);
        if took > interval {
            let query = control.label();
            tracing::warn!(
                query,
                "a batch is falling behind: it took {took:?}, and the trigger interval is {interval:?}"
            );
        }
        control.set_status(|status| status.message = "Waiting for next trigger");
        let next = next_multiple(started, interval);
        let dozes = !ran && interval < DOZE;
        let mut until = if dozes { next.max(self.doze_until(started)) } else { next };
        loop {
            if control.alarm.take() {
                until = next;
            }
            if interrupted() || self.0.now() >= until {
                return Ok(());
            }
            self.0.wait(None, Some(until))?;
        }
    }

    /// When a query that found nothing at `looked` must look again, if nothing wakes it.
    fn doze_until(&self, looked: Timestamp) -> Timestamp {
        let until = looked + self.0.parts.sources.poll_after().map_or(DOZE, |poll| poll.min(DOZE));
        self.0.next_alarm(looked).map_or(until, |alarm| alarm.min(until))
    }

    /// Runs a batch if there is anything to do, and says whether there was.
    fn trigger(&mut self) -> Result<bool> {
        let (timing, planned) = (self.0.timing(), self.0.plan()?);
        self.run_planned(&planned, timing)
    }

    fn run_planned(&mut self, planned: &[usize], timing: Timing) -> Result<bool> {
        self.0.observe_silence(planned, self.0.now());
        let (has_input, due) = (!planned.is_empty(), self.0.has_due_work());
        self.0.parts.control.set_status(|status| {
            (status.is_data_available, status.is_trigger_active) = (has_input, has_input || due);
            status.message = match (has_input, due) {
                (true, _) => "Processing new data",
                (_, true) => "No new data but cleaning up state",
                _ => "Waiting for data to arrive",
            };
        });
        if has_input || due {
            self.run_batch(has_input, false, Timing { planned: Instant::now(), ..timing })?;
        }
        Ok(has_input || due)
    }

    fn run_batch(&mut self, has_input: bool, drain: bool, timing: Timing) -> Result<()> {
        self.0.refresh_tables(true)?;
        let job = self.0.parts.job.clone();
        // Complete mode would write its whole result twice.
        let follow_up = has_input
            && job.settings.no_data_batches == NoDataBatches::Always
            && job.plan.sinks.iter().all(|sink| sink.mode != OutputMode::Complete);
        self.run_ticks(self.0.tick_end(has_input, !follow_up), drain)?;
        if follow_up {
            self.run_ticks(self.0.tick_end(false, true), false)?;
        }
        let epoch = self.0.next_epoch();
        self.0.flush()?;
        self.0.commit(epoch, self.0.parts.marks.current.clone(), drain, timing)?;
        self.0.parts.control.set_status(|status| status.is_trigger_active = false);
        Ok(())
    }

    fn run_ticks(&mut self, last: TickEnd, drain: bool) -> Result<()> {
        let run = &mut *self.0;
        let marks = run.parts.marks.begin(&run.parts.job.plan, drain);
        while !run.parts.ticks.feed(run.epoch, &marks, last) {
            run.wait(None, None)?;
        }
        while !run.parts.ticks.is_settled() {
            run.wait(None, None)?;
        }
        run.advance_watermarks();
        Ok(())
    }
}
