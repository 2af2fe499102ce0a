//! A query that has recovered, and the moves that both executions are made of.

use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use penstock_core::connector::engine::epoch;
use penstock_core::connector::{Backlog, Epoch};
use penstock_core::error::Result;
use penstock_core::operator::Closing;
use penstock_core::shape::OutputMode;
use penstock_core::time::Timestamp;

use super::commit::{Committer, GLANCE, Sealed};
use super::control::{Control, Message};
use super::gather::Gatherer;
use super::lock::Lock;
use super::progress::{Reporter, Timing};
use super::sources::{Offsets, Sources};
use super::tables::Tables;
use super::ticks::{Flight, Ticks};
use super::watermarks::Watermarks;
use crate::activity::{Callee, Thread, calling};
use crate::clock::Clock;
use crate::config::NoDataBatches;
use crate::monitor::{Listeners, Progress, QueryEvent};
use crate::runtime::{Ask, Event, Job, Notice, Report, TickEnd};

/// With fewer rows of state than this, every source is in every batch, as in Spark.
const SMALL_STATE: u64 = 50_000;

/// In the order in which they must end: the lock goes once nothing can write any more.
pub(super) struct Parts {
    pub ticks: Ticks,
    pub committer: Committer,
    pub sources: Sources,
    pub marks: Watermarks,
    pub tables: Tables,
    pub job: Arc<Job>,
    pub control: Arc<Control>,
    #[expect(dead_code, reason = "it is held until it is dropped")]
    pub lock: Arc<Lock>,
}

pub(super) struct Run {
    pub parts: Parts,
    inbox: Rc<mpsc::Receiver<Message>>,
    listeners: Arc<Listeners>,
    reporter: Reporter,
    /// The epoch of the ticks that are opened now.
    pub epoch: Epoch,
    /// The sum of the ticks reported since the last commit was requested, with the latest view of the state.
    pub totals: Report,
    /// What to do once the commit under way is done.
    committing: Option<Option<(Progress, Offsets, Timing)>>,
    said_idle: bool,
    said_stopping: bool,
    gatherer: Gatherer,
    /// The `process_all_available` requests of other processes: the number that each has here,
    /// the process, and the number that it has there.
    relayed: Vec<(u64, usize, u64)>,
}

/// What [`Run::wait`] woke up for, if it matters to an execution.
pub(super) enum Heard {
    Busy(u64),
    Tick(TickSummary),
    Other,
}

pub(super) struct TickSummary {
    pub number: u64,
    pub sealed: bool,
    pub closed_at: Timestamp,
    /// Whether it read or wrote anything, or left a reader with more to give.
    pub active: bool,
}

impl Run {
    pub fn new(
        parts: Parts,
        inbox: Rc<mpsc::Receiver<Message>>,
        listeners: Arc<Listeners>,
        epoch: Epoch,
        offsets: Offsets,
        restored: Report,
    ) -> Self {
        let reporter = Reporter::new(parts.job.clone(), parts.control.info().clone(), offsets);
        let run = Self {
            parts,
            inbox,
            listeners,
            reporter,
            epoch,
            totals: restored,
            committing: None,
            said_idle: false,
            said_stopping: false,
            gatherer: Gatherer::default(),
            relayed: Vec::new(),
        };
        run.show_watermark();
        run
    }

    /// The time for intervals and deadlines, which no step of the session's clock moves.
    pub fn now(&self) -> Timestamp {
        self.parts.job.steady.now()
    }

    /// The time by the session's clock.
    fn wall_time(&self) -> Timestamp {
        self.parts.job.settings.clock.now()
    }

    pub fn timing(&self) -> Timing {
        Timing::start(self.wall_time())
    }

    fn post(&self, event: &QueryEvent) {
        calling(Callee::Listener, || self.listeners.post(event));
    }

    pub fn tick_end(&self, had_input: bool, seals: bool) -> TickEnd {
        let closing = Closing { ends_batch: true, had_input, now: self.wall_time().as_micros() };
        TickEnd { closing, seals, closed_at: self.now() }
    }

