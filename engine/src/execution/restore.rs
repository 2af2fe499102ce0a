//! Starts a run's workers, and streams the saved state to them.

use std::cell::Cell;
use std::sync::Arc;

use penstock_core::codec::worker_of;
use penstock_core::error::{Context, Result, catch_panic};
use penstock_core::operator::saved::saved_result;
use penstock_core::plan::Body;
use penstock_core::state::{LayerWriter, Merge, SectionWriter};

use super::mailbox::{Alarm, Mailbox};
use crate::checkpoint::{Rewrite, TableName};
use crate::cluster::Network;
use crate::runtime::{Command, Job, Runtime, RuntimeEvent, StateSummary};

/// The state is sent in pieces of about this size, each for one worker.
const PIECE_BYTES: usize = 1 << 20;

/// How many pieces may wait for their workers. That bounds the memory that a restore takes.
const MAX_UNLOADED: usize = 4;

/// Workers that have loaded their state.
pub(super) struct Restored {
    pub runtime: Runtime,
    pub state: StateSummary,
    /// The sources' ledgers, as a delta. They are part of the state, but belong to no worker.
    pub ledgers: Vec<u8>,
}

/// Gives each entry of `state`, as `rewrite` changes it, to the worker that now owns its key.
pub(super) fn start_workers(
    job: &Arc<Job>,
    network: Option<&Network>,
    mut state: Merge,
    rewrite: &Rewrite,
    alarm: &Alarm,
    mailbox: &Mailbox,
) -> Result<Restored> {
    let runtime = Runtime::start(job.clone(), network, alarm.event_sender())?;
    let (worker, mut unloaded, mut ledgers) = (Cell::new(0), 0, Vec::new());
    let mut writer = LayerWriter::new(PIECE_BYTES, |piece| {
        runtime.load(worker.get(), piece);
        if unloaded == MAX_UNLOADED {
            // Until the first tick, workers send nothing but an answer for each piece.
            mailbox.next_event()?;
        } else {
            unloaded += 1;
        }
        Ok(())
    });
    while let Some(table) = state.next_table()? {
        let name = TableName::of(&table.name);
        let mut steps = job.plan.steps.iter().filter(|step| step.has_state());
        match steps.find(|step| step.id == name.step).map(|step| &step.node.body) {
            Some(Body::Source { .. }) => {
                let mut section = SectionWriter::new(&mut ledgers, &table.name, i64::MIN);
                while let Some(entry) = state.next_entry()? {
                    section.push(entry);
                }
            }
            Some(_) => {
                writer.table(&table.name, i64::MIN);
                while let Some(entry) = state.next_entry()? {
                    let owner = worker_of(entry.hash(), job.workers());
                    if owner != worker.get() {
                        writer.cut()?;
                        worker.set(owner);
                    }
                    rewrite.entry(&name, entry, |entry| writer.push(entry))?;
                }
            }
            // The query no longer has the step, and has agreed to lose its state.
            None => {}
        }
    }
    writer.finish()?;
    runtime.send(&[Command::FinishLoading]);
    let (mut state, mut missing) = (StateSummary::new(&job.plan), job.workers());
    while missing > 0 {
        if let RuntimeEvent::Ready(own) = mailbox.next_event()? {
            state.add(own);
            missing -= 1;
        }
    }
    Ok(Restored { runtime, state, ledgers })
}

/// Gives each sink that keeps nothing over a restart its whole result, out of `state`.
pub(super) fn refill_sinks(job: &Job, state: impl Fn() -> Result<Merge>) -> Result<()> {
    for sink in &job.plan.sinks {
        let refill = sink.output.as_ref().and_then(|it| it.changes.as_ref()?.refill.as_ref());
        let Some((refill, step)) = refill.zip(sink.step) else { continue };
        let (mut state, mut rows) = (state()?, Vec::new());
        while let Some(table) = state.next_table()? {
            let name = TableName::of(&table.name);
            while name.step == job.plan.steps[step].id
                && let Some(entry) = state.next_entry()?
            {
                rows.extend(saved_result(name.table, entry)?);
            }
        }
        catch_panic(|| refill(rows)).context(|| format!("sink `{}`", sink.name))?;
    }
    Ok(())
}
