//! Deals splits out to workers, tick by tick, and gathers the workers' reports.

use std::collections::VecDeque;
use std::sync::Arc;

use penstock_core::connector::{Epoch, Split};

use crate::runtime::{
    Assignment, Command, Job, Report, Runtime, TICK_BYTES, Tick, TickEnd, Versions,
};

/// With two ticks unreported, a worker reads for one while it waits for the others' share of the other.
const MAX_UNREPORTED: usize = 2;

/// The watermarks that a tick runs with, and those of the batch before, by step.
pub(super) type StepMarks = (Vec<i64>, Vec<i64>);

/// Decides who reads what.
#[derive(Default)]
struct Dealer {
    /// The unread splits of each partition, in order.
    queues: VecDeque<VecDeque<Assignment>>,
    /// Splits that go on from tick to tick: endless ones, and those of unknown size until they end.
    lasting: Vec<Assignment>,
    next_id: u32,
    turn: usize,
}

fn same_partition(a: &Assignment, b: &Assignment) -> bool {
    a.step == b.step && a.split.partition() == b.split.partition()
}

impl Dealer {
    fn assignment(&mut self, step: usize, split: Split, endless: bool) -> Assignment {
        self.next_id += 1;
        Assignment {
            id: self.next_id - 1,
            step,
            split: Arc::new(split),
            worker: 0,
            fresh: true,
            endless,
        }
    }

    /// Gives each worker about its credit. Where `ordered`, a partition's later splits wait for
    /// one that may outlast the tick, so that rows of a later tick are later in their partition.
    /// The first `local` workers are those of this process.
    fn deal(&mut self, workers: usize, local: usize, ordered: bool) -> Vec<Assignment> {
        let (mut reads, mut loads) = (self.lasting.clone(), vec![0; workers]);
        self.lasting.iter_mut().for_each(|read| read.fresh = false);
        reads.iter().filter(|read| !read.endless).for_each(|read| loads[read.worker] += TICK_BYTES);
        let mut held = Vec::new();
        let has_room = |load: &u64| *load < TICK_BYTES / 2;
        while loads.iter().any(has_room)
            && let Some(mut queue) = self.queues.pop_front()
        {
            let able = if queue[0].split.is_local() { local } else { workers };
            // Workers take turns at being first, or one would read every batch of a single file.
            let turns = (0..able).map(|at| (at + self.turn) % able);
            let worker = turns.filter(|&at| has_room(&loads[at])).min_by_key(|&at| loads[at]);
            let waits = ordered && self.lasting.iter().any(|read| same_partition(read, &queue[0]));
            let Some(worker) = worker.filter(|_| !waits) else {
                held.push(queue);
                continue;
            };
            self.turn = worker + 1;
            let read = Assignment { worker, ..queue.pop_front().expect("no queue is empty") };
            // Opening a split costs something, however small it is.
            loads[worker] += read.split.bytes().map_or(TICK_BYTES, |bytes| bytes.max(4 << 10));
            if read.split.bytes().is_none() {
                self.lasting.push(Assignment { fresh: false, ..read.clone() });
            }
            reads.push(read);
            self.queues.extend(Some(queue).filter(|queue| !queue.is_empty()));
        }
        self.queues.extend(held);
        reads
    }
}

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
    ordered: bool,
    dealer: Dealer,
    flights: VecDeque<Flight>,
    next: u64,
    unsent: Vec<Command>,
    /// What the ticks that are opened from now on look rows up in.
    pub tables: Versions,
}

impl Ticks {
    pub fn new(runtime: Runtime, job: Arc<Job>) -> Self {
        let ordered = job.plan.steps.iter().any(|step| step.node.ordered);
        let (dealer, flights, next, unsent, tables) = Default::default();
        Self { runtime, job, ordered, dealer, flights, next, unsent, tables }
    }

    pub fn enqueue(&mut self, step: usize, splits: Vec<Split>) {
        for split in splits {
            let read = self.dealer.assignment(step, split, false);
            match self.dealer.queues.iter_mut().find(|queue| same_partition(&queue[0], &read)) {
                Some(queue) => queue.push_back(read),
                None => self.dealer.queues.push_back([read].into()),
            }
        }
    }

    /// Replaces the endless splits, from the next tick on. Nothing else may be left to read.
    pub fn set_endless(&mut self, splits: Vec<(usize, Split)>) {
        self.dealer = Dealer::default();
        for (worker, (step, split)) in (0..self.job.workers()).cycle().zip(splits) {
            let read = Assignment { worker, ..self.dealer.assignment(step, split, true) };
            self.dealer.lasting.push(read);
        }
    }

    /// Split ids order the rows of one epoch, and start again with the next.
    pub fn start_epoch(&mut self) {
        self.dealer.next_id = self.dealer.lasting.len() as u32;
    }

    /// Whether a split with an end is still to be dealt, or may outlast the ticks opened so far.
    pub fn has_input(&self) -> bool {
        !self.dealer.queues.is_empty() || self.dealer.lasting.iter().any(|read| !read.endless)
    }

    /// Whether another tick may be closed.
    pub fn has_credit(&self) -> bool {
        self.flights.iter().filter(|flight| flight.end.is_some()).count() < MAX_UNREPORTED
    }

    /// Whether every tick that has been closed has been reported.
    pub fn is_settled(&self) -> bool {
        self.flights.iter().all(|flight| flight.end.is_none())
    }

    /// Whether a tick that has not been reported reads a split of `step` that has an end.
    pub fn is_reading(&self, step: usize) -> bool {
        let dealt = self.flights.iter().flat_map(|flight| &flight.tick.reads);
        let queued = self.dealer.queues.iter().flatten().chain(&self.dealer.lasting);
        dealt.chain(queued).any(|read| read.step == step && !read.endless)
    }

    pub fn open_tick(&self) -> Option<&Tick> {
        self.flights.back().filter(|flight| flight.end.is_none()).map(|flight| &*flight.tick)
    }

    pub fn open(&mut self, epoch: Epoch, (watermarks, previous): StepMarks) {
        let (workers, number) = (self.job.workers(), self.next);
        let reads = self.dealer.deal(workers, self.job.settings.workers, self.ordered);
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
        while !fed && self.has_credit() {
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
        self.dealer.lasting.retain(|read| !report.finished.contains(&read.id));
        let flight = self.flights.iter_mut().find(|flight| flight.tick.number == tick)?;
        flight.report.add(report);
        flight.missing -= 1;
        self.flights.pop_front_if(|flight| flight.missing == 0)
    }
}
