//! One worker's operators: what they are told, loading and saving their state, and keeping that state
//! within the worker's share of the memory budget.
//!
//! A step spills when it is saved at the end of an epoch, or *early*, between two ticks. Its changes
//! up to then are saved to disk, where they wait for the commit.

use std::sync::Arc;

use penstock_core::error::{Context, Error, ErrorKind, Result, catch_panic, refused};
use penstock_core::operator::{Closing, NamedTable, Operator, Setup, StepContext};
use penstock_core::plan::{Body, Step};
use penstock_core::state::{Cold, sections};
use penstock_core::time::Timestamp;

use super::job::Job;
use super::report::{EpochOutput, StateSize, StateSummary, earlier};
use super::tick::Tick;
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

/// Says what to do about state that an edit has left without a field.
fn with_advice(error: Error) -> Error {
    if error.kind() != ErrorKind::Query {
        return error;
    }
    refused(format!(
        "{error}. Undo the edit or, to start the step afresh, give it a new name and call \
         `drop_unclaimed_state()`. A `keep` clause stores fields that only a later edit will read"
    ))
}

pub(super) struct Operators {
    job: Arc<Job>,
    /// `None` for a source, and for a step that only passes its input on.
    by_step: Vec<Option<Box<dyn Operator>>>,
    early: Vec<EarlySpills>,
}

impl Operators {
    pub fn new(worker: usize, job: Arc<Job>) -> Self {
        let operator = |(at, step): (usize, &Step)| {
            let Body::Operator { make, .. } = &step.node.body else { return None };
            Some(make(&Setup {
                worker,
                workers: job.workers(),
                modes: step.modes().collect(),
                owes_updates: step.owes_updates,
                boundaries: job.settings.boundaries,
                ranking: job.plan.ranking(at),
            }))
        };
        let by_step = job.plan.steps.iter().enumerate().map(operator).collect();
        Self {
            by_step,
            early: job.plan.steps.iter().map(|_| EarlySpills::default()).collect(),
            job,
        }
    }

    pub fn has(&self, step: usize) -> bool {
        self.by_step[step].is_some()
    }

    /// Takes a step's operator out for a call, in which what it emits goes through the later steps.
    pub fn check_out(&mut self, step: usize) -> Option<Box<dyn Operator>> {
        self.by_step[step].take()
    }

    pub fn put_back(&mut self, step: usize, operator: Box<dyn Operator>) {
        self.by_step[step] = Some(operator);
    }

