//! One worker's operators: what they are told, and loading, saving and measuring their state.

use std::sync::Arc;

use penstock_core::codec::hash_key;
use penstock_core::error::{Context, Error, ErrorKind, Result, catch_panic, refused};
use penstock_core::operator::{NamedTable, Operator, Setup, StepContext};
use penstock_core::plan::{Body, Step};
use penstock_core::state::{Cold, sections};
use penstock_core::time::Timestamp;

use super::job::Job;
use super::report::{StateSize, StateSummary, earlier};
use super::tick::Tick;
use crate::io::CALLS;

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
        let operator = |(at, step): (usize, &Step)| {
            let Body::Operator { make, .. } = &step.node.body else { return None };
            Some(make(&setup(&job, at, worker)))
        };
        Self { by_step: job.plan.steps.iter().enumerate().map(operator).collect(), job }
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

    pub fn tables(&mut self, step: usize) -> Vec<NamedTable<'_>> {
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
        }
        Ok(())
    }

    /// A step's changes since it was last saved.
    pub fn save(&mut self, step: usize) -> Result<Vec<Vec<u8>>> {
        let job = self.job.clone();
        save_tables(&job.plan.steps[step], self.tables(step))
    }

    pub fn has_spilled(&mut self, step: usize) -> bool {
        self.tables(step).iter().any(|named| named.table.cold().is_some())
    }

    /// Puts the size of a step's state, and when it is next due, in `summary`.
    pub fn measure(&mut self, step: usize, summary: &mut StateSummary) {
        let mut size = StateSize::default();
        for NamedTable { by_clock, asks_for_batch, table, .. } in self.tables(step) {
            size.memory += table.memory() + table.cold().map_or(0, Cold::memory);
            size.spilled += table.cold().map_or(0, Cold::disk);
            if by_clock {
                summary.next_clock_timer = earlier(summary.next_clock_timer, table.next_due());
            } else {
                size.rows += table.rows();
                size.due = earlier(size.due, table.next_due().filter(|_| asks_for_batch));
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

/// What a step's operator is told when it is made for a worker.
pub(crate) fn setup(job: &Job, at: usize, worker: usize) -> Setup {
    let step = &job.plan.steps[at];
    Setup {
        worker,
        workers: job.workers(),
        modes: step.modes().collect(),
        owes_updates: step.owes_updates,
        boundaries: job.settings.boundaries,
        ranking: job.plan.ranking(at),
        takes_changes: step.node.takes_changes(),
        salt: hash_key(step.id.as_bytes()),
        emits_keys: false,
        runtime: CALLS,
        stopping: job.stopping.clone(),
    }
}

/// The changes of a step's tables since they were last saved.
pub(crate) fn save_tables(step: &Step, tables: Vec<NamedTable<'_>>) -> Result<Vec<Vec<u8>>> {
    let mut deltas = Vec::new();
    for NamedTable { name, table, .. } in tables {
        let mut delta = Vec::new();
        catch_panic(|| table.save(&format!("{}/{name}", step.id), &mut delta))
            .context(|| format!("cannot save the state of step `{}`", step.name))?;
        deltas.extend((!delta.is_empty()).then_some(delta));
    }
    Ok(deltas)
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
        keys_as_written: settings.keys_as_written,
        ..StepContext::default()
    }
}