    /// Handles one message, or gives up after `real` or when [`Run::now`] reaches `by_clock`.
    pub fn wait(&mut self, real: Option<Duration>, by_clock: Option<Timestamp>) -> Result<Heard> {
        let Parts { job, control, .. } = &self.parts;
        if control.is_stopping() && !std::mem::replace(&mut self.said_stopping, true) {
            self.parts.ticks.runtime.tell(None, Notice::Stopping);
        }
        let by_clock = by_clock.and_then(|time| job.steady.sleep_for(time, &control.alarm.waker()));
        let message = match real.into_iter().chain(by_clock).min() {
            Some(timeout) => self.inbox.recv_timeout(timeout).ok(),
            None => self.inbox.recv().ok(),
        };
        match message {
            Some(Message::Worker(Event::Failed(error))) => return Err(error),
            Some(Message::Worker(Event::Busy(tick))) => return Ok(Heard::Busy(tick)),
            Some(Message::Worker(Event::Report(tick, report))) => {
                if let Some(flight) = self.parts.ticks.accept(tick, report) {
                    return self.reported(flight).map(Heard::Tick);
                }
            }
            Some(Message::Worker(Event::Asked(process, ask))) => match ask {
                Ask::Stop => control.request_stop(),
                Ask::Drain => control.request_drain(),
                Ask::CatchUp(theirs) => {
                    self.relayed.push((control.request_catch_up(), process, theirs))
                }
            },
            Some(Message::Committed(outcome)) => self.committed(outcome)?,
            _ => {}
        }
        Ok(Heard::Other)
    }

    fn reported(&mut self, mut flight: Flight) -> Result<TickSummary> {
        let Parts { job, sources, marks, .. } = &mut self.parts;
        marks.observe(&job.plan, &flight);
        self.gatherer.take(job, &mut flight)?;
        let Flight { tick, report, end, .. } = &mut flight;
        for source in sources.0.iter_mut().filter(|source| source.endless.is_some()) {
            let behind = report
                .behind
                .iter()
                .filter_map(|id| tick.read(*id))
                .filter(|read| read.step == source.step);
            let behind: Vec<_> = behind.map(|read| read.split.partition().to_owned()).collect();
            source.backlog =
                if behind.is_empty() { Backlog::None } else { Backlog::Partitions(behind) };
        }
        for (id, position) in report.positions.drain(..) {
            let read = tick.read(id).expect("a position is of one of the tick's splits");
            sources.of_step(read.step).reached(read.split.partition(), &position)?;
        }
        let moved = report.counts.iter().any(|counts| counts.input + counts.output > 0);
        let end = end.expect("a tick is closed before it is reported");
        let (sealed, closed_at) = (end.seals, end.closed_at);
        let summary = TickSummary {
            number: tick.number,
            sealed,
            closed_at,
            active: moved || !report.behind.is_empty(),
        };
        self.totals.extend(flight.report);
        Ok(summary)
    }

    /// Queues a batch of the sources that give batches, and gives the steps of those that had one.
    pub fn plan(&mut self) -> Result<Vec<usize>> {
        let Parts { marks, sources, ticks, .. } = &mut self.parts;
        let held: u64 = self.totals.state.iter().map(|size| size.rows).sum();
        let resting = if held < SMALL_STATE { Vec::new() } else { marks.far_ahead(sources) };
        sources.plan(ticks, &resting)
    }

    /// Moves the watermarks by what the reported ticks have seen.
    pub fn advance_watermarks(&mut self) {
        let Parts { marks, sources, ticks, .. } = &mut self.parts;
        marks.advance(sources, |step| ticks.is_reading(step));
        self.show_watermark();
    }

    /// Moves the watermarks by the silence, up to `until`, of the sources that have nothing to read.
    pub fn observe_silence(&mut self, planned: &[usize], until: Timestamp) {
        if self.parts.marks.idle_period().is_some() {
            let Parts { marks, sources, ticks, .. } = &mut self.parts;
            let behind = |step| {
                sources
                    .0
                    .iter()
                    .any(|source| source.step == step && source.backlog != Backlog::None)
            };
            marks.idle(until.as_micros(), |step| {
                planned.contains(&step) || ticks.is_reading(step) || behind(step)
            });
            self.show_watermark();
        }
    }

    fn show_watermark(&self) {
        let Parts { job, marks, sources, control, .. } = &self.parts;
        let (watermark, holder) = (marks.shown(&marks.next), marks.holder(sources));
        let close = marks.next_window_close(&job.plan, &self.totals.state);
        control.set_status(|status| {
            (status.watermark, status.watermark_holder) = (watermark, holder);
            status.next_window_close = close;
        });
    }

    /// Whether a batch without input would be more than a waste.
    pub fn has_due_work(&self) -> bool {
        self.totals.next_clock_timer.is_some_and(|due| due <= self.wall_time().as_micros())
            || self.parts.job.settings.no_data_batches != NoDataBatches::Never
                && self.watermark_matters()
    }

    /// Rows that move the watermark always matter to a stateful step, since lateness follows it.
    /// Silence matters only once something is due.
    pub fn watermark_matters(&self) -> bool {
        let Parts { job, marks, .. } = &self.parts;
        if marks.next == marks.current {
            return false;
        }
        let steps = job
            .plan
            .steps
            .iter()
            .zip(marks.by_step(&job.plan, &marks.next))
            .zip(&self.totals.state);
        steps.filter(|((step, _), _)| !step.node.wires.is_empty()).any(
            |((step, watermark), size)| {
                let evicts =
                    watermark != i64::MIN && step.modes().any(|mode| mode != OutputMode::Complete);
                evicts && marks.moved_by_rows || size.due.is_some_and(|due| due <= watermark)
            },
        )
    }

