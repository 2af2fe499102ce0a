//! A query that has recovered. Each of its parts keeps its own state. [`Run`]'s methods are the moves
//! that involve several of them, and both executions are made of those moves.

use std::sync::Arc;
use std::time::Duration;

use penstock_core::connector::{Epoch, Planner};
use penstock_core::error::Result;
use penstock_core::operator::Closing;
use penstock_core::time::{Timestamp, to_micros};

use super::commit_thread::EpochCommit;
use super::commits::{Commits, InFlightCommit};
use super::control::Control;
use super::follower_requests::FollowerRequests;
use super::lock::CheckpointLock;
use super::lookup_tables::TableLoader;
use super::mailbox::{Mailbox, Message};
use super::progress::{ProgressBuilder, Timing};
use super::sources::Sources;
use super::status::StatusReporter;
use super::ticks::{ReportedTick, Ticks};
use super::watermarks::Watermarks;
use crate::activity::{STUCK_CHECK_INTERVAL, Thread};
use crate::clock::Clock;
use crate::config::NoDataBatches;
use crate::runtime::{Job, RuntimeEvent, StateSummary, TickEnd};

/// With fewer rows of state than this, every source is in every batch, as in Spark.
const SMALL_STATE: u64 = 50_000;

/// The fields are dropped in this order: the workers end first, then the commit thread, then the
/// sources, and the lock goes once nothing can write any more.
pub(super) struct Run {
    pub ticks: Ticks,
    pub commits: Commits,
    pub sources: Sources,
    pub watermarks: Watermarks,
    pub tables: TableLoader,
    /// The workers' state as of the last reported tick.
    pub state: StateSummary,
    pub progress: ProgressBuilder,
    pub status: StatusReporter,
    pub follower_requests: FollowerRequests,
    pub job: Arc<Job>,
    pub control: Arc<Control>,
    pub mailbox: Mailbox,
    pub _lock: Arc<CheckpointLock>,
}

/// Why [`Run::wait`] has returned. The run's parts have already taken the news in.
#[derive(Clone, Copy, Debug)]
pub(super) enum Wakeup {
    /// An endless split has given a worker its first rows of this tick.
    FirstRows { tick: u64 },
    /// Every worker has finished a tick.
    Reported(TickSummary),
    /// The commit in flight is done.
    Committed,
    /// The alarm has rung. It is for the caller to reset it.
    Alarm,
    /// The time is up, or a message has come that changes nothing for an execution.
    Other,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct TickSummary {
    pub number: u64,
    pub ends_epoch: bool,
    /// By the steady clock.
    pub closed_at: Timestamp,
    /// It read and emitted nothing, and left no reader with more to give.
    pub was_empty: bool,
}

/// An epoch that gets no more ticks, with what its commit needs from the moment when it ended.
pub(super) struct EndedEpoch {
    epoch: Epoch,
    /// By lane, the watermarks that its last batch ran with.
    watermarks: Vec<i64>,
    timing: Timing,
    /// Its batch has closed every window.
    pub drained: bool,
}

impl Run {
    /// The time for intervals and deadlines. Setting the session's clock does not move it.
    pub fn steady_time(&self) -> Timestamp {
        self.job.steady.now()
    }

    /// The time by the session's clock.
    fn wall_time(&self) -> Timestamp {
        self.job.settings.clock.now()
    }

    pub fn start_timing(&self) -> Timing {
        Timing::start(self.wall_time())
    }

    /// The end of a tick that is closed now, and is the last of its batch but not of its epoch.
    pub fn batch_end(&self, had_input: bool) -> TickEnd {
        let closing = Closing {
            evicts: true,
            ends_batch: true,
            applies_changes: true,
            had_input,
            now: self.wall_time().as_micros(),
        };
        TickEnd { closing, ends_epoch: false, closed_at: self.steady_time() }
    }

    /// Waits for one message, and handles it.
    pub fn wait(&mut self) -> Result<Wakeup> {
        self.wait_at_most(None, None)
    }

