//! One worker's operators: what they are told, loading and saving their state, and keeping that state
//! within the worker's share of the memory budget.

use std::sync::Arc;

use penstock_core::error::{Context, Error, ErrorKind, Result, catch_panic, refused};
use penstock_core::operator::{NamedTable, Operator, Setup, StepContext};
use penstock_core::plan::{Body, Step};
use penstock_core::state::{Cold, sections};
use penstock_core::time::Timestamp;

use super::job::Job;
use super::report::{StateSize, StateSummary, earlier};
use super::tick::Tick;
use crate::spill::SpillStore;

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
}

impl Operators {
    pub fn new(worker: usize, job: Arc<Job>) -> Self {
        let operator = |step: &Step| {
            let Body::Operator { make, .. } = &step.node.body else { return None };
            Some(make(&Setup {
                worker,
                workers: job.workers(),
                modes: step.modes().collect(),
                owes_updates: step.owes_updates,
                boundaries: job.settings.boundaries,
            }))
        };
        Self { by_step: job.plan.steps.iter().map(operator).collect(), job }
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
            self.keep_to_budget(at)?;
        }
        Ok(())
    }

    /// Adds a step's changes since it was last saved to `deltas`.
    pub fn save(&mut self, step: usize, deltas: &mut Vec<Vec<u8>>) -> Result<()> {
        let job = self.job.clone();
        let Step { id, name: step_name, .. } = &job.plan.steps[step];
        for NamedTable { name, table, .. } in self.tables(step) {
            let mut delta = Vec::new();
            catch_panic(|| table.save(&format!("{id}/{name}"), &mut delta))
                .context(|| format!("cannot save the state of step `{step_name}`"))?;
            deltas.extend((!delta.is_empty()).then_some(delta));
        }
        self.keep_to_budget(step)
    }

    /// Spills a step that has just been saved, if the worker is over its budget and the step holds
    /// at least the average of the steps' state.
    fn keep_to_budget(&mut self, step: usize) -> Result<()> {
        let job = self.job.clone();
        let (mut all, mut own, mut steps, mut indexes) = (0, 0, 0, 0);
        for at in 0..job.plan.steps.len() {
            let tables = self.tables(at);
            let memory: u64 = tables.iter().map(|named| named.table.memory()).sum();
            indexes +=
                tables.iter().filter_map(|named| named.table.cold()).map(Cold::memory).sum::<u64>();
            (all, steps) = (all + memory, steps + u64::from(memory > 0));
            own = if at == step { memory } else { own };
        }
        let share = job.settings.state_memory / job.settings.workers as u64;
        // The indexes of spilled entries cannot spill. They may take three quarters of the share.
        let budget = share.saturating_sub(indexes).max(share / 4);
        if all <= budget || own * steps < all {
            return Ok(());
        }
        let open = || Box::new(SpillStore::new(job.settings.spill_folder.clone())) as Box<dyn Cold>;
        let spilled = self.tables(step).into_iter().try_for_each(|named| named.table.spill(&open));
        spilled.context(|| format!("step `{}`", job.plan.steps[step].name))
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
