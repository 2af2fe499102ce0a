//! Opens and closes ticks, and adds up the workers' reports. Ticks are reported in the order in
//! which they were opened, and at most one is open at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use penstock_core::connector::Epoch;
use penstock_core::connector::engine::epoch;

use super::splits::SplitScheduler;
use crate::runtime::{
    Assignment, Command, Job, LookupTables, Report, Runtime, StepWatermarks, Tick, TickEnd,
};

/// How many closed ticks of a batch may be unreported, which bounds the rows that are on their way.
/// With two, a worker reads for one while it waits for the others' share of the other. A third lets
/// it run on while another worker is held up.
const MAX_UNREPORTED_IN_BATCH: usize = 3;

/// Changes wait in memory until they are applied: those of one tick for each this much of a worker's
/// budget for state, up to a limit.
const MEMORY_FOR_A_TICK_OF_CHANGES: u64 = 32 << 20;
const MAX_TICKS_OF_CHANGES: u64 = 16;

/// A tick that has been opened, and that not every worker has reported.
struct InFlightTick {
    tick: Arc<Tick>,
    /// `None` while it is open.
    end: Option<TickEnd>,
    /// The sum of its reports so far.
    report: Report,
    /// How many workers have yet to report it.
    missing: usize,
}

/// A tick that every worker has finished.
pub(super) struct ReportedTick {
    pub tick: Arc<Tick>,
    pub end: TickEnd,
    pub report: Report,
}

pub(super) struct Ticks {
    runtime: Runtime,
    job: Arc<Job>,
    /// The splits that the coming ticks are to read.
    pub splits: SplitScheduler,
    /// Oldest first.
    in_flight: VecDeque<InFlightTick>,
    /// The number and the epoch of the tick that is opened next.
    next_number: u64,
    epoch: Epoch,
    /// How many ticks have been closed since one applied changes.
    unapplied: u64,
    /// Commands wait here for [`Ticks::send`], so that a close and an open wake the workers once.
    unsent: Vec<Command>,
}

impl Ticks {
    pub fn new(runtime: Runtime, job: Arc<Job>, epoch: Epoch) -> Self {
        let (splits, in_flight, unsent) = (SplitScheduler::new(&job), VecDeque::new(), Vec::new());
        Self { runtime, job, splits, in_flight, next_number: 0, epoch, unapplied: 0, unsent }
    }

    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// How many ticks have been closed and not reported.
    pub fn unreported(&self) -> usize {
        self.in_flight.iter().filter(|tick| tick.end.is_some()).count()
    }

    /// Whether another tick of a batch may be sent.
    pub fn has_room(&self) -> bool {
        self.unreported() < MAX_UNREPORTED_IN_BATCH
    }

    /// The splits of sources' batches that are queued, or that a tick in flight reads.
    pub fn batch_reads(&self) -> impl Iterator<Item = &Assignment> {
        let assigned = self.in_flight.iter().flat_map(|in_flight| &in_flight.tick.reads);
        assigned.filter(|read| !read.endless).chain(self.splits.pending())
    }

    /// Whether a batch of the source at `step` has been planned, and not all of it reported.
    pub fn is_reading_batch_of(&self, step: usize) -> bool {
        self.batch_reads().any(|read| read.step == step)
    }

    /// The same for any source.
    pub fn is_reading_batch(&self) -> bool {
        self.splits.is_unfinished || self.batch_reads().next().is_some()
    }

    /// Opens a tick, with each worker's share of the queued splits.
    pub fn open(&mut self, watermarks: StepWatermarks, tables: LookupTables) -> Arc<Tick> {
        let (number, epoch, reads) = (self.next_number, self.epoch, self.splits.assign());
        let tick = Arc::new(Tick { number, epoch, watermarks, tables, reads });
        self.next_number += 1;
        self.unsent.push(Command::Open(tick.clone()));
        self.in_flight.push_back(InFlightTick {
            tick: tick.clone(),
            end: None,
            report: Report::new(&self.job.plan),
            missing: self.job.workers(),
        });
        tick
    }

    pub fn close(&mut self, mut end: TickEnd) {
        let share = self.job.settings.state_memory / self.job.settings.workers as u64;
        let ticks_apart = (share / MEMORY_FOR_A_TICK_OF_CHANGES).clamp(1, MAX_TICKS_OF_CHANGES);
        self.unapplied += 1;
        end.closing.applies_changes |= self.unapplied >= ticks_apart;
        if end.closing.applies_changes {
            self.unapplied = 0;
        }
        self.in_flight.back_mut().expect("a tick is open").end = Some(end);
        self.unsent.push(Command::Close(end));
    }

    /// Tells the workers what has been opened and closed.
    pub fn send(&mut self) {
        if !self.unsent.is_empty() {
            self.runtime.send(&self.unsent);
            self.unsent.clear();
        }
    }

    /// Sends one tick, already closed.
    pub fn send_tick(&mut self, watermarks: &StepWatermarks, tables: &LookupTables, end: TickEnd) {
        self.open(watermarks.clone(), tables.clone());
        self.close(end);
        self.send();
    }

    /// Sends as many ticks of a batch as may be in flight, each already closed. The tick that takes
    /// the last of the queued splits ends with `last`. Says whether that one has been sent.
    pub fn send_batch(
        &mut self,
        watermarks: &StepWatermarks,
        tables: &LookupTables,
        last: TickEnd,
    ) -> bool {
        let mut is_last = false;
        while !is_last && self.has_room() {
            self.open(watermarks.clone(), tables.clone());
            is_last = !self.splits.has_pending();
            self.close(if is_last { last } else { last.within_batch(false) });
            if self.splits.awaits_parts() {
                break;
            }
        }
        self.send();
        is_last
    }

    /// Gives the epoch of the ticks opened so far. Later ones are of the next.
    pub fn end_epoch(&mut self) -> Epoch {
        let next = epoch(self.epoch.number + 1, self.epoch.batch_id + 1);
        self.splits.start_epoch();
        std::mem::replace(&mut self.epoch, next)
    }

    /// Takes a worker's report, and gives the tick if that was its last.
    pub fn add_report(&mut self, number: u64, report: Report) -> Option<ReportedTick> {
        self.splits.finished(&report.reading.finished);
        let in_flight = self.in_flight.iter_mut().find(|other| other.tick.number == number)?;
        in_flight.report.add(report);
        in_flight.missing -= 1;
        // Each worker reports its ticks in order, so only the oldest can be complete.
        let InFlightTick { tick, end, report, .. } =
            self.in_flight.pop_front_if(|oldest| oldest.missing == 0)?;
        Some(ReportedTick { tick, end: end.expect("only a closed tick is reported"), report })
    }
}
