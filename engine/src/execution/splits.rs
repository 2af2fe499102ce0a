//! Decides which worker reads which split, and in which tick.
//!
//! A partition's splits are assigned in order. One of known size is read within one tick. One of
//! unknown size, or an endless one, stays on its worker from tick to tick.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use penstock_core::connector::{Placement, Split};

use crate::runtime::{Assignment, Holds, Job};

/// A worker is assigned splits for a tick until it has this many bytes. Each tick costs some wake-ups,
/// and in a cluster several times as many, which a larger tick spreads over more rows.
const SHARE_ALONE: u64 = 3 << 19;
const SHARE_IN_CLUSTER: u64 = 11 << 19;

/// Opening a split costs something, so even the smallest counts as this many bytes.
const MIN_SPLIT_BYTES: u64 = 4 << 10;

/// How much of a partition's order is kept. Each level includes those before it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Order {
    #[default]
    Any,
    /// A partition's later splits wait for one that may outlast the tick, so that rows of a later
    /// tick are later in their partition.
    AcrossTicks,
    /// Each partition also stays on one worker, for a sink whose writers need its rows in order.
    OnOneWorker,
}

#[derive(Default)]
pub(super) struct SplitScheduler {
    /// The number of workers in all processes, and in each.
    workers: usize,
    per_process: usize,
    order: Order,
    /// The unassigned splits of each partition, in order. No queue is empty.
    queues: VecDeque<VecDeque<Assignment>>,
    /// Splits that go on from tick to tick: endless ones, and those of unknown size until they end.
    ongoing: Vec<Assignment>,
    /// A number for each partition that must stay in one process or on one worker, by step and name.
    homes: HashMap<(usize, String), usize>,
    /// The id of the next split.
    next_id: u32,
    /// The worker that is preferred for the next split, among those with equal loads.
    turn: usize,
    /// A source has more splits for this batch than it has queued.
    pub is_unfinished: bool,
}

fn same_partition(a: &Assignment, b: &Assignment) -> bool {
    a.step == b.step && a.split.partition() == b.split.partition()
}

impl SplitScheduler {
    pub fn new(job: &Job) -> Self {
        let order = if job.sinks.iter().any(|sink| sink.in_order) {
            Order::OnOneWorker
        } else if job.plan.steps.iter().any(|step| step.node.needs_source_order()) {
            Order::AcrossTicks
        } else {
            Order::Any
        };
        Self { workers: job.workers(), per_process: job.settings.workers, order, ..Self::default() }
    }

    /// Keeps each partition's order across ticks, even if no step needs that.
    pub fn keep_order(&mut self) {
        self.order = self.order.max(Order::AcrossTicks);
    }

    /// Gives a split its id. Its worker is chosen later.
    fn assignment(
        &mut self,
        step: usize,
        (split, holds): (Split, Holds),
        endless: bool,
    ) -> Assignment {
        self.next_id += 1;
        let (id, split) = (self.next_id - 1, Arc::new(split));
        Assignment { id, step, split, worker: 0, is_new: true, endless, holds }
    }

    /// The workers that may read a split. The planner is in process 0, whose workers come first.
    fn eligible(&mut self, read: &Assignment) -> Range<usize> {
        let (workers, per_process) = (self.workers, self.per_process);
        let next = self.homes.len();
        let mut home =
            || *self.homes.entry((read.step, read.split.partition().to_owned())).or_insert(next);
        let (first, count) = match (read.split.placement(), self.order == Order::OnOneWorker) {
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

    /// Queues a batch of the source at `step`.
    pub fn enqueue(&mut self, step: usize, splits: impl Iterator<Item = (Split, Holds)>) {
        for split in splits {
            let read = self.assignment(step, split, false);
            match self.queues.iter_mut().find(|queue| same_partition(&queue[0], &read)) {
                Some(queue) => queue.push_back(read),
                None => self.queues.push_back([read].into()),
            }
        }
    }

    /// Replaces the endless splits, from the next tick on. Nothing else may be left to read.
    pub fn set_endless(&mut self, splits: Vec<(usize, (Split, Holds))>) {
        (self.ongoing, self.next_id) = (Vec::new(), 0);
        let mut counts = vec![0; self.workers];
        for (step, split) in splits {
            let read = self.assignment(step, split, true);
            let worker = self.eligible(&read).min_by_key(|&at| counts[at]).unwrap_or(0);
            counts[worker] += 1;
            self.ongoing.push(Assignment { worker, ..read });
        }
    }

    /// Split ids order the rows of one epoch, and start again with the next. Only endless splits
    /// outlast an epoch, and they have the lowest ids.
    pub fn start_epoch(&mut self) {
        self.next_id = self.ongoing.len() as u32;
    }

    /// The splits of batches that need a further tick: the first of each partition's queue, and
    /// those of unknown size that are not known to have ended.
    pub fn pending(&self) -> impl Iterator<Item = &Assignment> {
        self.queues.iter().map(|queue| &queue[0]).chain(&self.ongoing).filter(|read| !read.endless)
    }

    pub fn has_pending(&self) -> bool {
        self.is_unfinished || self.pending().next().is_some()
    }

    /// Whether the batch is unfinished, and nothing of it is queued.
    pub fn awaits_parts(&self) -> bool {
        self.is_unfinished && self.queues.is_empty()
    }

    /// Notes that these splits have been read to their end.
    pub fn finished(&mut self, ids: &[u32]) {
        self.ongoing.retain(|read| !ids.contains(&read.id));
    }

    /// What the next tick reads: the ongoing splits, and queued ones until each worker has about its share.
    pub fn assign(&mut self) -> Vec<Assignment> {
        let (mut reads, mut loads) = (self.ongoing.clone(), vec![0; self.workers]);
        self.ongoing.iter_mut().for_each(|read| read.is_new = false);
        let share = if self.workers > self.per_process { SHARE_IN_CLUSTER } else { SHARE_ALONE };
        reads.iter().filter(|read| !read.endless).for_each(|read| loads[read.worker] += share);
        let (mut held, has_room) = (Vec::new(), |load: &u64| *load < share);
        while loads.iter().any(has_room)
            && let Some(mut queue) = self.queues.pop_front()
        {
            // Workers take turns at being first, or one would read every batch of a single file.
            let eligible = self.eligible(&queue[0]);
            let turns =
                eligible.clone().map(|at| eligible.start + (at + self.turn) % eligible.len());
            let worker = turns.filter(|&at| has_room(&loads[at])).min_by_key(|&at| loads[at]);
            let waits = self.order >= Order::AcrossTicks
                && self.ongoing.iter().any(|read| same_partition(read, &queue[0]));
            let Some(worker) = worker.filter(|_| !waits) else {
                held.push(queue);
                continue;
            };
            self.turn = worker + 1;
            let read = Assignment { worker, ..queue.pop_front().expect("no queue is empty") };
            loads[worker] += read.split.bytes().map_or(share, |bytes| bytes.max(MIN_SPLIT_BYTES));
            if read.split.bytes().is_none() {
                self.ongoing.push(Assignment { is_new: false, ..read.clone() });
            }
            reads.push(read);
            if !queue.is_empty() {
                self.queues.push_back(queue);
            }
        }
        self.queues.extend(held);
        reads
    }
}
