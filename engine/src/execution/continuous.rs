//! `ContinuousExecution`: a tick is always open, and rows flow as they come.
//!
//! Closing a tick and opening the next are one message to the workers, so readers never pause.
//! In a stateless query ticks only cut epochs. With keyed state each tick is a tiny batch, which is
//! closed a millisecond after it opened, or as soon after that as it has any rows.
//!
//! Only a slow sink pauses the readers. An immediate one does so by holding up its worker. A staged
//! one holds up the commit, and the next epoch, once it is overdue and large, waits with no tick open.

use std::time::{Duration, Instant};

use penstock_core::connector::Epoch;
use penstock_core::error::Result;
use penstock_core::time::Timestamp;

use super::micro_batch::MicroBatchExecution;
use super::progress::Timing;
use super::run::{Heard, Run, TickSummary};
use crate::monitor::QueryState;
use crate::trigger::{Schedule, next_multiple};

const SHORTEST_TICK: Duration = Duration::from_millis(1);

/// However short the interval, an idle query looks for new partitions no more often than this.
const SHORTEST_IDLE_EPOCH: Duration = Duration::from_millis(100);

/// How many rows an overdue epoch may stage while the one before it is still being published.
const MAX_OVERDUE_ROWS: u64 = 64 * 1024;

pub(super) struct ContinuousExecution<'a> {
    run: &'a mut Run,
    interval: Duration,
    buffers: bool,
    /// The sinks that are given their rows after the commit.
    staged: Vec<usize>,
    opened: Instant,
    /// When the last tick was closed, by the steady clock.
    closed_at: Timestamp,
    /// The open tick has rows.
    busy: bool,
    /// The epoch has something to commit.
    dirty: bool,
    timing: Timing,
    epoch_due: Timestamp,
    /// When to ask the sources that give batches, unless they wake us first.
    poll_due: Option<Instant>,
    /// They had nothing when they were last asked.
    found_nothing: bool,
    /// An epoch whose last tick has been closed and not yet reported, and that tick's watermarks.
    sealing: Option<(Epoch, Vec<i64>, Timing)>,
    /// A `process_all_available` request, and the first tick that was opened after it.
    request: Option<(u64, u64)>,
    /// The newest reported tick in which nothing happened, if no later one has been reported.
    quiet: Option<u64>,
}

impl<'a> ContinuousExecution<'a> {
    pub fn new(run: &'a mut Run, interval: Duration) -> Self {
        let (interval, now, timing) = (interval.max(SHORTEST_TICK), run.now(), run.timing());
        // The outbox puts rows in source order within each batch, and here every tick is a batch.
        if run.parts.job.sinks.iter().flatten().any(|sink| sink.outbox.is_some()) {
            run.parts.ticks.dealer.keep_order();
        }
        let sinks = run.parts.job.sinks.iter().flatten().enumerate();
        Self {
            staged: sinks.filter(|(_, sink)| !sink.immediate).map(|(at, _)| at).collect(),
            buffers: run.parts.job.buffers(),
            run,
            interval,
            opened: Instant::now(),
            closed_at: Timestamp::MIN,
            busy: false,
            dirty: false,
            timing,
            epoch_due: next_multiple(now, interval),
            poll_due: Some(Instant::now()),
            found_nothing: false,
            sealing: None,
            request: None,
            quiet: None,
        }
    }

    pub fn run_activated_stream(mut self) -> Result<()> {
        let control = self.run.parts.control.clone();
        loop {
            let splits = self.run.parts.sources.open_endless()?;
            self.run.parts.ticks.dealer.set_endless(splits);
            control.set_status(|status| {
                (status.state, status.message) = (QueryState::Active, "Running")
            });
            self.open();
            let reconfigure = self.flow()?;
            if reconfigure {
                control.set_status(|status| {
                    (status.state, status.message) = (QueryState::Reconfiguring, "Reconfiguring")
                });
            }
            self.finish_epoch()?;
            if !reconfigure {
                break;
            }
        }
        if control.is_stopping() {
            return Ok(());
        }
        // Endless splits have no end to read up to, so a drain takes what is left in batches.
        self.run.parts.ticks.dealer.set_endless(Vec::new());
        self.run.parts.sources.0.iter_mut().for_each(|source| source.endless = None);
        MicroBatchExecution(self.run).run_activated_stream(Schedule::AvailableNow { drain: true })
    }

