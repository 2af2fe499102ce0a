//! Keeps one worker's state within its share of the memory budget.
//!
//! A step spills when it is saved at the end of an epoch, or *early*, between two ticks. Its changes
//! up to then are saved to disk, where they wait for the commit.

use std::sync::Arc;

use penstock_core::error::{Context, Result, catch_panic};
use penstock_core::operator::{Closing, NamedTable};
use penstock_core::state::Cold;

use super::job::Job;
use super::operators::Operators;
use super::report::EpochOutput;
use crate::spill::{SpillStore, SpilledChanges};

/// Between small ticks, a step's growth is weighed once it has had this many rows.
const ROWS_BETWEEN_WEIGHINGS: u64 = 8192;

/// Changes of up to this many bytes wait for their commit in memory, whatever the budget.
const SMALL_CHANGES: usize = 256 << 10;

/// What it takes to spill one step early.
#[derive(Default)]
struct EarlySpills {
    changes: SpilledChanges,
    /// The rows that the step has had since it was last weighed.
    rows: u64,
    /// The memory of the entries that came straight back after its last spill. `None` until the next
    /// weighing shows that.
    in_use: Option<u64>,
}

pub(super) struct Budget {
    job: Arc<Job>,
    by_step: Vec<EarlySpills>,
}

impl Budget {
    pub fn new(job: Arc<Job>) -> Self {
        Self { by_step: job.plan.steps.iter().map(|_| EarlySpills::default()).collect(), job }
    }

    /// Spills a step with no unsaved changes, if it takes too much.
    pub fn keep_to(&mut self, operators: &mut Operators, step: usize) -> Result<()> {
        if self.is_over(operators, step, 0) { self.spill(operators, step) } else { Ok(()) }
    }

    /// Adds the epoch's changes of a step to `output`, and keeps the step to the budget.
    pub fn end_epoch(
        &mut self,
        operators: &mut Operators,
        step: usize,
        output: &mut EpochOutput,
    ) -> Result<()> {
        let deltas = operators.save(step)?;
        let bytes: usize = deltas.iter().map(Vec::len).sum();
        let fit = bytes <= SMALL_CHANGES || !self.is_over(operators, step, bytes as u64);
        let (changes, folder) = (&mut self.by_step[step].changes, &self.job.settings.spill_folder);
        if fit && changes.is_empty() {
            output.deltas.extend(deltas);
        } else {
            let all = changes.add(folder, deltas).and_then(|()| changes.take(folder));
            output.spilled.extend(all.context(|| self.label(step))?);
        }
        self.by_step[step].rows = 0;
        self.keep_to(operators, step)
    }

    /// Whether a step that has had `rows` in a tick may have grown enough to be weighed. A tick within
    /// a batch is full, and one that ends its batch can have a single row.
    pub fn is_worth_weighing(&mut self, step: usize, rows: u64, closing: &Closing) -> bool {
        let since = &mut self.by_step[step].rows;
        *since += rows;
        *since >= if closing.ends_batch { ROWS_BETWEEN_WEIGHINGS } else { 1 }
    }

    /// Weighs a step's unsaved changes, and says whether it must spill before the epoch ends.
    pub fn must_spill_early(&mut self, operators: &mut Operators, step: usize) -> Result<bool> {
        let (mut memory, mut brought_back) = (0, 0);
        let weighed = catch_panic(|| {
            for NamedTable { table, .. } in operators.tables(step) {
                table.weigh_changes();
                memory += table.memory();
                brought_back += table.memory_brought_back();
            }
            Ok(())
        });
        weighed.context(|| self.label(step))?;
        let early = &mut self.by_step[step];
        early.rows = 0;
        // To spill the entries that every tick needs would free nothing, and cost their size each time.
        let in_use = *early.in_use.get_or_insert(brought_back);
        Ok(memory > 2 * in_use && self.is_over(operators, step, 0))
    }

    /// Spills a step whose operator has prepared for that.
    pub fn spill_early(&mut self, operators: &mut Operators, step: usize) -> Result<()> {
        let deltas = operators.save(step)?;
        // A run over tables has no sinks, and no commit for the changes to wait for.
        if !self.job.sinks.is_empty() {
            let added = self.by_step[step].changes.add(&self.job.settings.spill_folder, deltas);
            added.context(|| self.label(step))?;
        }
        self.spill(operators, step)
    }

    /// Whether the worker is over its share, with `extra` bytes for a step, and that step holds at
    /// least the average of the steps' state.
    fn is_over(&self, operators: &mut Operators, step: usize, extra: u64) -> bool {
        let (mut all, mut own, mut steps, mut indexes) = (0, 0, 0, 0);
        for at in 0..self.by_step.len() {
            let tables = operators.tables(at);
            let mut memory: u64 = tables.iter().map(|named| named.table.memory()).sum();
            indexes +=
                tables.iter().filter_map(|named| named.table.cold()).map(Cold::memory).sum::<u64>();
            if at == step {
                memory += extra;
                own = memory;
            }
            (all, steps) = (all + memory, steps + u64::from(memory > 0));
        }
        let share = self.job.settings.state_memory / self.job.settings.workers as u64;
        // The indexes of spilled entries cannot spill. They may take three quarters of the share.
        let budget = share.saturating_sub(indexes).max(share / 4);
        all > budget && own * steps >= all
    }

    fn spill(&mut self, operators: &mut Operators, step: usize) -> Result<()> {
        self.by_step[step].in_use = None;
        let folder = &self.job.settings.spill_folder;
        let open = || Box::new(SpillStore::new(folder.clone())) as Box<dyn Cold>;
        let mut tables = operators.tables(step).into_iter();
        tables.try_for_each(|named| named.table.spill(&open)).context(|| self.label(step))
    }

    fn label(&self, step: usize) -> String {
        format!("step `{}`", self.job.plan.steps[step].name)
    }
}