    /// The same, but gives up after `timeout` in real time, or when the steady clock reaches
    /// `deadline`. The two differ under a clock that is moved by hand.
    pub fn wait_at_most(
        &mut self,
        timeout: Option<Duration>,
        deadline: Option<Timestamp>,
    ) -> Result<Wakeup> {
        if self.control.is_stopping() {
            self.follower_requests.pass_on_stop(self.ticks.runtime());
        }
        let sleep_until = |time| self.job.steady.sleep_for(time, &self.control.alarm.waker());
        let message = match timeout.into_iter().chain(deadline.and_then(sleep_until)).min() {
            Some(timeout) => self.mailbox.next_within(timeout),
            None => Some(self.mailbox.next()),
        };
        match message {
            Some(Message::Runtime(event)) => self.handle_event(event),
            Some(Message::CommitThread(outcome)) => {
                self.committed(outcome).map(|()| Wakeup::Committed)
            }
            Some(Message::Alarm) => Ok(Wakeup::Alarm),
            None => Ok(Wakeup::Other),
        }
    }

    fn handle_event(&mut self, event: RuntimeEvent) -> Result<Wakeup> {
        match event {
            RuntimeEvent::Failed(error) => Err(error),
            RuntimeEvent::FirstRows { tick } => Ok(Wakeup::FirstRows { tick }),
            RuntimeEvent::Report { tick, report } => match self.ticks.add_report(tick, *report) {
                Some(reported) => self.reported(reported).map(Wakeup::Reported),
                None => Ok(Wakeup::Other),
            },
            RuntimeEvent::Requested { process, request } => {
                self.follower_requests.receive(process, request, &self.control);
                Ok(Wakeup::Other)
            }
            // The rest come only while state is loaded, or only in a follower.
            _ => Ok(Wakeup::Other),
        }
    }

    /// Gives each part of a tick's report to its owner.
    fn reported(&mut self, reported: ReportedTick) -> Result<TickSummary> {
        let ReportedTick { tick, end, report } = reported;
        let was_empty = report.rows.is_empty() && report.reading.behind.is_empty();
        let horizon = self.job.settings.horizon(self.wall_time());
        self.watermarks.observe(&tick, &report, &self.sources, horizon);
        self.commits.add_tick(report.rows, report.output)?;
        self.sources.observe(&tick, &report.reading)?;
        self.state = report.state;
        let TickEnd { ends_epoch, closed_at, .. } = end;
        Ok(TickSummary { number: tick.number, ends_epoch, closed_at, was_empty })
    }

    /// Queues a batch of each source that has one, and gives those sources' steps. Once the state is
    /// large, a source that is far ahead of the others is left out, since its rows would only add to it.
    pub fn plan_batch(&mut self) -> Result<Vec<usize>> {
        let is_small = self.state.rows() < SMALL_STATE;
        let deferred = if is_small { Vec::new() } else { self.watermarks.far_ahead(&self.sources) };
        self.sources.catch_up(self.control.open_catch_up())?;
        self.sources.plan(&mut self.ticks.splits, self.tables.current(), &deferred)
    }

    /// See [`Sources::continue_batches`].
    pub fn continue_batches(&mut self) -> Result<()> {
        self.sources.continue_batches(&mut self.ticks.splits, self.tables.current())
    }

    /// Moves the watermarks by the event times of the reported ticks, as far as the clock has come.
    pub fn advance_watermarks(&mut self) {
        self.watermarks.count_times_through(self.job.settings.horizon(self.wall_time()));
        self.watermarks.advance(&self.sources, &Vec::from_iter(self.ticks.batch_reads()));
        self.show_watermark();
    }

    /// Moves the watermarks once the sources have been asked: those whose backlog has turned out to
    /// be empty, those that the clock has caught up with, and those that have `idle after`, where
    /// their sources have had nothing to read up to `until`. The sources of the steps `planned` have
    /// just offered a batch, and are not silent.
    pub fn advance_after_planning(&mut self, planned: &[usize], until: Timestamp) {
        if self.watermarks.exist() {
            self.advance_watermarks();
        }
        if self.watermarks.idle_check_interval().is_some() {
            self.watermarks.follow_clock(self.wall_time().as_micros());
            let busy = |step| {
                planned.contains(&step)
                    || self.ticks.is_reading_batch_of(step)
                    || self.sources.has_backlog(step)
            };
            let behind = |step| self.sources.planner(step).is_some_and(Planner::is_behind);
            self.watermarks.advance_idle(until.as_micros(), busy, behind);
            self.show_watermark();
        }
    }

    pub fn show_watermark(&self) {
        self.status.show_watermark(&self.watermarks, &self.sources, &self.state);
    }

