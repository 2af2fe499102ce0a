//! Decides which worker reads which split, and in which tick.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use penstock_core::connector::{Placement, Split};

use crate::runtime::{Assignment, Job};

/// A worker is dealt splits for a tick until it has this many bytes. Each tick costs some wake-ups,
/// and in a cluster several times as many, which a larger tick spreads over more rows.
const SHARE_ALONE: u64 = 3 << 19;
const SHARE_IN_CLUSTER: u64 = 11 << 19;

#[derive(Default)]
pub(super) struct Dealer {
    workers: usize,
    per_process: usize,
    /// A partition's later splits wait for one that may outlast the tick, so that rows of a later
    /// tick are later in their partition.
    ordered: bool,
    /// Each partition stays on one worker, for a sink whose writers need its rows in order.
    pinned: bool,
    /// The unread splits of each partition, in order.
    queues: VecDeque<VecDeque<Assignment>>,
    /// Splits that go on from tick to tick: endless ones, and those of unknown size until they end.
    lasting: Vec<Assignment>,
    /// A number for each partition that must stay in one process or on one worker, by step and name.
    homes: HashMap<(usize, String), usize>,
    next_id: u32,
    turn: usize,
}

fn same_partition(a: &Assignment, b: &Assignment) -> bool {
    a.step == b.step && a.split.partition() == b.split.partition()
}

impl Dealer {
    pub fn new(job: &Job) -> Self {
        let pinned = job.sinks.iter().flatten().any(|sink| sink.in_order);
        let ordered = pinned || job.plan.steps.iter().any(|step| step.node.ordered);
        Self {
            workers: job.workers(),
            per_process: job.settings.workers,
            ordered,
            pinned,
            ..Self::default()
        }
    }

    pub fn keep_order(&mut self) {
        self.ordered = true;
    }

    fn assignment(&mut self, step: usize, split: Split, endless: bool) -> Assignment {
        self.next_id += 1;
        let (id, split) = (self.next_id - 1, Arc::new(split));
        Assignment { id, step, split, worker: 0, fresh: true, endless }
    }

    /// The workers that may read a split.
    fn able(&mut self, read: &Assignment) -> Range<usize> {
        let (workers, per_process) = (self.workers, self.per_process);
        let next = self.homes.len();
        let mut home =
            || *self.homes.entry((read.step, read.split.partition().to_owned())).or_insert(next);
        let (first, count) = match (read.split.placement(), self.pinned) {
            (Placement::WithPlanner, true) => (home() % per_process, 1),
            (Placement::WithPlanner, false) => (0, per_process),
            (_, true) => (home() % workers, 1),
            (Placement::WithPartition, false) if workers > per_process => {
                (home() % (workers / per_process) * per_process, per_process)
            }
            _ => (0, workers),
        };
        first..first + count
    }

    pub fn enqueue(&mut self, step: usize, splits: Vec<Split>) {
        for split in splits {
            let read = self.assignment(step, split, false);
            match self.queues.iter_mut().find(|queue| same_partition(&queue[0], &read)) {
                Some(queue) => queue.push_back(read),
                None => self.queues.push_back([read].into()),
            }
        }
    }

    /// Replaces the endless splits, from the next tick on. Nothing else may be left to read.
    pub fn set_endless(&mut self, splits: Vec<(usize, Split)>) {
        (self.lasting, self.next_id) = (Vec::new(), 0);
        let mut counts = vec![0; self.workers];
        for (step, split) in splits {
            let read = self.assignment(step, split, true);
            let worker = self.able(&read).min_by_key(|&at| counts[at]).unwrap_or(0);
            counts[worker] += 1;
            self.lasting.push(Assignment { worker, ..read });
        }
    }

    /// Split ids order the rows of one epoch, and start again with the next.
    pub fn start_epoch(&mut self) {
        self.next_id = self.lasting.len() as u32;
    }

    /// A split with an end of each partition that has one still to be dealt, or that may outlast
    /// the ticks opened so far.
    pub fn unfinished(&self) -> impl Iterator<Item = &Assignment> {
        self.queues.iter().map(|queue| &queue[0]).chain(&self.lasting).filter(|read| !read.endless)
    }

    pub fn finished(&mut self, ids: &[u32]) {
        self.lasting.retain(|read| !ids.contains(&read.id));
    }

    /// Gives each worker about its share.
    pub fn deal(&mut self) -> Vec<Assignment> {
        let (mut reads, mut loads) = (self.lasting.clone(), vec![0; self.workers]);
        self.lasting.iter_mut().for_each(|read| read.fresh = false);
        let share = if self.workers > self.per_process { SHARE_IN_CLUSTER } else { SHARE_ALONE };
        reads.iter().filter(|read| !read.endless).for_each(|read| loads[read.worker] += share);
        let (mut held, has_room) = (Vec::new(), |load: &u64| *load < share);
        while loads.iter().any(has_room)
            && let Some(mut queue) = self.queues.pop_front()
        {
            // Workers take turns at being first, or one would read every batch of a single file.
            let able = self.able(&queue[0]);
            let turns = able.clone().map(|at| able.start + (at + self.turn) % able.len());
            let worker = turns.filter(|&at| has_room(&loads[at])).min_by_key(|&at| loads[at]);
            let waits =
                self.ordered && self.lasting.iter().any(|read| same_partition(read, &queue[0]));
            let Some(worker) = worker.filter(|_| !waits) else {
                held.push(queue);
                continue;
            };
            self.turn = worker + 1;
            let read = Assignment { worker, ..queue.pop_front().expect("no queue is empty") };
            // Opening a split costs something, however small it is.
            loads[worker] += read.split.bytes().map_or(share, |bytes| bytes.max(4 << 10));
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
