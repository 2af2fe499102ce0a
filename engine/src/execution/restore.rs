//! Streams a process's share of the saved state to its workers.

use std::cell::Cell;

use penstock_core::codec::worker_of;
use penstock_core::error::{Context, Result, catch_panic};
use penstock_core::operator::saved::saved_result;
use penstock_core::plan::Body;
use penstock_core::state::{LayerWriter, SectionWriter};

use super::mailbox::{Alarm, Mailbox};
use crate::checkpoint::{Part, Rewrite, TableName};
use crate::runtime::{Job, Runtime, RuntimeEvent, StateSummary};

/// The state is sent in pieces of about this size, each for one worker.
const PIECE_BYTES: usize = 1 << 20;

/// How many pieces may wait for their workers. That bounds the memory that a restore takes.
const MAX_UNLOADED: usize = 4;

/// Gives each entry of `parts`, as `rewrite` changes it, to the worker that now owns its key. The
/// result is the sources' ledgers, as a delta. They are part of the state, but belong to no worker.
pub(super) fn load_state(
    runtime: &Runtime,
    job: &Job,
    parts: impl IntoIterator<Item = Result<Part>>,
    rewrite: &Rewrite,
    alarm: &Alarm,
    mailbox: &Mailbox,
) -> Result<Vec<u8>> {
    let (worker, mut unloaded, mut ledgers) = (Cell::new(0), 0, Vec::new());
    let mut of_other_processes = Vec::new();
    let mut writer = LayerWriter::new(PIECE_BYTES, |piece| {
        runtime.load(worker.get(), piece);
        unloaded += 1;
        while unloaded > MAX_UNLOADED {
            match mailbox.next_event()? {
                RuntimeEvent::Loaded => unloaded -= 1,
                event => of_other_processes.push(event),
            }
        }
        Ok(())
    });
    for part in parts {
        let mut part = part?;
        while let Some(table) = part.next_table()? {
            let name = TableName::of(&table.name);
            let mut steps = job.plan.steps.iter().filter(|step| step.has_state());
            match steps.find(|step| step.id == name.step).map(|step| &step.node.body) {
                Some(Body::Source { .. }) => {
                    let mut section = SectionWriter::new(&mut ledgers, &table.name, i64::MIN);
                    while part.next_entry(|entry| section.push(entry))?.is_some() {}
                }
                Some(_) => {
                    writer.table(&table.name, i64::MIN);
                    part.each_entry(|entry| {
                        let owner = worker_of(entry.hash(), job.workers()) % job.settings.workers;
                        if owner != worker.get() {
                            writer.cut()?;
                            worker.set(owner);
                        }
                        rewrite.entry(&name, entry, |entry| writer.push(entry))
                    })?;
                }
                // The query no longer has the step, and has agreed to lose its state.
                None => {}
            }
        }
    }
    writer.finish()?;
    runtime.finish_loading();
    of_other_processes.into_iter().for_each(&*alarm.event_sender());
    Ok(ledgers)
}

/// Waits until the workers of all processes have loaded their state, and gives its sum.
pub(super) fn loaded_state(job: &Job, mailbox: &Mailbox) -> Result<StateSummary> {
    let (mut state, mut missing) = (StateSummary::new(&job.plan), job.workers());
    while missing > 0 {
        if let RuntimeEvent::Ready(own) = mailbox.next_event()? {
            state.add(own);
            missing -= 1;
        }
    }
    Ok(state)
}

/// Gives each sink that keeps nothing over a restart its whole result, out of `state`.
pub(super) fn refill_sinks<P>(job: &Job, state: impl Fn() -> P) -> Result<()>
where
    P: Iterator<Item = Result<Part>>,
{
    for sink in &job.plan.sinks {
        let refill = sink.output.as_ref().and_then(|it| it.changes.as_ref()?.refill.as_ref());
        let Some((refill, step)) = refill.zip(sink.step) else { continue };
        let mut rows = Vec::new();
        for part in state() {
            let mut part = part?;
            while let Some(table) = part.next_table()? {
                let name = TableName::of(&table.name);
                if name.step == job.plan.steps[step].id {
                    part.each_entry(|it| saved_result(name.table, it).map(|row| rows.extend(row)))?;
                }
            }
        }
        catch_panic(|| refill(rows)).context(|| format!("sink `{}`", sink.name))?;
    }
    Ok(())
}