    /// Whether a batch is needed even without input: the clock has reached a timer or a row, or the
    /// watermark has moved in a way that affects the state.
    pub fn has_due_work(&self) -> bool {
        let is_due = |timer| timer <= self.wall_time().as_micros();
        let runs_without_data = self.job.settings.no_data_batches != NoDataBatches::Never;
        self.next_by_clock().is_some_and(is_due)
            || runs_without_data && self.watermarks.next_affects(&self.state)
    }

    /// When the clock next fires a timer, or reaches a row that is to move a watermark.
    fn next_by_clock(&self) -> Option<i64> {
        let margin = to_micros(self.job.settings.future_guard.unwrap_or_default());
        let row = self.watermarks.next_future_time().map(|time| time.saturating_sub(margin));
        row.into_iter().chain(self.state.next_clock_timer).min()
    }

    /// The same by the steady clock.
    pub fn next_timer(&self) -> Option<Timestamp> {
        self.next_by_clock().map(|due| self.job.steady.when(Timestamp::from_micros(due)))
    }

    /// Ends the epoch of the ticks opened so far. Its last tick must have been closed.
    pub fn end_epoch(&mut self, timing: Timing) -> EndedEpoch {
        let (epoch, watermarks) = (self.ticks.end_epoch(), self.watermarks.current().to_vec());
        EndedEpoch { epoch, watermarks, timing, drained: false }
    }

    /// Hands an epoch to the commit thread. No other commit may be in flight.
    ///
    /// The epoch's last tick must be the last that was reported, and no batch may have been planned
    /// since it ended. Only then do the sources' offsets say exactly what the epoch has read, and the
    /// watermarks hold only what its rows have shown.
    pub fn start_commit(&mut self, ended: EndedEpoch) -> Result<()> {
        let EndedEpoch { epoch, watermarks, timing, drained } = ended;
        let (rows, mut output) = self.commits.take_epoch()?;
        let offsets = self.sources.offsets()?;
        output.deltas.push(self.sources.save_ledgers()?);
        let mut progress =
            self.progress.build(epoch, timing, &rows, &self.state, &self.sources, &offsets);
        progress.set_watermark(self.watermarks.shown(&watermarks));
        let watermarks = self.watermarks.saved(watermarks);
        let commit = EpochCommit { epoch, offsets, watermarks, drained, output };
        self.commits.start_commit(commit, progress);
        Ok(())
    }

    /// Takes the commit thread's answer, which is how long the sinks took to publish.
    fn committed(&mut self, outcome: Result<Duration>) -> Result<()> {
        let commit = self.commits.finished();
        let publishing = outcome?;
        if let Some(InFlightCommit::Epoch { offsets, progress }) = commit {
            self.sources.acknowledge(&offsets)?;
            self.status.progress(self.progress.finish(*progress, publishing));
        }
        Ok(())
    }

    /// Waits until no commit is in flight.
    pub fn wait_for_commit(&mut self) -> Result<()> {
        while self.commits.is_in_flight() {
            self.wait()?;
        }
        Ok(())
    }

    /// Says that there is nothing to do. That answers the catch-up request `met`, and all before it.
    /// It must have been made before the sources were last asked.
    pub fn report_idle(&mut self, met: Option<u64>) -> Result<()> {
        if met.is_some() {
            self.wait_for_commit()?;
        }
        if !self.commits.is_in_flight() {
            self.status.idle();
        }
        if let Some(met) = met {
            self.control.answer_catch_up(met);
            self.follower_requests.answer(met, self.ticks.runtime());
        }
        Ok(())
    }

    /// Ends the run cleanly.
    pub fn close(&mut self) -> Result<()> {
        self.wait_for_commit()?;
        self.commits.start_close();
        self.wait_for_commit()
    }

    /// After a failure, lets a commit that is in flight finish, so that its progress is reported and
    /// its input is acknowledged. It does not wait for a sink that is stuck.
    pub fn finish_pending_commit(&mut self) {
        while self.commits.is_in_flight() && !self.job.activities.is_stuck(Thread::Commit) {
            if let Some(Message::CommitThread(outcome)) =
                self.mailbox.next_within(STUCK_CHECK_INTERVAL)
            {
                // The run already has the error that it ends with.
                let _ = self.committed(outcome);
            }
        }
    }
}
