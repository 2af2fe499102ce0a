//! The micro-batch execution: plan each source's batch, run it, commit it, and wait for the trigger.
//!
//! Each trigger is an epoch of one batch, or under `NoDataBatches::Always` of two. It is planned only
//! after the epoch before it has been handed to the commit thread, and runs while that one commits.

use std::time::{Duration, Instant};

use penstock_core::error::Result;
use penstock_core::shape::OutputMode;
use penstock_core::time::Timestamp;

use super::control::Completion;
use super::progress::Timing;
use super::run::Run;
use crate::config::NoDataBatches;
use crate::runtime::{StepWatermarks, TickEnd};
use crate::trigger::{Schedule, next_multiple};

/// With a shorter interval than this, an idle query skips triggers for up to this long, unless a
/// source wakes it. That keeps it from using a core to find nothing.
const IDLE_INTERVAL: Duration = Duration::from_millis(20);

/// A large batch evicts each time that it has read this much, or a quarter of `max_batch_bytes`.
/// Evicting much at once costs less, since a key is then visited once for many of its windows or rows.
const BYTES_BETWEEN_EVICTIONS: u64 = 16 << 20;

/// Why a batch is run.
#[derive(Clone, Copy, PartialEq)]
enum BatchKind {
    /// Sources have input.
    Input,
    /// A timer is due, or the watermark has moved.
    NoData,
    /// It is the last, and closes every window.
    Drain,
}

pub(super) struct MicroBatchExecution<'a> {
    run: &'a mut Run,
}

impl<'a> MicroBatchExecution<'a> {
    pub fn new(run: &'a mut Run) -> Self {
        Self { run }
    }

    /// Runs batches until the schedule has no more, or the query is stopped or drained.
    pub fn execute(mut self, schedule: Schedule) -> Result<()> {
        match schedule {
            Schedule::Once { .. } => self.run_once()?,
            Schedule::AvailableNow { .. } => self.run_available()?,
            Schedule::Every(interval) => self.repeat(|this| this.trigger_and_wait(interval))?,
            Schedule::OnRequest => self.repeat(Self::trigger_on_request)?,
        }
        if self.run.control.is_stopping() {
            return Ok(());
        }
        let mut completion = Completion::Finished;
        if schedule.drains() || self.run.control.is_draining() {
            self.run.wait_for_commit()?;
            self.run.sources.check_nothing_waits()?;
            self.run_batch(BatchKind::Drain, self.run.start_timing())?;
            self.run.wait_for_commit()?;
            completion = Completion::Drained;
        }
        self.run.control.set_completion(completion);
        Ok(())
    }

    /// Runs all the input that there is now as one batch.
    fn run_once(&mut self) -> Result<()> {
        let timing = self.run.start_timing();
        let planned =
            self.run.sources.plan_all(&mut self.run.ticks.splits, self.run.tables.current())?;
        self.run_planned(&planned, timing).map(drop)
    }

    /// Runs the input that there is now, in as many batches as it needs.
    fn run_available(&mut self) -> Result<()> {
        self.run.sources.freeze()?;
        while !self.run.control.is_stopping() && self.trigger()? {}
        Ok(())
    }

    /// Repeats `turn` until the query is stopping, or is draining and has read what there is.
    fn repeat(&mut self, turn: impl Fn(&mut Self) -> Result<()>) -> Result<()> {
        loop {
            self.run.control.alarm.reset();
            if self.run.control.is_stopping() {
                return Ok(());
            }
            if self.run.control.is_draining() {
                return self.run_available();
            }
            self.run.tables.refresh_while_idle()?;
            turn(self)?;
        }
    }

    /// Fires the trigger only while a catch-up request is open.
    fn trigger_on_request(&mut self) -> Result<()> {
        match self.run.control.open_catch_up() {
            Some(_) if self.trigger()? => Ok(()),
            Some(request) => self.run.report_idle(Some(request)),
            None => self.run.wait().map(drop),
        }
    }

    /// Fires the trigger, and waits until it is time for the next.
    fn trigger_and_wait(&mut self, interval: Duration) -> Result<()> {
        // The request is read first, so a trigger that then finds nothing has met it.
        let (request, started) = (self.run.control.open_catch_up(), self.run.steady_time());
        let ran = self.trigger()?;
        if !ran {
            self.run.report_idle(request)?;
        }
        if interval.is_zero() {
            // If the alarm has rung, a wait for a commit may already have taken its message.
            if !ran && !self.run.control.alarm.has_rung() {
                self.run
                    .wait_at_most(self.run.sources.poll_after(), self.next_deadline(started))?;
            }
            return Ok(());
        }
        let took = self.run.steady_time().since(started);
        if took > interval {
            let query = self.run.control.label();
            tracing::warn!(
                query,
                "a batch is falling behind: it took {took:?}, and the trigger interval is {interval:?}"
            );
        }
        self.run.control.set_status(|status| status.message = "Waiting for next trigger");
        let next = next_multiple(started, interval);
        let skips_triggers = !ran && interval < IDLE_INTERVAL;
        let mut until = if skips_triggers { next.max(self.idle_until(started)) } else { next };
        loop {
            let control = &self.run.control;
            if control.alarm.reset() {
                until = next;
            }
            if control.is_stopping() || control.is_draining() || self.run.steady_time() >= until {
                return Ok(());
            }
            self.run.tables.refresh_while_idle()?;
            self.run.wait_at_most(None, Some(until))?;
        }
    }

