//! Carries out the actions of the [`Machine`], and tells it what came of each. It decides nothing.

use std::time::{Duration, Instant};

use penstock_core::error::Result;

use super::machine::{Action, Changed, Config, Event, Facts, Machine, Now};
use crate::execution::micro_batch::MicroBatchExecution;
use crate::execution::progress::Timing;
use crate::execution::run::{EndedEpoch, Run, Wakeup};
use crate::monitor::QueryState;
use crate::runtime::TickEnd;
use crate::trigger::Schedule;

pub(in crate::execution) struct ContinuousExecution<'a> {
    run: &'a mut Run,
    /// The timing of the epoch that ticks are now opened in.
    timing: Timing,
    /// The epoch before it, from the closing of its last tick until that tick is reported.
    ended: Option<EndedEpoch>,
}

impl<'a> ContinuousExecution<'a> {
    pub fn new(run: &'a mut Run) -> Self {
        Self { timing: run.start_timing(), ended: None, run }
    }

    /// Runs until the query is stopped or drained, and commits every `interval`.
    pub fn execute(mut self, interval: Duration) -> Result<()> {
        // The outbox puts rows in source order only within a batch, and here every tick is a batch.
        if self.run.job.has_outbox() {
            self.run.ticks.splits.keep_order();
        }
        // The start may have discarded the alarm's message. The machine begins with a poll anyway.
        self.run.control.alarm.reset();
        let config = Config {
            interval,
            buffers_rows: self.run.job.buffers_rows(),
            stages_rows: self.run.job.sinks.iter().any(|sink| !sink.is_immediate()),
            idle_check_interval: self.run.watermarks.idle_check_interval(),
        };
        let (mut machine, mut event) = (Machine::new(config, self.now()), Event::Done);
        while let Some(action) = machine.step(event, self.now(), &self.facts()) {
            event = self.perform(action)?;
        }
        if self.run.control.is_stopping() {
            return Ok(());
        }
        // Endless splits have no end to read up to, so a drain takes what is left in batches.
        self.run.ticks.splits.set_endless(Vec::new());
        self.run.sources.close_endless();
        MicroBatchExecution::new(self.run).execute(Schedule::AvailableNow { drain: true })
    }

    fn now(&self) -> Now {
        Now { real: Instant::now(), steady: self.run.steady_time() }
    }

    fn facts(&self) -> Facts {
        let Run { control, ticks, commits, .. } = &*self.run;
        Facts {
            is_ending: control.is_stopping() || control.is_draining(),
            catch_up: control.open_catch_up(),
            has_pending_splits: ticks.splits.has_pending(),
            is_reading_batch: ticks.is_reading_batch(),
            has_due_work: self.run.has_due_work(),
            next_timer: self.run.next_timer(),
            staged_rows: commits.staged_rows(),
        }
    }

    fn perform(&mut self, action: Action) -> Result<Event> {
        // A close and the open that follows it go out together, so that the readers never pause.
        if !matches!(action, Action::OpenTick | Action::CloseTick { .. }) {
            self.run.ticks.send();
        }
        match action {
            Action::OpenReaders => self.open_readers()?,
            Action::OpenTick => return self.open_tick(),
            Action::CloseTick { ends_epoch } => self.close_tick(ends_epoch),
            Action::Poll => return self.poll(),
            Action::CheckForChanges => return self.check_for_changes().map(Event::Checked),
            Action::ReportIdle { met } => {
                self.timing = self.run.start_timing();
                self.run.report_idle(met)?;
            }
            Action::Commit => {
                self.run.start_commit(self.ended.take().expect("an epoch has ended"))?;
            }
            Action::Wait { real, steady } => {
                let timeout = real.map(|until| until.saturating_duration_since(Instant::now()));
                let wakeup = self.run.wait_at_most(timeout, steady)?;
                self.woke(wakeup);
                return Ok(Event::Woke(wakeup));
            }
        }
        Ok(Event::Done)
    }

    fn open_readers(&mut self) -> Result<()> {
        let splits = self.run.sources.open_endless()?;
        self.run.ticks.splits.set_endless(splits);
        self.run.control.set_state(QueryState::Active, "Running");
        Ok(())
    }

    fn open_tick(&mut self) -> Result<Event> {
        let run = &mut *self.run;
        run.continue_batches()?;
        let moves_watermark = run.watermarks.next_affects(&run.state);
        // What this tick will leave unread is known only when it has been reported.
        let watermarks = run.watermarks.begin_batch(|_| true);
        let tick = run.ticks.open(watermarks, run.tables.current().clone());
        let reads_batch = tick.reads.iter().any(|read| !read.endless);
        Ok(Event::Opened { number: tick.number, reads_batch, moves_watermark })
    }

    fn close_tick(&mut self, ends_epoch: bool) {
        // `had_input` makes an aggregate over all rows repeat its row after a batch whose input was
        // all filtered out, as Spark does. A tick is no such batch, and rows that count emit it anyway.
        self.run.ticks.close(TickEnd { ends_epoch, ..self.run.batch_end(false) });
        if ends_epoch {
            let timing = std::mem::replace(&mut self.timing, self.run.start_timing());
            self.ended = Some(self.run.end_epoch(timing));
        }
    }

    fn poll(&mut self) -> Result<Event> {
        if self.run.plan_batch()?.is_empty() {
            Ok(Event::FoundNothing { poll_after: self.run.sources.poll_after() })
        } else {
            Ok(Event::FoundBatch)
        }
    }

    fn check_for_changes(&mut self) -> Result<Changed> {
        if self.run.sources.partitions_changed()? {
            self.run.control.set_state(QueryState::Reconfiguring, "Reconfiguring");
            return Ok(Changed::Partitions);
        }
        Ok(if self.run.tables.refresh()? { Changed::Tables } else { Changed::Nothing })
    }

    fn woke(&mut self, wakeup: Wakeup) {
        match wakeup {
            Wakeup::Alarm => drop(self.run.control.alarm.reset()),
            Wakeup::Reported(tick) => {
                self.run.advance_watermarks();
                self.run.advance_after_planning(&[], tick.closed_at);
            }
            Wakeup::FirstRows { .. } | Wakeup::Committed | Wakeup::Other => {}
        }
    }
}
