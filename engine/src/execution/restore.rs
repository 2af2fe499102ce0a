//! Starts a run's workers, and streams the saved state to them.

use std::cell::Cell;
use std::sync::{Arc, mpsc};

use penstock_core::codec::{hash_key, worker_of};
use penstock_core::error::Result;
use penstock_core::plan::Body;
use penstock_core::state::{LayerWriter, Merge, SectionWriter};

use super::control::{Alarm, Message, next_event};
use super::ticks::Ticks;
use crate::checkpoint::{Rewrite, step_of};
use crate::cluster::Network;
use crate::runtime::{Command, Event, Job, Report, Runtime};

const PIECE_BYTES: usize = 1 << 20;

/// How many pieces may wait for their workers.
const MAX_UNLOADED: usize = 4;

pub(super) struct Restored {
    pub ticks: Ticks,
    /// The size of the workers' state.
    pub report: Report,
    /// The sources' tables, as a delta.
    pub ledgers: Vec<u8>,
}

pub(super) fn start_workers(
    job: &Arc<Job>,
    network: Option<&Network>,
    mut state: Merge,
    rewrite: &Rewrite,
    alarm: &Alarm,
    inbox: &mpsc::Receiver<Message>,
) -> Result<Restored> {
    let mut runtime = Runtime::start(job.clone(), network, alarm.worker_events())?;
    let (worker, mut unloaded, mut ledgers) = (Cell::new(0), 0, Vec::new());
    let mut writer = LayerWriter::new(PIECE_BYTES, |piece| {
        runtime.load(worker.get(), piece);
        match unloaded {
            MAX_UNLOADED => drop(next_event(inbox)?),
            _ => unloaded += 1,
        }
        Ok(())
    });
    while let Some((table, _)) = state.next_table()? {
        let mut steps = job.plan.steps.iter().filter(|step| step.node.meaning.is_some());
        match steps.find(|step| step.id == step_of(&table)).map(|step| &step.node.body) {
            Some(Body::Source(..)) => {
                let mut section = SectionWriter::new(&mut ledgers, &table, i64::MIN);
                while let Some(entry) = state.next_entry()? {
                    section.push(entry);
                }
            }
            Some(_) => {
                writer.table(&table, i64::MIN);
                while let Some(entry) = state.next_entry()? {
                    let owner = worker_of(hash_key(entry.key), job.workers());
                    if owner != worker.get() {
                        writer.cut()?;
                        worker.set(owner);
                    }
                    rewrite.entry(step_of(&table), entry, |entry| writer.push(entry))?;
                }
            }
            None => {}
        }
    }
    writer.finish()?;
    runtime.send(&[Command::Survey]);
    let (mut report, mut missing) = (Report::new(&job.plan), job.workers());
    while missing > 0 {
        if let Event::Ready(own) = next_event(inbox)? {
            report.add(own);
            missing -= 1;
        }
    }
    Ok(Restored { ticks: Ticks::new(runtime, job.clone()), report, ledgers })
}