    /// When a timer or an idle watermark next needs a trigger. That counts from the `last` trigger
    /// and not from now, or a manual clock that has jumped in between would wake nobody.
    fn next_deadline(&self, last: Timestamp) -> Option<Timestamp> {
        let idle_check = self.run.watermarks.idle_check_interval().map(|interval| last + interval);
        idle_check.into_iter().chain(self.run.next_timer()).min()
    }

    /// When a query whose `last` trigger found nothing must look again, if nothing wakes it.
    fn idle_until(&self, last: Timestamp) -> Timestamp {
        let poll_after = self.run.sources.poll_after().unwrap_or(IDLE_INTERVAL);
        let until = last + poll_after.min(IDLE_INTERVAL);
        self.next_deadline(last).map_or(until, |deadline| deadline.min(until))
    }

    /// Runs a batch if there is anything to do, and says whether there was.
    fn trigger(&mut self) -> Result<bool> {
        let timing = self.run.start_timing();
        let planned = self.run.plan_batch()?;
        self.run_planned(&planned, timing)
    }

    /// The same, once the sources of the steps `planned` have queued their batches.
    fn run_planned(&mut self, planned: &[usize], timing: Timing) -> Result<bool> {
        self.run.advance_after_planning(planned, self.run.steady_time());
        let (kind, message) = if !planned.is_empty() {
            (Some(BatchKind::Input), "Processing new data")
        } else if self.run.has_due_work() {
            (Some(BatchKind::NoData), "No new data but cleaning up state")
        } else {
            (None, "Waiting for data to arrive")
        };
        self.run.control.set_status(|status| {
            status.is_data_available = kind == Some(BatchKind::Input);
            status.is_trigger_active = kind.is_some();
            status.message = message;
        });
        if let Some(kind) = kind {
            self.run_batch(kind, Timing { planned: Instant::now(), ..timing })?;
        }
        Ok(kind.is_some())
    }

    /// Runs the queued splits as one epoch, and starts its commit.
    fn run_batch(&mut self, kind: BatchKind, timing: Timing) -> Result<()> {
        self.run.tables.refresh_for_batch()?;
        let (job, has_input) = (&self.run.job, kind == BatchKind::Input);
        // This setting adds a batch without input to the epoch, to act on the new watermark at once.
        // Complete mode would then write its whole result twice.
        let has_follow_up = has_input
            && job.settings.no_data_batches == NoDataBatches::Always
            && job.plan.sinks.iter().all(|sink| sink.mode != OutputMode::Complete);
        let last = TickEnd { ends_epoch: !has_follow_up, ..self.run.batch_end(has_input) };
        self.run_ticks(kind, last)?;
        if has_follow_up {
            let last = TickEnd { ends_epoch: true, ..self.run.batch_end(false) };
            self.run_ticks(BatchKind::NoData, last)?;
        }
        let mut ended = self.run.end_epoch(timing);
        ended.drained = kind == BatchKind::Drain;
        self.run.wait_for_commit()?;
        self.run.start_commit(ended)?;
        self.run.control.set_status(|status| status.is_trigger_active = false);
        Ok(())
    }

    /// Runs ticks until the queued splits are read and reported, and then moves the watermarks.
    fn run_ticks(&mut self, kind: BatchKind, last: TickEnd) -> Result<()> {
        let run = &mut *self.run;
        let watermarks = match kind {
            BatchKind::Drain => run.watermarks.begin_drain(),
            BatchKind::Input | BatchKind::NoData => {
                run.watermarks.begin_batch(|source| run.sources.has_unread(source))
            }
        };
        while !run.ticks.send_batch(&watermarks, run.tables.current(), last) {
            run.continue_batches()?;
            run.wait()?;
            if run.watermarks.may_move_within_batch() {
                return self.run_rest_of_large_batch(watermarks, last);
            }
        }
        self.finish_ticks()
    }

    /// Runs the queued splits as if they had come live: now and then a tick takes the newest
    /// watermarks, and evicts by them. A last tick without rows does the same for all that the batch has shown, so
    /// that the commit saves only what is still open.
    fn run_rest_of_large_batch(
        &mut self,
        mut watermarks: StepWatermarks,
        last: TickEnd,
    ) -> Result<()> {
        let run = &mut *self.run;
        let between = BYTES_BETWEEN_EVICTIONS.min(run.job.settings.max_batch_bytes / 4);
        let mut evicted_at = 0;
        while run.ticks.splits.has_pending() {
            if !run.ticks.has_room() {
                run.wait()?;
                continue;
            }
            run.continue_batches()?;
            let read = run.watermarks.batch_bytes();
            let has_moved = read - evicted_at >= between && {
                run.advance_watermarks();
                run.watermarks.move_within_batch(&mut watermarks)
            };
            run.ticks.send_tick(&watermarks, run.tables.current(), last.within_batch(has_moved));
            if has_moved {
                watermarks.previous.clone_from(&watermarks.current);
                evicted_at = read;
            }
        }
        self.finish_ticks()?;
        let run = &mut *self.run;
        run.watermarks.move_within_batch(&mut watermarks);
        run.ticks.send_tick(&watermarks, run.tables.current(), last);
        self.finish_ticks()
    }

    /// Waits until every tick is reported, and then moves the watermarks.
    fn finish_ticks(&mut self) -> Result<()> {
        while self.run.ticks.unreported() > 0 {
            self.run.wait()?;
        }
        self.run.advance_watermarks();
        Ok(())
    }
}