    /// Runs until the query is to end, or until partitions change; says whether they did.
    fn flow(&mut self) -> Result<bool> {
        let control = self.run.parts.control.clone();
        loop {
            if control.alarm.take() {
                self.poll_due = Some(Instant::now());
            }
            if control.is_stopping() || control.is_draining() {
                return Ok(false);
            }
            let next_tick = self.run.parts.ticks.open_tick().map_or(0, |tick| tick.number + 1);
            if let (None, Some(request)) = (self.request, control.open_request()) {
                (self.request, self.poll_due) = (Some((request, next_tick)), Some(Instant::now()));
                self.found_nothing = false;
            }
            if self.is_free()
                && self.is_outrunning_sinks()
                && self.staged_rows() >= MAX_OVERDUE_ROWS
            {
                self.pause_for_commit()?;
            }
            let looked = self.run.now();
            let epoch_over = looked >= self.epoch_due;
            let about_to_seal = epoch_over && self.dirty && !self.run.is_committing();
            if self.is_free() && !about_to_seal {
                self.poll()?;
            }
            let caught_up = self.is_caught_up();
            let mut seals = false;
            if self.is_free() && (epoch_over || caught_up) && !self.run.is_committing() {
                if self.run.parts.sources.partitions_changed()? {
                    return Ok(true);
                }
                self.epoch_due = next_multiple(self.run.now(), self.interval);
                seals = self.run.refresh_tables(false)? || self.dirty;
                if !seals {
                    self.timing = self.run.timing();
                    self.run.caught_up(
                        self.request.take_if(|_| caught_up).map(|(request, _)| request),
                    )?;
                }
            }
            if seals {
                self.close_when_able(true)?;
                self.open();
            }
            let wait = self.cut_if_due();
            self.run.parts.ticks.send();
            if !control.alarm.has_rung() {
                self.wait(looked, wait, epoch_over && !seals)?;
            }
        }
    }

    /// Whether the sources' offsets say exactly what the ticks opened so far read, and may move.
    fn is_free(&self) -> bool {
        self.sealing.is_none() && !self.run.parts.ticks.has_input()
    }

    /// Whether the epoch is overdue, and stages rows while the one before it is being published.
    fn is_outrunning_sinks(&self) -> bool {
        !self.staged.is_empty() && self.run.is_committing() && self.run.now() >= self.epoch_due
    }

    fn staged_rows(&self) -> u64 {
        self.staged.iter().map(|&sink| self.run.totals.written[sink]).sum()
    }

    fn pause_for_commit(&mut self) -> Result<()> {
        self.close_when_able(false)?;
        self.run.parts.ticks.send();
        while self.run.is_committing() {
            self.wait_for(None, None)?;
        }
        self.open();
        Ok(())
    }

    fn is_caught_up(&self) -> bool {
        let quiet = self.request.zip(self.quiet).is_some_and(|((_, from), quiet)| quiet >= from);
        quiet && self.found_nothing && !(self.busy && self.buffers) && !self.run.has_due_work()
    }

    /// Only a tick without rows shows that the readers have nothing, and are not merely held up.
    /// `process_all_available` waits for one, and idle watermarks move by them.
    fn wants_probe(&self) -> bool {
        let has_passed = |period| self.closed_at.as_micros() + period <= self.run.now().as_micros();
        self.request.is_some() && !self.is_caught_up()
            || self.run.parts.marks.idle_period().is_some_and(has_passed)
    }

    fn is_reading(&self) -> bool {
        let parts = &self.run.parts;
        parts.sources.0.iter().any(|source| parts.ticks.is_reading(source.step))
    }

    /// Takes a batch from each source that gives batches, once the last has been read: a watermark
    /// moves only between them.
    fn poll(&mut self) -> Result<()> {
        if self.is_reading() || self.poll_due.is_none_or(|due| due > Instant::now()) {
            return Ok(());
        }
        let (planned, parts) = (self.run.plan()?, &self.run.parts);
        let after =
            if planned.is_empty() { parts.sources.poll_after() } else { Some(Duration::ZERO) };
        self.poll_due = after.map(|after| Instant::now() + after);
        self.found_nothing = planned.is_empty();
        self.dirty |= !planned.is_empty();
        Ok(())
    }