    /// When the clock next needs to be looked at. That counts from when it was last `looked` at and
    /// acted on, and not from now, or a manual clock that has jumped since would wake nobody.
    pub fn next_alarm(&self, looked: Timestamp) -> Option<Timestamp> {
        let silence = self.parts.marks.idle_period().map(|period| looked.as_micros() + period);
        let steady = &self.parts.job.steady;
        let timer =
            self.totals.next_clock_timer.map(|due| steady.when(Timestamp::from_micros(due)));
        silence.map(Timestamp::from_micros).into_iter().chain(timer).min()
    }

    /// Gives the ticks that are opened from now on any newer version of a table, and says whether
    /// there is one. They must be of a new epoch.
    pub fn refresh_tables(&mut self, wait: bool) -> Result<bool> {
        let changed = self.parts.tables.refresh(wait)?;
        self.parts.ticks.tables = self.parts.tables.current.clone();
        Ok(changed)
    }

    /// Ends the epoch of the ticks opened so far.
    pub fn next_epoch(&mut self) -> Epoch {
        let next = epoch(self.epoch.number + 1, self.epoch.batch_id + 1);
        self.parts.ticks.dealer.start_epoch();
        std::mem::replace(&mut self.epoch, next)
    }

    pub fn is_committing(&self) -> bool {
        self.committing.is_some()
    }

    /// Hands over an epoch whose last tick has just been reported, and which ran with `watermarks`.
    /// No commit may be under way.
    pub fn commit(
        &mut self,
        epoch: Epoch,
        watermarks: Vec<i64>,
        drained: bool,
        mut timing: Timing,
    ) -> Result<()> {
        let Parts { job, sources, marks, committer, .. } = &mut self.parts;
        let (state, next_clock_timer) = (self.totals.state.clone(), self.totals.next_clock_timer);
        let mut totals = std::mem::replace(
            &mut self.totals,
            Report { state, next_clock_timer, ..Report::new(&job.plan) },
        );
        let offsets = sources.offsets()?;
        totals.deltas.push(sources.save()?);
        timing.ran = Instant::now();
        let progress =
            self.reporter.progress(epoch, marks.shown(&watermarks), &totals, sources, &offsets);
        self.committing = Some(Some((progress, offsets.clone(), timing)));
        let Report { deltas, staged, .. } = totals;
        committer.request(Some(Sealed {
            epoch,
            offsets,
            watermarks: marks.saved(watermarks),
            drained,
            deltas,
            staged,
        }));
        self.said_idle = false;
        Ok(())
    }

    fn committed(&mut self, outcome: Result<Duration>) -> Result<()> {
        let committing = self.committing.take().flatten();
        let publishing = outcome?;
        if let Some((progress, offsets, timing)) = committing {
            self.parts.sources.committed(&offsets)?;
            let progress = Arc::new(self.reporter.timed(progress, timing, publishing));
            self.parts.control.record(progress.clone());
            self.post(&QueryEvent::Progress(progress));
        }
        Ok(())
    }

    /// Waits for the commit under way.
    pub fn flush(&mut self) -> Result<()> {
        while self.is_committing() {
            self.wait(None, None)?;
        }
        Ok(())
    }

    /// There is nothing to do, and was nothing when `request` was made.
    pub fn caught_up(&mut self, request: Option<u64>) -> Result<()> {
        if request.is_some() {
            self.flush()?;
        }
        if !self.is_committing() && !std::mem::replace(&mut self.said_idle, true) {
            self.post(&QueryEvent::Idle(self.parts.control.info().clone()));
        }
        if let Some(request) = request {
            self.parts.control.observed.update(|seen| seen.answered = request);
            for (_, process, theirs) in self.relayed.extract_if(.., |(own, ..)| *own <= request) {
                self.parts.ticks.runtime.tell(Some(process), Notice::Answered(theirs));
            }
        }
        Ok(())
    }

    /// Ends the run cleanly.
    pub fn close(&mut self) -> Result<()> {
        self.flush()?;
        self.committing = Some(None);
        self.parts.committer.request(None);
        self.flush()
    }

    /// After a failure, lets a commit that is under way finish, so that it is reported and acknowledged.
    pub fn salvage(&mut self) {
        while self.is_committing() && !self.parts.job.activities.is_stuck(Thread::Commit) {
            match self.inbox.recv_timeout(GLANCE) {
                Ok(Message::Committed(outcome)) => return drop(self.committed(outcome)),
                Ok(_) | Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
            }
        }
    }
}
