//! What workers report of a tick. Each part of a report is for one part of the query's thread.

use std::sync::Arc;

use penstock_core::chunk::Chunk;
use penstock_core::connector::{AnyWriter, BadRow, Offset, Originals};
use penstock_core::operator::Counts;
use penstock_core::plan::Plan;
use penstock_core::state::Pieces;
use penstock_core::time::SeenTimes;
use serde::{Deserialize, Serialize};

use super::tick::{Tick, TickEnd};

/// What happened in a tick, on one worker or on all.
#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    /// The tick's epoch, if the tick is the last of it.
    #[serde(skip)]
    pub ends_epoch: Option<u64>,
    pub rows: RowCounts,
    pub state: StateSummary,
    pub reading: ReadProgress,
    pub event_times: Vec<EventTimes>,
    /// Some of the times that the clock has not reached, each after its watermark step.
    pub future_times: Vec<(usize, i64)>,
    /// This stays in its process, which stages it.
    #[serde(skip)]
    pub output: EpochOutput,
    /// The rows of a plan that is run by `collect`, which is never in a cluster.
    #[serde(skip)]
    pub collected: Vec<Chunk>,
}

impl Report {
    pub fn new(plan: &Plan) -> Self {
        Self {
            ends_epoch: None,
            rows: RowCounts::new(plan),
            state: StateSummary::new(plan),
            reading: ReadProgress::default(),
            event_times: Vec::new(),
            future_times: Vec::new(),
            output: EpochOutput::default(),
            collected: Vec::new(),
        }
    }

    /// Adds another worker's report of the same tick.
    pub fn add(&mut self, other: Self) {
        self.rows.add(other.rows);
        self.state.add(other.state);
        self.reading.add(other.reading);
        self.event_times.extend(other.event_times);
        self.future_times.extend(other.future_times);
        self.output.add(other.output);
        self.collected.extend(other.collected);
    }
}

/// What became of the rows. These add up over workers and over ticks.
#[derive(Serialize, Deserialize)]
pub(crate) struct RowCounts {
    pub by_step: Vec<Counts>,
    /// The rows that each sink has taken.
    pub by_sink: Vec<u64>,
    /// The first of the bad rows that were skipped or kept, as an example for the log.
    pub first_bad_row: Option<BadRow>,
}

impl RowCounts {
    pub fn new(plan: &Plan) -> Self {
        Self {
            by_step: vec![Counts::default(); plan.steps.len()],
            by_sink: vec![0; plan.sinks.len()],
            first_bad_row: None,
        }
    }

    pub fn add(&mut self, other: Self) {
        self.by_step.iter_mut().zip(other.by_step).for_each(|(sum, counts)| *sum += counts);
        self.by_sink.iter_mut().zip(other.by_sink).for_each(|(sum, rows)| *sum += rows);
        self.first_bad_row = self.first_bad_row.take().or(other.first_bad_row);
    }

    /// Whether no step has taken or emitted a row.
    pub fn is_empty(&self) -> bool {
        self.by_step.iter().all(|counts| counts.input + counts.output == 0)
    }
}

/// The state as it is after a tick. It adds up over workers, and a later tick's replaces it.
#[derive(Serialize, Deserialize)]
pub(crate) struct StateSummary {
    pub by_step: Vec<StateSize>,
    /// When the first processing-time timer is due, by the session's clock.
    pub next_clock_timer: Option<i64>,
}

/// What a step holds.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct StateSize {
    pub rows: u64,
    /// Bytes in memory.
    pub memory: u64,
    /// Bytes on disk.
    pub spilled: u64,
    /// No window closes and no event-time timer fires before the watermark reaches this.
    pub due: Option<i64>,
}

pub(super) fn earlier(a: Option<i64>, b: Option<i64>) -> Option<i64> {
    a.into_iter().chain(b).min()
}

impl StateSummary {
    pub fn new(plan: &Plan) -> Self {
        Self { by_step: vec![StateSize::default(); plan.steps.len()], next_clock_timer: None }
    }

    /// Adds another worker's state.
    pub fn add(&mut self, other: Self) {
        for (sum, size) in self.by_step.iter_mut().zip(other.by_step) {
            sum.rows += size.rows;
            sum.memory += size.memory;
            sum.spilled += size.spilled;
            sum.due = earlier(sum.due, size.due);
        }
        self.next_clock_timer = earlier(self.next_clock_timer, other.next_clock_timer);
    }

    pub fn rows(&self) -> u64 {
        self.by_step.iter().map(|size| size.rows).sum()
    }
}

/// How far the tick's splits have been read. They are named by their ids.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ReadProgress {
    /// The splits that were read to their end.
    pub finished: Vec<u32>,
    /// The endless splits that had more to give.
    pub behind: Vec<u32>,
    /// The endless splits whose further input cannot be read for now.
    pub blocked: Vec<u32>,
    /// What the readers of finished splits have to tell their planners, by the source's step.
    pub summaries: Vec<(usize, Offset)>,
    /// Where each endless split stands, if the tick ends its epoch.
    pub positions: Vec<(u32, Offset)>,
    /// How much input the rows took.
    pub bytes: u64,
}

impl ReadProgress {
    fn add(&mut self, other: Self) {
        self.finished.extend(other.finished);
        self.behind.extend(other.behind);
        self.blocked.extend(other.blocked);
        self.summaries.extend(other.summaries);
        self.positions.extend(other.positions);
        self.bytes += other.bytes;
    }
}

/// The times that a watermark step has seen in some rows of one split.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct EventTimes {
    pub step: usize,
    /// `None` for rows that an earlier step made.
    pub split: Option<u32>,
    pub times: SeenTimes,
}

/// What a commit must make durable. Only the last tick of an epoch has any.
#[derive(Default)]
pub(crate) struct EpochOutput {
    /// The epoch's changes to the state, encoded.
    pub deltas: Vec<Vec<u8>>,
    /// The changes of the steps that have spilled them, as a layer for each step and worker.
    pub spilled: Vec<Pieces>,
    pub writers: Vec<StagedWriter>,
}

impl EpochOutput {
    pub fn add(&mut self, other: Self) {
        self.deltas.extend(other.deltas);
        self.spilled.extend(other.spilled);
        self.writers.extend(other.writers);
    }
}

/// A writer that has all its rows. Another thread finishes it, so that no worker waits for a disk.
pub(crate) struct StagedWriter {
    pub sink: usize,
    pub writer: Box<dyn AnyWriter>,
}

/// A tick that one worker is working on, with its report so far.
pub(super) struct WorkerTick {
    pub tick: Arc<Tick>,
    /// `None` until the query's thread has closed it.
    pub end: Option<TickEnd>,
    pub report: Report,
    /// The bad rows that are written to the dead-letter sink when the last level closes.
    pub dead_letters: Vec<BadRow>,
    /// Those of the chunk that is on its way from a source through the steps of the first level.
    pub originals: Originals,
    /// Those of the tick's chunks before it, if a call may still refuse one of their rows.
    pub earlier_originals: Vec<Originals>,
}

impl WorkerTick {
    pub fn new(tick: Arc<Tick>, plan: &Plan) -> Self {
        let (dead_letters, originals, earlier_originals) = Default::default();
        Self {
            tick,
            end: None,
            report: Report::new(plan),
            dead_letters,
            originals,
            earlier_originals,
        }
    }
}