    fn tables(&mut self, step: usize) -> Vec<NamedTable<'_>> {
        self.by_step[step].as_mut().map_or_else(Vec::new, |operator| operator.tables())
    }

    /// Loads a delta of this worker's own entries.
    pub fn load(&mut self, delta: &[u8]) -> Result<()> {
        let (job, sections) = (self.job.clone(), sections(delta)?);
        for (at, step) in job.plan.steps.iter().enumerate() {
            for NamedTable { name, table, .. } in self.tables(at) {
                let name = format!("{}/{name}", step.id);
                let mut own = sections.iter().filter(|section| section.table == name);
                own.try_for_each(|section| section.for_each(|entry| table.load(entry)))
                    .map_err(with_advice)
                    .context(|| {
                        format!("the saved state of step `{}` does not fit it", step.name)
                    })?;
            }
            if self.is_over_budget(at, 0) {
                self.spill(at)?;
            }
        }
        Ok(())
    }

    /// A step's changes since it was last saved.
    fn take_changes(&mut self, step: usize) -> Result<Vec<Vec<u8>>> {
        let (job, mut deltas) = (self.job.clone(), Vec::new());
        let Step { id, name: step_name, .. } = &job.plan.steps[step];
        for NamedTable { name, table, .. } in self.tables(step) {
            let mut delta = Vec::new();
            catch_panic(|| table.save(&format!("{id}/{name}"), &mut delta))
                .context(|| format!("cannot save the state of step `{step_name}`"))?;
            deltas.extend((!delta.is_empty()).then_some(delta));
        }
        Ok(deltas)
    }

    /// Adds the epoch's changes of a step to `output`, and keeps the step to the budget.
    pub fn save(&mut self, step: usize, output: &mut EpochOutput) -> Result<()> {
        let (job, deltas) = (self.job.clone(), self.take_changes(step)?);
        let bytes: usize = deltas.iter().map(Vec::len).sum();
        let fit = bytes <= SMALL_CHANGES || !self.is_over_budget(step, bytes as u64);
        let (changes, folder) = (&mut self.early[step].changes, &job.settings.spill_folder);
        if fit && changes.is_empty() {
            output.deltas.extend(deltas);
        } else {
            let all = changes.add(folder, deltas).and_then(|()| changes.take(folder));
            output.spilled.extend(all.context(|| self.label(step))?);
        }
        self.early[step].rows = 0;
        if self.is_over_budget(step, 0) { self.spill(step) } else { Ok(()) }
    }

    /// Whether a step that has had `rows` in a tick may have grown enough to be weighed. A tick within
    /// a batch is full, and one that ends its batch can have a single row.
    pub fn is_worth_weighing(&mut self, step: usize, rows: u64, closing: &Closing) -> bool {
        let since = &mut self.early[step].rows;
        *since += rows;
        *since >= if closing.ends_batch { ROWS_BETWEEN_WEIGHINGS } else { 1 }
    }

    pub fn has_spilled(&mut self, step: usize) -> bool {
        self.tables(step).iter().any(|named| named.table.cold().is_some())
    }

    /// Weighs a step's unsaved changes, and says whether it must spill before the epoch ends.
    pub fn must_spill_early(&mut self, step: usize) -> Result<bool> {
        let weigh = |NamedTable { table, .. }: NamedTable<'_>| {
            table.weigh_changes();
            (table.memory(), table.memory_brought_back())
        };
        let sizes = catch_panic(|| Ok(self.tables(step).into_iter().map(weigh).collect()));
        let sizes: Vec<_> = sizes.context(|| self.label(step))?;
        let memory: u64 = sizes.iter().map(|(memory, _)| memory).sum();
        let early = &mut self.early[step];
        early.rows = 0;
        // To spill the entries that every tick needs would free nothing, and cost their size each time.
        let in_use = *early.in_use.get_or_insert(sizes.iter().map(|(_, back)| back).sum());
        Ok(memory > 2 * in_use && self.is_over_budget(step, 0))
    }

    /// Spills a step whose operator has prepared for that.
    pub fn spill_early(&mut self, step: usize) -> Result<()> {
        let deltas = self.take_changes(step)?;
        // A run over tables has no sinks, and no commit for the changes to wait for.
        if !self.job.sinks.is_empty() {
            let added = self.early[step].changes.add(&self.job.settings.spill_folder, deltas);
            added.context(|| self.label(step))?;
        }
        self.spill(step)
    }

    /// Whether the worker is over its budget, with `extra` bytes for a step, and that step holds at
    /// least the average of the steps' state.
    fn is_over_budget(&mut self, step: usize, extra: u64) -> bool {
        let (mut all, mut own, mut steps, mut indexes) = (0, 0, 0, 0);
        for at in 0..self.by_step.len() {
            let tables = self.tables(at);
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

    /// Spills a step that has just been saved.
    fn spill(&mut self, step: usize) -> Result<()> {
        let folder = self.job.settings.spill_folder.clone();
        let open = || Box::new(SpillStore::new(folder.clone())) as Box<dyn Cold>;
        self.early[step].in_use = None;
        let spilled = self.tables(step).into_iter().try_for_each(|named| named.table.spill(&open));
        spilled.context(|| self.label(step))
    }

    fn label(&self, step: usize) -> String {
        format!("step `{}`", self.job.plan.steps[step].name)
    }

    /// Puts the size of a step's state, and when it is next due, in `summary`.
    pub fn measure(&mut self, step: usize, summary: &mut StateSummary) {
        let mut size = StateSize::default();
        for NamedTable { by_clock, table, .. } in self.tables(step) {
            size.memory += table.memory() + table.cold().map_or(0, Cold::memory);
            size.spilled += table.cold().map_or(0, Cold::disk);
            if by_clock {
                summary.next_clock_timer = earlier(summary.next_clock_timer, table.next_due());
            } else {
                size.rows += table.rows();
                size.due = earlier(size.due, table.next_due());
            }
        }
        summary.by_step[step] = size;
    }

    pub fn measure_all(&mut self) -> StateSummary {
        let mut summary = StateSummary::new(&self.job.plan);
        (0..self.by_step.len()).for_each(|step| self.measure(step, &mut summary));
        summary
    }
}

/// What a step is told of a tick.
pub(super) fn context<'a>(job: &Job, step: usize, tick: &Tick) -> StepContext<'a> {
    let (settings, planned) = (&job.settings, &job.plan.steps[step]);
    let needs_holds = planned.node.exchange.as_ref().is_some_and(|exchange| exchange.needs_holds);
    let needs_clock = needs_holds || planned.watermark().is_some();
    let now = if needs_clock { settings.clock.now() } else { Timestamp::MIN };
    StepContext {
        epoch: tick.epoch.number,
        watermark: tick.watermarks.current[step],
        previous: tick.watermarks.previous[step],
        table: tick.tables.get(step).and_then(|table| Some(table.as_ref()?.loaded.clone())),
        now: now.as_micros(),
        horizon: settings.horizon(now),
        holds: if needs_holds { tick.holds() } else { Vec::new() },
        hold_after_batch: tick.watermarks.holds[step],
        ..StepContext::default()
    }
}
