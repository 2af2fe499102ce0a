//! One worker's state: loading it, saving it, and keeping it within the worker's share of the budget.

use penstock_core::error::{Context, Error, ErrorKind, Result, catch_panic, refused};
use penstock_core::operator::CLOCK_TABLE;
use penstock_core::plan::Step;
use penstock_core::state::{Cold, Table, sections};

use super::graph::Graph;
use super::messages::earlier;
use super::{Report, StateSize};
use crate::spill::Runs;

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

impl Graph {
    fn tables(&mut self, step: usize) -> Vec<(&'static str, &mut dyn Table)> {
        self.operators[step].as_mut().map_or_else(Vec::new, |operator| operator.tables())
    }

    /// Loads a delta of this worker's own entries.
    pub fn load(&mut self, delta: &[u8]) -> Result<()> {
        let (job, sections) = (self.job.clone(), sections(delta)?);
        for (at, step) in job.plan.steps.iter().enumerate() {
            for (name, table) in self.tables(at) {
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

    /// Adds a step's changes to the report.
    pub fn save(&mut self, step: usize, report: &mut Report) -> Result<()> {
        let job = self.job.clone();
        let Step { id, name: step_name, .. } = &job.plan.steps[step];
        for (name, table) in self.tables(step) {
            let mut delta = Vec::new();
            catch_panic(|| table.save(&format!("{id}/{name}"), &mut delta))
                .context(|| format!("cannot save the state of step `{step_name}`"))?;
            report.deltas.push(delta);
        }
        self.keep_to_budget(step)
    }

    /// Spills a step that has just been saved, if the worker is over its budget and the step holds
    /// at least the average of the steps' state.
    fn keep_to_budget(&mut self, step: usize) -> Result<()> {
        let job = self.job.clone();
        let (mut all, mut own, mut steps, mut to_find) = (0, 0, 0, 0);
        for at in 0..job.plan.steps.len() {
            let tables = self.tables(at);
            let memory: u64 = tables.iter().map(|(_, table)| table.memory()).sum();
            to_find += tables.iter().filter_map(|(_, t)| t.cold()).map(Cold::memory).sum::<u64>();
            (all, steps) = (all + memory, steps + u64::from(memory > 0));
            own = if at == step { memory } else { own };
        }
        let share = job.settings.state_memory / job.settings.workers as u64;
        if all <= share.saturating_sub(to_find).max(share / 4) || own * steps < all {
            return Ok(());
        }
        let open = || Box::new(Runs::new(job.settings.spill_folder.clone())) as Box<dyn Cold>;
        let spilled = self.tables(step).into_iter().try_for_each(|(_, table)| table.spill(&open));
        spilled.context(|| format!("step `{}`", job.plan.steps[step].name))
    }

    /// Puts the size of a step's state, and when it is next due, in the report.
    pub fn survey(&mut self, step: usize, report: &mut Report) {
        let mut size = StateSize::default();
        for (name, table) in self.tables(step) {
            size.memory += table.memory() + table.cold().map_or(0, Cold::memory);
            size.spilled += table.cold().map_or(0, Cold::disk);
            if name == CLOCK_TABLE {
                report.next_clock_timer = earlier(report.next_clock_timer, table.next_due());
            } else {
                (size.rows, size.due) = (table.rows(), table.next_due());
            }
        }
        report.state[step] = size;
    }
}
