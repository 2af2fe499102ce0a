//! Opens and closes ticks, and gathers the workers' reports.

use std::collections::VecDeque;
use std::sync::Arc;

use penstock_core::connector::Epoch;

use super::dealer::Dealer;
use crate::runtime::{Command, Job, Report, Runtime, Tick, TickEnd, Versions};

/// With two ticks unreported, a worker reads for one while it waits for the others' share of the other.
const MAX_UNREPORTED: usize = 2;

/// Within a batch no row waits for a tick, and a third lets a worker run on while another is held up.
const MAX_UNREPORTED_IN_BATCH: usize = 3;

/// The watermarks that a tick runs with, and those of the batch before, by step.
pub(super) type StepMarks = (Vec<i64>, Vec<i64>);

/// A tick that has been opened, and the sum of its reports so far.
pub(super) struct Flight {
    pub tick: Arc<Tick>,
    pub end: Option<TickEnd>,
    pub report: Report,
    missing: usize,
}

pub(super) struct Ticks {
    pub runtime: Runtime,
    job: Arc<Job>,
    pub dealer: Dealer,
    flights: VecDeque<Flight>,
    next: u64,
    unsent: Vec<Command>,
    /// What the ticks that are opened from now on look rows up in.
    pub tables: Versions,
}

impl Ticks {
    pub fn new(runtime: Runtime, job: Arc<Job>) -> Self {
        let (flights, next, unsent, tables) = Default::default();
        Self { runtime, dealer: Dealer::new(&job), job, flights, next, unsent, tables }
    }

    /// Whether a split with an end is still to be dealt, or may outlast the ticks opened so far.
    pub fn has_input(&self) -> bool {
        self.dealer.unfinished().next().is_some()
    }

    /// Whether another tick may be closed.
    pub fn has_credit(&self) -> bool {
        self.unreported() < MAX_UNREPORTED
    }

    fn unreported(&self) -> usize {
        self.flights.iter().filter(|flight| flight.end.is_some()).count()
    }

    /// Whether every tick that has been closed has been reported.
    pub fn is_settled(&self) -> bool {
        self.flights.iter().all(|flight| flight.end.is_none())
    }

    /// Whether a tick that has not been reported reads a split of `step` that has an end.
    pub fn is_reading(&self, step: usize) -> bool {
        let dealt = self.flights.iter().flat_map(|flight| &flight.tick.reads);
        dealt.chain(self.dealer.unfinished()).any(|read| read.step == step && !read.endless)
    }

    pub fn open_tick(&self) -> Option<&Tick> {
        self.flights.back().filter(|flight| flight.end.is_none()).map(|flight| &*flight.tick)
    }

    pub fn open(&mut self, epoch: Epoch, (watermarks, previous): StepMarks) {
        let (workers, number) = (self.job.workers(), self.next);
        let reads = self.dealer.deal();
        let tick = Arc::new(Tick {
            number,
            epoch,
            watermarks,
            previous,
            tables: self.tables.clone(),
            reads,
        });
        self.next += 1;
        self.unsent.push(Command::Open(tick.clone()));
        self.flights.push_back(Flight {
            tick,
            end: None,
            report: Report::new(&self.job.plan),
            missing: workers,
        });
    }

    pub fn close(&mut self, end: TickEnd) {
        self.flights.back_mut().expect("a tick is open").end = Some(end);
        self.unsent.push(Command::Close(end));
    }

    /// Tells the workers what has been opened and closed.
    pub fn send(&mut self) {
        if !self.unsent.is_empty() {
            self.runtime.send(&self.unsent);
            self.unsent.clear();
        }
    }

    /// Runs as many ticks of a batch as there is credit for, and says whether its last is among them.
    pub fn feed(&mut self, epoch: Epoch, marks: &StepMarks, last: TickEnd) -> bool {
        let mut fed = false;
        while !fed && self.unreported() < MAX_UNREPORTED_IN_BATCH {
            self.open(epoch, marks.clone());
            fed = !self.has_input();
            let mut end = last;
            end.seals &= fed;
            end.closing.ends_batch &= fed;
            self.close(end);
        }
        self.send();
        fed
    }

    /// Takes a worker's report, and gives the tick if that was its last.
    pub fn accept(&mut self, tick: u64, report: Report) -> Option<Flight> {
        self.dealer.finished(&report.finished);
        let flight = self.flights.iter_mut().find(|flight| flight.tick.number == tick)?;
        flight.report.add(report);
        flight.missing -= 1;
        self.flights.pop_front_if(|flight| flight.missing == 0)
    }
}