    /// Cuts the open tick if there is a reason to, or gives how soon there will be one.
    fn cut_if_due(&mut self) -> Option<Duration> {
        while self.run.parts.ticks.has_credit() {
            let ticks = &self.run.parts.ticks;
            let dealt =
                ticks.open_tick().is_some_and(|tick| tick.reads.iter().any(|read| !read.endless));
            let due = ticks.is_settled() && self.run.has_due_work();
            let probing = ticks.is_settled() && self.wants_probe();
            if !dealt && !ticks.has_input() {
                // Only a tick's report says how many rows have been staged.
                let wanted = self.busy && (self.buffers || self.is_outrunning_sinks());
                if !(due || probing || wanted) {
                    return None;
                }
                if let Some(wait) = SHORTEST_TICK.checked_sub(self.opened.elapsed()) {
                    return Some(wait);
                }
            }
            self.dirty |= due;
            self.close(false);
            self.open();
        }
        None
    }

    fn close_when_able(&mut self, seals: bool) -> Result<()> {
        while !self.run.parts.ticks.has_credit() {
            self.run.parts.ticks.send();
            self.wait_for(None, None)?;
        }
        self.close(seals);
        Ok(())
    }

    fn open(&mut self) {
        // A watermark takes effect when the tick that was opened with it closes.
        let (moved, parts) = (self.run.watermark_matters(), &mut self.run.parts);
        parts.ticks.open(self.run.epoch, parts.marks.begin(&parts.job.plan, false));
        (self.opened, self.busy) = (Instant::now(), moved);
    }

    fn close(&mut self, seals: bool) {
        self.closed_at = self.run.now();
        self.run.parts.ticks.close(self.run.tick_end(false, seals));
        if seals {
            let timing = std::mem::replace(&mut self.timing, self.run.timing());
            self.sealing =
                Some((self.run.next_epoch(), self.run.parts.marks.current.clone(), timing));
            self.dirty = false;
        }
    }

    /// Reads what has been planned, and commits it.
    fn finish_epoch(&mut self) -> Result<()> {
        while self.run.parts.ticks.has_input() || self.sealing.is_some() || self.run.is_committing()
        {
            let wait = self.run.parts.ticks.has_input().then(|| self.cut_if_due()).flatten();
            self.run.parts.ticks.send();
            if !self.run.parts.ticks.is_settled() || self.run.is_committing() {
                self.wait_for(wait, None)?;
            }
        }
        self.close_when_able(true)?;
        self.run.parts.ticks.send();
        while self.sealing.is_some() {
            self.wait_for(None, None)?;
        }
        Ok(())
    }

    fn wait(
        &mut self,
        looked: Timestamp,
        tick_due: Option<Duration>,
        epoch_over: bool,
    ) -> Result<()> {
        let free = self.is_free();
        let poll_due = self.poll_due.filter(|_| free && !self.is_reading());
        let poll_due = poll_due.map(|due| due.saturating_duration_since(Instant::now()));
        let epoch_due = match self.dirty {
            true => self.epoch_due,
            false => self.epoch_due.max(looked + SHORTEST_IDLE_EPOCH),
        };
        // An epoch that is overdue and cannot be sealed waits for a message, and not for the clock.
        let epoch_due =
            Some(epoch_due).filter(|_| !epoch_over || free && !self.run.is_committing());
        let alarm = self
            .run
            .next_alarm(looked)
            .filter(|_| self.run.parts.ticks.is_settled() && tick_due.is_none());
        self.wait_for(
            tick_due.into_iter().chain(poll_due).min(),
            epoch_due.into_iter().chain(alarm).min(),
        )
    }

    fn wait_for(&mut self, real: Option<Duration>, by_clock: Option<Timestamp>) -> Result<()> {
        match self.run.wait(real, by_clock)? {
            Heard::Busy(tick) => {
                let open = self.run.parts.ticks.open_tick().is_some_and(|open| open.number == tick);
                self.busy |= open;
                self.dirty |= open;
            }
            Heard::Tick(TickSummary { number, sealed, closed_at, active }) => {
                self.quiet = (!active).then_some(number);
                self.dirty |= active && self.sealing.is_none();
                self.run.advance_watermarks();
                self.run.observe_silence(&[], closed_at);
                if let Some((epoch, watermarks, timing)) = self.sealing.take_if(|_| sealed) {
                    self.run.commit(epoch, watermarks, false, timing)?;
                }
            }
            Heard::Other => {}
        }
        Ok(())
    }
}
